"""What every page has: a signed-in person, their form, and a template to answer with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import jinja2
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from carnet.api import Carnet
from carnet.errors import CarnetError
from carnet.model.dates import now
from carnet.model.memory import time_of
from carnet.model.secrets import find_secret
from carnet.model.text import clip, printable
from carnet.project.caller import Caller
from carnet.replies import counted, where
from carnet.web.access import Keys, cookie_name, is_key
from carnet.web.markup import difference, markdown

T = TypeVar("T")
Page = Callable[["Visit"], Response]

ROUTES: list[Route] = []

# A link can ask only for one of these, so it cannot put words in Carnet's mouth.
_OUTCOMES = (
    *("approved", "rejected", "confirmed", "edited", "unchanged", "moved", "pending"),
    *("forgotten", "restored", "closed", "revoked", "saved", "removed", "synced"),
)
_STATUSES = {"not_found": 404, "changed": 409, "policy": 403, "too_large": 413}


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
_TEMPLATES.filters.update(markdown=markdown, ago=_ago, where=where, clip=clip, counted=counted)
_TEMPLATES.filters.update(segment=lambda text: quote(text, safe=""), number="{:,}".format)
_TEMPLATES.globals.update(difference=difference)


@dataclass(frozen=True)
class Visit:
    request: Request
    memory: Carnet
    keys: Keys
    given: QueryParams
    """The form, or the query of a GET."""

    def __getitem__(self, name: str) -> str:
        return str(self.request.path_params.get(name) or self.given.get(name, "")).replace(
            "\r\n", "\n"
        )

    def at(self, project: str | None) -> Carnet:
        return self.memory._for(self.memory._actor, None, project)

    def run(self, work: Callable[[Caller], T]) -> T:
        return self.memory._run(work)

    def show(self, template: str, status: int = 200, /, **values: Any) -> Response:
        done = self.request.query_params.get("done")
        common = {
            "csrf": self.keys.form if self.is_signed_in else "",
            "here": self.request.url.path,
            "done": done if done in _OUTCOMES else None,
            "error": None,
            "unsaved": "",
        }
        return HTMLResponse(
            _TEMPLATES.get_template(f"{template}.html").render(common | values), status
        )

    @property
    def is_signed_in(self) -> bool:
        return is_key(self.request.cookies.get(cookie_name(self.request)), self.keys.cookie)


def onwards(path: str, done: str, **query: str) -> Response:
    return RedirectResponse(
        f"{path}?{urlencode({k: v for k, v in query.items() if v} | {'done': done})}", 303
    )


def status_of(error: CarnetError) -> int:
    return _STATUSES.get(error.code, 400)


def page(path: str, method: str = "GET") -> Callable[[Page], Page]:
    """Register a page. It is reached only by a signed-in person, and a POST only from a form."""

    def register(function: Page) -> Page:
        ROUTES.append(Route(path, _endpoint(function), methods=[method]))
        return function

    return register


def _endpoint(function: Page) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        is_post = request.method == "POST"
        given = QueryParams(await request.body()) if is_post else request.query_params
        visit = Visit(request, request.app.state.memory, request.app.state.keys, given)
        if not is_post and "token" in given:
            return _sign_in(visit)
        # A page left open across a restart is refused, but what was typed into it is not lost.
        unsaved = "" if not is_post or find_secret(visit["text"]) else visit["text"]
        if not visit.is_signed_in:
            return visit.show("sign_in", 401, refused=False, unsaved=unsaved)
        if is_post and not is_key(given.get("csrf"), visit.keys.form):
            message = (
                "That form is from another site or an earlier run. Go back and reload the page."
            )
            return visit.show("error", 403, error=message, unsaved=unsaved)
        try:
            return await run_in_threadpool(function, visit)
        except CarnetError as error:
            return visit.show("error", status_of(error), error=error.message)

    return endpoint


def _sign_in(visit: Visit) -> Response:
    if not is_key(visit["token"].rpartition("token=")[2].strip(), visit.keys.sign_in):
        return visit.show("sign_in", 401, refused=True)
    response = RedirectResponse("/", 303)
    secure = visit.request.url.scheme == "https"
    name = cookie_name(visit.request)
    response.set_cookie(name, visit.keys.cookie, httponly=True, samesite="lax", secure=secure)
    return response
