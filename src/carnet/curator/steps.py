"""Turning each change that a model asks for into edits of files, and into the lines of a diff.

A step is planned from the files as they are, so one that waits for a person is planned again when
they approve it. `evidence.py` has checked it before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import singledispatchmethod
from typing import Any

from carnet.curator.answer import (
    Card,
    Correction,
    Distinction,
    Lesson,
    Merge,
    Name,
    NewCard,
    NewNote,
    Part,
    Repeat,
    Retirement,
    Split,
)
from carnet.curator.queue import VERDICT, is_a_persons, mark, may_curate, was_edited_by_a_person
from carnet.errors import CarnetError
from carnet.memory.cards import given_card, given_lists
from carnet.memory.compose import Placement, compose
from carnet.memory.related import closeness
from carnet.memory.requests import Remember
from carnet.memory.writes import absorbed, confirmation, creation, draft_fields, objection
from carnet.model.card import (
    CARD_BY,
    GUESSED,
    WHOLE_BYTES,
    has_triggers,
    own_description,
    timing_of,
)
from carnet.model.fields import MemoryFields
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.model.standing import is_by_a_person
from carnet.projects.caller import Caller
from carnet.projects.staleness import NO_BRANCH_FIELDS
from carnet.store.changes import CURATOR, Change
from carnet.text.correction_odds import analyse, overlap
from carnet.text.dates import format_time, now
from carnet.text.frontmatter import Fields
from carnet.text.plain import checked_label, clip, digest, folded, one_line, size

VERB = "Tidy"
TRIGGERS = ("paths", "contains", "errors", "commands")
_SHOWN = ("description", "when", *TRIGGERS, "find_by", "names")
_LINE_BYTES = 1500
_MOST_PHRASES = 8
# Two memories with less of both in common are hardly on one subject.
_SOME_WORDS, _SOME_MEANING = 0.2, 0.25
_AT_EVERY_START = "Every session would start with it."


def version_of(memory: Memory) -> str:
    """A digest of what a judgement rests on. The part after the dot is for the card."""
    standing = [memory.state, memory.vault, memory.path, is_by_a_person(memory)]
    standing += map(memory.is_on, ("pinned", "stop", "binding"))
    card = [memory.text("description"), memory.text("when"), *map(memory.values, TRIGGERS)]
    return ".".join(digest(repr(own))[:12] for own in ([memory.content, standing], card))


def require_unchanged(memory: Memory, version: str, part: Part) -> None:
    length = None if isinstance(part, NewCard) else version.index(".")
    if memory.state != "current":
        raise CarnetError("outdated", f"{memory.id} is {memory.state} by now.")
    if version_of(memory)[:length] != version[:length]:
        raise CarnetError("changed", f"{memory.id} has changed since it was judged.")


def verdict(judge: str, marks: Sequence[str]) -> Fields:
    at = format_time(now().replace(microsecond=0))
    return {VERDICT: {"by": judge, "at": at, "of": list(marks)}}


@dataclass
class Plan:
    made: list[Memory] = field(default_factory=list)
    edits: list[tuple[Memory, Fields]] = field(default_factory=list)
    diff: list[str] = field(default_factory=list)
    waits: str = ""
    """Why a person has to agree first."""

    @property
    def retired(self) -> list[str]:
        return [memory.id for memory, fields in self.edits if "status" in fields]

    def changes(self, caller: Caller) -> list[Change]:
        # New files first: a crash in between leaves a copy, never a loss.
        made = {c.path: c for new in self.made for c in creation(caller, new, VERB)}
        return [*made.values(), *(caller.store.revision(m, VERB, own) for m, own in self.edits)]


class Planner:
    """Plans one step. `approver` is the person who has agreed to it, if it had to wait."""

    def __init__(self, caller: Caller, judge: str, approver: Caller | None = None) -> None:
        self._caller, self._judge, self._approver = caller.acting_as(CURATOR), judge, approver
        self._placement, self._find = Placement(caller.store.files), caller.find
        self.plan = Plan()

    @singledispatchmethod
    def add(self, part: Part) -> None:
        raise NotImplementedError(type(part))

    @add.register
    def _merge(self, part: Merge) -> None:
        sources = list(map(self._find, part.ids))
        new = self._new_from(part, sources)
        linked = self._retire(sources, f"It was merged into {new.id}.", may_link=True)
        for source in sources:
            new.fields.update(_unless_carded(absorbed(new, source), part.card))
        new.fields.update(_key_of(sources) | ({"supersedes": linked} if linked else {}))
        self._make(new)

    @add.register
    def _split(self, part: Split) -> None:
        source = self._find(part.id)
        pieces = [self._part_of(source, piece) for piece in part.into]
        self._retire([source], f"It was split into {', '.join(own.id for own in pieces)}.")
        for piece in pieces:
            self._make(piece)

    @add.register
    def _repeat(self, part: Repeat) -> None:
        repeat, kept = self._find(part.id), self._find(part.of)
        gained = absorbed(kept, repeat) | _key_of([kept, repeat])
        # Triggers of both would hold together, and so narrow where either arrived.
        is_plain = not any(kept.values(key) for key in TRIGGERS) and timing_of(kept) != "always"
        if is_a_persons(kept) or not is_plain:
            gained = {key: value for key, value in gained.items() if key not in TRIGGERS}
        self._replace(repeat, kept, gained, "repeats")
        if timing_of(repeat) == "always" != timing_of(kept):
            self._hold(f"Sessions start with {repeat.id}, and not with {kept.id}.")

    @add.register
    def _correction(self, part: Correction) -> None:
        old, new = self._find(part.old), self._find(part.new)
        has_card = any(new.values(key) for key in TRIGGERS) or is_a_persons(new)
        gained: Fields = {} if has_card else {k: own for k in TRIGGERS if (own := old.values(k))}
        self._replace(old, new, gained | _key_of([new, old]), "is corrected by")
        if part.still_true.strip():
            self._make(self._part_of(old, NewNote(text=part.still_true)))

    @add.register
    def _retirement(self, part: Retirement) -> None:
        why = checked_label(clip(one_line(part.why), 200), "reason")
        self._retire([self._find(part.id)], why)
        self.plan.diff.append(f"  why: {why}")

    @add.register
    def _distinction(self, part: Distinction) -> None:
        pair = [self._find(part.id), self._find(part.other)]
        # A shared file must say nothing of a personal one, and a global one nothing of a project.
        holder, other = sorted(pair, key=lambda own: (own.vault != PERSONAL, not own.scope.project))
        if other.id not in holder.ids("distinct_from"):
            self._edit(holder, {"distinct_from": [*holder.ids("distinct_from"), other.id]})
            self.plan.diff += [_line(" ", holder), _line(" ", other), "+ both hold"]

    @add.register
    def _card(self, part: NewCard) -> None:
        memory, options = self._find(part.id), _as_options(part)
        was: Fields = {key: memory.values(key) for key in (*TRIGGERS, "find_by")}
        was |= {"description": own_description(memory) or None, "when": timing_of(memory)}
        card = given_card(options) | given_lists(self._caller, options)
        card["find_by"] = list(dict.fromkeys([*memory.find_by, *card["find_by"]]))
        del card["find_by"][max(len(memory.find_by), _MOST_PHRASES) :]
        card["when"] = part.when or was["when"]
        if not (changed := {key: own or None for key, own in card.items() if own != was[key]}):
            return
        # A trigger would otherwise end a convention's coming at every start.
        fields = changed | {"when": card["when"]}
        if "imported" in memory.fields and "description" in changed:
            fields[CARD_BY] = CURATOR
        self._edit(memory, fields)
        self.plan.diff += [_line(" ", memory, 200), *_field_lines("-", was, changed)]
        self.plan.diff += _field_lines("+", changed, changed)
        if changed.get("when") == "always":
            self._hold(_AT_EVERY_START)
        if (
            is_a_persons(memory)
            and _narrows(memory, changed)
            and not _lacks_a_card(memory, changed)
        ):
            self._hold("It would reword a person's memory, or narrow where that arrives.")

    @add.register
    def _name(self, part: Name) -> None:
        name, means = checked_label(part.name, "name"), checked_label(part.means, "meaning")
        for memory in map(self._find, dict.fromkeys(part.ids)):
            kept = [
                n for n in memory.values("names") if folded(n.partition(":")[0]) != folded(name)
            ]
            if (names := [*kept, f"{name}: {means}"]) != memory.values("names"):
                self._edit(memory, {"names": names})
                self.plan.diff.append(_line(" ", memory, 200))
        self.plan.diff += [f"+ {name} means {means}"] * bool(self.plan.edits)

    def add_lesson(
        self, part: Lesson, source: str, date: datetime | str, *, is_draft: bool
    ) -> None:
        replaced = list(map(self._find, part.replaces))
        is_global = part.scope == "global" or not self._caller.project
        scope = "global" if is_global else "project"
        request = self._request(part, type=part.type, scope=scope, source=source, date=date)
        new = compose(self._caller, replace(request, vault=PERSONAL), self._placement)
        new.fields.update(_key_of(replaced))
        if is_draft:
            reason = " ".join(
                filter(None, ["Captured from a conversation.", objection(self._caller, new)])
            )
            new.fields.update(draft_fields(reason))
            linked = part.replaces
        else:
            linked = self._retire(replaced, f"It is amended by {new.id}.", may_link=True)
        new.fields.update({"supersedes": linked} if linked else {})
        self._make(new, is_judged=True)
        self.plan.diff.append(f"  source: {source}")
        if is_draft:
            self.plan.waits = ""
        elif is_global:
            self._hold("It would hold in every project.")

    def _replace(self, old: Memory, new: Memory, gained: Fields, how: str) -> None:
        if "key" in gained and new.key:
            del gained["key"]
        if self._approver and is_a_persons(old) and not is_a_persons(new):
            gained["verified"] = confirmation(self._approver, new)["verified"]
        is_linked = self._caller.same_location(old, new) and may_curate(self._caller.store, new)
        linked = self._retire([old], f"It {how} {new.id}.", may_link=is_linked)
        if is_linked and (gained or linked):
            self._edit(new, gained | {"supersedes": [*new.ids("supersedes"), *linked] or None})
        self.plan.diff += [f"  {how}", _line(" ", new)]
        if is_linked:
            self.plan.diff += _field_lines("+", gained, gained)
            if "key" in gained and is_a_persons(new):
                self._hold("It would give a person's memory a key.")
        similarity = closeness(self._caller, old, new)
        shared = overlap(analyse(old.content), analyse(new.content))
        if shared < _SOME_WORDS and (similarity or 0) < _SOME_MEANING:
            self._hold("The two have little in common.")

    def _retire(self, memories: list[Memory], why: str, *, may_link: bool = False) -> list[str]:
        """Take memories out of use. Return the ids of those that a successor should supersede.

        An imported one is not among them, so that it comes back if its source says something new.
        """
        linked = [own.id for own in memories if may_link and "imported" not in own.fields]
        for memory in memories:
            reason = {} if memory.id in linked else {"retired": why}
            self._edit(memory, {"status": "deprecated", **reason})
            self.plan.diff.append(_line("-", memory))
            if is_a_persons(memory) or was_edited_by_a_person(self._caller.store, memory):
                self._hold("A person wrote or confirmed it.")
        return linked

    def _edit(self, memory: Memory, fields: Fields) -> None:
        self.plan.edits.append((memory, fields))
        if memory.vault != PERSONAL:
            self._hold("It is in a shared vault.")
        # Only the new words are judged, since the memory's own have been let through.
        words = [str(own) for key in (*_SHOWN, "retired") if (own := fields.get(key))]
        if words:
            typed = {"type": memory.type}
            self._hold(
                objection(self._caller, replace(memory, fields=typed, body="\n".join(words)))
            )

    def _make(self, new: Memory, *, is_judged: bool = False) -> None:
        # One with no card is left for the next batch.
        if is_judged or own_description(new) or has_triggers(new) or new.find_by:
            new.fields.update(verdict(self._judge, [mark(new.content)]))
        if self._approver:
            new.fields["verified"] = confirmation(self._approver, new)["verified"]
        self._hold(objection(self._caller, replace(new, body="\n".join([new.body, *new.find_by]))))
        self.plan.made.append(new)
        shown = new.fields | {"when": timing_of(new) != "trigger" and timing_of(new)}
        self.plan.diff += [_line("+", new), *_field_lines("+", shown, shown)]

    def _part_of(self, source: Memory, part: NewNote) -> Memory:
        """Compose a part of a memory. If two superseded it, they would be taken for a conflict."""
        new = self._new_from(part, [source])
        new.fields.update(_unless_carded(absorbed(new, source), part.card), related=[source.id])
        return new

    def _new_from(self, part: NewNote, sources: list[Memory]) -> Memory:
        """Compose a memory that takes the place of others, where they are and as of their date."""
        first, dates = sources[0], [own.date for own in sources if own.date]
        request = self._request(
            part,
            type=first.type,
            scope=first.scope.kind,
            module=first.scope.module,
            vault=first.vault,
            this_machine=bool(first.machine),
            date=max(dates, default=None),
        )
        was_always = any(timing_of(own) == "always" for own in sources)
        if not (part.card and part.card.when):
            request = replace(request, when="always" if was_always else timing_of(first))
        elif part.card.when == "always" and not was_always:
            self._hold(_AT_EVERY_START)
        new = compose(self._caller, request, self._placement)
        for source in sources:
            kept = (GUESSED, "watch", "overrides", "names", *NO_BRANCH_FIELDS)
            new.fields.update({key: own for key in kept if (own := source.fields.get(key))})
        return new

    def _request(self, part: NewNote, **more: Any) -> Remember:
        card = part.card or Card()
        given: Fields = vars(_as_options(card)) | {"when": card.when or "trigger"}
        return Remember(part.text, **(given | more))

    def _hold(self, reason: str | None) -> None:
        self.plan.waits = self.plan.waits or reason or ""


def _as_options(card: Card) -> MemoryFields:
    return MemoryFields(
        description=card.description,
        when=card.when,
        path=card.paths,
        contains=card.contains,
        error=card.errors,
        command=card.commands,
        find_by=card.find_by,
    )


def _key_of(memories: list[Memory]) -> Fields:
    return next(({"key": memory.key} for memory in memories if memory.key), {})


def _unless_carded(gained: Fields, card: Card | None) -> Fields:
    return {key: own for key, own in gained.items() if not (card and key in TRIGGERS)}


def _with(memory: Memory, fields: Fields) -> Memory:
    merged = memory.fields | fields
    return replace(memory, fields={key: own for key, own in merged.items() if own is not None})


def _lacks_a_card(memory: Memory, changed: Fields) -> bool:
    """Whether a memory is a long imported document, whose author did not say when it applies."""
    has_own = has_triggers(memory) and memory.text(CARD_BY) != CURATOR
    is_placed = has_own or memory.scope.module or timing_of(memory) != "trigger"
    is_long = size(memory.content) > WHOLE_BYTES
    return is_long and not (is_by_a_person(memory) or is_placed or "when" in changed)


def _narrows(memory: Memory, changed: Fields) -> bool:
    """Whether a card's changes would have a memory arrive less often, or in other words."""
    after = _with(memory, changed)
    return bool(
        changed.keys() & {"description", "when"}
        or any(not set(memory.values(key)) <= set(after.values(key)) for key in TRIGGERS)
        or any(pattern.startswith("!") for pattern in set(after.paths) - set(memory.paths))
        or (after.contains and not memory.contains and (memory.paths or memory.scope.module))
        or (after.paths and not memory.paths and (memory.contains or memory.scope.module))
    )


def _line(sign: str, memory: Memory, most: int = _LINE_BYTES) -> str:
    return f"{sign} [{memory.id}] {clip(one_line(memory.content), most)}"


def _field_lines(sign: str, values: Fields, keys: Fields) -> list[str]:
    listed = ((key, values.get(key)) for key in _SHOWN if key in keys)
    return [
        f"{sign}   {key}: {own if isinstance(own, str) else ', '.join(own)}"
        for key, own in listed
        if own
    ]
