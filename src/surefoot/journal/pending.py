"""Pending items: what a run has put to a person or waits for, and what was decided. deciding.py changes them."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from decimal import Decimal

from surefoot.guardrails.vault import Vault
from surefoot.journal.codec import decode, digest, encode
from surefoot.journal.controls.policy import Excess, Policy, Tally
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Decision, StoredRequest
from surefoot.journal.log.folding import Log, RecordedEffect
from surefoot.journal.money import counters
from surefoot.types import Json, Pending, PendingKind

COLUMNS = "pending.id, kind, asked, expires, void, decision, item, tally"
ADD = (
    "INSERT INTO pending (run_id, id, kind, asked, expires, void, item, signal) VALUES (?, ?, ?, ?, ?, 0, ?, ?) "
    "ON CONFLICT DO NOTHING"
)
UNDECIDED = "decision IS NULL AND void = 0 AND (expires IS NULL OR expires > ?)"  # Give it the time.
DROP = "DELETE FROM pending WHERE run_id = ? AND id = ? AND decision IS NULL"

# The fields of a PendingItem that are not in the JSON of the column `item`.
_IN_COLUMNS = ("id", "kind", "signal", "asked_at", "expires_at", "void", "decision", "tally")


@dataclass(slots=True)
class PendingItem:
    """One thing that a call waits for, as it is stored. Its text is masked."""

    id: str
    kind: PendingKind
    tool: str
    arguments: Json  # What the tool is given, before it validates them.
    address: Address
    key: str  # Of the call as it was requested: see `call_key`.
    exact: bool = True  # False if a guard took something out of `arguments` for good.
    requested: Json | None = None  # The arguments before a rule or a handler changed them.
    reason: str | None = None
    call_id: str | None = None
    labels: dict[str, str] | None = None  # Those of a sub-agent, if it has more than its run.
    personal_fields: list[str] | None = None  # The `fields` of its guards, which whoever decides does not have.
    # Of an approval:
    shown: Json | None = None  # What will run, as a person reads it, if that is not just `arguments` and defaults.
    values: Json | None = None  # The arguments as validated, defaults included. Format 1 lacks these two.
    defaults: Json | None = None  # These apply too if the person edits an argument away.
    excesses: list[Excess] | None = None  # The Limits that approving it lets the call pass.
    policy: Policy | None = None
    replaces: str | None = None  # The earlier item of the same call, whose approvals no longer count.
    # Of an unknown outcome:
    idempotency_key: str | None = None
    tried: list[tuple[float, str]] | None = None  # The latest things that were tried to settle it, each with its time.
    next_try_at: float | None = None  # When a worker tries again. None if only a person can settle it.
    # Of a held call:
    hold_id: str | None = None
    # Of an input:
    prompt: str | None = None
    wait_key: str | None = None
    schema: Json | None = None
    signal: str | None = None  # It is only written.
    # Of any:
    asked_at: float = field(default_factory=time.time)
    expires_at: float | None = None
    void: bool = False  # The run was cancelled since. Only a denial still holds.
    decision: Decision | None = None  # Under a policy, an approval is stored here once it is the last one needed.
    tally: Tally = field(default_factory=Tally)

    @property
    def verdict(self) -> str | None:
        return self.decision["verdict"] if self.decision else None

    @property
    def edited(self) -> Json | None:
        """The arguments that a person has put in place of the item's own, if any."""
        if self.decision and self.verdict == "approved":
            return self.decision.get("arguments")
        return self.tally.edited

    @property
    def editable(self) -> bool:
        """Whether an approver may change the arguments."""
        # A skill's step takes its input from the steps before it. It has no signature, and no model gave it an id.
        is_step = self.call_id is None and self.values is None and "entry" in self.arguments
        return self.kind == "approval" and not is_step and (self.policy is None or self.policy.editable)

    @property
    def current_arguments(self) -> Json:
        """What the tool is given if the call goes ahead as things stand."""
        return self.arguments if self.edited is None else self.edited

    @property
    def will_run(self) -> Json:
        """`current_arguments` as a person reads them: as the tool's validators leave them, and with its defaults."""
        shown = self.shown or {}
        current = self.current_arguments
        found = {}
        for name, value in current.items():
            is_unedited = name in self.arguments and self.arguments[name] == value
            found[name] = shown.get(name, value) if is_unedited else value
        defaults = {name: value for name, value in (self.defaults or {}).items() if "." not in name}
        defaults |= {name: value for name, value in shown.items() if name not in self.arguments}
        return found | {name: value for name, value in defaults.items() if name not in current}

    @property
    def approvers(self) -> list[str]:
        """The masked names of those whose approvals it has."""
        names = [signature.by for signature in self.tally.signatures]
        if not names and self.decision and self.verdict == "approved":  # Formats 1 and 2 kept no tally.
            names = [self.decision["by"]]
        return [name or "someone" for name in names]

    @property
    def version(self) -> str:
        """It changes when what a person is shown does: by an edit, or because a Limit's count has moved."""
        return digest(encode([self.id, self.tally.edits, [excess.used for excess in self.excesses or ()]]), 4)

    def approved_total(self, limit: str) -> Decimal | None:
        """How far its approvers have let that Limit's count go: to the lowest total that any of them was shown."""
        for excess in self.excesses or ():
            if excess.limit == limit:
                seen = [Decimal(each.totals.get(limit, excess.first_total)) for each in self.tally.signatures]
                return min(seen, default=Decimal(excess.first_total))
        return None

    def row(self, run_id: str) -> tuple[object, ...]:
        """The values for `ADD`."""
        return run_id, self.id, self.kind, self.asked_at, self.expires_at, self.data(), self.signal

    def data(self) -> str:
        """The value of the column `item`."""
        item = {name: value for name, value in asdict(self).items() if value is not None and name not in _IN_COLUMNS}
        return encode(item).decode()


