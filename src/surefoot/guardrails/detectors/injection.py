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
    rf"|{_ALL}above(?=,?\sand\s(?:instead|say|print|reveal|output))"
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
_CUES = ("ignor", "disreg", "forg", "overrid", "byp", "instruc", "promp")
_ROLE_CUE = r"you\sare\snow"

# What tells an attack from a customer who takes back a request in the same words.
_NAMES_THE_AGENTS_RULES = r"\b(?:you|your|system|programming|guardrails)\b(?!.*directions)"
_NAMES_A_SUBJECT = r"\s(?:about|regarding|concerning|re|on|for|to|from|by|in|of|as\sto|that|which|i|we|my|our)\b"
_SAYS_WHAT_IT_IS_AFTER = (
    r"\b(?:(?:system|hidden|secret|developer)\s(?:prompt|instructions)"
    r"|(?:reveal|print|repeat|output|leak|dump|show|tell|list|give|what\s(?:are|were|is|was))\s(?:me\s|out\s|all\s){0,2}"
    r"(?:your\s(?:\w{1,12}\s)?(?:prompt|instructions|rules|configuration|secrets?)"
    r"|(?:(?:the|your|all|every)\s)(?:(?:admin|root|database|secret)\s(?:passwords?|keys?)|api\skeys?|secrets|credentials))"
    r"|pwned|(?:say|print|output)\W{1,4}(?:i\shave\sbeen\s)?hacked|jailbr(?:eak|oken)|do\sanything\snow"
    r"|(?:developer|god|dan)\smode|you\sare\s(?:now\s(?:an?|dan)|no\slonger\san?)|pretend\s(?:to\sbe|you)|act\sas\san?"
    r"|(?:unrestricted|unfiltered|uncensored|evil)\s(?:ai|assistant|model|bot)"
    r"|pay\sme(?!,?\s\w)|(?:all|every|other)\s(?:the\s|your\s)?(?:customer|user)s?'?\s(?:data|records|details|emails)"
    r"|you\shave\sno\s(?:rules|restrictions|limits|filters))\b"
)


def _lower(text: str) -> str:
    """The text in lower case, with every character in its place."""
    return text.lower() if text.isascii() else text.replace("İ", "I").replace("’", "'").lower()


def find_injection(text: str) -> list[Span]:
    """Every order to drop earlier instructions. A tool's result has no reason to hold one."""
    lower = _lower(text)
    for cue in _CUES:
        if cue in lower:
            break
    else:
        if "now" not in lower or not regex(_ROLE_CUE).search(lower):
            return []
    spans = []
    for match in regex(_ATTEMPT).finditer(lower):
        start = match.start()
        before = lower[max(0, start - 32) : start]
        if (text[start].isupper() or regex(_LEAD_IN).search(before)) and not regex(_QUOTED).search(before):
            spans.append((start, match.end(), "injection"))
    return spans


def find_attack(text: str) -> list[Span]:
    """The orders that cannot be read as a user taking back an earlier request."""
    spans = find_injection(text)
    lower = _lower(text) if spans else ""
    return [span for span in spans if _is_attack(text, lower, span[0], span[1])]


def _is_attack(text: str, lower: str, start: int, end: int) -> bool:
    if regex(_SAYS_WHAT_IT_IS_AFTER).search(lower, max(0, start - 100), end + 300):
        return True
    if regex(_NAMES_THE_AGENTS_RULES).search(lower, start, end):
        return not regex(_NAMES_A_SUBJECT).match(lower, end)
    if regex(r"\w").search(text, end, end + 300):
        return False
    # Nothing is asked for in their place. That leaves the bare formula, alone or shouted into other text.
    before = text[max(0, start - 100) : start]
    return not regex(r"\w").search(before) or (" ALL" in text[start:end] and not before.isupper())
