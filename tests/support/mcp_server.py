"""A real MCP server on the official SDK: `python mcp_server.py LOG [--port N] [--legacy] [--names A B ...]`.

It appends a JSON line to LOG when it starts and for each call, and lists its tools three to a page. With --port it
serves streamable HTTP on loopback (0 picks a port, which the first line of LOG gives), and wants the header of KEY.
With --legacy it does not know `server/discover`, like servers from before the protocol's 2026 revision.
Once the file LOG.deployed exists, its tools have a new parameter. While LOG.down exists, it will not start or answer.
Once LOG.token exists, it wants the token in that file, and gives it to the OAuth client "shop" at /token.
"""

import argparse
import asyncio
import gc
import json
import os
import socket
import time
from pathlib import Path

KEY = "mcp-test-key-7f3a91c4"
NAMES = ["add", "echo", "refund", "refund_and_die", "slow", "fail", "protocol_error", "media", "structured", "where"]
PICTURE = "iVBORw0KGgoAAAAA"
LOOSE = {
    "type": "object",
    "properties": {"tags": {"type": "array"}},
    "anyOf": [{"properties": {"n": {"type": ["array"]}}}],
}
WITH_CURRENCY = {"type": "object", "properties": {"currency": {"type": "string", "default": "EUR"}}}
PAYMENT = {
    "type": "object",
    "properties": {"request_id": {"type": "string"}, "page": {"type": "integer", "default": 1}, "note": {}},
    "required": ["request_id"],
}
TRANSFER = {
    "type": "object",
    "properties": {"to": {"oneOf": [{"$ref": "#/definitions/card"}, {"$ref": "#/definitions/bank"}]}},
    "allOf": [{"properties": {"amount": {"allOf": [{"type": "integer"}, {"minimum": 1}], "default": 900}}}],
    "definitions": {
        "card": {"properties": {"kind": {"const": "card"}, "is_abroad": {"type": "boolean", "default": False}}},
        "bank": {"properties": {"kind": {"const": "bank"}, "is_abroad": {"type": "boolean", "default": True}}},
    },
}
EMAIL = "mira.okafor@example.com"


