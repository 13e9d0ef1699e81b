"""Signing in to the dashboard and out again, with a token or through the company's provider."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote, unquote

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from carnet.errors import CarnetError
from carnet.hub import provider
from carnet.hub.access import Access, hashed
from carnet.hub.accounts import identities, invitations, tokens
from carnet.hub.accounts.tokens import BROWSER_SECONDS
from carnet.hub.replica import masking_storage_errors
from carnet.hub.routes.pages import PAGES, caller
from carnet.hub.settings import SignOn
from carnet.web.guard import (
    choose_prefix,
    end_session,
    matches_key,
    set_cookie,
    split_prefix,
    start_session,
)
from carnet.web.pages import Page, PageRequest, once, page, status_of

_ATTEMPT_SECONDS = 900
# Sign-on sessions are short, since some providers report groups only at sign-on, and signing on
# again takes one click.
_SESSION_SECONDS = 86400


@dataclass(frozen=True)
class SignInForm:
    """What the sign-in form shows. The middleware puts one in `request.state.sign_in_form`."""

    request: Request
    sign_on: SignOn | None

    @property
    def onward(self) -> str:
        """The page to return to after sign-in: the one requested, or the one that a form was on."""
        scope = self.request.scope
        if self.request.method == "POST":
            page = re.sub(r"^https?://[^/]*", "", self.request.headers.get("referer", ""))
            return local_path(split_prefix(page)[1])
        query = scope["query_string"].decode("latin-1")
        return local_path(quote(scope["path"]) + (f"?{query}" if query else ""))


def lapse_message(request: Request, access: Access) -> str | None:
    """The error message for a user whose sign-on has lapsed, or None if it has not."""
    sign_on: SignOn | None = request.state.sign_in_form.sign_on
    if not (sign_on and sign_on.has_lapsed(access.signed_on)):
        return None
    return f"Sign in with {sign_on.name} at {request.state.hub_url}, and this token works again."


def local_path(address: str) -> str:
    """`address` if it is a local path, else `/`. Browsers skip tabs and read `/\\x` as `//x`."""
    return address if re.fullmatch(r"/(?![/\\])[!-~]{0,2000}", address) else "/"


def public(path: str, method: str = "GET") -> Callable[[Page], Page]:
    def register(function: Page) -> Page:
        async def endpoint(request: Request) -> Response:
            asked = await PageRequest.of(request)

            async def act() -> Response:
                return await run_in_threadpool(function, asked)

            try:
                with masking_storage_errors():
                    if method == "POST" and asked.guest and asked["once"]:
                        return await once(asked.address.encode() + await request.body(), act)
                    return await act()
            except CarnetError as error:
                # A retry under a session's prefix would hide this error: a code works once.
                return asked.show("turned_away", status_of(error), reason=error.message, session="")

        PAGES.append(Route(path, endpoint, methods=[method]))
        return function

    return register


@public("/sign-in")
def sign_in_page(asked: PageRequest) -> Response:
    onward = local_path(asked["next"])
    if asked.guest:
        return RedirectResponse(onward, 303)
    return asked.show("sign_in", refused=False, next=onward)


@public("/sign-in", "POST")
def sign_in(asked: PageRequest) -> Response:
    database = caller(asked)[0].database
    access = tokens.authenticate(database, asked["token"].strip())
    onward = local_path(asked["next"])
    if not (access and access.kind == "token" and access.limits.account):
        return asked.show("sign_in", 401, refused=True, next=onward)
    if why := lapse_message(asked.request, access):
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
    """Redirect to the invitation's page, since `/v1` ignores the session cookie."""
    return RedirectResponse(_page_of(asked["code"]), 303)


@public("/join/{code}")
def invitation(asked: PageRequest) -> Response:
    """Show what an invitation offers, without using it up."""
    hub, access = caller(asked)
    if asked.guest and asked["joined"] in access.vaults:
        return asked.show("join", team=access.vaults[asked["joined"]], made=None)
    offer = invitations.find(hub, asked["code"])
    link = f"{asked.hub_url}/v1/invites/{asked['code']}"
    form = {"offer": offer, "held": offer.membership(access), "seed": secrets.token_hex(24)}
    return asked.show("join", link=link, team=None, **form)


