"""OpenTelemetry spans by the GenAI semantic conventions. What text they carry is the journal's, and so is masked."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from surefoot.conversation.scope import ChatScope
from surefoot.errors import Pause, RunCancelledError, RunPaused
from surefoot.guardrails.scrubbing import scrub
from surefoot.guardrails.vault import Vault
from surefoot.journal.codec import decode, encode
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import EffectEntry
from surefoot.journal.log.folding import Log, Spend
from surefoot.journal.reading.view import EffectView
from surefoot.kernel import ModelCall, Observer, Proposal, Run, Scope, failures, tracing
from surefoot.strategies.plan import Step
from surefoot.types import Json, Message, text_of

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer

# Where the conventions have a name of their own.
_PROVIDERS = {"openai-responses": "openai", "gemini": "gcp.gemini", "azure": "azure.ai.openai", "mistral": "mistral_ai"}
_FINISHES = {"tool_calls": "tool_call", "refusal": "content_filter"}

_within: ContextVar[Run | None] = ContextVar("surefoot_traced", default=None)  # The run whose span is current.


def tracer_for(tracer: "Tracer", with_content: bool) -> tracing.Tracer:
    """The function that the kernel calls for each span."""
    return lambda kind, scope, subject: _KINDS[kind](_Opener(tracer, scope, with_content), subject)


def model_attributes(model_id: str) -> dict[str, str]:
    """The provider and the model, as the conventions name them."""
    provider, _, name = model_id.partition("/")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name or provider}


@dataclass(eq=False)
class _WorkflowSpan(Observer):
    """Keeps the span of a skill or a block with its run, for as long as it is open.

    That span opens in the middle of a step, in any thread, so the spans beneath it cannot find it in their context.
    """

    span: "Span"


@dataclass(slots=True)
class _Opener:
    """Opens one span, and collects what it will say when it ends."""

    tracer: "Tracer"
    scope: Scope
    with_content: bool
    facts: Json = field(default_factory=dict)
    content: dict[str, Callable[[], object]] = field(default_factory=dict)  # Worked out only if it is wanted.

    @contextmanager
    def span(self, name: str, given: Json, *, client: bool = False) -> Iterator["Span"]:
        """A span that is the current one while it lasts."""
        from opentelemetry.trace import use_span

        # An exception's message and traceback are unmasked, so only its type is recorded.
        with (
            self.detached(name, given, client=client) as span,
            use_span(span, record_exception=False, set_status_on_exception=False),
        ):
            token = _within.set(self.scope.run)
            try:
                yield span
            finally:
                _within.reset(token)

    @contextmanager
    def detached(self, name: str, given: Json, *, client: bool = False) -> Iterator["Span"]:
        """A span that does not become the current one."""
        from opentelemetry.trace import SpanKind, StatusCode

        given |= {"surefoot.run_id": self.scope.run.id, "surefoot.scope": self.scope.path or None}
        given |= {f"surefoot.label.{name}": _masked(self.scope, v) for name, v in self.scope.shared.labels.items()}
        kind = SpanKind.CLIENT if client else SpanKind.INTERNAL
        span = self.tracer.start_span(name, _parent_in(self.scope.run), kind=kind, attributes=_present(given))
        try:
            yield span
        except BaseException as error:
            self.facts |= _ending(error)
            raise
        finally:
            if self.with_content and span.is_recording():
                values = _present({key: get() for key, get in self.content.items()})
                self.facts |= {k: v if isinstance(v, str) else encode(v).decode() for k, v in values.items()}
            span.set_attributes(_present(self.facts))
            if "error.type" in self.facts:
                span.set_status(StatusCode.ERROR)
            span.end()


def _parent_in(run: Run) -> "Context | None":
    """Where a run's next span belongs. None stands for beneath the current one."""
    from opentelemetry.trace import set_span_in_context

    if _within.get() is run:
        return None
    workflows = (each for each in tuple(run.observers) if isinstance(each, _WorkflowSpan))
    return next((set_span_in_context(workflow.span) for workflow in workflows), None)


