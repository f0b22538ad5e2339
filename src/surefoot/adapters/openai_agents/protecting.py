"""Protecting an agent, and all the agents that it leads to."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import agents
from agents import Agent, FunctionTool, Handoff, RunConfig, RunContextWrapper

from surefoot.adapters.openai_agents.models import ProtectedModel, current_config
from surefoot.adapters.openai_agents.tools import checked_copy
from surefoot.blocks.foreign import Adapter, Prices, ToolRules, refusal
from surefoot.errors import UsageError
from surefoot.types import Json

SdkAgent = TypeVar("SdkAgent", bound=Agent[Any])


def protect(agent: SdkAgent, *, tools: Mapping[str, ToolRules] | None = None, prices: Prices | None = None) -> SdkAgent:
    """Make an agent's model calls and tool calls the effects of the `open_run` block that it runs in.

    It changes the agent itself, and gives it back. Each agent that it hands off to or uses as a tool is protected too,
    with the same rules, unless that one has been protected before.

    Args:
        agent: The agent.
        tools: Options of `surefoot.tool` for its other tools, MCP tools included, by name.
        prices: For models that the price table lacks, by name.

    Raises:
        UsageError: If it is protected already. Later: if it runs outside a block, has a tool that is no function tool,
            is run with `RunConfig(model=)`, or has a budget that cannot be kept.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"protect takes an Agent of the OpenAI Agents SDK, not {agent!r:.80}.")
    if isinstance(agent, _Protected):
        raise UsageError(f"The agent {agent.name} is protected already. Give all its rules to one call of protect.")
    return _protect(agent, Adapter(tools, prices))


def _protect(agent: SdkAgent, adapter: Adapter) -> SdkAgent:
    if not isinstance(agent, _Protected):
        kind = type(agent)
        members = {"surefoot": adapter, "surefoot_tools": {}}  # They are on the class, so that a clone keeps them.
        agent.__class__ = type(kind.__name__, (_Protected, kind), members)
        _wrap_model(agent, adapter)
    return agent


def _wrap_model(agent: Agent[Any], adapter: Adapter) -> None:
    if not isinstance(agent.model, ProtectedModel):
        agent.model_settings = replace(agent.model_settings)  # The defaults that came with a model's name stay.
        agent.model = ProtectedModel(agent.model, adapter)


class _Protected(Agent[Any]):
    """What `protect` adds to an agent's class."""

    surefoot: ClassVar[Adapter]
    surefoot_tools: ClassVar[dict[str, tuple[Json, FunctionTool]]]  # Each with the fields that it was made from.

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[agents.Tool]:
        """The Runner calls this before each turn, so it sees what was added to the agent after `protect`."""
        adapter = self.surefoot
        adapter.check_that_a_block_is_open()
        _note_run_config()
        _wrap_model(self, adapter)
        for target in self.handoffs:
            if isinstance(target, Handoff):
                _protect_whoever_it_gives(target, adapter)
            else:
                _protect(target, adapter)
        return [self._checked_once(tool) for tool in await super().get_all_tools(run_context)]

    def _checked_once(self, tool: agents.Tool) -> FunctionTool:
        """Copying a tool is slow, since the SDK then rebuilds its schema."""
        if isinstance(tool, FunctionTool) and tool._agent_instance:
            _protect(tool._agent_instance, self.surefoot)
        known = self.surefoot_tools.get(tool.name)
        if known is None or known[0] != vars(tool):
            known = self.surefoot_tools[tool.name] = (dict(vars(tool)), checked_copy(tool, self.surefoot))
        return known[1]


def _note_run_config() -> None:
    """The Runner shows its RunConfig to no hook before the first request, so it is read from the Runner's frame."""
    frame = inspect.currentframe()
    while frame and not (
        frame.f_globals.get("__package__") == "agents.run_internal" and "run_config" in frame.f_locals
    ):
        frame = frame.f_back
    if frame is None:
        return
    config: RunConfig = frame.f_locals["run_config"]
    if config.model is not None:
        raise refusal("RunConfig(model=) would go round the budget and the journal. Set the model on the agent.")
    current_config.set(config)


def _protect_whoever_it_gives(handoff: Handoff[Any, Any], adapter: Adapter) -> None:
    choose = handoff.on_invoke_handoff

    async def choose_and_protect(context: RunContextWrapper[Any], arguments: str) -> Any:
        return _protect(await choose(context, arguments), adapter)

    if getattr(choose, "__code__", None) is not choose_and_protect.__code__:
        handoff.on_invoke_handoff = choose_and_protect
