"""Validating the command or URL that a user gives for a capability, and detecting secrets in it."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from carnet.broker.requests import AddUpstream, NameProgram
from carnet.errors import CarnetError
from carnet.model.capability import SECRET_NAME, Target, checked_endpoint, header_name
from carnet.projects.caller import Caller
from carnet.system.environment import variables
from carnet.system.processes import find_program, search_path
from carnet.text.secrets import find_secret

# Scrubbing a secret shorter than this would garble every reply.
_SHORTEST_SECRET = 4
_SECRET_WORDS = re.compile(
    r"key|token|secret|passw(?:or)?d|passphrase|credential|authorization|cookie|webhook"
    r"|\b(?:pass|pwd?|auth|dsn|pat|sig|signature|salt)\b"
)
# Names that mention a secret but do not hold one, such as `key_file`.
_METADATA_WORDS = re.compile(
    r"\b(?:no|max|min|project|public|space|sort|partition)\b|keyword|tokenizer"
    r"|\b(?:mode|name|type|method|file|path|dir|limit|header|id|user|provider|enabled)$"
    r"|^(?!.*webhook).*\b(?:url|uri|endpoint|host)$"
)
_IDENTIFIER_WORDS = re.compile(r"\b(?:id|name|profile|model|region|bucket|version|tenant|org)\b")
# The password runs to the last @, since people leave / and @ unescaped. A port is not a password.
_URL_PASSWORD = re.compile(r"://[^\s:/]*:(?!\d+[/?])(\S+)@|^[\w.-]+:(\S+)@(?:tcp|unix)\(")
_PAIR = re.compile(
    r"""(?<![\w-])(?=([\w-]+)["']?(?:=|: ?(?!//)) ?(?:["']([^"']+)["']|([^\s&;"']+)))"""
)
_SCHEME = re.compile(r"(?i)^(?:Bearer|Basic|Token)(?: |$)")
_AUTHORIZATION = re.compile(r"\b(?:Bearer|Basic) ([\w.~+/=-]{8,})")
_REFERENCE = re.compile(r"\$\{[^{}]+\}|\$[A-Z_]+|\{(?:env|file):[^{}]+\}")

MAX_SECONDS = 86_400


def is_secret(name: str, value: str) -> bool:
    """Whether a setting's value is or contains a credential. The setting's `name` may be empty."""
    if _has_secret_name(name, value) or credentials_in(value) or find_secret(f"{name}={value}"):
        return True
    if "://" in value:
        # Services put a token before the host, into the path or into the query.
        parts = re.split(r"[/?&=#@]", re.sub(r"(://(?:[^/@]*@)?)[^/?]*", r"\1", value))
        return any(len(part) >= 16 and _looks_random(part) for part in parts)
    if name in ("-u", "--user") and re.fullmatch(r"[^:]+:.*\D.*", value):
        return True
    return _looks_random(value) and not _IDENTIFIER_WORDS.search(_words(name))


def credentials_in(text: str) -> list[str]:
    """The passwords and keys inside a URL, a connection string, a header or a piece of JSON."""
    values = [
        _SCHEME.sub("", quoted or bare)
        for name, quoted, bare in _PAIR.findall(text)
        if _has_secret_name(name, quoted or bare)
    ]
    found = [*passwords_in_urls(text), *filter(None, values), *_AUTHORIZATION.findall(text)]
    return list(dict.fromkeys([*found, *map(unquote, found)]))


def passwords_in_urls(text: str) -> list[str]:
    found = ("".join(groups) for groups in _URL_PASSWORD.findall(text))
    return [password for password in found if not _REFERENCE.fullmatch(password)]


def _has_secret_name(name: str, value: str) -> bool:
    words = _words(name)
    is_path = re.match(r"(?:~|\.\.?|[A-Za-z]:)[/\\]|/[\w.-]+(?:/|$)", value)
    is_switch = value.lower() in ("true", "false", "none", "default")
    is_plain = len(value) < _SHORTEST_SECRET or is_path or is_switch or _REFERENCE.fullmatch(value)
    return bool(_SECRET_WORDS.search(words)) and not _METADATA_WORDS.search(words) and not is_plain


def _looks_random(value: str) -> bool:
    """Whether letters and digits alternate often, as they seldom do in a name or a version."""
    changes = re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])", value)
    return len(changes) >= 4 and bool(re.fullmatch(r"[^\s/\\@:.-][^\s/\\@:]{7,}", value))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()


def target_of(caller: Caller, asked: NameProgram, default_folder: Path | None) -> Target:
    """Validate the program or URL that a person named, with its secrets, variables and limits."""
    words = [asked.command] if isinstance(asked.command, str) else list(asked.command)
    if not words or not words[0] or any("\0" in word for word in [*words, *asked.env]):
        raise CarnetError("invalid", "Give the program and its arguments after --, or a URL.")
    idle = asked.idle if isinstance(asked, AddUpstream) else AddUpstream.idle
    if not all(0 < seconds <= MAX_SECONDS for seconds in (asked.timeout, idle)):
        raise CarnetError(
            "invalid", f"--timeout and --idle must be over 0 and at most {MAX_SECONDS:,}."
        )
    secrets = {
        name: own or name for name, _, own in (given.partition("=") for given in asked.secret)
    }
    if not all(re.fullmatch(SECRET_NAME, n) and not find_secret(n) for n in secrets.values()):
        raise CarnetError(
            "invalid", "--secret takes a secret's name. Its value goes to `carnet secret set`."
        )
    fixed = dict(map(_variable, asked.env))
    texts = [" ".join(words), *(f"{name}={value}" for name, value in fixed.items())]
    if any(map(find_secret, texts)) or any(map(passwords_in_urls, [*words, *fixed.values()])):
        raise CarnetError(
            "secret",
            "That holds what looks like a secret. Store it with `carnet secret set NAME`, and give "
            "--secret VARIABLE=NAME. An argument can then hold ${VARIABLE}.",
        )
    times = float(asked.timeout), float(idle)
    if re.match(r"(?i)https?://", words[0]):
        if words[1:] or asked.folder:
            raise CarnetError("invalid", "A URL takes no arguments and no folder.")
        for header, value in (secrets | fixed).items():
            if not re.fullmatch(r"[!-~](?:[ -~]*[!-~])?", value) or not header_name(header):
                raise CarnetError("invalid", f"The header {header} must be one line of ASCII.")
        return Target([], checked_endpoint(words[0], "The URL"), secrets, fixed, "", "", *times)
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in secrets | fixed):
        raise CarnetError(
            "invalid", "A variable's name is letters, digits and _, as in API_KEY=MY_SECRET."
        )
    folder = caller.path(asked.folder).resolve() if asked.folder else default_folder
    if folder and not folder.is_dir():
        raise CarnetError("not_found", f"{folder} is not a folder.")
    # A relative PATH entry would run whatever an agent has put into its own folder.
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
        raise CarnetError(
            "invalid", "--env names a variable that is not set. Give it as NAME=VALUE."
        )
    return name, value if equals else variables()[name]
