"""The result class of `carnet daemon`, and the text that it prints."""

from collections.abc import Iterable

from carnet.model.record import record
from carnet.model.results import Result


@record
class DaemonStatus(Result):
    running: bool
    pid: int | None = None
    socket: str | None = None

    def lines(self) -> Iterable[str]:
        yield (
            f"The daemon is running, as process {self.pid}."
            if self.running
            else "No daemon is running."
        )
