"""Which memories may go into a file that the repository's other readers will see."""

import re

from carnet.domain.memory import Memory
from carnet.features.projects.caller import Caller
from carnet.features.projects.listing import listing

_PERSONAL_TYPES = ("preference", "person", "episode")
_ABOUT_THE_USER = re.compile(r"\bI\b(?!/)|(?i:\b(?:me|my|mine|the user)\b)")
# What a handoff taught, and files outside the repository, such as Claude Code's own memory.
_PERSONAL_SOURCE = re.compile(r"handoff:|[~/]|[A-Za-z]:[\\/]")


def is_shareable(caller: Caller, memory: Memory) -> bool:
    """Whether it is this project's, and about the project rather than the user or their work."""
    return caller.is_at_home(memory.scope) and not (
        memory.type in _PERSONAL_TYPES
        or memory.machine
        or memory.text("on_branch")
        or _ABOUT_THE_USER.search(memory.content)
        or any(_is_personal(caller, source) for source in memory.sources[:1])
    )


def _is_personal(caller: Caller, source: str) -> bool:
    if not source.startswith("repo:"):
        return bool(_PERSONAL_SOURCE.match(source))
    # A file that is not committed, such as CLAUDE.local.md, is the user's own.
    tracked = listing(caller.repository, caller.store.home.cache).files if caller.repository else []
    return source.removeprefix("repo:") not in tracked
