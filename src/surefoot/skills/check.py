"""Finding mistakes in a skill without running it."""

import ast
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence

from surefoot.callbacks import accepts, signature_of
from surefoot.skills.steps import BaseSkill, duplicate_names, flatten, trace_groups
from surefoot.tools.signature import innermost

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def check_skill(skill: BaseSkill) -> list[str]:
    """Read the source of a skill's steps, and give a sentence for each mistake. A sound skill gives an empty list.

    It finds duplicate names, and literal trace keys that no earlier step provides. A step whose signature does not fit,
    or whose source is not available, gets a warning.

    Raises:
        UsageError: If the skill holds something that is not a Skill, or contains itself.
    """
    notes: list[str] = []
    findings = list(_findings([skill], notes, 0))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return findings


def _findings(steps: Sequence[BaseSkill], notes: list[str], depth: int) -> Iterator[str]:
    """The mistakes among steps that share a trace. What calls for a warning is added to `notes`."""
    flat = flatten(steps, depth)
    earlier: set[str] = set()
    yield from (f"duplicate step name {name!r}" for name in duplicate_names(flat))
    for step in flat:
        _check_signature(step, notes)
        for key in _trace_keys(step, notes):
            if key not in earlier:
                yield f"{step.name!r} references undeclared trace key {key!r}"
        for group in trace_groups(step):
            if group:
                yield from _findings(group, notes, depth + 1)
        earlier.add(step.name)


def _check_signature(step: BaseSkill, notes: list[str]) -> None:
    assert step.fn
    wanted = ["ctx"]
    if step.steps:
        wanted.append("steps")
    if hasattr(step.fn, "lm_model"):
        wanted.append("call")
    if not accepts(step.fn, len(wanted)):
        notes.append(f"The function of the step {step.name!r} must take ({', '.join(wanted)}).")


def _trace_keys(step: BaseSkill, notes: list[str]) -> list[str]:
    """The literal keys that a step's function looks up in `ctx.trace`."""
    assert step.fn
    function = _source(step.fn)
    if function is None:
        notes.append(f"The source of the step {step.name!r} is not available, so its trace keys were not checked.")
        return []
    context = next(iter(signature_of(step.fn).parameters), "")
    own = {inner for statement in _body(function) for inner in _in_scope(statement, context)}
    keys = (_trace_key(node, context) for node in ast.walk(function) if node in own)
    return [key for key in keys if key is not None]


def _source(fn: Callable[..., object]) -> _Function | None:
    """The syntax tree of a function, or of an object's `__call__`, if its source can be found."""
    fn = innermost(fn)
    if not inspect.isroutine(fn):
        fn = inspect.unwrap(type(fn).__call__)
    code = getattr(fn, "__code__", None)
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
    """Whether this line and column are inside the function's body."""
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


def _trace_key(node: ast.AST, context: str) -> str | None:
    """The key, if this node is `context.trace["key"]` or `context.trace.get("key")`."""
    match node:
        case (
            ast.Subscript(value=trace, slice=ast.Constant(str(key)))
            | ast.Call(func=ast.Attribute(trace, "get"), args=[ast.Constant(str(key)), *_])
        ):
            match trace:
                case ast.Attribute(ast.Name(name), "trace") if name == context:
                    return key
    return None
