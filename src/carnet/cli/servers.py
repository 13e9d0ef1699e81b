"""Commands that keep running."""

import click

from carnet.api import Carnet
from carnet.cli.command import carnet, common_options


@carnet.command(params=common_options())
@click.pass_context
def mcp(context: click.Context, /, project: str | None, as_json: bool) -> None:
    """Serve the memory to an agent over MCP, on standard input and output."""
    from carnet.mcp.stdio import serve_stdio

    with Carnet(project=project or context.find_root().params["project"]) as memory:
        serve_stdio(memory)
