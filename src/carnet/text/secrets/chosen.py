"""Finding human-chosen passwords in sentences, commands and code of any syntax.

The more a value looks like a password, the less context it needs. `Falcon2024!` needs none,
`Falcon2024` needs a nearby word for a password or a login, and `falcon-velvet-orbit` needs a
sentence that calls it a password.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from carnet.text.secrets.generated import randomness
from carnet.text.secrets.values import RunFinder, compiled, has, is_chosen, is_made_up

# A digit or a symbol beside a letter. An asterisk counts only inside a word, unlike emphasis.
_CANDIDATES = RunFinder(
    r"[^\s\"'`|<>]",
    6,
    {"a": "[A-Za-z]", "0": "[0-9]", "!": "[!@#$%^&]", "_": "_", "*": r"\*"},
    "a0 a! _0 _! 0a !a a*a a*0 a*_ 0*a 0*0 0*_ _*a _*0 _*_",
)
_OPENING = re.compile(r"^(?:[^\x00-\u024f]+|\*\*)?[(\[]*")
_LEAD = r"(?:[\w.@/-]{1,60}[=:]|[\w.@-]{1,40}[/,]|[a-z]{2,20}%(?=[A-Z])|-p){1,3}"
_WORDS_AND_NUMBER = r"^\d{0,4}(?:[A-Za-z][a-z]{2,}+[_.-]?){1,4}\d{1,8}[A-Za-z]{0,12}_?$"
_LEET = (
    r"^[A-Z]?[a-z]*+(?>[013457]{1,2}[A-Za-z][a-z]{0,6}+[_-]?)++(?:[013457]?[_-])?\d++$"
    r"|^(?>[A-Z]?[a-z]*+[01345]){2,}+[a-z]++$"
)
# A decorator, a variable, a colour, a package's version, a numbered issue, a share or a glob.
_REFERENCE = r"^[@#$%&*]|^[a-z\d._-]+[@#][a-z\d_.-]+$|^[\d.]+%|[_.-]\*|\*[_.-]|^[a-z_]+\d?\*"
_UNMISTAKABLE = (
    r"^(?:[A-Z][a-z]{2,}+){1,4}"
    r"(?:\d{2,6}[!#$@]{1,3}|(?:[!$]\d{1,6}|@\d{3,6}|#20\d\d)[!#$@]?)$"
)
_CODE = (
    r"\(\)|\]\(|\w\([\w.]*(?:[,)]|$)|\w\[[\w:-]*\]|[$%#]\{|&\w+[=;]|%[23][\dA-F]|\\|//"
    r"|[=!~<>]=|\*\*|@[\w-]+\.\w|@[~^v]?\d+\.|^[\w.-]+/[\w./-]+|\{\d|[a-z]-[a-z].*\]"
    r"|@(?:tcp|unix)\(|%[\dA-F]{2}%|\.py-|::|\.\w{1,4}#|^[\w.-]+\.[a-z]{2,4}$"
)

_PASSWORD = (
    r"pass(?:word|wd|phrase|code|wort)s?|(?<![a-z])(?:pwd?|p/w|psk)|contraseña|senha|mot de passe"
    r"|kennwort|wachtwoord|пароль|密码|パスワード"
    r"|(?<=[a-z_.-])(?<!by)(?<!com)(?<!proxy_)pass|(?:admin|root|db|wifi|the|my|and|user|,) pass"
)
# In "password hashing" or "password reset", the subject is not a password.
_SUBJECT = (
    rf"(?:{_PASSWORD})"
    r"(?![a-z])(?!-[a-z]| (?!(?:is|was|for|of|on|to|at|in|as|we|i|you|they|he|she|it|that|which|has"
    r"|will|should|now|here|there|when|from|and|or|set|changed|\w+[^\x00-\x7f]\w*|ist|es|est|de[ls]?"
    r"|du|para)\b)[a-z]{2,}+(?![^\s,.:;]))"
)
_LOGIN = (
    r"\b(?:log(?:ged)?[ -]?(?:ins?|on)|sign(?:ed)?[ -]?(?:in|on)|creds|credentials?|account|admin"
    r"|root|user(?:name)?|ssh|sudo|unlock\w*|(?:en|de)crypt\w*|wi-?fi|vpn|auth\w*|secrets?|salt"
    r"|keystore|get into)\b|_auth|_salt|_secret|\w@[\w-]+\.[a-z]"
)
# Commands, calls and settings that take a password by its position.
_TAKES_PASSWORD = (
    r"(?:add_user|change_password|wpa_passphrase|net use|smbclient |securestring|lftp|xfreerdp"
    r"|mc alias set|secrets? (?:set|put|add)|"
    r"snmp.*community|http -a|ssh-keygen.* -[np])(?:.*[\s\"':,%=])?$"
    r"|(?:login|credentials?|connect(?:ion)?|auth|authenticate|bind|create_?\w*user)"
    r" ?[=:]? ?[(\[][^(]*, ?[\"']$"
    r"|(?:masterauth|bindpw|rootpw|^auth|(?:enable|\d) secret(?: 0)?) [\"']?$"
    r"|(?:_auth\w*|salt|pepper|credential|(?:secret|shared)[_-]?key|secret)"
    r"[\"']? ?[:=] ?[\"']?(?:\w+[:/])?$"
)
_PIPED_TO_LOGIN = r"^[\"']? ?\|.*(?:sudo -s|secret|passw|login)"
_LEADS_TO_VALUE = (
    r"(?:\b(?:is|was|to|be|with|use|using|try|tried|and|now|still|enter|type|ist|es|est)|'s|[:=/(>|→–—-]|是"
    rf"|{_PASSWORD})[\s\"'`*]*$"
)
_AFTER_ACCOUNT = (
    r"(?:(?<![\w-])(?:[a-z][\w.-]*|Admin\w*)[`\"'*]*(?: ?/ ?|:)|@[\w.-]+[`*]*(?:,| and| with)? "
    r"|(?:\bas \S+|locked|crypted|protected) (?:with|using) |\b(?:are|is) \S+ and )[\"'`*]*$"
)
_ENDS_CLAUSE = r"^(?:\W*$|[\"'`*.,;)]| [(~-]| (?:works|for|on|if|when|and|to|at|as|then|now)\b)"
_ACCESS = (
    rf"{_SUBJECT}|\b(?:log ?ins?|creds|credentials?|basic auth|htaccess|wi-?fi|vpn|pass|key is)\b"
    r"|\buse \w+ and \s"
)
_FLAG = r"(?:\s-[pw] ?|/p:|openssl.* -k |snmp.* -c |setuser.*>)[\"']?$"
_TAKES_A_NAME = (
    r"mkdir|cargo|mvn|compose|nix|pytest|tsc|npx|conda|npm|yarn|msbuild|dotnet|git |claude"
)
_CONTEXT_CHARS = 120
_POSSIBLE, _PLAUSIBLE, _LIKELY, _CERTAIN = 1, 2, 3, 4


def chosen_passwords(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each human-chosen password in a text."""
    for begins, ends in _CANDIDATES.runs(text):
        if ends - begins <= _CONTEXT_CHARS:
            for start, end, looks in _possible_values(text[begins:ends]):
                if _is_password(text, begins + start, begins + end, looks):
                    yield begins + start, begins + end
                    break


