"""Rewriting PowerShell as Bash that names the same programs, files and variables.

The result is only ever parsed, by `text.shell`, and never run. So control flow is dropped, and a
cmdlet becomes the Unix program that does its job, which the triggers and the guard already know.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

_READ_CHARS = 200_000
_MOST_NESTING = 6
_STRING = r"""'(?>[^']|'')*+'?|"(?>[^"`]|`.|"")*+"?"""
_TOKEN = re.compile(
    rf"""(?P<space>(?>[^\S\n]|`\n|,|<\#.*?(?:\#>|\Z)|\#[^\n]*)++)
    |@(?P<quote>['"])[ \t]*\n(?P<here>.*?)(?:\n(?P=quote)@|\Z)
    |(?P<redirect>[\d*]?>>?(?:&\d)?)
    |(?P<heredoc><<)
    |(?P<end>\n|;|&&|\|\|)
    |(?P<pipe>\|\s*)
    |(?P<call>&)
    |(?P<open>[$@]?\(|@?\{{)
    |(?P<close>[)}}])
    |(?P<word>(?>`.|{_STRING}|[$@]\{{[\w:]*\}}|(?![$@][\x28{{])[^\s;|&(){{}}<>'"`,])++)
    """,
    re.DOTALL | re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"(?:\[[\w.]+\]\s*)?\$\{?(?:(\w+):)?(\w+)\}?[ \t]*\+?=(?!=)")
_SIGN = re.compile(r"(?<![\w/.-])[A-Z][a-z]+-[A-Z][a-z]|(?i:\$env:)|^\s*& |(?<!\S)\.\.?\\\w")
_KEYWORDS = re.compile(
    r"if|else|elseif|for|foreach|while|do|until|switch|try|catch|finally|function|param|exit|throw"
    r"|break|continue|begin|process|end"
)
# Each Unix program, with the cmdlets and aliases that it stands for.
_EQUIVALENTS = {
    "cat": "get-content|gc|type|import-csv|get-filehash",
    "grep": "select-string|sls|findstr",
    "ls": "get-childitem|gci|dir|get-item|gi|test-path|resolve-path|split-path|get-command",
    "cd": "set-location|sl|chdir|cd",
    "pushd": "push-location",
    "popd": "pop-location",
    "pwd": "get-location",
    "echo": "write-output|write-host|write",
    "head": r"(?:select|where|sort|measure|foreach|group)-object|select|where|\?|%|measure|ft|fl"
    r"|format-\w+|out-(?:string|null|host)|convert(?:from|to)-\w+",
    "cp": "copy-item|cpi|copy",
    "rm": "remove-item|ri|del|erase|rd|rm",
    "mv": "move-item|mi|move|rename-item|ren",
}
# A memory may name one of these cmdlets, so it is kept beside its equivalent.
_ALSO_AS_TYPED = ("rm", "mv")


@dataclass
class _Statement:
    words: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    variable: str = ""
    """The variable that the statement assigns to, if any."""
    is_call: bool = False
    """Whether the statement begins with `&`, which runs a quoted path or a variable."""
    is_value: bool = False
    """Whether the statement is an expression, such as a string, and runs nothing."""
    awaits_output: bool = False
    is_piped: bool = False


def looks_like_powershell(line: str) -> bool:
    """Whether a line from an unknown shell has a cmdlet, `$env:`, a leading `&` or `.\\path`."""
    return bool(_SIGN.search(line[:2000]))


def as_bash(script: str, nesting: int = _MOST_NESTING) -> str:
    """Rewrite a PowerShell script. One with a here-document is Bash already, and is unchanged."""
    text = script[:_READ_CHARS].replace("\r\n", "\n")
    # PowerShell takes typographic quotes and dashes for plain ones.
    text = text.translate(str.maketrans("‘’“”–—", "''\"\"--"))
    lines: list[str] = []
    stack, position = [_Statement()], 0
    while position < len(text):
        current = stack[-1]
        if not current.words and (assigned := _ASSIGNMENT.match(text, position)):
            current.variable, position = assigned[2].upper(), assigned.end()
            continue
        token = _TOKEN.match(text, position)
        position = token.end() if token else position + 1
        match token and token.lastgroup:
            case "heredoc":
                return script
            case "word" | "here" if token:
                _add_word(current, token)
                if nesting and token[0].startswith(('"', '@"')):
                    inner = re.findall(r"(?<!`)\$\(([^()]+)\)", token[0])
                    lines += (as_bash(code, nesting - 1) for code in inner)
            case "redirect" if token:
                current.awaits_output = "&" not in token[0]
            case "call" if not current.words:
                current.is_call = True
            case "open":
                stack.append(_Statement())
            case "close" if stack[1:] and token:
                inner_statement = stack.pop()
                if token[0] == ")" and (values := _values_of(inner_statement)):
                    stack[-1].is_value |= not (stack[-1].words or stack[-1].is_call)
                    (stack[-1].outputs if stack[-1].awaits_output else stack[-1].words).extend(
                        values
                    )
                else:
                    _finish(inner_statement, lines, nesting)
                    # In `(make).Length`, what follows the bracket is no command.
                    stack[-1].is_value |= token[0] == ")" and not stack[-1].words
            case "end" | "pipe" | "call" | "close" if token:
                _finish(current, lines, nesting)
                stack[-1] = _Statement(is_piped=token.lastgroup == "pipe")
    for statement in reversed(stack):
        _finish(statement, lines, nesting)
    bash = "\n".join(filter(None, lines))
    # Claude Code loads a file's rules at Bash's plain `cat FILE` only, so this must differ.
    return f"{bash};" if bash and nesting == _MOST_NESTING else bash


