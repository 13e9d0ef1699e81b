"""`conversations add`."""

import json
import os
from collections.abc import Sequence

from carnet.domain.replies.parts import counted
from carnet.domain.results import Archived, Remark
from carnet.features.conversations.forgetting import expire
from carnet.features.conversations.intake import Intake
from carnet.features.conversations.places import belongs
from carnet.features.projects.caller import Caller
from carnet.features.projects.source_names import shown
from carnet.features.transcripts.files import files_at, require_paths
from carnet.storage.archive import writing
from carnet.storage.archive.embedding import backlog, embed_for
from carnet.storage.archive.reading import AMONG, places

# About half a minute's work. More is left to the background.
_WORTH_WAITING = 1500
_LEFT_OUT = {
    "excluded": "Left out {} that you had excluded.",
    "forgotten": "Left out {} that you had forgotten.",
    "gone": "Left out {} whose folder is gone, and may have been a worktree of what you excluded. "
    "`conversations add FILE --project NAME` takes one in.",
}


def add(caller: Caller, paths: Sequence[str | os.PathLike[str]]) -> Archived:
    given = [str(caller.path(path)) for path in paths]
    require_paths(given)
    store, archive = caller.store, caller.store.archive
    archive.open(create=True)
    found = list(dict.fromkeys(file for path in given for file in files_at(path)))
    with archive.writers.held():
        with Intake(caller, by_hand=True) as intake:
            for done, file in enumerate(found):
                caller.report("Reading", done, len(found))
                intake.report(file) if isinstance(file, Remark) else intake.take(file)
        files = [file for file in found if isinstance(file, str)]
        notes = _give_project(caller, files, intake.met) if caller.origin.project else []
        expired = expire(store)
    waiting = backlog(archive)
    if 0 < waiting <= _WORTH_WAITING and (embedder := store.embedder()):
        while embed_for(archive, embedder, 0.5, on_two_cores=True):
            caller.report("Embedding", waiting - backlog(archive, waiting), waiting)
    store.on_conversations()
    notes += [
        _LEFT_OUT[why].format(counted(len(ids), "conversation"))
        for why, ids in intake.kept_out.items()
        if ids
    ]
    notes += [f"Dropped {counted(expired, 'old conversation')}, for age or size."] * bool(expired)
    if unknown := intake.counts["unknown"]:
        notes.append(f"Of {counted(unknown, 'file')}, no row is in the shape of a known client.")
    notes += ["No transcript or export was found there."] * (not found)
    return Archived(
        conversations=len(intake.conversations),
        passages=intake.counts["passages"],
        secrets=intake.counts["secrets"],
        malformed=intake.counts["malformed"],
        problems=intake.problems,
        files=intake.counts["files"],
        unembedded=0 if store.has_no_embedder else backlog(archive),
        notes=notes,
    )


def _give_project(caller: Caller, files: list[str], met: set[int]) -> list[str]:
    """Give the named project to these conversations, new or not, where they have none."""
    archive, project = caller.store.archive, caller.needed_project()
    sql = (
        f"SELECT DISTINCT conversation, place FROM passages WHERE conversation {AMONG}"
        f" OR file IN (SELECT n FROM files WHERE path {AMONG})"
    )
    rows = archive.rows(sql, (json.dumps(list(met)), json.dumps(list(map(shown, files)))))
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
    return [
        text.format(counted(len(numbers), "conversation"), project.name)
        for text, numbers in (
            ("Gave {} to the project {}.", given),
            ("Did not give {} to {}: they were held in another project.", others),
        )
        if numbers
    ]
