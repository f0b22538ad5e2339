"""Strategies drive an agent's loop. Budget, guardrails, journal and `max_turns` apply to any of them."""

from surefoot.strategies.base import AgentStrategy, StrategyContext, StrategyLikedObject
from surefoot.strategies.chat import ChatObject
from surefoot.strategies.react import (
    BaseReActAgentStrategy,
    HybridReActAgentStrategy,
    NoActionAgentStrategy,
    ReActAgentStrategy,
)

__all__ = [
    "AgentStrategy",
    "BaseReActAgentStrategy",
    "ChatObject",
    "HybridReActAgentStrategy",
    "NoActionAgentStrategy",
    "ReActAgentStrategy",
    "StrategyContext",
    "StrategyLikedObject",
]
