"""One tool call of a conversation: the kernel makes it, and its result becomes a message of the transcript."""

from dataclasses import dataclass

from surefoot.conversation.context import answering
from surefoot.conversation.scope import ChatScope, ListedCall
from surefoot.kernel import call_tool
from surefoot.types import PLANNING_TOOLS, Message, ToolCall, text_of


@dataclass(slots=True)
class ToolMessage:
    """A tool call's result, ready for the transcript."""

    message: Message
    ends_run: bool = False  # A steering rule ends the run, with the message's text as its answer.

    @property
    def text(self) -> str:
        """The result without its images and files."""
        return text_of(self.message)

    @property
    def failed(self) -> bool:
        """Whether the call was refused, or ended in an error."""
        return self.message.get("is_error", False)


async def call(scope: ChatScope, request: ToolCall) -> ToolMessage:
    """Make a call that the model or a strategy has asked for. A refusal or a failure is a result too."""
    if answering.is_builtin(scope, request.name):
        return ToolMessage(await answering.answer(scope, request))
    tool = scope.setup.tool_named(request.name)
    listed = ListedCall(tool.name if tool else request.name)
    if request.name not in PLANNING_TOOLS:
        scope.calls.append(listed)
    result = await call_tool(scope, request, tool)
    listed.status = "failed" if result.failed else "done"
    transcript = scope.transcript
    message = transcript.recorded(result.message) if result.is_served else transcript.with_real_values(result.message)
    return ToolMessage(message, result.ends_run)
