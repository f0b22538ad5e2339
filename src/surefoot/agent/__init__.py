"""The classic Agent, and what it shares with the typed one."""

from surefoot.agent.classic import Agent

__all__ = ["Agent"]
