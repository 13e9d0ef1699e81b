"""The `publish` command."""

import click

from carnet.cli import options
from carnet.cli.command import command
from carnet.model.results import Result
from carnet.runtime.backend import Requester


@command("publish")
@click.argument("ids", nargs=-1)
@click.option("--tag", multiple=True, metavar="TAG", help="Add the memories with this tag.")
@click.option("--client", multiple=True, metavar="NAME", help="Write for this client. Repeatable.")
@click.option("--remove", is_flag=True, help="Take the rules with these ids out of the files.")
@options.dry_run_option
def publish(
    asking: Requester,
    ids: tuple[str, ...],
    tag: tuple[str, ...],
    client: tuple[str, ...],
    remove: bool,
    dry_run: bool,
) -> Result:
    """Write the project's memories into its repository as rule files, for a pull request.

    With no IDS or tag, it adds all that have a trigger or are for every session, unless they are
    personal. With no client, it writes the kinds of file that the repository already uses.
    """
    return asking.publish(ids=ids, tag=tag, client=client, remove=remove, dry_run=dry_run)
