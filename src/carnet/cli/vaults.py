"""Commands that move memories between machines and files: sync, join, vault, import and export."""

import sys
from dataclasses import replace

import click

from carnet.cli import options
from carnet.cli.command import command, command_group, named_project, wants_json
from carnet.cli.terminal import progress_bar, text_or_input
from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL
from carnet.model.results import Result
from carnet.runtime.backend import Requester

vault = command_group("vault", "Add, list or remove team and organisation vaults.", "list")


def _may_prompt() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty() and not wants_json()


@command("sync")
@click.option("--remote", metavar="URL", help="Sync with this git remote from now on.")
@click.option("--vault", metavar="NAME", help="Only this vault. --remote means the personal one.")
@click.option("--status", is_flag=True, help="Say how things stand, and change nothing.")
def sync(asking: Requester, remote: str | None, vault: str | None, status: bool) -> Result:
    """Exchange changes with your other machines now. Once a remote is set, it happens by itself."""
    if status and remote:
        raise click.UsageError("--status changes nothing, so it cannot go with --remote.")
    if status:
        found = asking.sync_status()
        named = [own for own in found.vaults if not vault or own.name == vault.strip().lower()]
        if not named:
            raise CarnetError("not_found", f"There is no vault {vault}. See `carnet vault list`.")
        return replace(found, vaults=named)
    return asking.sync(remote=remote, vault=vault, prompts=_may_prompt())


@command("join")
@click.argument("url")
@click.option("--name", help="What a new account is called. By default, your login name.")
@click.option("--no-personal", is_flag=True, help="Keep your personal vault off the hub.")
@click.option("--new-token", is_flag=True, help="Ask for a token even if this machine has one.")
def join(
    asking: Requester, url: str, name: str | None, no_personal: bool, new_token: bool
) -> Result:
    """Accept an invitation to a hub, and sync with it.

    On another machine, give the hub's own URL; a token is asked for, or read from standard input.
    """
    is_terminal = sys.stdin.isatty()

    def with_token(token: str | None) -> Result:
        return asking.join(
            link=url, name=name, token=token, personal=not no_personal, interactive=is_terminal
        )

    try:
        if not new_token:
            return with_token(None)
    except CarnetError as error:
        if error.code != "needs_token":
            raise
        if is_terminal:
            click.echo(error.message, err=True)
    if is_terminal:
        return with_token(
            click.prompt("Token (the hub's Tokens page makes one)", hide_input=True, err=True)
        )
    return with_token(text_or_input("-"))


@command("add", vault)
@click.argument("name")
@click.argument("url")
@click.option(
    "--kind",
    type=click.Choice(["team", "org"], case_sensitive=False),
    default="team",
    show_default=True,
    help="A team's values come before an organisation's, except for binding rules.",
)
@click.option("--read-only", is_flag=True, help="Never write or push to it.")
@click.option(
    "--accept-rules", is_flag=True, help="Let its binding rules override your own values."
)
def add(
    asking: Requester, name: str, url: str, kind: str, read_only: bool, accept_rules: bool
) -> Result:
    """Join a shared vault, or start one in an empty repository. Add it again to change options."""
    return asking.add_vault(
        name=name,
        url=url,
        kind=kind,
        read_only=read_only,
        accept_rules=accept_rules,
        prompts=_may_prompt(),
    )


@command("list", vault)
def list_(asking: Requester) -> Result:
    """List the vaults."""
    return asking.sync_status(ask_remotes=False)


@command("remove", vault)
@click.argument("name")
@click.option("--force", is_flag=True, help="Even if it has changes that were never pushed.")
def remove(asking: Requester, name: str, force: bool) -> Result:
    """Delete this machine's copy of a shared vault. The remote keeps everything."""
    return asking.remove_vault(name=name, force=force)


@command("import")
@click.argument("path", type=click.Path(readable=False))
@options.scope_option
@options.module_option
@options.vault_option
@click.option("--dry-run", is_flag=True, help="Say what would happen, and store nothing.")
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Of a repository, all Markdown, and not only its agent rules and lessons.",
)
def import_(
    asking: Requester,
    path: str,
    scope: str | None,
    module: str | None,
    vault: str | None,
    dry_run: bool,
    everything: bool,
) -> Result:
    """Import notes, rules or another tool's memories. Doing it again adds nothing twice.

    PATH is a repository, a Claude Code memory folder, an OKF bundle, a folder of Markdown notes or
    decision records, a rule file (CLAUDE.md, AGENTS.md, Cursor rules), a .jsonl file, or the store
    or export of mem0, the MCP memory server, basic-memory, IHMT, claude-mem or engram.
    """
    if named_project() and scope == "global":
        raise click.UsageError("A global memory has no project. Give --project or --scope global.")
    if named_project() and not module:
        scope = scope or "project"
    with progress_bar() as progress:
        return asking.but(progress=progress).import_path(
            path=path,
            scope=scope,
            module=module,
            vault=vault,
            dry_run=dry_run,
            everything=everything,
        )


@command("export")
@click.argument("path", type=click.Path(readable=False))
@click.option(
    "--format",
    type=click.Choice(["okf", "jsonl"], case_sensitive=False),
    help="By default jsonl for a PATH that ends so, and otherwise okf.",
)
@click.option("--vault", metavar="NAME", default=PERSONAL, show_default=True, help="Which vault.")
@click.option("--with-forgotten", is_flag=True, help="Forgotten memories too.")
def export(
    asking: Requester, path: str, format: str | None, vault: str, with_forgotten: bool
) -> Result:
    """Write a vault, or with --project one project of it, to a new OKF bundle or JSONL file."""
    return asking.export(path=path, format=format, vault=vault, with_forgotten=with_forgotten)
