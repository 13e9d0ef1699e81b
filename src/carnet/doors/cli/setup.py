"""Commands that connect agents, and check that all is well."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from carnet.api import Carnet
from carnet.domain.replies.administration import change_line
from carnet.domain.results import Check, Diagnosis, Result, SetUp
from carnet.domain.text import printable
from carnet.doors.cli import options
from carnet.doors.cli.command import agreed, command, wants_json
from carnet.storage.config import Home

if TYPE_CHECKING:
    from carnet.features.clients.setup import Setup


@command("setup")
@click.argument("names", metavar="[CLIENT]...", nargs=-1)
@options.yes_option
@click.option("--remove", is_flag=True, help="Undo it. Your memories stay.")
@click.option("--import", "importing", is_flag=True, help="Import what the clients know already.")
@click.option("--remote", metavar="URL", help="Sync with this git remote from now on.")
def setup(
    memory: Carnet,
    names: tuple[str, ...],
    yes: bool,
    remove: bool,
    importing: bool,
    remote: str | None,
) -> Result:
    """Connect your agents: all that are installed, or those that you name. Safe to repeat.

    CLIENT is claude-code, codex, cursor, zed, opencode, gemini, vscode or claude-desktop.
    """
    from carnet.features.clients.checks import check_clients
    from carnet.features.clients.setup import Setup, fetch_model

    if remove and (importing or remote):
        raise click.UsageError("--remove cannot go with --import or --remote.")
    work = Setup(Home(), [name.lower() for name in names], remove=remove)
    if not yes and (planned := work.run(apply=False)[0]):
        _say(map(change_line, planned))
        agreed("Make these changes?", yes)
    changes, checks = work.run(apply=True)

    steps: list[str] = []
    if not remove:
        refused = {check.name for check in checks}
        connected = [client for client in work.clients.values() if client.name not in refused]
        changed = {change.client for change in changes}
        steps += [c.last_step for c in connected if c.last_step and c.name in changed]
        asking = not yes and _has_terminal()
        checks.append(fetch_model(memory))
        # Before importing, so that what another machine has imported is known as a duplicate.
        checks += _offer_remote(memory, remote, asking, steps)
        checks += _offer_import(memory, work, importing, asking, steps)
        checks += check_clients(Home(), connected)
    backups = work.installer.backups
    return SetUp(
        ok=_all_well(checks),
        changes=changes,
        checks=checks,
        backups=str(backups) if backups.exists() else None,
        next_steps=steps,
    )


def _offer_remote(memory: Carnet, url: str | None, asking: bool, steps: list[str]) -> list[Check]:
    from carnet.features.clients.setup import set_remote

    if not url and any(vault.remote for vault in memory.sync_status(ask_remotes=False).vaults[:1]):
        return []
    if not url and asking:
        question = "A private git remote to share memory between your machines (Enter for none)"
        url = click.prompt(question, default="", show_default=False, err=True).strip()
    if url:
        return [set_remote(memory, url, prompts=_has_terminal())]
    steps.append("To share memory between your machines, run `carnet sync --remote URL` on each.")
    return []


def _offer_import(
    memory: Carnet, work: "Setup", importing: bool, asking: bool, steps: list[str]
) -> list[Check]:
    from carnet.features.clients.existing import find_existing
    from carnet.features.clients.setup import import_existing, short

    found, homeless = find_existing(work.clients)
    if found and asking and not importing:
        _say(f"{short(e.path)} -> {short(e.repository or 'global')}" for e in found)
        importing = click.confirm("Import what your agents know already?", default=True, err=True)
    if not importing:
        if found:
            steps.append("To import what your agents know already, run `carnet setup --import`.")
        return []
    unplaced = "Its repository was not found. Run `carnet import` on it from there."
    return [import_existing(memory, existing) for existing in found] + [
        Check(name=f"import {short(path)}", status="warning", detail=unplaced) for path in homeless
    ]


@command("doctor")
def doctor(memory: Carnet) -> Result:
    """Check git, the vaults, the index, the model and the agents. Exits with 1 if one is broken."""
    from carnet.features.clients.catalog import known_clients
    from carnet.features.clients.checks import check_clients

    own = memory.doctor()
    checks = [*own.checks, *check_clients(Home(), known_clients().values())]
    return Diagnosis(ok=_all_well(checks), checks=checks, notes=own.notes)


def _all_well(checks: list[Check]) -> bool:
    return all(check.status != "failed" for check in checks)


def _has_terminal() -> bool:
    return sys.stdin.isatty() and not wants_json()


def _say(lines: Iterable[str]) -> None:
    click.echo(printable("\n".join(lines)), err=True)
