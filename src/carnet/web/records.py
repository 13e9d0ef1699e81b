"""The pages for handoffs, conversations and the audit log."""

from collections.abc import Callable

from starlette.responses import Response

from carnet.dashboard.results import Paging
from carnet.errors import CarnetError
from carnet.memory.results import AuditLog
from carnet.model.layout import TYPES
from carnet.store.audit import AuditFilter
from carnet.web.pages import PageRequest, page, redirect

_PAGE, _NAMED = 50, 3


@page("/handoffs")
def handoffs(asked: PageRequest) -> Response:
    state, start = asked["state"], asked.number("start") or 0
    shown = asked.asking.handoffs_page(state=state, start=start)
    return asked.show("handoffs", state=state, **vars(shown))


@page("/handoffs/{id}")
def handoff(asked: PageRequest) -> Response:
    shown = asked.asking.handoff_page(id=asked["id"], start=asked.number("start"))
    return asked.show("handoff", **vars(shown))


@page("/handoffs/{id}/close", "POST")
def close(asked: PageRequest) -> Response:
    return redirect("/handoffs", asked.asking.close_handoff(id=asked["id"]).status)


@page("/conversations")
def listing(asked: PageRequest) -> Response:
    query, start = asked["q"].strip(), asked.number("start") or 0
    shown = asked.asking.conversations_page(query=query, start=start)
    return asked.show("conversations", q=query, **vars(shown))


@page("/conversations/{id}")
def show(asked: PageRequest) -> Response:
    shown = asked.asking.conversation_page(id=_passage(asked), start=asked.number("start"))
    return asked.show("conversation", types=TYPES, **vars(shown))


@page("/conversations/{id}/remember", "POST")
def remember(asked: PageRequest) -> Response:
    given = {name: asked[name] for name in ("text", "type", "scope")}
    return asked.remembered(asked.asking.remember_passage(id=_passage(asked), **given))


@page("/conversations/{id}/forget", "POST")
def forget(asked: PageRequest) -> Response:
    if not asked["sure"]:
        raise CarnetError("needs_confirmation", "Tick the box to say that it can go for good.")
    asked.asking.forget_conversations(ids=[asked["id"]])
    return redirect("/conversations", "erased")


def _passage(asked: PageRequest) -> str:
    return asked["id"] + (f"#{asked['at']}" if asked["at"] else "")


@page("/audit")
def audit(asked: PageRequest) -> Response:
    return show_log(asked, lambda **given: asked.asking.audit(**given))


def show_log(asked: PageRequest, read: Callable[..., AuditLog], team: str = "") -> Response:
    sought = {name: asked[name] for name in ("id", "by", "action")}
    start, looks = asked.number("start") or 0, bool(asked["looks"])
    own = "" if looks else asked.asking.origin.actor
    log = read(start=start, limit=_PAGE, without_looks_by=own, **sought)
    paging = Paging(start=start, size=_PAGE, total=start + len(log.events) + log.omitted)
    rows = [(event, _named(event.ids, sought["id"])) for event in log.events]
    details = asked.asking.log_details([id for _, named in rows for id in named])
    shown = {"rows": rows, "paging": paging, "team": team, "looks": looks}
    return asked.show("audit", **shown, **vars(details), **sought)


def _named(ids: list[str], sought: str) -> list[str]:
    """The few of an entry's ids that its row names: those that were asked for, if any were."""
    openings = AuditFilter(id=sought).beginnings
    matching = [id for id in ids if id.startswith(openings)] if openings else []
    return (matching or ids)[:_NAMED]
