"""Rendering a packet: in full for its file, and as a briefing that fits the agent's budget."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

from carnet.model.fields import as_list, as_text
from carnet.text.plain import clip, size

Packet = Mapping[str, Any]

_LONGEST_FIELD = 220
_ESSENTIAL = ("Locked decisions", "Failed attempts", "Open questions", "Constraints")


def lessons(packet: Packet) -> list[tuple[str, str]]:
    """Return the type and text of each dead end and decision, to be kept as memories."""
    parts = _parts(packet)
    return [
        *(("episode", f"Dead end: {text}") for text in parts["Failed attempts"]),
        *(("decision", text) for text in parts["Locked decisions"] + parts["Other decisions"]),
    ]


def markdown(packet: Packet) -> str:
    blocks = [
        f"# {as_text(packet.get('goal'))}",
        f"**Next step:** {as_text(packet.get('next_step'))}",
    ]
    for heading, items in _parts(packet).items():
        if items:
            blocks.append(f"## {heading}\n\n" + "\n".join(f"- {item}" for item in items))
    return "\n\n".join(blocks)


def briefing(packet: Packet, heading: str, room: int) -> str:
    """Render a packet in `room` bytes. Essential sections take turns, so none is crowded out."""
    parts = _parts(packet)
    if sum(size(item) + 24 for items in parts.values() for item in items) > room - 500:
        # Field by field, so that a long account of an attempt does not push out its lesson.
        parts = _parts(_shortened(packet))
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
    for names in (_ESSENTIAL, [name for name in parts if name not in _ESSENTIAL]):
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


def _shortened(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _shortened(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    return clip(value, _LONGEST_FIELD) if isinstance(value, str) else value


def _parts(packet: Packet) -> dict[str, list[str]]:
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
