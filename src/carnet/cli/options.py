"""Options and arguments that several commands take, and their shell completion."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import click
from click.shell_completion import CompletionItem

from carnet.cli.command import requester
from carnet.errors import CarnetError
from carnet.model.layout import TYPES
from carnet.model.results import Listed
from carnet.text.plain import printable

F = TypeVar("F", bound=Callable[..., object])

_STATES: dict[str, str] = {"restore": "forgotten", "approve": "draft", "reject": "draft"}


def complete_id(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    with suppress(CarnetError), requester() as asking:
        listed = asking.get(Listed, "list", state=_STATES.get(context.info_name or "", "current"))
        entries = [entry for entry in listed.memories if entry.id.startswith(typed)]
        return [CompletionItem(entry.id, help=printable(entry.title)) for entry in entries[:200]]
    return []


def _complete_type(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return [name for name in TYPES if name.startswith(typed)]


id_argument = click.argument("id", shell_complete=complete_id)
ids_argument = click.argument(
    "ids", metavar="ID...", nargs=-1, required=True, shell_complete=complete_id
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what would change.")
type_option = click.option(
    "--type", metavar="TYPE", shell_complete=_complete_type, help=f"Such as {', '.join(TYPES)}."
)
scope_option = click.option(
    "--scope",
    type=click.Choice(["global", "project", "module"], case_sensitive=False),
    help="Where it applies. By default the project, or global outside one.",
)
module_option = click.option(
    "--module", metavar="NAME|PATH", help="A named module, or a folder from the repository's top."
)
vault_option = click.option("--vault", metavar="NAME", help="A vault other than the personal one.")
topic_option = click.option("--topic", metavar="FOLDER", help="A folder within the scope.")
title_option = click.option("--title", help="By default, the first sentence.")
all_projects_option = click.option("--all-projects", is_flag=True, help="Other projects' too.")
path_option = click.option(
    "--path", metavar="GLOB", multiple=True, help="Deliver it at these files. Repeatable."
)
command_option = click.option(
    "--command",
    metavar="WORDS",
    multiple=True,
    help="Deliver it at a command that begins so. Repeatable.",
)
since_option = click.option("--since", metavar="DATE|SPAN", help="From then on, such as 7d.")
until_option = click.option("--until", metavar="DATE|SPAN", help="Up to then, that day included.")


def filter_options(function: F) -> F:
    tag = click.option("--tag", help="Only those with this tag.")
    source = click.option("--source", metavar="PATH", help="Only from this file, folder or URL.")
    return since_option(until_option(tag(source(function))))


connection_option = click.option(
    "--connection", metavar="NAME", help="One of several accounts for the same API."
)


def program_options(function: F) -> F:
    added = [
        click.option(
            "--secret",
            multiple=True,
            metavar="VARIABLE=SECRET",
            help="Give it a stored secret. For a URL, as that header.",
        ),
        click.option(
            "--env",
            multiple=True,
            metavar="VARIABLE[=VALUE]",
            help="Give it a value that is no secret. For a URL, as that header.",
        ),
        click.option("--folder", type=click.Path(readable=False), help="Where it runs."),
        click.option(
            "--timeout",
            type=float,
            default=60,
            metavar="SECONDS",
            help="For one call. By default 60.",
        ),
    ]
    for option in reversed(added):
        function = option(function)
    return function
