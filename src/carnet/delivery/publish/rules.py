"""The rule that a memory is published as, and the files to which a client is to limit it."""

import re

from carnet.delivery.message import Line
from carnet.model.card import timing_of
from carnet.model.memory import Memory
from carnet.model.published import TRIGGERS, Rule
from carnet.projects.caller import Caller
from carnet.text.globs import choices
from carnet.text.plain import MAX_FILE_BYTES


def rule_of(caller: Caller, memory: Memory) -> Rule:
    """A memory's description, or its whole text if it has none, with its triggers."""
    is_always = timing_of(memory) == "always"
    triggers = {key: [] if is_always else memory.values(key) for key in TRIGGERS}
    if module := memory.scope.module:
        triggers["paths"] = [_within(module, glob) for glob in triggers["paths"] or ["**"]]
    return Rule.of(memory.id, Line(memory, caller.entry(memory)).text(MAX_FILE_BYTES), triggers)


def _within(module: str, pattern: str) -> str:
    sign, glob = "!" * pattern.startswith("!"), pattern.removeprefix("!")
    if f"{glob.lstrip('/')}/".startswith(f"{module}/"):
        return pattern
    return f"{sign}{module}/{_from_root(glob)}"


def globs_of(rule: Rule) -> tuple[str, ...]:
    """Globs that every client reads alike, and that cover the rule's files. Empty for all files.

    They may cover more, since the rule's own last line says exactly where it applies.
    """
    triggers = rule.triggers
    paths = triggers.get("paths", [])
    # A command or an error can come at any time, whichever files were read.
    if not paths or paths[0].startswith("!") or triggers.keys() & {"commands", "errors"}:
        return ()
    globs = set()
    for choice in (choice for own in paths if not own.startswith("!") for choice in choices(own)):
        # Clients differ on brackets, and some split a line at commas and do not parse it as YAML.
        glob = re.sub(r"[^\w./*?-]", "?", re.sub(r"\**\[[^/]*\]\**", "*", _from_root(choice)))
        if glob.endswith("/"):
            globs.add(f"{glob}**")
        elif re.search(r"[^/]\.[^/]+$|\*\*$", glob):
            globs.add(glob)
        else:
            # A name without an extension may be a file's or a folder's.
            globs |= {glob, f"{glob}/**"}
    return tuple(sorted(globs))


def _from_root(glob: str) -> str:
    """As in `.gitignore`, a bare name matches at any depth. In a rule file it would not."""
    is_anchored = "/" in glob.rstrip("/") or glob.rstrip("/") == "**"
    return glob.lstrip("/") if is_anchored else f"**/{glob}"
