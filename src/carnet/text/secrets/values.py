"""Tests that tell a real credential from a placeholder, a variable's name or a description."""

import binascii
import re
from collections.abc import Iterator
from functools import cache, cached_property

from ahocorasick_rs import BytesAhoCorasick, Implementation


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def has(pattern: str, value: str) -> bool:
    return compiled(pattern).search(value) is not None


class RunFinder:
    """Finds long runs of allowed characters that contain a given shape, in one fast pass.

    `classes` maps a letter to a pattern for one character, and the shapes are spelled in those
    letters: with `{"0": "[0-9]", "a": "[a-z]"}`, the shape `0a` is a digit before a letter.
    """

    def __init__(self, alphabet: str, least: int, classes: dict[str, str], shapes: str) -> None:
        self._alphabet, self._least, self._classes, self._shapes = alphabet, least, classes, shapes

    def runs(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each run in the text that is long enough and has a shape."""
        table, finder = self._compiled
        mask, end = text.encode("ascii", "replace").translate(table) + b" ", 0
        for _, inside, _ in finder.find_matches_as_indexes(mask):
            if inside >= end:
                start, end = mask.rfind(32, 0, inside) + 1, mask.find(32, inside)
                if end - start >= self._least:
                    yield start, end

    @cached_property
    def _compiled(self) -> tuple[bytes, BytesAhoCorasick]:
        classes = self._classes | {"-": self._alphabet, " ": "(?s)."}
        names = (next(n for n, own in classes.items() if has(own, chr(c))) for c in range(256))
        finder = BytesAhoCorasick(self._shapes.encode().split(), implementation=Implementation.DFA)
        return "".join(names).encode(), finder


def decoded(token: str) -> str:
    """Decode a token as base64 text, or return "" if it is not printable text."""
    try:
        text = binascii.a2b_base64(token + "==").decode().strip()
    except ValueError:
        return ""
    return text if "".join(text.split()).isprintable() else ""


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
    r"^(?>[\W_]|my|the|some|new|old|no(?:ne|t)?|set|db|user|name|pass(?:word|wd|phrase)?|pwd?|secret"
    r"|token|api|key|auth|access|value|test|dev|local|foo|bar|baz|str(?:ing)?|bytes|bool(?:ean)?"
    r"|null|nil|true|false|yes|undefined|empty|blank|unset|required|optional|default|hidden"
    r"|masked|hashed|encrypted|todo|tbd|text|input|prompt|postgres|mysql|root|admin|guest|oauth"
    r"|basic|an?|and|or|is)++$"
    r"|^(?:1password|argon2|bcrypt|scrypt|pbkdf2|sha-?\d|md5|base-?\d\d|aes-?\d|utf-?\d|oauth2)"
    r"|^(?:hmac-|[ehr]s(?:256|384|512)\b|(?:id_)?ed25519|\d{4}-\d\d-\d\d)"
    r"|^\d{1,3}(?:\+|-\d+|\+?-?[a-z-]{3,})$"
)
# Types, versions, sizes, addresses, links, hashes of passwords and the names of Kubernetes objects.
_TECHNICAL = (
    r"^(?:n?(?:var)?char|u?int|float|string|bytes?|text|binary|tls|x\.?509|pkcs|rfc|cve|iso|fido"
    r"|ntlm|scram|sha|cwe|v)[-_#v(]?\d[\d.,)]*+(?:-.*)?$"
    r"|^[\d.,:-]+[a-z%]{0,7}$|^[\w.+-]+@[a-z\d-]+\.[a-z.]+$"
    r"|\]\(|</?\w+/?>|^\$(?:2[aby]|argon2\w*|apr1|[156])\$|^[a-z\d]+(?:[-_./][a-z]+\d?){2,}$"
    r"|^[a-z\d_.-]+[-_](?:secrets?|credentials|creds|password)$|\.(?:txt|ya?ml|json|env|md|pem)$"
)


def is_stand_in(value: str) -> bool:
    lowered = value.lower()
    return has(_PLACEHOLDER, lowered) or has(_REFERENCE, value) or has(_DESCRIPTION, lowered)


def is_issued(value: str, _: re.Match[str]) -> bool:
    """Whether a value with a known key prefix, such as `ghp_`, is real rather than a sample."""
    tail = value[-20:]
    return not (
        has(r"xxxxx|your[_-]|[_-]here$|redacted|placeholder", value[:300].lower())
        or len(set(tail)) < 3
        or has(r"^[a-z]+(?:[_-][a-z]{1,14}\d{0,2}){3,}$", value[:300])
    )


def matches_key(value: str, _: re.Match[str]) -> bool:
    """Whether a value looks like a generated key. A value made of words is only a key's name."""
    if has(r"^[a-z]{20,}$", value):
        return not is_stand_in(value)
    return (
        len(value) >= 8
        and has(r"^[\x21-\x7e]+$", value)
        and has(r"[A-Za-z]\d|\d[A-Za-z]|[_-]\d{8}|(?:[a-z][A-Z]{2}[A-Za-z]{0,8}?){2}", value)
        and not has(r"^(?:(?:[A-Za-z][a-z]+|v)\d{0,2}[_./-]|(?:k8s|s3|e2e)[_-])+[a-z]+\d?$", value)
        and not has(r"^(?>[A-Z]?[a-z]{3,}+\d{0,2}+){2,}+(?<!\d)$", value)
        and not is_stand_in(value)
    )


def is_password(value: str, match: re.Match[str]) -> bool:
    """Whether the value after a label such as `password:` is a real password.

    A plain word counts only if it is quoted or assigned, as in code or settings.
    """
    if len(value) < 4 or is_stand_in(value):
        return False
    quoted = match["quote"] in ("'", '"')
    assigned = "=" in match["link"]
    if " " in value:
        return quoted and (assigned or "phrase" in match["name"]) and "pass" not in value.lower()
    if not has(r"^[\x21-\x7e\xc0-\u024f£€§]+$", value):
        return False
    if value.isdigit():
        return quoted or assigned or len(value) >= 6
    if has(r"^[a-z_]+\d?_\w+$|^\w*(?:[Pp]ass(?:word|wd)?|[Pp]wd?)\d?$", value) and not quoted:
        return has(r"\d\d|\d[a-z]", value)
    if has(r"\d|[A-Za-z][!@#$%^&*]+[A-Za-z]", value):
        return has(r"[A-Za-z]", value)
    if quoted:
        return value.lower() not in match["name"]
    after = match.string[match.end() : match.end() + 1]
    ends = after in ("", "\n", "\r", "`") or (match["link"] == "=" and after in " ;&")
    setting = assigned or (match["link"].strip() == ":" and match["name"][0] == "_")
    return ends and setting and len(value) >= 6 and has(r"^[A-Za-z][A-Za-z!-]+$", value)


def is_url_password(value: str, _: re.Match[str]) -> bool:
    return not is_stand_in(value)


def is_command_password(value: str, _: re.Match[str]) -> bool:
    """Whether an option's value is a password, not a port or a user id as in other commands."""
    return has("[A-Za-z]", value) and not is_stand_in(value)


def is_basic(value: str, _: re.Match[str]) -> bool:
    return has(r"[a-z\d][A-Z]", value) and not is_stand_in(value)


def always(value: str, _: re.Match[str]) -> bool:
    return True


# A phrase that asks for a password, or praises one: `enter-password`, `SuperSecret`.
_PHRASE = (
    r"^(?=.*(?:pass|pw|secret|s3cr|token|key|chang|fill|here|fixme))(?>[\W_]|pass(?:word|wd|phrase)?"
    r"|pwd?|secret|s3cr[e3]t|token|api|key|super|top|very|strong|secure|long|random(?:ly)?|complex"
    r"|unique|good|actual|real|plain|text|hashed|generated?|temp(?:orary)?|demo|test(?:ing)?|mock"
    r"|stub|dev(?:elopment)?|prod(?:uction)?|local|database|db|user|admin|root|app|account|smtp"
    r"|e?mail|redis|postgres|mysql|mongo|proxy|server|client|store|current|correct|wrong|invalid"
    r"|enter|put|type|choose|pick|paste|fill|fixme|set|use|changed?|please|goes|here|from|this|that"
    r"|some|the|new|old|not|my|me|it|in|is|to|be|of|an?)++$"
)
# What tests and tutorials use: `password123`, `TestPass123!`.
_SAMPLE = (
    r"^(?>[_-]|my|new|old|test|secure|strong|valid|wrong|mock|demo|user|api|pass(?:word)?|secret"
    r"|token|key)++@?123(?:45?6?)?!?$"
)
_TEMPLATE = r"^(?:__\w+__|@@?[\w.-]+@@?|%%\w+%%|#[A-Za-z_]+#|«.*»|‹.*›|(?i:tbc|n/a|x+[-\dx]*x))$"


def is_placeholder(text: str, start: int, end: int) -> bool:
    """Whether a match, from any rule, is only a placeholder or a sample value."""
    value = text[start:end]
    return len(value) <= 200 and (
        has(_PHRASE, value.lower())
        or has(_SAMPLE, value.lower())
        or has(_TEMPLATE, value)
        # Part of the public name of a .NET assembly.
        or text.endswith(("PublicKeyToken=", 'publicKeyToken="'), 0, start)
    )


def is_chosen(value: str) -> bool:
    """Whether a value looks like a password by its own form, such as letters mixed with digits.

    A plain word does not count, since it may only describe a password.
    """
    return (
        len(value) >= 6
        and has(r"^[^\s\x00-\x1f\u2e80-\uffff]+$", value)
        and has(r"[A-Za-z]", value)
        and has(r"\d|[A-Za-z][!@#$%^&*]+[A-Za-z]|(?:[a-z][A-Z]{2}[A-Za-z]{0,8}?){2}", value)
        and not has(_TECHNICAL, value.lower())
        and not is_stand_in(value)
    )


def is_word_or_chosen(value: str) -> bool:
    """Whether a value could be a password, counting plain words unless they are capitalised.

    A capitalised word may be a label.
    """
    is_word = has(r"^(?:[a-z][A-Za-z!-]{5,}|\d{6,})$", value) and "pass" not in value.lower()
    return is_chosen(value) or (is_word and not is_stand_in(value))


def is_generated(value: str) -> bool:
    """Whether a value looks generated: a UUID, or a long run that is no word or number."""
    runs = compiled(r"[A-Za-z\d+/]{12,}").findall(value)
    return (
        any(len(compiled(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]{2}").findall(run)) > 2 for run in runs)
        or has(r"^[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$", value)
    ) and not is_stand_in(value)


def is_key_like(value: str) -> bool:
    """Whether a value is a generated or chosen key. Separators suggest a key's name instead."""
    return is_generated(value) or (
        len(value) >= 10 and not has("[-_./:]", value) and is_chosen(value)
    )


# Words that are common in technical names, and in sentences about passwords.
_VOCABULARY = (
    r"pass\w*|pwd?|secrets?|tokens?|keys?|creds|credentials?|auth\w*|api|app|db|dev|test\w*|local"
    r"|prod\w*|staging|demo|user\w*|admin|name|id|env|config|file|vault|jwt|tls|ssl|cert|session"
    r"|client|server|service|change\w*|replace|random\w*|generated?|default|value|string|chars?"
    r"|characters?|bytes?|bits?|least|min|max|long|strong|same|only|not?|non|one|time|per|auto|the"
    r"|an?|to|in|of|on|or|and|for|is|be|by|as|at|it|use|set|my|our|this|that|with|from|here|must"
    r"|sha|aes|rsa|ecdsa|ed|base|utf|argon|bcrypt|pbkdf|oauth|http|port|node|python|java|postgres"
    r"|postgresql|mysql|redis|ubuntu|debian|windows|win|amd|arm|int|uint|float|step|version|line"
    r"|private|public|e?mail|enter|screen|page|form|flow|field|reset|oidc|sso|src|office|phase|latin|x"
    r"|replica|worker|host|web|cluster|instance|member|alice|bob|issue|bug|fix|error|build|release"
    r"|plaintext|cleartext|whatever|mismatch|never|always|over|when|than|then|have|been|into|also"
)


def is_made_up(value: str) -> bool:
    """Whether a value has a symbol or a non-technical word: `falcon42`, but not `postgres16`."""
    words = compiled(r"[A-Z]?[a-z]+|[A-Z]+").findall(value)
    return has("[!@#$%^&*]", value) or not all(map(_is_technical, words))


def is_passphrase(value: str) -> bool:
    """Whether a value is three or more words, none of them in the technical vocabulary."""
    words = compiled(r"[A-Z]?[a-z]+|[A-Z]+").findall(value)
    return (
        len(words) >= 3
        and has(r"^[A-Za-z]+\d*(?:([ ._+-])[A-Za-z\d]+(?:\1[A-Za-z\d]+)*)?!?$", value)
        and not any(map(_is_technical, words))
        and not has(_PLACEHOLDER, value.lower())
    )


def _is_technical(word: str) -> bool:
    return compiled(_VOCABULARY).fullmatch(word.lower()) is not None
