"""The data for the explore pages: the filtered list, the folder tree and the agent's preview."""

from collections import Counter
from dataclasses import dataclass, replace
from urllib.parse import unquote

from carnet.dashboard.results import Branch, Choices, Found, Paging, Preview, Served
from carnet.delivery import context
from carnet.delivery.client_files import CLIENTS
from carnet.delivery.message import OVER_BUDGET
from carnet.errors import CarnetError
from carnet.memory.browse import address
from carnet.memory.forget import place_of, version_of
from carnet.memory.precedence import flagged
from carnet.memory.recall import CATCH_UP_SECONDS, MAX_QUERY_BYTES, catch_up, recall
from carnet.memory.requests import Recall
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, has_heading
from carnet.model.results import Entry, Mention, render
from carnet.projects.caller import Caller, mention
from carnet.projects.locate import in_checkout, in_project_of
from carnet.projects.results import ProjectInfo
from carnet.projects.settings import describe
from carnet.projects.switch import why_off
from carnet.store.index.files import Visibility
from carnet.store.index.queries import BrowseFilter, MemoryListing
from carnet.text.dates import format_time, now
from carnet.text.ids import typed_id
from carnet.text.plain import checked_text, folded

_PAGE = 30
_MOST_BRANCHES = 40
_RANKED = 40
_MOST_WEAK = 5
# With more candidates than this, it is quicker to rank all memories and filter afterwards.
_RANKED_AMONG = 3000
_SHORTEST_ID = 5
_STATES = ("current", "outdated", "draft", "forgotten")


def vault_and_folder(shown: str) -> tuple[str, str]:
    vault, _, folder = shown[1:].partition("/")
    return (vault, folder) if shown.startswith("@") else (PERSONAL, shown)


def tree(caller: Caller, chosen: str) -> list[Branch]:
    """The folder tree: each vault's scopes, and the chosen folder's ancestors and subfolders."""
    topics: Counter[tuple[str, str]] = Counter()
    for vault, folder, count in caller.store.files.folders():
        # A one-letter folder is only a shard of a full folder, so count it with its parent.
        while folder[-2:-1] == "/":
            folder = folder[:-2]
        topics[vault, folder] += count
    counts: Counter[tuple[str, ...]] = Counter()
    for (vault, folder), count in topics.items():
        names = [vault, *filter(None, folder.split("/"))]
        for depth in range(1, len(names) + 1):
            counts[tuple(names[:depth])] += count
    open_path = (vault_and_folder(chosen)[0], *vault_and_folder(chosen)[1].split("/"))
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
                    folder=address(vault, "/".join(names)) or f"@{vault}",
                    count=counts[path],
                )
            )
    return branches


def listed(memory: Memory) -> Mention:
    """A memory as one line of a list. A document, such as a handoff, goes by its title."""
    line = mention(memory)
    return replace(line, text=memory.title) if has_heading(memory.content) else line


def preview(
    caller: Caller, query: str = "", moment: str = "", client: str = "", edit: str = ""
) -> Preview:
    """Return the text that an agent would be given for `query`, and why each memory is in it.

    `moment` says what the query is: `file`, `command`, `error`, `prompt`, or empty for a `recall`.
    """
    caller, ranked, brought, left_out, cut = in_checkout(caller), [], [], [], 0
    if moment not in ("", "file", "command", "error", "prompt"):
        raise CarnetError("invalid", "The moment must be file, command, error or prompt.")
    if query and not moment:
        store, reply = caller.store, recall(caller, Recall(query=query))
        hits = store.search.rank(query, caller.visibility(), store.embedder(), 10, past=False)
        scores = {h.memory.id: [h.match.meaning, h.match.keywords, h.match.score] for h in hits}
        ranked = [(entry, scores.get(entry.id, [])) for entry in reply.results]
        text = render(reply)
    else:
        at_moment = {moment: query} if query else {}
        at_moment |= {"edit": edit} if edit and "file" in at_moment else {}
        given = context.preview(caller, context.Event(**at_moment), client)
        text, brought = given.text, [(listed(caller.find(i)), why) for i, why in given.why.items()]
        left_out = [(listed(caller.find(id)), why) for id, why in given.left_out.items()]
        cut = given.omitted
    return Preview(
        text=text,
        brought=brought,
        left_out=left_out,
        omitted=max(cut - sum(why == OVER_BUDGET for _, why in left_out), 0),
        clients=list(CLIENTS),
        ranked=ranked,
        off=why_off(caller),
        project=caller.project.folders[0] if caller.project else None,
    )


@dataclass(frozen=True, kw_only=True)
class ExploreRequest:
    query: str = ""
    folder: str = ""
    project: str = ""
    """The folder of the project to filter by, or `/` for global memories."""
    vault: str = ""
    state: str = ""
    type: str = ""
    tag: str = ""
    by: str = ""
    only: str = ""
    """An extra filter: `pinned`, `due` or `unused`."""
    start: int = 0
    branches: str = "none"
    """How much of the folder tree to return: `none`, `some` or `all`."""


