"""Commands that store, find, change, forget and restore memories."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import click

from carnet.cli import options
from carnet.cli.command import agreed, command, named_project, wants_json
from carnet.cli.terminal import text_or_input
from carnet.errors import CarnetError
from carnet.model.replies import render
from carnet.model.replies.parts import DEFAULT_BUDGET, counted, entry_line, first_page
from carnet.model.results import Browsed, Changed, Listed, Result, Undone
from carnet.runtime.backend import Requester
from carnet.text.plain import printable


@command("remember")
@click.argument("text")
@options.type_option
@options.title_option
@options.scope_option
@options.module_option
@options.vault_option
@click.option("--key", help="Names what this is the value of; it supersedes the earlier value.")
@click.option(
    "--replaces",
    metavar="ID",
    multiple=True,
    shell_complete=options.complete_id,
    help="The memory that this one corrects. A global one is only overridden here, unless "
    "--scope is global.",
)
@click.option(
    "--distinct-from",
    metavar="ID",
    multiple=True,
    shell_complete=options.complete_id,
    help="A memory that looks like this one, and holds too.",
)
@options.topic_option
@click.option("--tag", multiple=True, help="A word to find it by. Repeatable.")
@click.option(
    "--find-by", metavar="WORDS", multiple=True, help="A question it answers. Repeatable."
)
@click.option("--source", multiple=True, help="Where it comes from, such as a URL. Repeatable.")
@click.option("--date", help="When it became true. By default, now.")
@click.option("--stale-after", metavar="DATE|SPAN", help="When to check it again, such as 90d.")
@click.option("--watch", metavar="PATH", multiple=True, help="It is stale once this file changes.")
@click.option("--binding", is_flag=True, help="A shared vault's rule, which overrides all others.")
@click.option("--this-machine", is_flag=True, help="It is true on this machine only.")
@options.path_option
@options.command_option
@click.option("--stop", is_flag=True, help="Stop an agent's first attempt at that command.")
@click.option("--pin", is_flag=True, help="Every session starts with it.")
@click.option("--this-branch", is_flag=True, help="It holds on this branch, until that is merged.")
def remember(asking: Requester, text: str, **given: Any) -> Result:
    """Store one memory. With - as TEXT, read it from standard input.

    With --replaces or --distinct-from, TEXT can be the id of a stored memory.
    """
    return asking.call("remember", text=text_or_input(text), **given)


@command("recall")
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=int, default=10, show_default=True, help="The most results.")
@click.option(
    "--budget", type=int, default=DEFAULT_BUDGET, show_default=True, help="The most tokens."
)
@options.type_option
@options.all_projects_option
@click.option("--clue", metavar="WORDS", help="Which one you mean, after an ambiguous reply.")
@click.option("--history", is_flag=True, help="Superseded memories and earlier wordings too.")
@click.option("--as-of", metavar="DATE", help="What held on that date.")
@click.option("--conversations", is_flag=True, help="Search past conversations instead.")
@options.filter_options
def recall(asking: Requester, query: tuple[str, ...], **given: Any) -> Result:
    """Find the memories that answer a question, or else what was said of it."""
    return asking.call("recall", query=" ".join(query), **given)


@command("browse")
@click.argument("target", metavar="[FOLDER|ID]", required=False, shell_complete=options.complete_id)
@click.option("--cursor", help="Where the page before left off.")
def browse(asking: Requester, target: str | None, cursor: str | None) -> Result:
    """Walk the tree, read one memory with its history and links, or read around a passage."""
    return asking.call("browse", id=target, cursor=cursor)


@command("list")
@options.type_option
@options.all_projects_option
@click.option(
    "--state",
    type=click.Choice(
        ["current", "outdated", "draft", "forgotten", "deleted"], case_sensitive=False
    ),
    default="current",
    show_default=True,
    help="Which memories.",
)
@options.filter_options
@click.option("--vault", metavar="NAME", help="Only those in this vault.")
@click.option("--by", metavar="AUTHOR", help="Only those by this agent or person, such as codex.")
@click.option("--stale", is_flag=True, help="Only those that need checking again.")
@click.option("--limit", type=int, help="So many instead of one page.")
@click.option("--all", "everything", is_flag=True, help="All of them, as --json gives.")
def list_(asking: Requester, everything: bool, limit: int | None, **given: Any) -> Result:
    """List the memories that apply here, newest first."""
    if everything and limit is not None:
        raise click.UsageError("Give --all or --limit, but not both.")
    if everything or limit is not None or wants_json():
        return asking.call("list", limit=limit, **given)
    return first_page(asking.get(Listed, "list", limit=200, **given))


@command("edit")
@options.id_argument
@click.argument("text", required=False)
@options.title_option
@options.type_option
@click.option("--tag", multiple=True, help="Replaces its tags. Repeatable.")
@click.option("--find-by", metavar="WORDS", multiple=True, help="Replaces its own. Repeatable.")
@click.option("--date", help="Since when it holds. A change of fact holds from now.")
@options.path_option
@options.command_option
@click.option("--stop/--no-stop", default=None, help="Stop the first attempt at its command.")
@click.option("--pin/--no-pin", default=None, help="Every session starts with it.")
@click.option("--this-branch/--any-branch", default=None, help="Where it holds.")
def edit(asking: Requester, id: str, text: str | None, **given: Any) -> Result:
    """Change a memory in place. With nothing but an ID, open it in your editor.

    `history` shows its earlier wordings. Paths and commands replace its own, and '' gives none.
    """
    given = {name: value for name, value in given.items() if value not in (None, ())}
    if text is not None or given:
        return asking.call("edit", id=id, text=text and text_or_input(text), **given)
    if not (os.isatty(0) or os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        raise click.UsageError("Give the new TEXT, or set EDITOR.")
    from carnet.model.views import Editable
    from carnet.store.config import Home

    before = asking.get(Editable, "editable", id=id)
    after = click.edit(before.memory.text + "\n", extension=".md", require_save=False) or ""
    try:
        return asking.call("edit", id=id, text=after, seen=before.version)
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
def move(asking: Requester, ids: tuple[str, ...], dry_run: bool, **given: Any) -> Result:
    """Give memories another scope, topic or vault. With only --project, move them there."""
    if named_project() and all(value is None for value in given.values()):
        given["scope"] = "project"
    return asking.call("move", ids=ids, dry_run=dry_run, **given)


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
