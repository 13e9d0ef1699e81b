"""The MCP server, independent of its transport."""

import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import anyio.to_thread
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from carnet import __version__
from carnet.errors import CarnetError
from carnet.mcp.tools import INSTRUCTIONS, TOOLS, Tool
from carnet.model.layout import PERSONAL
from carnet.model.results import render
from carnet.runtime.backend import Requester, existing_folder
from carnet.store.config import Home
from carnet.system.environment import expanded, using
from carnet.text.plain import printable
from carnet.text.wrappers import escape_wrappers

Context = ServerRequestContext[Any, Any]

_REMOTE = "\n\nPass project (the repository's name) with every call; without it all is global."
_SHARED = "\n\nOther people read these vaults: {}. Set vault only when the user wants that."


def build_server(
    requester_for: Callable[[Context], Requester],
    *,
    remote: bool = False,
    tools: Sequence[Tool] = TOOLS,
    shared: Sequence[str] = (),
    on_listed: Callable[[], None] = lambda: None,
    before_call: Callable[[Context], Awaitable[None]] | None = None,
) -> Server[Any]:
    """Build the MCP server. A `remote` caller names a project instead of a path on this machine.

    `shared` names the vaults that the agent may write to, besides the personal one.
    """
    if shared:
        tools = [tool.offering("vault") if tool.name == "remember" else tool for tool in tools]
    tools = [tool.without("watch", "this_branch") for tool in tools] if remote else tools
    accepted = ["project", "module"] if remote else ["cwd", "project"]

    # Use the SDK's low-level API: schemas generated from signatures take twice the tokens.
    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        on_listed()
        return types.ListToolsResult(tools=[tool.listing(accepted[:1]) for tool in tools])

    async def call_tool(
        context: Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            if before_call:
                await before_call(context)
            text = await anyio.to_thread.run_sync(answer, context, call)
        except CarnetError as error:
            return _reply(
                escape_wrappers(printable(f"Error ({error.code}): {error.message}")), failed=True
            )
        return _reply(text, failed=False)

    def answer(context: Context, call: types.CallToolRequestParams) -> str:
        tool = next((tool for tool in tools if tool.name == call.name), None)
        if not tool:
            raise CarnetError("usage", f"There is no tool called {call.name[:40]!r}.")
        arguments = tool.checked(call.arguments or {}, accepted)
        module = None if "module" in tool.arguments else arguments.pop("module", None)
        asking = requester_for(context)
        folder, project = asking.origin.folder, arguments.pop("project", None)
        if cwd := arguments.pop("cwd", None):
            with using(asking.origin.environment):
                folder = existing_folder((folder or Path()) / expanded(cwd))
        asking = asking.but(folder=folder, project=project or asking.origin.project, module=module)
        return render(tool.call(asking, **arguments))

    instructions = (
        INSTRUCTIONS + _SHARED.format(", ".join(shared)) * bool(shared) + _REMOTE * remote
    )
    return Server(
        "carnet",
        version=__version__,
        instructions=instructions if tools else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        # No argument travels in a header, so the SDK need not list the tools at every call.
        get_tool_input_schema=lambda _: None,
    )


def shared_vaults(home: Home) -> list[str]:
    try:
        vaults = home.config().vaults
    except CarnetError:
        return []  # The agent gets the settings error at its first call.
    return [name for name, how in vaults.items() if name != PERSONAL and not how.read_only]


def client_name(context: Context) -> str:
    """The client's `name/version`. It has no colon, so no client can pass for a `human:`."""
    parameters = context.session.client_params
    client = parameters and parameters.client_info
    parts = (client.name, client.version) if client else ("", "")
    return "/".join(re.sub(r"[^\w.+-]+", "-", part)[:40] or "unknown" for part in parts)


def _reply(text: str, *, failed: bool) -> types.CallToolResult:
    # Text only: given structured content too, some clients show the model only that.
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text)], is_error=failed
    )
