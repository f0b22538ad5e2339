import pytest

from surefoot.cli import main


@pytest.mark.parametrize("command", ["worker", "serve"])
@pytest.mark.parametrize(
    ("words", "address", "targets"),
    [
        ("--temporal shop.py:agent", "", ("shop.py:agent",)),
        ("--temporal shop:app.agent shop:clerk", "", ("shop:app.agent", "shop:clerk")),
        ("--temporal localhost:7233 shop:agent", "localhost:7233", ("shop:agent",)),
        ("--temporal [::1]:7233 shop:agent", "[::1]:7233", ("shop:agent",)),
        ("shop:agent --temporal", "", ("shop:agent",)),
        ("--temporal --namespace=a:b shop:agent", "", ("shop:agent",)),
    ],
)
def test_temporal_may_stand_before_the_targets(command, words, address, targets):
    given = main.commands[command].make_context(command, words.split()).params
    assert (given["address"], given["targets"]) == (address, targets)
