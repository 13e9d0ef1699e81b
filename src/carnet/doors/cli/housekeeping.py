"""Commands that look after Carnet itself."""

import click
from click.shell_completion import get_completion_class

from carnet.domain.results import Result
from carnet.doors.cli.command import carnet, command, family, print_json, refuse_project
from carnet.doors.cli.terminal import progress_bar
from carnet.runtime.backend import Requester
from carnet.runtime.daemon import control
from carnet.storage.home_root import home_root


@command("reindex")
@click.option("--rebuild", is_flag=True, help="Throw the index away first.")
def reindex(asking: Requester, rebuild: bool) -> Result:
    """Finish building the index, however long that takes."""
    with progress_bar() as progress:
        return asking.but(progress=progress).call("reindex", rebuild=rebuild)


@command("embedding")
@click.argument("name", metavar="[MODEL]", required=False)
def embedding(asking: Requester, name: str | None) -> Result:
    """Show the embedding model, or download another and embed everything with it.

    MODEL is multilingual, small, default, none, a Hugging Face id or a folder.
    """
    with progress_bar() as progress:
        return asking.but(progress=progress).call("choose_embedder", name=name)


daemon = family(
    "daemon", "Start, stop or ask after the process that answers hooks and agents.", "status"
)


@command("status", daemon)
def status(_: Requester) -> Result:
    """Say whether the daemon is running."""
    return control.status(home_root())


@command("start", daemon)
def start(_: Requester) -> Result:
    """Start it, as an agent's hook or server would. Commands use it while it runs."""
    return control.start(home_root())


@command("stop", daemon)
def stop(_: Requester) -> Result:
    """Stop it, once it has committed what was saved. Connected agents start another."""
    return control.stop(home_root())


@carnet.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def completion(shell: str, as_json: bool) -> None:
    """Print the script that completes commands, options and ids.

    For example, put `eval "$(carnet completion bash)"` in ~/.bashrc.
    """
    refuse_project(None)
    completer = get_completion_class(shell)
    assert completer
    script = completer(carnet, {}, "carnet", "_CARNET_COMPLETE").source()
    if as_json:
        print_json({"script": script})
    else:
        click.echo(script)
