"""What all commands share: `--json`, `--project`, errors and exit codes."""

import dataclasses
import functools
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from carnet import __version__
from carnet.cli.terminal import SectionedGroup, show
from carnet.errors import CarnetError, disk_errors
from carnet.model.origin import Origin
from carnet.model.results import Result
from carnet.runtime.backend import Requester, local_origin
from carnet.runtime.daemon.backend import DaemonBackend
from carnet.system.home_root import home_root
from carnet.text.plain import masked, printable
from carnet.text.wrappers import escape_json_tags, escape_wrappers

_USAGE_EXIT = 2
_SENTENCE = r"-[^=\s]*\s"
# Commands and command groups to which `--project` does not apply.
_NO_PROJECT = {
    *("setup", "doctor", "reindex", "embedding", "daemon", "completion", "hook", "hub"),
    *("sync", "join", "vault", "undo", "policy", "audit", "project list", "tidy log", "tidy auto"),
    *("secret", "upstream", "connect", "disconnect", "invoke", "artifacts"),
    *(f"capabilities {name}" for name in ("show", "add", "program", "revoke", "remove")),
    *("conversations show", "conversations follow", "conversations briefs"),
}
# The commands whose answer would only be empty if the project's name were misspelt.
_READS_A_PROJECT = {"recall", "list", "resume", "handoffs list", "handoffs show", "context"}


@click.group(
    cls=SectionedGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="carnet %(version)s")
@click.option("--project", metavar="NAME", help="Use this project, whatever the folder.")
def carnet(project: str | None) -> None:
    """One long-term memory for all of your coding agents, on all of your machines."""


def command(
    name: str, group: click.Group = carnet, **settings: Any
) -> Callable[[Callable[..., Result | None]], click.Command]:
    """Return a decorator that registers a function as a CLI command in `group`.

    The function takes a `Requester` and the command's options, and its result is printed.
    """
    path = name if group is carnet else f"{group.name} {name}"
    is_placed = takes_project(path)

    def register(function: Callable[..., Result | None]) -> click.Command:
        @functools.wraps(function)
        def run(*, as_json: bool, project: str | None, **options: Any) -> None:
            context = click.get_current_context()
            context.meta["json"] = as_json or context.meta.get("json", False)
            project = (
                project or context.meta.get("project") or context.find_root().params["project"]
            )
            context.meta["project"] = project
            if context.invoked_subcommand:
                if any(options.values()):
                    raise click.UsageError(
                        f"These options are not for {context.invoked_subcommand}."
                    )
                return
            if not is_placed:
                refuse_project(project)
            if project and options.get("all_projects") and group is not carnet:
                raise click.UsageError("Give --project or --all-projects, but not both.")
            with open_requester(project) as asking, disk_errors():
                result = function(asking, **options)
                if project and path in _READS_A_PROJECT:
                    for note in asking.projects().notes:
                        click.echo(printable(f"Warning: {note}"), err=True)
            report(result)

        made = group.command(name, **settings)(run)
        made.params += common_options(with_project=is_placed)
        # In a group's help, click would cut the first sentence off at the end of the line.
        made.short_help = made.get_short_help_str(limit=200)
        assert isinstance(made, click.Command)
        return made

    return register


@contextmanager
def open_requester(project: str | None = None) -> Iterator[Requester]:
    with DaemonBackend(home_root()) as backend:
        yield Requester(backend, own_origin(project))


def own_origin(project: str | None = None) -> Origin:
    origin = local_origin(home_root(), ".", project=project)
    return dataclasses.replace(origin, is_command=True, only_project=bool(project))


def report(result: Result | None) -> None:
    if result is None:
        return
    if wants_json():
        print_json(dataclasses.asdict(result))
    else:
        show(result)
    if getattr(result, "ok", True) is False:
        click.get_current_context().exit(1)


def command_group(name: str, help: str, default: str) -> click.Group:
    """Register a command group, which runs its `default` subcommand when given none."""

    @click.pass_context
    def run(context: click.Context, /, *, as_json: bool, project: str | None) -> None:
        context.meta.update(json=as_json, project=project)
        if not context.invoked_subcommand:
            context.invoke(group.commands[default])

    params = common_options(with_project=takes_project(name))
    group = click.Group(name, callback=run, help=help, params=params, invoke_without_command=True)
    carnet.add_command(group)
    return group


def common_options(*, with_project: bool = True) -> list[click.Parameter]:
    """Build the `--json` and `--project` options that every command has.

    Without `with_project`, `--project` is hidden but still parsed, so that its error can explain.
    """
    said = "Use this project, whatever the folder."
    return [
        click.Option(["--project"], metavar="NAME", help=said, hidden=not with_project),
        click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object."),
    ]


def takes_project(path: str) -> bool:
    """Whether `--project` applies to the command with this full name, such as `secret set`."""
    return _NO_PROJECT.isdisjoint([path, path.partition(" ")[0]])


def refuse_project(project: str | None) -> None:
    if project or click.get_current_context().find_root().params["project"]:
        raise click.UsageError("This command is the same in every project. Leave out --project.")


def named_project() -> str | None:
    """The project named by `--project`, ignoring the folder and the environment."""
    return click.get_current_context().meta.get("project")


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def confirm_or_abort(question: str, yes: bool) -> None:
    """Ask the user a yes-or-no question, unless `--yes` was given, and raise unless they agree."""
    if not yes and (wants_json() or not sys.stdin.isatty()):
        raise CarnetError("needs_confirmation", f"{question} To agree, run it again with --yes.")
    if not yes:
        click.confirm(printable(question), abort=True, err=True)


def as_typed(words: Sequence[str]) -> list[str]:
    """Remove the space that `main` put before arguments that only look like options."""
    return [word[1:] if re.match(f" {_SENTENCE}", word) else word for word in words]


def print_json(value: object) -> None:
    click.echo(escape_json_tags(json.dumps(value, ensure_ascii=False)))


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    # "--no-verify is banned" is a sentence, not an option. The space is stripped again later.
    arguments = [f" {word}" if re.match(_SENTENCE, word) else word for word in arguments]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    # Look for --json here, because an error can come before the options are parsed.
    as_json = "--json" in arguments[: [*arguments, "--"].index("--")]
    try:
        code = carnet.main(arguments, prog_name="carnet", standalone_mode=False)
    except CarnetError as error:
        _fail(error.code, error.message, as_json)
    except click.Abort:
        _fail("cancelled", "Cancelled.", as_json)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(_USAGE_EXIT)
    except click.ClickException as error:
        usage = error.exit_code == _USAGE_EXIT
        message = masked(error.format_message())
        if usage and not as_json:
            click.UsageError(message, getattr(error, "ctx", None)).show()
            sys.exit(_USAGE_EXIT)
        _fail("usage" if usage else "failed", message, as_json, error.exit_code)
    sys.exit(code or 0)


def _fail(code: str, message: str, as_json: bool, exit_code: int = 1) -> NoReturn:
    if as_json:
        print_json({"error": {"code": code, "message": message}})
    else:
        label = click.style("Error:", fg="red", bold=True)
        click.echo(f"{label} {escape_wrappers(printable(message))}", err=True)
    sys.exit(exit_code)
