"""`carnet hub`: commands for running and administering a hub."""

import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from carnet.cli.command import (
    carnet,
    common_options,
    confirm_or_abort,
    own_origin,
    print_json,
    refuse_project,
    report,
    wants_json,
)
from carnet.errors import CarnetError, disk_errors
from carnet.hub.results import Backup
from carnet.model.results import Changed, Result
from carnet.system.environment import login_name
from carnet.system.home_root import home_root

_EXTRA = ("sqlalchemy", "alembic", "psycopg", "authlib")

_database_option = click.option(
    "--database", metavar="URL", help="postgresql://USER@HOST/DATABASE. By default, SQLite."
)
_url_option = click.option("--url", help="Where users reach it, such as https://hub.example.com.")


@carnet.group()
def hub() -> None:
    """Run a server for teams. It needs the extra: carnet[hub]."""


def _command(name: str) -> Callable[[Callable[..., Result | None]], None]:
    """Return a decorator that registers a function as the command `carnet hub NAME`.

    The function takes the hub's folder and the command's options.
    """

    def register(function: Callable[..., Result | None]) -> None:
        @functools.wraps(function)
        def run(*, folder: str | None, as_json: bool, project: str | None, **options: Any) -> None:
            click.get_current_context().meta["json"] = as_json
            refuse_project(project)
            # All other commands print a user's token, or read or change every member's vault.
            if name not in ("serve", "users"):
                own_origin().require_person("administer a hub")
            if not all(map(importlib.util.find_spec, _EXTRA)):
                raise CarnetError(
                    "missing_extra",
                    "The hub needs more packages. Install Carnet again with its extra, as in: "
                    "pip install '.[hub]'",
                )
            with disk_errors():
                report(function(Path(home_root(folder), "" if folder else "hub"), **options))

        where = "The hub's folder. By default, CARNET_HUB or hub/ in Carnet's home."
        option = click.Option(["--folder"], envvar="CARNET_HUB", metavar="PATH", help=where)
        hub.command(name)(run).params += [option, *common_options(with_project=False)]

    return register


@_command("init")
@click.option("--owner", metavar="NAME", help="The first user. By default, your login name.")
@_url_option
@_database_option
def init(folder: Path, owner: str | None, url: str | None, database: str | None) -> Result:
    """Make a hub, and print its first user's account token, once."""
    from carnet.hub.administration import init

    return init(folder, owner or login_name(), url=url, database=database)


@_command("serve")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=7465, show_default=True, help="0 takes any."
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@_url_option
@click.option(
    "--cache", metavar="PATH", help="For its disposable indexes. Keep it on a local disk."
)
def serve(folder: Path, port: int, host: str, url: str | None, cache: str | None) -> None:
    """Serve git remotes, MCP, the dashboard and the ltm API."""
    from carnet.hub.app import serve
    from carnet.hub.hub import Hub
    from carnet.hub.settings import checked_base

    def announce(address: str) -> None:
        print_json({"url": address}) if wants_json() else click.echo(f"The hub is at {address}")

    with Hub(folder) as opened:
        local = Path(home_root(cache)) if cache else folder / "cache"
        serve(opened, host, port, url and checked_base(url), local, announce)


@_command("users")
def users(folder: Path) -> Result:
    """List the users and their teams."""
    from carnet.hub.administration import list_users

    return list_users(folder)


@_command("token")
@click.argument("user")
@click.option("--new-user", is_flag=True, help="Make this user, who needs no invitation then.")
@click.option("--keep", is_flag=True, help="Leave their other account tokens working.")
def token(folder: Path, user: str, new_user: bool, keep: bool) -> Result:
    """Print a new account token for a user who has lost theirs, and end the old one."""
    from carnet.hub.administration import account_token

    return account_token(folder, user, new_user=new_user, keep=keep)


@_command("remove-user")
@click.argument("user")
@click.option("--yes", is_flag=True, help="Do not ask.")
def remove_user(folder: Path, user: str, yes: bool) -> Result:
    """Delete a user, their tokens and their personal vault."""
    from carnet.hub.accounts import users
    from carnet.hub.hub import Hub

    with Hub(folder) as opened:
        access = users.named(opened, user)
        confirm_or_abort(f"Delete {access.user.name} and their personal vault from the hub?", yes)
        users.remove(opened, access)
    return Changed(status="removed", ids=[access.user.name], paths=[])


@_command("backup")
@click.argument("file", type=click.Path(path_type=Path, resolve_path=True))
def backup(folder: Path, file: Path) -> Result:
    """Write accounts, vaults and encrypted secrets to one new file. The hub may be running."""
    from carnet.hub.backup import back_up
    from carnet.hub.hub import Hub

    with Hub(folder) as opened:
        return Backup(status="saved", path=str(file), vaults=back_up(opened, file))


@_command("restore")
@click.argument("file", type=click.Path(path_type=Path, resolve_path=True))
@_database_option
def restore(folder: Path, file: Path, database: str | None) -> Result:
    """Make a hub from a backup, in an empty folder and database of either kind."""
    from carnet.hub.backup import restore

    return Backup(status="restored", path=str(folder), vaults=restore(file, folder, database))
