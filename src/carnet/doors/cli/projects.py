"""`carnet project`."""

from pathlib import Path

import click

from carnet.api import Carnet
from carnet.domain.layout import PERSONAL
from carnet.domain.replies.parts import counted
from carnet.domain.results import Changed, Result
from carnet.doors.cli import options
from carnet.doors.cli.command import agreed, command, family
from carnet.features.lifecycle.forget import of_project
from carnet.features.projects import settings

project = family("project", "Show or set up the project that this folder belongs to.", "show")


@command("show", project)
def show(memory: Carnet) -> Result:
    """Show the project's name, aliases, modules and uses."""
    return memory.project()


@command("set", project)
@click.argument("name")
def set_(memory: Carnet, name: str) -> Result:
    """Name this project, join it to the project NAME, or bind a folder that has no git."""
    return memory._run(lambda caller: settings.set_project(caller, Path.cwd().resolve(), name))


@command("module", project)
@click.argument("name")
@click.argument("path", default=".")
@click.option("--remove", is_flag=True, help="Drop the name. The module's memories stay.")
def module(memory: Carnet, name: str, path: str, remove: bool) -> Result:
    """Name a module. PATH is from the repository's top; by default, this folder."""
    return memory._run(lambda caller: settings.name_module(caller, name, None if remove else path))


@command("uses", project)
@click.argument("name")
@click.option("--remove", is_flag=True, help="Stop using it.")
def uses(memory: Carnet, name: str, remove: bool) -> Result:
    """Recall the memories of the project NAME here too."""
    return memory._run(lambda caller: settings.use_project(caller, name, remove=remove))


@command("forget", project)
@click.option("--vault", metavar="NAME", default=PERSONAL, show_default=True, help="Which vault.")
@options.yes_option
def forget(memory: Carnet, vault: str, yes: bool) -> Result:
    """Forget all of this project's memories. `restore` brings them back."""
    ids = [found.id for found in memory._run(lambda caller: of_project(caller, vault))]
    if not ids:
        return Changed(status="forgotten", ids=[], paths=[])
    agreed(f"Forget {counted(len(ids), 'memory', 'memories')} of {memory.project().name}?", yes)
    return memory.forget(ids)
