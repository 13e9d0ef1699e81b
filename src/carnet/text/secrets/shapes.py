"""Secret rules for new text only: settings in more syntaxes, tables, and more issuers' keys."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from carnet.text.secrets.generated import randomness
from carnet.text.secrets.rules import (
    ASSIGNED,
    KEY,
    KEY_CLUES,
    KEY_USES,
    NAME_REACH,
    VALUE,
    Rule,
    prefixed,
)
from carnet.text.secrets.values import (
    compiled,
    decoded,
    has,
    is_chosen,
    is_generated,
    is_key_like,
    is_made_up,
    is_passphrase,
    is_stand_in,
    is_word_or_chosen,
)

# How the name of a setting ends. Patterns here are matched against lowered text.
_STAGE = r"(?:[_.-]?(?:prod|production|staging|live|dev|test|db|admin|root|value|\d{1,2}))?"
_ELSEWHERE = (
    "пароль",
    "contraseña",
    "senha",
    "kennwort",
    "hasło",
    "密码",
    "パスワード",
    "비밀번호",
)
PASSWORD_NAME = (
    r"(?:pass(?:word|wd|phrase|code|wort)|pass(?<![a-z] pass)(?<!bypass)(?<!compass)(?<!proxy_pass)"
    rf"|pwd|pw|psk|mot de passe|{'|'.join(_ELSEWHERE)}){_STAGE}"
)
KEY_NAME = rf"(?:{KEY}|(?:secret|api|access|shared|client)[._-]?key(?:-data)?|credentials?){_STAGE}"
PASSWORD_CLUES = ("pass", "pw", "psk", *_ELSEWHERE)
# Every match of KEY_NAME holds one of these. A bare "key" would run the rules on most source code.
KEY_NAME_CLUES = (
    "secret",
    "token",
    "credential",
    *(f"{use}{gap}key" for use in (*KEY_USES, "shared", "client") for gap in ("", *"_ -.")),
)

_BARE = r"(?P<value>[^\s\"'`]{4,200}+)"
_QUOTED = r"\\?[\"'`](?P<value>[^\s\"'`\\]{4,200}+)\\?[\"'`]"
_ARGUMENT = rf"[\"']?{_BARE}"
_TEXT_NODE = (
    r"\s{0,80}+(?:<!\[cdata\[)?(?P<value>(?>[^\s<\]]|\](?!\]>)){4,200}+)(?:\]\]>)?\s{0,80}+</"
)
_LINE_END = r"(?=[\"']?;?[ \t\r]{0,40}+(?:\n|$|#))"

# Commas are everywhere, so they start a table only between bare names.
_TABLE = (
    r"\n(?:[^\n|]*+(\|).*+|\"?\w{1,30}+\"?(?>([,;\t])\"?\w{1,30}+\"?)++\r?(?![^\n]))"
    r"(?>\n(?=.*?(?(1)\1|\2)).*+)*+"
)
_WRAPPING = " \t\r`*\"'"
_LONGEST_NAME = 80
_LONGEST_VALUE = 400
_ACCOUNTS = r"user|login|e-?mail|account"


def _by(judge: Callable[[str], bool]) -> Callable[[str, re.Match[str]], bool]:
    return lambda value, _: judge(value)


def _is_set(value: str, match: re.Match[str]) -> bool:
    """Whether a setting's value is a password. A plain word counts only under a clear name."""
    return is_word_or_chosen(value) if has("passw|phrase|pwd", match["name"]) else is_chosen(value)


def _is_said(value: str, match: re.Match[str]) -> bool:
    """Whether a value after a name is a password. The name "pass" alone is taken as a verb."""
    before = match.string[max(match.start("name") - 1, 0) : match.start("name")]
    return is_chosen(value) and not (match["name"] == "pass" and not has(r"[\w.-]", before))


def _is_encoded_login(value: str, _: re.Match[str]) -> bool:
    return is_word_or_chosen(decoded(value).partition(":")[2])


def _is_grouped(value: str) -> bool:
    """Whether a value is four groups of four random letters: an Apple or Google app password."""
    is_shaped = has(r"^(?:[a-z]{4}[ -]){3}[a-z]{4}$", value)
    return is_shaped and randomness(re.sub("[ -]", "", value)) > 8


