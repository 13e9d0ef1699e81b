"""Commands that store, find, change, forget and restore memories."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from carnet.cli import options
from carnet.cli.command import command, confirm_or_abort, named_project, wants_json
from carnet.cli.terminal import text_or_input
from carnet.errors import CarnetError
from carnet.memory.requests import Edit, ListMemories, Recall, Remember, Selection
from carnet.memory.results import first_page
from carnet.model.results import Changed, Result, counted, entry_line, render
from carnet.runtime.backend import Requester
from carnet.text.plain import printable


@command("remember")
@click.argument("text")
@options.of(Remember)
def remember(asking: Requester, text: str, **given: Any) -> Result:
    """Store one memory. With - as TEXT, read it from standard input.

    TEXT can be the id of a stored memory, which then gains the card or the links given.
    """
    return asking.remember(text=text_or_input(text), **given)


@command("recall")
@click.argument("query", nargs=-1, required=True)
@options.of(Recall)
def recall(asking: Requester, query: tuple[str, ...], **given: Any) -> Result:
    """Find the memories that answer a question, or else what was said of it."""
    return asking.recall(query=" ".join(query), **given)


@command("browse")
@click.argument("target", metavar="[FOLDER|ID]", required=False, shell_complete=options.complete_id)
@click.option("--cursor", help="Where the page before left off.")
def browse(asking: Requester, target: str | None, cursor: str | None) -> Result:
    """Walk the tree, read one memory with its history and links, or read around a passage."""
    return asking.browse(id=target, cursor=cursor)


@command("list")
@options.of(ListMemories)
@click.option("--all", "everything", is_flag=True, help="All of them, as --json gives.")
def list_(asking: Requester, everything: bool, limit: int | None, **given: Any) -> Result:
    """List the memories that apply here, newest first."""
    if everything and limit is not None:
        raise click.UsageError("Give --all or --limit, but not both.")
    if everything or limit is not None or wants_json():
        return asking.list(limit=limit, **given)
    return first_page(asking.list(limit=200, **given))


@command("edit")
@options.id_argument
@click.argument("text", required=False)
@options.of(Edit, can_turn_off=True)
def edit(asking: Requester, id: str, text: str | None, **given: Any) -> Result:
    """Change a memory in place. With nothing but an ID, open it in your editor.

    `history` shows its earlier wordings. Repeatable options replace its own values, and ''
    leaves none.
    """
    given = {name: value for name, value in given.items() if value not in (None, ())}
    if text is not None or given:
        return asking.edit(id=id, text=text and text_or_input(text), **given)
    if not (os.isatty(0) or os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        raise click.UsageError("Give the new TEXT, or set EDITOR.")
    from carnet.store.config import Home

    before = asking.editable(id=id)
    after = click.edit(before.memory.text + "\n", extension=".md", require_save=False) or ""
    try:
        return asking.edit(id=id, text=after, seen=before.version)
    except CarnetError as error:
        if not after.strip() or error.code == "secret":
            raise
        home = Home()
        home.save_state("unsaved-edit.md", after)
        kept = f"Your text is in {home.state / 'unsaved-edit.md'}."
        raise CarnetError(error.code, f"{error.message} {kept}") from error


@command("move")
@options.ids_argument
@options.scope_option
@options.module_option
@options.topic_option
@options.vault_option
@options.dry_run_option
def move(
    asking: Requester,
    ids: tuple[str, ...],
    scope: str | None,
    module: str | None,
    topic: str | None,
    vault: str | None,
    dry_run: bool,
) -> Result:
    """Give memories another scope, topic or vault. With only --project, move them there."""
    if named_project() and {scope, module, topic, vault} == {None}:
        scope = "project"
    return asking.move(
        ids=ids, scope=scope, module=module, topic=topic, vault=vault, dry_run=dry_run
    )


_chosen_ids = click.argument("ids", metavar="[ID...]", nargs=-1, shell_complete=options.complete_id)


@command("forget")
@_chosen_ids
@options.of(Selection)
@options.yes_option
@click.option("--purge", is_flag=True, help="Erase them for good, from history and every machine.")
def forget(
    asking: Requester, ids: tuple[str, ...], purge: bool, yes: bool, dry_run: bool, **which: Any
) -> Result:
    """Stop using memories. `restore` brings them back, unless they were purged."""
    if not purge:
        question = "Delete {} on every machine?" if which["deleted"] else "Forget {}?"
        return _after_showing(asking.forget, question, ids, which, yes, dry_run)
    asking.origin.require_person("purge; an agent can forget")
    if _names_many(ids, which) or dry_run or named_project():
        plan = asking.forget(ids=ids, **which, with_forgotten=True, dry_run=True)
        if dry_run:
            return plan
        ids, what = tuple(plan.ids), counted(len(plan.ids), "memory", "memories")
        _show_first(plan)
    else:
        what = ", ".join(ids)
        for id in () if yes or wants_json() else ids:
            with suppress(CarnetError):
                if entry := asking.browse(id=id).memory:
                    click.echo(printable(entry_line(entry)), err=True)
    confirm_or_abort(f"Erase {what} from every machine's files and history, for good?", yes)
    return asking.purge(references=ids)


@command("restore")
@_chosen_ids
@options.of(Selection)
@options.yes_option
def restore(
    asking: Requester, ids: tuple[str, ...], yes: bool, dry_run: bool, **which: Any
) -> Result:
    """Bring back memories. `list --state forgotten` and `--state deleted` show them."""
    return _after_showing(asking.restore, "Restore {}?", ids, which, yes, dry_run)


@command("undo")
@click.argument("change", required=False)
@options.dry_run_option
@options.yes_option
def undo(asking: Requester, change: str | None, dry_run: bool, yes: bool) -> Result:
    """Take back the last change made on this machine, or a CHANGE that `audit` lists.

    Each `undo` goes one further back. An import is one change.
    """
    if dry_run or yes:
        return asking.undo(reference=change, dry_run=dry_run)
    plan = asking.undo(reference=change, dry_run=True)
    _show_first(plan)
    confirm_or_abort(f"Undo the {plan.action} {plan.change}?", yes)
    return asking.undo(reference=plan.change)


@command("history")
@options.id_argument
def history(asking: Requester, id: str) -> Result:
    """Show every wording that a memory has had, even if its file was deleted."""
    return asking.history(id=id)


def _after_showing(
    change: Callable[..., Changed],
    question: str,
    ids: tuple[str, ...],
    which: dict[str, Any],
    yes: bool,
    dry_run: bool,
) -> Changed:
    if not _names_many(ids, which) or dry_run:
        return change(ids=ids, **which, dry_run=dry_run)
    plan = change(ids=ids, **which, dry_run=True)
    _show_first(plan)
    names = ("file", "files") if which["deleted"] else ("memory", "memories")
    confirm_or_abort(question.format(counted(len(plan.ids), *names)), yes)
    # Change the memories that were shown, not whatever has come to match since.
    return change(ids=plan.ids, deleted=which["deleted"])


def _names_many(ids: tuple[str, ...], which: dict[str, Any]) -> bool:
    many = which["deleted"] or which["tag"] is not None or which["source"] is not None
    if not (many or ids):
        raise click.UsageError("Give an ID, or --tag, --source or --deleted.")
    return bool(many)


def _show_first(plan: Result) -> None:
    if not wants_json():
        click.echo(render(plan), err=True)
