"""How messages reach an MCP server. The SDK's own ways put no bound on what comes back."""

import asyncio
import queue
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import types
from mcp.client.oauth import OAuthError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from carnet.domain.upstream import Target
from carnet.features.broker.answers import MAX_ANSWER_BYTES
from carnet.features.broker.process import CHUNK_BYTES, Process
from carnet.features.outbound import async_client_for
from carnet.storage.leases import Lease

Streams = tuple[Any, Any]

# Between one call and the next, answers and notifications together.
_MOST_BYTES = 4 * MAX_ANSWER_BYTES
_MOST_MESSAGES = 20_000
_SHOWN_ERROR_CHARS = 400


class Refused(OAuthError):
    """HTTP 401 or 403. The SDK hands an error of this family to the call that caused it."""


class Transport:
    def __init__(self) -> None:
        self.has_flooded = self.has_ended = False
        self._bytes = self._messages = 0

    def begin_call(self) -> None:
        self._bytes = self._messages = 0

    def last_words(self) -> str:
        """Ask once it is stopped."""
        return ""

    def stop(self) -> None:
        self.has_ended = True

    def _allows(self, data: bytes) -> bool:
        self._bytes, self._messages = self._bytes + len(data), self._messages + data.count(b"\n")
        self.has_flooded |= self._bytes > _MOST_BYTES or self._messages > _MOST_MESSAGES
        return not self.has_flooded


class Pipes(Transport):
    """In threads, which leave the event loop's handling of child processes alone."""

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
                    # Many servers print a greeting.
                    with suppress(ValueError):
                        parsed = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                        yield SessionMessage(parsed)
                pending += rest
                self.has_flooded |= len(pending) > MAX_ANSWER_BYTES


class Http(Transport):
    def __init__(self, target: Target, secrets: Mapping[str, str]) -> None:
        super().__init__()
        self.token = ""
        """OAuth's, which changes while a session lasts."""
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
        # Unasked for, and a small one may unpack to any size.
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
