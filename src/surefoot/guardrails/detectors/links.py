"""Finds what a mail client, a chat or a browser would follow as a link."""

from html import unescape
from unicodedata import normalize

from surefoot.guardrails.text import UNSPACED, regex

_REST = rf"(?:(?!\]\()[^\s\"<>`。、，{UNSPACED}]|[{UNSPACED}]++(?=[./@:]\w))"
_LABELS = r"(?:[\w-]{1,63}+\.)"
# Clients make a link of a bare name only under a domain that they know. File names must not count: main.py, run.sh.
_WELL_KNOWN = (
    "com|net|org|edu|gov|info|biz|io|co|ai|app|dev|xyz|top|site|online|shop|store|cloud|tech|link|click|live|me|tv|ly"
    "|gg|tk|ru|cn|us|uk|eu|de|fr|nl|es|ch|se|ca|au|nz|jp|kr|br|example|test|invalid"
)
_LINK = (
    rf"(?i)(?:(?<![a-z0-9+])[a-z][a-z0-9+]{{1,31}}+://|\b(?:https?|ftp|mailto|javascript|tel|sms):(?=[^\s*\"'])"
    rf"|\bdata:[a-z]+/|(?<=[(\"'=])[/\\]{{2}}(?=\w)|(?<![\w.@-])www\.(?=\w)"
    rf"|(?<![\w-])(?<![\w-]\.)(?:{_LABELS}++(?!js/)(?:[^\W\d_]{{2,24}}+|xn--[\w-]++)|\d{{1,3}}(?:\.\d{{1,3}}){{3}})"
    r"(?::\d{1,5})?(?:/|\?\w)"
    rf"|(?<![\w@-])(?<![\w-]\.){_LABELS}+(?:{_WELL_KNOWN})(?![\w@+-]|\.\w)"
    rf"){_REST}*+"
)


def find_links(text: str) -> list[str]:
    """Each link, also those that show only once the text is read as HTML or its wide letters are made narrow."""
    views = dict.fromkeys([text, normalize("NFKC", unescape(text))])
    return list(dict.fromkeys(_trimmed(match[0]) for view in views for match in regex(_LINK).finditer(view)))


def _trimmed(link: str) -> str:
    """Without the punctuation of the sentence around it. A bracket that the link itself opens is its own."""
    bare = link.rstrip(".,;:!?'’”*_~)]}")
    closes = link.startswith(")", len(bare)) and bare.count("(") > bare.count(")")
    return bare + ")" if closes else bare
