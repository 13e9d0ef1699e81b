"""The command that asks the vault agent."""

import click

from carnet.api import Carnet
from carnet.domain.results import Result
from carnet.doors.cli.command import command


@command("query")
@click.argument("request", nargs=-1, required=True)
def query(memory: Carnet, request: tuple[str, ...]) -> Result:
    """Get an answer that cites memories, or a plan of `invoke` calls. It never acts."""
    return memory.query(" ".join(request))
