"""The built-in strategies."""

from html import escape

from surefoot.kernel import together
from surefoot.strategies.base import AgentStrategy
from surefoot.types import Reply, ToolCall


class BaseReActAgentStrategy(AgentStrategy):
    """Ask, run the calls, repeat. Override the template methods to change what goes in the transcript."""

    @classmethod
    def get_category(cls) -> str:
        return "agent-mixed"

    async def single_execute(self) -> bool:
        reply = await self.ask()
        await self._append_reasoning(reply)
        if not reply.tool_calls:
            self.finish(reply.text)
            return False
        results = await together([self.call_tool(call) for call in reply.tool_calls])
        for call, result in zip(reply.tool_calls, results, strict=True):
            if self.chat_object._failed(call):
                await self._handle_error_append(call, result)
            elif not self.chat_object._is_builtin(call):
                await self._append_tool_result_to_context(call, result)
        return True

    async def _append_reasoning(self, reply: Reply) -> None:
        self.ctx.messages.append(reply.message)

    async def _append_tool_result_to_context(self, call: ToolCall, result: str) -> None:
        self.chat_object._append_result(call, result, failed=False)

    async def _handle_error_append(self, call: ToolCall, error: str) -> None:
        self.chat_object._append_result(call, error, failed=True)


class ReActAgentStrategy(BaseReActAgentStrategy):
    """The default: the plain loop, in which the model may make a plan whose steps run in parallel."""


class HybridReActAgentStrategy(BaseReActAgentStrategy):
    """Gives results as XML-style text, which some models read better."""

    async def _append_tool_result_to_context(self, call: ToolCall, result: str) -> None:
        await super()._append_tool_result_to_context(call, _element("tool_result", call, result))

    async def _handle_error_append(self, call: ToolCall, error: str) -> None:
        await super()._handle_error_append(call, _element("tool_error", call, error))


def _element(tag: str, call: ToolCall, text: str) -> str:
    return f'<{tag} name="{escape(call.name)}">{escape(text, quote=False)}</{tag}>'


class NoActionAgentStrategy(AgentStrategy):
    """One answer, with no tools."""

    @classmethod
    def get_category(cls) -> str:
        return "workflow"

    async def run(self) -> None:
        """Leave it all to the framework's tool-free call."""
