"""Telling someone who has only a plugin, and so never saw `setup`, that there is an archive."""

from contextlib import suppress

from carnet.clients.heard import last_heard
from carnet.hooks.calls import HookCall
from carnet.store.config import Home

_OFFER = (
    "Carnet can tell an agent what you decided in earlier sessions, when a task calls for it. "
    "To turn that on, run `carnet conversations follow` in a terminal. It keeps your sessions on "
    "this machine, with secrets redacted. This is said only once."
)
_MADE = "archive-offered"


def offer_of_archive(call: HookCall, home: Home) -> str:
    """Return the notice for the user at this hook, which is nearly always ""."""
    environment = call.origin.environment
    if call.event != "start" or environment.get("CARNET_PLUGIN") != call.client.name:
        return ""
    if (home.state / _MADE).exists() or call.client.says_it_is_scripted(environment):
        return ""
    has_seen_setup = last_heard(home, call.client.name, "hooks")
    return "" if has_seen_setup or home.config().conversations.follow is not None else _OFFER


def note_offered(home: Home) -> None:
    with suppress(OSError):
        (home.state / _MADE).touch(0o600)
