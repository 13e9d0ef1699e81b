"""Running a command-line tool or MCP server in a minimal environment, leaving no process behind."""

import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from carnet.broker.responses import MAX_RESPONSE_BYTES, Response, revoked_error, scrub
from carnet.errors import CarnetError
from carnet.model.actions import Action, spelled
from carnet.model.capability import Target
from carnet.store.programs import Lease
from carnet.system import HOME_VARIABLE
from carnet.system.environment import variables
from carnet.system.process_groups import SupervisedProcess
from carnet.system.processes import would_be_interpreted

CHUNK_BYTES = 65536

ALWAYS_PASSED = (
    *("HOME", "LOGNAME", "USER", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"),
    *("SYSTEMROOT", "APPDATA", "LOCALAPPDATA", "USERPROFILE", "TEMP", "PATHEXT", "COMSPEC"),
)
_GRACE_SECONDS = 0.5
_KEPT_ERROR_BYTES = 256 * 1024
# Dropped from the start of truncated error output: longer than any encoded secret cut in two.
_TRUNCATION_MARGIN_BYTES = 128 * 1024

_POLL_SECONDS = 0.1
# How long to wait for output held open by an unstoppable process, such as one that sudo started.
_DRAINING_SECONDS = 1.0
_SHOWN_ERROR_CHARS = 400


class Process:
    """A running command-line tool or MCP server, whose stderr is collected for error messages."""

    def __init__(
        self,
        target: Target,
        arguments: Sequence[str],
        secrets: Mapping[str, str],
        folder: str | Path | None,
        lease: Lease | None = None,
    ) -> None:
        """Start the program. `secrets` maps names in the secret store to their values."""
        self._secrets = list(secrets.values())
        own = target.variables | {variable: secrets[n] for variable, n in target.secrets.items()}
        current = [*ALWAYS_PASSED, *target.inherited]
        environment = {name: variables()[name] for name in current if name in variables()}
        environment |= {name: v for name, v in target.inherited.items() if v is not None}
        environment |= {"PATH": target.search_path, "NO_COLOR": "1", "TERM": "dumb"} | own
        # Expand ${NAME} only in the user's command: a caller's argument must not pull in a secret.
        words = [re.sub(r"\$\{(\w+)\}", lambda m: own.get(m[1], m[0]), w) for w in target.command]
        if any(would_be_interpreted(words[0], argument) for argument in arguments):
            raise CarnetError(
                "invalid",
                'It is a batch file, so no value may hold a line break or any of "%!^&|<>().',
            )
        try:
            self._child = SupervisedProcess(
                [*words, *arguments],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=target.folder or folder or environment.get(HOME_VARIABLE),
                env=environment,
                lease=str(lease.file) if lease else "",
            )
        except OSError as error:
            said = f"{error.filename or target.command[0]}: {error.strerror}"
            raise CarnetError("upstream", f"It could not be started ({said}).") from None
        assert self._child.stdin
        assert self._child.stdout
        self._input, self.output = self._child.stdin, self._child.stdout
        self._stopping = threading.Lock()
        self._is_stopped = False
        self._errors, self._is_cut = bytearray(), False
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def write(self, data: bytes) -> None:
        """Write to standard input. Errors are ignored: the output or exit code will show why."""
        with suppress(OSError, ValueError):
            rest = memoryview(data)
            while rest:
                rest = rest[self._input.write(rest) :]

    def close_input(self) -> None:
        with suppress(OSError):
            self._input.close()

    def exit_code(self, seconds: float = 0) -> int | None:
        return self._child.exit_code(seconds)

    def errors(self) -> str:
        """The end of the program's standard error, without secrets. Call this after `stop`."""
        data = scrub(bytes(self._errors), *self._secrets)
        kept = b"[...]" + data[_TRUNCATION_MARGIN_BYTES:] if self._is_cut else data
        return kept.decode(errors="replace").strip()

    def stop(self, *, gently: bool = False) -> None:
        with self._stopping:
            if self._is_stopped:
                return
            self._is_stopped = True
            self.close_input()
            self.exit_code(_GRACE_SECONDS * gently)
            self._child.stop()
            self._listener.join(_GRACE_SECONDS)

    def _listen(self) -> None:
        assert self._child.stderr
        with self._child.stderr as stream:
            while chunk := stream.read(CHUNK_BYTES):
                self._errors += chunk
                if len(self._errors) > _KEPT_ERROR_BYTES:
                    self._is_cut = True
                    del self._errors[:-_KEPT_ERROR_BYTES]


def input_of(action: Action, values: Mapping[str, Any]) -> bytes:
    """The bytes to send to a program's standard input: the values of its `input` parameters."""
    given = (n for n, p in action.parameters.items() if p.place == "input" and n in values)
    return "".join(spelled(name, values[name]) for name in given).encode(errors="replace")


def run(
    program: Target,
    arguments: list[str],
    given: bytes,
    folder: Path | None,
    secrets: Mapping[str, str],
    lease: Lease,
) -> Response:
    """Run a program with `given` on its stdin, and return its output with the secrets removed.

    The program is stopped if it times out, writes too much, or has its `lease` (its permission to
    run) revoked.
    """
    process, output = Process(program, arguments, secrets, folder, lease), bytearray()

    def write() -> None:
        process.write(given)
        process.close_input()

    def read() -> None:
        with process.output as stream:
            while len(output) <= MAX_RESPONSE_BYTES and (chunk := stream.read(CHUNK_BYTES)):
                output.extend(chunk)
        if len(output) > MAX_RESPONSE_BYTES:
            process.stop()

    reader = threading.Thread(target=read, daemon=True)
    try:
        threading.Thread(target=write, daemon=True).start()
        reader.start()
        code, deadline = None, time.monotonic() + program.seconds
        while code is None and not lease.is_revoked and (left := deadline - time.monotonic()) > 0:
            code = process.exit_code(min(left, _POLL_SECONDS))
        was_revoked = lease.is_revoked
    finally:
        process.stop()
    reader.join(_DRAINING_SECONDS)
    errors, doubt = process.errors(), "It may have done a part of its work: check first."
    if len(output) > MAX_RESPONSE_BYTES:
        raise CarnetError("too_large", f"It wrote over 10 MB, and was stopped. {doubt}")
    if was_revoked:
        raise revoked_error("It", doubt)
    if code is None:
        said = f" It last said: {errors[-_SHOWN_ERROR_CHARS:]}" if errors else ""
        took = f"It took over {program.seconds:g} seconds, and was stopped."
        raise CarnetError("upstream", f"{took} {doubt}{said}")
    data, status = scrub(bytes(output), *secrets.values()), 500 if code else 200
    is_binary = b"\0" in data
    text = "" if is_binary else data.decode(errors="replace").removesuffix("\n")
    # On failure, put stderr first, so that the summary of a long response shows the reason.
    parts = [text, errors and f"[standard error] {errors}"][:: -1 if code else 1]
    # Output that is not UTF-8 is shown as far as possible, and its raw bytes are attached.
    is_lossy = is_binary or data.decode(errors="replace").encode() != data
    attachments = [(data, "application/octet-stream")] * is_lossy
    body = "\n".join(filter(None, parts))
    return Response("command", status, body, exit_code=code, attachments=attachments)