def _named(
    pattern: str, is_password: Callable[[str, re.Match[str]], bool] = _is_set, lead: int = 0
) -> tuple[Rule, Rule]:
    """Return a rule for passwords and one for keys, from a pattern with the placeholder NAME.

    NAME stands for the setting's name. `lead` is the most characters that can match before it.
    """
    reach = lead + NAME_REACH if lead or pattern.startswith("NAME") else 0
    # A password's name starts at its keyword, except in French.
    password_reach = reach and lead + len("mot de ")
    password, key = (pattern.replace("NAME", f"(?P<name>{n})") for n in (PASSWORD_NAME, KEY_NAME))
    return (
        Rule("a password", PASSWORD_CLUES, password, is_password, reach=password_reach),
        Rule(
            "a secret key or token",
            KEY_NAME_CLUES,
            key,
            _by(is_key_like),
            reach=reach,
            anchors=KEY_CLUES,
        ),
    )


def _password(clues: str, pattern: str, judge: Callable[[str], bool] = is_word_or_chosen) -> Rule:
    return Rule("a password", tuple(clues.split()), pattern, _by(judge))


def _flag(commands: str, flag: str) -> Rule:
    """Make a rule for a flag, such as `-p`, that takes a password only in these commands."""
    between = r"(?:[^\n|;&]|(?<=\\)\n){0,200}?"
    starts = "|".join(commands.split())
    return _password(commands, rf"(?:{starts})\b{between}(?<=\s){flag}[ =]{_ARGUMENT}")


