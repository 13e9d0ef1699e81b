"""Rendering a handoff: its packet in full or within a budget, and its unpushed local work."""

import os
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

from carnet.model.fields import as_list, as_text
from carnet.model.memory import Memory
from carnet.model.results import counted
from carnet.projects.caller import Caller
from carnet.projects.repository import display_path
from carnet.store.vault.git import run_git
from carnet.text.frontmatter import Fields
from carnet.text.plain import clip, folded, masked, size
from carnet.text.structured import map_strings

Packet = Mapping[str, Any]

_LONGEST_FIELD = 220
_ESSENTIAL_SECTIONS = ("Locked decisions", "Failed attempts", "Open questions", "Constraints")

_MAX_FILES = 20
_MAX_NAMED = 4


def lessons(packet: Packet) -> list[tuple[str, str]]:
    """Return the type and text of each dead end and decision, to be kept as memories."""
    parts = _sections(packet)
    return [
        *(("episode", f"Dead end: {text}") for text in parts["Failed attempts"]),
        *(("decision", text) for text in parts["Locked decisions"] + parts["Other decisions"]),
    ]


def markdown(packet: Packet) -> str:
    """Render a whole packet as the body of its handoff's file."""
    blocks = [
        f"# {as_text(packet.get('goal'))}",
        f"**Next step:** {as_text(packet.get('next_step'))}",
    ]
    for heading, items in _sections(packet).items():
        if items:
            blocks.append(f"## {heading}\n\n" + "\n".join(f"- {item}" for item in items))
    return "\n\n".join(blocks)


def briefing(packet: Packet, heading: str, room: int) -> str:
    """Render a handoff's packet as text of at most `room` bytes.

    The essential sections add one item each in turn, so that none crowds out the others.
    """
    parts = _sections(packet)
    if sum(size(item) + 24 for items in parts.values() for item in items) > room - 500:
        # Field by field, so that a long account of an attempt does not push out its lesson.
        parts = _sections(map_strings(packet, lambda text: clip(text, _LONGEST_FIELD)))
    total = sum(map(len, parts.values()))
    footer = "{} more points; resume with a larger budget."
    room -= size(footer) + 3 if total else 0
    heading = clip(heading, room // 3)
    room -= size(heading) + 1
    opening = []
    for label, name, share in (("Goal", "goal", 3), ("Next step", "next_step", 2)):
        opening.append(
            clip(
                f"{label}: {as_text(packet.get(name))}", room // (share if total else share - 1) - 1
            )
        )
        room -= size(opening[-1]) + 1

    kept: dict[str, list[str]] = {name: [] for name in parts}
    for names in (_ESSENTIAL_SECTIONS, [name for name in parts if name not in _ESSENTIAL_SECTIONS]):
        for turn in zip_longest(*(parts[name] for name in names)):
            for name, item in zip(names, turn, strict=True):
                line = f"- {item}"
                cost = size(line) + 1 + (0 if kept[name] else size(name) + 2)
                if item and cost <= room:
                    kept[name].append(line)
                    room -= cost
    lines = [heading, *opening]
    lines += [line for name, items in kept.items() if items for line in (f"{name}:", *items)]
    left_out = total - sum(map(len, kept.values()))
    return "\n".join([*lines, *([footer.format(left_out)] if left_out else [])])


def _sections(packet: Packet) -> dict[str, list[str]]:
    """Return a packet's items by heading, tolerating malformed fields from edits by hand."""

    def records(name: str) -> list[Packet]:
        return [record for record in as_list(packet.get(name)) if isinstance(record, dict)]

    def plain(name: str) -> list[str]:
        return list(filter(None, map(as_text, as_list(packet.get(name)))))

    def decisions(locked: bool) -> list[str]:
        chosen = (d for d in records("decisions") if bool(d.get("locked")) == locked)
        return _sentences(chosen, what="", why="Why: ", consequences="So: ")

    def attempts(*outcomes: str) -> list[str]:
        chosen = (a for a in records("attempts") if a.get("outcome") in outcomes)
        marked = (
            a | {"outcome": "It worked only in part" if a["outcome"] == "partial" else ""}
            for a in map(dict, chosen)
        )
        return _sentences(marked, tried="", outcome="", learned="Learned: ")

    return {
        "Locked decisions": decisions(True),
        "Failed attempts": attempts("failed", "partial"),
        "Open questions": plain("open_questions"),
        "Constraints": plain("constraints"),
        "Done when": plain("success_criteria"),
        "Other decisions": decisions(False),
        "What worked": attempts("succeeded"),
        "Methods": _sentences(records("methods"), name="", when_applicable="When: ", how="How: "),
    }


def _sentences(records: Iterable[Packet], **labels: str) -> list[str]:
    def sentence(label: str, text: str) -> str:
        return label + text + ("" if text.rstrip("'\")").endswith(tuple(".!?。…")) else ".")

    joined = (
        " ".join(
            sentence(label, t) for name, label in labels.items() if (t := as_text(r.get(name)))
        )
        for r in records
    )
    return list(filter(None, joined))


def local_work_fields(caller: Caller) -> Fields:
    """A handoff's `where` field: this machine's name, unpushed commits and uncommitted files."""
    if not (repository := caller.repository):
        return {}
    ahead = repository.ask("rev-list", "--count", "HEAD", "--not", "--remotes", "--")
    # Not through `ask`: `git status` can run a repository's filters, so keep the ownership check.
    looking = ["-c", "core.fsmonitor=false", "--no-optional-locks", "status", "--porcelain", "-z"]
    entries = run_git([*looking, "--no-renames"], repository.root).stdout.split(b"\0")
    changed = [masked(display_path(os.fsdecode(entry[3:]))) for entry in entries if entry]
    return {
        "machine": caller.store.config.machine,
        "unpushed": int(ahead or 0),
        "changed": changed[:_MAX_FILES],
        "changed_count": len(changed),
    }


def local_work_warning(handoff: Memory) -> list[str]:
    """Warn a handoff's author of unpushed or uncommitted work, which other machines will lack."""
    said = "Another machine will not have {}. Commit and push if the work is to go on there."
    return [said.format(work)] if (work := _describe_local_work(handoff, with_commits=True)) else []


def local_work_summary(caller: Caller, handoff: Memory, *, has_commit: bool) -> str:
    """Say which unpushed or uncommitted work a handoff left, and on which machine."""
    machine = as_text(_recorded_local_work(handoff).get("machine"))
    if folded(machine) == caller.store.config.machine:
        work = _describe_local_work(handoff, with_commits=True)
        return work and f"left on this machine: {work}"
    # The commits may have been pushed since.
    if work := _describe_local_work(handoff, with_commits=not has_commit):
        return f"NOT HERE, left on the machine {clip(machine, 40)}: {work}"
    return ""


def _recorded_local_work(handoff: Memory) -> Fields:
    return next(iter(handoff.entries("where")), {})


def _describe_local_work(handoff: Memory, *, with_commits: bool) -> str:
    where, parts = _recorded_local_work(handoff), []
    commits, count = where.get("unpushed"), where.get("changed_count")
    if with_commits and isinstance(commits, int) and commits:
        parts.append(f"{counted(commits, 'unpushed commit')} (to {handoff.text('commit')[:8]})")
    if isinstance(count, int) and count:
        names = [clip(as_text(name), 60) for name in as_list(where.get("changed"))[:_MAX_NAMED]]
        more = ", …" * (count > len(names))
        parts.append(f"{counted(count, 'uncommitted file')} ({', '.join(names)}{more})")
    return " and ".join(parts)