@contextmanager
def _agent(opener: _Opener, conversation: str | None) -> Iterator[None]:
    scope = opener.scope
    before = replace(scope.ceiling.spend)
    assert isinstance(scope, ChatScope)
    conversation = conversation and _masked(scope, conversation)
    given = {"gen_ai.agent.name": scope.setup.name, "gen_ai.conversation.id": conversation, **_model(scope)}
    opener.content["gen_ai.input.messages"] = lambda: _guarded(scope, scope.transcript.task)
    with opener.span(f"invoke_agent {scope.setup.name}", {"gen_ai.operation.name": "invoke_agent", **given}):
        try:
            yield
            last = next(
                (message for message in reversed(scope.transcript.messages) if message["role"] == "assistant"), None
            )
            opener.content["gen_ai.output.messages"] = lambda: _guarded(scope, last, finish_reason="stop")
        finally:
            opener.facts |= _usage_since(before, scope)


@contextmanager
def _skill(opener: _Opener, workflow: tracing.Workflow) -> Iterator[None]:
    scope = opener.scope
    before = replace(scope.ceiling.spend)
    given = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": workflow.name}
    with opener.detached(f"invoke_workflow {workflow.name}", given) as span:
        try:
            with _observing(scope.run, _WorkflowSpan(span)):
                yield
        finally:
            opener.facts |= _usage_since(before, scope) | (_ending(workflow.outcome) if workflow.outcome else {})


@contextmanager
def _step(opener: _Opener, step: Step) -> Iterator[None]:
    scope = opener.scope
    if scope.run.replay.values(scope.address, "step_leave", depth=0):
        yield  # It ended before a resume, and is only gone through.
        return
    name = scope.scrub(step.id)
    opener.content["surefoot.step.description"] = lambda: scope.scrub(step.description)
    with opener.span(
        f"step {name}", {"surefoot.step.id": name, "surefoot.step.depends_on": scope.scrub(step.depends_on)}
    ):
        yield
        opener.facts["surefoot.status"] = step.status
        if step.status == "failed":
            opener.facts["error.type"] = "step_failed"


@contextmanager
def _ask(opener: _Opener, call: ModelCall) -> Iterator[None]:
    spent = Spend()

    def watch(entry: EffectEntry, view: EffectView) -> None:
        if entry["type"] != "started" and "spend" in entry:  # That of `started` is only a reservation.
            spent.add(Spend(*entry["spend"]))
            opener.facts |= _usage(spent)
        if entry["type"] == "lost":
            status = entry["error"].get("fields", {}).get("status")
            why = {"error.type": entry["error"]["type"], "http.response.status_code": status}
            span.add_event("surefoot.attempt_failed", _present(why))
        if view.finish and view.usage and (reply := view.message):
            finish = _FINISHES.get(view.finish, view.finish)
            opener.facts |= {
                "gen_ai.response.finish_reasons": [finish],
                "gen_ai.usage.cache_read.input_tokens": view.usage.cached_tokens,
                "gen_ai.usage.cache_write.input_tokens": view.usage.cache_write_tokens,
            }
            opener.content["gen_ai.output.messages"] = lambda: [_message(reply, finish_reason=finish)]

    given = {"gen_ai.operation.name": "chat", "gen_ai.agent.name": opener.scope.setup.name, **_model(opener.scope)}
    for key in ("max_tokens", "temperature", "top_p", "seed"):
        given[f"gen_ai.request.{key}"] = getattr(call.question.settings, key)
    opener.content["gen_ai.input.messages"] = lambda: [_message(message) for message in call.question.messages]
    with (
        _observing(opener.scope.run, _EffectWatcher(opener.scope.run, call.address, watch)),
        opener.span(f"chat {given['gen_ai.request.model']}", given, client=True) as span,
    ):
        try:
            yield
        finally:
            if reply := call.received:
                opener.facts |= {
                    "gen_ai.response.id": reply.response_id or None,
                    "gen_ai.response.model": reply.response_model or None,
                    "gen_ai.usage.reasoning.output_tokens": reply.usage.reasoning_tokens,
                }


