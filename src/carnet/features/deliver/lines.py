"""A memory as a line of a delivery: whole, or by something that stands alone. Never cut."""

import re
from dataclasses import dataclass, replace

from carnet.domain.kinds import infer_type
from carnet.domain.layout import PERSONAL
from carnet.domain.memory import Memory, title_of
from carnet.domain.results import Entry
from carnet.domain.standing import WHOLE_BYTES, rule_in
from carnet.domain.text import clip, folded, one_line, size
from carnet.domain.wrappers import inert
from carnet.features.projects.caller import Caller
from carnet.features.recall.open_questions import questioning
from carnet.features.recall.precedence import flagged
from carnet.features.recall.suspects import corrections_of

_MORE = "browse for all"
_HEADLINE_BYTES = 200
_MOST_RIVALS = 3
_WRAPPED = re.compile(r"(?<=[^\n]{60})\n *(?![-*+>|#\n ]|\d+[.)] )")


@dataclass(frozen=True)
class Line:
    memory: Memory
    entry: Entry
    """For its flags."""
    is_under_heading: bool = False
    remark: str = ""

    @classmethod
    def of(cls, caller: Caller, memory: Memory) -> "Line":
        return cls(memory, flagged(caller, memory))

    def after_its_rivals(self, caller: Caller) -> list["Line"]:
        """The newer memories that may replace this one, and then this one. It never comes alone."""
        likely = corrections_of(caller, self.memory)[:1]
        flags = [*self.entry.flags, *["maybe-outdated"] * bool(likely)]
        lines = {self.memory.id: replace(self, entry=replace(self.entry, flags=flags))}
        waiting = likely + (questioning(caller, self.memory) if self.entry.questioned_by else [])
        # A rival may have an open question of its own.
        while waiting and len(lines) <= _MOST_RIVALS:
            if (newer := waiting.pop(0)).id not in lines:
                lines[newer.id] = Line.of(caller, newer)
                waiting += questioning(caller, newer)
        return list(lines.values())[::-1]

    def whole(self) -> str:
        return self._saying(self._with_subject(self.memory.content))

    def in_part(self, passage: str) -> str:
        return self._saying(f"{headline(self.memory)} … {passage}", _MORE)

    def in_short(self) -> str:
        return self._saying(headline(self.memory), _MORE)

    def by_its_rule(self) -> str:
        """The shortest that can be acted on, or else what says what it is about."""
        if size(self.memory.content) <= WHOLE_BYTES:
            return self.whole()
        rule = _short_rule(self.memory)
        return self._saying(self._with_subject(rule), _MORE) if rule else self.in_short()

    def _with_subject(self, text: str) -> str:
        subject = "" if self.is_under_heading else _subject(self.memory)
        return f"{subject}: {text}" if subject else text

    def _saying(self, text: str, *last: str) -> str:
        entry = self.entry
        remarks = [f"in {clip(one_line(entry.module), 40)}"] if entry.module else []
        remarks += [entry.vault] if entry.vault != PERSONAL else []
        remarks += [f"branch {clip(entry.branch, 40)}"] if entry.branch else []
        remarks += [f"from the task: {clip(entry.task, 60)}"] if entry.task else []
        remarks += [flag.upper() for flag in entry.flags]
        remarks += [f"gone: {clip(', '.join(entry.gone), 70)}"] if entry.gone else []
        if entry.questioned_by and "maybe-outdated" not in entry.flags:
            remarks += [f"may be replaced by {', '.join(m.id for m in entry.questioned_by)}"]
        remarks += [*filter(None, [self.remark]), *last]
        text = text if "```" in text else _WRAPPED.sub(" ", text)
        # Indented, so that no line of a memory can pass for another memory.
        text = "\n  ".join(line.rstrip() for line in text.split("\n") if line.strip())
        return inert(f"- [{entry.id}] {text}" + (f" ({', '.join(remarks)})" if remarks else ""))


def has_short_form(memory: Memory) -> bool:
    """One that is neither a cut sentence, nor the mere opening of a story."""
    if size(memory.content) <= WHOLE_BYTES or _short_rule(memory) or _description(memory):
        return True
    return bool(_subject(memory) or memory.content.startswith("#")) or (
        not memory.title.endswith("…")
        and infer_type(memory.title) in ("preference", "convention", "decision")
    )


def _short_rule(memory: Memory) -> str:
    is_one_story = size(memory.content) <= 4 * WHOLE_BYTES and not _description(memory)
    rule = rule_in(memory) if is_one_story else ""
    return rule if size(rule) <= WHOLE_BYTES else ""


def headline(memory: Memory) -> str:
    if description := _description(memory):
        return description
    if _subject(memory) or memory.content.startswith("#"):
        return clip(memory.title, _HEADLINE_BYTES)
    rule = rule_in(memory)
    return rule if 0 < size(rule) <= _HEADLINE_BYTES else memory.title


def _subject(memory: Memory, *, even_if_said: bool = False) -> str:
    """The title or heading, if the text does not begin with it anyway."""
    opening = title_of(memory.content)
    subject = memory.title.removesuffix(opening).removesuffix(": ").rpartition(" / ")[2]
    words = set(re.findall(r"\w+", folded(subject)))
    said = set(re.findall(r"\w+", folded(memory.content[: 2 * len(subject) + 20])))
    adds = even_if_said or len(words - said) * 2 >= len(words)
    return clip(subject, 90) if words and adds else ""


def heading_of(memory: Memory) -> str:
    """That of the list which it was imported from."""
    return _subject(memory, even_if_said=True) if memory.is_excerpt else ""


def _description(memory: Memory) -> str:
    """A file's description is not that of each of its rules, nor of a text edited since."""
    is_apt = "imported" not in memory.fields or (memory.is_as_imported and not memory.is_excerpt)
    description = memory.text("description")
    return description if is_apt and size(description) <= _HEADLINE_BYTES else ""
