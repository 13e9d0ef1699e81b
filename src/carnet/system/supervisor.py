"""The parent of a program that Carnet runs on POSIX, which ends it and all its descendants.

It runs as a script in its own process, so that it still acts when Carnet is killed or suspended.
`SupervisedProcess` sends it one line of JSON over a socket, saying what to run. It answers with a
line when the program starts and another when it exits, and stops at the end of the stream.

On Linux it adopts the program's orphans, so no descendant can escape. Other systems have no such
call, so there it remembers the descendants that it has seen, and finds the rest by an environment
variable that they inherit.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import psutil

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 0.5
_KILLING_SECONDS = 3.0
_MARKER = "CARNET_SUPERVISOR"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36

if sys.platform != "win32":

    class Supervisor:
        def __init__(self, channel: int, launch: dict[str, Any]) -> None:
            self._channel, self._launch = channel, launch
            self._adopts = launch["adopt"] and _prctl(_PR_SET_CHILD_SUBREAPER, 1)
            self._marker = os.urandom(16).hex()
            self._seen: set[psutil.Process] = set()
            self._signals, wakeup = os.pipe()
            os.set_blocking(wakeup, False)
            signal.set_wakeup_fd(wakeup)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                signal.signal(number, lambda *_: None)
            self._program = subprocess.Popen(
                launch["command"],
                env=launch["env"] | ({} if self._adopts else {_MARKER: self._marker}),
                start_new_session=True,
                # On Linux, have the program killed if the supervisor itself is killed.
                preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
            self._group: int | None = self._program.pid

        def watch(self) -> None:
            """Wait until Carnet asks to stop the program or exits, or the lease file is gone."""
            # Let go of the standard streams, or Carnet would not see the program close them.
            for stream in (0, 1, 2):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            _report(self._channel, None)
            lease = self._launch["lease"]
            # A fork of Carnet may hold the socket open, so the parent is checked too.
            while os.getppid() == self._launch["parent"] and (not lease or os.path.exists(lease)):
                ready, _, _ = select.select([self._channel, self._signals], [], [], _POLL_SECONDS)
                if self._channel in ready:
                    return
                if ready and set(os.read(self._signals, 4096)) != {signal.SIGCHLD}:
                    return
                self._reap()
                self._signal_group(0)
                if not self._adopts:
                    self._seen = self._descendants()

        def end(self) -> None:
            self._reap()
            if self._program.returncode is None:
                self._signal_all(signal.SIGTERM)
                deadline = time.monotonic() + _GRACE_SECONDS
                while self._program.returncode is None and time.monotonic() < deadline:
                    time.sleep(0.005)
                    self._reap()
            # Repeat, since a process may fork meanwhile. Give up in the end, because a process
            # started with sudo cannot be killed.
            deadline = time.monotonic() + _KILLING_SECONDS
            while self._signal_all(signal.SIGKILL) and time.monotonic() < deadline:
                time.sleep(0.005)
            self._reap()

        def _reap(self) -> bool:
            """Collect the children that have exited. Returns whether any is left."""
            try:
                while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                    if exited[0] == self._program.pid and self._program.returncode is None:
                        self._program.returncode = os.waitstatus_to_exitcode(exited[1])
                        _report(self._channel, self._program.returncode)
            except ChildProcessError:
                return False
            return True

        def _signal_all(self, number: int) -> bool:
            """Signal all of the program's processes, and return whether any was left."""
            has_children = self._reap()
            if self._adopts and not has_children:
                return False
            try:
                self._seen = self._descendants()
                if not self._adopts:
                    self._seen |= self._marked()
            finally:
                self._signal_group(number)
            import psutil

            for process in self._seen:
                # Skip the group, already signalled: a second SIGTERM often means "exit at once".
                with suppress(psutil.Error, OSError):
                    if os.getpgid(process.pid) != self._group:
                        process.send_signal(number)
            return has_children or bool(self._seen)

        def _signal_group(self, number: int) -> None:
            try:
                if self._group:
                    os.killpg(self._group, number)
            except OSError:
                # Forget an empty group, since its id may be reused.
                self._group = None

        def _descendants(self) -> "set[psutil.Process]":
            # Imported late: a command that leaves nothing behind need not wait for it.
            import psutil

            found: set[psutil.Process] = set()
            for root in (psutil.Process(), *self._seen):
                with suppress(psutil.Error):
                    if root not in found and root.is_running() and root.status() != "zombie":
                        found |= {root, *root.children(recursive=True)}
            return found - {psutil.Process()}

        def _marked(self) -> "set[psutil.Process]":
            import psutil

            return {
                process
                for process in psutil.process_iter(["environ"])
                if (process.info["environ"] or {}).get(_MARKER) == self._marker
            }

    def _prctl(option: int, value: int) -> bool:
        if sys.platform != "linux":
            return False
        import ctypes

        arguments = map(ctypes.c_ulong, (value, 0, 0, 0))
        return bool(ctypes.CDLL(None).prctl(option, *arguments) == 0)

    def _report(channel: int, value: object) -> None:
        with suppress(OSError):
            os.write(channel, f"{json.dumps(value)}\n".encode())

    def main(channel: int) -> None:
        with open(channel, "rb", closefd=False) as stream:
            launch = json.loads(stream.readline())
        sys.path.append(launch["libraries"])
        try:
            supervisor = Supervisor(channel, launch)
        except OSError as error:
            _report(channel, [error.errno, error.strerror, error.filename])
            return
        try:
            supervisor.watch()
        finally:
            supervisor.end()

    if __name__ == "__main__":
        main(int(sys.argv[1]))
