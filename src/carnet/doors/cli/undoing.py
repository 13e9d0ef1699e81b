"""Commands that take something away, or bring it back."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import click

from carnet.domain.replies import render
from carnet.domain.replies.parts import counted, entry_line
from carnet.domain.results import Browsed, Changed, Result, Undone
from carnet.domain.text import printable
from carnet.doors.cli import options
from carnet.doors.cli.command import agreed, command, named_project, wants_json
from carnet.errors import CarnetError
from carnet.runtime.backend import Requester


def _selecting(function: Callable[..., Result]) -> Callable[..., Result]:
    for option in (
        options.yes_option,
        options.dry_run_option,
        click.option("--deleted", is_flag=True, help="The files whose deletion is held back."),
        click.option("--source", metavar="PATH", help="All from this file, folder or URL."),
        click.option("--tag", help="All with this tag, in every project unless one is named."),
        click.argument("ids", metavar="[ID...]", nargs=-1, shell_complete=options.complete_id),
    ):
        function = option(function)
    return function


@command("forget")
@_selecting
@click.option("--purge", is_flag=True, help="Erase them for good, from history and every machine.")
def forget(
    asking: Requester, ids: tuple[str, ...], purge: bool, yes: bool, dry_run: bool, **which: Any
) -> Result:
    """Stop using memories. `restore` brings them back, unless they were purged."""
    if not purge:
        question = "Delete {} on every machine?" if which["deleted"] else "Forget {}?"
        return _after_showing(asking, "forget", question, ids, which, yes, dry_run)
    asking.origin.require_person("purge; an agent can forget")
    if _names_many(ids, which) or dry_run or named_project():
        plan = asking.get(Changed, "forget", ids=ids, **which, with_forgotten=True, dry_run=True)
        if dry_run:
            return plan
        ids, what = tuple(plan.ids), counted(len(plan.ids), "memory", "memories")
        _show_first(plan)
    else:
        what = ", ".join(ids)
        for id in () if yes or wants_json() else ids:
            with suppress(CarnetError):
                if entry := asking.get(Browsed, "browse", id=id).memory:
                    click.echo(printable(entry_line(entry)), err=True)
    agreed(f"Erase {what} from every machine's files and history, for good?", yes)
    return asking.call("purge", references=ids)


@command("restore")
@_selecting
def restore(
    asking: Requester, ids: tuple[str, ...], yes: bool, dry_run: bool, **which: Any
) -> Result:
    """Bring back memories. `list --state forgotten` and `--state deleted` show them."""
    return _after_showing(asking, "restore", "Restore {}?", ids, which, yes, dry_run)


@command("undo")
@click.argument("change", required=False)
@options.dry_run_option
@options.yes_option
def undo(asking: Requester, change: str | None, dry_run: bool, yes: bool) -> Result:
    """Take back the last change made on this machine, or a CHANGE that `audit` lists.

    Each `undo` goes one further back. An import is one change.
    """
    if dry_run or yes:
        return asking.call("undo", reference=change, dry_run=dry_run)
    plan = asking.get(Undone, "undo", reference=change, dry_run=True)
    _show_first(plan)
    agreed(f"Undo the {plan.action} {plan.change}?", yes)
    return asking.call("undo", reference=plan.change)


@command("history")
@options.id_argument
def history(asking: Requester, id: str) -> Result:
    """Show every wording that a memory has had, even if its file was deleted."""
    return asking.call("history", id=id)


def _after_showing(
    asking: Requester,
    operation: str,
    question: str,
    ids: tuple[str, ...],
    which: dict[str, Any],
    yes: bool,
    dry_run: bool,
) -> Changed:
    change = partial(asking.get, Changed, operation)
    if not _names_many(ids, which) or dry_run:
        return change(ids=ids, **which, dry_run=dry_run)
    plan = change(ids=ids, **which, dry_run=True)
    _show_first(plan)
    names = ("file", "files") if which["deleted"] else ("memory", "memories")
    agreed(question.format(counted(len(plan.ids), *names)), yes)
    # Those that were shown, and not what has come to match since.
    return change(ids=plan.ids, deleted=which["deleted"])


def _names_many(ids: tuple[str, ...], which: dict[str, Any]) -> bool:
    many = which["deleted"] or which["tag"] is not None or which["source"] is not None
    if not (many or ids):
        raise click.UsageError("Give an ID, or --tag, --source or --deleted.")
    return bool(many)


def _show_first(plan: Result) -> None:
    if not wants_json():
        click.echo(render(plan), err=True)
