"""Handing the conversation to another agent.

A handoff is a tool call like any other, so rules can refuse it, and the journal serves it on resume. It takes effect
once all the calls of its reply have their results.
"""

from functools import lru_cache

from surefoot.conversation.scope import ChatScope
from surefoot.conversation.setup import AgentSetup
from surefoot.tools import Tool, tool_name, tool_with_schema
from surefoot.types import PLANNING_TOOLS, ToolCall

_TRANSFERRED = "Transferred. The agent"


class HandedOver(BaseException):
    """Unwinds a strategy that asks the model again after its agent has handed over."""


@lru_cache(maxsize=1024)
def transfer_tool(agent: str, formerly: tuple[str, ...]) -> Tool:
    """The tool by which a model hands the conversation to the agent of this name, or of these former names."""

    async def transfer(**_: object) -> str:
        return f"{_TRANSFERRED} {agent} has the conversation from here on."

    return tool_with_schema(
        transfer,
        {"type": "object", "properties": {}},
        name=_tool_for(agent),
        description=f"Hand the conversation over to the agent {agent}, who sees all of it and answers in your place.",
        readonly=True,
        formerly=[_tool_for(name) for name in formerly],
    )


def is_transfer_result(tool: str, result: str) -> bool:
    """Whether a stored call handed the conversation over. A user's own tool may have such a name."""
    return tool.startswith("transfer_to_") and result.startswith(_TRANSFERRED)


def _tool_for(agent: str) -> str:
    return tool_name(f"transfer_to_{agent}")


def refuse_if_handoff_is_gone(scope: ChatScope, request: ToolCall) -> None:
    """Refuse a resume in which this call was a handoff that a deploy has removed, if a person was asked since.

    Otherwise this agent's tools could run on approvals that were given for the other agent's.
    """
    outstanding = scope.run.replay.outstanding
    following = scope.upcoming_ask()
    if (
        following
        and following.agent not in (scope.setup.name, *scope.setup.formerly)
        and request.name == _tool_for(following.agent)
        and outstanding.holds_question_beneath(scope.address)
    ):
        raise outstanding.dispute(
            following.address, f"the handoff to {following.agent} (before effect {following.address})"
        )


def _is_transfer(setup: AgentSetup, request: ToolCall) -> bool:
    tool = setup.tool_named(request.name)
    return tool is not None and tool.name in setup.handoffs


def refuse_conflicts(setup: AgentSetup, requests: list[ToolCall], *, in_step: bool) -> None:
    """Set an error on those calls of a reply that cannot stand: only one agent can take over, and not in a plan."""
    transfers = [request for request in requests if _is_transfer(setup, request) and not request.error]
    if in_step:
        for request in transfers:
            request.error = "A step of a plan cannot hand the conversation over."
    elif transfers:
        plans = [request for request in requests if request.name in PLANNING_TOOLS]
        for request in (*transfers[1:], *plans):
            request.error = f"This reply already calls {transfers[0].name}."
