"""`carnet setup` and `carnet doctor`: connecting agents, and checking the installation."""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from carnet.cli import options
from carnet.cli.command import command, confirm_or_abort, wants_json
from carnet.cli.conversations import start_following
from carnet.clients.registry import all_clients
from carnet.clients.results import SetUp, change_line
from carnet.errors import CarnetError
from carnet.model.results import Check, Diagnosis, Result
from carnet.runtime.backend import Requester, existing_folder
from carnet.runtime.daemon import control
from carnet.text.plain import printable

if TYPE_CHECKING:
    from carnet.clients.existing import Existing
    from carnet.clients.setup import Setup
    from carnet.importers.results import Imported

_ARCHIVE = (
    "Recommended: let Carnet keep what you and your agents say, past sessions too. An agent that "
    "starts on\nsomething you have dealt with before is then told what was decided, and any agent "
    "can search it all.\nSecrets are redacted, and it leaves this machine only in what your agent "
    "is given."
)
_ARCHIVE_LATER = (
    "Recommended: run `carnet conversations follow`. An agent is then told what you decided in "
    "earlier sessions, when a task calls for it."
)


@command("setup")
@click.argument("names", metavar="[CLIENT]...", nargs=-1)
@options.yes_option
@options.dry_run_option
@click.option("--remove", is_flag=True, help="Undo it. Your memories stay.")
@click.option(
    "--import",
    "importing",
    is_flag=True,
    help="Import what the clients know already, and this repository's agent rules.",
)
@click.option("--remote", metavar="URL", help="Sync with this git remote from now on.")
@click.option(
    "--conversations/--no-conversations",
    default=None,
    help="Keep their sessions on this machine, so that agents are told of earlier work. "
    "Recommended, but --yes alone does not.",
)
def setup(
    asking: Requester,
    names: tuple[str, ...],
    yes: bool,
    dry_run: bool,
    remove: bool,
    importing: bool,
    remote: str | None,
    conversations: bool | None,
) -> Result:
    """Connect your agents: all that are installed, or those that you name. Safe to repeat.

    CLIENT is one of {clients}.
    """
    from carnet.clients.checks import check_clients, round_trips
    from carnet.clients.setup import Setup, is_in_a_cache, short
    from carnet.store.config import Home

    asking.origin.require_person("change how Carnet is set up")
    if remove and (importing or remote or conversations):
        raise click.UsageError("--remove cannot go with --import, --remote or --conversations.")
    work = Setup(Home(), [name.lower() for name in names], remove=remove)
    shown = str if wants_json() else short
    if dry_run:
        changes, checks = work.run(apply=False)
        ends_archive = conversations is False or (remove and not names)
        further = {
            "install Carnet with `uv tool install`": not remove and is_in_a_cache(),
            "sync with the remote": remote,
            "import what your agents know": importing,
            "keep your conversations": conversations,
            "keep no further conversations": ends_archive,
        }
        also = "".join(f", and to {action}" for action, is_due in further.items() if is_due)
        return SetUp(
            ok=_all_well(checks),
            changes=[replace(change, path=shown(change.path)) for change in changes],
            checks=checks,
            next_steps=[f"Nothing was changed. Leave out --dry-run to make these changes{also}."],
        )
    if not remove and is_in_a_cache():
        _hand_over_to_an_installed_copy(yes)
    if not yes and (planned := work.run(apply=False)[0]):
        _say(change_line(replace(change, path=short(change.path))) for change in planned)
        confirm_or_abort("Make these changes?", yes)
    changes, checks = work.run(apply=True)

    steps: list[str] = []
    if not remove:
        refused = {check.name for check in checks}
        connected = [client for client in work.clients.values() if client.name not in refused]
        changed = {change.client for change in changes}
        steps += [step for c in connected if (step := c.client.manual_step) and c.name in changed]
        is_guided = not yes and _has_terminal()
        checks += asking.fetch_embedder().checks
        # Sync before importing, so that another machine's imports are seen as duplicates.
        checks += _offer_remote(asking, remote, is_guided, steps)
        checks += _offer_import(asking, work, importing, is_guided, steps)
        checks += _offer_archive(asking, conversations, is_guided, steps)
        checks += (tried := list(check_clients(Home(), connected)))
        checks += round_trips(work.clients[c.name] for c in tried if c.status != "failed")
        servers = asking.movable_servers().servers
        if movable := [server.name for server in servers if not server.obstacle]:
            steps.append(
                f"To give every agent {', '.join(movable[:5])}, with no key in any client's "
                "settings, run `carnet upstream move`."
            )
    elif (conversations is False or not names) and asking.following().follow:
        asking.follow_conversations(on=False)
        steps.append(
            "Sessions are no longer kept. `carnet conversations forget --all` erases them."
        )
    backups = work.installer.backups
    return SetUp(
        ok=_all_well(checks),
        changes=[replace(change, path=shown(change.path)) for change in changes],
        checks=checks,
        backups=shown(backups) if backups.exists() else None,
        next_steps=steps,
    )


setup.help = (setup.help or "").format(clients=", ".join(client.name for client in all_clients()))


