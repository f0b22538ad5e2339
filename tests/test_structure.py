"""What the linters cannot see: cycles between single modules, the use of private names, and how the source reads."""

import ast
import graphlib
import importlib
import inspect
import re
from collections import defaultdict
from functools import cache

import grimp
import pytest

from tests.support import ROOT

SOURCE = ROOT / "src" / "surefoot"


def test_there_is_no_import_cycle_even_inside_a_function_or_for_type_checking():
    graph = grimp.build_graph("surefoot", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name != "_"


@cache
def private_names(source):
    """Those that it defines, and those that it takes from somewhere else, each with its line."""
    defined, used = set(), []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
            defined.add(node.attr) if is_own and isinstance(node.ctx, ast.Store) else used.append((node.attr, node))
        elif isinstance(node, ast.ImportFrom):
            used += [(alias.name, node) for alias in node.names]
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr"):
            used += [(name.value, node) for name in node.args[1:2] if isinstance(name, ast.Constant)]
    return set(filter(is_private, defined)), [(name, node.lineno) for name, node in used if is_private(name)]


def trespasses(sources):
    """Uses of a private name that only other packages define. `sources` has the text of each file, by its path."""
    owners, uses = defaultdict(set), []
    for path, source in sources.items():
        package = path.partition("/")[0]
        defined, used = private_names(source)
        for name in defined:
            owners[name].add(package)
        uses += [(package, name, f"{path}:{line}") for name, line in used]
    return [f"{place} {name}" for package, name, place in uses if owners[name] and package not in owners[name]]


def test_no_package_uses_the_private_names_of_another():
    sources = {path.relative_to(SOURCE).as_posix(): path.read_text("utf-8") for path in SOURCE.rglob("*.py")}
    assert trespasses(sources) == []
    nosy = {"cli/nosy.py": "from surefoot.kernel.start import _open\nagent._setup()\ngetattr(agent, '_driver')"}
    assert len(trespasses(sources | nosy)) == 3


def test_no_file_has_outgrown_its_job():
    assert [path.name for path in SOURCE.rglob("*.py") if len(path.read_text("utf-8").splitlines()) > 550] == []


def test_all_sql_is_in_the_journal():
    sql = re.compile(r"\b(SELECT|INSERT INTO|DELETE FROM|UPDATE \w+ SET) |\bdb\.execute|\.delete_where\(")
    with_sql = {
        path.relative_to(SOURCE).parts[0] for path in SOURCE.rglob("*.py") if sql.search(path.read_text("utf-8"))
    }
    assert with_sql == {"journal"}


@cache
def nodes_in_source():
    """Every node of every module, with the module's path."""
    trees = {path.relative_to(SOURCE).as_posix(): ast.parse(path.read_text("utf-8")) for path in SOURCE.rglob("*.py")}
    return [(path, node) for path, tree in trees.items() for node in ast.walk(tree)]


def lacks_a_docstring(node):
    return isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)


def nests_conditional_expressions(node):
    return isinstance(node, ast.IfExp) and sum(isinstance(inner, ast.IfExp) for inner in ast.walk(node)) > 1


def assigns_two_values_at_once(node):
    return isinstance(node, ast.Assign) and all(isinstance(side, ast.Tuple) for side in (node.targets[0], node.value))


@pytest.mark.parametrize(
    ("is_fault", "example"),
    [
        (lacks_a_docstring, '"""A module."""\nclass Slot: pass'),
        (lacks_a_docstring, "size = 1"),
        (nests_conditional_expressions, "sign = 0 if n == 0 else 1 if n > 0 else -1"),
    ],
)
def test_the_source_is_written_plainly(is_fault, example):
    assert sum(map(is_fault, ast.walk(ast.parse(example)))) == 1
    assert [f"{path}:{getattr(node, 'lineno', 1)}" for path, node in nodes_in_source() if is_fault(node)] == []


def test_an_assignment_has_a_line_to_itself():
    """A few are allowed, since a swap, or two names that must change together, is plainest on one line."""
    statements = [(path, node) for path, node in nodes_in_source() if isinstance(node, ast.stmt)]
    doubles = [f"{path}:{node.lineno}" for path, node in statements if assigns_two_values_at_once(node)]
    assert len(doubles) <= len(statements) / 1000, doubles


def public_things():
    """The classes and functions in docs/api.md, and those classes' public methods."""
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    for module in map(importlib.import_module, re.findall(r"^## `(surefoot[\w.]*)`$", reference, re.MULTILINE)):
        for name in module.__all__:
            thing = getattr(module, name)
            yield f"{module.__name__}.{name}", thing
            for member, method in inspect.getmembers_static(thing) if inspect.isclass(thing) else ():
                if not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}", getattr(method, "fget", method)


def test_every_public_function_and_method_has_a_docstring():
    ours = {
        name: thing
        for name, thing in public_things()
        if inspect.isroutine(thing) and getattr(thing, "__module__", "").startswith("surefoot")
    }
    assert {"surefoot.skills.run_skill", "surefoot.Agent.run"} <= ours.keys()
    assert [name for name, function in ours.items() if not inspect.getdoc(function)] == []
