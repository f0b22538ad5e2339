"""One quick look that clears most short texts of everything that the default guards could find."""

from typing import Any

import orjson

from surefoot.guardrails.detectors.numbers import has_long_number
from surefoot.guardrails.detectors.secrets import has_long_word, has_password_setting

LONGEST = 4096  # A longer text is seldom clean at a glance, and is better read in slices.


def is_plainly_clean(value: Any) -> bool:
    """True only if text or nested data can hold no key and no personal data, IP addresses aside."""
    if type(value) is not str:
        try:
            value = orjson.dumps(value).decode()
        except TypeError:
            return False
    return (
        len(value) <= LONGEST
        and value.isascii()
        and not ("@" in value or "\\" in value or "%" in value or "&" in value or "PRIVATE KEY" in value)
        and not ("=" in value and (has_password_setting(value) or "input_value=" in value))
        and not has_long_number(value)
        and (len(value) < 20 or not has_long_word(value))
    )
