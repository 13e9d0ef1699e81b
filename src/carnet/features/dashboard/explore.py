"""Finding memories: the tree, search, and what an agent would be told."""

from collections import Counter
from dataclasses import replace
from urllib.parse import unquote

from carnet.domain.layout import PERSONAL
from carnet.domain.replies import render
from carnet.domain.results import ProjectInfo
from carnet.domain.views import Branch, Found, Preview
from carnet.errors import CarnetError
from carnet.features.browse import address
from carnet.features.deliver.loaded import CLIENTS
from carnet.features.deliver.moments import context
from carnet.features.projects.caller import Caller, mention
from carnet.features.projects.checkouts import in_checkout
from carnet.features.recall.answer import Query, recall
from carnet.features.recall.precedence import flagged

_PAGE = 30
_MOST_BRANCHES = 250
_MOST_PROJECTS = 500


def explore(
    caller: Caller,
    *,
    query: str = "",
    folder: str = "",
    forgotten: bool = False,
    start: int = 0,
    with_tree: bool = True,
) -> Found:
    files, visibility = caller.store.files, caller.visibility(all_projects=True)
    end, notes = start + _PAGE, []
    if query:
        reply = recall(caller, Query(query=query, limit=20, budget=20_000, all_projects=True))
        entries, notes, more = reply.results, reply.notes, False
    else:
        if folder and not forgotten:
            found = files.below(*_vault_and_folder(folder), end + 1)
        else:
            found = files.seen(visibility, "forgotten" if forgotten else "current", end + 1)
        entries, more = [flagged(caller, memory) for memory in found[start:end]], len(found) > end
    return Found(
        entries=[replace(entry, text=entry.text[:400]) for entry in entries],
        notes=notes,
        next=end if more else None,
        tree=_tree(caller, folder) if with_tree else [],
    )


def preview(caller: Caller, query: str = "", moment: str = "", client: str = "") -> Preview:
    """`moment` says what the query is: a file, command, error or prompt. Without, a question."""
    caller, ranked, brought = in_checkout(caller), [], []
    if moment not in ("", "file", "command", "error", "prompt"):
        raise CarnetError("invalid", "The moment must be file, command, error or prompt.")
    if query and not moment:
        store, reply = caller.store, recall(caller, Query(query=query))
        hits = store.search.rank(query, caller.visibility(), store.embedder(), 10, past=False)
        scores = {h.memory.id: [h.match.meaning, h.match.keywords, h.match.score] for h in hits}
        ranked = [(entry, scores.get(entry.id, [])) for entry in reply.results]
        text = render(reply)
    else:
        given = context(caller, None, client=client, **({moment: query} if query else {}))
        text, brought = given.text, [(mention(caller.find(i)), why) for i, why in given.why.items()]
    return Preview(
        text=text,
        brought=brought,
        clients=list(CLIENTS),
        ranked=ranked,
        project=caller.project.folders[0] if caller.project else None,
        projects=project_choices(caller),
    )


def project_choices(caller: Caller) -> list[ProjectInfo]:
    projects = sorted(caller.projects.all, key=lambda project: project.name)[:_MOST_PROJECTS]
    return [ProjectInfo(name=project.name, folders=list(project.folders)) for project in projects]


def _vault_and_folder(shown: str) -> tuple[str, str]:
    vault, _, folder = shown[1:].partition("/")
    return (vault, folder) if shown.startswith("@") else (PERSONAL, shown)


def _tree(caller: Caller, chosen: str) -> list[Branch]:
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
                Branch(
                    label=label.removeprefix("_"),
                    depth=min(len(names) - in_project, 4),
                    folder=address(vault, "/".join(names)),
                    count=counts[path],
                )
            )
    return branches[:_MOST_BRANCHES]