_MARKUP = (
    # <password>…</password>
    *_named(rf"<[\w:.-]{{0,60}}?NAME(?:\s[^<>]{{0,200}}+(?<!/))?>{_TEXT_NODE}"),
    # <add key="Password" value="…"/>, and the other way round
    *_named(rf"NAME[\"']\s[^<>]{{0,100}}?\b(?:default)?value ?= ?{_QUOTED}"),
    *_named(
        rf"value={_QUOTED}\s{{1,80}}+(?:\w{{1,20}}:)?(?:name|key)=[\"'][\w:.-]{{0,80}}?NAME[\"']"
    ),
    # <entry key="password">…</entry>, and <key>Password</key> <string>…</string>
    *_named(
        r"NAME(?:[\"'][^<>\n]{0,100}+>(?:\s{0,80}+<(?:value|string)>)?(?<!/>)"
        r"|</(?:[\w:-]{0,20}name|key)>\s{0,80}+<(?:[\w:-]{0,20}value|string)>)"
        rf"{_TEXT_NODE}(?!a>|label|span|button|h\d|div|p>|t[dh]>|li>|code|option)"
    ),
    *_named(
        rf"NAME:?(?:</\w{{1,6}}>)?</t[dh]>\s{{0,80}}+<td>(?:<code>)?{_TEXT_NODE}", _by(is_chosen)
    ),
)
_SETTINGS = (
    # A name and a value as two fields: Kubernetes, ECS, CloudFormation, Terraform, `--value`.
    *_named(
        r"NAME[\"']?,?(?:\s{0,80}+\{)?"
        r"(?>\s{0,80}+[\"']?(?:type|description|sensitive|noecho)\b[^\n]{0,200}+){0,4}+"
        r"\s{0,80}+[\"']?(?:(?:(?:parameter)?value|default)[\"']? {0,20}+[:=]|--value|--body)"
        r" {0,20}+[\"']?(?P<value>[^\s\"'`,]{4,200}+)(?! \w\w\w? )"
    ),
    *_named(rf"NAME{ASSIGNED}{VALUE}", _by(is_chosen)),
    # YAML's value on a line of its own.
    *_named(rf"NAME: ?(?:[|>][+-]?)?\r?\n {{1,40}}+{_ARGUMENT}(?<!:){_LINE_END}", _by(is_chosen)),
    # Name and value with no `=`: a Dockerfile's ENV, redis.conf, `config set`, `-storepass`.
    *_named(
        r"(?:(?m:^)[ \t]{0,40}+|\b(?:env|setx?|setenv) (?:-\w{1,3} )?[\"']?| -)[\w:.-]{0,60}?NAME"
        rf"[\"']?[ \t]{{1,40}}+{_ARGUMENT}(?<![.,:)])(?:{_LINE_END}|(?= [-\\]))",
        _is_said,
        lead=100,
    ),
    # define('DB_PASSWORD', '…') and setPassword("…")
    *_named(rf"NAME(?:[\"'], ?|\(){_QUOTED} ?\)", _by(is_chosen)),
    # In a sentence, a value is set off by quotes.
    *_named(
        r"NAME`?(?:(?: (?:for|of|on|at|is|was|set|has|will)(?: [\w`.'-]{1,30}+){0,5}?)?"
        rf" (?:is|was|to|be):?)? {_QUOTED}",
        _is_said,
    ),
    *_named(rf"{_QUOTED} (?:is|as) (?:the|our|my) (?:\w{{1,20}}+ )?NAME\b", _is_said, lead=240),
    Rule(
        "a secret key or token",
        ("_KEY",),
        rf"_KEY(?<!PUBLIC_KEY)(?<!GPG_KEY)(?<!CACHE_KEY)(?<!POTENCY_KEY){ASSIGNED}{VALUE}",
        _by(is_generated),
        cased=True,
    ),
    # In YAML a plain word may describe the field, unless it follows a user's name.
    _password(
        "password:",
        r"(?:user(?:name)?|login): [^\s]{1,80}+\r?\n[ \t]{0,40}+password: "
        rf"{_BARE}(?<![,;]){_LINE_END}",
    ),
)
_FILES = (
    _password(
        "login",
        rf"(?:machine \S{{1,100}}+|default)\s{{1,40}}+login \S{{1,80}}+\s{{1,40}}+password {_BARE}",
    ),
    Rule(
        "a password",
        ("kind: secret",),
        rf"\n {{2,12}}+[\w.-]{{1,60}}+: [\"']?(?P<value>[a-z\d+/]{{8,200}}+=?=?){_LINE_END}",
        lambda value, _: is_chosen(text := decoded(value)) and is_made_up(text),
    ),
    # .pgpass
    _password(
        ":543 :643 :*:",
        rf":(?:[56]43\d|\*):[\w*-]{{1,63}}+:[\w*.@-]{{1,63}}+:{_BARE}",
    ),
    # .npmrc, and Docker's config.json
    Rule(
        "an authorization value",
        ("_auth", '"auth"'),
        r"(?:_auth ?= ?\"?|\"auth\": ?\")(?P<value>[a-z\d+/]{12,400}+=?=?)",
        _is_encoded_login,
    ),
    _password(
        "identified password",
        r"(?:\b(?:user|to|exists) \S{1,99}+\s{1,20}+identified (?:with \w{1,40}+ )?by"
        r"|(?:with|login|encrypted|(?:user|role) \S{1,63}+) "
        rf"password) {_QUOTED}",
    ),
    # Connection strings that are not URLs: Oracle's, and those of Go's MySQL driver.
    _password(
        "oracle: sqlplus",
        r"(?:oracle:\w{3,4}:|sqlplus (?:-\w )?)\w{1,60}+/(?P<value>[^\s@]{4,200}+)@",
    ),
    _password("@tcp( @unix(", r"\w:(?P<value>[^\s:@]{4,200}+)@(?:tcp|unix)\("),
    Rule(
        "a signed URL",
        ("sig=",),
        r"[?&;]sig=(?P<value>[a-z\d%+/]{40,200}+)",
        _by(is_generated),
    ),
)
_COMMANDS = (
    _password("sshpass", rf"sshpass -p ?{_ARGUMENT}"),
    _flag(
        "login mongo mongosh mongodump mongorestore sqlcmd bcp mosquitto_pub mosquitto_sub", "-p"
    ),
    _flag("redis-cli valkey-cli", "-a"),
    # After a user's name, `-p` is a password whatever the command, unless it is a port or a path.
    _password(
        "-u",
        rf"\s--?u(?:ser(?:name)?)?[ =]\S{{1,80}}+ -p {_ARGUMENT}",
        lambda value: (is_chosen(value) or _is_grouped(value)) and not has("[:/]", value),
    ),
    _flag("ldapsearch ldapadd ldapmodify ldapwhoami", "-w"),
    _password(
        "htpasswd", rf"htpasswd -\w{{0,4}}b\w{{0,4}} (?:\S{{1,200}}+ ){{1,2}}{_ARGUMENT}{_LINE_END}"
    ),
    _password("pass:", rf"-pass(?:in|out|word)? pass:{_BARE}"),
    _password("--password-stdin", rf"echo {_ARGUMENT}[\"']? ?\|[^\n|]{{0,200}}?--password-stdin"),
    _password("chpasswd", rf"[\w-]:{_BARE}[\"']? ?\| ?(?:sudo )?chpasswd"),
)
_ISSUED = (
    prefixed("a DigitalOcean token", "dop_v1_ doo_v1_ dor_v1_", r"[a-f\d]{64}"),
    prefixed("a Shopify token", "shpat_ shpca_ shppa_ shpss_", r"[A-Fa-f\d]{32}"),
    prefixed("a Vault token", "hvs. hvb.", r"[\w-]{24,}"),
    prefixed("a Databricks token", "dapi", r"[a-f\d]{32}"),
    prefixed("a Docker Hub token", "dckr_pat_", r"[\w-]{24,}"),
    prefixed("a Grafana token", "glsa_ glc_", r"[\w+/]{32,}"),
    prefixed("a Sentry token", "sntrys_ sntryu_", r"[\w+/]{40,}"),
    prefixed("a Supabase key", "sbp_ sb_secret_", r"[\w-]{30,}"),
    prefixed("a Linear key", "lin_api_", r"[A-Za-z\d]{32,}"),
    prefixed("an Atlassian token", "ATATT3", r"[\w-]{40,}"),
    prefixed("a model provider's key", "sk-or-v1- gsk_ xai- pplx- r8_", r"[A-Za-z\d]{36,}"),
    Rule("a Telegram token", (":AA",), r"\d{8,12}:AA[\w-]{30,}", cased=True, reach=12),
    prefixed("a Discord webhook", "discord.com/api/webhooks/", r"\d{15,22}/[\w-]{60,}"),
)
_IS = (
    r"(?: (?:for|of|on|to|at)(?: [\w.@'-]{1,30}+){1,5}?)?(?: \([^()\n]{1,40}+\))?"
    r"(?:(?: is| was|'s)(?: now| still)?:?|:\**| to| =)\s"
)
_CLAUSE_END = r"(?=[\"'`]|[.,;)]?(?:\s*\n|\s*$)|[.,;)] | \()"
_DESCRIBES = (
    r"(?:ed|ing|ble|al|ive|[oa]ry|[eam]nt|ect|ous|ly|ss|ic|ion|ure|ate|ete|own|where|ten|ize|ify"
    r"|[ae]nce|ity)$"
)