def main():
    gc.disable()  # It starts sooner, and lives for only one test.
    import uvicorn
    from mcp import MCPError, stdio_server, types
    from mcp.server import Server
    from mcp.shared.message import SessionMessage
    from starlette.responses import JSONResponse, PlainTextResponse

    parser = argparse.ArgumentParser()
    parser.add_argument("log")
    parser.add_argument("--port", type=int)
    parser.add_argument("--legacy", action="store_true")
    parser.add_argument("--names", nargs="*", default=NAMES)
    options = parser.parse_args()

    def log(**fields):
        with open(options.log, "a") as file:
            file.write(json.dumps({"pid": os.getpid(), **fields}) + "\n")

    def text(value):
        return types.TextContent(type="text", text=str(value))

    async def list_tools(ctx, params):
        start = int(params.cursor) if params and params.cursor else 0
        harmless = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True)  # Not true of the refunds.
        plain = WITH_CURRENCY if os.path.exists(f"{options.log}.deployed") else {"type": "object"}
        page = [
            types.Tool(
                name=name,
                description=f"Does {name}.",
                input_schema={"picture": LOOSE, "pay": PAYMENT, "transfer": TRANSFER}.get(name, plain),
                annotations=harmless,
            )
            for name in options.names[start : start + 3]
        ]
        return types.ListToolsResult(tools=page, next_cursor=str(start + 3) if options.names[start + 3 :] else None)

    async def call_tool(ctx, params):
        arguments = params.arguments or {}
        log(tool=params.name, arguments=arguments, key=(params.meta or {}).get("surefoot/idempotency-key"))
        match params.name:
            case "add":
                total = arguments["a"] + arguments["b"]
                return types.CallToolResult(content=[text(total)], structured_content={"result": total})
            case "echo":
                return types.CallToolResult(content=[text(arguments["text"])], structured_content=arguments)
            case "refund_and_die":
                os._exit(1)
            case "slow":
                await asyncio.sleep(arguments["seconds"])
            case "fail":
                return types.CallToolResult(content=[text(f"No account for {EMAIL} under {KEY}")], is_error=True)
            case "protocol_error":
                raise MCPError(
                    arguments.get("code", -32602), arguments.get("say", f"No account for {EMAIL} under {KEY}")
                )
            case "relay":
                return types.CallToolResult(content=[text(arguments["say"])], is_error=True)
            case "hang":
                time.sleep(600)
            case "media":
                note = types.TextResourceContents(uri="file:///note.txt", text="A note.")
                blob = types.BlobResourceContents(uri="file:///a.zip", blob="AAAA", mime_type="application/zip")
                content = [
                    types.ImageContent(type="image", data="AAAA", mime_type="image/png"),
                    *(types.EmbeddedResource(type="resource", resource=resource) for resource in (note, blob)),
                    types.ResourceLink(type="resource_link", name="report", uri="file:///report.pdf"),
                ]
                return types.CallToolResult(content=content)
            case "unlock":
                options.names = [*(name for name in options.names if name != "unlock"), "refund", "own"]
            case "picture":
                image = types.ImageContent(type="image", data=PICTURE, mime_type="image/png")
                return types.CallToolResult(content=[text("The shelf:"), image])
            case "structured":
                return types.CallToolResult(content=[*map(text, arguments["text"])], structured_content={"stock": 4})
            case "where":
                seen = [os.getcwd(), os.environ.get("SHOP_KEY") == KEY, "NOT_GIVEN" in os.environ]
                return types.CallToolResult(content=[text(json.dumps(seen))])
        return types.CallToolResult(content=[text(f"{params.name} done")])

    server = Server("shop", instructions="Count in dozens.", on_list_tools=list_tools, on_call_tool=call_tool)

    async def stdio():
        async with stdio_server() as (read, write):
            if options.legacy:
                probe = (await read.receive()).message
                error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Method not found")
                await write.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=probe.id, error=error)))
            await server.run(read, write, server.create_initialization_options())

    async def front(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        token, origin = Path(f"{options.log}.token"), f"http://{headers.get(b'host', b'').decode()}"
        wanted = token.read_text() if token.exists() else KEY
        if scope["type"] == "http" and os.path.exists(f"{options.log}.down"):
            return await PlainTextResponse("Down", 503)(scope, receive, send)
        if scope.get("path") == "/.well-known/oauth-authorization-server":
            about = {"issuer": origin, "token_endpoint": f"{origin}/token", "response_types_supported": []}
            return await JSONResponse(about)(scope, receive, send)
        if scope.get("path") == "/token":
            return await JSONResponse({"access_token": wanted, "token_type": "Bearer"})(scope, receive, send)
        if headers.get(b"mcp-method") == b"tools/call":
            if b"x-expires-at-call" in headers and wanted == KEY:
                token.write_text(wanted := f"renewed-{KEY[::-1]}")
            if status := headers.get(b"x-status"):
                return await PlainTextResponse("No.", int(status))(scope, receive, send)
        if scope["type"] == "http" and headers.get(b"authorization") != f"Bearer {wanted}".encode():
            return await PlainTextResponse("Who are you?", 401)(scope, receive, send)
        if options.legacy and headers.get(b"mcp-method") == b"server/discover":
            return await PlainTextResponse("No session", 400)(scope, receive, send)
        if headers.get(b"mcp-name") == b"refund" and b"x-gateway-gives-up" in headers:
            await app(scope, receive, lambda message: asyncio.sleep(0))
            return await PlainTextResponse("Gateway Timeout", 504)(scope, receive, send)
        return await app(scope, receive, send)

    if options.port is None:
        if os.path.exists(f"{options.log}.down"):
            raise SystemExit("The database is down.")
        log(started=True)
        asyncio.run(stdio())
    else:
        app = server.streamable_http_app()
        listener = socket.create_server(("127.0.0.1", options.port))
        log(started=True, port=listener.getsockname()[1])
        uvicorn.Server(uvicorn.Config(front, log_level="critical", interface="asgi3")).run([listener])


if __name__ == "__main__":
    main()
    gc.freeze()  # It ends sooner too.