@contextmanager
def _call(opener: _Opener, call: Proposal) -> Iterator[None]:
    slot = call.slot

    def watch(entry: EffectEntry, view: EffectView) -> None:
        opener.content["gen_ai.tool.call.arguments"] = lambda: view.effect.arguments
        if view.message:
            opener.content["gen_ai.tool.call.result"] = lambda: view.result
            if view.status == "failed":
                opener.facts["error.type"] = "tool_error"

    name = call.found.name if call.found else "unknown"  # A name that the model made up is content.
    given = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call.request.id}
    given |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.type": "function"}
    with (
        _observing(slot.run, _EffectWatcher(slot.run, slot.address, watch)),
        opener.span(f"execute_tool {name}", given),
    ):
        yield


class _EffectWatcher(Observer):
    """Gives a function each entry of one effect, with the effect as anyone who read the journal would then find it."""

    def __init__(self, run: Run, address: Address, watch: Callable[[EffectEntry, EffectView], None]) -> None:
        self._log = Log(contents=run.log.contents)
        self._address = address
        self._watch = watch

    def on_entry(self, entry: EffectEntry) -> None:
        if entry["address"] == self._address:
            self._log.add(entry)
            if effect := self._log.effects.get(self._address):
                self._watch(entry, EffectView(effect, self._log))


@contextmanager
def _observing(run: Run, observer: Observer) -> Iterator[None]:
    run.observers.append(observer)
    try:
        yield
    finally:
        run.observers.remove(observer)


_KINDS: dict[tracing.Kind, Callable[..., AbstractContextManager[None]]] = {
    "agent": _agent,
    "skill": _skill,
    "step": _step,
    "ask": _ask,
    "call": _call,
}


def _ending(error: BaseException) -> Json:
    error = failures.stopper(error) or error
    if isinstance(error, Pause | RunPaused):
        return {"surefoot.status": "paused"}
    if isinstance(error, RunCancelledError) or not isinstance(error, Exception):
        return {"surefoot.status": "cancelled"}
    return {"error.type": type(error).__name__}


def _masked(scope: Scope, text: str) -> str:
    """An id or a label may well be an email address. A vault of its own keeps the run from learning the placeholder."""
    return scrub(scope.setup.guards, Vault(scope.run.vault.key), text)


def _model(scope: Scope) -> Json:
    assert scope.setup.model
    return model_attributes(scope.setup.model.id)


def _usage(spend: Spend) -> Json:
    tokens = {"gen_ai.usage.input_tokens": spend.input_tokens, "gen_ai.usage.output_tokens": spend.output_tokens}
    return tokens | {"surefoot.cost": spend.dollars, "surefoot.cost_is_exact": not spend.estimates}


def _usage_since(before: Spend, scope: Scope) -> Json:
    """What came before a resume is on the spans of that time."""
    spent = replace(scope.ceiling.spend)
    spent.add(before, -1)
    return _usage(spent)


def _guarded(scope: ChatScope, message: Message | None, **more: str) -> list[Json] | None:
    """A message of the transcript as the guards left it. One that they never passed is not shown."""
    sealed = scope.transcript.sealed_form(message)
    return [_message(sealed, **more)] if sealed else None


def _message(message: Json, **more: str) -> Json:
    """A message in the conventions' shape, without images, files and the provider's own data."""
    text = text_of(message)
    parts: list[Json] = [{"type": "text", "content": text}] if text else []
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": text}]
    for call in message.get("tool_calls") or ():
        name = call["function"]["name"]
        arguments = call["function"]["arguments"]
        with suppress(ValueError):  # A history that the caller wrote may hold anything.
            arguments = decode(arguments)
        parts.append({"type": "tool_call", "id": call["id"], "name": name, "arguments": arguments})
    return {"role": message["role"], "parts": parts, **more}


def _present(attributes: Json) -> Json:
    return {key: value for key, value in attributes.items() if value is not None}