def _add_word(statement: _Statement, token: re.Match[str]) -> None:
    word = _unquoted(token[0]) if token["here"] is None else token["here"]
    if statement.awaits_output:
        statement.outputs += [word] * (word != "$NULL")
        statement.awaits_output = False
    elif statement.words or statement.is_call:
        statement.words.append(word)
    elif token[0] in (".", "return"):
        statement.is_call = token[0] == "."
    else:
        statement.is_value |= bool(re.match(r"""['"$@!-]|\d+$|\[[\w.]+\](?!::)""", token[0]))
        statement.words.append(word)


def _unquoted(word: str) -> str:
    def plain(part: re.Match[str]) -> str:
        text, quote = part[0], part[0][0]
        if quote == "`":
            return text[1:]
        text = text[1:].removesuffix(quote).replace(quote * 2, quote)
        return text if quote == "'" else re.sub(r"(?s)`(.)", r"\1", text)

    text = re.sub(rf"(?s)`.|{_STRING}", plain, word).replace("\\", "/")
    # Variables' names have no case, and Windows gives the environment's in capitals.
    text = re.sub(r"(?i)\$(?:\{(?:env:)?(\w+)\}|(?:env:)?(\w+))|%(\w+)%", _variable, text)
    return re.sub(r"^\$HOME\b", "~", text)


def _variable(found: re.Match[str]) -> str:
    return f"${found[found.lastindex or 0].upper()}"


def _values_of(statement: _Statement) -> list[str]:
    """The words that a statement evaluates to, if that is plain without running anything."""
    if statement.words[1:] and statement.words[0].lower() == "join-path":
        return ["/".join(_operands(statement.words))]
    is_plain = statement.is_value and not (statement.variable or statement.outputs)
    return statement.words if is_plain else []


def _operands(words: list[str]) -> list[str]:
    return [word for word in words[1:] if not re.fullmatch(r"-\w+", word)]


def _finish(statement: _Statement, lines: list[str], nesting: int) -> None:
    """Append a statement's commands to `lines`."""
    variable, statement.variable = statement.variable, ""
    values = _values_of(statement)
    redirections = "".join(f" > {shlex.quote(file)}" for file in statement.outputs)
    if statement.is_value or values:
        words = values or statement.words
        commands = [] if variable or not (words or redirections) else [shlex.join(["echo", *words])]
    else:
        commands = list(_commands(statement.words, nesting)) if statement.words else []
    if commands:
        commands[0] += redirections
        if statement.is_piped and lines and lines[-1]:
            commands[0] = f"{lines.pop()} | {commands[0]}"
    lines += commands
    if variable:
        lines.append(f"{variable}={shlex.quote(' '.join(values))}")


def _commands(words: list[str], nesting: int) -> Iterator[str]:
    program, operands = words[0], _operands(words)
    name = program.lower()
    variables = [word[4:].lstrip("/").upper() for word in operands if word[:4].lower() == "env:"]
    equivalent = next((own for own, names in _EQUIVALENTS.items() if re.fullmatch(names, name)), "")
    if _KEYWORDS.fullmatch(name):
        return
    if name.endswith("environment]::setenvironmentvariable"):
        yield shlex.join(["export", *(f"{word.upper()}=" for word in operands[:1])])
    elif variables and equivalent not in ("ls", "cat", "echo", "grep"):
        # The guard reads a `$` as a name that is computed, as a wildcard's is.
        yield shlex.join(["unset", *(variable.replace("*", "$") for variable in variables)])
    elif name in ("invoke-expression", "iex") and nesting:
        yield as_bash(" ".join(operands), nesting - 1)
    elif name in ("start-process", "saps", "start") and nesting:
        yield from _started(words, nesting)
    elif equivalent in ("cd", "pushd"):
        yield shlex.join([equivalent, *operands[-1:]])
    elif equivalent:
        if equivalent in _ALSO_AS_TYPED and name != equivalent:
            yield shlex.join(words)
        yield shlex.join([equivalent, *map(_unix_option, words[1:])])
    else:
        folder, slash, file = program.rpartition("/")
        stem = re.sub(r"(?i)\.(?:exe|cmd|bat)$", "", file)
        if stem != file and not file.lower().endswith(".exe"):
            yield shlex.join(words)
        # Windows finds `Git.exe` and `GIT` too. A cmdlet or a script keeps its letters.
        stem = stem.lower() if stem.isalnum() else stem
        yield shlex.join([folder + slash + stem, *words[1:]])


def _unix_option(word: str) -> str:
    """`-r` and `-f` for `-Recurse` and `-Force`, which PowerShell lets one shorten."""
    name = word.lower()
    is_known = ("-recurse".startswith(name) and name[1:]) or (
        "-force".startswith(name) and name[2:]
    )
    return name[:2] if is_known else word


def _started(words: list[str], nesting: int) -> Iterator[str]:
    """The command that `Start-Process` runs, under the Unix wrapper for its options."""
    options = [word.lower() for word in words]
    wrapper = "sudo " * ("runas" in options) + "env -i " * ("-usenewenvironment" in options)
    own = re.compile(r"(?i)-(?:FilePath|Arg(?:umentList|s)|Wait|NoNewWindow|PassThru|Use\w+)")
    with_value = re.compile(r"(?i)-(?:Verb|WindowStyle|WorkingDirectory|RedirectStandard\w+)")
    given = [
        word
        for before, word in pairwise(words)
        if not (own.fullmatch(word) or with_value.fullmatch(word) or with_value.fullmatch(before))
    ]
    if given:
        for command in _commands([given[0], *" ".join(given[1:]).split()], nesting - 1):
            yield wrapper + command
