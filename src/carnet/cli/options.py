"""Options and arguments that several commands take, and their shell completion."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from carnet.cli.command import open_requester
from carnet.errors import CarnetError
from carnet.memory.requests import ALL_PROJECTS, DRY_RUN, MODULE, SCOPE, SINCE, TOPIC, UNTIL, VAULT
from carnet.model.arguments import Argument, Option, arguments_of
from carnet.model.layout import TYPES
from carnet.text.plain import printable

F = TypeVar("F", bound=Callable[..., object])


def complete_id(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    with suppress(CarnetError), open_requester() as asking:
        name = context.info_name
        if name in ("restore", "approve", "reject"):
            listed = asking.list(state="forgotten" if name == "restore" else "draft")
        else:
            listed = asking.list()
        entries = [entry for entry in listed.memories if entry.id.startswith(typed)]
        return [CompletionItem(entry.id, help=printable(entry.title)) for entry in entries[:200]]
    return []


def _complete_type(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return [name for name in TYPES if name.startswith(typed)]


def of(request: type[Any], *, can_turn_off: bool = False) -> Callable[[F], F]:
    """Return a decorator that adds a CLI option for each field of a request class.

    Only the fields that are annotated with an `Option` get one.
    """

    def decorate(function: F) -> F:
        for argument in reversed(arguments_of(request)):
            if argument.annotation(Option):
                function = _option(argument, can_turn_off)(function)
        return function

    return decorate


def _option(argument: Argument, can_turn_off: bool = False) -> Callable[[F], F]:
    option, types = argument.annotation(Option), argument.types
    assert option
    flag, said = f"--{argument.name.replace('_', '-')}", option.help
    settings: dict[str, Any] = {"metavar": option.metavar}
    if types == [bool] and can_turn_off:
        flag, settings["default"] = f"{flag}/--{option.off}", None
    elif types == [bool]:
        settings["is_flag"] = True
    elif Sequence in types:
        said, settings["multiple"] = f"{said} Repeatable.", True
    else:
        choices = argument.choices and click.Choice(argument.choices, case_sensitive=False)
        settings["type"] = choices or (types[0] if types[0] in (int, float) else str)
        settings |= {"default": argument.default, "show_default": bool(argument.default)}
    complete = {"ID": complete_id, "TYPE": _complete_type}.get(option.metavar or "")
    return click.option(flag, help=said, shell_complete=complete, **settings)


def single(name: str, hint: object, option: Option) -> Callable[[F], F]:
    """Build one CLI option from a shared `Option`, for a command that has no request class."""
    return _option(Argument(name, hint, None, (option,)))


id_argument = click.argument("id", shell_complete=complete_id)
ids_argument = click.argument(
    "ids", metavar="ID...", nargs=-1, required=True, shell_complete=complete_id
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = single("dry_run", bool, DRY_RUN)
all_projects_option = single("all_projects", bool, ALL_PROJECTS)
scope_option = single("scope", str, SCOPE)
module_option = single("module", str, MODULE)
vault_option = single("vault", str, VAULT)
topic_option = single("topic", str, TOPIC)
since_option = single("since", str, SINCE)
until_option = single("until", str, UNTIL)
