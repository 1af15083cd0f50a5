"""A client of /mcp, made of the `mcp` SDK. It reads a call from each line of its input, and prints the result.

Usage: mcp_client.py URL MODE [KEY]. A line is ["TOOL", {arguments}], or [] to list the tools.
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


async def main(url, mode, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    # With no idle connection, a call after a restart cannot meet one that the old daemon has left.
    limits = httpx2.Limits(max_keepalive_connections=0)
    http = httpx2.AsyncClient(headers=headers, timeout=120, limits=limits)
    async with http, Client(streamable_http_client(url, http_client=http), mode=mode) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            call = json.loads(line)
            try:
                result = await (client.call_tool(*call) if call else client.list_tools())
                print(result.model_dump_json(by_alias=True), flush=True)
            except MCPError as error:
                print(json.dumps({"refusal": str(error)}), flush=True)


asyncio.run(main(*sys.argv[1:]))
