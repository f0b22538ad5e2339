"""The tools of an MCP server, over stdio or streamable HTTP, on the official SDK."""

from surefoot.mcp.server import MCPServer

__all__ = ["MCPServer"]
