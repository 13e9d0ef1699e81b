"""The hub's MCP endpoint, which serves each user the tools over their own vaults."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from carnet.hub.access import Access
from carnet.hub.backend import hub_requester
from carnet.hub.replica import Replica
from carnet.mcp.server import Context, build_server, has_approved_capability
from carnet.mcp.tools import TOOLS
from carnet.web.app import GUARDED_ELSEWHERE


def tools_app(replica: Replica, oauth_url: str | None) -> Starlette:
    """Build the MCP application. It is stateless, so that any replica can answer any request."""
    server = build_server(
        lambda context: hub_requester(replica, _access(context), _access(context).agent),
        remote=True,
        tools=[
            tool.without("this_machine", "conversations").offering("vault")
            for tool in TOOLS
            # No hook delivers from a hub, and the curator's runs are a machine's own.
            if tool.name not in ("feedback", "tidy")
        ],
        can_invoke=lambda context: _can_invoke(replica, _access(context)),
    )
    app = server.streamable_http_app(
        stateless_http=True, json_response=True, transport_security=GUARDED_ELSEWHERE
    )
    [route] = app.routes
    assert isinstance(route, Route)
    route.app = _for_users_only(route.app, oauth_url)
    return app


def _can_invoke(replica: Replica, access: Access) -> bool:
    """Whether a token may invoke in some vault that has an approved capability."""
    usable = (vault for vault in access.vaults.values() if access.may_write(vault))
    homes = (replica.hub.repository(vault.id).custodian for vault in usable)
    return access.limits.invoke and any(map(has_approved_capability, homes))


def _access(context: Context) -> Access:
    assert context.request
    access: Access = context.request.state.access
    return access


def _for_users_only(app: ASGIApp, oauth_url: str | None) -> ASGIApp:
    metadata = f' resource_metadata="{oauth_url}/.well-known/oauth-protected-resource/mcp"'
    challenge = {"WWW-Authenticate": f"Bearer{metadata if oauth_url else ''}"}
    refusal = {"error": "invalid_token", "error_description": "Send a valid token as a bearer."}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        request, answer = Request(scope), app
        if not request.state.access:
            answer = JSONResponse(refusal, 401, challenge)
        elif request.method != "POST":
            # The server sends no notifications, so a stream would only tie up a connection.
            answer = Response(status_code=405, headers={"Allow": "POST"})
        await answer(scope, receive, send)

    return guarded
