"""`carnet conversations`: commands for the archive of past conversations."""

import os
from contextlib import suppress
from functools import partial

import click

from carnet.cli import options
from carnet.cli.command import command, command_group, confirm_or_abort, named_project, wants_json
from carnet.cli.terminal import progress_bar
from carnet.errors import CarnetError
from carnet.model.results import Result, render
from carnet.runtime.backend import Requester
from carnet.runtime.daemon import control
from carnet.runtime.daemon.connection import is_wanted
from carnet.system.home_root import home_root

_PAGE = 20

conversations = command_group(
    "conversations", "Keep and read what was said to your agents.", "list"
)


@command("add", conversations)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.dry_run_option
def add(asking: Requester, paths: tuple[str, ...], dry_run: bool) -> Result:
    """Take transcripts into this machine's archive. Doing it again reads only what is new.

    PATH is a transcript of Claude Code, Codex, Gemini, Copilot CLI or Cursor, opencode's database,
    an export of ChatGPT or Claude, or a folder of those. --project gives a project to the
    conversations that have none.
    """
    with progress_bar() as progress:
        added = asking.but(progress=progress).add_conversations(paths=paths, dry_run=dry_run)
    if added.unembedded and not dry_run:
        start_following()
    return added


@command("list", conversations)
@options.all_projects_option
@options.since_option
@options.until_option
@click.option("--limit", type=click.IntRange(min=1), help="So many instead of one page.")
@click.option("--all", "everything", is_flag=True, help="All of them, as --json gives.")
def list_(
    asking: Requester,
    everything: bool,
    limit: int | None,
    all_projects: bool,
    since: str | None,
    until: str | None,
) -> Result:
    """List this project's conversations, the latest first."""
    if everything and limit:
        raise click.UsageError("Give --limit or --all, but not both.")
    is_page = limit is None and not (everything or wants_json())
    return asking.conversations(
        limit=_PAGE if is_page else limit, all_projects=all_projects, since=since, until=until
    )


@command("show", conversations)
@click.argument("id")
def show(asking: Requester, id: str) -> Result:
    """Print a whole conversation. `browse` reads around one passage."""
    return asking.conversation(id=id)


@command("lessons", conversations)
@options.all_projects_option
@click.option("--cursor", help="Where the page before left off.")
def lessons(asking: Requester, all_projects: bool, cursor: str | None) -> Result:
    """List the episodes that the curator has not read, and that no memory was made from."""
    return asking.lessons(cursor=cursor, all_projects=all_projects)


@command("forget", conversations)
@click.argument("ids", metavar="[ID...]", nargs=-1)
@click.option("--older-than", "--before", "before", metavar="SPAN|DATE", help="Such as 90d.")
@click.option("--all", "everything", is_flag=True, help="The whole archive.")
@click.option("--dry-run", is_flag=True, help="Only say how much would be erased.")
@options.yes_option
def forget(
    asking: Requester,
    ids: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    before: str | None,
    everything: bool,
) -> Result:
    """Erase conversations for good: by ID, by --project or by age. They are not taken in again.

    A passage's id erases its turn alone.
    """
    erase = partial(
        asking.forget_conversations,
        ids=ids,
        project=named_project(),
        before=before,
        everything=everything,
    )
    if not ids or dry_run:
        plan = erase(dry_run=True)
        if dry_run:
            return plan
        if plan.ids:
            confirm_or_abort(f"{render(plan)} This cannot be undone. Go on?", yes)
    return erase()


@command("follow", conversations)
@click.option("--off", is_flag=True, help="Stop. What is in the archive stays.")
def follow(asking: Requester, off: bool) -> Result:
    """Take in every agent's sessions as they go, and the past ones that are still there."""
    settings = asking.follow_conversations(on=not off)
    if not off:
        start_following()
    return settings


@command("briefs", conversations)
@click.option("--off", is_flag=True, help="Stop. Agents can still search the archive.")
def briefs(asking: Requester, off: bool) -> Result:
    """Tell an agent, unasked, of the earlier episode that its task or error is plainly about."""
    return asking.brief_conversations(on=not off)


@command("exclude", conversations)
@click.argument("target", metavar="[FOLDER|PROJECT]", required=False)
@click.option("--remove", is_flag=True, help="Take it in, and show it, again.")
def exclude(asking: Requester, target: str | None, remove: bool) -> Result:
    """Keep a folder's or a project's sessions out, and hide them. Alone, show the settings."""
    if target and named_project():
        raise click.UsageError("Give a folder or project, or --project, but not both.")
    if target := target or named_project():
        return asking.exclude_conversations(target=target, remove=remove)
    if remove:
        raise click.UsageError("Give the folder or project to take in again.")
    return asking.following()


def start_following() -> None:
    """Start the daemon, if it is enabled, to archive and embed conversations in the background.

    Without a daemon, `recall` and `reindex` do that work.
    """
    if is_wanted(os.environ):
        with suppress(CarnetError):
            control.start(home_root())
