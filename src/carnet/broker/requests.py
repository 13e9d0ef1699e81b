"""Argument classes for adding a capability, a program or an MCP server, and for OAuth sign-in.

CLI commands import this module, so it imports little itself.
"""

import os
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated

from carnet.errors import CarnetError
from carnet.memory.requests import VAULT
from carnet.model.arguments import Option
from carnet.model.record import record

CONNECTION = Option("One of several accounts for the same API.", "NAME")
_REPLACE = Option("Replace one of the same name.")


@record
class AddCapability:
    file: str | os.PathLike[str] = field(kw_only=False)
    name: Annotated[str | None, Option("By default, the file's.")] = None
    operation: Annotated[
        Sequence[str],
        Option("Of an OpenAPI document: an id, 'GET /path', tag:NAME, or a pattern such as '*'."),
    ] = ()
    base_url: Annotated[str | None, Option("Instead of the OpenAPI document's own server.")] = None
    secret: Annotated[
        str | None, Option("For an OpenAPI document. By default, NAME_TOKEN.", "NAME")
    ] = None
    user: Annotated[
        str | None, Option("For an OpenAPI document that asks for basic authentication.")
    ] = None
    client_id: Annotated[
        str | None, Option("For an OpenAPI document: sign in with OAuth, as this client.")
    ] = None
    vault: Annotated[str | None, VAULT] = None
    replace: Annotated[bool, _REPLACE] = False


@record
class NameProgram:
    name: str = field(kw_only=False)
    command: str | Sequence[str] = field(kw_only=False)
    """A program and its arguments, or an MCP server's URL."""
    secret: Annotated[
        Sequence[str],
        Option("Give it a stored secret. For a URL, as that header.", "VARIABLE=SECRET"),
    ] = ()
    env: Annotated[
        Sequence[str],
        Option("Give it a value that is no secret. For a URL, as that header.", "VARIABLE[=VALUE]"),
    ] = ()
    folder: Annotated[str | os.PathLike[str] | None, Option("Where it runs.", "PATH")] = None
    timeout: Annotated[float, Option("For one call.", "SECONDS")] = 60


@record
class AddUpstream(NameProgram):
    idle: Annotated[float, Option("Stop it after so long unused.", "SECONDS")] = 300
    replace: Annotated[bool, _REPLACE] = False


@record
class Connect:
    name: str = field(kw_only=False)
    device: Annotated[bool, Option("Enter a code in a browser on any machine.")] = False
    client_id: Annotated[
        str | None, Option("Of a client that you have registered with the server.")
    ] = None
    client_secret: Annotated[str | None, Option("The name of its stored secret.", "SECRET")] = None
    scope: Annotated[Sequence[str], Option("Instead of the declared or suggested ones.")] = ()
    port: Annotated[int, Option("For a client whose redirect address has a fixed one.")] = 0
    connection: Annotated[str | None, CONNECTION] = None

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise CarnetError("usage", "The port must be from 0 to 65535.")
