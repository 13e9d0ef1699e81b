"""Starting a program with nothing of the caller's environment, and leaving nothing of it behind."""

import re
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from carnet.domain.upstream import Target
from carnet.errors import CarnetError
from carnet.features.broker.scrub import scrub
from carnet.storage.environment import variables
from carnet.storage.leases import Lease
from carnet.system import HOME_VARIABLE
from carnet.system.process_groups import SupervisedProcess
from carnet.system.processes import would_be_interpreted

CHUNK_BYTES = 65536

ALWAYS_PASSED = (
    *("HOME", "LOGNAME", "USER", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"),
    *("SYSTEMROOT", "APPDATA", "LOCALAPPDATA", "USERPROFILE", "TEMP", "PATHEXT", "COMSPEC"),
)
_GRACE_SECONDS = 0.5
_KEPT_ERROR_BYTES = 256 * 1024
# Longer than any spelling of a secret that the cut may have parted.
_DOUBTFUL_BYTES = 128 * 1024


class Process:
    def __init__(
        self,
        target: Target,
        arguments: Sequence[str],
        secrets: Mapping[str, str],
        folder: str | Path | None,
        lease: Lease | None = None,
    ) -> None:
        """`secrets` are by their names in the secret store."""
        self._secrets = list(secrets.values())
        own = target.variables | {variable: secrets[n] for variable, n in target.secrets.items()}
        current = [*ALWAYS_PASSED, *target.inherited]
        environment = {name: variables()[name] for name in current if name in variables()}
        environment |= {name: v for name, v in target.inherited.items() if v is not None}
        environment |= {"PATH": target.search_path, "NO_COLOR": "1", "TERM": "dumb"} | own
        # Only in the words that the person gave: a caller's value must not draw a secret in.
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
        """A program that has stopped reading tells the rest by its output or its exit."""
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
        """The end of what it wrote to standard error, scrubbed. Ask once it is stopped."""
        data = scrub(bytes(self._errors), *self._secrets)
        kept = b"[...]" + data[_DOUBTFUL_BYTES:] if self._is_cut else data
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
