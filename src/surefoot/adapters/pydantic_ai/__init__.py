"""Surefoot's guarantees for a pydantic-ai agent: `Agent(..., capabilities=[Surefoot()])`."""

from surefoot.errors import missing_extra

try:
    from surefoot.adapters.pydantic_ai.capability import Surefoot
except ImportError as error:
    raise missing_extra("pydantic-ai", "surefoot.adapters.pydantic_ai") from error

__all__ = ["Surefoot"]
