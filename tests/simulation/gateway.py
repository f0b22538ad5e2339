"""An MCP server, on the official SDK, whose one tool pays through the bank."""

import asyncio
import socket
import threading
import time

import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from starlette.responses import PlainTextResponse

from tests.simulation.bank import Request

TIMED_OUT = -32001
SCHEMA = {
    "type": "object",
    "properties": {"invoice": {"type": "string"}, "amount": {"type": "integer"}, "payee": {"type": "string"}},
    "required": ["invoice", "amount", "payee"],
}


class Gateway:
    """While `is_down`, it answers every request with a 503."""

    def __init__(self, bank):
        self.is_down = False
        self.refusals = 0
        self._bank = bank
        self._app = Server("bank", on_list_tools=self._list_tools, on_call_tool=self._pay).streamable_http_app()

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        options = {"log_config": None, "interface": "asgi3", "timeout_keep_alive": 600, "timeout_graceful_shutdown": 1}
        self._server = uvicorn.Server(uvicorn.Config(self._front, **options))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._server.should_exit = True
        self._thread.join()

    async def _front(self, scope, receive, send):
        is_refused = self.is_down and scope["type"] == "http"
        self.refusals += is_refused
        app = PlainTextResponse("Back soon.", 503) if is_refused else self._app
        await app(scope, receive, send)

    async def _list_tools(self, ctx, params):
        return types.ListToolsResult(tools=[types.Tool(name="pay_mcp", description="Pay.", input_schema=SCHEMA)])

    async def _pay(self, ctx, params):
        request = Request(**params.arguments, pid=int(ctx.request.headers["x-pid"]), sent_at=time.monotonic())
        answer = await asyncio.to_thread(self._bank.receive, request)
        if answer.status not in (200, 402):
            raise MCPError(TIMED_OUT, "The bank did not answer in time.")
        content = [types.TextContent(type="text", text=answer.text)]
        return types.CallToolResult(content=content, is_error=answer.status != 200)
