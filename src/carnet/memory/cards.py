"""Checking a card as it is written, and telling its author when the memory will arrive."""

import os
import time
from pathlib import Path

from carnet.errors import CarnetError
from carnet.model.card import (
    CARD,
    CARD_BY,
    DESCRIPTION_CHARS,
    GUESSED,
    WHOLE_BYTES,
    has_triggers,
    own_description,
    timing_of,
)
from carnet.model.fields import LISTS, TIMINGS, MemoryFields
from carnet.model.layout import relative_parts
from carnet.model.memory import Memory
from carnet.model.standing import is_by_a_person
from carnet.model.triggers import errors_of, terms_of
from carnet.model.triggers.code import names_in
from carnet.model.triggers.commands import declared_command
from carnet.model.triggers.errors import declared_error
from carnet.model.triggers.paths import named_paths
from carnet.projects.caller import Caller
from carnet.projects.survey import Survey, survey_of
from carnet.store.sessions import activity
from carnet.text.frontmatter import Fields
from carnet.text.plain import Several, checked_label, clip, one_line, size
from carnet.text.private import without_private

_MOST_VALUES = 50
_SHORTEST_STRING = 2
# An answer matters more than a remark on its card.
_SURVEY_SECONDS = 1.0
_FEW_FILES = 4
_JUST_EDITED_SECONDS = 1800
_MOST_OFFERED = 4


def labels(values: Several, what: str, most: int = _MOST_VALUES) -> list[str]:
    listed = [values] if isinstance(values, str) else list(values or ())
    if len(listed) > most:
        raise CarnetError("too_large", f"Give at most {most} values for {what}.")
    return list(dict.fromkeys(filter(None, (label(value, what) for value in listed))))


def label(value: str | None, what: str) -> str | None:
    # Agents send empty strings for arguments that they do not use.
    return checked_label(value, what) if value and without_private(value).strip() else None


def given_card(request: MemoryFields) -> Fields:
    """Check a request's description and timing, and return those that it gives. "" gives None."""
    fields: Fields = {}
    if request.description is not None:
        if len(one_line(without_private(request.description[:10_000]))) > DESCRIPTION_CHARS:
            raise CarnetError(
                "too_large",
                f"A description has at most {DESCRIPTION_CHARS} characters. Say what to do and "
                "why, and leave the rest to the text.",
            )
        fields["description"] = label(request.description, "description")
    if request.when is not None:
        if (when := request.when.strip().lower()) not in ("", *TIMINGS):
            raise CarnetError("invalid", f"`when` must be one of {', '.join(TIMINGS)}.")
        fields["when"] = when or None
    return fields


def given_lists(caller: Caller, request: MemoryFields) -> dict[str, list[str]]:
    """Check the list fields that a request sets, and return them by their frontmatter keys."""
    lists = {
        field.key: labels(values, name, field.most)
        for name, field in LISTS.items()
        if (values := getattr(request, name)) is not None
    }
    if "paths" in lists:
        lists["paths"] = [_checked_path(caller, pattern) for pattern in lists["paths"]]
    for words in map(declared_command, lists.get("commands", ())):
        if not words or not words[0][:1].isalnum() or "*" in words[0]:
            raise CarnetError(
                "invalid", "A command begins with its program, as `terraform apply` does."
            )
    if any(len(string) < _SHORTEST_STRING for string in lists.get("contains", ())):
        raise CarnetError("invalid", "One character is in nearly all code. Give a longer string.")
    if not all(declared_error(error).words for error in lists.get("errors", ())):
        raise CarnetError("invalid", "An error is known by its words or its code. Give those.")
    return lists


