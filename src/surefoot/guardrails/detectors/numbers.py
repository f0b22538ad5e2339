"""Finds phone, card, bank account and social security numbers.

Each run of seven digits or more is read in several ways, in the order of `_NUMBERS`. A reading is a pattern with a
check, such as a checksum, and the first that fits wins.
"""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import islice

from surefoot.guardrails.text import Span, regex, shape_table


def luhn(digits: str) -> bool:
    """Whether the digits pass the checksum that card numbers have."""
    return sum(map(int, digits[-1::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0


def iban_remainder(iban: str) -> int:
    """An IBAN's checksum, which is 1 for a valid one."""
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97


_DOUBLED = str.maketrans("0123456789", "0246813579")
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTH = {country: length for length, countries in _IBAN_COUNTRIES.items() for country in countries.split()}
_ISSUED_CARD = r"(?:4\d|5[0-8]|2[2-7]|35|6\d)\d{14}|3[47]\d{13}|3[0689]\d{12}"
# Digits with nothing between them look like any id, and "headphones" or "call" may well stand before an id.
_SURELY_A_PHONE = (
    r"(?:(?<![a-z])|(?-i:(?<=[a-z]{2})(?=[A-Z])))"
    r"(?:(?:tele|cell)?phone|t[eé]l|mobile?|cell(?=[\W_]{0,4}n|\W{0,2}:)|celular|fax|whatsapp|msisdn|tel[eé]fon[oe]?"
    r"|téléphone|(?:call|text|reach|ring|contact) (?:me|us|him|her|them))|电话|電話|手机"
)
_LABELS = {
    "card": r"card|visa|amex|maestro|\bcc|\bpan|\bcarte|karte|tarjeta|卡号",
    "ssn": r"ssn|\bss(?= ?#)|social.security|\bitin|tax.?id",
    "phone": rf"{_SURELY_A_PHONE}|phone|mobile?|\bcell|\bcall|\bdial",
    "bare phone": _SURELY_A_PHONE,
}
# How the label of a card or a bare phone number can end. Most ids are ruled out by this, at little cost.
_LABEL_ENDINGS = (
    "card", "visa", "amex", "maestro", "cc", "pan", "carte", "karte", "tarjeta", "phone", "tel", "tél", "mobil",
    "mobile", "cell", "celular", "fax", "whatsapp", "msisdn", "fon", "fono", "fone", "number", "num", "nummer",
    "no", "nr", "s", "now", "me", "him", "her", "them", " at", " on", "电话", "電話", "手机", "号", "码", "是",
)  # fmt: skip
_DATE = r"(?:\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]\d{4})(?!\d)"


def _digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


@cache
def _label(kind: str) -> re.Pattern[str]:
    """Matches text that ends in words which say that a number is of this kind. A placeholder's name does not count."""
    filler = (
        r"(?:[\W_]{1,4}(?:number|num|no|nr|is|was|now|me|us|him|her|them|at|on)|num(?:ber|mer)?|no|号码?|番号|是){0,3}"
    )
    return re.compile(rf"(?i)(?<!\[)(?<!\[redacted_)(?:{_LABELS[kind]})s?{filler}[\s\\\"'*:=#.>\[-]{{0,8}}\Z")


def _follows_a_label(kind: str, match: re.Match[str]) -> bool:
    """Whether the words just before a number say what it is."""
    before = match.string[max(0, match.start() - 48) : match.start()]
    has_letters = not before.isascii() or before.lower() != before.upper()
    return has_letters and bool(_label(kind).search(before))


def _shorter_and_shorter(number: str) -> Iterator[tuple[str, str]]:
    """A number and its digits; then the same without its last group, and so on, since another may follow it."""
    while True:
        yield number, _digits(number)
        number, space, _ = number.rpartition(" ")
        if not space:
            return
        number = number.rstrip(" ()./-")


# Each check gives the length of the value at the start of its match, or 0.
def _iban(match: re.Match[str]) -> int:
    length = _IBAN_LENGTH.get(match[0][:2].upper())
    whole = length and regex(rf"(?:[ .-]{{0,2}}[A-Za-z0-9]){{{length}}}(?![A-Za-z0-9])").match(match[0])
    return whole.end() if whole and iban_remainder(regex("[ .-]").sub("", whole[0])) == 1 else 0


def _card(match: re.Match[str]) -> int:
    for number, digits in _shorter_and_shorter(match[0]):
        if len(digits) < 13:
            break
        if len(digits) <= 19 and luhn(digits):
            long_and_grouped = len(digits) == 19 and number != digits and digits[0] in "456"
            # A security code after a card can pass for its end, so the shorter reading comes first.
            if long_and_grouped and number[-4] == " " and luhn(digits[:16]):
                continue
            if long_and_grouped or regex(_ISSUED_CARD).fullmatch(digits) or _follows_a_label("card", match):
                return len(number)
    return 0


def _card_by_its_label(match: re.Match[str]) -> int:
    """After a label, any number that passes the checksum: some issuers have 12 digits, or start with 1, 8 or 9."""
    valid = (number for number, digits in _shorter_and_shorter(match[0]) if 12 <= len(digits) <= 19 and luhn(digits))
    return length if (length := len(next(valid, ""))) and _follows_a_label("card", match) else 0


def _ssn(match: re.Match[str]) -> int:
    usual = match[1] == match[2] and match[1] not in ("", "/")
    return len(match[0]) if (usual and not _is_in_an_id(match)) or _follows_a_label("ssn", match) else 0


def _is_in_an_id(match: re.Match[str]) -> bool:
    """Whether the number follows letters and a hyphen, as in INV-555-123-4567."""
    return bool(regex(r"(?<=[A-Z]{2}-)").match(match.string, match.start()))


@cache
def _country(start: str) -> tuple[str, frozenset[int]]:
    """The calling code at the start of three digits, and how many digits its numbers can have, the code included."""
    import phonenumbers

    for code in (start[:1], start[:2], start[:3]):
        region = phonenumbers.region_code_for_country_code(int(code))
        if region != "ZZ" and (plan := phonenumbers.PhoneMetadata.metadata_for_region(region)) and plan.general_desc:
            return code, frozenset(len(code) + length for length in plan.general_desc.possible_length)
    return "", frozenset()


def _is_assigned(code: str, national: str) -> bool:
    """Whether the number lies in a range that its country has in use."""
    import phonenumbers

    zero = code == "39" and national[0] == "0"
    return phonenumbers.is_valid_number(phonenumbers.PhoneNumber(int(code), int(national), italian_leading_zero=zero))


def _international(match: re.Match[str]) -> int:
    """A phone number with a country's calling code."""
    prefix = match[1]
    plus = "+" in match[1]
    whole = _digits(match[2])
    if len(whole) < 8 or regex(rf"{_DATE}|\d{{1,3}} {_DATE}|(?!1\.[2-9]\d{{9}}$)\d+\.\d+$").match(match[2]):
        return 0
    if len(whole) > 12 and (card := regex(_CARD).match(match.string, match.start(2))) and _card(card) > 18:
        return 0  # A card in fours after a plus, which would be hidden only in part as a phone number.
    code, lengths = _country(whole[:3])
    trunk = code != "39" and whole[len(code)] == "0"  # +44 (0)20 ...; in Italy the zero is part of the number.
    readings = [
        (number, digits)
        for number, digits in _shorter_and_shorter(match[2])
        if 8 <= len(digits) <= 15 and lengths & {len(digits), len(digits) - trunk} and (plus or number != digits)
    ]
    # After a plus, the right length is enough: a mistyped or made-up number is hidden too.
    plausible = [number for number, digits in readings if plus and len(digits) >= 10]
    if len(readings) > 1 or not plausible:
        plausible[:0] = islice((number for number, digits in readings if _is_assigned(code, digits[len(code) :])), 1)
    return len(prefix + plausible[0]) if plausible else 0


def _north_american(match: re.Match[str]) -> int:
    number = match[0]
    if regex(r"\d+[./]\d+").fullmatch(number):
        return 0
    if regex(r"[\d ]+|\d+-\d+").fullmatch(number):  # These could as well be a table's columns, or an id.
        digits = _digits(number)[-10:]
        if "555" not in (digits[:3], digits[3:6]) and not _is_assigned("1", digits):
            return 0
    return 0 if _is_in_an_id(match) else len(number)


def _national(match: re.Match[str]) -> int:
    """A phone number that starts with a trunk zero."""
    if _is_in_an_id(match) or regex(r"\d{5}-\d{4}$|\d+\.\d+$").match(match[0]):  # A ZIP+4 code; a decimal.
        return 0
    longest = 12 if match[0].startswith("01") and match[0].count(" ") < 2 else 11
    return next((len(number) for number, digits in _shorter_and_shorter(match[0]) if 9 <= len(digits) <= longest), 0)


def _phone_by_its_label(match: re.Match[str]) -> int:
    if regex(rf"{_DATE}|\d+\.\d+$|(?:\d{{1,3}}\.){{3}}\d{{1,3}}$").match(match[0]) or not _follows_a_label(
        "phone", match
    ):
        return 0
    return next((len(n) for n, digits in _shorter_and_shorter(match[0]) if 7 <= len(digits) <= 12 and n != digits), 0)


def _bare_phone(match: re.Match[str]) -> int:
    return len(match[0]) if _follows_a_label("bare phone", match) else 0


_START = r"(?<![A-Za-z0-9])(?<!\d[.-])"
_END = r"(?![A-Za-z0-9]|[.-]\d)"
_PHONE_END = rf"(?:{_END}|(?=(?:x|ext)\.? ?\d))"
_GAP = r"(?: ?[./-] ?| {1,2})"
_GROUPS = rf"\d{{1,15}}+(?:(?:{_GAP}| ?-?\(|\) ?-?)\d{{1,12}}+){{0,7}}{_PHONE_END}(?!(?<= \d\d):\d\d)"
_CARD = rf"{_START}(?=[2-6])(?:\d{{13,19}}|\d{{4}}(?:(?:{_GAP}|\+)\d{{3,8}}+){{2,4}})(?:{_END}|(?=\.0\b))"
_BYTE = r"\b[0-9a-fA-F]{2}\b"
_OTHER_NATIONAL = (
    rf"(?<!{_BYTE} )0[1-9]([ .-])\d\d(?:\1\d\d){{3}}(?! {_BYTE}(?!(?: \d\d){{4}}(?! {_BYTE})))"  # France; no hex dump
    r"|\([1-9]\d\) ?\d{4,5}[ -]\d{4}"  # Brazil, Mexico
    r"|(?:8 ?)?\(\d{3}\) ?\d{3}[ -]\d\d[ -]\d\d"  # Russia
    r"|1[3-9]\d([ -])\d{4}\2\d{4}(?! \d)"  # China
)
_NumberFormat = tuple[str, str, Callable[[re.Match[str]], int]]  # A kind, its pattern and its check.
_ONLY_WITH_A_LABEL: list[_NumberFormat] = [
    ("card", rf"{_START}(?:\d{{12,19}}|\d{{4}}(?:[ -]\d{{1,8}}+){{2,4}}){_END}", _card_by_its_label),
    ("phone", rf"{_START}\d{{7,15}}{_PHONE_END}", _bare_phone),
]
_NUMBERS: list[_NumberFormat] = [
    ("iban", r"(?<![A-Za-z0-9])(?:[A-Za-z]{2}|[A-Z]{2} )\d\d(?:[ .-]{0,2}[A-Za-z0-9]){11,31}", _iban),
    (
        "phone",
        rf"(?<![0-9+])(?<!\d[eE])(\(\+(?=\d{{1,3}}\))|\+ ?|{_START}(?:00|011) ?)(?=[1-9])({_GROUPS})",
        _international,
    ),
    ("card", _CARD, _card),
    ("ssn", rf"{_START}(?!000)\d{{3}}( - |[ ./-]|)(?!00)\d\d( - |[ ./-]|)(?!0000)\d{{4}}{_END}", _ssn),
    (
        "phone",
        rf"{_START}(?:1[ .-]?)?(?:\( ?\d{{3}} ?\){_GAP}?|\[\d{{3}}\] ?|\d{{3}}{_GAP})\d{{3}}{_GAP}?\d{{4}}{_PHONE_END}",
        _north_american,
    ),
    (
        "phone",
        rf"{_START}(?<!\d[:/])(?<!\d{{4}} \d{{4}} (?=0\d{{3}} ))(?:\(0[1-9]\d{{0,3}}\) ?|0[1-9]\d{{0,3}}{_GAP})"
        rf"(?:\d{{3,8}}|(?<=\d{{3}} )\d\d(?= ))(?:[ .-]\d{{2,4}}){{0,3}}{_PHONE_END}(?!:\d)",
        _national,
    ),
    ("phone", rf"{_START}(?:{_OTHER_NATIONAL}){_PHONE_END}", lambda match: len(match[0])),
    ("phone", rf"{_START}(?<!\d )(?:\((?=\d{{1,5}}\)))?(?=\d{{1,12}}[ ()./-]){_GROUPS}", _phone_by_its_label),
]
READINGS = len(_NUMBERS) + len(_ONLY_WITH_A_LABEL)
_DIGITS = shape_table("0123456789")
_RUN_OF_DIGITS = r"[0-9](?:(?:[ ()./\]-]{0,3}+|\+(?=\d{3}))[0-9]){6,}+"
# Dates, ids, decimals and IP addresses, which fill tool results; but not after a plus or an IBAN's letters.
_PLAINLY_NOT_PERSONAL = (
    r"(?<![+A-Za-z])(?<!\+[ (])(?<!\d[A-Za-z]{4}[ .-])(?<!\d[ .-][A-Za-z]{4}[ .-])(?<!\b[A-Z]{2} )"
    r"(?:\d{4}-\d\d-\d\d(?: \d\d)?|\d{7,8}|\d{10,12}|\d{35,}|[017-9]\d{12,}|\d{1,12}\.\d+|\d{1,3}(?:\.\d{1,3}){3})"
)


def find_numbers(text: str, kinds: Collection[str]) -> Iterator[Span]:
    """Where numbers of these kinds stand. In a run of digits, only those of the first reading are found."""
    done = 0
    for run in regex(_RUN_OF_DIGITS).finditer(text):
        start, end = run.span()
        lead = text[max(0, start - 16) : start].rstrip(" \t\r\n\\\"'*:=#.>[-").lower()
        labelled = _ONLY_WITH_A_LABEL if lead.endswith(_LABEL_ENDINGS) else []
        readings = labelled if regex(_PLAINLY_NOT_PERSONAL).fullmatch(text, start, end) else _NUMBERS + labelled
        taken: list[Span] = []
        for kind, pattern, check in readings:
            if kind not in kinds:
                continue
            # An IBAN's letters reach well outside its digits; a phone number's bracket and plus only just.
            before, after = (24, 48) if kind == "iban" else (3, 8)
            place = max(done, start - before)
            search = regex(pattern).search
            while (match := search(text, place, end + after)) and match.start() < end:
                length = check(match)
                if length:
                    taken.append((match.start(), match.start() + length, kind))
                place = match.start() + (length or 1)
            if taken:
                break  # What else is in this run is found once these are out of the way.
        for span in taken:
            done = span[1]
            yield span


def has_long_number(text: str) -> bool:
    """A quick test of whether a text has seven digits with only spaces and punctuation between them."""
    return "xxxxxxx" in text.encode("ascii", "replace").translate(_DIGITS, b" ()./+-]").decode()
