"""`conversations add`, `follow` and `exclude`: choosing the transcripts to archive."""

import json
import math
import os
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from typing import IO

from carnet.clients.transcripts.files import (
    TextReader,
    files_at,
    require_paths,
    shortened,
)
from carnet.conversations.episodes import cut_for
from carnet.conversations.forgetting import expire
from carnet.conversations.intake import Intake
from carnet.conversations.places import Exclusions, belongs, is_folder
from carnet.conversations.results import Archived, Following
from carnet.conversations.scrubbing import open_archive
from carnet.errors import CarnetError
from carnet.model.results import MOST_REMARKS, Remark, counted
from carnet.projects.caller import Caller
from carnet.projects.repository import display_path
from carnet.store.archive import writing
from carnet.store.archive.embedding import backlog, embed_episodes_for, embed_for, episode_backlog
from carnet.store.archive.reading import AMONG, ArchiveFilter, count_conversations, places
from carnet.text.plain import checked_label, folded

# Passages, or episodes, that take about half a minute to embed. More are left to the background.
_MOST_EMBEDDED_AT_ONCE = 1500
_LEFT_OUT = {
    "excluded": "{} {} that you had excluded.",
    "forgotten": "{} {} that you had forgotten.",
    "gone": "{} {} whose folder is gone or unknown, and may belong to what you excluded. "
    "`conversations add FILE --project NAME` takes one in.",
}

_PLACES_READ = (
    f"SELECT DISTINCT conversation, place FROM passages WHERE conversation {AMONG}"
    f" OR file IN (SELECT n FROM files WHERE path {AMONG})"
)


def add(
    caller: Caller, paths: Sequence[str | os.PathLike[str]], *, dry_run: bool = False
) -> Archived:
    """Archive the transcripts at `paths`. A dry run reports the same counts, but saves nothing."""
    return take_in(caller, paths, dry_run=dry_run)[0]


def take_in(
    caller: Caller,
    paths: Sequence[str | os.PathLike[str]],
    *,
    dry_run: bool,
    reader: TextReader | None = None,
    stream: IO[bytes] | None = None,
) -> tuple[Archived, set[int]]:
    """Archive files and a stream, and also return the numbers of their conversations, new or not.

    `reader` reads what is no transcript.
    """
    given = [str(caller.path(path)) for path in paths]
    require_paths(given)
    store, archive = caller.store, caller.store.archive
    archive.open(create=not dry_run)
    found = list(dict.fromkeys(file for path in given for file in files_at(path)))
    with archive.scratch_copy() if dry_run else nullcontext(), archive.writers.held():
        with Intake(caller, by_hand=True) as intake:
            for done, file in enumerate(found):
                caller.report("Reading", done, len(found))
                intake.report(file) if isinstance(file, Remark) else intake.take(file, reader)
            if stream:
                intake.take_stream("stdin", stream, reader)
        files = [display_path(file) for file in found if isinstance(file, str)]
        rows = archive.rows(_PLACES_READ, (json.dumps(list(intake.met)), json.dumps(files)))
        notes = _give_project(caller, rows, dry_run) if caller.origin.project else []
        expired = 0 if dry_run else expire(store)
    unembedded = 0 if dry_run else _embed(caller)
    left_out = "Would leave out" if dry_run else "Left out"
    notes += [
        _LEFT_OUT[why].format(left_out, counted(len(ids), "conversation"))
        for why, ids in intake.kept_out.items()
        if ids
    ]
    notes += [f"Dropped {counted(expired, 'old conversation')}, for age or size."] * bool(expired)
    notes += intake.unknown[:MOST_REMARKS]
    if (more := len(intake.unknown) - MOST_REMARKS) > 0:
        notes.append(f"The same goes for {counted(more, 'more file')}.")
    notes += ["No transcript or export was found there."] * (not (found or stream))
    added = Archived(
        conversations=len(intake.conversations),
        passages=intake.counts["passages"],
        secrets=intake.counts["secrets"],
        malformed=intake.counts["malformed"],
        problems=intake.problems,
        files=intake.counts["files"],
        unembedded=unembedded,
        dry_run=dry_run,
        notes=notes,
    )
    return added, {conversation for conversation, _ in rows}


