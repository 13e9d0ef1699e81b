"""Telling credentials from plain settings, among a server's variables, headers and arguments."""

import re
from urllib.parse import unquote

from carnet.domain.secrets import find_secret

# Scrubbing anything shorter would garble every reply.
_SHORTEST_SECRET = 4
_TELLING = re.compile(
    r"key|token|secret|passw(?:or)?d|passphrase|credential|authorization|cookie|webhook"
    r"|\b(?:pass|pwd?|auth|dsn|pat|sig|signature|salt)\b"
)
# Names that speak of a secret and hold none.
_ABOUT = re.compile(
    r"\b(?:no|max|min|project|public|space|sort|partition)\b|keyword|tokenizer"
    r"|\b(?:mode|name|type|method|file|path|dir|limit|header|id|user|provider|enabled)$"
    r"|^(?!.*webhook).*\b(?:url|uri|endpoint|host)$"
)
_IDENTIFYING = re.compile(r"\b(?:id|name|profile|model|region|bucket|version|tenant|org)\b")
# The password runs to the last @, since people leave / and @ in it unescaped. A port is none.
_URL_PASSWORD = re.compile(r"://[^\s:/]*:(?!\d+[/?])(\S+)@|^[\w.-]+:(\S+)@(?:tcp|unix)\(")
_PAIR = re.compile(
    r"""(?<![\w-])(?=([\w-]+)["']?(?:=|: ?(?!//)) ?(?:["']([^"']+)["']|([^\s&;"']+)))"""
)
_SCHEME = re.compile(r"(?i)^(?:Bearer|Basic|Token)(?: |$)")
_AUTHORIZATION = re.compile(r"\b(?:Bearer|Basic) ([\w.~+/=-]{8,})")
_REFERENCE = re.compile(r"\$\{[^{}]+\}|\$[A-Z_]+|\{(?:env|file):[^{}]+\}")


def is_secret(name: str, value: str) -> bool:
    """Whether the value is a credential, or holds one. `name` may be empty."""
    if _is_named_so(name, value) or credentials_in(value) or find_secret(f"{name}={value}"):
        return True
    if "://" in value:
        # Services put a token before the host, into the path or into the query.
        parts = re.split(r"[/?&=#@]", re.sub(r"(://(?:[^/@]*@)?)[^/?]*", r"\1", value))
        return any(len(part) >= 16 and _looks_random(part) for part in parts)
    if name in ("-u", "--user") and re.fullmatch(r"[^:]+:.*\D.*", value):
        return True
    return _looks_random(value) and not _IDENTIFYING.search(_words(name))


def credentials_in(text: str) -> list[str]:
    """The passwords and keys inside a URL, a connection string, a header or a piece of JSON."""
    values = [
        _SCHEME.sub("", quoted or bare)
        for name, quoted, bare in _PAIR.findall(text)
        if _is_named_so(name, quoted or bare)
    ]
    found = [*passwords_in_urls(text), *filter(None, values), *_AUTHORIZATION.findall(text)]
    return list(dict.fromkeys([*found, *map(unquote, found)]))


def passwords_in_urls(text: str) -> list[str]:
    found = ("".join(groups) for groups in _URL_PASSWORD.findall(text))
    return [password for password in found if not _REFERENCE.fullmatch(password)]


def _is_named_so(name: str, value: str) -> bool:
    words = _words(name)
    is_path = re.match(r"(?:~|\.\.?|[A-Za-z]:)[/\\]|/[\w.-]+(?:/|$)", value)
    is_switch = value.lower() in ("true", "false", "none", "default")
    is_plain = len(value) < _SHORTEST_SECRET or is_path or is_switch or _REFERENCE.fullmatch(value)
    return bool(_TELLING.search(words)) and not _ABOUT.search(words) and not is_plain


def _looks_random(value: str) -> bool:
    """Letters and digits that keep changing places, as they seldom do in a name or a version."""
    changes = re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])", value)
    return len(changes) >= 4 and bool(re.fullmatch(r"[^\s/\\@:.-][^\s/\\@:]{7,}", value))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
