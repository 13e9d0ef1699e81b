"""The basic rules for finding secrets, which apply to every file in a vault.

Never widen these rules: a file that one version stored would be held back by the next, and a
history that contains it could not be pushed. A new rule belongs in `shapes`.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from carnet.text.secrets.values import (
    always,
    is_basic,
    is_command_password,
    is_issued,
    is_password,
    is_url_password,
    matches_key,
)


class Rule(NamedTuple):
    kind: str
    clues: tuple[str, ...]  # The pattern is compiled and run only if one of these is present.
    pattern: str
    accepts: Callable[[str, re.Match[str]], bool] = is_issued
    cased: bool = False
    reach: int = 0
    """If set, the most characters before a keyword in `clues` that a match can start."""
    anchors: tuple[str, ...] = ()
    """The keywords that `reach` counts from, if a match need not contain one of `clues`."""


NAME_REACH = 16
"""The most characters in a setting's name before its keyword, as in `subscription_key`."""
KEY_CLUES = ("secret", "token", "key", "credential")


def prefixed(kind: str, prefixes: str, rest: str) -> Rule:
    clues = tuple(prefixes.split())
    # Looking behind from after the prefix lets the engine skip ahead to its first letter.
    starts = "|".join(rf"{clue}(?<![A-Za-z0-9]{clue})" for clue in map(re.escape, clues))
    return Rule(kind, clues, f"(?:{starts})(?:{rest})", cased=True)


# A bare value is taken greedily and then backed off its closing punctuation.
VALUE = (
    r"(?:[bru]?\\?(?P<quote>[\"'`]))?(?P<value>(?(quote)[^\"'`\n\\]{1,200}+"
    r"|(?:[^\s\"'`,;&]|&(?!\w{1,30}=)){1,200}(?<![.)\]}?:])))"
)
_SUFFIX = r"(?:_(?:base|prod|production|staging|live|dev|\d))?"
ASSIGNED = (
    r"\\?[\"'`*\]]{0,2}+(?:: ?(?:str|string|bytes)(?= ?=))?[ \t]{0,20}+"
    r"(?::=|=>|=(?!=)|:(?!:)|：)(?:\*\* )?[ \t]{0,20}+"
)
_SAID = r"(?: (?:for|of|to|on)(?: [\w.@-]{1,30}+){1,4}?)?(?: (?:is|was)(?: now)?:?|:) "
_PASSWORD = r"pass(?:word|wd|phrase|code)|(?:_|db |\b(?=pass=))pass\b|pwd|_pw\b"
KEY_USES = (
    *("api", "access", "secret", "private", "auth", "signing", "encryption", "master"),
    *("account", "app", "license", "subscription"),
)
KEY = (
    r"secret|token(?<!page.token)(?<!pagetoken)(?<!next.token)(?<!nexttoken)(?<!potency.token)"
    r"(?<!svg\?token)"  # A badge's token is published on purpose.
    rf"|(?:{'|'.join(KEY_USES)})[_ -]?key"
)


def _labelled(name: str) -> str:
    return rf"(?P<name>{name}){_SUFFIX}(?P<link>{ASSIGNED}|{_SAID}){VALUE}"


def _option(name: str) -> str:
    return rf"--(?P<name>(?:[a-z]{{1,12}}-)?(?:{name}))(?P<link> ){VALUE}"


