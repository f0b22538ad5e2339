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


def check_removed(scope: ChatScope, request: ToolCall) -> None:
    """After a recorded handoff that today's agent lacks, this agent's tools must not get the other's approvals."""
    outstanding, following = scope.run.replay.outstanding, scope.upcoming_ask()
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
    return bool((tool := setup.tool_named(request.name)) and tool.name in setup.handoffs)


def refuse_conflicts(setup: AgentSetup, requests: list[ToolCall], *, in_step: bool) -> None:
    """Only one agent can take over, and not from within a plan."""
    transfers = [request for request in requests if _is_transfer(setup, request) and not request.error]
    if in_step:
        for request in transfers:
            request.error = "A step of a plan cannot hand the conversation over."
    elif transfers:
        for request in (*transfers[1:], *(r for r in requests if r.name in PLANNING_TOOLS)):
            request.error = f"This reply already calls {transfers[0].name}."
