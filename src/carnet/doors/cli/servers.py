"""Commands that keep running."""

import click

from carnet.doors.cli.command import carnet, common_options, own_origin, print_json
from carnet.errors import disk_errors


@carnet.command(params=common_options())
@click.pass_context
def mcp(context: click.Context, /, project: str | None, as_json: bool) -> None:
    """Serve the memory to an agent over MCP, on standard input and output."""
    from carnet.doors.mcp.relay import serve_stdio

    serve_stdio(project or context.find_root().params["project"])


@carnet.command(params=common_options())
@click.option(
    "--port", type=click.IntRange(0, 65535), default=7464, show_default=True, help="0 takes any."
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="Another name that it is reached by."
)
@click.option("--new-token", is_flag=True, help="Replace the agents' token.")
@click.pass_context
def serve(
    context: click.Context,
    /,
    project: str | None,
    as_json: bool,
    port: int,
    host: str,
    allow_host: tuple[str, ...],
    new_token: bool,
) -> None:
    """Run the dashboard, and the same MCP tools at /mcp.

    The link signs a browser in. The token is for agents, and cannot approve or administer anything.
    """
    own_origin().require_person("run the dashboard, whose link signs in as them")
    from carnet.doors.web.app import serve
    from carnet.storage.config import Home

    def announce(url: str, token: str) -> None:
        if as_json:
            print_json({"url": url, "token": token})
        else:
            click.echo(f"Dashboard: {url}  Agents' token for /mcp: {token}")

    project = project or context.find_root().params["project"]
    with disk_errors():
        serve(Home(), project, host, port, names=allow_host, new_token=new_token, announce=announce)