RULES = (
    prefixed("an AWS access key", "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}(?![A-Za-z0-9])"),
    Rule(
        "an AWS secret key",
        ("aws", "secret"),
        r"(?:aws[_ -]?secret(?:[_ -]?key)?|secret[_ -]?access[_ -]?key|aws_session_token)"
        r"(?: is)?[\s\"'`*:=>]{1,12}+(?P<value>[a-z0-9/+]{40,}+)",
    ),
    prefixed("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{20,}"),
    prefixed(
        "a GitLab token", "glpat- gldt- glrt- glptt- glcbt- gloas- glsoat- glagent-", r"[\w-]{20,}"
    ),
    prefixed("a Slack token", "xox", r"[abceoprs]-\d[\w-]{9,}"),
    prefixed("a Slack token", "xapp-", r"\d-[\w-]{10,}"),
    prefixed(
        "a Slack webhook", "hooks.slack.com/", r"[a-z]{1,12}/T\w{2,20}/(?:\w{2,24}/){1,2}\w{16,}"
    ),
    prefixed("a Stripe key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", r"[A-Za-z0-9]{16,}"),
    prefixed("a Google API key", "AIza", r"[\w-]{30,}"),
    prefixed("a Google OAuth token", "ya29. 1//0", r"(?:c\.)?[\w-]{20,}"),
    prefixed("a Google client secret", "GOCSPX-", r"[\w-]{20,}"),
    prefixed("a Carnet hub token", "carnet_", r"[0-9a-f]{48}"),
    prefixed("an Anthropic key", "sk-ant-", r"[\w-]{20,}"),
    prefixed("an OpenAI key", "sk-", r"(?:proj|svcacct|admin)-[\w-]{20,}|[A-Za-z0-9]{20,}"),
    prefixed("an npm token", "npm_", r"[A-Za-z0-9]{30,}"),
    prefixed("a PyPI token", "pypi-Ag", r"[\w-]{30,}"),
    prefixed("a Hugging Face token", "hf_", r"[A-Za-z0-9]{30,}"),
    prefixed("a SendGrid key", "SG.", r"[\w-]{22}\.[\w-]{43}"),
    prefixed("a private key", "AGE-SECRET-KEY-1", r"[A-Z0-9]{40,}"),
    Rule(
        "a JSON Web Token",
        ("eyJ",),
        r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
        always,
        cased=True,
    ),
    Rule(
        "a private key",
        ("PRIVATE KEY",),
        r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?[ -]{0,6}+"
        r"(?>[\s\"'>#+,]|\\[nr]|(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]{0,100}+){0,60}+"
        r"[A-Za-z0-9+/]{16,}",
        cased=True,
    ),
    Rule(
        "a private key", ("Private-Lines:",), r"Private-Lines: \d{1,3}\s{1,20}\S{16,}", cased=True
    ),
    Rule(
        "a password in a URL",
        ("@",),
        r"://[^\s/:@\"'<>]{0,100}+:(?P<value>[^\s/@\"'<>]{1,200}+)@[\w\[]",
        is_url_password,
    ),
    Rule("a token in a URL", ("@",), r"://(?P<value>[a-z0-9]{32,200}+)(?::[\w-]{0,20})?@"),
    Rule("a bearer token", ("bearer",), r"bearer +(?P<value>[\w.~+/=-]{12,200})", matches_key),
    Rule(
        "an authorization value",
        ("authorization",),
        r"authorization[\"'\]:= ]{1,8}+(?:(?:token|oauth|apikey|bot) )?"
        r"(?P<value>[\w.~+/=-]{16,200})",
        matches_key,
    ),
    Rule(
        "an authorization value",
        ("authorization",),
        r"authorization[\"'\]:=, ]{1,8}+basic (?P<value>[a-z0-9+/=]{8,200})",
        is_basic,
    ),
    Rule(
        "a password", ("pass", "pw"), _labelled(f"_?(?:{_PASSWORD})"), is_password, reach=NAME_REACH
    ),
    Rule("a password", ("-pass",), _option("password|passphrase"), is_password),
    Rule(
        "a password",
        ("curl ",),
        r" (?:-u|--user) [\"']?[\w.@-]{1,60}+:(?P<value>[^\s\"'`]{4,200})",
        is_command_password,
    ),
    Rule(
        "a password",
        ("mysql",),
        r"mysql(?:dump|admin)? [^\n]{0,80}?(?<= )-p[\"']?(?P<value>[^\s\"'`]{4,200})",
        is_command_password,
    ),
    Rule(
        "a secret key or token",
        # A bare "key" is in most frontmatter.
        ("secret", "token", "_key", "-key", " key", "ikey", "skey", "tkey", "ekey"),
        _labelled(KEY),
        matches_key,
        reach=NAME_REACH,
        anchors=KEY_CLUES,
    ),
    Rule("a secret key or token", ("-token ", "-secret ", "-key "), _option(KEY), matches_key),
)