@lru_cache(maxsize=1 << 15)
def _possible_values(whole: str) -> list[tuple[int, int, int]]:
    """Return the start, end and likelihood of each possible password in a run of characters.

    Surrounding punctuation is excluded, as is a name or an account in front.
    """
    run = _OPENING.sub("", whole, 1)
    start = len(whole) - len(run)
    run = run.rstrip(".,;:)]}。").removesuffix("**")
    lead = compiled(_LEAD).match(run)
    starts = [lead.end()] if lead else []
    if not lead or (has("[!@#$%^&*]", run) and randomness(lead[0][:-1]) > 8):
        starts.append(0)
    return [
        (start + at, start + len(run), looks) for at in starts if (looks := _likelihood(run[at:]))
    ]


def _is_password(text: str, start: int, end: int, looks: int) -> bool:
    if looks == _CERTAIN:
        return True
    value = text[start:end]
    written, after = _sentence(text, start, end)
    before, after = written.lower(), after.lower()
    if has(_TAKES_PASSWORD, before) or has(_PIPED_TO_LOGIN, after):
        return True
    if has(_FLAG, before) and not has(_TAKES_A_NAME, before):
        return looks >= _PLAUSIBLE or has(r"^[A-Z][a-z]{4}|^[a-z]{5,}\d\d$", value)
    # A message that holds only the value is probably the answer to a password prompt.
    if looks == _LIKELY and len(text) < 2 * _CONTEXT_CHARS and text.strip(" \n`'\"") == value:
        return True
    if looks == _LIKELY:
        return has(f"{_PASSWORD}|{_LOGIN}", f"{before} {after}") or has(_AFTER_ACCOUNT, written)
    if looks == _PLAUSIBLE and has(_ENDS_CLAUSE, after):
        is_given = has(_LEADS_TO_VALUE, before) or has(_AFTER_ACCOUNT, written)
        is_argument = has(r"(?:[\"'`]|tried )$", before) and has(_PASSWORD, before)
        if is_argument or (is_given and has(_ACCESS, f"{before} {after}")):
            return True
    return (
        (has(_SUBJECT, before) and has(_LEADS_TO_VALUE, before))
        or has(rf"^[\"'`*]* (?:is|was|as|for) (?:\w+ ){{0,3}}{_SUBJECT}", after)
        or (has(_LOGIN, before) and has(_AFTER_ACCOUNT, written) and has(r"\d.*\d$|^[A-Z]", value))
    )


