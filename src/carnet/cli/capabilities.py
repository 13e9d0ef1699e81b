"""Commands for capabilities and their secrets, and for planning and making calls."""

import sys
from typing import Any

import click

from carnet.broker.requests import CONNECTION, AddCapability, NameProgram
from carnet.cli import options
from carnet.cli.command import as_typed, command, command_group, wants_json
from carnet.cli.terminal import text_or_input
from carnet.model.results import Result
from carnet.runtime.backend import Requester

capabilities = command_group(
    "capabilities", "List, add or remove the APIs and programs that agents can call.", "list"
)
secret = command_group("secret", "Set, list or remove the secrets that capabilities use.", "list")

_PAGE = 20
_connection_option = options.single("connection", str, CONNECTION)


@command("list", capabilities)
@click.argument("name", required=False)
def list_(asking: Requester, name: str | None) -> Result:
    """List capabilities with their actions and state, and the procedures."""
    return asking.capabilities(name=name)


@command("show", capabilities)
@click.argument("name")
def show(asking: Requester, name: str) -> Result:
    """Show all that approving a capability would allow."""
    return asking.capability(name=name)


@command("add", capabilities)
@click.argument("file", type=click.Path(readable=False))
@options.of(AddCapability)
def add(asking: Requester, **given: Any) -> Result:
    """Add a capability from its Markdown file, or from an OpenAPI 3 document."""
    return asking.add_capability(**given)


@command("program", capabilities)
@click.argument("name")
@click.argument("command", metavar="-- PROGRAM...", nargs=-1, required=True)
@options.of(NameProgram)
def program(asking: Requester, command: tuple[str, ...], **given: Any) -> Result:
    """Name the program that this machine runs for a command-line capability."""
    return asking.name_program(command=as_typed(command), **given)


@command("revoke", capabilities)
@click.argument("name")
def revoke(asking: Requester, name: str) -> Result:
    """Withdraw this machine's approval."""
    return asking.revoke_capability(name=name)


@command("remove", capabilities)
@click.argument("name")
def remove(asking: Requester, name: str) -> Result:
    """Delete a capability's file. Its secret stays."""
    return asking.remove_capability(name=name)


@command("set", secret, context_settings={"allow_extra_args": True})
@click.argument("name")
@_connection_option
def set_secret(asking: Requester, name: str, connection: str | None) -> Result:
    """Store a secret. Its value is asked for, or read from standard input."""
    # Click's own error for an extra argument would print the secret.
    if click.get_current_context().args:
        raise click.UsageError("The value goes on standard input, never in an argument.")
    value = (
        click.prompt("Value", hide_input=True, err=True)
        if sys.stdin.isatty()
        else text_or_input("-")
    )
    return asking.set_secret(name=name, value=value.strip(), connection=connection)


@command("list", secret)
def list_secrets(asking: Requester) -> Result:
    """List the secrets' names. Nothing shows a value."""
    return asking.secrets()


@command("remove", secret)
@click.argument("name")
@_connection_option
def remove_secret(asking: Requester, name: str, connection: str | None) -> Result:
    """Delete a secret."""
    return asking.remove_secret(name=name, connection=connection)


@command("invoke")
@click.argument("capability")
@click.argument("action")
@click.option("--param", multiple=True, metavar="NAME=VALUE", help="JSON for a list or an object.")
@_connection_option
def invoke(
    asking: Requester, capability: str, action: str, param: tuple[str, ...], connection: str | None
) -> Result:
    """Make one call to an approved capability."""
    pairs = [given.partition("=") for given in param]
    if not all(equals for _, equals, _ in pairs) or len({name for name, _, _ in pairs}) < len(
        pairs
    ):
        raise click.UsageError("Give each --param once, as NAME=VALUE.")
    params = {name: value for name, _, value in pairs}
    return asking.invoke(capability=capability, action=action, params=params, connection=connection)


@command("artifacts")
def artifacts(asking: Requester) -> Result:
    """List the large or binary responses that are kept. `browse ID` reads one."""
    return asking.artifacts(limit=None if wants_json() else _PAGE)


@command("query")
@click.argument("request", nargs=-1, required=True)
def query(asking: Requester, request: tuple[str, ...]) -> Result:
    """Get an answer that cites memories, or a plan of `invoke` calls. It never acts."""
    return asking.query(request=" ".join(request))