def _is_spelled_out(value: str, match: re.Match[str]) -> bool:
    """Whether a value is a passphrase, or a word too long and odd to be a description."""
    is_quoted = match.string[match.start("value") - 1] in "\"'"
    if _is_grouped(value):
        return True
    if has(r"^[a-z]+$", value):
        is_odd = len(value) >= (6 if is_quoted else 8) and not has(_DESCRIBES, value)
        return is_odd and is_made_up(value) and not is_stand_in(value)
    if has(r"^(?:[A-Z][a-z]{2,}){2}$|^[A-Z][A-Za-z]+!$", value):
        return len(value) >= (8 if "!" in value else 11) and is_made_up(value)
    if value.isalpha() and len(value) >= 10 and randomness(value) >= 10:
        return not is_stand_in(value)
    words = value.split()
    is_nonsense = len(words) > 3 and not any(len(w) < 4 or has(_DESCRIBES, w) for w in words)
    is_set_off = len(words) == 1 or is_quoted or is_nonsense or "phrase" in match[0]
    return is_set_off and is_passphrase(value) and (is_quoted or not has(r"[._]|ed$", value))


def _is_url_password(value: str, _: re.Match[str]) -> bool:
    """Whether a URL's text between `:` and `@` is a password, rather than a port and a path."""
    return not has(r"^\d{1,5}(?:/|$)", value) and (randomness(value) > 12 or is_chosen(value))


