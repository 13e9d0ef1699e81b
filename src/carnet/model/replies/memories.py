"""Replies about memories and handoffs."""

from collections.abc import Iterable

from carnet.model.replies.conversations import conversation_line, passage_lines
from carnet.model.replies.parts import (
    OPENINGS,
    counted,
    entry_block,
    entry_line,
    folder_line,
    lines_of,
    mention_lines,
    scope_line,
    where,
)
from carnet.model.results import (
    Artifact,
    ArtifactList,
    Browsed,
    Changed,
    Context,
    Entry,
    HandedOff,
    Handoffs,
    History,
    Listed,
    Recalled,
    Remembered,
    Resumed,
    Undone,
)
from carnet.text.ids import is_id
from carnet.text.plain import clip, one_line

_MOST_PLANNED = 30


@lines_of.register
def _(result: Recalled) -> Iterable[str]:
    is_only_passages = result.passages and not result.results and result.status == "ok"
    if result.results or not (result.omitted or is_only_passages):
        yield OPENINGS[result.status]
    shown = {entry.id for entry in result.results if not entry.partial}
    yield from (entry_block(entry, shown) for entry in result.results)
    yield from passage_lines(result.passages)
    if result.omitted:
        yield f"{result.omitted} more; raise limit or budget."


@lines_of.register
def _(result: Remembered) -> Iterable[str]:
    subject = f"[{result.id}] {clip(result.type, 24)} | {where(result)}"
    replaced = ", ".join(result.superseded[:10])
    yield {
        "created": f"Remembered {subject}",
        "duplicate": f"Already known (duplicate): {subject}",
        "superseded": f"Remembered {subject}; superseded {replaced}",
        "pending": f"Pending review, and not recalled until then: {subject}",
    }[result.status]
    if result.overrides:
        yield (
            f"Here it overrides {', '.join(result.overrides[:10])}, which still holds elsewhere. "
            "To replace it everywhere, repeat this with the scope that it has (such as global)."
        )
    if result.delivery:
        yield result.delivery
    yield from mention_lines("Related", result.related)


@lines_of.register
def _(result: Listed) -> Iterable[str]:
    groups: dict[str, list[Entry]] = {}
    for entry in result.memories:
        groups.setdefault(scope_line(entry), []).append(entry)
    for heading, entries in groups.items():
        if len(groups) > 1:
            yield heading
        yield from map(entry_line, entries)
    if result.omitted:
        yield f"{result.omitted:,} more; use --all or --limit to see them."
    elif not result.memories:
        yield "No memories were found."


@lines_of.register
def _(result: Changed) -> Iterable[str]:
    if result.status == "planned":
        yield "These would change:"
        yield from lines_of(Listed(memories=result.memories[:_MOST_PLANNED], omitted=0))
        if more := result.memories[_MOST_PLANNED:]:
            yield f"{len(more):,} more; --dry-run --json lists them all."
        return
    ids = ", ".join(result.ids[:20]) + (" and more" if len(result.ids) > 20 else "")
    yield f"{result.status.capitalize()}: {ids or 'nothing'}"


@lines_of.register
def _(result: Undone) -> Iterable[str]:
    opening = "Would undo" if result.status == "planned" else "Undone:"
    yield f"{opening} {result.action} by {clip(result.by, 40)} at {result.at} ({result.change})"
    for reversal in result.reversals[:_MOST_PLANNED]:
        subject = f"[{reversal.id}] " if is_id(reversal.id) else ""
        yield f"  {reversal.effect} {subject}{one_line(reversal.text)}"
    if more := result.omitted + len(result.reversals[_MOST_PLANNED:]):
        yield f"  and {more:,} more"


@lines_of.register
def _(result: History) -> Iterable[str]:
    if result.deleted:
        yield f"It was deleted. `carnet restore {result.id}` brings back the first of these."
    for version in result.versions:
        when = f"until {version.until}" if version.until else "now"
        yield f"[{result.id}] {when}" + (f" | by {clip(version.by, 32)}" if version.by else "")
        yield from (f"  {line}".rstrip() for line in version.text.split("\n"))


@lines_of.register
def _(result: Browsed) -> Iterable[str]:
    if result.memory:
        yield entry_block(result.memory)
    elif result.artifact:
        yield _artifact_line(result.artifact) + ("" if result.artifact.is_text else " | as base64")
        yield from (f"  {line}" for line in (result.text or "").split("\n"))
    elif not (result.folders or result.memories or result.conversations or result.passages):
        yield (
            "Nothing here yet."
            if result.folder in ("conversations", "lessons")
            else "No memories here yet."
        )
    yield from map(conversation_line, result.conversations)
    yield from passage_lines(result.passages)
    yield from map(folder_line, result.folders)
    yield from map(entry_line, result.memories)
    yield from (f"Until {(m.date or '')[:10]} it said: {m.text}" for m in result.earlier)
    yield from mention_lines("Replaced by", result.replaced_by)
    yield from mention_lines("Replaces", result.history)
    yield from mention_lines("Linked", result.links)
    if result.cursor:
        yield f"More: browse again with cursor {result.cursor}"


@lines_of.register
def _(result: ArtifactList) -> Iterable[str]:
    yield from map(_artifact_line, result.artifacts)
    if result.omitted:
        yield f"{result.omitted:,} more; --json lists them all."
    elif not result.artifacts:
        yield "No artifacts are kept."


def _artifact_line(artifact: Artifact) -> str:
    kind = f"{artifact.bytes:,} bytes of {clip(one_line(artifact.content_type), 40)}"
    return (
        f"[{artifact.id}] {kind} | from {clip(artifact.source, 60)} | until {artifact.expires[:10]}"
    )


@lines_of.register
def _(result: HandedOff) -> Iterable[str]:
    kept = f"; remembered {counted(len(result.memories), 'lesson')}" if result.memories else ""
    done = (
        "Handed off" if result.status == "stored" else "Pending review, and not offered until then:"
    )
    place = f"project {clip(result.project, 48)}" if result.project else "global"
    yield f"{done} {one_line(result.id)} | {place}{kept}"


@lines_of.register
def _(result: Handoffs) -> Iterable[str]:
    for handoff in result.handoffs:
        facts = [handoff.state, (handoff.date or "")[:10], clip(handoff.branch or "", 40)]
        yield f"[{handoff.id}] {' | '.join(filter(None, facts))}: {clip(handoff.goal, 90)}"
    if result.omitted:
        yield f"{result.omitted:,} more; use --all to see them."
    elif not result.handoffs:
        yield "No handoffs here yet."


@lines_of.register
def _(result: Resumed) -> Iterable[str]:
    yield result.briefing


@lines_of.register
def _(result: Context) -> Iterable[str]:
    yield result.text or "Nothing would be delivered."