def explore(caller: Caller, asked: ExploreRequest) -> Found:
    store, listing = (
        caller.store,
        MemoryListing(caller.store.database, _browse_filter(caller, asked)),
    )
    first: list[Memory] = []
    notes: list[str] = []
    if asked.query:
        query = checked_text(asked.query, "search", MAX_QUERY_BYTES)
        notes = catch_up(store, CATCH_UP_SECONDS) if store.embedder() else []
        first = _with_id(caller, query) or _closest(caller, asked, query, listing)
        listing.leave_out([n for _, n in listing.numbers_of([memory.id for memory in first])])
        listing.having(query)
    rest = listing.count()
    paging = page_of(asked.start, _PAGE, len(first) + rest)
    memories = first[paging.start : paging.start + _PAGE]
    numbers = listing.by_date(max(paging.start - len(first), 0), _PAGE - len(memories), rest)
    numbered = store.files.numbered(numbers)
    memories += [numbered[n] for n in numbers if n in numbered]
    branches = [] if asked.branches == "none" else tree(caller, asked.folder)
    shown = branches if asked.branches == "all" else _some(branches, asked.folder)
    return Found(
        entries=[_entry(caller, memory) for memory in memories],
        versions=list(map(version_of, memories)),
        places=list(map(place_of, memories)),
        notes=notes,
        paging=paging,
        tree=shown,
        more_branches=len(branches) - len(shown),
    )


def page_of(start: int, size: int, total: int) -> Paging:
    """Return the position of the page at `start`, or of the last page if the list has shrunk."""
    return Paging(start=min(start, max(total - 1, 0) // size * size), size=size, total=total)


def _browse_filter(caller: Caller, asked: ExploreRequest) -> BrowseFilter:
    if (state := asked.state or "current") not in _STATES:
        raise CarnetError("invalid", f"The state must be one of {', '.join(_STATES)}.")
    vault, folder = vault_and_folder(asked.folder) if asked.folder else (asked.vault, "")
    folders = [[folder]] if folder else []
    if asked.project == "/":
        folders.append(["global"])
    elif asked.project:
        folders.append([f"projects/{own}" for own in caller.project_of(asked.project).folders])
    return BrowseFilter(
        state=state,
        vault=vault,
        folders=folders,
        type=asked.type.strip(),
        tag=asked.tag.strip().lstrip("#"),
        by=asked.by.strip(),
        is_pinned=asked.only == "pinned",
        due_by=format_time(now()) if asked.only == "due" else "",
        without=caller.store.audit.last_uses() if asked.only == "unused" else (),
    )


def _with_id(caller: Caller, query: str) -> list[Memory]:
    """The memories whose id starts with the query, regardless of the filters."""
    prefix = typed_id(query)
    is_like_one = len(prefix) >= _SHORTEST_ID and prefix.isascii() and prefix.isalnum()
    return caller.store.files.with_id(prefix) if is_like_one else []


def _closest(
    caller: Caller, asked: ExploreRequest, query: str, listing: MemoryListing
) -> list[Memory]:
    if asked.state not in ("", "current", "outdated"):
        return []
    store, among = caller.store, None
    is_narrowed = asked != ExploreRequest(
        query=asked.query, start=asked.start, branches=asked.branches
    )
    if is_narrowed and (total := listing.count()) < _RANKED_AMONG:
        among = listing.by_date(0, total, total)
    everywhere, past = Visibility(None, None), asked.state == "outdated"
    hits = store.search.rank(query, everywhere, store.embedder(), _RANKED, past=past, among=among)
    passing = dict(listing.numbers_of([hit.memory.id for hit in hits]))
    hits = [hit for hit in hits if hit.memory.id in passing]
    return [
        hit.memory
        for position, hit in enumerate(hits)
        if hit.match.strength == "strong" or position < _MOST_WEAK
    ]


def _some(branches: list[Branch], chosen: str) -> list[Branch]:
    """Trim the tree to its first branches, every vault, and the path to the chosen folder."""
    return [
        branch
        for position, branch in enumerate(branches)
        if position < _MOST_BRANCHES
        or not branch.depth
        or f"{chosen}/".startswith(f"{branch.folder}/")
    ]


def _entry(caller: Caller, memory: Memory) -> Entry:
    entry = flagged(in_project_of(caller, memory) if memory.watched else caller, memory)
    return replace(entry, text=entry.text[:400])


def choices(caller: Caller) -> Choices:
    projects, vaults = caller.projects.all, caller.store.config.vaults
    return Choices(
        projects=[
            ProjectInfo(name=project.name, folders=list(project.folders))
            for project in sorted(projects, key=lambda project: project.name.casefold())
        ],
        vaults=list(vaults),
        writable=[name for name, vault in vaults.items() if not vault.read_only],
        default_vault=caller.store.default_vault,
    )


def served(caller: Caller) -> Served:
    project = describe(caller, caller.project)
    names = [project.name or "", *(caller.repository.names if caller.repository else ())]
    return Served(project=project, root=str(caller.root or ""), names=list(map(folded, names)))
