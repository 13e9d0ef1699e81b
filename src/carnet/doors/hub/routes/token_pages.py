"""The pages on which a person gives out tokens: their own, and an assistant's by consent."""

from urllib.parse import urlsplit

from mcp.server.auth.provider import construct_redirect_uri
from pydantic import AnyUrl
from starlette.responses import RedirectResponse, Response

from carnet.doors.hub.access import Limits
from carnet.doors.hub.accounts import grants, identities, tokens
from carnet.doors.hub.accounts.trail import spelled
from carnet.doors.hub.routes.oauth_clients import is_document, is_local, name_of
from carnet.doors.hub.routes.pages import PAGES, caller, secret_of_form
from carnet.doors.web.guard import CONTENT_POLICY
from carnet.doors.web.pages import PageRequest, onwards, page
from carnet.errors import CarnetError


@page("/tokens", routes=PAGES)
def list_tokens(asked: PageRequest) -> Response:
    return _tokens(asked, None)


@page("/tokens", "POST", PAGES)
def change_tokens(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    if asked["revoke"]:
        if question := _before_ending(asked, asked["revoke"], "Revoke"):
            return question
        tokens.revoke(hub, access, asked["revoke"])
        return onwards("/tokens", "revoked")
    secret = tokens.new_secret(secret_of_form(asked))
    if asked["replace"]:
        if question := _before_ending(asked, asked["replace"], "Replace"):
            return question
        tokens.replace(hub.database, access, asked["replace"], secret)
    else:
        tokens.create(hub.database, access, asked["name"], _limits(asked), secret)
    return _tokens(asked, secret)


@page("/consent/{ticket}", routes=PAGES)
def ask_consent(asked: PageRequest) -> Response:
    request, client = grants.asked(caller(asked)[0].database, asked["ticket"])
    back, id = AnyUrl(request["redirect_uri"]), client["client_id"]
    about = {
        "client": name_of(client),
        "publisher": urlsplit(id).hostname if is_document(id) else None,
        "address": f"{back.scheme}://{back.host or ''}",
        "is_local": is_local(back),
    }
    return _leading_away(asked.show("consent", **about))


@page("/consent/{ticket}", "POST", PAGES)
def consent(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    request, _ = grants.asked(hub.database, asked["ticket"])
    limits = _limits(asked) if "allow" in asked.given else None
    if limits and limits.push:
        raise CarnetError("invalid", "An assistant cannot be given your account, or push.")
    code = grants.answer(hub.database, access, asked["ticket"], limits)
    outcome = {"code": code} if code else {"error": "access_denied"}
    issuer = request.get("iss", asked.hub_url)
    back = construct_redirect_uri(
        request["redirect_uri"], state=request["state"], iss=issuer, **outcome
    )
    return RedirectResponse(back, 303)


def _tokens(asked: PageRequest, made: str | None) -> Response:
    hub, access = caller(asked)
    listed = tokens.listed(hub.database, access)
    email = identities.email_of(hub.database, access.user)
    response = asked.show("tokens", tokens=listed, made=made, email=email, spelled=spelled)
    return _leading_away(response) if hub.settings.sign_on else response


def _before_ending(asked: PageRequest, id: str, verb: str) -> Response | None:
    if "ask" not in asked.given:
        return None
    hub, access = caller(asked)
    token = tokens.own(hub.database, access, id)
    if verb == "Replace":
        loss = "You get a new token. The old one stops working, and other browsers that it signed "
        loss += "in are signed out."
    elif token.is_in_use:
        loss = "You are signed in with this token, so you will be signed out at once."
    elif token.limits.account:
        loss = "It stops working at once, and browsers that it signed in are signed out."
    else:
        loss = "The machine or assistant that has it loses its access at once."
    if token.limits.account:
        loss += " Its open invitations and public links end. People who have joined a team stay."
    if names := tokens.ending_with(hub.database, access, id):
        loss += f"\nThese may have been made with it, and end too: {', '.join(names)}."
    return asked.question(f"{verb} the token {token.name}?", loss, verb, "/tokens")


def _leading_away(response: Response) -> Response:
    """Without form-action, by which a browser would refuse to follow a form to another site."""
    response.headers["Content-Security-Policy"] = CONTENT_POLICY
    return response


def _limits(asked: PageRequest) -> Limits:
    """From the form that tokens and consent share. Ticking no vault means all of them."""
    use = asked["use"]
    return tokens.chosen_limits(
        caller(asked)[1],
        asked.given.getlist("vault") or None,
        read_only=use not in ("write", "invoke", "machine", "account"),
        invoke=use in ("invoke", "machine"),
        push=use == "machine",
        account=use == "account",
    )
