"""Identifying a user through the company's OpenID Connect provider, with Authlib."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.httpx_client import OAuth2Client

from carnet.errors import CarnetError
from carnet.hub.settings import SignOn
from carnet.system.http import options_for
from carnet.text.plain import clip, one_line, printable

_TIMEOUT_SECONDS = 10

log = logging.getLogger("carnet")


@dataclass(frozen=True)
class Identity:
    issuer: str
    subject: str
    email: str
    name: str
    groups: frozenset[str]
    refresh_token: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Attempt:
    """The values that tie the provider's response to the browser that began the sign-on."""

    redirect_uri: str
    state: str
    nonce: str
    code_verifier: str


class _Client(OAuth2Mixin[httpx2.Response], OpenIDMixin, BaseApp[httpx2.Response]):
    client_cls = OAuth2Client


def where_to_sign_on(settings: SignOn, attempt: Attempt) -> str:
    with _failures(settings):
        return str(_client(settings).create_authorization_url(**vars(attempt))["url"])


def identity_of(settings: SignOn, attempt: Attempt, code: str) -> Identity:
    """Exchange the OpenID provider's authorization code for the user's identity.

    The user's email address must be verified, and in an allowed domain.
    """
    with _failures(settings):
        client = _client(settings)
        token = client.fetch_access_token(
            attempt.redirect_uri, code=code, code_verifier=attempt.code_verifier
        )
        if not (signed := client.parse_id_token(token, attempt.nonce)):
            raise ValueError("It gave no ID token.")
        # Providers differ in which claims are in the ID token, and which only in userinfo.
        wanted = {
            "email",
            settings.verified_claim,
            *([settings.groups_claim] if settings.teams else []),
        }
        told: Mapping[str, Any] = {}
        if wanted - signed.keys() and "userinfo_endpoint" in client.server_metadata:
            told = client.userinfo(token={**token, "userinfo": signed})
    claims = {**told, **signed}
    # Take the email and its verified flag from one source, so that both mean the same address.
    email = _allowed_email(
        settings, signed if {"email", settings.verified_claim} <= signed.keys() else told
    )
    return Identity(
        issuer=settings.issuer,
        subject=str(signed["sub"]),
        email=email,
        name=_line(claims.get("name")) or email.rpartition("@")[0],
        groups=_groups(settings, claims),
        refresh_token=token.get("refresh_token") if settings.recheck_minutes else None,
    )


def current_groups(
    settings: SignOn, subject: str, refresh_token: str, on_rotation: Callable[[str], None]
) -> frozenset[str] | None:
    """Ask the OpenID provider for a user's groups. None if its answer does not list them.

    A new refresh token is passed to `on_rotation` at once, before anything else can fail. Raises a
    `spent` error if the provider rejects `refresh_token`.
    """
    with _failures(settings):
        client = _client(settings)
        # Name no scope, since the provider may have granted fewer than were asked for.
        token = client.fetch_access_token(
            grant_type="refresh_token", refresh_token=refresh_token, scope=None
        )
        if successor := token.get("refresh_token"):
            on_rotation(successor)
        signed = client.parse_id_token(token, None)
        claims: Mapping[str, Any] = signed or {}
        is_missing = settings.teams and settings.groups_claim not in claims
        if is_missing and "userinfo_endpoint" in client.server_metadata:
            claims = {**client.userinfo(token={**token, "userinfo": {"sub": subject}}), **claims}
        if str(claims.get("sub", subject)) != subject:
            raise ValueError("It answered for another user.")
    # A refresh need not give an ID token, which is the only place where some providers list groups.
    return _groups(settings, claims) if signed or settings.groups_claim in claims else None


def _groups(settings: SignOn, claims: Mapping[str, Any]) -> frozenset[str]:
    given = claims.get(settings.groups_claim)
    return frozenset(g for g in (given if type(given) is list else [given]) if type(g) is str)


def _allowed_email(settings: SignOn, claims: Mapping[str, Any]) -> str:
    email = _line(claims.get("email"))
    # Amazon Cognito sends the flag as a string.
    if not email or claims.get(settings.verified_claim) not in (True, "true"):
        raise CarnetError(
            "forbidden",
            "The provider did not give a verified email address for you. Verify it there, or "
            "tell whoever runs this hub.",
        )
    if not settings.allows(email):
        raise CarnetError(
            "forbidden", f"{email} is not in a domain that this hub allows. Use your work account."
        )
    return email


def _client(settings: SignOn) -> _Client:
    """Build an OpenID Connect client. It is not cached, so changed keys need no restart."""
    options = {"scope": " ".join(settings.scopes), "code_challenge_method": "S256"}
    client = _Client(
        FrameworkIntegration("sign-on"),
        client_id=settings.client_id,
        client_secret=settings.client_secret,
        server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs=options_for(settings.issuer) | options | {"timeout": _TIMEOUT_SECONDS},
        issuer=settings.issuer,
    )
    metadata = client.load_server_metadata()
    # Some providers refuse the whole sign-on for a scope that they do not list.
    if settings.recheck_minutes and "offline_access" in metadata.get("scopes_supported", ()):
        client.client_kwargs["scope"] = " ".join(
            dict.fromkeys([*settings.scopes, "offline_access"])
        )
    methods = metadata.get("token_endpoint_auth_methods_supported")
    if settings.client_secret and methods and "client_secret_basic" not in methods:
        client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
    return client


def _line(claim: object) -> str:
    return printable(one_line(claim)) if isinstance(claim, str) else ""


@contextmanager
def _failures(settings: SignOn) -> Iterator[None]:
    try:
        yield
    except (AuthlibBaseError, httpx2.HTTPError, ValueError, RuntimeError) as error:
        if getattr(error, "error", None) == "invalid_grant":
            raise CarnetError("spent", "That sign-in is used or has expired. Try again.") from error
        why = clip(_line(f"{type(error).__name__}: {error}"), 400)
        log.error("Sign-on at %s failed: %s", settings.issuer, why)
        raise CarnetError(
            "unavailable", "The hub could not use its sign-on provider. Its log says why."
        ) from error
