"""The commands for what agents get unasked: `context`, `check`, `feedback` and `hook`."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from carnet.cli import options
from carnet.cli.command import carnet, command, refuse_project, wants_json
from carnet.cli.terminal import text_or_input
from carnet.delivery.results import Context
from carnet.errors import CarnetError
from carnet.hooks import HOOK_EVENTS
from carnet.memory.requests import Verdict
from carnet.model.results import Result
from carnet.runtime.backend import Requester
from carnet.system.home_root import home_root


@command("context")
@click.option("--file", metavar="PATH", help="What arrives when this file is read.")
@click.option("--edit", metavar="TEXT", help="With this written to the file. With -, read input.")
@click.option("--command", metavar="LINE", help="What arrives at this shell line.")
@click.option("--error", metavar="TEXT", help="What arrives at this failure. With -, read input.")
@click.option("--prompt", metavar="TEXT", help="What arrives at this prompt. With -, read input.")
@click.option("--client", metavar="NAME", help="Leave out what this client loads by itself.")
@click.option("--session", metavar="ID|last", help="Leave out what this session was given.")
@click.option("--why", is_flag=True, help="Say what brought each memory, and what kept others.")
@click.option("--budget", type=int, help="The most tokens. By default, as for a hook.")
@click.option("--write", metavar="FILE", type=click.Path(), help="Keep it in a block of this file.")
def context(
    asking: Requester,
    file: str | None,
    edit: str | None,
    command: str | None,
    error: str | None,
    prompt: str | None,
    client: str | None,
    session: str | None,
    budget: int | None,
    write: str | None,
    why: bool,
) -> Result:
    """Show what an agent is given unasked: as it starts, or at a file, command, error or prompt."""
    if write and {file, edit, command, error, prompt, session} != {None}:
        raise click.UsageError("--write is for the start context alone.")
    if write:
        found = _write(asking, write, budget, client)
    else:
        edit, error, prompt = (text and text_or_input(text) for text in (edit, error, prompt))
        found = asking.context(
            budget=budget,
            file=file,
            edit=edit,
            command=command,
            error=error,
            prompt=prompt,
            client=client,
            session=session,
        )
    if why:
        found.notes.extend(f"{id}: {reason}" for id, reason in found.why.items())
        found.notes.extend(f"{id} is left out: {reason}" for id, reason in found.left_out.items())
    if write and not wants_json():
        return replace(found, text=f"The block in {write} is up to date.")
    return found


def _write(asking: Requester, name: str, budget: int | None, client: str | None) -> Context:
    from carnet.cli.context_block import would_be_committed, write_block

    file = Path(name).expanduser().resolve()
    if file.is_relative_to(Path(home_root()).resolve()):
        raise CarnetError("invalid", "That file is in Carnet's home. Name one such as AGENTS.md.")
    shareable = would_be_committed(file)
    found = asking.context(budget=budget, client=client, shareable=shareable, kept_in=file)
    write_block(file, found.text)
    if shareable:
        found.notes.append(
            "Git would commit this file, so the block has only the project's rules. "
            "A file that git ignores also gets your preferences, global memories and open work."
        )
    return found


@command("check")
@click.argument("revisions", nargs=-1)
@click.option("--staged", is_flag=True, help="Only what is staged, as for a pre-commit hook.")
def check(asking: Requester, revisions: tuple[str, ...], staged: bool) -> Result:
    """List the memories that a diff calls up, and exit with 1 if it writes what one stops.

    REVISIONS are as for `git diff`, such as main...HEAD. By default, all that is not committed.
    """
    return asking.check(revisions=revisions, staged=staged)


@command("feedback")
@options.id_argument
@click.argument("verdict", type=click.Choice(get_args(Verdict), case_sensitive=False))
def feedback(asking: Requester, id: str, verdict: Verdict) -> Result:
    """Say that a memory is wrong, or was beside the point where it last arrived."""
    return asking.feedback(id=id, verdict=verdict)


@carnet.command()
@click.argument("event", type=click.Choice(HOOK_EVENTS))
@click.option("--client", default="claude-code", show_default=True, help="Whose format to speak.")
@click.option("--home", metavar="PATH", help="Carnet's home, for a client that drops CARNET_HOME.")
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
def hook(event: str, client: str, home: str | None) -> None:
    """Answer a coding client's hook. `carnet setup` registers it."""
    from carnet.hooks.relay import run_hook

    refuse_project(None)
    run_hook(event, client, home)
