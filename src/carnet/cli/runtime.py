"""Commands for the servers, the daemon, the index, the embedding model and shell completion."""

import click
from click.shell_completion import get_completion_class

from carnet.cli.command import (
    carnet,
    command,
    command_group,
    common_options,
    own_origin,
    print_json,
    refuse_project,
)
from carnet.cli.terminal import progress_bar
from carnet.errors import disk_errors
from carnet.model.results import Result
from carnet.runtime.backend import Requester
from carnet.runtime.daemon import control
from carnet.system.home_root import home_root


@command("reindex")
@click.option("--rebuild", is_flag=True, help="Throw the index away first.")
def reindex(asking: Requester, rebuild: bool) -> Result:
    """Finish building the index, however long that takes."""
    with progress_bar() as progress:
        return asking.but(progress=progress).reindex(rebuild=rebuild)


@command("embedding")
@click.argument("name", metavar="[MODEL]", required=False)
def embedding(asking: Requester, name: str | None) -> Result:
    """Show the embedding model, or download another and embed everything with it.

    MODEL is multilingual, small, default, none, a Hugging Face id or a folder.
    """
    with progress_bar() as progress:
        return asking.but(progress=progress).choose_embedder(name=name)


daemon = command_group(
    "daemon", "Start, stop or ask after the process that answers hooks and agents.", "status"
)


@command("status", daemon)
def status(_: Requester) -> Result:
    """Say whether the daemon is running."""
    return control.status(home_root())


@command("start", daemon)
def start(_: Requester) -> Result:
    """Start it, as an agent's hook or server would. Commands use it while it runs."""
    return control.start(home_root())


@command("stop", daemon)
def stop(_: Requester) -> Result:
    """Stop it, once it has committed what was saved. Connected agents start another."""
    return control.stop(home_root())


@carnet.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def completion(shell: str, as_json: bool) -> None:
    """Print the script that completes commands, options and ids.

    For example, put `eval "$(carnet completion bash)"` in ~/.bashrc.
    """
    refuse_project(None)
    completer = get_completion_class(shell)
    assert completer
    script = completer(carnet, {}, "carnet", "_CARNET_COMPLETE").source()
    if as_json:
        print_json({"script": script})
    else:
        click.echo(script)


@carnet.command(params=common_options())
@click.pass_context
def mcp(context: click.Context, /, project: str | None, as_json: bool) -> None:
    """Serve the memory to an agent over MCP, on standard input and output."""
    from carnet.mcp.relay import serve_stdio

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
    from carnet.store.config import Home
    from carnet.web.app import serve

    def announce(url: str, token: str) -> None:
        if as_json:
            print_json({"url": url, "token": token})
        else:
            click.echo(f"Dashboard: {url}  Agents' token for /mcp: {token}")

    project = project or context.find_root().params["project"]
    with disk_errors():
        serve(Home(), project, host, port, names=allow_host, new_token=new_token, announce=announce)
