"""A typed answer as far as it has been written."""

import re
from typing import Any

from pydantic_core import from_json

from surefoot.types import copied

_SHORT = 2000  # Up to this many characters, the text is read again after every piece.
_READINGS = 32  # After that, when it has grown by this fraction of itself. So the cost stays linear.
_NUMBER = "0123456789.eE+-"


class PartialOutput:
    """A reader of a typed answer that is still being written. Give it only text that the guards have let through."""

    def __init__(self, *, wrapped: bool) -> None:
        self.data: Any = None  # The latest reading.
        self._wrapped = wrapped
        self._pieces: list[str] = []
        self._length = 0
        self._read_at = 0  # The length at the latest reading.
        self._last: Any = None

    def feed(self, text: str, *, is_last: bool = False) -> bool:
        """Take the next piece of the text, and say whether `data` has changed."""
        self._pieces.append(text)
        self._length += len(text)
        if not is_last and self._length > _SHORT and self._length - self._read_at < self._length // _READINGS:
            return False
        self._pieces = ["".join(self._pieces)]
        self._read_at = self._length
        data = self._reading(self._pieces[0], is_last)
        if data is None or data == self._last:
            return False
        self._last = data
        self.data = copied(data)  # A reader may change what it is given.
        return True

    def _reading(self, text: str, is_whole: bool) -> Any:
        if not (opening := re.search(r'\{\s*["}]|^\s*\[' if self._wrapped else r'\{\s*["}]', text, re.MULTILINE)):
            return None
        text = text[opening.start() :].encode(errors="replace").decode()
        if not is_whole and re.search(r"[:,\[]\s*-?\d[\d.eE+-]*$", text[-64:]):
            text = text.rstrip(_NUMBER)  # 12 may be the start of 1200.
        try:
            data = from_json(text, allow_partial="trailing-strings", allow_inf_nan=False)
        except ValueError:
            return None
        if self._wrapped and isinstance(data, dict) and data.keys() <= {"result"}:
            return data.get("result")
        return data if data or is_whole else None
