"""The notices that a user gets once, as a session starts: of the archive, and of the curator."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from carnet.clients.heard import last_heard
from carnet.errors import CarnetError
from carnet.hooks.calls import HookCall
from carnet.runtime.backend import Backend, Requester
from carnet.store.config import Home

_OFFER = (
    "Carnet can tell an agent what you decided in earlier sessions, when a task calls for it. "
    "To turn that on, run `carnet conversations follow` in a terminal. It keeps your sessions on "
    "this machine, with secrets redacted. This is said only once."
)
_MADE = "archive-offered"


class Notice(NamedTuple):
    text: str
    note_told: Callable[[], object]


def notice_at(call: HookCall, home: Home, backend: Callable[[], Backend]) -> Notice | None:
    if call.event != "start" or call.client.says_it_is_scripted(call.origin.environment):
        return None
    if _lacks_offer_of_archive(call, home):
        return Notice(_OFFER, partial(_note_offered, home))
    # Whatever is wrong, the start itself reports it.
    with suppress(CarnetError):
        ask = Requester(backend(), call.origin)
        if notes := ask.tidy_notice().notes:
            return Notice(notes[0], partial(ask.tidy_notice, is_told=True))
    return None


def _lacks_offer_of_archive(call: HookCall, home: Home) -> bool:
    """Whether the user has only a plugin, so that `setup` never told them of the archive."""
    is_plugin = call.origin.environment.get("CARNET_PLUGIN") == call.client.name
    if not is_plugin or (home.state / _MADE).exists():
        return False
    has_seen_setup = last_heard(home, call.client.name, "hooks")
    return not has_seen_setup and home.config().conversations.follow is None


def _note_offered(home: Home) -> None:
    with suppress(OSError):
        (home.state / _MADE).touch(0o600)
