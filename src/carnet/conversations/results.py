"""The result types of operations on archived conversations, and how they are rendered as text."""

from collections.abc import Iterable
from dataclasses import field
from typing import Literal

from carnet.model.record import record
from carnet.model.results import MOST_REMARKS, SAID, Remark, Result, counted
from carnet.text.plain import clip

_SHOWN_FILES, _SHOWN_COMMITS = 3, 2


@record
class Episode:
    """One task of a conversation. Its texts are sentences chosen from what was said."""

    id: str
    """The id of its first passage."""
    task: str
    decided: str
    """What the user said on the way: answers, corrections and decisions."""
    began: str
    files: list[str]
    """The files that it edited, first those that the question or the outcome names."""
    commits: list[str]
    """The short hash and the subject of each commit that it made."""
    errors: list[str]


@record
class Passage:
    """A part of a past conversation: something once said, which may since have changed."""

    id: str
    text: str
    role: Literal["user", "assistant"]
    date: str
    """When the passage was said, in the user's time zone."""
    conversation: str
    project: str | None
    source: str
    client: str
    tools: bool = False
    """Whether the passage lists the assistant's commands and files, and how their errors begin."""
    partial: bool = False
    flags: list[str] = field(default_factory=list)
    episode: Episode | None = None
    """Set if the passage stands for a whole episode. `text` is then its outcome, if it has one."""


@record
class Conversation:
    id: str
    title: str
    """The start of the user's first message in the conversation."""
    client: str
    project: str | None
    began: str
    date: str
    """The date of the conversation's last turn."""
    passages: int
    source: str


@record
class Conversations(Result):
    conversations: list[Conversation]
    omitted: int

    def lines(self) -> Iterable[str]:
        yield from map(conversation_line, self.conversations)
        if self.omitted:
            yield f"{self.omitted:,} more; use --all or --limit to see them."
        elif not self.conversations:
            yield "No conversations here yet."


@record
class Transcript(Result):
    conversation: Conversation
    passages: list[Passage]
    """One passage for each turn, which is whole unless it is marked `partial`."""
    cursor: str | None = None

    def lines(self) -> Iterable[str]:
        talk = self.conversation
        yield f"Conversation {talk.id} | {talk.client} | {counted(talk.passages, 'passage')}"
        yield from passage_lines(self.passages)


@record
class Lessons(Result):
    passages: list[Passage]
    """One for each episode that may hold a lesson."""
    cursor: str | None = None

    def lines(self) -> Iterable[str]:
        yield from passage_lines(self.passages) or ["No episode waits to be read."]
        if self.cursor:
            yield f"More: --cursor {self.cursor}"


@record
class Erased(Result):
    status: Literal["planned", "forgotten"]
    ids: list[str]
    passages: int

    def lines(self) -> Iterable[str]:
        what = f"{counted(self.passages, 'passage')} of {counted(len(self.ids), 'conversation')}"
        yield f"Would erase {what}." if self.status == "planned" else f"Erased {what}."


@record
class Following(Result):
    follow: bool | None
    """Whether new sessions are archived as they happen. None until the user has been asked."""
    exclude: list[str]
    keep_days: int
    max_megabytes: int
    briefs: bool
    """Whether an earlier episode arrives unasked, with a task or an error that it is about."""

    def lines(self) -> Iterable[str]:
        yield f"Agents' sessions are {'' if self.follow else 'not '}taken in as they go."
        yield f"Briefs of earlier work are {'on' if self.briefs else 'off'}."
        yield f"Kept for {self.keep_days:,} days, within {self.max_megabytes:,} MB."
        yield from (f"Excluded: {entry}" for entry in self.exclude)


@record
class Archived(Result):
    conversations: int
    """How many conversations got new passages."""
    passages: int
    secrets: int
    malformed: int
    problems: list[Remark]
    """The first few files and lines that could not be read, each with the reason."""
    files: int
    unembedded: int
    """How many passages and episodes have no embedding yet, so are found only by keywords."""
    dry_run: bool = False

    def lines(self) -> Iterable[str]:
        counts = [counted(self.passages, "passage"), counted(self.conversations, "conversation")]
        redacted = f", with {counted(self.secrets, 'secret')} redacted" * bool(self.secrets)
        if self.passages:
            yield f"{'Would add' if self.dry_run else 'Added'} {' of '.join(counts)}{redacted}."
        else:
            yield f"Nothing new was said in {counted(self.files, 'file')}."
        for problem in self.problems[:MOST_REMARKS]:
            yield f"Skipped {problem.path}: {problem.reason}"
        if (more := self.malformed - MOST_REMARKS) > 0:
            yield f"Skipped {more:,} more."
        if self.unembedded:
            yield (
                f"Until the daemon or `carnet reindex` has embedded them, {self.unembedded:,} are "
                "found by keywords only."
            )


def passage_block(passage: Passage) -> str:
    who = "assistant ran" if passage.tools else f"{passage.role} said"
    began = passage.episode.began[:10] if passage.episode else passage.date[:10]
    when = f"{began} to " * (began != passage.date[:10]) + _minute(passage.date)
    parts = ["episode" if passage.episode else who, when]
    parts += [clip(passage.project or "", 32)]
    parts += ["excerpt"] * passage.partial + [flag.upper() for flag in passage.flags]
    own = _episode_lines(passage, passage.episode) if passage.episode else passage.text.split("\n")
    lines = (f"  {line}".rstrip() for line in own)
    return "\n".join([f"[{passage.id}] {' | '.join(filter(None, parts))}", *filter(None, lines)])


def _episode_lines(outcome: Passage, episode: Episode) -> list[str]:
    files = [clip("/".join(path.split("/")[-3:]), 60) for path in episode.files]
    labelled = {
        f"Task (#{episode.id.partition('#')[2]})": episode.task,
        "The user added": episode.decided,
        "Outcome": outcome.text if outcome.role == "assistant" else "",
        "Edited": _some(files, _SHOWN_FILES),
        "Committed": _some([clip(commit, 60) for commit in episode.commits], _SHOWN_COMMITS),
    }
    return [f"{label}: {text}" for label, text in labelled.items() if text]


def _some(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def passage_lines(passages: list[Passage]) -> list[str]:
    return [SAID, *map(passage_block, passages)] if passages else []


def conversation_line(talk: Conversation) -> str:
    parts = [_minute(talk.date), talk.client, clip(talk.project or "", 32)]
    return f"[{talk.id}] {' | '.join(filter(None, parts))}: {talk.title}"


def _minute(date: str) -> str:
    return date[:16].replace("T", " ")
