"""`carnet project`."""

from pathlib import Path

import click

from carnet.api import Carnet
from carnet.cli.command import command, family
from carnet.project import settings
from carnet.results import Result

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