def _checked_path(caller: Caller, pattern: str) -> str:
    """Validate a memory's path pattern, and make it relative to the repository root."""
    if pattern.startswith("!"):
        return "!" + _checked_path(caller, pattern.lstrip("!"))
    root, given = caller.root, Path(pattern)
    if root and given.is_absolute() and given.resolve().is_relative_to(root):
        pattern = f"/{given.resolve().relative_to(root).as_posix()}"
        # Only a name at the top needs the slash to keep it there.
        pattern = pattern[1:] if pattern.count("/") > 1 else pattern
    elif pattern.startswith("~/"):
        return pattern
    is_anchored = pattern.startswith("/") and not _is_elsewhere(root, Path(pattern))
    if not (parts := relative_parts(pattern[is_anchored:], "path")):
        raise CarnetError("invalid", "A path names a file, a folder or a glob, such as src/**.")
    is_from_here = root and not is_anchored and (root / caller.folder / parts[0]).exists()
    if root and caller.folder and is_from_here and not (root / parts[0]).exists():
        parts.insert(0, caller.folder)
    return "/" * is_anchored + "/".join(parts) + "/" * pattern.endswith("/")


def _is_elsewhere(root: Path | None, path: Path) -> bool:
    """Whether a path with a leading slash is one of this machine's, and not of the repository."""
    is_in_repository = not (root and path.parts[2:]) or (root / path.parts[1]).exists()
    return not is_in_repository and os.path.exists(Path(*path.parts[:3]))


def check_marks(caller: Caller, *, pin: bool | None, stop: bool | None, can_stop: bool) -> None:
    if (pin is not None or stop is not None) and not caller.is_human:
        raise CarnetError("policy", "Only a person can pin a memory or have it stop anything.")
    if stop and not can_stop:
        raise CarnetError("invalid", "Say what it stops, with --command or --contains.")


def with_card_of_repeat(
    caller: Caller, stored: Memory, repeat: Memory, merged: Fields
) -> tuple[Fields, bool]:
    """Return the fields that a stored memory gains from its repeat, and whether some were refused.

    `merged` has those that it gains anyway, with the triggers of both. An agent may only widen
    where a person's memory arrives, and a person's pin or stop adopts no card that an agent wrote.
    """
    given = {name: repeat.fields[name] for name in ("description", "when") if name in repeat.fields}
    is_instruction = "imported" in stored.fields and timing_of(stored) == "always"
    if caller.is_human or not (is_by_a_person(stored) or is_instruction):
        fields = merged | given
        if "imported" in stored.fields and "description" in given:
            fields[CARD_BY] = caller.actor
        if (repeat.is_on("pinned") or repeat.is_on("stop")) and not is_by_a_person(stored):
            unseen = ["description"] * bool(own_description(stored)) + ["when"]
            unseen += ["paths"] * bool(repeat.contains)
            fields |= {name: repeat.fields.get(name) for name in unseen if name in stored.fields}
        return fields, False
    narrows = (
        timing_of(stored) == "always"
        or any(pattern.startswith("!") for pattern in repeat.paths)
        or (repeat.contains and not stored.contains and (stored.paths or stored.scope.module))
        or (repeat.paths and not stored.paths and stored.contains)
    )
    fields = {name: value for name, value in merged.items() if not (narrows and name in CARD)}
    return fields, fields != merged or any(stored.text(n) != own for n, own in given.items())


def forecast(caller: Caller, memory: Memory) -> str:
    """Say when a memory will reach an agent that does not ask for it."""
    if memory.state != "current":
        return ""
    if (timing := timing_of(memory)) == "asked" and not caller.stops(memory):
        return "Delivery: only when it is asked for."
    module, moments = memory.scope.module, []
    if timing == "always":
        moments.append(
            f"at the start of sessions{f' in {module}' if module else ''}, room allowing"
        )
    files = [*(memory.paths or [f"{module}/"] * bool(module)), *memory.watched]
    files += [] if has_triggers(memory) else _named_files(_survey(caller, memory), memory)
    place = f"at {_listed(files)}" if files else ""
    if memory.contains:
        how = "stopping the first edit that writes" if caller.stops(memory) else "at code that has"
        moments.append(f"{place}{', ' * bool(place)}{how} {_listed(memory.contains, ' or ')}")
    elif place:
        moments.append(place)
    if memory.commands:
        how = "stopping the first" if caller.stops(memory) else "after"
        moments.append(f"{how} {_listed(memory.commands)}")
    if errors_of(memory):
        moments.append(f"when {'its error' if memory.errors else 'an error that it quotes'} recurs")
    if moments:
        return f"Delivery: {'; '.join(moments)}; when a prompt matches."
    hint = " For every session, set when to always." if memory.is_on(GUESSED) else ""
    return f"Delivery: only when a prompt matches.{hint}"


