"""The overview and the review inbox."""

from starlette.responses import Response

from carnet.domain.results import (
    REVIEW_KINDS,
    Changed,
    Synced,
)
from carnet.domain.views import (
    Overview,
    ReviewPage,
)
from carnet.doors.web.pages import PageRequest, onwards, page


@page("/")
def overview(asked: PageRequest) -> Response:
    asking = asked.asking
    vaults = [] if asked.hub_url else asking.get(Synced, "sync_status", ask_remotes=False).vaults
    shown = asking.get(Overview, "overview_page")
    busiest = max(1, *(sum(counts.values()) for counts in shown.days.values()))
    return asked.show("overview", vaults=vaults, busiest=busiest, **vars(shown))


@page("/sync", "POST")
def sync(asked: PageRequest) -> Response:
    asked.asking.call("sync")
    return onwards("/", "synced")


@page("/review")
def review(asked: PageRequest) -> Response:
    shown = asked.asking.get(ReviewPage, "review_page", kind=asked["kind"])
    return asked.show("review", kinds=REVIEW_KINDS, kind=asked["kind"], **vars(shown))


@page("/review", "POST")
def decide(asked: PageRequest) -> Response:
    """One item's button names its id; the buttons for all that are ticked name none."""
    decision = "approve" if "approve" in asked.given else "reject"
    ids = [asked[decision]] if asked[decision] else asked.given.getlist("id")
    result = asked.asking.get(Changed, decision, ids=ids, seen=asked.given.getlist("seen"))
    return onwards("/review", result.status, kind=asked["kind"])
