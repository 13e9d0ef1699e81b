"""`carnet tidy` and `carnet capture`: the curator's commands."""

import json
import sys
from dataclasses import replace
from typing import IO

import click

from carnet.cli import options
from carnet.cli.command import command, confirm_or_abort, wants_json
from carnet.cli.conversations import start_following
from carnet.cli.terminal import progress_bar, show
from carnet.errors import CarnetError
from carnet.model.results import Result, render
from carnet.runtime.backend import Requester

_MOST_ANSWER_BYTES = 1024 * 1024
_CLIENT = "claude-code, codex, or model (the one in config.toml)."


@command("tidy", cls=click.Group, invoke_without_command=True)
@options.dry_run_option
@options.yes_option
@click.option("--with", "client", metavar="CLIENT", help=f"Let this judge the rest: {_CLIENT}")
def tidy(asking: Requester, client: str | None, dry_run: bool, yes: bool) -> Result | None:
    """Merge sure repeats and retire what has expired, after showing the plan.

    With --with, a model writes cards, settles repeats and corrections, retires scraps and keeps
    the lessons of past conversations. Carnet checks its work, and `review` shows the diff.
    """
    if client is not None:
        return _with_client(asking, client, dry_run, yes)
    plan = asking.plan_tidy()
    if dry_run or not plan.steps or not (yes or (sys.stdin.isatty() and not wants_json())):
        return plan
    if not yes:
        show(plan)
        confirm_or_abort("Carry this out?", yes)
    return replace(asking.apply_tidy(steps=plan.steps), waiting=plan.waiting if yes else 0)


def _with_client(asking: Requester, client: str, dry_run: bool, yes: bool) -> Result:
    plan = asking.tidy_forecast(client=client)
    if dry_run:
        return plan
    if plan.waiting_notes or plan.waiting_episodes:
        confirm_or_abort(f"{render(plan)}\nGo on?", yes)
        if yes:
            click.echo(render(plan), err=True)
    with progress_bar() as progress:
        return asking.but(progress=progress).tidy_with(client=client)


assert isinstance(tidy, click.Group)


@command("next", tidy)
def next_(asking: Requester) -> Result:
    """Print a batch of work for any language model, with instructions and the answer's schema."""
    return asking.tidy_next()


@command("apply", tidy)
@click.argument("file", type=click.File("rb"))
def apply(asking: Requester, file: IO[bytes]) -> Result:
    """Check a model's answer to a batch, and carry out what passes. FILE can be -."""
    if len(data := file.read(_MOST_ANSWER_BYTES + 1)) > _MOST_ANSWER_BYTES:
        raise CarnetError("too_large", "An answer has at most 1 MB.")
    try:
        text = data.decode(json.detect_encoding(data))
        # A model often wraps its answer in a fence or a sentence.
        answer = json.JSONDecoder().raw_decode(text, max(text.find("{"), 0))[0]
    except (ValueError, RecursionError) as error:
        raise CarnetError("invalid", f"The answer is not a JSON object: {error}.") from None
    return asking.tidy_apply(answer=answer)


@command("auto", tidy)
@click.argument("client", required=False)
@click.option("--off", is_flag=True, help="Stop.")
@options.yes_option
def auto(asking: Requester, client: str | None, off: bool, yes: bool) -> Result:
    """Let the daemon run `tidy --with CLIENT` for new notes and idle sessions, at most hourly."""
    if bool(client) == off:
        raise click.UsageError(f"Give --off, or a client: {_CLIENT}")
    if client:
        plan = render(asking.tidy_forecast(client=client))
        confirm_or_abort(f"{plan}\nDo so from now on for all that is new, without asking?", yes)
    done = asking.tidy_in_background(client=client)
    if client:
        start_following()
    return done


@command("log", tidy)
@click.argument("run", required=False)
def log(asking: Requester, run: str | None) -> Result:
    """List the curator's runs and what they cost, or show one run's diff."""
    return asking.tidy_log(id=run)


@command("capture")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Say how much it is, and store and send nothing.")
@click.option("--no-model", is_flag=True, help="Send nothing to the configured language model.")
def capture(asking: Requester, paths: tuple[str, ...], dry_run: bool, no_model: bool) -> Result:
    """Archive past conversations for the curator. A configured model drafts their lessons at once.

    PATH is what `conversations add` takes, a text file, or - for standard input.
    """
    with progress_bar() as progress:
        return asking.but(progress=progress).capture(
            paths=paths, dry_run=dry_run, use_model=not no_model
        )
