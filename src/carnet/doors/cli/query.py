"""The command that asks the vault agent."""

import click

from carnet.domain.results import Result
from carnet.doors.cli.command import command
from carnet.runtime.backend import Requester


@command("query")
@click.argument("request", nargs=-1, required=True)
def query(asking: Requester, request: tuple[str, ...]) -> Result:
    """Get an answer that cites memories, or a plan of `invoke` calls. It never acts."""
    return asking.call("query", request=" ".join(request))
