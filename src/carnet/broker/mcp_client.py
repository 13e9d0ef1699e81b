"""Calling an upstream MCP server: size-limited transports, sessions, and approval checks."""

import asyncio
import json
import logging
import queue
import re
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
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
from carnet.broker.approvals import changed_tool_error, unapproved_error
from carnet.broker.oauth import access_token
from carnet.broker.process import CHUNK_BYTES, Process
from carnet.broker.refusals import (
    RetryBudget,
    advice_on_scopes,
    advice_to_wait,
    missing_scopes,
    requested_wait,
)
from carnet.broker.responses import (
    MAX_RESPONSE_BYTES,
    Response,
    from_tool_result,
    revoked_error,
    scrub_json,
    scrub_text,
)
from carnet.broker.secret_store import Credentials
from carnet.errors import CarnetError, disk_errors
from carnet.model.capability import Target, Tool, Upstream
from carnet.store.programs import Lease, Programs, RunningServers
from carnet.system.http import async_client_for, client_for, run_with_deadline
from carnet.text.plain import clip, digest, one_line

Streams = tuple[Any, Any]

# Limits on what a server sends from one call to the next, answers and notifications together.
_MAX_BYTES = 4 * MAX_RESPONSE_BYTES
_MAX_MESSAGES = 20_000
_SHOWN_ERROR_CHARS = 400

T = TypeVar("T")

_THREAD = "carnet-upstream"
_APPROVED_TOOL_FIELDS = {
    "name",
    "title",
    "description",
    "input_schema",
    "output_schema",
    "annotations",
}
_MAX_TOOLS = 2000
_SHUTDOWN_SECONDS = 1.0
_POLL_SECONDS = 0.25
_PROBE_SECONDS = 5.0
_PROBE_BYTES = 4096


class Refused(OAuthError):
    """An MCP server answered with HTTP 401 or 403, or asked for a wait before a retry.

    It subclasses `OAuthError` because the SDK passes those on to the call that caused them.
    """

    def __init__(self, status: int, wait: float | None, scopes: tuple[str, ...] | None) -> None:
        super().__init__(f"HTTP {status}")
        self.status, self.wait, self.missing_scopes = status, wait, scopes
        self.is_of_tool_call = False
        """Whether the server refused a tool call, as opposed to the handshake or the tool list."""


class Transport:
    """A connection to an MCP server, which limits how much the server may send for each call."""

    def __init__(self) -> None:
        self.is_over_limit = self.has_ended = False
        self._bytes = self._messages = 0

    def begin_call(self) -> None:
        self._bytes = self._messages = 0

    def failure_details(self) -> str:
        """Details of the server's failure, for an error message. Call this after `stop`."""
        return ""

    def stop(self) -> None:
        self.has_ended = True

    def _allows(self, data: bytes) -> bool:
        self._bytes, self._messages = self._bytes + len(data), self._messages + data.count(b"\n")
        self.is_over_limit |= self._bytes > _MAX_BYTES or self._messages > _MAX_MESSAGES
        return not self.is_over_limit


class StdioTransport(Transport):
    """The connection to a local MCP server over its stdin and stdout.

    It uses threads, to stay out of asyncio's child process handling.
    """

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
                self._exit_code = None if self.is_over_limit else self._process.exit_code(0.5)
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

    def failure_details(self) -> str:
        errors = self._process.errors()[-_SHOWN_ERROR_CHARS:]
        code = "" if self._exit_code is None else f" Its exit code was {self._exit_code}."
        return code + (f" It last said: {errors}" if errors else "")

    def stop(self) -> None:
        super().stop()
        self._outgoing.put(b"")
        self._process.stop(gently=not self.is_over_limit)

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
                self.is_over_limit |= len(pending) > MAX_RESPONSE_BYTES


