"""Commands that bring memories in and take them out."""

from typing import Any

import click

from carnet.domain.layout import PERSONAL
from carnet.domain.results import Result
from carnet.doors.cli import options
from carnet.doors.cli.command import command, named_project
from carnet.doors.cli.terminal import progress_bar
from carnet.runtime.backend import Requester


@command("import")
@click.argument("path", type=click.Path(readable=False))
@options.scope_option
@options.module_option
@options.vault_option
@click.option("--dry-run", is_flag=True, help="Say what would happen, and store nothing.")
def import_(asking: Requester, path: str, **given: Any) -> Result:
    """Import notes, rules or another tool's memories. Doing it again adds nothing twice.

    PATH is a Claude Code memory folder, an OKF bundle, a folder of Markdown notes or decision
    records, an instruction file (CLAUDE.md, AGENTS.md, Cursor rules), a .jsonl file, or the store
    or export of mem0, the MCP memory server, basic-memory, IHMT, claude-mem or engram.
    """
    if named_project() and str(given["scope"]).lower() == "global":
        raise click.UsageError("A global memory has no project. Give --project or --scope global.")
    if named_project() and not given["module"]:
        given["scope"] = given["scope"] or "project"
    with progress_bar() as progress:
        return asking.but(progress=progress).call("import", path=path, **given)


@command("export")
@click.argument("path", type=click.Path(readable=False))
@click.option(
    "--format",
    type=click.Choice(["okf", "jsonl"], case_sensitive=False),
    help="By default jsonl for a PATH that ends so, and otherwise okf.",
)
@click.option("--vault", metavar="NAME", default=PERSONAL, show_default=True, help="Which vault.")
@click.option("--with-forgotten", is_flag=True, help="Forgotten memories too.")
def export(asking: Requester, path: str, **given: Any) -> Result:
    """Write a vault, or with --project one project of it, to a new OKF bundle or JSONL file."""
    return asking.call("export", path=path, **given)
