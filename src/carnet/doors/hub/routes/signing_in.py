"""Getting into the dashboard and out again, and what an invitation's link shows in a browser."""

import re
from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from carnet.doors.hub.accounts import invitations, tokens
from carnet.doors.hub.replica import unrevealed
from carnet.doors.hub.routes.pages import PAGES, caller
from carnet.doors.web.guard import cookie_name, is_key
from carnet.doors.web.pages import Page, PageRequest, page, status_of
from carnet.errors import CarnetError


def _public(path: str, method: str = "GET") -> Callable[[Page], Page]:
    def register(function: Page) -> Page:
        async def endpoint(request: Request) -> Response:
            visit = await PageRequest.of(request)
            try:
                with unrevealed():
                    return await run_in_threadpool(function, visit)
            except CarnetError as error:
                return visit.show("error", status_of(error), error=error.message)

        PAGES.append(Route(path, endpoint, methods=[method]))
        return function

    return register


@_public("/sign-in", "POST")
def sign_in(visit: PageRequest) -> Response:
    database = caller(visit)[0].database
    access = tokens.authenticate(database, visit["token"].strip())
    onward = visit["next"] if re.fullmatch(r"/consent/\w+", visit["next"]) else "/"
    if not (access and access.kind == "token" and access.limits.account):
        return visit.show("sign_in", 401, refused=True, next=onward)
    response = RedirectResponse(onward, 303)
    response.set_cookie(
        cookie_name(visit.request),
        tokens.sign_in(database, access),
        max_age=tokens.BROWSER_SECONDS,
        httponly=True,
        samesite="lax",
        secure=str(visit.hub_url).startswith("https:"),
    )
    return response


@page("/sign-out", "POST", PAGES)
def sign_out(visit: PageRequest) -> Response:
    hub, access = caller(visit)
    tokens.revoke(hub.database, access, access.token_id)
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(visit.request))
    return response


@_public("/v1/invites/{code}")
def invitation_link(visit: PageRequest) -> Response:
    """To a path where the cookie counts."""
    return RedirectResponse(f"/join/{re.sub(r'[^0-9A-Za-z]', '', visit['code']) or '0'}", 303)


@_public("/join/{code}")
def invitation(visit: PageRequest) -> Response:
    """It says nothing of the team, and looking does not spend it."""
    return visit.show("join", link=f"{visit.hub_url}/v1/invites/{visit['code']}", welcome=None)


@_public("/join/{code}", "POST")
def join(visit: PageRequest) -> Response:
    hub, access = caller(visit)
    if visit.guest and not is_key(visit["csrf"], visit.guest.form_key):
        raise CarnetError("forbidden", "That form is from another site. Reload the page.")
    welcome = invitations.redeem(hub, visit["code"], access, visit["name"])
    return visit.show("join", welcome=welcome)
