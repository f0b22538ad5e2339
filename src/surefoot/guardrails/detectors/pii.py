"""Finds personal data in plain text. Every pattern is bounded, so the time is linear in the text."""

from collections.abc import Collection, Iterator

from surefoot.guardrails.detectors.emails import find_emails
from surefoot.guardrails.detectors.numbers import READINGS, find_numbers, has_long_number
from surefoot.guardrails.text import Span, blank, regex

KINDS = ("email", "phone", "card", "iban", "ssn", "ip")

_IP = (
    r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)"
    r"|(?<![\w:])(?=[0-9a-fA-F]{1,4}:)(?:[0-9a-fA-F]{0,4}:){2,7}(?:[0-9a-fA-F]{1,4}|(?<=::))(?![\w:]|\.\d)"
)


def _ips(text: str) -> Iterator[Span]:
    import ipaddress

    for match in regex(_IP).finditer(text):
        try:
            ipaddress.ip_address(match[0])
        except ValueError:
            continue
        if "." in match[0] or len(match[0]) > 6:  # Shorter is a slice, as in items[1::2].
            yield *match.span(), "ip"


def find_pii(text: str, kinds: Collection[str]) -> list[Span]:
    """Where personal data of these `KINDS` stands in a text, in order."""
    found = list(find_emails(text)) if "@" in text and "email" in kinds else []
    if "ip" in kinds:
        found = sorted([*found, *_ips(blank(text, found))])
    if not has_long_number(text):
        return found
    spans = found
    # Values that stand side by side hide each other, so look again with those found blanked out.
    for _ in range(READINGS):
        if spans:
            text = blank(text, spans)
        spans = list(find_numbers(text, kinds))
        if not spans:
            break
        found = sorted(found + spans)
    return found


# Matched against reversed text: the last word, and before it whatever may be the start of a spaced number or an IBAN.
_OPEN_END_BACKWARDS = (
    r"[^\s,;\"<>。、]{0,400}+"
    r"(?:(?:[A-Za-z0-9 .-]{0,48}\d\d(?:[A-Za-z]{2}| [A-Z]{2})\b|[\d ()./+\]-]{0,64}[\d(+]| [A-Z]{2}\b)"
    r"[^\s,;\"<>。、]{0,64}+)?"
)


def unfinished_length(text: str) -> int:
    """How many characters at the end could become personal data when more text follows."""
    match = regex(_OPEN_END_BACKWARDS).match(text[::-1])
    return match.end() if match else 0
