"""Finding credentials in text, so that they are refused before anything is stored.

Every repeat in a pattern is bounded or can start only once in a run of characters, which keeps
the search linear.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from carnet.errors import CarnetError

INVISIBLE = "[\xad\u034f\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]+"


@dataclass(frozen=True)
class Secret:
    kind: str
    start: int
    end: int


def find_secret(text: str) -> Secret | None:
    """The earliest secret. Where rules agree on the place, the more specific one names it."""
    visible = text if text.isascii() else re.sub(INVISIBLE, "", text)
    # The dotted capital is the one letter that grows when lowered, which would shift positions.
    lowered = visible.replace("İ", "i").lower()
    found = []
    for rule in _RULES:
        searched = visible if rule.cased else lowered
        for clue in rule.clues:
            if clue in searched:
                if secret := _first(rule, searched, visible):
                    found.append(secret)
                break
    if not found:
        return None
    first = min(found, key=lambda secret: secret.start)
    if len(visible) == len(text):
        return first
    return Secret(first.kind, _position(text, first.start), _position(text, first.end - 1) + 1)


def refuse_secret(text: str, where: str = "text") -> None:
    if secret := find_secret(text):
        line = text.count("\n", 0, secret.start) + 1
        column = secret.start - text.rfind("\n", 0, secret.start)
        raise CarnetError(
            "secret",
            f"The {where} holds what looks like {secret.kind} at line {line}, column {column}. "
            "Store where the secret lives, not its value, and rotate it if it has leaked.",
        )


def _position(text: str, visible_position: int) -> int:
    position = visible_position
    for hidden in re.finditer(INVISIBLE, text):
        if hidden.start() > position:
            break
        position += hidden.end() - hidden.start()
    return position


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def _has(pattern: str, value: str) -> bool:
    return _compiled(pattern).search(value) is not None


_PLACEHOLDER = (
    r"xxx|\*\*\*|\.\.\.|…|•|your|example|placeholder|redacted|dummy|(?:change|replace)[_-]?(?:me|th)"
    r"|[_-]here$|^(?:fake|sample|insert)|^(.)\1*$"
)
_REFERENCE = (
    r"^[<{\[(]|^[%#]?\{|^%[(\w]\w*[%)]|^%s$|\$[{(]|\{\{|^[~.]{0,2}/[\w.-]+/|^[a-z\d]+://"
    r"|^[A-Za-z]:\\|^[\w.-]+/[\w./-]+\.[a-z]{1,4}$"
    r"|^\$(?:env:\w+|[A-Z_][A-Z\d_]*|[A-Za-z_]+\d?)\b(?![!@#$%])|^(?:arn|env|vault|ssm|file|op):"
    r"|^[A-Za-z_](?:[A-Za-z_]*+|[A-Za-z\d]*+[._:][\w.:]*+|[a-z]+\d\d+)[(\[<]"
    r"|^[A-Z][A-Z\d]*(?:_[A-Z\d]+)+$|^[@:*&!-]{1,2}[A-Za-z_-]+$"
    r"|^[A-Za-z_]+\d?(?:(?:\??\.|::|->)[A-Za-z_]+\d{0,2})+!?$|^[a-z_-]+(?:/[a-z_-]+\d?)+$"
)
# Words that describe a credential or stand for one, and the defaults of local services.
_DESCRIPTION = (
    r"^(?:[\W_]|my|the|some|new|old|no(?:ne|t)?|set|db|user|name|pass(?:word|wd|phrase)?|pwd?|secret"
    r"|token|api|key|auth|access|value|test|dev|local|foo|bar|baz|str(?:ing)?|bytes|bool(?:ean)?"
    r"|null|nil|true|false|yes|undefined|empty|blank|unset|required|optional|default|hidden"
    r"|masked|hashed|encrypted|todo|tbd|text|input|prompt|postgres|mysql|root|admin|guest|oauth"
    r"|basic|an?|and|or|is)++$"
    r"|^(?:1password|argon2|bcrypt|scrypt|pbkdf2|sha-?\d|md5|base-?\d\d|aes-?\d|utf-?\d|oauth2)"
    r"|^(?:hmac-|[ehr]s(?:256|384|512)\b|(?:id_)?ed25519|\d{4}-\d\d-\d\d)"
    r"|^\d{1,3}(?:\+|-\d+|\+?-?[a-z-]{3,})$"
)


def _is_stand_in(value: str) -> bool:
    lowered = value.lower()
    return _has(_PLACEHOLDER, lowered) or _has(_REFERENCE, value) or _has(_DESCRIPTION, lowered)


def _is_issued(value: str, _: re.Match[str]) -> bool:
    """A known prefix is followed by something generated, not by filler or words."""
    tail = value[-20:]
    return not (
        _has(r"xxxxx|your[_-]|[_-]here$|redacted|placeholder", value[:300].lower())
        or len(set(tail)) < 3
        or _has(r"^[a-z]+(?:[_-][a-z]{1,14}\d{0,2}){3,}$", value[:300])
    )


def _is_key(value: str, _: re.Match[str]) -> bool:
    """Keys are generated, so a value made of words is the name of one."""
    if _has(r"^[a-z]{20,}$", value):
        return not _is_stand_in(value)
    return (
        len(value) >= 8
        and _has(r"^[\x21-\x7e]+$", value)
        and _has(r"[A-Za-z]\d|\d[A-Za-z]|[_-]\d{8}|(?:[a-z][A-Z]{2}[A-Za-z]{0,8}?){2}", value)
        and not _has(r"^(?:(?:[A-Za-z][a-z]+|v)\d{0,2}[_./-]|(?:k8s|s3|e2e)[_-])+[a-z]+\d?$", value)
        and not _has(r"^(?:[A-Z]?[a-z]{3,}+\d{0,2}+){2,}+(?<!\d)$", value)
        and not _is_stand_in(value)
    )


def _is_password(value: str, match: re.Match[str]) -> bool:
    """People choose passwords, so a plain word counts where the syntax makes it a value."""
    if len(value) < 4 or _is_stand_in(value):
        return False
    quoted = match["quote"] in ("'", '"')
    assigned = "=" in match["link"]
    if " " in value:
        return quoted and (assigned or "phrase" in match["name"]) and "pass" not in value.lower()
    if not _has(r"^[\x21-\x7e\xc0-\u024f£€§]+$", value):
        return False
    if value.isdigit():
        return quoted or assigned or len(value) >= 6
    if _has(r"^[a-z_]+\d?_\w+$|^\w*(?:[Pp]ass(?:word|wd)?|[Pp]wd?)\d?$", value) and not quoted:
        return _has(r"\d\d|\d[a-z]", value)
    if _has(r"\d|[A-Za-z][!@#$%^&*]+[A-Za-z]", value):
        return _has(r"[A-Za-z]", value)
    if quoted:
        return value.lower() not in match["name"]
    after = match.string[match.end() : match.end() + 1]
    ends = after in ("", "\n", "\r", "`") or (match["link"] == "=" and after in " ;&")
    setting = assigned or (match["link"].strip() == ":" and match["name"][0] == "_")
    return ends and setting and len(value) >= 6 and _has(r"^[A-Za-z][A-Za-z!-]+$", value)


def _is_url_password(value: str, _: re.Match[str]) -> bool:
    return not _is_stand_in(value)


def _is_command_password(value: str, _: re.Match[str]) -> bool:
    """Other commands use the same options for ports and user ids."""
    return _has("[A-Za-z]", value) and not _is_stand_in(value)


def _is_basic(value: str, _: re.Match[str]) -> bool:
    return _has(r"[a-z\d][A-Z]", value) and not _is_stand_in(value)


def _always(value: str, _: re.Match[str]) -> bool:
    return True


class _Rule(NamedTuple):
    kind: str
    clues: tuple[str, ...]  # The pattern is compiled and run only if one of these is present.
    pattern: str
    accepts: Callable[[str, re.Match[str]], bool] = _is_issued
    cased: bool = False


def _first(rule: _Rule, searched: str, text: str) -> Secret | None:
    pattern = _compiled(rule.pattern)
    for match in pattern.finditer(searched):
        start, end = match.span(pattern.groupindex.get("value", 0))
        if rule.accepts(text[start:end], match):
            return Secret(rule.kind, start, end)
    return None


def _prefixed(kind: str, prefixes: str, rest: str) -> _Rule:
    clues = tuple(prefixes.split())
    # Looking behind from after the prefix lets the engine skip ahead to its first letter.
    starts = "|".join(rf"{clue}(?<![A-Za-z0-9]{clue})" for clue in map(re.escape, clues))
    return _Rule(kind, clues, f"(?:{starts})(?:{rest})", cased=True)


# A bare value is taken greedily and then backed off its closing punctuation.
_VALUE = (
    r"(?:[bru]?\\?(?P<quote>[\"'`]))?(?P<value>(?(quote)[^\"'`\n\\]{1,200}+"
    r"|(?:[^\s\"'`,;&]|&(?!\w{1,30}=)){1,200}(?<![.)\]}?:])))"
)
_SUFFIX = r"(?:_(?:base|prod|production|staging|live|dev|\d))?"
_ASSIGNED = (
    r"\\?[\"'`*\]]{0,2}+(?:: ?(?:str|string|bytes)(?= ?=))?[ \t]{0,20}+"
    r"(?::=|=>|=(?!=)|:(?!:)|：)(?:\*\* )?[ \t]{0,20}+"
)
_SAID = r"(?: (?:for|of|to|on)(?: [\w.@-]{1,30}+){1,4}?)?(?: (?:is|was)(?: now)?:?|:) "
_PASSWORD = r"pass(?:word|wd|phrase|code)|(?:_|db |\b(?=pass=))pass\b|pwd|_pw\b"
_KEY_USES = ("api", "access", "secret", "private", "auth", "signing", "encryption", "master")
_KEY = (
    r"secret|token(?<!page.token)(?<!pagetoken)(?<!next.token)(?<!nexttoken)(?<!potency.token)"
    r"(?<!svg\?token)"  # A badge's token is published on purpose.
    rf"|(?:{'|'.join(_KEY_USES)}|account|app|license|subscription)[_ -]?key"
)


def _labelled(name: str) -> str:
    return rf"(?P<name>{name}){_SUFFIX}(?P<link>{_ASSIGNED}|{_SAID}){_VALUE}"


def _option(name: str) -> str:
    return rf"--(?P<name>(?:[a-z]{{1,12}}-)?(?:{name}))(?P<link> ){_VALUE}"


_RULES = (
    _prefixed("an AWS access key", "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}(?![A-Za-z0-9])"),
    _Rule(
        "an AWS secret key",
        ("aws", "secret"),
        r"(?:aws[_ -]?secret(?:[_ -]?key)?|secret[_ -]?access[_ -]?key|aws_session_token)"
        r"(?: is)?[\s\"'`*:=>]{1,12}+(?P<value>[a-z0-9/+]{40,}+)",
    ),
    _prefixed("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{20,}"),
    _prefixed(
        "a GitLab token", "glpat- gldt- glrt- glptt- glcbt- gloas- glsoat- glagent-", r"[\w-]{20,}"
    ),
    _prefixed("a Slack token", "xox", r"[abceoprs]-\d[\w-]{9,}"),
    _prefixed("a Slack token", "xapp-", r"\d-[\w-]{10,}"),
    _prefixed(
        "a Slack webhook", "hooks.slack.com/", r"[a-z]{1,12}/T\w{2,20}/(?:\w{2,24}/){1,2}\w{16,}"
    ),
    _prefixed("a Stripe key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", r"[A-Za-z0-9]{16,}"),
    _prefixed("a Google API key", "AIza", r"[\w-]{30,}"),
    _prefixed("a Google OAuth token", "ya29. 1//0", r"(?:c\.)?[\w-]{20,}"),
    _prefixed("a Google client secret", "GOCSPX-", r"[\w-]{20,}"),
    _prefixed("a Carnet hub token", "carnet_", r"[0-9a-f]{48}"),
    _prefixed("an Anthropic key", "sk-ant-", r"[\w-]{20,}"),
    _prefixed("an OpenAI key", "sk-", r"(?:proj|svcacct|admin)-[\w-]{20,}|[A-Za-z0-9]{20,}"),
    _prefixed("an npm token", "npm_", r"[A-Za-z0-9]{30,}"),
    _prefixed("a PyPI token", "pypi-Ag", r"[\w-]{30,}"),
    _prefixed("a Hugging Face token", "hf_", r"[A-Za-z0-9]{30,}"),
    _prefixed("a SendGrid key", "SG.", r"[\w-]{22}\.[\w-]{43}"),
    _prefixed("a private key", "AGE-SECRET-KEY-1", r"[A-Z0-9]{40,}"),
    _Rule(
        "a JSON Web Token",
        ("eyJ",),
        r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
        _always,
        cased=True,
    ),
    _Rule(
        "a private key",
        ("PRIVATE KEY",),
        r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?[ -]{0,6}+"
        r"(?:[\s\"'>#+,]|\\[nr]|(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]{0,100}+){0,60}+"
        r"[A-Za-z0-9+/]{16,}",
        cased=True,
    ),
    _Rule(
        "a private key", ("Private-Lines:",), r"Private-Lines: \d{1,3}\s{1,20}\S{16,}", cased=True
    ),
    _Rule(
        "a password in a URL",
        ("@",),
        r"://[^\s/:@\"'<>]{0,100}+:(?P<value>[^\s/@\"'<>]{1,200}+)@[\w\[]",
        _is_url_password,
    ),
    _Rule("a token in a URL", ("@",), r"://(?P<value>[a-z0-9]{32,200}+)(?::[\w-]{0,20})?@"),
    _Rule("a bearer token", ("bearer",), r"bearer +(?P<value>[\w.~+/=-]{12,200})", _is_key),
    _Rule(
        "an authorization value",
        ("authorization",),
        r"authorization[\"'\]:= ]{1,8}+(?:(?:token|oauth|apikey|bot) )?"
        r"(?P<value>[\w.~+/=-]{16,200})",
        _is_key,
    ),
    _Rule(
        "an authorization value",
        ("authorization",),
        r"authorization[\"'\]:=, ]{1,8}+basic (?P<value>[a-z0-9+/=]{8,200})",
        _is_basic,
    ),
    _Rule("a password", ("pass", "pw"), _labelled(f"_?(?:{_PASSWORD})"), _is_password),
    _Rule("a password", ("-pass",), _option("password|passphrase"), _is_password),
    _Rule(
        "a password",
        ("curl ",),
        r" (?:-u|--user) [\"']?[\w.@-]{1,60}+:(?P<value>[^\s\"'`]{4,200})",
        _is_command_password,
    ),
    _Rule(
        "a password",
        ("mysql",),
        r"mysql(?:dump|admin)? [^\n]{0,80}?(?<= )-p[\"']?(?P<value>[^\s\"'`]{4,200})",
        _is_command_password,
    ),
    _Rule(
        "a secret key or token",
        # A bare "key" is in most frontmatter.
        ("secret", "token", "_key", "-key", " key", "ikey", "skey", "tkey", "ekey"),
        _labelled(_KEY),
        _is_key,
    ),
    _Rule("a secret key or token", ("-token ", "-secret ", "-key "), _option(_KEY), _is_key),
)
