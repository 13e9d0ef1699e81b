"""The result classes of `carnet project`, and the text that they print."""

from collections.abc import Iterable
from dataclasses import field

from carnet.model.record import record
from carnet.model.results import Result


@record
class ProjectInfo(Result):
    name: str | None
    """The project's name, or None outside any project."""
    folders: list[str] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    modules: dict[str, str] = field(default_factory=dict)
    uses: list[str] = field(default_factory=list)
    off: str | None = None
    """A sentence saying why Carnet is switched off for agents here, or None if it is on."""

    def lines(self) -> Iterable[str]:
        if self.off:
            yield self.off
        if self.name is None:
            yield "No project here: memories are global. Make one with `carnet project set NAME`."
            return
        yield f"Project {self.name}"
        yield from (f"  folder: projects/{folder}" for folder in self.folders)
        yield from (f"  known as: {alias}" for alias in self.aliases)
        yield from (f"  module {name}: {path}" for name, path in self.modules.items())
        yield from (f"  uses: {name}" for name in self.uses)


@record
class ProjectNames(Result):
    names: list[str]

    def lines(self) -> Iterable[str]:
        yield from self.names or ["No projects yet."]
