"""Tools that are only known once a run asks for them, such as an MCP server's."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager

from surefoot.tools.tool import Tool
from surefoot.types import Json


class ToolSource(ABC):
    """Gives an agent tools that it learns of only as it runs."""

    gives_instructions = False  # Whether `instructions` is to be added to the agent's own.
    identity = ""  # Tells it from an agent's other sources after a deploy has added one. It is stored.
    reads_untrusted = False  # Whether any of its tools is declared to return an outsider's text.

    @abstractmethod
    def hold(self) -> AbstractAsyncContextManager[object]:
        """Entered for the length of each run. It must not connect by itself: a replay needs no server."""

    @abstractmethod
    async def describe(self) -> list[Json]:
        """The tools as plain data, which the run records."""

    @abstractmethod
    async def describe_again(self) -> list[Json] | None:
        """The tools as they are now. None if that cannot be told at once, over a connection that is open already."""

    @abstractmethod
    async def instructions(self) -> str:
        """What it says about how to use its tools. The run records that."""

    @abstractmethod
    def tool(self, description: Json) -> Tool:
        """The tool for one item of what `describe` gave."""


class Toolset:
    """The base of a public class that can be listed in `tools=`. It keeps its source out of its users' sight."""

    _source: ToolSource

    def __init__(self, source: ToolSource) -> None:
        self._source = source


def source_of(item: object) -> ToolSource | None:
    """The source behind an item of `tools=`, unless that is a single tool."""
    return item._source if isinstance(item, Toolset) else None