def remarks_on_card(caller: Caller, memory: Memory) -> list[str]:
    """Return what its author should know about a card: what will not work, and what is lacking."""
    if memory.state != "current" or (timing := timing_of(memory)) == "asked":
        return []
    remarks = []
    if has_triggers(memory) and (survey := _survey(caller, memory)).files:
        remarks += _on_paths(survey, memory) + _on_strings(survey, memory)
    is_delivered = timing == "always" or has_triggers(memory)
    if is_delivered and size(memory.content) > WHOLE_BYTES and not own_description(memory):
        remarks.append("It is long, so give it a description: what to do and why, in one line.")
    if not (is_delivered or caller.is_human) and (edited := _just_edited(caller, memory)):
        remarks.append(
            f"If it is about what was just edited ({', '.join(edited)}), remember again with "
            f"text={memory.id} and that path, or with contains."
        )
    return remarks


def _survey(caller: Caller, memory: Memory) -> Survey:
    is_here = not memory.scope.project or caller.is_own_project(memory.scope)
    terms = terms_of(memory)
    is_needed = terms or memory.paths or named_paths(memory.content)
    return survey_of(caller, terms, _SURVEY_SECONDS) if is_here and is_needed else Survey()


def _named_files(survey: Survey, memory: Memory) -> list[str]:
    """Return the repository's files that a memory's text names, or that define what it names."""
    named = (own.path for own in named_paths(memory.content) if own.is_file)
    defining = (survey.definers.get(name, []) for name in names_in(memory.content))
    return [
        path for own in (*map(survey.ending_in, named), *defining) if not own[3:] for path in own
    ]


def _on_paths(survey: Survey, memory: Memory) -> list[str]:
    remarks, module = [], memory.scope.module
    # A global memory is for other repositories too.
    for pattern in memory.paths if memory.scope.project else ():
        if pattern.startswith(("!", "~")):
            continue
        within = f"{module}/{pattern.lstrip('/')}"
        count, total = survey.count(pattern) or survey.count(within), len(survey.files)
        if not count:
            remarks.append(f"The path {pattern} matches no file that git tracks here.")
        elif 2 * count >= total > 1 and count > 1 and not memory.contains:
            remarks.append(
                f"The path {pattern} matches {count:,} of this repository's {total:,} files. "
                "Narrow it, or add contains."
            )
    return remarks[:_FEW_FILES]


def _on_strings(survey: Survey, memory: Memory) -> list[str]:
    if memory.is_on("stop") or not memory.scope.project:
        return []
    holders = {own: survey.holders[own] for own in memory.contains if own in survey.holders}
    remarks = []
    if not memory.paths and (common := [own for own, files in holders.items() if files is None]):
        remarks.append(f"Very many files have {_listed(common)}. Give a rarer string, or a path.")
    if memory.contains and all(holders.get(own) == [] for own in memory.contains):
        remarks.append(f"No code here has {_listed(memory.contains, ' or ')} yet.")
    return remarks


def _just_edited(caller: Caller, memory: Memory) -> list[str]:
    if not (caller.root and caller.is_own_project(memory.scope)):
        return []
    since = time.time() - _JUST_EDITED_SECONDS
    recent = (Path(own) for own, at in activity(caller.store.home).edited.items() if at > since)
    here = [own.relative_to(caller.root) for own in recent if own.is_relative_to(caller.root)]
    return [clip(one_line(own.as_posix()), 80) for own in reversed(here[-_MOST_OFFERED:])]


def _listed(values: list[str], joint: str = ", ") -> str:
    return clip(joint.join(dict.fromkeys(values)), 100)
