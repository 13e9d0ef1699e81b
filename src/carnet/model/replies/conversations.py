"""Replies about conversations. What was said is always indented under its own heading."""

from collections.abc import Iterable

from carnet.model.replies.parts import MOST_REMARKS, SAID, counted, lines_of
from carnet.model.results import (
    Archived,
    Conversation,
    Conversations,
    Erased,
    Following,
    Lessons,
    Passage,
    Transcript,
)
from carnet.text.plain import clip


def passage_block(passage: Passage) -> str:
    who = "assistant ran" if passage.tools else f"{passage.role} said"
    parts = [who, _minute(passage.date), clip(passage.project or "", 32)]
    parts += ["excerpt"] * passage.partial + [flag.upper() for flag in passage.flags]
    lines = (f"  {line}".rstrip() for line in passage.text.split("\n"))
    return "\n".join([f"[{passage.id}] {' | '.join(filter(None, parts))}", *filter(None, lines)])


def passage_lines(passages: list[Passage]) -> list[str]:
    return [SAID, *map(passage_block, passages)] if passages else []


def conversation_line(talk: Conversation) -> str:
    parts = [_minute(talk.date), talk.client, clip(talk.project or "", 32)]
    return f"[{talk.id}] {' | '.join(filter(None, parts))}: {talk.title}"


@lines_of.register
def _(result: Archived) -> Iterable[str]:
    counts = [counted(result.passages, "passage"), counted(result.conversations, "conversation")]
    redacted = f", with {counted(result.secrets, 'secret')} redacted" * bool(result.secrets)
    if result.passages:
        yield f"{'Would add' if result.dry_run else 'Added'} {' of '.join(counts)}{redacted}."
    else:
        yield f"Nothing new was said in {counted(result.files, 'file')}."
    for problem in result.problems[:MOST_REMARKS]:
        yield f"Skipped {problem.path}: {problem.reason}"
    if (more := result.malformed - MOST_REMARKS) > 0:
        yield f"Skipped {more:,} more."
    if result.unembedded:
        yield (
            f"Until the daemon or `carnet reindex` has embedded them, {result.unembedded:,} are "
            "found by keywords only."
        )


@lines_of.register
def _(result: Conversations) -> Iterable[str]:
    yield from map(conversation_line, result.conversations)
    if result.omitted:
        yield f"{result.omitted:,} more; use --all or --limit to see them."
    elif not result.conversations:
        yield "No conversations here yet."


@lines_of.register
def _(result: Transcript) -> Iterable[str]:
    talk = result.conversation
    yield f"Conversation {talk.id} | {talk.client} | {counted(talk.passages, 'passage')}"
    yield from passage_lines(result.passages)


@lines_of.register
def _(result: Erased) -> Iterable[str]:
    what = f"{counted(result.passages, 'passage')} of {counted(len(result.ids), 'conversation')}"
    yield f"Would erase {what}." if result.status == "planned" else f"Erased {what}."


@lines_of.register
def _(result: Following) -> Iterable[str]:
    yield f"Agents' sessions are {'' if result.follow else 'not '}taken in as they go."
    yield f"Kept for {result.keep_days:,} days, within {result.max_megabytes:,} MB."
    yield from (f"Excluded: {entry}" for entry in result.exclude)


@lines_of.register
def _(result: Lessons) -> Iterable[str]:
    yield from passage_lines(result.passages) or ["No lessons were found."]
    if result.cursor:
        yield f"More: --cursor {result.cursor}"


def _minute(date: str) -> str:
    return date[:16].replace("T", " ")
