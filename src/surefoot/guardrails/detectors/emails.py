"""Finds email addresses. The search starts at each @, and reads outwards from there."""

from collections.abc import Iterator

from surefoot.guardrails.text import UNSPACED, Span, regex

# Scripts written without spaces are kept apart, or an address would swallow its sentence.
_LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])"
_MAILBOX_BACKWARDS = rf"(?:{_LETTER}|[_+-]|\.(?!\.)|['’](?=[oOdD]\b))++|[{UNSPACED}]{{1,16}}"
_DOMAIN = (
    rf"(?:(?:{_LETTER}|-){{1,63}}+\.|[{UNSPACED}]{{1,16}}+\.){{1,8}}"
    rf"(xn--[a-z0-9-]{{2,24}}|(?:(?!\d){_LETTER}){{2,24}}+|(?<![a-zA-Z0-9]\.)[{UNSPACED}]{{2,3}})"
)
_FILE_ENDING = (
    r"(?i)png|jpe?g|gif|svg|webp|js|css|jsonl?|ya?ml|txt|html?|tgz|tar|gz|min|pdf|[ct]sv|xlsx?|docx?|xml|eml|vcf|log|bak"
    r"|service|socket|timer"
)


def find_emails(text: str) -> Iterator[Span]:
    """Where the addresses stand in a text, in order."""
    done = 0
    for at in regex(r"@(?<=[^\s@]@)(?=[^\s@.]{1,63}+\.\w)").finditer(text):
        place = at.start()
        domain = regex(_DOMAIN).match(text, place + 1, place + 256)
        while domain and regex(_FILE_ENDING).fullmatch(domain[1]):  # A file may be named after an address.
            domain = regex(_DOMAIN).match(text, place + 1, domain.start(1) - 1)
        backwards = domain and regex(_MAILBOX_BACKWARDS).match(text[max(done, place - 128) : place][::-1])
        if not domain or not backwards:
            continue
        after = text[domain.end() : domain.end() + 1]
        mailbox = backwards[0].rstrip(".+-_" if after == "_" else ".+-")
        if mailbox and mailbox[::-1] != "git":  # git@host is a login, not a person.
            done = domain.end()
            yield place - len(mailbox), done, "email"
