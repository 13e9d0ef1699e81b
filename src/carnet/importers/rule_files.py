"""The files in which coding tools keep rules: their names, and where and when each one applies."""

import os
import re
from contextlib import suppress
from pathlib import Path

from carnet.model.fields import FIELDS, as_list, as_text
from carnet.text.frontmatter import Fields
from carnet.text.globs import listed_globs

TOOL_FOLDERS = (
    *(".agent", ".agents", ".ai", ".aiassistant", ".amazonq", ".augment", ".claude", ".cline"),
    *(".clinerules", ".codebuddy", ".codex", ".continue", ".cursor", ".devin", ".factory"),
    *(".gemini", ".github", ".grok", ".junie", ".kilo", ".kilocode", ".kiro", ".lingma"),
    *(".opencode", ".openhands", ".qoder", ".qwen", ".roo", ".rulesync", ".trae", ".windsurf"),
)
"""The hidden folders in which coding tools keep their files."""

FOLDER_RULES = (
    *("agents.md", "agents.override.md", "agent.md", "claude.md", "claude.local.md"),
    *("gemini.md", "qwen.md", "warp.md"),
)
"""The names, in lower case, of the files whose rules apply to the folder that they are in."""

_TOOL = f"(?:{'|'.join(map(re.escape, TOOL_FOLDERS))})"
_IN_A_RULE_FOLDER = re.compile(
    rf"/(?:{_TOOL}/(?:rules(?:-[\w-]+)?|steering|instructions|microagents)|\.clinerules)/.*\.mdc?$"
)
_OF_A_TOOL = re.compile(
    r"/(?:\.(?:cursor|windsurf|cline|roo|)rules|\.goosehints|\.augment-guidelines"
    r"|(?:\.github/)?copilot-instructions\.md|\.junie/guidelines\.md|\.gemini/styleguide\.md"
    r"|\.cursor/(?:bugbot\.md|[^/]+\.mdc))$"
)
_ON_DEMAND = re.compile(
    rf"/skill\.md$|/(?!\.github/workflows/){_TOOL}"
    r"/(?:skills|commands?|prompts|workflows|agents?|chatmodes|hooks)/"
)
_OF_ONE_MODE = re.compile(r"/rules-(?!code/)[\w-]+/")

# Kiro has `inclusion`, Windsurf and Antigravity `trigger`, Augment `type`, JetBrains `apply`.
_MODE_KEYS = ("inclusion", "trigger", "type", "apply")
_ALWAYS = ("always", "alwayson", "alwaysapply")
_BY_GLOB = ("filematch", "glob", "byfilepatterns")
_AGENT_DECIDES = ("auto", "modeldecision", "agentrequested", "bymodeldecision")
_WHEN_ASKED = (*_AGENT_DECIDES, "manual", "manually", "off")
_PATTERN_KEYS = ("filematchpattern", "patterns", "glob")
# Continue applies a rule where `regex` matches a file's text, OpenHands at the words in `triggers`.
_CONDITION_KEYS = ("regex", "triggers")
_LONGEST_LINK = 300


def is_rule_file(file: Path) -> bool:
    path = _lower(file)
    is_named = file.name.lower() in (*FOLDER_RULES, "memory.md")
    return is_named or is_single_rule(file) or bool(_OF_A_TOOL.search(path))


def is_single_rule(file: Path) -> bool:
    """Whether a file is a single-topic rule: an `.mdc` file, or one in a tool's rules folder."""
    return file.suffix.lower() == ".mdc" or bool(_IN_A_RULE_FOLDER.search(_lower(file)))


def is_on_demand(file: Path) -> bool:
    """Whether a file belongs to a skill, command or subagent, which loads only when it is used."""
    return bool(_ON_DEMAND.search(_lower(file)))


def is_topic_guide(file: Path) -> bool:
    """Whether a file is a guide or a solved problem, which agents look up when they need it."""
    return bool(re.search(r"/(?:\.?agents?[-_]docs|docs?/solutions)/", _lower(file)))


