"""Commands that store, find and change memories."""

import os
from typing import Any

import click

from carnet.domain.replies.paging import first_page
from carnet.domain.replies.parts import DEFAULT_BUDGET
from carnet.domain.results import Listed, Result
from carnet.doors.cli import options
from carnet.doors.cli.command import command, named_project, wants_json
from carnet.doors.cli.terminal import text_or_input
from carnet.errors import CarnetError
from carnet.runtime.backend import Requester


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
    from carnet.domain.views import Editable
    from carnet.storage.config import Home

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
