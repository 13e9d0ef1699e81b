"""A session with an MCP server, over transports that limit how much the server may send."""

import asyncio
import json
import logging
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, TypeVar

import anyio
import httpx2
from mcp import types
from mcp.client import Client
from mcp.client.oauth import OAuthError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage

from carnet import __version__
from carnet.broker.answers import MAX_ANSWER_BYTES, Answer, answer_of, withdrawn
from carnet.broker.process import CHUNK_BYTES, Process
from carnet.broker.scrub import scrub_json, scrub_text
from carnet.errors import CarnetError
from carnet.model.capability import Target, Tool
from carnet.store.programs import Lease
from carnet.system.http import async_client_for
from carnet.text.plain import clip, one_line

Streams = tuple[Any, Any]

# Limits on what a server sends from one call to the next, answers and notifications together.
_MOST_BYTES = 4 * MAX_ANSWER_BYTES
_MOST_MESSAGES = 20_000
_SHOWN_ERROR_CHARS = 400

T = TypeVar("T")

_THREAD = "carnet-upstream"
_PINNED = {"name", "title", "description", "input_schema", "output_schema", "annotations"}
_MOST_TOOLS = 2000
_PARTING_SECONDS = 1.0
_LOOK_SECONDS = 0.25


class Refused(OAuthError):
    """HTTP 401 or 403. The SDK hands an error of this family to the call that caused it."""


class Transport:
    def __init__(self) -> None:
        self.has_flooded = self.has_ended = False
        self._bytes = self._messages = 0

    def begin_call(self) -> None:
        self._bytes = self._messages = 0

    def last_words(self) -> str:
        """Details of the server's failure, for an error message. Call this after `stop`."""
        return ""

    def stop(self) -> None:
        self.has_ended = True

    def _allows(self, data: bytes) -> bool:
        self._bytes, self._messages = self._bytes + len(data), self._messages + data.count(b"\n")
        self.has_flooded |= self._bytes > _MOST_BYTES or self._messages > _MOST_MESSAGES
        return not self.has_flooded


class Pipes(Transport):
    """The stdio transport. It uses threads, to stay out of asyncio's child process handling."""

    def __init__(self, target: Target, secrets: Mapping[str, str], lease: Lease) -> None:
        super().__init__()
        self._process = Process(target, (), secrets, None, lease)
        self._outgoing: queue.Queue[bytes] = queue.Queue()
        self._exit_code: int | None = None

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Streams]:
        arriving, incoming = anyio.create_memory_object_stream[SessionMessage](float("inf"))
        outgoing, leaving = anyio.create_memory_object_stream[SessionMessage](float("inf"))
        loop = asyncio.get_running_loop()

        def deliver(message: SessionMessage | None) -> None:
            with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                arriving.send_nowait(message) if message else arriving.close()

        def read() -> None:
            # The loop is gone once the session is stopped.
            with suppress(RuntimeError):
                for message in self._messages_read():
                    loop.call_soon_threadsafe(deliver, message)
                self._exit_code = None if self.has_flooded else self._process.exit_code(0.5)
                self.has_ended = True
                loop.call_soon_threadsafe(deliver, None)

        def write() -> None:
            while line := self._outgoing.get():
                self._process.write(line)

        async def forward() -> None:
            async for sent in leaving:
                line = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
                self._outgoing.put(f"{line}\n".encode())

        for work in (read, write):
            threading.Thread(target=work, daemon=True).start()
        with arriving, incoming, outgoing, leaving:
            forwarding = asyncio.create_task(forward())
            try:
                yield incoming, outgoing
            finally:
                forwarding.cancel()

    def last_words(self) -> str:
        errors = self._process.errors()[-_SHOWN_ERROR_CHARS:]
        code = "" if self._exit_code is None else f" Its exit code was {self._exit_code}."
        return code + (f" It last said: {errors}" if errors else "")

    def stop(self) -> None:
        super().stop()
        self._outgoing.put(b"")
        self._process.stop(gently=not self.has_flooded)

    def _messages_read(self) -> Iterator[SessionMessage]:
        pending = bytearray()
        with self._process.output as stream:
            while (chunk := stream.read(CHUNK_BYTES)) and self._allows(chunk):
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    line, pending = pending + end, bytearray()
                    # Skip lines that are not JSON-RPC: many servers print a greeting.
                    with suppress(ValueError):
                        parsed = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                        yield SessionMessage(parsed)
                pending += rest
                self.has_flooded |= len(pending) > MAX_ANSWER_BYTES