def _likelihood(value: str) -> int:
    """Rate how much a value looks like a password, from 0 (not at all) to `_CERTAIN`."""
    if not 6 <= len(value) <= 64 or not has(r"[\d!@#$%^&*]", value) or has(_CODE, value):
        return 0
    has_symbol = has(r".[!@#$%^&*]", value)
    if drawn := _generated_likelihood(value, has_symbol):
        return drawn
    # The quick tests come first, since most values here are names in source code.
    if has(r"[][(){}:;,/=]", value) or not (has_symbol or _is_word_with_digits(value)):
        return 0
    if not is_chosen(value) or not is_made_up(value):
        return 0
    if has(_UNMISTAKABLE, value):
        return _CERTAIN
    if not has_symbol:
        # Machines and steps are numbered 1 or 01, and few products have reached version 30.
        is_odd = len(value) >= 8 and has(
            r"[a-z\d](?:[3-9]\d|[1-9]\d{2,3})_?$|[a-z]{10}\d\d?$", value
        )
        return _PLAUSIBLE if is_odd else _POSSIBLE
    if has(_REFERENCE, value):
        return 0
    may_be_numbered = has(r"^[A-Za-z]+(?:@\d\d?|#\d+)$", value)
    return _LIKELY if has(r"\d", value) and len(value) >= 8 and not may_be_numbered else _PLAUSIBLE


def _is_word_with_digits(value: str) -> bool:
    """Whether a value is words and a number, or a word with digits in place of letters."""
    return has(_WORDS_AND_NUMBER, value) or (has(_LEET, value) and has("[g-z].*[g-z]", value))


def _generated_likelihood(value: str, has_symbol: bool) -> int:
    """Rate how much a value looks like a password from a generator. Symbols are not scored."""
    plain = "".join(compiled(r"[A-Za-z\d]+").findall(value))
    is_mixed = has("[a-z]", plain) and has("[A-Z]", plain)
    punctuation = len(compiled(r"[][(){}.:;,/_=-]").findall(value))
    if len(plain) < max(8, 0.6 * len(value)) or punctuation > len(value) // 8 + has_symbol:
        return 0
    is_varied = is_mixed or len(set(value) & set("!@#$%^&*")) > 1
    if not is_varied or not has("[g-zG-Z].*[g-zG-Z]", plain):
        return 0
    evidence = randomness(plain)
    if has_symbol and evidence >= 8 and not has(r"^[$%]\w+%?$|^[a-z-]{4,}[@#][\w-]+$", value):
        return _CERTAIN if is_mixed and evidence >= 12 and has(r"\d", plain) else _LIKELY
    return _POSSIBLE if evidence >= 8 and not has_symbol else 0


def _sentence(text: str, start: int, end: int) -> tuple[str, str]:
    """Return the text before and the text after `text[start:end]`, within its sentence."""
    before = text[max(start - _CONTEXT_CHARS, 0) : start]
    # A line that ends in a colon or a backslash goes on in the next, or in a block of code.
    before = compiled(r"([:\\])\**\s*\n\s*(?:```\w*\s*)?").sub(r"\1 ", before)
    after = text[end : end + _CONTEXT_CHARS]
    above, _, line = before.rpartition("\n")
    if not line.strip(" \t`"):
        # A value on a line of its own is introduced by the line above.
        before = above.rstrip().rpartition("\n")[2] + ": "
    ends = compiled(r"\n|(?<=[a-z]{2})[.?] ")
    return ends.split(before)[-1], ends.split(after)[0]
