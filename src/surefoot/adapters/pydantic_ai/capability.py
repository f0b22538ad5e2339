"""The capability: it wraps an agent's model and its tools."""

import copy
from collections.abc import Mapping
from typing import Any

from pydantic_ai import RunContext, messages
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset

from surefoot.adapters.pydantic_ai.models import JournaledModel
from surefoot.adapters.pydantic_ai.tools import CheckedToolset, executing
from surefoot.blocks.foreign import Adapter, ForeignTool, Prices, ToolRules
from surefoot.types import Json


class Surefoot(AbstractCapability[Any]):
    """Makes an agent's model calls and tool calls the effects of the `open_run` block that it runs in.

    Args:
        tools: Options of `surefoot.tool` for the agent's other tools, by the name that the model sees.
        prices: For models that the price table lacks, by name.

    Raises:
        UsageError: When the agent runs outside a block, has a native tool, or has a budget that cannot be kept.
    """

    def __init__(self, *, tools: Mapping[str, ToolRules] | None = None, prices: Prices | None = None) -> None:
        self._adapter = Adapter(tools, prices)
        self._offered: dict[str, ForeignTool] = {}

    @classmethod
    def get_serialization_name(cls) -> None:
        """Rules hold functions, so it cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # So that each attempt of a fallback is counted.

    async def for_run(self, ctx: RunContext[Any]) -> "Surefoot":
        self._adapter.check_that_a_block_is_open()
        own = copy.copy(self)
        own._offered = {}
        return own

    def get_wrapper_model(self, model: Model) -> Model:
        if not isinstance(model, FallbackModel):
            return JournaledModel(model, self._adapter, self._offered)
        each_journaled = copy.copy(model)
        each_journaled.models = [self.get_wrapper_model(inner) for inner in model.models]
        return each_journaled

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return CheckedToolset(toolset, self._adapter, self._offered)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: messages.ToolCallPart,
        tool_def: ToolDefinition,
        args: Json,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        token = executing.set((call, dict(args)))
        try:
            return await handler(args)
        finally:
            executing.reset(token)