_WORDS = (
    Rule(
        "a password",
        ("passw", "passphrase", "pw", "shared secret"),
        rf"(?:password|passphrase|\bpw|shared secret){_IS}[\"'`]?"
        rf"(?P<value>[a-z][a-z\d]{{0,30}}+(?:[ ._+-][a-z\d]{{1,20}}+){{0,7}}?!?){_CLAUSE_END}",
        _is_spelled_out,
        reach=NAME_REACH,
    ),
    # Quotation marks set a passphrase off without any verb.
    Rule(
        "a password",
        ("password", "passphrase"),
        r"(?:password |passphrase\b[^\n.\"'`«“]{1,40}+)[\"'`«“]"
        r"(?P<value>[a-z]{2,20}+(?>[ ._-][a-z\d]{1,20}+){2,9}+)[\"'`»”]",
        _by(is_passphrase),
        reach=NAME_REACH,
    ),
    # Two words run together count as a password, whatever follows them.
    Rule(
        "a password",
        ("password",),
        rf"password(?:{_IS}|(?<=, password) )(?P<value>[a-z]{{11,30}}+)(?<!s)(?=\s|$)",
        _is_spelled_out,
        reach=NAME_REACH,
    ),
    Rule(
        "a password",
        ("pass", "secret", "salt", "pepper", "psk"),
        r"(?:pass(?:word|phrase)?|(?<!existing)secret(?:_key)?|salt|pepper|psk)[\"']?"
        r" ?(?:=|\|\||\?\?|: ?(?=[\"'])) ?[\"']?"
        r"(?P<value>[a-z]{2,20}+(?>[ +-][a-z\d]{1,20}+){2,7}+)(?![\w(./])",
        _by(is_passphrase),
        reach=NAME_REACH,
    ),
    # A name in capitals is an environment variable, not the name of a Kubernetes object.
    Rule(
        "a password",
        ("_SECRET", "PW=", "_PASS"),
        r"(?:_SECRET|(?<![A-Z])PW|_PASS)(?:=|: )[\"']?"
        rf"(?P<value>[a-z]{{3,40}}+(?>-[a-z\d]{{2,20}}+){{0,7}}+){_LINE_END}",
        _is_spelled_out,
        cased=True,
    ),
    Rule(
        "a password",
        ("login(", "auth=(", "auth: ", "ssh-keygen"),
        r"(?:(?:login\(|auth=\()[^\n(),]{1,80}+, ?[\"']|basic auth: \w{1,40}+:"
        r"|ssh-keygen[^\n]{0,80}? -n [\"'])(?P<value>[a-z][a-z\d -]{9,80}+)(?:[\"']|\n|$)",
        _is_spelled_out,
    ),
    Rule(
        "a secret key or token",
        ("recovery key", "secret", "seed"),
        r"(?:recovery key|secret|seed)(?: is|:) "
        r"(?P<value>(?:[a-z\d]{4,6}+[ -]){5,12}[a-z\d]{4,6}+)",
        lambda value, _: has(r"\d.*\d", value) and value == value.upper(),
    ),
    Rule(
        "a recovery phrase",
        ("mnemonic", "seed", "recovery"),
        r"(?:mnemonic|(?:seed|recovery)[ _](?:phrase|words))[^\n:=]{0,40}?(?:[:=]| is| are)"
        r"[\s\"'`*]{1,9}(?P<value>[a-z]{3,9}+(?> [a-z]{3,9}+){11,23}+)",
        lambda value, _: not has(r"\b(?:the|and|for|are|with|from|not|your)\b", value),
    ),
    Rule(
        "a PIN",
        ("pin ", "pin:", "pin=", "passcode"),
        rf"(?:(?<![a-z])(?:the|my|our|sim|door|card) pin(?: code)?|passcode|_pin(?==))"
        rf"(?:{_IS}|[= ])[\"'`]?"
        r"(?P<value>\d{4,10}+)(?![\w-]|\.\d)",
        lambda value, _: value not in "0123456789" and len(set(value)) > 1,
    ),
    Rule(
        "a recovery code",
        ("backup code", "recovery code"),
        r"(?:backup|recovery) codes?[^\n:]{0,40}+:[\s`]{1,9}"
        r"(?P<value>(?>(?=[a-z-]{0,20}\d)[a-z\d-]{8,24}+[\s,]{0,3}){1,20}+)",
        lambda value, _: not is_stand_in(value),
    ),
)
_ANY_CHARACTERS = (
    # Django's keys and WordPress's salts are drawn from the whole keyboard.
    Rule(
        "a secret key or token",
        ("salt", "_key", "secret"),
        r"(?:salt|(?:secret|auth|nonce|in)_key|secret)[\"']? ?[,=:] ?[\"']"
        r"(?P<value>[^\s\"']{32,200}+)",
        lambda value, _: has("[!@#^&*]", value) and randomness(re.sub(r"[\W_]", "", value)) > 24,
        reach=NAME_REACH,
    ),
    # Pasted into a URL as it is, a password may hold a slash, a hash sign or an @ of its own.
    Rule(
        "a password in a URL",
        ("://",),
        r"://[\w.%+@-]{0,100}+:(?P<value>[^\s\"'`<>]{6,200})@[\w\[]",
        _is_url_password,
    ),
    Rule(
        "a cookie",
        ("cookie", "sess"),
        r"(?:cookie[\"']?[:=] ?[\"']?(?:[\w.-]{1,60}+=[^\s;]{0,200}+; ?){0,9}?[\w.-]{1,60}+"
        r"|sess(?:ion)?id)=(?P<value>[\w%.+/=:|~-]{16,200}+)",
        _by(is_generated),
    ),
    # The format of Express's signed session cookies.
    Rule("a cookie", ("s%3a",), r"\bs%3a[\w-]{20,80}+\.[\w%]{30,200}+", _by(is_generated)),
    _password(
        "secret",
        r"(?:echo|printf)(?: -n| [\"']?%s(?:\\n)?[\"']?)? [\"']?(?P<value>[^\n\"'|]{4,200}?)"
        r"[\"']? ?\|[^\n|]{0,80}?\bsecrets? (?:set|put|add|create)",
        lambda value: not is_stand_in(value),
    ),
    _password(
        "<<<",
        r"secrets? (?:set|put|add|create)[^\n<]{0,100}+<<< ?[\"']?(?P<value>[^\n\"']{4,200}+)",
        lambda value: not is_stand_in(value),
    ),
)
SHAPES = (*_ISSUED, *_MARKUP, *_SETTINGS, *_FILES, *_COMMANDS, *_WORDS, *_ANY_CHARACTERS)


