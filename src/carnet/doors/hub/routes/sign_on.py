"""Single sign-on: to the provider and back. The browser holds all that is needed in between."""

import re
import secrets
from urllib.parse import quote, unquote

from starlette.responses import RedirectResponse, Response

from carnet.doors.hub import provider
from carnet.doors.hub.access import hashed
from carnet.doors.hub.accounts import identities, tokens
from carnet.doors.hub.routes.entrance import own_page
from carnet.doors.hub.routes.pages import PAGES, caller
from carnet.doors.hub.routes.signing_in import public
from carnet.doors.hub.sign_on_settings import SignOn
from carnet.doors.web.guard import is_key
from carnet.doors.web.pages import PageRequest, page
from carnet.doors.web.sessions import set_cookie, start_session
from carnet.errors import CarnetError

_ATTEMPT_SECONDS = 900
# Short, because groups are read only at a sign-on, and another takes one click.
_SESSION_SECONDS = 86400


@public("/sign-on")
def sign_on(asked: PageRequest) -> Response:
    return _to_the_provider(asked, own_page(asked["next"]), is_linking=False)


@page("/sign-on", "POST", PAGES)
def link(asked: PageRequest) -> Response:
    return _to_the_provider(asked, "/tokens?done=saved", is_linking=True)


@public("/sign-on/callback")
def callback(asked: PageRequest) -> Response:
    (hub, access), settings = caller(asked), _settings(asked)
    name = _cookie_for(asked["state"])
    secret, _, onward = asked.request.cookies.get(name, "").partition(".")
    is_linking = bool(asked.guest) and is_key(asked["state"], _attempt(asked, secret, True).state)
    attempt = _attempt(asked, secret, is_linking)
    if not (secret and is_key(asked["state"], attempt.state)):
        # If it is a link, this page's script brings it back under the prefix of its session.
        reason = "That sign-in has expired, or began in another browser. Try again."
        return asked.show("turned_away", 410, reason=reason)
    if not asked["code"]:
        # Only its code, because anyone can put a description into a link.
        why = asked["error"] if re.fullmatch(r"[a-z_]{1,40}", asked["error"]) else "no reason"
        raise CarnetError("forbidden", f"The provider did not sign you in ({why}).")
    identity = provider.identity_of(settings, attempt, asked["code"])
    roles = settings.roles_of(identity.groups)
    admitted = identities.admit(hub, identity, roles, access if is_linking else None)
    response = RedirectResponse(own_page(unquote(onward)), 303)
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
    """A link is tied to its session, so that a planted cookie cannot link a stranger's identity."""
    session = asked.guest.form_key if asked.guest and is_linking else ""
    parts = (hashed(f"{part} {secret} {session}") for part in ("state", "nonce", "verifier"))
    return provider.Attempt(f"{asked.hub_url}/sign-on/callback", *parts)


def _cookie_for(state: str) -> str:
    """One for each attempt, so that two tabs do not undo each other."""
    return f"carnet-sign-on-{hashed(state)[:8]}"


def _settings(asked: PageRequest) -> SignOn:
    if settings := caller(asked)[0].settings.sign_on:
        return settings
    raise CarnetError("not_found", "This hub has no single sign-on. Sign in with an account token.")
