"""The plumbing of JSON routes: the caller, the body, and errors as `{"error": message}`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from carnet.errors import CarnetError
from carnet.hub.access import Access
from carnet.hub.hub import Hub
from carnet.hub.replica import Replica, masking_storage_errors
from carnet.text.plain import printable
from carnet.web.pages import status_of

T = TypeVar("T")
Handler = Callable[["Call"], dict[str, Any] | Response | None]

API_ROUTES: list[Route] = []

_KINDS = {str: "text", bool: "true or false", list: "a list"}


@dataclass(frozen=True)
class Call:
    request: Request
    data: bytes

    def __getitem__(self, name: str) -> str:
        return str(self.request.path_params.get(name) or self.request.query_params.get(name, ""))

    @property
    def replica(self) -> Replica:
        replica: Replica = self.request.state.replica
        return replica

    @property
    def hub(self) -> Hub:
        return self.replica.hub

    @property
    def access(self) -> Access:
        access: Access | None = self.request.state.access
        if not access:
            raise CarnetError("unauthorized", "Send a valid token as a bearer.")
        return access

    @cached_property
    def body(self) -> dict[str, Any]:
        try:
            body = json.loads(self.data.strip() or "{}")
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise CarnetError("invalid", "The body must be one JSON object.")
        return body

    def field(self, name: str, default: T) -> T:
        """A field of the JSON body, which must have the same type as `default`."""
        value = self.body.get(name)
        if value is not None and type(value) is not type(default):
            raise CarnetError("invalid", f"{name} must be {_KINDS[type(default)]}.")
        return default if value is None else value


def route(
    method: str, path: str, status: int = 200, *, public: bool = False
) -> Callable[[Handler], Handler]:
    """Register a JSON route. A handler that returns None responds with 204."""

    def register(handler: Handler) -> Handler:
        def answer(call: Call) -> Response:
            try:
                with masking_storage_errors():
                    result = handler(call) if public or call.access else None
            except CarnetError as error:
                challenge = {"WWW-Authenticate": "Bearer"} if error.code == "unauthorized" else {}
                return JSONResponse(
                    {"error": printable(error.message)}, status_of(error), challenge
                )
            if result is None:
                return Response(status_code=204)
            if isinstance(result, Response):
                return result
            return Response(json.dumps(result), status, media_type="application/json")

        async def endpoint(request: Request) -> Response:
            return await run_in_threadpool(answer, Call(request, await request.body()))

        API_ROUTES.append(Route(path, endpoint, methods=[method]))
        return handler

    return register
