"""The MCP server, independent of its transport."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import anyio.to_thread
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from carnet import __version__
from carnet.errors import CarnetError
from carnet.mcp.tools import INSTRUCTIONS, TOOLS, Tool
from carnet.model.layout import PERSONAL
from carnet.model.results import render
from carnet.runtime.backend import Requester, existing_folder
from carnet.store.config import Home
from carnet.store.consent import APPROVALS
from carnet.store.programs import Programs
from carnet.system.environment import expanded, using
from carnet.text.plain import printable
from carnet.text.wrappers import escape_wrappers

Context = ServerRequestContext[Any, Any]

_WATCH_SECONDS = 2.0

_REMOTE = (
    "\n\nPass project (the repository's name) if you know it. Without it, recall searches every "
    "project, so check each result's, and what you remember is global."
)
_SHARED = "\n\nOther people read these vaults: {}. Set vault only when the user wants that."


def build_server(
    requester_for: Callable[[Context], Requester],
    *,
    remote: bool = False,
    tools: Sequence[Tool] = TOOLS,
    shared: Sequence[str] = (),
    on_listed: Callable[[], None] = lambda: None,
    before_call: Callable[[Context], Awaitable[None]] | None = None,
    can_invoke: Callable[[Context], bool] = lambda _: True,
    announces_changes: bool = False,
) -> Server[Any]:
    """Build the MCP server. A `remote` caller names a project instead of a path on this machine.

    `shared` names the vaults that the agent may write to, besides the personal one. The tools for
    capabilities are listed only while `can_invoke` holds, and with `announces_changes` a connected
    client is told when that changes.
    """
    if shared:
        tools = [tool.offering("vault") if tool.name == "remember" else tool for tool in tools]
    tools = [tool.without("watch", "this_branch") for tool in tools] if remote else tools
    accepted = ["project", "module"] if remote else ["cwd", "project"]

    # Use the SDK's low-level API: schemas generated from signatures take twice the tokens.
    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        on_listed()
        has_all = can_invoke(context)
        listed = (tool for tool in tools if has_all or not tool.needs_capability)
        return types.ListToolsResult(tools=[tool.listing(accepted[:1]) for tool in listed])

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
    kind = partial(_AnnouncingServer, can_invoke) if announces_changes and tools else Server
    return kind(
        "carnet",
        version=__version__,
        instructions=instructions if tools else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        # No argument travels in a header, so the SDK need not list the tools at every call.
        get_tool_input_schema=lambda _: None,
    )


class _AnnouncingServer(Server[Any]):
    """A server that sends `notifications/tools/list_changed` when `can_invoke` changes."""

    def __init__(self, can_invoke: Callable[[Context], bool], name: str, **options: Any) -> None:
        # From the revision 2026-07-28 a client subscribes. Before it, every session is notified.
        super().__init__(name, on_subscriptions_listen=self._serve_subscription, **options)
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._serve_session
        )
        self._can_invoke = can_invoke

    def create_initialization_options(self, *_: Any, **options: Any) -> InitializationOptions:
        changes = NotificationOptions(tools_changed=True)
        return super().create_initialization_options(changes, **options)

    async def _serve_session(self, context: Context, _: object) -> None:
        await self._watch(
            context, self._can_invoke(context), context.session.send_tool_list_changed
        )

    async def _serve_subscription(
        self, context: Context, asked: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        bus = InMemorySubscriptionBus()
        announce = partial(bus.publish, ToolsListChanged())
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch, context, self._can_invoke(context), announce)
            result = await ListenHandler(bus)(context, asked)
            tasks.cancel_scope.cancel()
        return result

    async def _watch(
        self, context: Context, could: bool, announce: Callable[[], Awaitable[None]]
    ) -> None:
        # Another process grants the approvals, so their files are all there is to go by.
        while True:
            await anyio.sleep(_WATCH_SECONDS)
            if self._can_invoke(context) != could:
                could = not could
                await announce()


def has_approved_capability(home: Home) -> bool:
    """Whether the user has approved any API, program or MCP server for agents to `invoke`.

    This opens no vault or index.
    """
    try:
        upstreams = Programs(home).upstreams().values()
        return bool(home.read_state(APPROVALS)) or any(u.tools or u.changed for u in upstreams)
    except (CarnetError, OSError):
        return True  # The agent gets the error when it calls one of the tools.


def shared_vaults(home: Home) -> list[str]:
    try:
        vaults = home.config().vaults
    except CarnetError:
        return []  # The agent gets the settings error at its first call.
    return [name for name, how in vaults.items() if name != PERSONAL and not how.read_only]


def client_name(context: Context) -> str:
    """The MCP client's `name/version`, without colons, so that it cannot pose as `human:NAME`."""
    parameters = context.session.client_params
    client = parameters and parameters.client_info
    parts = (client.name, client.version) if client else ("", "")
    return "/".join(re.sub(r"[^\w.+-]+", "-", part)[:40] or "unknown" for part in parts)


def _reply(text: str, *, failed: bool) -> types.CallToolResult:
    # Text only: given structured content too, some clients show the model only that.
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text)], is_error=failed
    )