def _hand_over_to_an_installed_copy(yes: bool) -> NoReturn:
    from carnet.clients.setup import install, own_source

    source = own_source()
    _say(
        ["This Carnet runs from a cache that may be emptied, and your agents need one that stays."]
    )
    confirm_or_abort("Install it with `uv tool install`?", yes)
    sys.exit(subprocess.call([install(source), *sys.argv[1:]]))


def _offer_remote(
    asking: Requester, url: str | None, is_guided: bool, steps: list[str]
) -> list[Check]:
    if not url and asking.sync_status(ask_remotes=False).vaults[0].remote:
        return []
    if not url and is_guided:
        question = "A private git remote to share memory between your machines (Enter for none)"
        url = click.prompt(question, default="", show_default=False, err=True).strip()
    if url:
        return [_set_remote(asking, url)]
    steps.append("To share memory between your machines, run `carnet sync --remote URL` on each.")
    return []


def _offer_import(
    asking: Requester, work: "Setup", importing: bool, is_guided: bool, steps: list[str]
) -> list[Check]:
    from carnet.clients.existing import find_existing
    from carnet.clients.setup import short

    found, homeless = find_existing(work.clients)
    found += (existing for existing in _in_this_repository() if existing not in found)
    found = [existing for existing in found if importing or _has_news(asking, existing)]
    if found and is_guided and not importing:
        _say(f"{short(e.path)} -> {_destination(e)}" for e in found)
        importing = click.confirm("Import what your agents know already?", default=True, err=True)
    if not importing:
        if found:
            steps.append("To import what your agents know already, run `carnet setup --import`.")
        return []
    unplaced = "Its repository was not found. Run `carnet import` on it from there."
    return [_import(asking, existing, steps) for existing in found] + [
        Check(name=f"import {short(path)}", status="warning", detail=unplaced) for path in homeless
    ]


def _in_this_repository() -> list["Existing"]:
    """Find the files for agents, such as AGENTS.md, that can be imported from this repository."""
    from carnet.clients.existing import Existing
    from carnet.importers.repository import sources_for_agents
    from carnet.projects.repository import find_repository

    with suppress(OSError, CarnetError):
        repository = find_repository(Path.cwd().resolve())
        # The rule files in a repository of dotfiles are the clients' own, and are global.
        if repository and repository.root != Path.home().resolve():
            return [Existing(path, repository.root) for path in sources_for_agents(repository.root)]
    return []


def _destination(existing: "Existing") -> str:
    from carnet.clients.setup import short

    if existing.path == existing.repository:
        return "this project: its agent rules and lessons"
    return "its own projects" if existing.names_projects else short(existing.repository or "global")


def _offer_archive(
    asking: Requester, wanted: bool | None, is_guided: bool, steps: list[str]
) -> list[Check]:
    if wanted is None and asking.following().follow is None:
        if is_guided:
            _say([_ARCHIVE])
            wanted = click.confirm("Keep your conversations?", default=True, err=True)
        else:
            steps.append(_ARCHIVE_LATER)
    if wanted is not None:
        asking.follow_conversations(on=wanted)
    if not wanted:
        return []
    start_following()
    detail = "Sessions are taken in as they go. `carnet conversations exclude` keeps some out."
    return [Check(name="conversations", status="ok", detail=detail)]


def _set_remote(asking: Requester, url: str) -> Check:
    try:
        vaults = asking.sync(remote=url, prompts=_has_terminal()).vaults
    except CarnetError as error:
        return Check(name="sync", status="failed", detail=error.message)
    if failure := next((vault.last_error for vault in vaults if vault.last_error), None):
        return Check(name="sync", status="failed", detail=failure)
    return Check(name="sync", status="ok", detail="In step with the remote.")


def _imported(asking: Requester, existing: "Existing", *, dry_run: bool) -> "Imported":
    there = asking.but(folder=existing_folder(existing.repository or Path.home()), project=None)
    scope = None if existing.names_projects else "project" if existing.repository else "global"
    return there.import_path(path=existing.path, scope=scope, dry_run=dry_run)


def _has_news(asking: Requester, existing: "Existing") -> bool:
    with suppress(CarnetError):
        plan = _imported(asking, existing, dry_run=True)
        return bool(plan.created or plan.updated)
    return False


def _import(asking: Requester, existing: "Existing", steps: list[str]) -> Check:
    from carnet.clients.setup import short

    name = f"import {short(existing.path)}"
    try:
        done = _imported(asking, existing, dry_run=False)
    except CarnetError as error:
        return Check(name=name, status="failed", detail=error.message)
    steps += [note for note in done.notes if note not in steps]
    return Check(name=name, status="ok", detail=next(iter(done.lines())))


@command("doctor")
def doctor(asking: Requester) -> Result:
    """Check git, vaults, index, model, daemon and agents. Exits with 1 if one is broken."""
    from carnet.clients.catalog import known_clients
    from carnet.clients.checks import check_clients
    from carnet.store.config import Home

    own, home = asking.doctor(), Home()
    checks = [*own.checks, control.check(str(home.root))]
    checks += check_clients(home, known_clients().values())
    return Diagnosis(ok=_all_well(checks), checks=checks, notes=own.notes)


def _all_well(checks: list[Check]) -> bool:
    return all(check.status != "failed" for check in checks)


def _has_terminal() -> bool:
    return sys.stdin.isatty() and not wants_json()


def _say(lines: Iterable[str]) -> None:
    click.echo(printable("\n".join(lines)), err=True)
