"""An MCP server on the official library: ``python mcp_server.py RECORD [PORT]``. It notes each call in RECORD."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.caching import CacheHint
from mcp.server.mcpserver import Context

server = MCPServer("files", cache_hints={"resources/read": CacheHint(ttl_ms=600_000, scope="public")})


def note(text):
    with Path(sys.argv[1]).open("a") as record:
        print(text, file=record)
    return text


@server.tool()
async def read_file(path: str, context: Context) -> str:
    await context.report_progress(1, 2)
    return note(f"read {path}")


@server.tool()
async def copy_file(source: str, target: str, context: Context) -> str:
    await context.notify_resources_changed()
    await context.notify_tools_changed()
    return note(f"copy {source} {target}")


@server.tool()
def delete_file(path: str | list[str] | None) -> str:
    return note(f"delete {path}")


@server.tool()
def not_mapped() -> str:
    return note("not mapped")


@server.tool()
def echo(context: Context) -> str:
    return note(f"{os.environ.get('TOKEN')} {os.environ.get('OWN')} {dict(context.headers or {})}")


@server.resource("file:///docs/guide")
def guide() -> str:
    return note("guide")


@server.resource("file:///docs/pages/{name}{?version}")
def page(name: str, version: str = "") -> str:
    return note(f"page {name}")


@server.resource("file:///keys")
def keys() -> str:
    return note("keys")


@server.prompt()
def review() -> str:
    return note("review")


@server.prompt()
def other() -> str:
    return note("other")


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[2])) if sys.argv[2:] else server.run()
