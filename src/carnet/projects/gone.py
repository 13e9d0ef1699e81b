"""What a memory names that its repository had, and has no longer."""

import os
import re

from carnet.model.fields import as_list
from carnet.model.memory import Memory
from carnet.model.triggers import terms_of
from carnet.model.triggers.code import names_in
from carnet.model.triggers.paths import named_paths
from carnet.projects.caller import Caller
from carnet.projects.repository import Repository
from carnet.projects.survey import UNCOMMITTED, Removal, Survey, ends_in, survey_of
from carnet.text.prose import sentence_at

_MENTIONS_REMOVAL = re.compile(
    r"\b(?:removed|deleted|renamed|moved|replaced|is gone|dropped|retired|formerly|no longer"
    r"|used to)\b|\0`? ?(?:→|->)|удал[её]н|переименован",
    re.IGNORECASE,
)


def gone_from(caller: Caller, memory: Memory) -> dict[str, Removal]:
    """Return the files, folders and definitions that a memory names and that have gone since.

    A renamed file counts if the text names it, but not if only `paths` does, which follows it.
    """
    repository = caller.repository
    if not (repository and caller.is_own_project(memory.scope)) or memory.state != "current":
        return {}
    files = {own.path: own.start for own in named_paths(memory.content) if own.is_file}
    patterns = [own for own in memory.paths if not own.startswith("!")]
    if not ((terms := terms_of(memory)) or files or patterns):
        return {}
    survey = survey_of(caller, terms)
    found = {pattern: _deletion(survey, pattern) for pattern in patterns}
    found |= {name: _removal(repository, survey, name) for name in files}
    for term in terms:
        found[term] = survey.undefined.get(term) if survey.holders.get(term) == [] else None
    # An undated note was written some time before it was imported.
    is_dated = "imported" not in memory.fields or "valid_from" in memory.fields
    since = int(memory.date.timestamp()) if memory.date and is_dated else 0
    accepted, starts = as_list(memory.fields.get("known_gone")), files | names_in(memory.content)

    def is_said_to_be_gone(name: str) -> bool:
        said = sentence_at(memory.content, starts[name]) if name in starts else ""
        return bool(_MENTIONS_REMOVAL.search(said.replace(name, "\0")))

    return {
        name: removal
        for name, removal in found.items()
        if removal and removal.time >= since
        if name not in accepted and not is_said_to_be_gone(name)
    }


def described(gone: dict[str, Removal]) -> list[str]:
    return [f"{old} (now {own.successor})" if own.successor else old for old, own in gone.items()]


def commits_of(gone: dict[str, Removal]) -> list[str]:
    return list(dict.fromkeys(own.commit for own in gone.values() if own.commit))


def _deletion(survey: Survey, pattern: str) -> Removal | None:
    """Return the last removal of a glob's files, if all of them were deleted."""
    removed = survey.removed_matching(pattern)
    if not removed or any(map(survey.successor, removed)) or survey.count(pattern):
        return None
    return max(survey.removed[path] for path in removed)._replace(successor="")


def _removal(repository: Repository, survey: Survey, name: str) -> Removal | None:
    listed = survey.ending_in(name)
    if any(os.path.lexists(repository.root / path) for path in [*listed[:20], name]):
        return None
    # A sparse checkout lists files that are not on disk.
    if listed and not (repository.common / "info/sparse-checkout").exists():
        return UNCOMMITTED
    tail = name.rpartition("/")[2]
    alike = (old for old in survey.removed if tail in old and ends_in(old, name))
    if not (old := max(alike, key=survey.removed.__getitem__, default=None)):
        return None
    return survey.removed[old]._replace(successor=survey.successor(old))
