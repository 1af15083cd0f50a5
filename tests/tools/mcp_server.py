#!/usr/bin/env python3
"""An MCP server on the official SDK. Its tool `reveal` returns the secret that its client configured.

Usage: mcp_server.py stdio|http|sse. The secret is the variable TOKEN, or else the header X-Token.
Over the network it prints its URL first.
"""
import os
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("test", log_level="ERROR")


@server.tool(structured_output=False)
def reveal(context: Context) -> str:
    """Returns the secret."""
    request = context.request_context.request
    return f"<{request.headers.get('x-token') if request else os.environ.get('TOKEN')}>"


@server.tool(structured_output=False)
async def stall() -> str:
    """Never returns."""
    await anyio.sleep_forever()


def serve(app, path):
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}{path}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


match sys.argv[1]:
    case "stdio":
        server.run()
    case "http":
        serve(server.streamable_http_app(), "/mcp")
    case "sse":
        serve(server.sse_app(), "/sse")
