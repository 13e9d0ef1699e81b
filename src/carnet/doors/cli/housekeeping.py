"""Commands that look after Carnet itself."""

from functools import partial

import click
from click.shell_completion import get_completion_class

from carnet.api import Carnet
from carnet.domain.results import Result
from carnet.doors.cli.command import carnet, command, print_json
from carnet.doors.cli.terminal import progress_bar


@command("reindex")
@click.option("--rebuild", is_flag=True, help="Throw the index away first.")
def reindex(memory: Carnet, rebuild: bool) -> Result:
    """Finish building the index, however long that takes."""
    from carnet.features.doctor import reindex

    with progress_bar() as progress:
        told = partial(progress, "Embedding")
        return memory._session.run(lambda store: reindex(store, rebuild=rebuild, progress=told))


@carnet.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def completion(shell: str, as_json: bool) -> None:
    """Print the script that completes commands, options and ids.

    For example, put `eval "$(carnet completion bash)"` in ~/.bashrc.
    """
    completer = get_completion_class(shell)
    assert completer
    script = completer(carnet, {}, "carnet", "_CARNET_COMPLETE").source()
    if as_json:
        print_json({"script": script})
    else:
        click.echo(script)