def _embed(caller: Caller) -> int:
    """Cut and embed what is new, unless it is much. Return how much is left to the background."""
    store, archive = caller.store, caller.store.archive
    cut_for(archive, math.inf)
    for count, embed in ((episode_backlog, embed_episodes_for), (backlog, embed_for)):
        waiting = count(archive)
        if 0 < waiting <= _MOST_EMBEDDED_AT_ONCE and (embedder := store.embedder()):
            while embed(archive, embedder, 0.5):
                caller.report("Embedding", max(waiting - count(archive), 0), waiting)
    store.on_conversations()
    return 0 if store.has_no_embedder else backlog(archive)


def _give_project(caller: Caller, rows: list[tuple[int, int]], dry_run: bool) -> list[str]:
    """Assign the caller's project to the conversations just read, where they have none."""
    archive, project = caller.store.archive, caller.require_project()
    known, given, others = places(archive), set(), set()
    with archive.transaction():
        for conversation, old in rows:
            if not known[old].project:
                place = known[old]._replace(
                    project=project.folders[0], name=project.name, aliases=project.aliases
                )
                new = writing.number_of_place(archive, place)
                writing.move(archive, conversation, old, new)
                sql = (
                    "UPDATE OR REPLACE visits SET place = ?3 WHERE conversation = ?1 AND place = ?2"
                )
                archive.rows(sql, (conversation, old, new))
                given.add(conversation)
            elif not belongs(known[old], [project]):
                others.add(conversation)
    gave, did = ("Would give", "Would") if dry_run else ("Gave", "Did")
    return [
        text.format(counted(len(numbers), "conversation"), project.name)
        for text, numbers in (
            (gave + " {} to the project {}.", given),
            (did + " not give {} to {}: they were held in another project.", others),
        )
        if numbers
    ]


def following(caller: Caller) -> Following:
    settings = caller.store.config.conversations
    return Following(
        follow=settings.follow,
        exclude=list(settings.exclude),
        keep_days=settings.keep_days,
        max_megabytes=settings.max_megabytes,
        briefs=settings.briefs,
    )


def follow(caller: Caller, on: bool = True) -> Following:
    """Have every agent's sessions taken in as they go, or no longer."""
    return _configure(caller, "follow", on)


def set_briefs(caller: Caller, on: bool = True) -> Following:
    """Have an earlier episode arrive with a task or an error that it is about, or no longer."""
    return _configure(caller, "briefs", on)


def exclude(caller: Caller, target: str, *, remove: bool = False) -> Following:
    """Keep a folder's or a project's sessions out of the archive."""
    target, entries = checked_label(target, "folder or project"), following(caller).exclude
    is_listed = folded(target) in map(folded, entries)
    path = caller.path(target)
    if not is_listed and (is_folder(target) or target.startswith(".") or os.path.isdir(path)):
        is_name = caller.projects.called(target) and not is_folder(target)
        target = target if is_name else shortened(os.path.realpath(path))
    others = [entry for entry in entries if folded(entry) != folded(target)]
    if remove and others == entries:
        raise CarnetError("not_found", f"{target!r} is not excluded.")
    result = _configure(caller, "exclude", others if remove else [*others, target])
    if not remove and open_archive(caller):
        hidden = Exclusions(caller).hidden_conversations()
        if count := count_conversations(caller.store.archive, ArchiveFilter(conversations=hidden)):
            result.notes.append(
                f"The archive has {counted(count, 'excluded conversation')}, which it no longer "
                "shows. To erase what was said there, run "
                f"`carnet conversations forget --project {shlex.quote(target)}`."
            )
    return result


def _configure(caller: Caller, name: str, value: object) -> Following:
    store = caller.store
    with store.saving():
        store.home.configure("conversations", name, value)
    store.config = store.home.config()
    store.on_conversations()
    return following(caller)