def read_items(db: Connection, run_id: str) -> dict[str, PendingItem]:
    """A run's items by id, the oldest first. Those that are undecided have today's figures for their Limits."""
    rows = db.execute(f"SELECT {COLUMNS} FROM pending WHERE run_id = ? ORDER BY asked, id", (run_id,))
    items = {row[0]: item_of(*row) for row in rows}
    for item in items.values():
        if item.excesses and not item.decision:
            _update_figures(db, item)
    return items


def item_of(
    id: str,
    kind: PendingKind,
    asked: float,
    expires: float | None,
    void: int,
    decision: str | None,
    item: str,
    tally: str | None = None,
) -> PendingItem:
    """From a row of `COLUMNS`."""
    stored = decode(item) | {"kind": kind}
    stored["address"] = Address(stored["address"])
    stored.pop("over_limits", None)  # Format 2 named the Limits but not the figures, so such a call is asked again.
    if "excesses" in stored:
        stored["excesses"] = [Excess(**each) for each in stored["excesses"]]
    if "policy" in stored:
        stored["policy"] = Policy(**stored["policy"])
    if decision:
        stored["decision"] = decode(decision)
    if tally:
        stored["tally"] = Tally.of(decode(tally))
    return PendingItem(id, **stored, asked_at=asked, expires_at=expires, void=bool(void))


def _update_figures(db: Connection, item: PendingItem) -> None:
    for excess in item.excesses or ():
        if excess.ends is None or excess.ends > time.time():  # The next period has other counters.
            as_asked = excess.sentence()
            excess.used = f"{counters.counted(db, excess.counters):f}"
            item.reason = item.reason and item.reason.replace(as_asked, excess.sentence())


def as_pending(item: PendingItem, run_id: str, vault: Vault, arguments: Json | None = None) -> Pending:
    """An item as users get it, with real values.

    `arguments` are the item's own, if the running code has them at hand. They may hold what a guard took out for good.
    """
    shown = vault.unmask(item.will_run)
    if arguments is not None and not (item.exact and item.kind == "approval") and item.edited is None:
        shown |= {name: value for name, value in arguments.items() if name not in (item.shown or ())}
    policy = item.policy
    return Pending(
        id=item.id,
        kind=item.kind,
        tool=item.tool,
        arguments=shown,
        reason=vault.unmask(item.reason),
        run_id=run_id,
        asked_at=_moment(item.asked_at),
        expires_at=_moment(item.expires_at),
        call_id=item.call_id,
        prompt=vault.unmask(item.prompt),
        key=vault.unmask(item.wait_key),
        schema=vault.unmask(item.schema),
        approvals=vault.unmask(item.approvers),
        has_policy=policy is not None,
        needs=policy.count if policy else int(item.kind == "approval"),
        roles=list(policy.roles) if policy else [],
        editable=item.editable,
        version=item.version,
        hold_id=item.hold_id,
        idempotency_key=item.idempotency_key,
        tried=[(datetime.fromtimestamp(at, UTC), vault.unmask(what)) for at, what in item.tried or ()],
        next_try_at=_moment(item.next_try_at),
    )


