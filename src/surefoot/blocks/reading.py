"""What a block has read, and from whom. A loop that resumes in the middle does not say so again, so it is stored."""

from surefoot.guardrails.outsiders import marked
from surefoot.guardrails.scrubbing import read_at_once, scrub_message
from surefoot.kernel import Scope
from surefoot.types import Message

_READ_IN = "read_in"  # In a stored message's `provider_data`: the address of the block that read it.


def note_read(scope: Scope, text: str, *, trusted: bool) -> None:
    """Store a text, masked, and let the rule on outsiders' text know of it."""
    run = scope.run
    message: Message = {"role": "user", "content": text, "provider_data": {_READ_IN: scope.address}}
    if not trusted:
        message = marked(message, {"by": "outsider", "since": "a text given to run.read"})
    read_at_once(scope.setup.guards, run.vault, text)
    masked = scrub_message(scope.setup.guards, run.vault, message)
    run.provenance.note_read(run.recorder.seal(masked, "user" if trusted else "code"))


def recall_what_was_read(scope: Scope) -> None:
    """Let the rule know of the texts that earlier passes read here, and of the results of their calls with keys."""
    run = scope.run
    for name, body in list(run.log.contents.items()):
        if isinstance(body, dict) and (body.get("provider_data") or {}).get(_READ_IN) == scope.address:
            run.provenance.note_read(run.recorder.stored_message(name))
    for address, effect in run.log.effects.items():
        keyed = address.keyed_part
        if keyed and keyed.is_beneath(scope.address) and effect.kind == "call" and "message" in (effect.result or ()):
            assert effect.result
            run.provenance.note_recorded_call(effect, run.recorder.stored_message(effect.result["message"]))
