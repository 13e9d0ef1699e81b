"""The plumbing of every page: the sign-in check, handling each form once, and templates."""

import hashlib
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import anyio
import jinja2
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Match, Route

from carnet.dashboard.results import Choices, Served
from carnet.errors import CarnetError
from carnet.memory.results import Remembered
from carnet.model.memory import has_heading, time_of
from carnet.model.results import counted, where
from carnet.runtime.backend import Requester
from carnet.store.audit import VERBS
from carnet.text.dates import now
from carnet.text.ids import is_id, new_id
from carnet.text.plain import clip, folded, printable
from carnet.text.secrets.redaction import Redactor
from carnet.web.guard import SignedIn, matches_key, split_prefix, with_prefixed_links
from carnet.web.markup import difference, inline, markdown
from carnet.web.messages import OUTCOMES, for_a_page

_MOST_FORMS = 2000

Page = Callable[["PageRequest"], Response]

ROUTES: list[Route] = []
_pages: list[tuple[Route, Page]] = []

_TYPED: tuple[str, ...] = (
    "text",
    "title",
    "description",
    "tags",
    "paths",
    "contains",
    "errors",
    "commands",
)
_TYPED += ("key", "tag", "new_project", "module", "topic")
# Keys and secrets, which a page must not repeat.
_NEVER_REFILLED = ("csrf", "once", "value", "token")
_PASSING = ("done", "change", "start")
_STATUSES = {
    "unauthorized": 401,
    **dict.fromkeys(("policy", "forbidden"), 403),
    "not_found": 404,
    **dict.fromkeys(("changed", "taken"), 409),
    "spent": 410,
    "too_large": 413,
    "unavailable": 503,
}


@dataclass
class _Form:
    turn: anyio.Lock = field(default_factory=anyio.Lock)
    led_to: str | None = None


_forms: dict[bytes, _Form] = {}


async def once(form: bytes, act: Callable[[], Awaitable[Response]]) -> Response:
    """Call `act` for a submitted form, or repeat the first redirect if it was submitted before.

    Each rendered form has a random field, so equal bytes mean the same submission.
    """
    seen = _forms.setdefault(hashlib.sha256(form).digest(), _Form())
    if len(_forms) > _MOST_FORMS:
        del _forms[next(iter(_forms))]
    async with seen.turn:
        if seen.led_to:
            return RedirectResponse(seen.led_to, 303)
        response = await act()
        # An error page has no location, so a refused form can be tried again.
        seen.led_to = response.headers.get("location")
        return response


