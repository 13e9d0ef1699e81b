"""Commands for capabilities, their secrets, and calling them."""

import re
import sys
from pathlib import Path
from typing import Any

import click

from carnet.api import Carnet
from carnet.domain.results import ArtifactList, Changed, Result
from carnet.doors.cli import options
from carnet.doors.cli.command import command, family, wants_json
from carnet.doors.cli.terminal import text_or_input
from carnet.storage.artifacts import Artifacts

capabilities = family(
    "capabilities", "List, add or remove the HTTP APIs that agents can call.", "list"
)
secret = family("secret", "Set, list or remove the secrets that capabilities use.", "list")

_PAGE = 20
_connection_option = click.option(
    "--connection", metavar="NAME", help="One of several accounts for the same API."
)


@command("list", capabilities)
@click.argument("name", required=False)
def list_(memory: Carnet, name: str | None) -> Result:
    """List capabilities with their actions and state, and the procedures."""
    return memory.capabilities(name)


@command("show", capabilities)
@click.argument("name")
def show(memory: Carnet, name: str) -> Result:
    """Show all that approving a capability would allow."""
    from carnet.features.broker.catalog import describe

    return memory._session.run(lambda store: describe(store, name))


@command("add", capabilities)
@click.argument("file", type=click.Path(readable=False))
@click.option("--name", help="By default, the file's.")
@click.option("--operation", multiple=True, help="Of an OpenAPI document: an id, or 'GET /path'.")
@click.option("--base-url", help="Instead of the OpenAPI document's own server.")
@click.option("--secret", metavar="NAME", help="For an OpenAPI document. By default, NAME_TOKEN.")
@options.vault_option
@click.option("--replace", "replacing", is_flag=True, help="Replace one of the same name.")
def add(
    memory: Carnet,
    file: str,
    name: str | None,
    operation: tuple[str, ...],
    base_url: str | None,
    secret: str | None,
    **given: Any,
) -> Result:
    """Add a capability from its Markdown file, or from an OpenAPI 3 document."""
    from carnet.features.broker import catalog
    from carnet.features.broker.openapi import from_openapi
    from carnet.features.importers.sources import read_file

    text, called = read_file(Path(file)), name or Path(file).stem
    if operation or Path(file).suffix.lower() in (".json", ".yaml", ".yml"):
        default = (
            re.sub(r"\W+", "_", f"{called}_TOKEN", flags=re.ASCII).upper().lstrip("0123456789")
        )
        text = from_openapi(text, operation, base_url=base_url, secret=secret or default)
    return memory._run(lambda caller: catalog.add(caller, called, text, **given))


@command("revoke", capabilities)
@click.argument("name")
def revoke(memory: Carnet, name: str) -> Result:
    """Withdraw this machine's approval."""
    from carnet.features.broker.approvals import revoke

    memory._run(lambda caller: revoke(caller, name))
    return Changed(status="revoked", ids=[name], paths=[])


@command("remove", capabilities)
@click.argument("name")
def remove(memory: Carnet, name: str) -> Result:
    """Delete a capability's file. Its secret stays."""
    from carnet.features.broker import approvals, catalog

    memory._run(lambda caller: approvals.revoke(caller, name))
    return memory._run(lambda caller: catalog.remove(caller, name))


@command("set", secret, context_settings={"allow_extra_args": True})
@click.argument("name")
@_connection_option
def set_secret(memory: Carnet, name: str, connection: str | None) -> Result:
    """Store a secret. Its value is asked for, or read from standard input."""
    from carnet.features.broker.catalog import change_secret

    # Click's own complaint would print it.
    if click.get_current_context().args:
        raise click.UsageError("The value goes on standard input, never in an argument.")
    value = (
        click.prompt("Value", hide_input=True, err=True)
        if sys.stdin.isatty()
        else text_or_input("-")
    )
    return memory._run(lambda caller: change_secret(caller, name, connection, value.strip()))


@command("list", secret)
def list_secrets(memory: Carnet) -> Result:
    """List the secrets' names. Nothing shows a value."""
    from carnet.features.broker.catalog import list_secrets

    return memory._session.run(list_secrets)


@command("remove", secret)
@click.argument("name")
@_connection_option
def remove_secret(memory: Carnet, name: str, connection: str | None) -> Result:
    """Delete a secret."""
    from carnet.features.broker.catalog import change_secret

    return memory._run(lambda caller: change_secret(caller, name, connection, None))


@command("invoke")
@click.argument("capability")
@click.argument("action")
@click.option("--param", multiple=True, metavar="NAME=VALUE", help="JSON for a list or an object.")
@_connection_option
def invoke(
    memory: Carnet, capability: str, action: str, param: tuple[str, ...], connection: str | None
) -> Result:
    """Make one call to an approved capability."""
    pairs = [given.partition("=") for given in param]
    if not all(equals for _, equals, _ in pairs) or len({name for name, _, _ in pairs}) < len(
        pairs
    ):
        raise click.UsageError("Give each --param once, as NAME=VALUE.")
    return memory.invoke(capability, action, {k: v for k, _, v in pairs}, connection=connection)


@command("artifacts")
def artifacts(memory: Carnet) -> Result:
    """List the large or binary responses that are kept. `browse ID` reads one."""
    found = memory._session.run(lambda store: Artifacts(store.home).all())
    shown = found if wants_json() else found[:_PAGE]
    return ArtifactList(artifacts=shown, omitted=len(found) - len(shown))
