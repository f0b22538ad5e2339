"""Finding the user's agent, skill or deps from `module:name` or `path/to/file.py:name`."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from surefoot.agent import classic, typed
from surefoot.errors import SurefootError, UsageError
from surefoot.kernel import is_runnable, runnable_of
from surefoot.skills import Skill

EitherAgent = classic.Agent | typed.Agent[Any, Any]
Target = EitherAgent | Skill
_FORM = "Write it as module:name or path/to/file.py:name."


def load(target: str) -> Target:
    """The agent or skill that `target` names. Modules in the current folder can be imported."""
    place, module, found = _look_up(target)
    if is_runnable(found):
        return cast(Target, found)
    known = [
        f"{place}:{name} ({runnable_of(value).kind})" for name, value in vars(module).items() if is_runnable(value)
    ]
    if place == target:
        problem = "needs a name after a colon"
    elif found is None:
        problem = "names nothing"
    else:
        problem = f"is a {type(found).__name__}, not an agent or a skill"
    choices = f"Choose from: {', '.join(known)}." if known else f"Define one at the top level of {place}."
    raise UsageError(f"{target} {problem}. {choices}")


def load_factory(target: str) -> Callable[..., Any]:
    """The function that `--deps` names."""
    return load_function(target, "--deps", "returns the deps")


def load_function(target: str, option: str, purpose: str) -> Callable[..., Any]:
    """The function that `target` names. Raises UsageError, in terms of `option` and `purpose`, if it names none."""
    if not callable(found := _look_up(target)[2]):
        raise UsageError(f"{option} must name a function that {purpose}, and {target} does not. {_FORM}")
    return found


def _look_up(target: str) -> tuple[str, ModuleType, object]:
    """Import a target. Gives its part before the colon, the module, and the thing named, or None if there is none."""
    place, colon, name = target.rpartition(":")
    if not colon or name.endswith(".py"):  # The colon of a Windows drive.
        place = target
        name = ""
    _make_importable(Path.cwd())
    try:
        is_file = place.endswith(".py") or "/" in place or os.sep in place
        module = _import_file(Path(os.path.expanduser(place)).resolve()) if is_file else _import(place)
    except SurefootError:
        raise
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
        advice = "Fix that, or put what the file does as a script under `if __name__ == '__main__':`."
        raise UsageError(f"Importing {place} raised {type(error).__name__}: {error}{where}. {advice}") from error
    try:
        return place, module, attrgetter(name)(module)
    except AttributeError:
        return place, module, None


def _import(name: str) -> ModuleType:
    if not name or name.startswith("."):
        raise UsageError(f"{name!r} is not a module. {_FORM}")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module is there, and something that it imports is not.
        raise UsageError(f"There is no module {name} here or among the installed packages. {_FORM}") from None


def _import_file(path: Path) -> ModuleType:
    """Import it under the name that its neighbours know it by, so that it runs once and relative imports work."""
    if path.suffix != ".py" or not path.is_file():
        raise UsageError(f"There is no Python file {path}. {_FORM}")
    root = path.parent
    parts = [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        parts.insert(0, root.name)
        root = root.parent
    _make_importable(root)
    name = ".".join(parts)
    if parts and "." not in path.stem and _is_found_in(parts[0], root):
        return importlib.import_module(name)
    name = f"<{path}>"  # Another module has its name, such as `email` or a second `agent.py`.
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _is_found_in(name: str, root: Path) -> bool:
    spec = None if name == "__main__" else importlib.util.find_spec(name)
    return spec is not None and Path(spec.origin or "") in (root / f"{name}.py", root / name / "__init__.py")


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