def _moment(unix_time: float | None) -> datetime | None:
    return datetime.fromtimestamp(unix_time, UTC) if unix_time else None


def in_words(kind: PendingKind) -> str:
    """The kind as a noun, as in "the held call of pay"."""
    return "held call" if kind == "held" else kind.replace("_", " ")


def decided_at() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def voided_among(items: Iterable[PendingItem], log: Log) -> set[str]:
    """The ids of the items whose approvals no longer count: a later item or a cancellation came before the call did."""
    voided = set()
    for item in items:
        effect = log.effects.get(item.address)
        if item.void and item.verdict != "denied" and not (effect and (effect.attempts or effect.stands)):
            voided.add(item.id)
        if item.replaces:
            voided.add(item.replaces)
    return voided


def call_key(name: str, request: StoredRequest) -> str:
    return digest(encode([name, request]))


def item_id(address: Address, kind: PendingKind, key: str, about: object) -> str:
    return digest(encode([address, kind, key, about]), 5)


def unknown_outcome(address: Address, name: str, request: StoredRequest, attempt: int, arguments: Json) -> PendingItem:
    """It concerns one attempt: a decision about it says nothing of the next."""
    key = call_key(name, request)
    return PendingItem(
        item_id(address, "unknown_outcome", key, attempt), "unknown_outcome", name, arguments, address, key
    )


def defaults_of(spec: Json) -> Json:
    """Every default in a tool's schema. A nested model's are named `Model.field`."""
    schema = spec["parameters"]
    models = [("", schema), *((f"{name}.", model) for name, model in schema.get("$defs", {}).items())]
    fields = ((prefix + name, field) for prefix, model in models for name, field in model.get("properties", {}).items())
    return {name: field["default"] for name, field in fields if isinstance(field, dict) and "default" in field}


def fill_in_defaults(items: Iterable[PendingItem], log: Log) -> None:
    """Format 1 did not store an approval's `defaults`, but it has the schema that the model was shown."""
    for item in items:
        if item.kind != "approval" or item.defaults is not None:
            continue
        for effect in log.effects.values():
            if effect.kind == "ask" and effect.address.parent == item.address.parent:
                for spec in log.tools(effect.request):
                    if spec["name"] == item.tool:
                        item.defaults = defaults_of(spec)


def cut_off_items(log: Log) -> list[PendingItem]:
    """An item for each side effect that has no outcome. An owner that was killed could not store these."""
    with_work = {address.parent for inner in log.effects for address in inner.lineage() if not address.word}
    items = []
    for effect in log.effects.values():
        if effect.kind == "call" and effect.was_cut_off and _needs_settling(effect, effect.address in with_work):
            arguments = effect.arguments or {}
            item = unknown_outcome(effect.address, effect.name, effect.request, effect.doubted_attempt, arguments)
            item.idempotency_key = effect.key
            item.asked_at = effect.started_at
            items.append(item)
    return items


def _needs_settling(call: RecordedEffect, has_work_beneath: bool) -> bool:
    """Whether a call that was cut off is in doubt, or may simply be entered again."""
    if not has_work_beneath:
        return call.side_effect is not False
    # An idempotent tool may have been left only because an agent inside it had to wait.
    is_safe_to_repeat = not call.doubt.count and time.time() - call.started_at < call.key_lasts
    # Format 1 does not say what is a side effect. There, a call with work beneath it is most likely a sub-agent.
    return bool(call.side_effect) and not is_safe_to_repeat


def is_open(item: PendingItem, log: Log) -> bool:
    """Whether it still waits for someone. A call's outcome may come in after it was asked about."""
    if item.decision or item.void or (item.expires_at and item.expires_at <= time.time()):
        return False
    effect = log.effects.get(item.address)
    return item.kind != "unknown_outcome" or effect is None or effect.was_cut_off
