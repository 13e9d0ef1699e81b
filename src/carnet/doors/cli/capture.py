"""The command that proposes memories from past conversations."""

import click

from carnet.domain.results import Result
from carnet.doors.cli.command import command
from carnet.runtime.backend import Requester


@command("capture")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Say what would be proposed, and store nothing.")
@click.option("--no-model", is_flag=True, help="Send nothing to the configured language model.")
def capture_(asking: Requester, paths: tuple[str, ...], dry_run: bool, no_model: bool) -> Result:
    """Propose memories from what you said in past conversations, for `carnet review`.

    PATH is a Claude Code or Codex transcript, a ChatGPT conversations.json, a folder of those,
    a text file, or - for standard input.
    """
    return asking.call("capture", paths=paths, dry_run=dry_run, use_model=not no_model)
