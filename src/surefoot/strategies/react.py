"""The built-in strategies."""

from html import escape

from surefoot.kernel import together
from surefoot.strategies.base import AgentStrategy
from surefoot.types import Reply, ToolCall


class BaseReActAgentStrategy(AgentStrategy):
    """The plain loop: ask, run the calls, repeat. Its template methods say what goes in the transcript."""

    @classmethod
    def get_category(cls) -> str:
        """It works in rounds, and its model may make a plan."""
        return "agent-mixed"

    async def single_execute(self) -> bool:
        """Ask the model once, and run its calls in parallel. Says whether another round should follow."""
        reply = await self.ask()
        await self._append_reasoning(reply)
        if not reply.tool_calls:
            self.finish(reply.text)
            return False
        results = await together([self.call_tool(call) for call in reply.tool_calls])
        chat = self.chat_object
        for call, result in zip(reply.tool_calls, results, strict=True):
            if chat._failed(call):
                await self._handle_error_append(call, result)
            elif not chat._is_builtin(call):
                await self._append_tool_result_to_context(call, result)
        return True

    async def _append_reasoning(self, reply: Reply) -> None:
        """Put a reply in the transcript."""
        self.ctx.messages.append(reply.message)

    async def _append_tool_result_to_context(self, call: ToolCall, result: str) -> None:
        """Put the result of a call in the transcript."""
        self.chat_object._append_result(call, result, failed=False)

    async def _handle_error_append(self, call: ToolCall, error: str) -> None:
        """Put the error of a call that failed, or was refused, in the transcript."""
        self.chat_object._append_result(call, error, failed=True)


class ReActAgentStrategy(BaseReActAgentStrategy):
    """The default: the plain loop, in which the model may make a plan whose steps run in parallel."""


class HybridReActAgentStrategy(BaseReActAgentStrategy):
    """The plain loop, with results as XML-style text, which some models read better."""

    async def _append_tool_result_to_context(self, call: ToolCall, result: str) -> None:
        await super()._append_tool_result_to_context(call, _element("tool_result", call, result))

    async def _handle_error_append(self, call: ToolCall, error: str) -> None:
        await super()._handle_error_append(call, _element("tool_error", call, error))


def _element(tag: str, call: ToolCall, text: str) -> str:
    return f'<{tag} name="{escape(call.name)}">{escape(text, quote=False)}</{tag}>'


class NoActionAgentStrategy(AgentStrategy):
    """A strategy that gets one answer, with no tools."""

    @classmethod
    def get_category(cls) -> str:
        """It has no rounds."""
        return "workflow"

    async def run(self) -> None:
        """Leave it all to the framework's tool-free call."""