class HttpTransport(Transport):
    """The Streamable HTTP connection to a remote MCP server, with secret headers or OAuth token."""

    def __init__(self, target: Target, secrets: Mapping[str, str]) -> None:
        super().__init__()
        self.token = ""
        """The OAuth access token, which can change during a session."""
        self.last_status = 0
        self._url = target.url
        self._secrets = [word for secret in secrets.values() for word in secret.split()[-1:]]
        self._client = async_client_for(
            target.url,
            headers=_headers(target, secrets),
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"request": [self._add_token], "response": [self._check]},
        )

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Streams]:
        async with (
            self._client as client,
            streamable_http_client(
                self._url, http_client=client, max_sse_event_size=2 * MAX_RESPONSE_BYTES
            ) as streams,
        ):
            yield streams

    def failure_details(self) -> str:
        return f" It answered HTTP {self.last_status}." if self.last_status >= 300 else ""

    async def _add_token(self, request: httpx2.Request) -> None:
        if self.token:
            request.headers["Authorization"] = f"Bearer {self.token}"

    async def _check(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.last_status = response.status_code
            wait = requested_wait(response)
            if response.status_code in (401, 403) or wait is not None:
                scopes = missing_scopes(response, *filter(None, [self.token, *self._secrets]))
                raise Refused(response.status_code, wait, scopes)
        # Compression was not requested, and a small body may unpack to any size.
        if response.headers.get("content-encoding", "identity") != "identity":
            raise httpx2.DecodingError("It compressed its answer")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        is_events = "event-stream" in response.headers.get("content-type", "")
        response.stream = _SizeLimitedStream(response.stream, self, is_events)

    def allows(self, chunk: bytes, unfinished: int) -> bool:
        self.is_over_limit |= unfinished > MAX_RESPONSE_BYTES
        # Only a line that opens an event's data counts as a message.
        self._messages += chunk.count(b"data:") - chunk.count(b"\n")
        return self._allows(chunk)


def _headers(target: Target, secrets: Mapping[str, str]) -> httpx2.Headers:
    headers = httpx2.Headers({"User-Agent": "carnet", "Accept-Encoding": "identity"}, "utf-8")
    headers.update(target.variables)
    for header, name in target.secrets.items():
        is_bare = header.lower() == "authorization" and " " not in secrets[name]
        headers[header] = "Bearer " * is_bare + secrets[name]
    return headers


def _is_old_sse_endpoint(target: Target, secrets: Mapping[str, str], token: str) -> bool:
    """Whether a server's URL uses MCP's old SSE transport.

    The test is the specification's own: a GET opens a stream with an `endpoint` event.
    """
    headers = _headers(target, secrets)
    headers["Accept"] = "text/event-stream"
    if token:
        headers["Authorization"] = f"Bearer {token}"

    def probe(deadline: float) -> bool:
        client, start = client_for(target.url), b""
        with client.stream("GET", target.url, headers=headers, timeout=_PROBE_SECONDS) as answer:
            for chunk in answer.iter_raw():
                if re.search(rb"(?m)^event: ?endpoint\s", start := start + chunk):
                    return True
                if len(start) > _PROBE_BYTES or time.monotonic() > deadline:
                    break
        return False

    try:
        return run_with_deadline(_PROBE_SECONDS, probe)
    except (httpx2.HTTPError, TimeoutError):
        return False


class _SizeLimitedStream(httpx2.AsyncByteStream):
    def __init__(
        self, stream: httpx2.AsyncByteStream, transport: HttpTransport, is_events: bool
    ) -> None:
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


class SessionExpired(CarnetError):
    """The MCP server no longer knows the session, and so has not carried out the request."""


class ServerError(CarnetError):
    """The MCP server answered with an error, and is still running."""

    details = ""
    """The error's whole message and its data, with secrets removed."""


class Session:
    """A blocking MCP session. The SDK's async client runs in a thread of its own."""

    def __init__(
        self,
        name: str,
        target: Target,
        secrets: Mapping[str, str],
        token: str,
        mode: Literal["legacy", "auto"],
        lease: Lease,
    ) -> None:
        """Connect to the MCP server. `stop` releases the `lease`, the record of secrets in use."""
        self._lease = lease
        self._name, self._seconds, self._secrets = name, target.seconds, list(secrets.values())
        # A header's value may be a scheme and a token.
        self._secrets += [own.split()[-1] for own in self._secrets if target.url and " " in own]
        self._transport = (
            HttpTransport(target, secrets) if target.url else StdioTransport(target, secrets, lease)
        )
        self._listing: tuple[list[Tool], dict[str, Tool]] = ([], {})
        """The latest list of tools, both as received and with secrets removed."""
        self._calls: set[object] = set()
        self._is_retired = False
        """Whether a call has hung or failed. The session stops once its other calls end."""
        self._opened: Future[Client] = Future()
        self._closed: Future[None] = Future()
        self._loop, self._stop_requested = asyncio.new_event_loop(), asyncio.Event()
        self.set_token(token)
        _silence_the_sdk()
        threading.Thread(target=self._run, args=(mode,), name=_THREAD, daemon=True).start()
        try:
            self._client = self._wait_for(self._opened, "starting")
        except BaseException:
            self.stop()
            raise

    @property
    def is_alive(self) -> bool:
        return self._is_running and not self._is_retired

    @property
    def _is_running(self) -> bool:
        transport = self._transport
        has_failed = transport.has_ended or transport.is_over_limit or self._closed.done()
        return not (has_failed or self._lease.is_revoked)

    def set_token(self, token: str) -> None:
        if isinstance(self._transport, HttpTransport) and token != self._transport.token:
            self._secrets = [*self._secrets, token]
            self._transport.token = token

    def tools(self) -> dict[str, Tool]:
        """List the server's tools, uncached because not every server announces changes."""
        listed, (known, scrubbed) = self._request(self._list, "listing its tools"), self._listing
        if listed != known:
            scrubbed = {tool["name"]: tool for tool in scrub_json(listed, *self._secrets)}
            self._listing = listed, scrubbed
        return scrubbed

    def call(self, tool: str, arguments: dict[str, Any]) -> Response:
        try:
            result = self._request(lambda: self._client.call_tool(tool, arguments), "the call")
        except ServerError as error:
            return Response("mcp", 500, error.details)
        except Refused as error:
            error.is_of_tool_call = True
            raise
        parts = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        return from_tool_result(parts, self._secrets)

    def stop(self) -> None:
        self._transport.has_ended = True
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._stop_requested.set)
        self._transport.stop()
        wait([self._closed], 2 * _SHUTDOWN_SECONDS)
        self._lease.release()

    def _run(self, mode: Literal["legacy", "auto"]) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve(mode))
        finally:
            self._closed.set_result(None)

    async def _serve(self, mode: Literal["legacy", "auto"]) -> None:
        holding = asyncio.create_task(self._keep_open(mode))
        leaving = asyncio.create_task(self._stop_requested.wait())
        await asyncio.wait([holding, leaving], return_when=asyncio.FIRST_COMPLETED)
        # Allow time to tell a remote server that the session is over, then cancel what is left.
        await asyncio.wait([holding], timeout=_SHUTDOWN_SECONDS * self._opened.done())

    async def _keep_open(self, mode: Literal["legacy", "auto"]) -> None:
        try:
            async with Client(
                self._transport.streams(),
                mode=mode,
                cache=None,
                validate_tool_results=False,
                client_info=types.Implementation(name="carnet", version=__version__),
            ) as client:
                self._opened.set_result(client)
                await self._stop_requested.wait()
        except Exception as error:  # noqa: BLE001
            if not self._opened.done():
                self._opened.set_exception(error)

    async def _list(self) -> list[Tool]:
        found: list[Tool] = []
        cursor = None
        for _ in range(_MAX_TOOLS):
            page = await self._client.list_tools(cursor=cursor)
            found += [
                tool.model_dump(
                    mode="json", by_alias=True, exclude_none=True, include=_APPROVED_TOOL_FIELDS
                )
                for tool in page.tools
            ]
            if len(found) > _MAX_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return found
        raise ValueError(f"it has over {_MAX_TOOLS:,} tools")

    def _request(self, request: Callable[[], Coroutine[Any, Any, T]], doing: str) -> T:
        self._transport.begin_call()
        asked: Future[T] = Future()
        if self._is_running:
            with suppress(RuntimeError):
                asked = asyncio.run_coroutine_threadsafe(request(), self._loop)
        self._calls.add(asked)
        try:
            return self._wait_for(asked, doing)
        finally:
            self._calls.discard(asked)
            if self._is_retired and not self._calls:
                self.stop()

    def _wait_for(self, future: Future[T], doing: str) -> T:
        deadline, cause = time.monotonic() + self._seconds, None
        both: list[Future[Any]] = [future, self._closed]
        while not wait(both, _POLL_SECONDS, FIRST_COMPLETED).done:
            if (
                self._transport.is_over_limit
                or self._lease.is_revoked
                or time.monotonic() > deadline
            ):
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
        if isinstance(cause, MCPError) and not is_broken and not transport.is_over_limit:
            words = transport.failure_details() if isinstance(transport, HttpTransport) else ""
            declined = ServerError("upstream", f"{name} answered with an error: {said}{words}")
            details = f"{name} answered with error {cause.error.code}: {cause}{words}"
            if (data := scrub_json(cause.error.data, *self._secrets)) is not None:
                details += f"\n[data] {json.dumps(data, ensure_ascii=False)}"
            declined.details = scrub_text(details, *self._secrets)
            return declined
        self._is_retired = True
        if not (is_late and len(self._calls) > 1):
            self.stop()
        if isinstance(cause, SessionNotFoundError):
            return SessionExpired("upstream", f"{name} has lost the session. Try the call again.")
        doubt = " The call may have been carried out: check first." * (doing == "the call")
        if self._lease.is_revoked:
            return revoked_error(name, doubt.strip())
        if transport.is_over_limit:
            return CarnetError("too_large", f"{name} sent too much, and was stopped.{doubt}")
        if is_late:
            what = f"took over {self._seconds:g} seconds, and was stopped"
        elif isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
            return CarnetError("upstream", f"{name} could not be reached ({said}).")
        else:
            what = "ended" if is_broken else f"failed ({said})"
        during = "" if doubt else f" while {doing}"
        return CarnetError(
            "upstream", f"{name} {what}{during}.{doubt}{transport.failure_details()}"
        )


