"""The results of the operations on memories, and how each is printed."""

from collections.abc import Iterable
from dataclasses import field, replace
from typing import Literal, get_args

from carnet.conversations.results import Conversation, Passage, conversation_line, passage_lines
from carnet.model.record import record
from carnet.model.results import (
    MOST_PLANNED,
    OPENINGS,
    Artifact,
    Entry,
    Listed,
    Mention,
    Remark,
    Result,
    artifact_line,
    entry_block,
    entry_line,
    fitting,
    mention_lines,
    scope_line,
    where,
)
from carnet.text.ids import is_id
from carnet.text.plain import clip, one_line

ReviewKind = Literal[
    "pending", "conflict", "correction", "disputed", "duplicate", "stale", "unused"
]
REVIEW_KINDS: tuple[ReviewKind, ...] = get_args(ReviewKind)
"""The kinds of review item, the most urgent first."""


@record
class Remembered(Result):
    status: Literal["created", "duplicate", "superseded", "pending"]
    id: str
    path: str
    superseded: list[str]
    related: list[Mention]
    type: str
    scope: str
    project: str | None
    module: str | None
    vault: str
    overrides: list[str] = field(default_factory=list)
    """Memories of a wider scope that give way to this one here, and still hold elsewhere."""
    description: str | None = None
    when: str = "trigger"
    paths: list[str] = field(default_factory=list)
    contains: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    delivery: str = ""
    """A description of when the memory will reach an agent that does not ask for it."""
    wrote: bool = True
    """Whether anything was saved. A duplicate mostly confirms the stored memory, or adds to it."""

    def lines(self) -> Iterable[str]:
        subject = f"[{self.id}] {clip(self.type, 24)} | {where(self)}"
        replaced = ", ".join(self.superseded[:10])
        yield {
            "created": f"Remembered {subject}",
            "duplicate": f"Already known (duplicate): {subject}",
            "superseded": f"Remembered {subject}; superseded {replaced}",
            "pending": f"Pending review, and not recalled until then: {subject}",
        }[self.status]
        if self.overrides:
            yield (
                f"Here it overrides {', '.join(self.overrides[:10])}, which still holds elsewhere. "
                "To replace it everywhere, repeat this with the scope that it has (such as global)."
            )
        if self.delivery:
            yield self.delivery
        yield from mention_lines("Related", self.related)


@record
class Recalled(Result):
    status: Literal["ok", "ambiguous", "none"]
    """The outcome for memories, or for passages if only conversations were searched."""
    results: list[Entry]
    omitted: int
    passages: list[Passage] = field(default_factory=list)

    def lines(self) -> Iterable[str]:
        is_only_passages = self.passages and not self.results and self.status == "ok"
        if self.results or not (self.omitted or is_only_passages):
            yield OPENINGS[self.status]
        shown = {entry.id for entry in self.results if not entry.partial}
        yield from (entry_block(entry, shown) for entry in self.results)
        yield from passage_lines(self.passages)
        if self.omitted:
            yield f"{self.omitted} more; raise limit or budget."


@record
class Version:
    text: str
    date: str | None
    by: str | None
    until: str | None
    """When git last saw this version. None for the current version."""


@record
class History(Result):
    id: str
    deleted: bool
    versions: list[Version]
    """The memory's versions, newest first."""

    def lines(self) -> Iterable[str]:
        if self.deleted:
            yield f"It was deleted. `carnet restore {self.id}` brings back the first of these."
        for version in self.versions:
            when = f"until {version.until}" if version.until else "now"
            yield f"[{self.id}] {when}" + (f" | by {clip(version.by, 32)}" if version.by else "")
            yield from (f"  {line}".rstrip() for line in version.text.split("\n"))


@record
class Reversal:
    id: str
    effect: str
    """What undoing does to the memory: `remove`, `bring back`, `revert` or `move back`."""
    text: str


@record
class Undone(Result):
    status: Literal["planned", "undone"]
    change: str
    action: str
    at: str
    by: str
    reversals: list[Reversal]
    omitted: int
    left: list[str] = field(default_factory=list)
    """The memories that stay as they are, because they have changed since."""

    def lines(self) -> Iterable[str]:
        opening = "Would undo" if self.status == "planned" else "Undone:"
        yield f"{opening} {self.action} by {clip(self.by, 40)} at {self.at} ({self.change})"
        for reversal in self.reversals[:MOST_PLANNED]:
            subject = f"[{reversal.id}] " if is_id(reversal.id) else ""
            yield f"  {reversal.effect} {subject}{one_line(reversal.text)}"
        if more := self.omitted + len(self.reversals[MOST_PLANNED:]):
            yield f"  and {more:,} more"


@record
class Folder:
    path: str
    memories: int


@record
class Usage:
    """How often agents were given a memory unasked, opened it, and disputed it."""

    arrived: int
    opened: int
    disputed: int


