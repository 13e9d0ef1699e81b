"""The command that proposes memories from past conversations."""

import click

from carnet.api import Carnet
from carnet.cli.command import command
from carnet.results import Result


@command("capture")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Say what would be proposed, and store nothing.")
def capture_(memory: Carnet, paths: tuple[str, ...], dry_run: bool) -> Result:
    """Propose memories from what you said in past conversations, for `carnet review`.

    PATH is a Claude Code or Codex transcript, a ChatGPT conversations.json, a folder of those,
    a text file, or - for standard input.
    """
    from carnet.capture.run import capture

    return memory._run(lambda caller: capture(caller, paths, dry_run=dry_run))
