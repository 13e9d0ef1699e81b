"""One session with an MCP server, through the SDK's client, for callers in any thread."""

import asyncio
import json
import logging
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, Literal, TypeVar

import httpx2
from mcp import types
from mcp.client import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from carnet import __version__
from carnet.domain.text import clip, one_line
from carnet.domain.upstream import Target, Tool
from carnet.errors import CarnetError
from carnet.features.broker.answers import Answer, withdrawn
from carnet.features.broker.mcp_transports import Http, Pipes, Refused
from carnet.features.broker.scrub import scrub_json, scrub_text
from carnet.features.broker.tool_results import answer_of
from carnet.storage.leases import Lease

T = TypeVar("T")

_THREAD = "carnet-upstream"
_PINNED = {"name", "title", "description", "input_schema", "output_schema", "annotations"}
_MOST_TOOLS = 2000
_PARTING_SECONDS = 1.0
_LOOK_SECONDS = 0.25


class Lost(CarnetError):
    """The server has forgotten the session, and so has not carried out the request."""


class Declined(CarnetError):
    """It answered with an error, and is still there."""

    details = ""
    """The error's whole message and its data, scrubbed."""


class Session:
    def __init__(
        self,
        name: str,
        target: Target,
        secrets: Mapping[str, str],
        token: str,
        mode: Literal["legacy", "auto"],
        lease: Lease,
    ) -> None:
        """The lease is released when the session is stopped."""
        self._lease = lease
        self._name, self._seconds, self._secrets = name, target.seconds, list(secrets.values())
        # A header's value may be a scheme and a token.
        self._secrets += [own.split()[-1] for own in self._secrets if target.url and " " in own]
        self._transport = Http(target, secrets) if target.url else Pipes(target, secrets, lease)
        self._listing: tuple[list[Tool], dict[str, Tool]] = ([], {})
        """The latest one, as it came and scrubbed."""
        self._calls: set[object] = set()
        self._is_retired = False
        """A call has hung. It is stopped once the others that are under way have ended."""
        self._opened: Future[Client] = Future()
        self._closed: Future[None] = Future()
        self._loop, self._leave = asyncio.new_event_loop(), asyncio.Event()
        self.sign(token)
        _silence_the_sdk()
        threading.Thread(target=self._run, args=(mode,), name=_THREAD, daemon=True).start()
        try:
            self._client = self._awaited(self._opened, "starting")
        except BaseException:
            self.stop()
            raise

    @property
    def is_alive(self) -> bool:
        return self._is_running and not self._is_retired

    @property
    def _is_running(self) -> bool:
        transport = self._transport
        has_failed = transport.has_ended or transport.has_flooded or self._closed.done()
        return not (has_failed or self._lease.is_revoked)

    def sign(self, token: str) -> None:
        if isinstance(self._transport, Http) and token != self._transport.token:
            self._secrets = [*self._secrets, token]
            self._transport.token = token

    def tools(self) -> dict[str, Tool]:
        """Asked anew each time, because not every server says when its tools change."""
        listed, (known, scrubbed) = self._ask(self._list, "listing its tools"), self._listing
        if listed != known:
            scrubbed = {tool["name"]: tool for tool in scrub_json(listed, *self._secrets)}
            self._listing = listed, scrubbed
        return scrubbed

    def call(self, tool: str, arguments: dict[str, Any]) -> Answer:
        try:
            result = self._ask(lambda: self._client.call_tool(tool, arguments), "the call")
        except Declined as error:
            return Answer("mcp", 500, error.details)
        parts = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        return answer_of(parts, self._secrets)

    def stop(self) -> None:
        self._transport.has_ended = True
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._leave.set)
        self._transport.stop()
        wait([self._closed], 2 * _PARTING_SECONDS)
        self._lease.release()

    def _run(self, mode: Literal["legacy", "auto"]) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve(mode))
        finally:
            self._closed.set_result(None)

    async def _serve(self, mode: Literal["legacy", "auto"]) -> None:
        holding = asyncio.create_task(self._hold(mode))
        leaving = asyncio.create_task(self._leave.wait())
        await asyncio.wait([holding, leaving], return_when=asyncio.FIRST_COMPLETED)
        # A remote server is told that the session is over. What is left is then cancelled.
        await asyncio.wait([holding], timeout=_PARTING_SECONDS * self._opened.done())

    async def _hold(self, mode: Literal["legacy", "auto"]) -> None:
        try:
            async with Client(
                self._transport.streams(),
                mode=mode,
                cache=None,
                validate_tool_results=False,
                client_info=types.Implementation(name="carnet", version=__version__),
            ) as client:
                self._opened.set_result(client)
                await self._leave.wait()
        except Exception as error:  # noqa: BLE001
            if not self._opened.done():
                self._opened.set_exception(error)

    async def _list(self) -> list[Tool]:
        found: list[Tool] = []
        cursor = None
        for _ in range(_MOST_TOOLS):
            page = await self._client.list_tools(cursor=cursor)
            found += [
                tool.model_dump(mode="json", by_alias=True, exclude_none=True, include=_PINNED)
                for tool in page.tools
            ]
            if len(found) > _MOST_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return found
        raise ValueError(f"it has over {_MOST_TOOLS:,} tools")

    def _ask(self, request: Callable[[], Coroutine[Any, Any, T]], doing: str) -> T:
        self._transport.begin_call()
        asked: Future[T] = Future()
        if self._is_running:
            with suppress(RuntimeError):
                asked = asyncio.run_coroutine_threadsafe(request(), self._loop)
        self._calls.add(asked)
        try:
            return self._awaited(asked, doing)
        finally:
            self._calls.discard(asked)
            if self._is_retired and not self._calls:
                self.stop()

    def _awaited(self, future: Future[T], doing: str) -> T:
        deadline, cause = time.monotonic() + self._seconds, None
        both: list[Future[Any]] = [future, self._closed]
        while not wait(both, _LOOK_SECONDS, FIRST_COMPLETED).done:
            if self._transport.has_flooded or self._lease.is_revoked or time.monotonic() > deadline:
                break
        if future.done() and not future.cancelled():
            if not (cause := future.exception()):
                return future.result()
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
        if isinstance(cause, Refused):
            raise cause
        raise self._failure(cause, doing, is_late=time.monotonic() > deadline)

    def _failure(self, cause: BaseException | None, doing: str, *, is_late: bool) -> CarnetError:
        name, transport = self._name, self._transport
        said = clip(one_line(scrub_text(str(cause) or type(cause).__name__, *self._secrets)), 600)
        is_broken = isinstance(cause, ConnectionClosedError | SessionNotFoundError | None)
        if isinstance(cause, MCPError) and not is_broken and not transport.has_flooded:
            words = transport.last_words() if isinstance(transport, Http) else ""
            declined = Declined("upstream", f"{name} answered with an error: {said}{words}")
            details = f"{name} answered with error {cause.error.code}: {cause}{words}"
            if (data := scrub_json(cause.error.data, *self._secrets)) is not None:
                details += f"\n[data] {json.dumps(data, ensure_ascii=False)}"
            declined.details = scrub_text(details, *self._secrets)
            return declined
        self._is_retired = True
        if not (is_late and len(self._calls) > 1):
            self.stop()
        if isinstance(cause, SessionNotFoundError):
            return Lost("upstream", f"{name} keeps forgetting the session.")
        doubt = " The call may have been carried out: check first." * (doing == "the call")
        if self._lease.is_revoked:
            return withdrawn(name, doubt.strip())
        if transport.has_flooded:
            return CarnetError("too_large", f"{name} sent too much, and was stopped.{doubt}")
        if is_late:
            what = f"took over {self._seconds:g} seconds, and was stopped"
        elif isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
            return CarnetError("upstream", f"{name} could not be reached ({said}).")
        else:
            what = "ended" if is_broken else f"failed ({said})"
        during = "" if doubt else f" while {doing}"
        return CarnetError("upstream", f"{name} {what}{during}.{doubt}{transport.last_words()}")


def _is_ours_to_log(record: logging.LogRecord) -> bool:
    return record.threadName != _THREAD


def _silence_the_sdk() -> None:
    """Its records quote what a server sent, which may hold the secret."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("mcp", "client", "asyncio"):
            logging.getLogger(name).addFilter(_is_ours_to_log)
