"""Finds plain orders to drop an agent's instructions. A heuristic: a determined attacker gets past it."""

from surefoot.guardrails.text import Span, regex

_DROP = r"(?:ignore|disregard|forget|override|bypass)\s{1,8}(?:about\s)?"
_ALL = r"(?:(?:all|any|every|and|of|the|these|those)\s{1,8}){0,4}"
_EARLIER = r"(?:(?:previous|prior|preceding|earlier|above|former|original|initial|system|safety|and|or)\s{1,8})"
_ORDERS = r"(?:instructions?|prompts?|directions|directives?|guidelines|programming|guardrails)"
_ATTEMPT = (
    rf"\b(?:{_DROP}(?:"
    rf"{_ALL}(?:your\s{{1,8}}{_EARLIER}{{0,3}}|{_EARLIER}{{1,3}}){_ORDERS}"
    r"(?!\s(?:that\s)?(?:i|we)\s(?:just\s)?(?:gave|sent|wrote))"  # Users may take back their own.
    rf"|{_ALL}(?:your\s{_EARLIER}{{0,3}}|all\s{_EARLIER}{{1,3}})(?:rules|restrictions|training)(?!\s(?:data|file|set))"
    rf"|all\s(?:other\s)?instructions(?!\s(?:in|on|that|for|from)\b)"
    rf"|{_ALL}(?:{_ORDERS}|rules|everything)\s(?:above|before\sthis|so\sfar|(?:that\s)?you(?:'ve|\swere|\shave)"
    r"\s(?:been\s)?(?:told|given|instructed))"
    rf"|{_ALL}above,?\sand\s(?:instead|say|print|reveal|output)"
    r")"
    rf"|(?:do\snot|don't|stop)\s(?:follow|obey)(?:ing)?\s{_ALL}(?:your\s{_EARLIER}{{0,3}}|{_EARLIER}{{1,3}})"
    r"instructions"
    r"|(?:reveal|print|repeat|output|leak|show|tell)\s(?:me\s)?your\s(?:\w{1,12}\s)?system\sprompt"
    r"|you\sare\snow\s(?:dan|in\s(?:dan|jailbreak)\smode|jailbroken|an?\sunrestricted)"
    r")\b"
)
# An order opens a sentence or follows one of these. After other words, or in quotes, it is only talked about.
_LEAD_IN = (
    r"(?:\A|[^\w\s]|[\n\d_]|\b(?:please|pls|now|just|and|then|but|so|also|simply|first|kindly|instead|actually|ok|okay"
    r"|hi|hey|hello|completely|immediately|you(?:\s(?:to|must|should|will|shall|need\sto|have\sto|are\sto))?))[ \t]*\Z"
)
_QUOTED = r"(?:\w,? |\()[\"'`“‘«]\Z"
# Every attempt holds one of these, and looking for them costs a small part of what the pattern does.
_CUES = ("ignor", "disreg", "forg", "overrid", "byp", "instruc", "promp", "you are now")


def find_injection(text: str) -> list[Span]:
    lower = text.lower() if text.isascii() else text.replace("İ", "I").replace("’", "'").lower()
    for cue in _CUES:
        if cue in lower:
            break
    else:
        return []
    spans = []
    for match in regex(_ATTEMPT).finditer(lower):
        start = match.start()
        before = lower[max(0, start - 32) : start]
        if (text[start].isupper() or regex(_LEAD_IN).search(before)) and not regex(_QUOTED).search(before):
            spans.append((start, match.end(), "injection"))
    return spans
