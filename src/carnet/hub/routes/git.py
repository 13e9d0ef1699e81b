"""Vaults as git remotes, through git's own `http-backend`."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import IO, cast

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from carnet.errors import CarnetError, disk_errors
from carnet.hub import push_check
from carnet.hub.access import Access, VaultAccess
from carnet.hub.accounts import audit
from carnet.hub.attribution import finish_push, note_push
from carnet.hub.replica import Replica, log, masking_storage_errors
from carnet.model.layout import PERSONAL
from carnet.store.config import replace_file
from carnet.store.vault.git import ISOLATION, git_environment
from carnet.web.pages import status_of

_FETCH, _PUSH = "git-upload-pack", "git-receive-pack"
_MOST_AT_ONCE = 8
_STALLED_SECONDS = 60
_HOOK = '#!/bin/sh\nexec {python} -P -m {module} "$CARNET_KIND" "$CARNET_ROOM"\n'


class GitEndpoint:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._hub = replica.hub
        self._hooks = replica.folder / "hooks"
        self._hooks.mkdir(exist_ok=True)
        hook = self._hooks / "pre-receive"
        # Write the hook at every start, outside the repositories, so it always runs this code.
        script = _HOOK.format(python=shlex.quote(sys.executable), module=push_check.__name__)
        replace_file(hook, os.fsencode(script), 0o700)
        # Git skips a hook that it cannot run, and would accept every push unchecked.
        if not os.access(hook, os.X_OK):
            raise CarnetError(
                "config", f"Programs cannot run in {self._hooks}. Use another --cache."
            )
        # Git has its own threads, so that slow transfers delay no other kind of request.
        self._threads = anyio.CapacityLimiter(_MOST_AT_ONCE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with suppress(ClientDisconnect):
            if refusal := await self._answer(request, send):
                await refusal(scope, receive, send)

    async def _answer(self, request: Request, send: Send) -> Response | None:
        access: Access | None = request.state.access
        if not access:
            challenge = {"WWW-Authenticate": 'Basic realm="Carnet"'}
            return PlainTextResponse("Give a token as the password.\n", 401, challenge)
        path = request.path_params.get("service", "info/refs")
        service = path if request.method == "POST" else request.query_params.get("service")
        if service not in (_FETCH, _PUSH):
            return PlainTextResponse("Only git's smart protocol is served.\n", 404)
        name, _, id = request.path_params["vault"].removesuffix(".git").partition(".")
        try:
            if id and id != access.vault(name).id:
                raise CarnetError(
                    "not_found", f"This clone is of an earlier team {name}, which was deleted."
                )
            vault = access.pushable(name) if service == _PUSH else access.vault(name)
            with masking_storage_errors(), tempfile.TemporaryFile(dir=self._replica.folder) as body:
                await self._receive(request, body)
                environment = self._environment(request, vault, path, service)
                answer = _backend(environment, body, self._replica.folder)
                relay = self._push if path == _PUSH else self._fetch
                with closing(answer):
                    await anyio.to_thread.run_sync(
                        relay, access, vault, answer, send, limiter=self._threads
                    )
                await _delivered(send, {"type": "http.response.body"})
        except CarnetError as error:
            return PlainTextResponse(f"{error.message}\n", status_of(error))
        return None

    async def _receive(self, request: Request, body: IO[bytes]) -> None:
        """Save the whole request body first, so that a slow sender never holds the vault's lock."""
        most = self._hub.settings.push_bytes
        too_large = CarnetError("too_large", f"A push can be {most // 2**20:,} MB at most.")
        if int(request.headers.get("content-length") or 0) > most:
            raise too_large
        async for chunk in request.stream():
            if body.write(chunk) and body.tell() > most:
                raise too_large
        body.seek(0)

    def _environment(
        self, request: Request, vault: VaultAccess, path: str, service: str
    ) -> dict[str, str]:
        settings = {
            "core.hooksPath": str(self._hooks),
            "http.receivepack": "true",
            "receive.fsckObjects": "true",
            "receive.maxInputSize": str(self._hub.settings.push_bytes),
        }
        environment = git_environment() | ISOLATION | {"GIT_CONFIG_COUNT": str(len(settings))}
        for n, (key, value) in enumerate(settings.items()):
            environment |= {f"GIT_CONFIG_KEY_{n}": key, f"GIT_CONFIG_VALUE_{n}": value}
        return environment | {
            "GIT_PROJECT_ROOT": str(self._hub.repository(vault.id).git.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": f"/{path}",
            "REQUEST_METHOD": request.method,
            "QUERY_STRING": f"service={service}",
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
            "HTTP_GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "CARNET_KIND": PERSONAL if vault.name == PERSONAL else "team",
            "CARNET_ROOM": str(self._hub.settings.vault_bytes),
            "CARNET_WRITER": "" if vault.role == "owner" else request.state.access.user.id,
        }

    def _fetch(
        self, access: Access, vault: VaultAccess, answer: Iterator[Message], send: Send
    ) -> None:
        tip, has_objects = self._hub.repository(vault.id).tip(), False
        for message in answer:
            # Listing the branches, which every sync begins with, sends no pack.
            has_objects |= b"PACK" in message.get("body", b"")
            if not anyio.from_thread.run(_delivered, send, message):
                break
        if has_objects:
            with _logging_failures():
                self._audit(access, vault, "fetch", tip)

    def _push(
        self, access: Access, vault: VaultAccess, answer: Iterator[Message], send: Send
    ) -> None:
        """Send git's response to a push, holding the vault's lock, and then finish any purge in it.

        The response ends only after that, so the client knows that the purge is done.
        """
        repository = self._hub.repository(vault.id)
        with self._hub.database.locked([vault.id]):
            repository.git.sweep_locks()
            with _logging_failures():
                finish_push(self._hub, vault.id)
            before, is_listening = repository.tip(), True
            if vault.name != PERSONAL:
                note_push(repository, access.user, is_owner=vault.role == "owner")
            for message in answer:
                is_listening = is_listening and anyio.from_thread.run(_delivered, send, message)
            after = repository.tip()
            with _logging_failures():
                finish_push(self._hub, vault.id)
            if after != before:
                with _logging_failures():
                    self._audit(access, vault, "push", after)
            with _logging_failures():
                self._hub.finish_purges(vault.id)
        with _logging_failures():
            self._replica.sweep()

    def _audit(self, access: Access, vault: VaultAccess, action: str, commit: str) -> None:
        with self._hub.database.writing() as connection:
            audit.record(connection, access, vault.id, action, commit[:10])


def routes(endpoint: ASGIApp) -> list[Route]:
    return [
        Route("/git/{vault}/info/refs", endpoint, methods=["GET"]),
        Route("/git/{vault}/{service}", endpoint, methods=["POST"]),
    ]


def _backend(environment: dict[str, str], body: IO[bytes], cwd: Path) -> Generator[Message]:
    """Run `git http-backend`, and yield its response as ASGI messages, except the closing one."""
    with subprocess.Popen(
        ["git", "http-backend"],
        stdin=body,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
        cwd=cwd,
    ) as process:
        output, headers = cast(BufferedReader, process.stdout), {}
        while line := output.readline().strip():
            name, _, value = line.partition(b": ")
            headers[name.lower()] = value
        status = int(headers.pop(b"status", b"200" if headers else b"500")[:3])
        yield {"type": "http.response.start", "status": status, "headers": list(headers.items())}
        while chunk := output.read1(65536):
            yield {"type": "http.response.body", "body": chunk, "more_body": True}


async def _delivered(send: Send, message: Message) -> bool:
    with anyio.move_on_after(_STALLED_SECONDS):
        await send(message)
        return True
    return False


@contextmanager
def _logging_failures() -> Iterator[None]:
    """Log and suppress an error that comes too late to report to the git client.

    The hub's periodic maintenance finishes any purge that the error interrupted.
    """
    try:
        with disk_errors():
            yield
    except CarnetError as error:
        log.error("The work after a git transfer failed. %s", error)