def _ago(time: str | None) -> str:
    if not (moment := time_of(time)):
        return "undated"
    age = now() - moment
    if age >= timedelta(30) or age < -timedelta(minutes=5):
        return f"{moment.day} {moment:%b %Y}"
    spans = (("day", timedelta(1)), ("hour", timedelta(hours=1)), ("minute", timedelta(minutes=1)))
    return next(
        (f"{counted(age // span, unit)} ago" for unit, span in spans if age >= span), "just now"
    )


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("carnet.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.filters.update(markdown=markdown, inline=inline, ago=_ago, where=where)
_TEMPLATES.filters.update(clip=clip, counted=counted, verb=lambda own: VERBS.get(own, own))
_TEMPLATES.filters.update(segment=lambda text: quote(text, safe=""), number="{:,}".format)
_TEMPLATES.filters.update(
    pairs=lambda names: [(name, name) for name in names],
    projects=lambda projects: [(project.folders[0], project.name) for project in projects],
)
_TEMPLATES.globals.update(difference=difference, nonce=new_id)
_TEMPLATES.tests.update(id=is_id, headed=has_heading)


@dataclass(frozen=True)
class PageRequest:
    request: Request
    given: QueryParams
    """The fields of a POST's form, or of a GET's query."""
    refusal: "tuple[PageRequest, CarnetError] | None" = None
    """A form of this page that was just sent, and why it was refused."""
    began: float = field(default_factory=time.time)

    @classmethod
    async def of(cls, request: Request) -> "PageRequest":
        is_post = request.method == "POST"
        return cls(request, QueryParams(await request.body()) if is_post else request.query_params)

    @property
    def guest(self) -> SignedIn | None:
        guest: SignedIn | None = self.request.state.guest
        return guest

    @property
    def asking(self) -> Requester:
        assert self.guest
        return self.guest.asking

    @property
    def hub_url(self) -> str | None:
        """The hub's URL, or None under `carnet serve`."""
        return getattr(self.request.state, "hub_url", None)

    @property
    def address(self) -> str:
        """The request's path and query."""
        return f"{self.request.url.path}?{self.request.url.query}".rstrip("?")

    def link(self, **changes: object) -> str:
        """A link to this page with some query parameters changed, and its paging reset."""
        kept = {k: v for k, v in self.request.query_params.items() if k not in _PASSING} | changes
        path = self.request.url.path.removesuffix("/results")
        return f"{path}?{urlencode({k: v for k, v in kept.items() if v})}".rstrip("?")

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self[name].splitlines() if line.strip()]

    def typed(self) -> list[tuple[str, str]]:
        """Return the form's fields with secrets redacted, to refill the form after an error."""
        fields = (pair for pair in self.given.multi_items() if pair[0] not in _NEVER_REFILLED)
        return [(name, Redactor().redacted(value)) for name, value in fields]

    def unsaved(self) -> str:
        """Return all text typed into the form, for the user to copy if the form is lost."""
        return "\n\n".join(own for name, own in self.typed() if name in _TYPED and own.strip())

    def back(self, default: str) -> str:
        """Return the path of the page that the form was on, or `default` if it is not local."""
        return self["back"] if re.fullmatch(r"/(?:\w[!-~]*)?", self["back"]) else default

    def changed(self, path: str, done: str, *ids: str) -> Response:
        """Redirect to `path`, with an offer to undo the last change to this memory."""
        is_change = done not in ("unchanged", "duplicate")
        change = self.asking.last_change(ids, self.began).reference if is_change else ""
        return redirect(path, done, change=change)

    def remembered(self, saved: Remembered) -> Response:
        done = {"created": "saved", "duplicate": "amended" if saved.wrote else "duplicate"}
        return self.changed(f"/memory/{saved.id}", done.get(saved.status, saved.status), saved.id)

    def __getitem__(self, name: str) -> str:
        return str(self.request.path_params.get(name) or self.given.get(name, "")).replace(
            "\r\n", "\n"
        )

    def number(self, name: str) -> int | None:
        return int(self[name]) if self[name].isdecimal() and len(self[name]) < 9 else None

    def at(self, project: str, *, is_typed: bool = False) -> Requester:
        """Return the person's requester, in the project that has this folder or typed name."""
        if (own := self._served) and (
            project in own.project.folders or (is_typed and folded(project) in own.names)
        ):
            return self.asking.but(folder=Path(own.root), project=None)
        return self.asking.but(project=project) if project else self.asking

    def choices(self) -> Choices:
        """What forms offer. The repository that the server runs in may have no memory yet."""
        offered, own = self.asking.choices(), self._served
        if own and all(known.folders[0] not in own.project.folders for known in offered.projects):
            offered.projects.insert(0, own.project)
        return offered

    @property
    def usual_project(self) -> str:
        """The folder of the project that forms start with."""
        return self._served.project.folders[0] if self._served else ""

    @cached_property
    def _served(self) -> Served | None:
        folder = getattr(self.request.state, "started_in", None)
        found = self.asking.but(folder=folder).served() if folder else None
        return found if found and found.root and found.project.folders else None

    def question(
        self, title: str, consequence: str, button: str, back: str, **more: str
    ) -> Response | None:
        """Return an "are you sure?" page if the form has an `ask` field, or else None.

        Confirming sends the same form again without that field, and with `more`.
        """
        if "ask" not in self.given:
            return None
        fields = [
            pair for pair in self.given.multi_items() if pair[0] not in ("ask", "csrf", "once")
        ]
        words = {"question": title, "consequence": consequence, "button": button}
        return self.show("question", fields=[*fields, *more.items()], back=back, **words)

    def show(self, template: str, status: int = 200, /, **values: Any) -> Response:
        done = self.request.query_params.get("done")
        is_get = self.request.method == "GET"
        common = {
            "prefix": self.request.state.prefix,
            # Tells session.js to store the prefix, or to retry this page under a stored one.
            "session": "open" if self.guest else "sought" if is_get else "",
            "csrf": self.guest.form_key if self.guest else "",
            "hub": self.hub_url,
            "sign_in_form": getattr(self.request.state, "sign_in_form", None),
            "access": getattr(self.request.state, "access", None) if self.guest else None,
            "here": self.request.url.path,
            "address": self.address,
            "done": OUTCOMES.get(done or ""),
            "change": self.request.query_params.get("change"),
            "linked": self.link,
            "error": None,
            "unsaved": "",
            "refill": None,
        }
        if self.refusal:
            sent, error = self.refusal
            refill = {"page": self.address, "action": sent.request.url.path, "fields": sent.typed()}
            common |= {"done": None, "error": for_a_page(error.message), "refill": refill}
            common["unsaved"], status = sent.unsaved(), status_of(error)
        html = _TEMPLATES.get_template(f"{template}.html").render(common | values)
        return HTMLResponse(with_prefixed_links(self.request, html), status)


