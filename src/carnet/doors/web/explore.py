"""Finding memories: the tree, search, and what an agent would be told."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from starlette.responses import Response

from carnet.domain.layout import PERSONAL
from carnet.domain.replies import render
from carnet.domain.replies.parts import DEFAULT_BUDGET
from carnet.domain.text import BYTES_PER_TOKEN, size
from carnet.doors.web.pages import PageRequest, page
from carnet.features.browse import address
from carnet.features.deliver.context import context
from carnet.features.projects.caller import Caller
from carnet.features.recall.answer import Query, answer, record_shown
from carnet.features.recall.precedence import flagged

_PAGE = 30
_MOST_BRANCHES = 250


@page("/explore")
def explore(visit: PageRequest) -> Response:
    folder = visit["folder"].strip("/")
    values = visit.run(lambda caller: {"tree": _tree(caller, folder), **_results(caller, visit)})
    return visit.show("explore", **values)


@page("/explore/results")
def results(visit: PageRequest) -> Response:
    return visit.show("results", **visit.run(lambda caller: _results(caller, visit)))


@page("/preview")
def preview(visit: PageRequest) -> Response:
    def gather(caller: Caller) -> dict[str, Any]:
        ranked = []
        if query := visit["q"].strip():
            reply = answer(caller, Query(text=query))
            store = caller.store
            hits = store.search.rank(query, caller.visibility(), store.embedder(), 10, past=False)
            matches = {hit.memory.id: hit.match for hit in hits}
            record_shown(caller, "list", reply.results)
            ranked = [(entry, matches.get(entry.id)) for entry in reply.results]
        text = render(reply) if query else context(caller, DEFAULT_BUDGET).text
        return {
            "text": text,
            "tokens": math.ceil(size(text) / BYTES_PER_TOKEN),
            "ranked": ranked,
            "project": caller.project.folders[0] if caller.project else None,
            "projects": sorted(caller.projects.all, key=lambda project: project.name)[:500],
        }

    values = visit.at(visit["project"])._run(gather)
    return visit.show("preview", q=visit["q"], budget=DEFAULT_BUDGET, **values)


def _results(caller: Caller, visit: PageRequest) -> dict[str, Any]:
    files, visibility = caller.store.files, caller.visibility(all_projects=True)
    query, folder, notes = visit["q"].strip(), visit["folder"].strip("/"), []
    start = int(visit["start"]) if visit["start"].isdecimal() and len(visit["start"]) < 7 else 0
    if query:
        reply = answer(caller, Query(text=query, limit=20, budget=20_000, all_projects=True))
        entries, notes, more = reply.results, reply.notes, False
    else:
        if visit["state"] == "forgotten":
            found = files.seen(visibility, "forgotten", start + _PAGE + 1)
        elif folder:
            found = files.below(*_vault_and_folder(folder), start + _PAGE + 1)
        else:
            found = files.seen(visibility, limit=start + _PAGE + 1)
        entries, more = (
            [flagged(caller, m) for m in found[start:][:_PAGE]],
            len(found) > start + _PAGE,
        )
    caller.store.audit.record(caller.actor, "list", [entry.id for entry in entries])
    return {
        "entries": [replace(entry, text=entry.text[:400]) for entry in entries],
        "notes": notes,
        "q": query,
        "folder": folder,
        "state": visit["state"],
        "next": start + _PAGE if more else None,
    }


def _vault_and_folder(shown: str) -> tuple[str, str]:
    vault, _, folder = shown[1:].partition("/")
    return (vault, folder) if shown.startswith("@") else (PERSONAL, shown)


def _tree(caller: Caller, chosen: str) -> list[dict[str, Any]]:
    """Each vault's scopes, and the way down to the chosen folder with its subfolders."""
    topics: Counter[tuple[str, str]] = Counter()
    for vault, folder, count in caller.store.files.folders():
        # A one-letter folder only spreads a full one's files out.
        while folder[-2:-1] == "/":
            folder = folder[:-2]
        topics[vault, folder] += count
    counts: Counter[tuple[str, ...]] = Counter()
    for (vault, folder), count in topics.items():
        names = [vault, *filter(None, folder.split("/"))]
        for depth in range(1, len(names) + 1):
            counts[tuple(names[:depth])] += count
    open_path = (_vault_and_folder(chosen)[0], *_vault_and_folder(chosen)[1].split("/"))
    branches = []
    for path in sorted(counts, key=lambda path: (path[0] != PERSONAL, path)):
        vault, *names = path
        is_scope = len(names) <= 1 or (names[0] == "projects" and len(names) == 2)
        is_child = path[:-1] == open_path[: len(path) - 1]
        if names != ["projects"] and (is_scope or is_child):
            in_project = names[:1] == ["projects"]
            label = (
                caller.project_of(names[1]).name if in_project and is_scope else unquote(path[-1])
            )
            branches.append(
                {
                    "label": label.removeprefix("_"),
                    "depth": min(len(names) - in_project, 4),
                    "folder": address(vault, "/".join(names)),
                    "count": counts[path],
                }
            )
    return branches[:_MOST_BRANCHES]
