"""The result class of `carnet daemon`, and the text that it prints."""

from collections.abc import Iterable

from carnet.model.record import record
from carnet.model.results import Result


@record
class DaemonStatus(Result):
    running: bool
    pid: int | None = None
    socket: str | None = None
    stopped: bool = False
    """Whether this command has just stopped one."""

    def lines(self) -> Iterable[str]:
        if self.running:
            yield f"The daemon is running, as process {self.pid}."
        else:
            yield "Stopped the daemon." if self.stopped else "No daemon is running."
