"""Finds API keys, tokens and private keys by their published formats, and passwords in connection strings."""

from surefoot.guardrails.text import Span, merged, regex, shape_table

_FORMATS = [
    r"sk-(?:proj|ant|svcacct|admin|or|live|test)-[\w-]{16,}+",  # OpenAI, Anthropic, OpenRouter
    r"c?sk-(?=[\w-]{0,40}?[A-Za-z0-9]{16})[\w-]{20,}+",
    r"[sr]k_(?:live|test)_\w{12,}+|whsec_[\w+/]{24,}+",  # Stripe
    r"(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])",  # AWS
    r"AIza[\w-]{30,}+|GOCSPX-[\w-]{20,}+|ya29\.[\w.-]{20,}+",  # Google
    r"gh[pousr]_[A-Za-z0-9]{20,}+|github_pat_\w{22,}+|glpat-[\w-]{20,}+",
    r"xox[abeprs]-\d[\w-]{14,}+|xapp-\d-[\w-]{14,}+",  # Slack
    r"(?:hf_|gsk_|xai-|r8_|pplx-|npm_|shp(?:at|ss|ca)_|dop_v1_|dapi|lin_api_|ntn_)[A-Za-z0-9]{30,}+",
    r"(?:pypi-AgE|nvapi-|tvly-|lsv2_|pcsk_|sb_secret_|hvs\.)[\w-]{24,}+",
    r"SG\.[\w-]{16,64}+\.[\w-]{16,}+|SK[0-9a-f]{32}\b",  # SendGrid, Twilio
    r"eyJ[\w-]{10,400}+\.eyJ[\w-]{10,}+(?:\.[\w-]++)?",  # JSON Web Tokens
]
# No key begins in the middle of letters and digits. A search skips those quickly, as it would not for a lookbehind.
_KEY = rf"(?a)[^A-Za-z0-9]({'|'.join(_FORMATS)})"
# A plain "token" is no label: a model must be able to hand a page token back to its tool.
_NAMES = r"(?:api|secret|secret.?access|account).?key|(?:api|auth|access|refresh).?token|(?:api|client).?secret"
_QUOTES = r"[\\\"'`* ]{0,4}"
_LABEL = (
    rf"(?i)(?:bearer |authorization{_QUOTES}:{_QUOTES}(?:basic|token) "
    rf"|(?:{_NAMES})(?:{_QUOTES}(?:=>|[:=])| is:?| ){_QUOTES})\Z"
)
_LABELLED_KEY = (
    r"(?a)(?!(?:(?:[a-z]++\d?|[A-Z]++\d?|\d{1,4})(?:[_/-]|\b))++(?![\w+/-]))"  # Words joined up are a name.
    r"(?=[\w+/-]{0,64}?\d)(?=[\w+/-]{0,64}?[A-Za-z0-9]{12})[\w+/-]{20,}+(?:\.[\w+/-]++)*+={0,2}"
)
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:[^-]|-(?!----)){16,16000}+-----END [A-Z0-9 ]{0,36}-----"
    r"|(?:[\s\\]{0,16}+(?:[A-Za-z0-9+/=]{16,}+|[A-Z][\w-]{4,9}: [^\n\"]{1,80}+))++)"  # One that was cut short.
)
_NO_PASSWORD = r"(?![$%]?[{(<]|\$[A-Z_]+\b|%s|\*+(?![^\s@;&])|\[REDACTED_)"  # A template's gap, or hidden already.
# Drivers put up with an @ or a slash that was never escaped. Digits before a slash are a port.
_PASSWORD_IN_URL = (
    rf"://[\w.+@$!~-]{{0,128}}+:(?!\d{{1,5}}[/?#,;)\]'|]){_NO_PASSWORD}"
    r"([^\s\",]{1,256}|[^\s\"]{1,256}?)@(?=[\w\[/(-])"
)
_PASSWORD_NAME = r"(?i:password|passwd|pwd)="
_PASSWORD_SETTING = (
    _PASSWORD_NAME + r"(?:'([^'\n]{1,128})'|\{([^}\n]{1,128})\}(?=;)"
    rf"|{_NO_PASSWORD}([^\s;&\"'\\]{{1,128}}+)(?<![,(]))"
)
# `password=` is also ordinary code. It counts in a URL's query, as a variable of the environment, or among settings.
_OTHER_SETTING = r"(?i:host|server|port|dbname|database|source|catalog|user|username|uid|user id)="
_BEFORE_A_SETTING = rf"(?:[?&]|\b[A-Z][A-Z_]{{1,32}}(?<!OLD)|{_OTHER_SETTING}[^\s;]{{1,128}}(?<!,)(?:; ?| ))\Z"
_AFTER_A_SETTING = rf"(?:; ?| ){_OTHER_SETTING}"
_TOKEN = shape_table("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+/.")
_LONG = b"x" * 20


def has_long_word(text: str) -> bool:
    """A quick test of whether a text has a word that is long enough to be a key."""
    return text.encode("ascii", "replace").translate(_TOKEN).find(_LONG) >= 0


def _keys(text: str, start: int, end: int) -> list[Span]:
    """Every format is a word of 20 characters or more, so only those words are looked at."""
    shape = text[start:end].encode("ascii", "replace").translate(_TOKEN)
    spans: list[Span] = []
    place = 0
    while (first := shape.find(_LONG, place)) >= 0:
        place = shape.find(b" ", first)
        place = len(shape) if place < 0 else place
        word = start + first
        if keys := _keys_in_word(text, word, start + place):
            spans += keys
        elif regex(_LABEL).search(text, max(0, word - 32), word) and (key := regex(_LABELLED_KEY).match(text, word)):
            spans.append((*key.span(), "secret"))
    return spans


def _keys_in_word(text: str, start: int, end: int) -> list[Span]:
    keys = regex(_KEY).finditer(f" {text[start:end]}")
    offset = start - 1  # For the space.
    return [(offset + key.start(1), offset + key.end(1), "secret") for key in keys]


def _passwords(text: str) -> list[Span]:
    spans: list[Span] = []
    if "@" in text and "://" in text:
        spans += [(*match.span(1), "secret") for match in regex(_PASSWORD_IN_URL).finditer(text)]
    for match in regex(_PASSWORD_SETTING).finditer(text) if has_password_setting(text) else ():
        before = regex(_BEFORE_A_SETTING).search(text, max(0, match.start() - 160), match.start())
        if before or regex(_AFTER_A_SETTING).match(text, match.end()):
            spans.append((*match.span(match.lastindex or 0), "secret"))
    return spans


def has_password_setting(text: str) -> bool:
    """Whether `password=`, or a short form of it, stands in the text."""
    if "=" not in text:
        return False
    lower = text.lower()  # To look for the endings first costs a small part of what the pattern does.
    return ("word=" in lower or "wd=" in lower) and bool(regex(_PASSWORD_NAME).search(text))


def find_secrets(text: str) -> list[Span]:
    """Where keys, tokens and passwords stand in a text, in order."""
    keys = _all_keys(text)
    return merged(keys + passwords) if (passwords := _passwords(text)) else keys


def _all_keys(text: str) -> list[Span]:
    if len(text) < 20:
        return []
    if "-" not in text or "PRIVATE KEY" not in text:
        return _keys(text, 0, len(text))
    spans: list[Span] = []
    done = 0
    for block in regex(_PRIVATE_KEY).finditer(text):
        spans += *_keys(text, done, block.start()), (*block.span(), "secret")
        done = block.end()
    return spans + _keys(text, done, len(text))