def folder_ruled_by(file: Path) -> Path | None:
    """The folder to which a rule file applies, or None if its path does not say."""
    path = _lower(file)
    if found := _IN_A_RULE_FOLDER.search(path) or _OF_A_TOOL.search(path):
        return file.absolute().parents[found[0].count("/") - 1]
    if file.name.lower() not in FOLDER_RULES:
        return None
    # People work on the files in .github, so its AGENTS.md is about that folder.
    folder = file.absolute().parent
    is_of_a_tool = folder.name.lower() in TOOL_FOLDERS and folder.name.lower() != ".github"
    return folder.parent if is_of_a_tool else folder


def with_activation(file: Path, given: Fields) -> Fields:
    """Translate a rule file's tool-specific frontmatter on when it applies into Carnet's fields.

    Carnet's are `paths` (or `globs` or `applyTo`), `contains`, `when` and `alwaysApply`. A rule
    whose `alwaysApply` is false is not sent to agents at the start of a session.
    """
    fields = dict(given)
    for key in FIELDS["paths"].keys_in(fields):
        fields[key.lower().replace("applyto", "applyTo")] = listed_globs(fields.pop(key))
    for key in [key for key in fields if key.lower() == "alwaysapply"]:
        fields["alwaysApply"] = fields.pop(key)
    said = {key.lower(): value for key, value in fields.items()}
    words = (re.sub(r"[\W_]", "", as_text(said.get(key)).lower()) for key in _MODE_KEYS)
    mode = next((word for word in words if word in (*_ALWAYS, *_BY_GLOB, *_WHEN_ASKED)), None)
    if mode in _WHEN_ASKED or as_text(said.get("enabled")).lower() == "false":
        # An editor leaves the globs in the file when a rule is switched to another mode.
        fields |= {f"source_{key}": fields.pop(key) for key in FIELDS["paths"].keys_in(fields)}
        is_for_the_agent = mode in _AGENT_DECIDES
        return fields | {"alwaysApply": False} | ({} if is_for_the_agent else {"when": "asked"})
    if mode in _ALWAYS:
        return fields | {"alwaysApply": True}
    if patterns := [glob for key in _PATTERN_KEYS for glob in listed_globs(said.get(key))]:
        fields["paths"] = [*fields.get("paths", []), *patterns]
    if strings := _literals(said.get("regex")):
        fields["contains"] = strings
    path = _lower(file)
    has_globs = any(fields[key] for key in FIELDS["paths"].keys_in(fields))
    needs_globs = mode in _BY_GLOB or "/.github/instructions/" in path
    has_condition = any(said.get(key) for key in _CONDITION_KEYS) or _OF_ONE_MODE.search(path)
    if path.endswith(".mdc") or (needs_globs and not has_globs) or has_condition:
        fields.setdefault("alwaysApply", False)
    return fields


def _literals(given: object) -> list[str]:
    """Return the strings that regular expressions match, if each is only literal alternatives."""
    choices = [own for pattern in as_list(given) for own in as_text(pattern).split("|")]
    is_literal = all(re.fullmatch(r"(?:\\\W|[^\\.^$*+?()\[\]{}]){2,}", own) for own in choices)
    return [re.sub(r"\\(.)", r"\1", own) for own in choices] if is_literal else []


def link_target(file: Path) -> Path | None:
    """The path that a symbolic link leads to, or None if the file is no link or leads nowhere.

    Where git cannot make links, as on Windows by default, it writes the target's path as the
    file's whole text. Such a file counts as a link too.
    """
    with suppress(OSError, ValueError, RuntimeError):
        if file.is_symlink():
            return file.resolve(strict=True)
        if file.is_file() and file.stat().st_size <= _LONGEST_LINK:
            name = file.read_text(encoding="utf-8-sig").strip()
            if re.fullmatch(r"(?!/)[\w./ -]*\w/?", name):
                target = (file.parent / name).resolve(strict=True)
                return None if os.path.samefile(target, file) else target
    return None


def _lower(file: Path) -> str:
    return file.absolute().as_posix().lower()