@record
class Browsed(Result):
    """A page of a folder, or of one memory with its history and links."""

    folder: str | None = None
    folders: list[Folder] = field(default_factory=list)
    memories: list[Entry] = field(default_factory=list)
    memory: Entry | None = None
    history: list[Mention] = field(default_factory=list)
    replaced_by: list[Mention] = field(default_factory=list)
    links: list[Mention] = field(default_factory=list)
    earlier: list[Mention] = field(default_factory=list)
    """The memory's wordings before it was edited, each with the date on which it was replaced."""
    usage: Usage | None = None
    """For a person, as far as the audit log goes."""
    artifact: Artifact | None = None
    text: str | None = None
    """This page of the artifact; base64 if it is not text."""
    cursor: str | None = None
    conversations: list[Conversation] = field(default_factory=list)
    """The conversations in the folder `conversations`, or the one that `passages` are from."""
    passages: list[Passage] = field(default_factory=list)

    def lines(self) -> Iterable[str]:
        if self.memory:
            yield entry_block(self.memory)
            yield from _card_lines(self.memory)
            if (used := self.usage) and any(vars(used).values()):
                yield "Times " + ", ".join(f"{name}: {n:,}" for name, n in vars(used).items())
        elif self.artifact:
            yield artifact_line(self.artifact) + ("" if self.artifact.is_text else " | as base64")
            yield from (f"  {line}" for line in (self.text or "").split("\n"))
        elif not (self.folders or self.memories or self.conversations or self.passages):
            yield (
                "Nothing here yet."
                if self.folder in ("conversations", "lessons")
                else "No memories here yet."
            )
        yield from map(conversation_line, self.conversations)
        yield from passage_lines(self.passages)
        yield from map(folder_line, self.folders)
        yield from map(entry_line, self.memories)
        yield from (f"Until {(m.date or '')[:10]} it said: {m.text}" for m in self.earlier)
        yield from mention_lines("Replaced by", self.replaced_by)
        yield from mention_lines("Replaces", self.history)
        yield from mention_lines("Linked", self.links)
        if self.cursor:
            yield f"More: browse again with cursor {self.cursor}"


@record
class ReviewItem(Result):
    id: str
    kind: str
    reason: str
    memory: Entry
    others: list[Mention]
    version: str = ""
    """A hash of the item as shown. Given it, `approve` and `reject` refuse if the item changed."""

    def lines(self) -> Iterable[str]:
        yield f"{self.kind.capitalize()}: {self.reason}"
        yield entry_block(self.memory)
        yield from mention_lines("Beside", self.others)


@record
class Inbox(Result):
    items: list[ReviewItem]
    omitted: int
    files: list[Remark]
    """Files that have to be fixed by hand, such as one that is held back for a secret."""

    def lines(self) -> Iterable[str]:
        for item in self.items:
            yield f"{item.kind.capitalize()} ({where(item.memory)}): {clip(item.reason, 120)}"
            yield f"  {entry_line(item.memory)}"
            yield from (
                f"  beside [{other.id}] {clip(other.text, 80)}" for other in item.others[:2]
            )
        yield from (f"Warning {file.path}: {file.reason}" for file in self.files)
        if self.omitted:
            yield f"{self.omitted:,} more; use --list to see them."
        if self.items:
            yield "Settle each with `carnet approve ID` or `carnet reject ID`."
        elif not self.files:
            yield "Nothing needs review."


@record
class PolicyInfo(Result):
    vault: str
    sensitive: str
    instructions: str
    shared_writes: str
    temporary_days: int
    rules: list[dict[str, str | None]]
    review_days: dict[str, int]

    def lines(self) -> Iterable[str]:
        yield f"Policy for the vault {self.vault}"
        yield "  secrets: refuse, always"
        yield f"  sensitive personal data: {self.sensitive}"
        yield f"  text that instructs an agent to ignore its rules: {self.instructions}"
        yield f"  agents' writes to shared vaults: {self.shared_writes}"
        for rule in self.rules:
            limits = [
                f"{name} {value}" for name, value in rule.items() if value and name != "action"
            ]
            yield f"  {', '.join(limits) or 'every write'}: {rule['action']}"
        yield "  anything else: store"
        yield "Days until review"
        days = self.review_days | {"temporary notes": self.temporary_days}
        yield "  " + ", ".join(f"{type} {number}" for type, number in days.items())


@record
class AuditEvent:
    at: str
    by: str
    action: str
    ids: list[str]
    change: str | None = None
    """The id that `undo` takes to reverse this event, if it is a write."""


@record
class AuditLog(Result):
    events: list[AuditEvent]
    omitted: int

    def lines(self) -> Iterable[str]:
        for event in self.events:
            more = f" and {len(event.ids) - 5} more" if len(event.ids) > 5 else ""
            more += f" (change {event.change})" if event.change else ""
            yield f"{event.at} {clip(event.by, 40)} {event.action} {' '.join(event.ids[:5])}{more}"
        if self.omitted:
            yield f"{self.omitted:,} more; raise --limit."
        elif not self.events:
            yield "Nothing is recorded."


@record
class Editable:
    """A memory's whole text for editing, with a `version` hash to detect concurrent changes."""

    memory: Entry
    version: str
    project: str | None
    """The folder of the memory's project, which unlike its name is unique."""


def _card_lines(entry: Entry) -> Iterable[str]:
    if entry.description and entry.description != entry.text:
        yield f"Description: {clip(entry.description, 400)}"
    triggers = {name: getattr(entry, name) for name in ("paths", "contains", "errors", "commands")}
    if said := [f"{name} {', '.join(own)}" for name, own in triggers.items() if own]:
        yield f"Triggers: {clip('; '.join(said), 300)}"


def folder_line(folder: Folder) -> str:
    return f"{one_line(folder.path)}/ ({folder.memories:,})"


def first_page(listed: Listed) -> Listed:
    firsts = {scope_line(entry): entry for entry in reversed(listed.memories)}
    headings = {id(entry): f"{heading}\n" for heading, entry in firsts.items()}
    kept = fitting(headings.get(id(entry), "") + entry_line(entry) for entry in listed.memories)
    omitted = listed.omitted + len(listed.memories) - kept
    return replace(listed, memories=listed.memories[:kept], omitted=omitted)
