"""Corrections and neighbours as people really wrote them, from repositories' rule files."""

import re
import subprocess
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

RULE_FILES = (".claude/memory", ".cursor/rules", "AGENTS.md", "*/AGENTS.md", "CLAUDE.md")
_BULLET = re.compile(r"\s*(?:[-*+]|\d+\.) +")


def git(clone: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", "-C", clone, *arguments], text=True, errors="replace")


def edits(clone: Path) -> list[tuple[str, str]]:
    """Lines that one commit replaced by a line much like them."""
    log = git(
        clone, "log", "--reverse", "-p", "-U0", "--no-merges", "--diff-filter=M", "--", *RULE_FILES
    )
    pairs: dict[tuple[str, ...], tuple[str, str]] = {}
    for hunk in re.finditer(r"^@@ -\d+ \+\d+ @@.*\n-(.*)\n\+(.*)$", log, re.MULTILINE):
        old, new = (
            _BULLET.sub("", line, count=1).strip() if _BULLET.match(line) else line.strip()
            for line in hunk.groups()
        )
        matcher = SequenceMatcher(None, old.split(), new.split())
        is_replaced = any(step[0] == "replace" for step in matcher.get_opcodes())
        if (
            all(6 <= len(line.split()) <= 70 for line in (old, new))
            and matcher.ratio() >= 0.55
            and is_replaced
        ):
            pairs.setdefault(tuple(old.split()[:3]), (old, new))
    return list(pairs.values())


def shared_words(old: str, new: str) -> str:
    return " ".join(word for word in old.split() if word in new.split())


def monorepo_rules(clone: Path) -> list[str]:
    """The bullets of all the packages' AGENTS.md files as one list, if there are three or more."""
    lists = list(rule_lists(clone, "*AGENTS.md", least=1))
    return list(dict.fromkeys(bullet for own in lists for bullet in own)) if lists[2:] else []


def rule_lists(clone: Path, *files: str, least: int = 15) -> Iterator[list[str]]:
    """The bullets of each rule file that has many."""
    for name in git(clone, "ls-files", "-z", "--", *(files or RULE_FILES)).split("\0"):
        if (clone / name).is_file() and not (clone / name).is_symlink():
            text = re.sub(r"(?s)```.*?```", "", (clone / name).read_text(encoding="utf-8"))
            lines = (line for line in text.split("\n") if _BULLET.match(line))
            bullets = dict.fromkeys(_BULLET.sub("", line, count=1).strip() for line in lines)
            if len(own := [bullet for bullet in bullets if len(bullet.split()) > 2]) >= least:
                yield own