class _Cell(NamedTuple):
    text: str
    start: int


def table_secrets(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield the kind, start and end of each secret in a text's Markdown tables and CSV."""
    for rows in _tables(text):
        heads = [cell.text[:_LONGEST_NAME].lower() for cell in rows[0]]
        kinds = [_kind(head) for head in heads]
        lists_accounts = any(has(_ACCOUNTS, head) for head in heads)
        for row in rows:
            in_row = None
            for column, (value, start) in enumerate(row):
                in_column = kinds[column] if row is not rows[0] and column < len(kinds) else None
                head = heads[column] if column < len(heads) else ""
                if kind := in_column or in_row:
                    is_value = lists_accounts if in_column else head == "value"
                    if _is_secret(value, kind, is_value):
                        yield kind, start, start + len(value)
                in_row = in_row or (_kind(value) if column < 2 else None)


def _tables(text: str) -> Iterator[list[list[_Cell]]]:
    """Yield the rows of cells of each Markdown or CSV table that mentions a password or key.

    Even a single row counts, since it may have been copied out of a table.
    """
    for table in compiled(_TABLE).finditer(f"\n{text}"):
        start, lowered, rows = table.start(), table[0].lower(), []
        if any(clue in lowered for clue in PASSWORD_CLUES + KEY_CLUES):
            for line in table[0].split("\n")[1:]:
                inner = line.lstrip(" >").removeprefix("|")
                rows.append(_cells(inner, table[1] or table[2], start + len(line) - len(inner)))
                start += len(line) + 1
            yield rows


def _cells(line: str, separator: str, start: int) -> list[_Cell]:
    cells = []
    for part in re.split(rf"(?<!\\){re.escape(separator)}", line):
        cells.append(_Cell(part.strip(_WRAPPING), start + len(part) - len(part.lstrip(_WRAPPING))))
        start += len(part) + 1
    return cells


def _kind(name: str) -> str | None:
    # A sentence that ends in "password" is a description.
    if len(name) > _LONGEST_NAME or name.count(" ") > 3:
        return None
    for kind, ending in (("a password", PASSWORD_NAME), ("a secret key or token", KEY_NAME)):
        if has(rf"{ending}(?: \([\w ]+\))?:?$", name.lower()):
            return kind
    return None


def _is_secret(value: str, kind: str, is_value: bool) -> bool:
    if len(value) > _LONGEST_VALUE or " " in value:
        return False
    if kind != "a password":
        return is_key_like(value)
    return is_word_or_chosen(value) if is_value else is_chosen(value)
