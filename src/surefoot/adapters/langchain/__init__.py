"""Surefoot's guarantees for a LangChain agent: `create_agent(..., middleware=[Surefoot()])`."""

from surefoot.errors import missing_extra

try:
    from surefoot.adapters.langchain.middleware import Surefoot
except ImportError as error:
    raise missing_extra("langchain", "surefoot.adapters.langchain") from error

__all__ = ["Surefoot"]
