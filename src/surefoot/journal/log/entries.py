"""The shapes of a run's stored entries. docs/journal.md says what each is for."""

from typing import Literal, NotRequired, TypedDict

from surefoot.types import Finish, Json, Origin, StopReason

EffectKind = Literal["ask", "call", "record"]
HistoryKind = Literal["given", "memory", "default memory"]
RunKind = Literal["agent", "skill", "block"]  # A block is one of `open_run`.
ScopeKind = Literal["agent", "skill", "step"]
StepStatus = Literal["started", "done", "resolved", "failed"]
Verdict = Literal["approved", "denied", "resolved", "rerun", "answered", "expired", "released"]


class Failure(TypedDict):
    """An exception, as it is stored."""

    type: str
    module: str
    message: str
    fields: NotRequired[Json]
    step: NotRequired[str]  # The path of the skill's step that raised it.


class Decision(TypedDict):
    """How a pending item was settled, by whom and when."""

    verdict: Verdict
    by: str | None
    at: str
    arguments: NotRequired[Json | None]  # Approved in place of the model's.
    reason: NotRequired[str]
    result: NotRequired[object]
    value_key: NotRequired[str]  # Tells whether an answer is the same one again.
    timed_out: NotRequired[bool]


class StoredRequest(TypedDict, total=False):
    """What an effect was asked. A replay compares all of it."""

    arguments: Json
    # A model request keeps the first `keep` messages of the one at `after`, and names only those that it adds.
    after: str
    keep: int
    add: list[str]
    tools: str
    output: Json
    settings: Json


class Result(TypedDict, total=False):
    """A model's reply and a tool's result are a `message`. A record and a skill's step have a `value`."""

    value: object
    message: str
    finish: Finish
    usage: list[int]  # `RecordedEffect.usage` reads it.
    unreadable: dict[str, str]  # Why a call's arguments could not be read, by the call's id.
    discarded: str  # A steering rule's feedback.
    interrupts: bool
    raised: "Failure"  # What a tool raised, if its caller is code and not a model.
    add: list[str]  # The messages of a sub-agent's conversation, whose number is the `value`.
    lost: bool  # Format 2 only: the call ended in a time-out or a connection error.


class StoredWait(TypedDict):
    """A `Wait` that a tool returned, as it is stored."""

    prompt: str | None
    key: str | None
    signal: str | None  # The key as the table `signals` has it.
    schema: Json
    type: str
    timeout: float | None
    until: float | None


class Returned(TypedDict):
    """What a tool gave, before handlers and guards."""

    text: str | list[Json]
    failed: bool
    wait: NotRequired[StoredWait]  # In place of the text, which comes later.
    value: NotRequired[object]  # The same as data, if that is not just the text.


class Head(TypedDict, total=False):
    """What an effect is. Its first entry has this, and so does each `started`."""

    kind: EffectKind
    name: str
    request: StoredRequest
    agent: str
    scope: str
    source: str  # Tells apart records of one name, such as those of two instruction functions.
    side_effect: bool
    delegates: bool  # The tool only runs an agent or a skill.
    again: bool  # The engine asked this because the request before it failed, or its reply was sent back.
    key: str  # A call's idempotency key.
    key_lasts: float | Literal["inf"]  # The seconds for which its tool said that a repeat under that key is safe.
    is_repeat: bool  # This attempt repeats one that is in doubt, under the same key.
    repeats: str  # Format 2 only: the address of a lost call that this one repeats, and whose key it has.
    rewritten: Json
    decision: Decision


class EffectEntry(Head, total=False):
    """One event in the life of an effect, such as its start or its end."""

    type: Literal["started", "withdrawn", "lost", "stopped", "settled", "billed", "returned", "finished"]
    address: str
    at: float
    spend: list[int]  # `Spend` reads and writes it.
    result: Result | None
    error: Failure
    returned: Returned
    was_refused: bool  # Of `lost`: a repeat was turned down, which leaves the earlier attempt in doubt.
    thread: str  # Of `lost`: the attempt goes on in this thread. Of `stopped`: that thread has ended.
    attempts: int
    inherited: bool
    is_approximate: bool  # See `RecordedEffect`. Only forks and exports store it.


class Content(TypedDict):
    """A message or a list of tools, stored once under its digest."""

    type: Literal["content"]
    id: str
    origin: NotRequired[Origin | None]
    body: Json | list[Json]


class Input(TypedDict, total=False):
    """All that a resume needs in order to start the same way."""

    type: Literal["input"]
    kind: RunKind | Literal["submitted"]
    task_key: str
    requested_by: str
    launch: Json  # How the command line found the code.
    forked_from: tuple[str, int]
    submission: str
    submitted_to: tuple[str, float]  # The task queue and the lease of its first ticket.
    output: str
    # Of an agent:
    add: list[str]  # Its history, then `message_history`, then the task.
    history: int
    masking: str
    conversation_id: str | None
    memory: bool
    # Set if it goes on from a `message_history` or a memory, and not from a stored conversation.
    own_history: HistoryKind
    settings: Json | None
    max_turns: int
    deps: bool
    typed: bool
    # Of a skill:
    entry: object
    entry_is_json: bool


def arguments_of(head: Head) -> Json:
    """The masked arguments that a call runs with: those that were asked for, unless somebody has changed them."""
    return head.get("rewritten", head["request"]["arguments"])


class Answer(TypedDict, total=False):
    """What a run came to. A skill's has only `text`, and `answer` if it was submitted."""

    text: str
    output: object
    output_shape: Json
    answer: object
    stop_reason: StopReason
    agent: str
    turns: int
    retry_count: int
    calls: list[list[str]]  # Each a tool and its status.
    duration_ms: float
    add: list[str]


class End(TypedDict, total=False):
    """How a pass ended."""

    type: Literal["end"]
    status: str
    result: Answer | None
    error: Failure
    reopen: list[str]  # The failures that a resume tries again.
    waiting: list[str]


class BudgetSet(TypedDict):
    """The run was given a ceiling of its own."""

    type: Literal["budget"]
    dollars: str  # As text, because JSON has no infinity.


class Diverged(TypedDict):
    """A fork has gone its own way, and dropped the effects at these addresses."""

    type: Literal["diverged"]
    dropped: list[str]


class ScopeOpened(TypedDict):
    """A sub-agent began. `task_key` lets a resume tell it from another of the same name."""

    type: Literal["scope"]
    address: str
    kind: ScopeKind
    task_key: str


class StepTaken(TypedDict):
    """A skill's step, or with no `status` a skill that a step ran. It is only ever shown."""

    type: Literal["step"]
    address: str
    number: int  # Its place among those beside it.
    status: StepStatus | None
    error: NotRequired[str]  # The name of its class.


class Restored(TypedDict):
    """The run was unfinished in a backup that has been restored. With no `at`, it is known to have gone no further."""

    type: Literal["restored"]
    at: float | None


class CodeChanged(TypedDict):
    """Changed code took over at `address`. It was found to differ from what was recorded at `since`."""

    type: Literal["changed"]
    address: str
    since: str
    what: list[str]
    at: float


Entry = EffectEntry | Content | Input | End | BudgetSet | Diverged | ScopeOpened | StepTaken | CodeChanged | Restored