def redirect(path: str, done: str, **query: str) -> Response:
    path, _, had = path.partition("?")
    kept = {k: v for k, v in parse_qsl(had) if k not in ("done", "change")} | query | {"done": done}
    return RedirectResponse(f"{path}?{urlencode({k: v for k, v in kept.items() if v})}", 303)


def status_of(error: CarnetError) -> int:
    return _STATUSES.get(error.code, 400)


def page(path: str, method: str = "GET", routes: list[Route] = ROUTES) -> Callable[[Page], Page]:
    """Register a page that needs a signed-in person and, for a POST, the form's CSRF token."""

    def register(function: Page) -> Page:
        routes.append(Route(path, _endpoint(function), methods=[method]))
        _pages.append((routes[-1], function))
        return function

    return register


def no_such_page(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    asked = PageRequest(request, request.query_params)
    return asked.show("missing", error.status_code, is_unknown=error.status_code == 404)


def _endpoint(function: Page) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        asked = await PageRequest.of(request)
        is_post = request.method == "POST"
        # A form left open across a restart is refused, so show its text for copying.
        unsaved = asked.unsaved() if is_post else ""
        if not asked.guest:
            return asked.show("sign_in", 401, refused=False, unsaved=unsaved)
        if is_post and not matches_key(asked.given.get("csrf"), asked.guest.form_key):
            message = (
                "That form is from another site or an earlier run. Go back and reload the page."
            )
            return asked.show("error", 403, error=message, unsaved=unsaved)
        act: Callable[[], Awaitable[Response]] = partial(
            run_in_threadpool, partial(function, asked)
        )
        try:
            if is_post and asked["once"]:
                return await once(asked.address.encode() + await request.body(), act)
            return await act()
        except CarnetError as error:
            again = await run_in_threadpool(_page_of_form, asked, error) if is_post else None
            message = for_a_page(error.message)
            return again or asked.show("error", status_of(error), error=message, unsaved=unsaved)

    return endpoint


def _page_of_form(sent: PageRequest, error: CarnetError) -> Response | None:
    """Show the page that a refused form was on, with the error, or return None if that is gone."""
    with suppress(CarnetError, ValueError):
        origin = urlsplit(sent.request.headers.get("referer", ""))
        path = unquote(split_prefix(origin.path)[1])
        address = {"method": "GET", "path": path, "query_string": origin.query.encode()}
        scope = {**sent.request.scope, **address, "path_params": {}}
        for route, function in reversed(_pages):
            match, found = route.matches(scope)
            if match is Match.FULL and route in sent.request.app.routes:
                request = Request(scope | dict(found))
                return function(PageRequest(request, request.query_params, (sent, error)))
    return None
