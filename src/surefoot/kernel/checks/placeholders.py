"""Mending placeholders, such as those of masked addresses, that the model has miscopied."""

from surefoot.guardrails.vault import may_hold_placeholder
from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.types import text_of


def check(call: Proposal) -> None:
    """Put the real values in their place, or refuse the call if it is not clear which are meant."""
    scope = call.scope
    if call.is_fixed or not may_hold_placeholder(call.arguments):
        return
    if not any(guard.action == "mask" for guard in scope.setup.guards.scrubbers):
        return

    def is_quoted(text: str) -> bool:
        given = (m for m in scope.messages if m["role"] in ("user", "tool") and not m.get("is_error"))
        return any(text in text_of(message) for message in given)

    mended = scope.run.vault.mend(call.arguments, is_quoted)
    if mended.unclear:
        raise Refused(
            f"It is not clear which value is meant by {', '.join(mended.unclear[:5])}. Copy the placeholder exactly "
            "as you were given it. If you were given none, ask for the value."
        )
    call.arguments = mended.value
