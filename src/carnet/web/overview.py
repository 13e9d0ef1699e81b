"""The pages that show whether memory is helping: the overview, and what sessions were given."""

from collections.abc import Sequence
from dataclasses import replace

from starlette.responses import Response

from carnet.web.pages import PageRequest, page, redirect


@page("/")
def overview(asked: PageRequest) -> Response:
    return show_overview(asked, [])


def show_overview(asked: PageRequest, tokens: Sequence[tuple[str, str]]) -> Response:
    """Render the overview page. `tokens` has the name and last use of each machine's hub token."""
    asking = asked.asking
    vaults = [] if asked.hub_url else asking.sync_status(ask_remotes=False).vaults
    shown = asking.overview_page()
    shown = replace(shown, machines=[*shown.machines, *tokens])
    return asked.show("overview", vaults=vaults, **vars(shown))


@page("/sync", "POST")
def sync(asked: PageRequest) -> Response:
    asked.asking.sync()
    return redirect("/", "synced")


@page("/sessions")
def sessions(asked: PageRequest) -> Response:
    return asked.show("sessions", **vars(asked.asking.sessions_page(asked.number("start") or 0)))


@page("/sessions/{id}")
def session(asked: PageRequest) -> Response:
    shown = asked.asking.session_page(asked["id"], asked.number("start") or 0)
    return asked.show("session", **vars(shown))
