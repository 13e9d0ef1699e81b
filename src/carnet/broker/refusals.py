"""Handling HTTP refusals that ask for a wait (`Retry-After`) or for more OAuth scopes."""

import re
import shlex
import time
from collections.abc import Sequence
from datetime import UTC
from email.utils import parsedate_to_datetime
from math import ceil

import httpx2

from carnet.broker.responses import scrub_text
from carnet.broker.secret_store import Credentials

MAX_WAIT_SECONDS = 10.0
"""The most that one call waits between retries, in all. Clients may give up after a minute."""

_MAX_RETRIES = 2
# GitHub answers 403 at a rate limit, and RFC 9110 allows the header with 413.
_TEMPORARY = (403, 413, 429, 503)
# The characters that RFC 6749 allows in a scope, less the backtick that would end a quoted command.
_SCOPE = re.compile(r"[!#-\[\]-_a-~]{1,200}")
_MOST_SCOPES = 20


def requested_wait(response: httpx2.Response) -> float | None:
    """The seconds that an error response's `Retry-After` header asks to wait, or None."""
    value = response.headers.get("retry-after", "").strip()
    if response.status_code not in _TEMPORARY:
        return None
    if re.fullmatch(r"[0-9]{1,10}(?:\.[0-9]+)?", value):
        return float(value)
    if (until := _http_time(value)) is None:
        return None
    # Count from the server's own clock, since this machine's may differ from it.
    return max(0.0, until - (_http_time(response.headers.get("date", "")) or time.time()))


def _http_time(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    # The asctime form names no zone, and every HTTP date is in UTC.
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class RetryBudget:
    """The retries, and the seconds of waiting before them, that one call has left."""

    def __init__(self) -> None:
        self._seconds, self._retries = MAX_WAIT_SECONDS, _MAX_RETRIES

    def wait(self, seconds: float) -> bool:
        """Sleep before a retry and return True, or return False at once if over the budget."""
        if not self._retries or seconds > self._seconds:
            return False
        self._seconds, self._retries = self._seconds - seconds, self._retries - 1
        time.sleep(seconds)
        return True


def advice_to_wait(name: str, seconds: float, *, may_have_acted: bool) -> str:
    size, unit = (1, "second") if seconds < 120 else (60, "minute")
    size, unit = (3600, "hour") if seconds >= 7200 else (size, unit)
    count = max(1, ceil(seconds / size))
    advice = f"{name} asks to wait {count:,} {unit}{'s' if count > 1 else ''} before the next call."
    if may_have_acted:
        return f"{advice} This one was not repeated, since it may have had an effect: check first."
    return advice


def missing_scopes(response: httpx2.Response, *secrets: str) -> tuple[str, ...] | None:
    """The OAuth scopes named in a response's `insufficient_scope` challenge (RFC 6750).

    Return None if the response has no such challenge.
    """
    if "insufficient_scope" not in response.headers.get("www-authenticate", ""):
        return None
    # The SDK takes a second to import.
    import mcp.client.oauth

    challenge = mcp.client.oauth.Challenge.from_response(response, "")
    if not (challenge and challenge.insufficient_scope):
        return None
    named = scrub_text(" ".join(challenge.scopes), *secrets).split()
    return tuple(filter(_SCOPE.fullmatch, named))[:_MOST_SCOPES]


def advice_on_scopes(credentials: Credentials, connection: str, scopes: Sequence[str]) -> str:
    """A message that names the OAuth scopes a call lacks, and the command that grants them."""
    name, grant = credentials.name, credentials.grant
    lack = f"the scope {' '.join(scopes)}" if scopes else "a scope that it does not name"
    if credentials.secrets and not grant:
        remedy = credentials.home.remedy(
            credentials.command_for(credentials.secrets[0], connection)
        )
        return f"{name} needs {lack}. The user can make a token that has it, and {remedy}."
    command, held = f"connect {name}", list[str]()
    if grant:
        from carnet.broker.oauth import granted_scopes

        # A new sign-in replaces the old one, so it must ask for the old scopes too.
        command = credentials.command_for(grant, connection)
        held = list(filter(_SCOPE.fullmatch, granted_scopes(credentials, connection)))
    wanted = dict.fromkeys([*held, *(scopes or ["SCOPE"])])
    flags = "".join(f" --scope {shlex.quote(scope)}" for scope in wanted)
    return f"{name} needs {lack}. The user can {credentials.home.remedy(command + flags)}."
