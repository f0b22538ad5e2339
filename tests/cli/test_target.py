import sys

import pytest

from surefoot.cli.target import load, load_factory
from surefoot.errors import UsageError

AGENT = "from surefoot import Agent\nagent = Agent({!r})\n"


@pytest.fixture(autouse=True)
def imports(monkeypatch, folder):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


async def test_a_file_is_imported_once_however_it_is_named(folder):
    assert load("shop.py:echo") is load("shop:echo") is load(f"{folder}/shop.py:echo")
    assert isinstance(await load_factory("shop.py:open_bank")(), sys.modules["shop"].Bank)


def test_a_file_can_import_its_neighbours(folder):
    write(folder, {"pkg/__init__.py": "", "pkg/inner.py": AGENT.format("in"), "pkg/app.py": "from .inner import *"})
    write(folder, {"loose/beside.py": AGENT.format("beside"), "loose/my-app.v2.py": "from beside import *"})
    assert load("pkg/app.py:agent").name == "in"
    assert load("loose/my-app.v2.py:agent").name == "beside"


def test_files_with_a_taken_name_stay_apart(folder):
    write(folder, {"a/bot.py": AGENT.format("a"), "b/bot.py": AGENT.format("b"), "c/json.py": AGENT.format("c")})
    assert [load(f"{path}.py:agent").name for path in ("a/bot", "b/bot", "c/json")] == ["a", "b", "c"]
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("shop", "needs a name after a colon. Choose from: shop:echo"),
        ("shop.py", "Choose from: shop.py:echo"),
        ("shop:", "Choose from: shop:echo"),
        ("shop:refund", "is a Tool, not an agent or a skill"),
        ("shop:Agent", "not an agent or a skill"),
        ("json:agent", "Define one"),
        ("nowhere.deep:agent", "no module nowhere.deep"),
        ("nowhere.py:agent", "no Python file"),
        (":agent", "not a module"),
        ("needy:agent", r"No module named 'absent' \(needy.py, line 2\)"),
        ("broken.py:agent", r"SyntaxError.*broken.py, line 1"),
        ("script:agent", "SystemExit.*__main__"),
    ],
)
def test_a_wrong_target_says_what_to_do(folder, target, said):
    write(folder, {"needy.py": "\nimport absent", "broken.py": "def (", "script.py": "raise SystemExit(0)"})
    with pytest.raises(UsageError, match=said):
        load(target)
