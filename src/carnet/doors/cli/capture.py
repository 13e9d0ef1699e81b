"""The command that proposes memories from past conversations."""

from dataclasses import replace
from functools import partial

import click

from carnet.api import Carnet
from carnet.domain.results import Result
from carnet.doors.cli.command import command


@command("capture")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Say what would be proposed, and store nothing.")
@click.option("--no-model", is_flag=True, help="Send nothing to the configured language model.")
def capture_(memory: Carnet, paths: tuple[str, ...], dry_run: bool, no_model: bool) -> Result:
    """Propose memories from what you said in past conversations, for `carnet review`.

    PATH is a Claude Code or Codex transcript, a ChatGPT conversations.json, a folder of those,
    a text file, or - for standard input.
    """
    from carnet.features.capture.extraction import extractor_for
    from carnet.features.capture.run import capture
    from carnet.features.capture.sources import read_turns

    run = partial(memory._run, dry_run=dry_run)
    model = run(lambda caller: caller.store.config.language_model)
    if no_model or not model:
        return run(lambda caller: capture(caller, read_turns(paths), dry_run=dry_run))
    turns = list(read_turns(paths))
    extractor, notes = extractor_for(model, turns)
    done = run(lambda caller: capture(caller, turns, dry_run=dry_run, extractor=extractor))
    return replace(done, notes=[*notes, *done.notes])
