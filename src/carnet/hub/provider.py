"""Identifying a user through the company's OpenID Connect provider, with Authlib."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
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
    """Exchange a code for an identity, whose email must be verified and in an allowed domain."""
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
    groups = claims.get(settings.groups_claim)
    return Identity(
        issuer=settings.issuer,
        subject=str(signed["sub"]),
        email=email,
        name=_line(claims.get("name")) or email.rpartition("@")[0],
        groups=frozenset(
            g for g in (groups if type(groups) is list else [groups]) if type(g) is str
        ),
    )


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
    """Build a new client for each use, so that changed keys and endpoints need no restart."""
    options = {"scope": " ".join(settings.scopes), "code_challenge_method": "S256"}
    client = _Client(
        FrameworkIntegration("sign-on"),
        client_id=settings.client_id,
        client_secret=settings.client_secret,
        server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs=options_for(settings.issuer) | options | {"timeout": _TIMEOUT_SECONDS},
        issuer=settings.issuer,
    )
    methods = client.load_server_metadata().get("token_endpoint_auth_methods_supported")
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
