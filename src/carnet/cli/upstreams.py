"""Commands for MCP servers behind the broker, and for signing in with OAuth."""

import sys
import threading
import webbrowser
from dataclasses import replace
from typing import Any

import click

from carnet.broker.requests import CONNECTION, AddUpstream, Connect
from carnet.cli import options
from carnet.cli.command import as_typed, command, command_group, confirm_or_abort, wants_json
from carnet.cli.terminal import show
from carnet.errors import CarnetError
from carnet.model.results import Changed, Result
from carnet.runtime.backend import Requester
from carnet.text.plain import printable

upstream = command_group(
    "upstream", "Add, list or remove the MCP servers that agents can call.", "list"
)


@command("list", upstream)
def list_(asking: Requester) -> Result:
    """List the servers, with their state and approved tools."""
    return asking.upstreams()


@command("add", upstream)
@click.argument("name")
@click.argument("command", metavar="-- COMMAND...|URL", nargs=-1, required=True)
@options.of(AddUpstream)
def add(asking: Requester, command: tuple[str, ...], **given: Any) -> Result:
    """Record an MCP server. Agents can call it once you `approve` its tools."""
    return asking.add_upstream(command=as_typed(command), **given)


@command("remove", upstream)
@click.argument("name")
@options.yes_option
def remove(asking: Requester, name: str, yes: bool) -> Result:
    """Stop a server and forget it. Its secrets stay."""
    return asking.remove_upstream(name=name, even_if_moved=yes)


@command("move", upstream)
@click.argument("names", metavar="[NAME...]", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Only show what the clients have.")
@click.option(
    "--secret", multiple=True, metavar="NAME", help="A variable, header or option that is secret."
)
@click.option("--plain", multiple=True, metavar="NAME", help="One that only looks so.")
@options.yes_option
def move(
    asking: Requester,
    names: tuple[str, ...],
    secret: tuple[str, ...],
    plain: tuple[str, ...],
    dry_run: bool,
    yes: bool,
) -> Result:
    """Move servers out of the clients' settings, and their keys into the secret store."""
    found, wanted = asking.movable_servers(secret=secret, plain=plain), [n.lower() for n in names]
    if unknown := set(wanted) - {server.name for server in found.servers}:
        has = ", ".join(server.name for server in found.servers) or "none"
        raise CarnetError(
            "not_found", f"No client has a server {min(unknown)!r}. They have: {has}."
        )
    found = replace(found, servers=[s for s in found.servers if s.name in wanted or not wanted])
    chosen = [server.name for server in found.servers if wanted or not server.obstacle]
    if dry_run or not chosen:
        return found
    if not wants_json():
        show(found)
    confirm_or_abort(f"Move {', '.join(chosen)}, and let every agent call the tools?", yes)
    moved, failures = Changed(status="moved", ids=[], paths=[]), []
    for name in chosen:
        try:
            one = asking.move_server(name=name, secret=secret, plain=plain)
        except CarnetError as error:
            failures.append(error)
            continue
        paths = list(dict.fromkeys(moved.paths + one.paths))
        moved = replace(one, ids=moved.ids + one.ids, paths=paths, notes=moved.notes + one.notes)
    said = [error.message for error in failures]
    if not moved.ids:
        raise CarnetError(failures[0].code, " ".join(said))
    return replace(moved, notes=[*moved.notes, *said, "Start the clients again."])


@command("restore", upstream)
@click.argument("name")
def restore(asking: Requester, name: str) -> Result:
    """Put a moved server back into the clients' settings as it was, keys and all."""
    return asking.restore_server(name=name)


@command("connect")
@click.argument("name")
@options.of(Connect)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def connect(asking: Requester, no_browser: bool, **given: Any) -> Result:
    """Sign in with OAuth, to a capability's API or a remote MCP server."""

    def sign_in(url: str, code: str) -> None:
        said = f"To sign in, open this page{f' and enter {code}' if code else ''}:\n{url}"
        click.echo(printable(said), err=True)
        if sys.stderr.isatty() and not (no_browser or code):
            # A browser in the terminal would not return until it is closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    return asking.but(sign_in=sign_in).connect(**given)


@command("disconnect")
@click.argument("name")
@options.single("connection", str, CONNECTION)
def disconnect(asking: Requester, name: str, connection: str | None) -> Result:
    """Delete the tokens of a sign-in, and have its server revoke them."""
    return asking.disconnect(name=name, connection=connection)
