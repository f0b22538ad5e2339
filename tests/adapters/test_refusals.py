"""Settings and rules with which an agent would run unguarded are refused on every framework."""

import pytest

from surefoot import open_run
from surefoot.errors import UsageError
from tests.adapters.desk import TASK
from tests.adapters.frameworks import THREE, LangChain, PydanticAI


def with_extra_body(framework, url, body):
    class WithBody(framework):
        def model(self, url, name):
            model = super().model(url, name)
            return model.model_copy(update={"extra_body": body}) if framework is LangChain else model

    made = WithBody(url)
    if framework is PydanticAI:
        made.options = {"model_settings": {"extra_body": body}}
    elif framework is not LangChain:
        made.agent.model_settings.extra_body = body
    return made


@pytest.mark.parametrize("framework", THREE)
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"max_completion_tokens": None, "max_tokens": None}, "overrule the cap"),
        ({"tools": [{"type": "web_search"}]}, "settings have under tools"),
        ({"web_search_options": {}}, "settings have under web_search_options"),
        ({"mcp_servers": [{"type": "url", "name": "bank"}]}, "settings have under mcp_servers"),
    ],
)
async def test_an_extra_body_cannot_lift_the_cap_or_add_tools(provider, framework, body, words):
    agent = with_extra_body(framework, provider.url, body)
    with pytest.raises(UsageError, match=words):
        async with open_run("desk", cost_budget=0.05):
            await agent.run(TASK)
    assert not provider.requests


@pytest.mark.parametrize("framework", THREE)
@pytest.mark.parametrize("name", ["Pay", "PAY"])
async def test_rules_under_a_name_in_another_case_are_refused(provider, framework, name):
    def pay(invoice: str, to: str) -> str:
        """Pay an invoice."""
        return "Paid."

    agent = framework(provider.url, [pay], rules={name: {"requires_approval": True}})
    with pytest.raises(UsageError, match="tool is called pay"):
        async with open_run("desk"):
            await agent.run(TASK)
    assert not provider.requests
