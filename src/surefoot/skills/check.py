"""Finding mistakes in a skill without running it."""

import ast
import functools
import inspect
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from surefoot.skills.steps import Step, flatten, groups, repeated
from surefoot.tools.signature import innermost

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def check_skill(skill: Step) -> list[str]:
    """Trace keys that no earlier step provides, and duplicate names. What cannot be checked gets a warning."""
    doubts: list[str] = []
    findings = list(_findings([skill], doubts, 0))
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return findings


def _findings(steps: Sequence[Step], doubts: list[str], depth: int) -> Iterator[str]:
    flat, earlier = flatten(steps, depth), set[str]()
    yield from (f"duplicate step name {name!r}" for name in repeated(flat))
    for step in flat:
        for key in _keys(step, doubts):
            if key not in earlier:
                yield f"{step.name!r} references undeclared trace key {key!r}"
        for group in groups(step):
            yield from _findings(group, doubts, depth + 1) if group else ()
        earlier.add(step.name)


def _keys(step: Step, doubts: list[str]) -> list[str]:
    fn: Any = step.fn
    wanted = ["ctx", *(["steps"] if step.steps else []), *(["call"] if hasattr(fn, "lm_model") else [])]
    try:
        signature = inspect.signature(fn)
        signature.bind(*wanted)
    except TypeError:
        doubts.append(f"The function of the step {step.name!r} must take ({', '.join(wanted)}).")
    except ValueError:
        pass  # A built-in, which has no source either.
    if (function := _source(fn)) is None:
        doubts.append(f"The source of the step {step.name!r} is not available, so its trace keys were not checked.")
        return []
    context = next(iter(inspect.signature(fn).parameters), "")
    own = {inner for statement in _body(function) for inner in _in_scope(statement, context)}
    return [key for node in ast.walk(function) if node in own and (key := _key(node, context)) is not None]


def _source(fn: Any) -> _Function | None:
    fn = innermost(fn)
    code = getattr(fn if inspect.isroutine(fn) else inspect.unwrap(type(fn).__call__), "__code__", None)
    if code is None:
        return None
    try:
        lines, _ = inspect.findsource(code)
        found = _functions("".join(lines)).get((code.co_name, code.co_firstlineno), [])
    except (OSError, SyntaxError):
        return None
    if len(found) > 1:  # Lambdas on one line: ours is the innermost that holds all of our instructions.
        spots = [(line, start) for line, _, start, end in code.co_positions() if line and start is not None and end]
        found = [node for node in found if spots and all(_holds(node, spot) for spot in spots)]
    return found[-1] if found else None


@functools.lru_cache(maxsize=8)
def _functions(source: str) -> dict[tuple[str, int], list[_Function]]:
    """The functions of a whole file, by name and first line. A lambda's own lines are often not valid Python."""
    found: dict[tuple[str, int], list[_Function]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, _FUNCTIONS):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return found


def _holds(function: _Function, spot: tuple[int, int]) -> bool:
    body = _body(function)
    return (body[0].lineno, body[0].col_offset) <= spot <= (body[-1].end_lineno or 0, body[-1].end_col_offset or 0)


def _body(function: _Function) -> Sequence[ast.stmt | ast.expr]:
    return [function.body] if isinstance(function, ast.Lambda) else function.body


def _in_scope(top: ast.AST, name: str) -> Iterator[ast.AST]:
    """The nodes in which `name` still means the step's context."""
    todo = [top]
    while todo:
        node = todo.pop()
        parameters = ast.iter_child_nodes(node.args) if isinstance(node, _FUNCTIONS) else ()
        if not any(isinstance(parameter, ast.arg) and parameter.arg == name for parameter in parameters):
            yield node
            todo += ast.iter_child_nodes(node)


def _key(node: ast.AST, context: str) -> str | None:
    match node:
        case (
            ast.Subscript(value=trace, slice=ast.Constant(str(key)))
            | ast.Call(func=ast.Attribute(trace, "get"), args=[ast.Constant(str(key)), *_])
        ):
            match trace:
                case ast.Attribute(ast.Name(name), "trace") if name == context:
                    return key
    return None