class Http(Transport):
    def __init__(self, target: Target, secrets: Mapping[str, str]) -> None:
        super().__init__()
        self.token = ""
        """The OAuth access token, which can change during a session."""
        self.last_status = 0
        self._url = target.url
        headers = httpx2.Headers({"User-Agent": "carnet", "Accept-Encoding": "identity"}, "utf-8")
        headers.update(target.variables)
        for header, name in target.secrets.items():
            is_bare = header.lower() == "authorization" and " " not in secrets[name]
            headers[header] = "Bearer " * is_bare + secrets[name]
        self._client = async_client_for(
            target.url,
            headers=headers,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"request": [self._sign], "response": [self._check]},
        )

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Streams]:
        async with (
            self._client as client,
            streamable_http_client(
                self._url, http_client=client, max_sse_event_size=2 * MAX_ANSWER_BYTES
            ) as streams,
        ):
            yield streams

    def last_words(self) -> str:
        return f" It answered HTTP {self.last_status}." if self.last_status >= 300 else ""

    async def _sign(self, request: httpx2.Request) -> None:
        if self.token:
            request.headers["Authorization"] = f"Bearer {self.token}"

    async def _check(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.last_status = response.status_code
            if response.status_code in (401, 403):
                raise Refused(f"HTTP {response.status_code}", reason=str(response.status_code))
        # Compression was not requested, and a small body may unpack to any size.
        if response.headers.get("content-encoding", "identity") != "identity":
            raise httpx2.DecodingError("It compressed its answer")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        is_events = "event-stream" in response.headers.get("content-type", "")
        response.stream = _Bounded(response.stream, self, is_events)

    def allows(self, chunk: bytes, unfinished: int) -> bool:
        self.has_flooded |= unfinished > MAX_ANSWER_BYTES
        # Only a line that opens an event's data counts as a message.
        self._messages += chunk.count(b"data:") - chunk.count(b"\n")
        return self._allows(chunk)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, transport: Http, is_events: bool) -> None:
        self._stream, self._transport, self._is_events = stream, transport, is_events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        unfinished = 0
        async for chunk in self._stream:
            unfinished = 0 if self._is_events and b"\n" in chunk else unfinished + len(chunk)
            if not self._transport.allows(chunk, unfinished):
                raise httpx2.ReadError("It sent too much")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class Lost(CarnetError):
    """The server has forgotten the session, and so has not carried out the request."""


class Declined(CarnetError):
    """The server answered with an error, and is still running."""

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
        """Open the session. Stopping it releases the `lease`."""
        self._lease = lease
        self._name, self._seconds, self._secrets = name, target.seconds, list(secrets.values())
        # A header's value may be a scheme and a token.
        self._secrets += [own.split()[-1] for own in self._secrets if target.url and " " in own]
        self._transport = Http(target, secrets) if target.url else Pipes(target, secrets, lease)
        self._listing: tuple[list[Tool], dict[str, Tool]] = ([], {})
        """The latest list of tools, both as received and with secrets removed."""
        self._calls: set[object] = set()
        self._is_retired = False
        """Whether a call has hung or failed. The session stops once its other calls end."""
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
        """List the server's tools, uncached because not every server announces changes."""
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
        # Allow time to tell a remote server that the session is over, then cancel what is left.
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
    """Drop the SDK's log records from session threads, since they may quote a secret."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("mcp", "client", "asyncio"):
            logging.getLogger(name).addFilter(_is_ours_to_log)