def _is_from_other_thread(record: logging.LogRecord) -> bool:
    return record.threadName != _THREAD


def _silence_the_sdk() -> None:
    """Drop the SDK's log records from session threads, since they may quote a secret."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("mcp", "client", "asyncio"):
            logging.getLogger(name).addFilter(_is_from_other_thread)


@dataclass(frozen=True)
class UpstreamClient:
    """A client that lists and calls an MCP server's tools as one account, with no open store."""

    upstream: Upstream
    credentials: Credentials
    connection: str
    running: RunningServers

    def tools(self) -> dict[str, Tool]:
        """List the server's tools, and disable the approved ones that have changed."""
        offered = self._with_session(lambda session: session.tools())
        self._disable_changed(offered)
        return offered

    def call(self, tool: str, arguments: dict[str, Any]) -> Response:
        def checked(session: Session) -> Response:
            name, offered = self.upstream.name, session.tools()
            if tool in self._disable_changed(offered):
                raise changed_tool_error(name, tool)
            if tool not in offered:
                raise CarnetError("not_found", f"{name} does not offer {tool} now.")
            # The approval may have been revoked while the tools were being listed.
            self._check_still_approved(tool)
            return session.call(tool, arguments)

        return self._with_session(checked, tool)

    def _check_still_approved(self, tool: str) -> None:
        """Raise if the tool's approval or its server's settings changed since the call began."""
        name, home = self.upstream.name, self.credentials.home
        now = Programs(home).upstreams().get(name)
        is_same = now and now.target == self.upstream.target
        if not (now and is_same and now.tools.get(tool) == self.upstream.tools[tool]):
            raise unapproved_error(name, home.remedy(f"approve {name}"))

    def _disable_changed(self, offered: dict[str, Tool]) -> dict[str, Tool]:
        """Disable and return the approved tools whose definitions differ in the server's list."""
        name, approved = self.upstream.name, self.upstream.tools
        changed = {own: pin for own, pin in approved.items() if offered.get(own, pin) != pin}
        if changed:
            programs = Programs(self.credentials.home)
            with programs.changing():
                # Disable the changed tools, unless the user has approved them again meanwhile.
                if (now := programs.upstreams().get(name)) and now.tools == approved:
                    kept = {own: pin for own, pin in approved.items() if own not in changed}
                    names, earlier = [*now.changed, *changed], now.earlier | changed
                    programs.save(replace(now, tools=kept, changed=names, earlier=earlier))
        return changed

    def _with_session(self, work: Callable[[Session], T], tool: str = "") -> T:
        """Run `work` with an MCP session, retrying only where no side effect can happen twice."""
        token, budget = self._token(), RetryBudget()
        can_reopen = can_refresh = True
        hints = self.upstream.tools.get(tool, {}).get("annotations", {})
        while True:
            try:
                return self._attempt(work, tool, token)
            except SessionExpired:
                if not can_reopen:
                    raise
                can_reopen = False
            except Refused as error:
                may_have_acted = error.is_of_tool_call and not hints.get("readOnlyHint")
                if error.missing_scopes is not None:
                    advice = advice_on_scopes(
                        self.credentials, self.connection, error.missing_scopes
                    )
                    raise CarnetError("needs_secret", advice) from None
                if error.wait is not None:
                    if may_have_acted or not budget.wait(error.wait):
                        name = self.upstream.name
                        advice = advice_to_wait(name, error.wait, may_have_acted=may_have_acted)
                        raise CarnetError("upstream", f"{error}: {advice}") from None
                elif token and error.status == 401 and can_refresh:
                    token, can_refresh = self._token(refused=token), False
                else:
                    raise self._credential_error(error.status) from None

    def _credential_error(self, status: int) -> CarnetError:
        secrets, name = self.credentials.secrets, self.upstream.name
        wrong = secrets[0] if secrets else self.credentials.grant
        command = (
            self.credentials.command_for(wrong, self.connection) if wrong else f"connect {name}"
        )
        remedy = self.credentials.home.remedy(command)
        return CarnetError("needs_secret", f"{name} answered HTTP {status}. The user can {remedy}.")

    def _token(self, refused: str = "") -> str:
        grant = self.credentials.grant
        return access_token(self.credentials, self.connection, refused) if grant else ""

    def _attempt(self, work: Callable[[Session], T], tool: str, token: str) -> T:
        name, target = self.upstream.name, self.upstream.target
        with disk_errors():
            secrets = self.credentials.values(self.connection)

        def session_in(mode: Literal["legacy", "auto"]) -> Session:
            with disk_errors():
                lease = self.credentials.lease(name, self.connection)
            try:
                if tool:
                    self._check_still_approved(tool)
                if grant := self.credentials.grant:
                    self.credentials.value(grant, self.connection)
                # Read the secrets again: from here on, a change to them would revoke the lease.
                current = self.credentials.values(self.connection)
                return Session(name, target, current, token, mode, lease)
            except BaseException:
                lease.release()
                raise

        def start() -> Session:
            try:
                # Most servers still want a handshake, and some exit if a request comes before it.
                with suppress(ServerError):
                    return session_in("legacy")
                return session_in("auto")
            except CarnetError as error:
                is_remote_failure = target.url and error.code == "upstream"
                if not (is_remote_failure and _is_old_sse_endpoint(target, secrets, token)):
                    raise
            raise CarnetError(
                "upstream",
                f"The address of {name} is an endpoint of MCP's old SSE transport, and Carnet "
                "needs Streamable HTTP. Many servers have that at /mcp in place of /sse. Give "
                f"that address to `carnet upstream add {name} --replace`.",
            )

        version = digest(json.dumps([target.digest, secrets, self.connection, bool(token)]))
        with self.running.use(name, version, start, target.idle_seconds) as session:
            session.set_token(token)
            return work(session)
