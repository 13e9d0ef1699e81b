"""Commands for curating memories: review, approval, the policy and the audit log."""

import sys
from dataclasses import replace

import click

from carnet.cli import options
from carnet.cli.command import command, confirm_or_abort, wants_json
from carnet.cli.terminal import show
from carnet.curator.results import CuratorRun, CuratorRuns
from carnet.errors import CarnetError
from carnet.memory.results import REVIEW_KINDS, Inbox, ReviewItem
from carnet.model.layout import PERSONAL
from carnet.model.results import Result
from carnet.runtime.backend import Requester
from carnet.text.plain import printable

_MEANINGS = {
    "pending": ("carry it out", "turn it down"),
    "conflict": ("keep only this one", "forget this one"),
    "correction": ("replace the older", "both are true"),
    "disputed": ("keep it as it is", "forget it"),
    "duplicate": ("replace the older", "they differ"),
    "stale": ("still true", "forget it"),
    "unused": ("keep it", "forget it"),
}
_PAGE = 6


@command("review")
@click.option(
    "--kind", type=click.Choice(REVIEW_KINDS, case_sensitive=False), help="Only this kind."
)
@click.option("--list", "just_list", is_flag=True, help="List them all instead of asking.")
def review(asking: Requester, kind: str | None, just_list: bool) -> Result | None:
    """Go through the curator's runs, pending writes, conflicts, corrections and old memories.

    In a terminal it asks about each. Otherwise it lists them for `approve` and `reject`.
    """
    if just_list or wants_json():
        return asking.review(kind=kind)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return asking.review(kind=kind, limit=_PAGE)
    inbox = asking.review(kind=kind)
    if not all(_ask_about_run(asking, run) for run in inbox.runs):
        return None
    if inbox.runs:
        inbox = asking.review(kind=kind)
    for position, item in enumerate(inbox.items, 1):
        click.secho(f"\n{position} of {len(inbox.items)}", dim=True)
        if not _ask(asking, item):
            break
    return Inbox(items=[], omitted=0, files=inbox.files) if inbox.files or not inbox.items else None


def _ask_about_run(asking: Requester, run: CuratorRun) -> bool:
    """Show a run's diff, ask the user about it and apply the answer. Return False if they quit."""
    show(CuratorRuns(runs=[run], with_diffs=True, background=None))
    waiting = [change for change in run.changes if change.status == "waiting"]
    answer = _choice(
        f"[a]pprove (accept all), [r]eject (take all back), {'[p]ick, ' * bool(waiting)}",
        "arsq" + "p" * bool(waiting),
    )
    if answer in "ar":
        _decide(asking, answer, run.id, run.version)
    for change in waiting if answer == "p" else ():
        click.echo(printable("\n".join(change.lines())))
        if (answer := _choice("[a]pprove, [r]eject, ", "arsq")) == "q":
            break
        if answer in "ar":
            _decide(asking, answer, change.id, None)
    return answer != "q"


def _choice(offered: str, letters: str) -> str:
    kind = click.Choice(letters, case_sensitive=False)
    return str(click.prompt(f"{offered}[s]kip, [q]uit", "s", type=kind, show_choices=False))


def _decide(asking: Requester, answer: str, id: str, seen: str | None) -> None:
    try:
        show((asking.approve if answer == "a" else asking.reject)(ids=[id], seen=seen))
    except CarnetError as error:
        click.secho(error.message, fg="yellow")


def _ask(asking: Requester, item: ReviewItem) -> bool:
    """Ask the user about one review item and apply the answer. Return False if they quit."""
    show(item)
    yes, no = _MEANINGS[item.kind]
    if (answer := _choice(f"[a]pprove ({yes}), [r]eject ({no}), ", "arsq")) in "ar":
        _decide(asking, answer, item.id, item.version)
    return answer != "q"


@command("approve")
@click.argument(
    "ids", metavar="ID...|CAPABILITY", nargs=-1, required=True, shell_complete=options.complete_id
)
@click.option(
    "--tool",
    "tools",
    multiple=True,
    metavar="PATTERN",
    help="Of an MCP server: allow only these. After ! it takes tools out.",
)
@click.option("--read-only", is_flag=True, help="Of an MCP server: only tools that say they read.")
@options.dry_run_option
@options.yes_option
def approve(
    asking: Requester,
    ids: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    tools: tuple[str, ...],
    read_only: bool,
) -> Result:
    """Accept what `review` proposes for these memories, or allow a capability on this machine."""
    try:
        shown = asking.capability(name=" ".join(ids), tools=tools, read_only=read_only)
    except CarnetError as error:
        if error.code != "not_found" or tools or read_only:
            raise
        return asking.approve(ids=ids, dry_run=dry_run)
    if not shown.digest:
        state = "is invalid" if shown.state == "invalid" else "has no program yet"
        raise CarnetError("invalid", f"{shown.name} {state}. {shown.reason}")
    if dry_run:
        return shown
    if not wants_json():
        # Hide the reason, which would tell the user to run the command that they are running.
        show(replace(shown, reason=None))
    what = {
        "http": f"call {shown.origin} like this",
        "command": f"run {shown.program} like this",
        "mcp": f"call these {len(shown.actions)} tools",
    }
    confirm_or_abort(f"Let agents on this machine {what[shown.kind]}?", yes)
    approved = asking.approve_capability(
        name=shown.name, digest=shown.digest, tools=tools, read_only=read_only
    )
    lacking = asking.capabilities(name=shown.name).capabilities[0].reason
    return replace(approved, notes=[f"It is not ready yet. {lacking}"] if lacking else [])


@command("reject")
@options.ids_argument
@options.dry_run_option
def reject(asking: Requester, ids: tuple[str, ...], dry_run: bool) -> Result:
    """Turn down what `review` proposes for these memories."""
    return asking.reject(ids=ids, dry_run=dry_run)


@command("confirm")
@options.ids_argument
@options.dry_run_option
def confirm(asking: Requester, ids: tuple[str, ...], dry_run: bool) -> Result:
    """Vouch that memories still hold. That renews them, and agents can no longer overrule them."""
    return asking.confirm(ids=ids, dry_run=dry_run)


@command("policy")
@click.option("--vault", metavar="NAME", default=PERSONAL, show_default=True, help="Which vault.")
def policy(asking: Requester, vault: str) -> Result:
    """Show which writes are stored, wait for review, or are refused."""
    return asking.policy(vault=vault)


@command("audit")
@click.option("--id", help="Only what touched this memory, capability or secret.")
@click.option("--action", help="Only this action, such as recall or forget.")
@click.option("--by", metavar="NAME", help="Only this agent or person.")
@click.option("--since", metavar="DATE", help="Only from this date on.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many.")
def audit(
    asking: Requester,
    id: str | None,
    action: str | None,
    by: str | None,
    since: str | None,
    limit: int,
) -> Result:
    """Show who read or wrote which memory, newest first."""
    return asking.audit(id=id, action=action, by=by, since=since, limit=limit)
