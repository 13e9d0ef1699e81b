"""Checking what a person names to be run or called, before it is recorded."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from carnet.domain.capability import SECRET_NAME, checked_endpoint, header_name
from carnet.domain.secrets import find_secret
from carnet.domain.upstream import Target
from carnet.errors import CarnetError
from carnet.features.broker.recognition import passwords_in_urls
from carnet.features.projects.caller import Caller
from carnet.storage.environment import variables
from carnet.system.processes import find_program, search_path

MOST_SECONDS = 86_400


@dataclass(frozen=True, kw_only=True)
class Naming:
    name: str
    command: Sequence[str]
    """A program and its arguments, or one URL."""
    secret: Sequence[str] = ()
    """Each as `VARIABLE=SECRET`, or one name for both."""
    env: Sequence[str] = ()
    """Each as `VARIABLE=VALUE`, or a name whose present value is taken."""
    folder: str | os.PathLike[str] | None = None
    timeout: float = Target.seconds
    idle: float = Target.idle_seconds
    replace: bool = False


def target_of(caller: Caller, asked: Naming, default_folder: Path | None) -> Target:
    words = [asked.command] if isinstance(asked.command, str) else list(asked.command)
    if not words or not words[0] or any("\0" in word for word in [*words, *asked.env]):
        raise _invalid("Give the program and its arguments after --, or a URL.")
    if not all(0 < seconds <= MOST_SECONDS for seconds in (asked.timeout, asked.idle)):
        raise _invalid(f"A time must be over 0 seconds, and at most {MOST_SECONDS:,}.")
    secrets = {
        name: own or name for name, _, own in (given.partition("=") for given in asked.secret)
    }
    if not all(re.fullmatch(SECRET_NAME, n) and not find_secret(n) for n in secrets.values()):
        raise _invalid("--secret takes a secret's name. Its value goes to `carnet secret set`.")
    fixed = dict(map(_variable, asked.env))
    texts = [" ".join(words), *(f"{name}={value}" for name, value in fixed.items())]
    if any(map(find_secret, texts)) or any(map(passwords_in_urls, [*words, *fixed.values()])):
        raise CarnetError(
            "secret",
            "That holds what looks like a secret. Store it with `carnet secret set NAME`, and give "
            "--secret VARIABLE=NAME. An argument can then hold ${VARIABLE}.",
        )
    times = float(asked.timeout), float(asked.idle)
    if re.match(r"(?i)https?://", words[0]):
        if words[1:] or asked.folder:
            raise _invalid("A URL takes no arguments and no folder.")
        for header, value in (secrets | fixed).items():
            if not re.fullmatch(r"[!-~](?:[ -~]*[!-~])?", value) or not header_name(header):
                raise _invalid(f"The header {header} must be one line of ASCII.")
        return Target([], checked_endpoint(words[0], "The URL"), secrets, fixed, "", "", *times)
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in secrets | fixed):
        raise _invalid("A variable's name is letters, digits and _, as in API_KEY=MY_SECRET.")
    folder = caller.path(asked.folder).resolve() if asked.folder else default_folder
    if folder and not folder.is_dir():
        raise CarnetError("not_found", f"{folder} is not a folder.")
    # A relative entry would run whatever an agent has put into its own folder.
    entries = (fixed.pop("PATH", None) or search_path(variables())).split(os.pathsep)
    path = os.pathsep.join(filter(os.path.isabs, entries))
    named = str(caller.path(words[0])) if os.path.dirname(words[0]) else words[0]
    program = find_program(named, path)
    if not program:
        raise CarnetError("not_found", f"There is no program {words[0][:200]!r} to run.")
    return Target(
        [os.path.abspath(program), *words[1:]], "", secrets, fixed, str(folder or ""), path, *times
    )


def _variable(given: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not equals and name not in variables():
        raise _invalid("--env names a variable that is not set. Give it as NAME=VALUE.")
    return name, value if equals else variables()[name]


def _invalid(message: str) -> CarnetError:
    return CarnetError("invalid", message)
