"""Finding the HTTP replies whose bodies a function had read when it raised.

After `post(url).json()["id"]` nothing holds the reply any more, so only the function's bytecode shows that it had one.
"""

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import TracebackType

_JSON_PARSERS = frozenset({"loads", "model_validate_json"})


def replies_read(step: TracebackType) -> Iterator[str]:
    """For each body that this step's function had read: the name of the reply's variable, or "" if it had none."""
    code = step.tb_frame.f_code
    parses_text = not _JSON_PARSERS.isdisjoint(code.co_names)
    if not (parses_text or "json" in code.co_names):
        return
    for before, each in pairwise(dis.get_instructions(code)):
        if each.offset >= step.tb_lasti or each.opname not in ("LOAD_METHOD", "LOAD_ATTR"):
            continue
        if each.argval == "json":
            yield _variable_loaded_by(before)
        elif parses_text and each.argval in ("text", "content") and before.opname.startswith("CALL"):
            yield ""


def _variable_loaded_by(instruction: dis.Instruction) -> str:
    if "LOAD_FAST" not in instruction.opname and instruction.opname != "LOAD_DEREF":
        return ""
    names = instruction.argval
    return str(names[-1] if isinstance(names, tuple) else names)  # Since Python 3.13, one may deal with two variables.
