"""Getting into the dashboard and out again, and what an invitation's link shows in a browser."""

import re
import secrets
from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from carnet.domain.layout import PERSONAL
from carnet.doors.hub.access import hashed
from carnet.doors.hub.accounts import invitations, tokens
from carnet.doors.hub.accounts.expiry import BROWSER_SECONDS
from carnet.doors.hub.replica import unrevealed
from carnet.doors.hub.routes.entrance import lapse, own_page
from carnet.doors.hub.routes.pages import PAGES, caller
from carnet.doors.web.guard import is_key
from carnet.doors.web.pages import Page, PageRequest, page, status_of
from carnet.doors.web.repeats import once
from carnet.doors.web.sessions import choose_prefix, end_session, start_session
from carnet.errors import CarnetError


def public(path: str, method: str = "GET") -> Callable[[Page], Page]:
    def register(function: Page) -> Page:
        async def endpoint(request: Request) -> Response:
            asked = await PageRequest.of(request)

            async def act() -> Response:
                return await run_in_threadpool(function, asked)

            try:
                with unrevealed():
                    if method == "POST" and asked.guest and asked["once"]:
                        return await once(asked.address.encode() + await request.body(), act)
                    return await act()
            except CarnetError as error:
                # Asking again under a session's prefix would hide the reason: a code works once.
                return asked.show("turned_away", status_of(error), reason=error.message, session="")

        PAGES.append(Route(path, endpoint, methods=[method]))
        return function

    return register


@public("/sign-in")
def sign_in_page(asked: PageRequest) -> Response:
    onward = own_page(asked["next"])
    if asked.guest:
        return RedirectResponse(onward, 303)
    return asked.show("sign_in", refused=False, next=onward)


@public("/sign-in", "POST")
def sign_in(asked: PageRequest) -> Response:
    database = caller(asked)[0].database
    access = tokens.authenticate(database, asked["token"].strip())
    onward = own_page(asked["next"])
    if not (access and access.kind == "token" and access.limits.account):
        return asked.show("sign_in", 401, refused=True, next=onward)
    if why := lapse(asked.request, access):
        raise CarnetError("forbidden", why)
    session = tokens.sign_in(database, access)
    return start_session(asked.request, RedirectResponse(onward, 303), session, BROWSER_SECONDS)


@page("/sign-out", "POST", PAGES)
def sign_out(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    tokens.sign_out(hub.database, access)
    return end_session(asked.request, RedirectResponse("/", 303))


@public("/v1/invites/{code}")
def invitation_link(asked: PageRequest) -> Response:
    """To a path where the cookie counts."""
    return RedirectResponse(_page_of(asked["code"]), 303)


@public("/join/{code}")
def invitation(asked: PageRequest) -> Response:
    """It says nothing of the team, and looking does not spend it."""
    if asked.guest and asked["joined"] in caller(asked)[1].places:
        return asked.show("join", team=asked["joined"], made=None)
    link = f"{asked.hub_url}/v1/invites/{asked['code']}"
    return asked.show("join", link=link, seed=secrets.token_hex(24), team=None)


@public("/join/{code}", "POST")
def join(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    if "carnet_" in asked.request.headers.get("authorization", ""):
        # Or an agent's token would be overlooked, and its holder given an account.
        raise CarnetError("forbidden", "This form is for a person in a browser, not for a token.")
    if not asked.guest and asked["csrf"]:
        # The form was for an account whose session has ended since.
        return asked.show("sign_in", 401, refused=False, next=_page_of(asked["code"]))
    if not asked.guest or asked["seed"]:
        return _join_with_a_new_account(asked)
    if not is_key(asked["csrf"], asked.guest.form_key):
        raise CarnetError("forbidden", "That form is from another site. Reload the page.")
    welcome = invitations.redeem(hub, asked["code"], access, "")
    return RedirectResponse(f"{_page_of(asked['code'])}?joined={welcome.team.name}", 303)


def _page_of(code: str) -> str:
    return f"/join/{re.sub(r'[^0-9A-Za-z]', '', code) or '0'}"


def _join_with_a_new_account(asked: PageRequest) -> Response:
    """The token follows from the form, because a double click throws the first answer away."""
    hub = caller(asked)[0]
    token = tokens.new_secret(asked["seed"] and hashed(f"{asked['seed']} {asked['code']}"))
    try:
        invitations.redeem(hub, asked["code"], None, asked["name"], secret=token)
    except CarnetError as error:
        if error.code != "spent" or not tokens.is_new(hub.database, token):
            raise
    access = tokens.authenticate(hub.database, token)
    assert access
    team = next((name for name in access.places if name != PERSONAL), PERSONAL)
    choose_prefix(asked.request, session := tokens.sign_in(hub.database, access))
    welcome = asked.show("join", team=team, made=token, user=access.user, session="open")
    return start_session(asked.request, welcome, session, BROWSER_SECONDS)
