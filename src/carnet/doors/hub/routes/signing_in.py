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
            asked = await PageRequest.of(request)
            try:
                with unrevealed():
                    return await run_in_threadpool(function, asked)
            except CarnetError as error:
                return asked.show("error", status_of(error), error=error.message)

        PAGES.append(Route(path, endpoint, methods=[method]))
        return function

    return register


@_public("/sign-in", "POST")
def sign_in(asked: PageRequest) -> Response:
    database = caller(asked)[0].database
    access = tokens.authenticate(database, asked["token"].strip())
    onward = asked["next"] if re.fullmatch(r"/consent/\w+", asked["next"]) else "/"
    if not (access and access.kind == "token" and access.limits.account):
        return asked.show("sign_in", 401, refused=True, next=onward)
    response = RedirectResponse(onward, 303)
    response.set_cookie(
        cookie_name(asked.request),
        tokens.sign_in(database, access),
        max_age=tokens.BROWSER_SECONDS,
        httponly=True,
        samesite="lax",
        secure=str(asked.hub_url).startswith("https:"),
    )
    return response


@page("/sign-out", "POST", PAGES)
def sign_out(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    tokens.revoke(hub.database, access, access.token_id)
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(asked.request))
    return response


@_public("/v1/invites/{code}")
def invitation_link(asked: PageRequest) -> Response:
    """To a path where the cookie counts."""
    return RedirectResponse(f"/join/{re.sub(r'[^0-9A-Za-z]', '', asked['code']) or '0'}", 303)


@_public("/join/{code}")
def invitation(asked: PageRequest) -> Response:
    """It says nothing of the team, and looking does not spend it."""
    return asked.show("join", link=f"{asked.hub_url}/v1/invites/{asked['code']}", welcome=None)


@_public("/join/{code}", "POST")
def join(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    if asked.guest and not is_key(asked["csrf"], asked.guest.form_key):
        raise CarnetError("forbidden", "That form is from another site. Reload the page.")
    welcome = invitations.redeem(hub, asked["code"], access, asked["name"])
    return asked.show("join", welcome=welcome)
