"""`carnet project`: commands that show and configure projects."""

import click

from carnet.cli import options
from carnet.cli.command import command, command_group, confirm_or_abort
from carnet.model.layout import PERSONAL
from carnet.model.results import Changed, Result, counted
from carnet.runtime.backend import Requester

project = command_group(
    "project", "Show or set up the project that this folder belongs to.", "show"
)


@command("show", project)
def show(asking: Requester) -> Result:
    """Show the project's name, aliases, modules and uses, and whether it is switched off."""
    return asking.project()


@command("list", project)
def list_(asking: Requester) -> Result:
    """List the names of all projects."""
    return asking.projects()


@command("set", project)
@click.argument("name")
def set_(asking: Requester, name: str) -> Result:
    """Name this project, join it to the project NAME, or bind a folder that has no git."""
    return asking.set_project(name=name)


@command("module", project)
@click.argument("name")
@click.argument("path", default=".")
@click.option("--remove", is_flag=True, help="Drop the name. The module's memories stay.")
def module(asking: Requester, name: str, path: str, remove: bool) -> Result:
    """Name a module. PATH is from the repository's top; by default, this folder."""
    if remove and path != ".":
        raise click.UsageError("--remove takes only the module's name.")
    return asking.name_module(name=name, path=None if remove else path)


@command("uses", project)
@click.argument("name")
@click.option("--remove", is_flag=True, help="Stop using it.")
def uses(asking: Requester, name: str, remove: bool) -> Result:
    """Recall the memories of the project NAME here too."""
    return asking.use_project(name=name, remove=remove)


@command("off", project)
def off(asking: Requester) -> Result:
    """Switch Carnet off for agents in this project: nothing is delivered, stored or archived."""
    return asking.switch_project(on=False)


@command("on", project)
def on(asking: Requester) -> Result:
    """Switch Carnet on again for this project."""
    return asking.switch_project(on=True)


@command("forget", project)
@click.option("--vault", metavar="NAME", default=PERSONAL, show_default=True, help="Which vault.")
@options.dry_run_option
@options.yes_option
def forget(asking: Requester, vault: str, dry_run: bool, yes: bool) -> Result:
    """Forget all of this project's memories. `restore` brings them back."""
    plan = asking.forget_project(vault=vault, dry_run=True)
    if dry_run:
        return plan
    if not (ids := plan.ids):
        return Changed(status="forgotten", ids=[], paths=[])
    name = asking.project().name
    confirm_or_abort(f"Forget {counted(len(ids), 'memory', 'memories')} of {name}?", yes)
    return asking.forget(ids=ids)