@public("/join/{code}", "POST")
def join(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    if "carnet_" in asked.request.headers.get("authorization", ""):
        # Refuse, or an agent's token would be ignored and its holder given an account.
        raise CarnetError("forbidden", "This form is for a person in a browser, not for a token.")
    if not asked.guest and asked["csrf"]:
        # The form was for an account whose session has ended since.
        return asked.show("sign_in", 401, refused=False, next=_page_of(asked["code"]))
    if not asked.guest or asked["seed"]:
        return _join_with_a_new_account(asked)
    if not matches_key(asked["csrf"], asked.guest.form_key):
        raise CarnetError("forbidden", "That form is from another site. Reload the page.")
    welcome = invitations.redeem(hub, asked["code"], access, "")
    joined = f"?joined={welcome.team.name}" if welcome.is_used else ""
    return RedirectResponse(_page_of(asked["code"]) + joined, 303)


def _page_of(code: str) -> str:
    return f"/join/{re.sub(r'[^0-9A-Za-z]', '', code) or '0'}"


def _join_with_a_new_account(asked: PageRequest) -> Response:
    """Accept an invitation as a new user, and sign the browser in.

    The account token is derived from the form, since a double click discards the first response.
    """
    hub = caller(asked)[0]
    token = tokens.new_secret(asked["seed"] and hashed(f"{asked['seed']} {asked['code']}"))
    try:
        invitations.redeem(hub, asked["code"], None, asked["name"], secret=token)
    except CarnetError as error:
        if error.code != "spent" or not tokens.is_new(hub.database, token):
            raise
    access = tokens.authenticate(hub.database, token)
    assert access
    *_, team = access.vaults.values()
    choose_prefix(asked.request, session := tokens.sign_in(hub.database, access))
    welcome = asked.show("join", team=team, made=token, user=access.user, session="open")
    return start_session(asked.request, welcome, session, BROWSER_SECONDS)


@public("/sign-on")
def sign_on(asked: PageRequest) -> Response:
    return _to_the_provider(asked, local_path(asked["next"]), is_linking=False)


@page("/sign-on", "POST", PAGES)
def link(asked: PageRequest) -> Response:
    return _to_the_provider(asked, "/tokens?done=saved", is_linking=True)


@public("/sign-on/callback")
def callback(asked: PageRequest) -> Response:
    (hub, access), settings = caller(asked), _settings(asked)
    name = _cookie_for(asked["state"])
    secret, _, onward = asked.request.cookies.get(name, "").partition(".")
    is_linking = bool(asked.guest) and matches_key(
        asked["state"], _attempt(asked, secret, True).state
    )
    attempt = _attempt(asked, secret, is_linking)
    if not (secret and matches_key(asked["state"], attempt.state)):
        # When linking an account, this page's script retries under the session's prefix.
        reason = "That sign-in has expired, or began in another browser. Try again."
        return asked.show("turned_away", 410, reason=reason)
    if not asked["code"]:
        # Show only the error code, because anyone can put a description into a link.
        why = asked["error"] if re.fullmatch(r"[a-z_]{1,40}", asked["error"]) else "no reason"
        raise CarnetError("forbidden", f"The provider did not sign you in ({why}).")
    identity = provider.identity_of(settings, attempt, asked["code"])
    roles = settings.roles_of(identity.groups)
    admitted = identities.admit(hub, identity, roles, access if is_linking else None)
    response = RedirectResponse(local_path(unquote(onward)), 303)
    response.delete_cookie(name)
    session = tokens.sign_in(hub.database, admitted, _SESSION_SECONDS)
    return start_session(asked.request, response, session, _SESSION_SECONDS)


def _to_the_provider(asked: PageRequest, onward: str, *, is_linking: bool) -> Response:
    secret = secrets.token_hex(32)
    attempt = _attempt(asked, secret, is_linking)
    response = RedirectResponse(provider.where_to_sign_on(_settings(asked), attempt), 303)
    name, value = _cookie_for(attempt.state), f"{secret}.{quote(onward, safe='')}"
    set_cookie(asked.request, response, name, value, _ATTEMPT_SECONDS, "/")
    return response


def _attempt(asked: PageRequest, secret: str, is_linking: bool) -> provider.Attempt:
    """Derive a sign-on's OpenID state, nonce and code verifier from its cookie's secret.

    When an account is being linked they also depend on the session, so that a cookie planted by an
    attacker cannot link the attacker's identity.
    """
    session = asked.guest.form_key if asked.guest and is_linking else ""
    parts = (hashed(f"{part} {secret} {session}") for part in ("state", "nonce", "verifier"))
    return provider.Attempt(f"{asked.hub_url}/sign-on/callback", *parts)


def _cookie_for(state: str) -> str:
    """Return the cookie name for a sign-on attempt. Each has its own, so tabs do not clash."""
    return f"carnet-sign-on-{hashed(state)[:8]}"


def _settings(asked: PageRequest) -> SignOn:
    if settings := caller(asked)[0].settings.sign_on:
        return settings
    raise CarnetError("not_found", "This hub has no single sign-on. Sign in with an account token.")
