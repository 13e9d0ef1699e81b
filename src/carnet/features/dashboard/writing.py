"""A person's changes, each bound to what their page showed."""

from collections.abc import Sequence
from dataclasses import dataclass

from carnet.domain.memory import Memory
from carnet.domain.results import Changed, ProjectInfo, Remembered
from carnet.domain.views import Choices
from carnet.errors import CarnetError
from carnet.features.lifecycle.edit import edit
from carnet.features.lifecycle.forget import changed, find_all, forget, restore, version_of
from carnet.features.lifecycle.move import move
from carnet.features.projects.caller import Caller
from carnet.features.projects.checkouts import at_home_of
from carnet.features.remember.request import Request, labels
from carnet.features.remember.write import remember
from carnet.features.review.decide import confirm


def choices(caller: Caller) -> Choices:
    projects, vaults = caller.projects.all, caller.store.config.vaults
    return Choices(
        projects=[
            ProjectInfo(name=project.name, folders=list(project.folders))
            for project in sorted(projects, key=lambda project: project.name.casefold())
        ],
        vaults=list(vaults),
        writable=[name for name, vault in vaults.items() if not vault.read_only],
    )


def place_of(memory: Memory) -> str:
    return f"{memory.vault}/{memory.path}"


def correct(caller: Caller, id: str, text: str, seen: str) -> Remembered:
    """The fact has changed. The old memory stays, as history."""
    memory = caller.find(id)
    _check_seen([memory], [seen])
    if text.strip() == memory.content:
        raise CarnetError("invalid", "The text is the same. If it still holds, say Still true.")
    where = memory.scope
    request = Request(text=text, replaces=memory.id, scope=where.kind, module=where.module)
    return remember(at_home_of(caller, memory), request)


@dataclass(frozen=True, kw_only=True)
class Moving:
    id: str
    place: str = ""
    """Where the page showed it to be."""
    is_global: bool = False
    module: str = ""
    topic: str | None = None
    vault: str = ""


def move_one(caller: Caller, asked: Moving) -> Changed:
    memory = caller.find(asked.id)
    _check_places([memory], [asked.place])
    # The form still names the module that it is leaving.
    module = "" if asked.is_global and asked.module == memory.scope.module else asked.module
    if module and asked.is_global:
        raise CarnetError("invalid", "A module belongs to a project. Choose one.")
    scope = "module" if module else "global" if asked.is_global else "project"
    return move(
        caller,
        [memory.id],
        scope=scope,
        module=module or None,
        topic=asked.topic,
        vault=asked.vault,
    )


@dataclass(frozen=True, kw_only=True)
class Acting:
    ids: Sequence[str]
    act: str
    seen: Sequence[str] = ()
    places: Sequence[str] = ()
    tag: str = ""
    vault: str = ""
    scope: str = ""
    """For a move: `global`, the caller's `project`, or empty to leave each in its own."""


def act_on(caller: Caller, asked: Acting) -> Changed:
    """As one change, so that one undo takes it back."""
    if not asked.ids:
        raise CarnetError("invalid", "Tick at least one memory.")
    with caller.store.writing():
        memories = find_all(caller, asked.ids)
        _check_seen(memories, asked.seen)
        if asked.act == "move":
            _check_places(memories, asked.places)
        for vault in {memory.vault for memory in memories}:
            caller.store.writable(vault)
        if at_once := {"confirm": confirm, "forget": forget, "restore": restore}.get(asked.act):
            return at_once(caller, asked.ids)
        done = _act_on_each(caller, memories, asked)
    statuses = {own.status for own in done}
    status = {"pin": "pinned", "unpin": "unpinned", "tag": "tagged", "move": "moved"}[asked.act]
    status = "pending" if "pending" in statuses else status
    acted = [
        memory for memory, own in zip(memories, done, strict=True) if own.status != "unchanged"
    ]
    return changed(caller, status if acted else "unchanged", acted or memories)


def _act_on_each(caller: Caller, memories: list[Memory], asked: Acting) -> list[Changed]:
    done: list[Changed] = []
    for memory in memories:
        try:
            done.append(_act(caller, memory, asked))
        except CarnetError as error:
            if not (count := sum(own.status != "unchanged" for own in done)):
                raise
            so_far = f"It stopped at {memory.id}, having changed {count} of {len(memories)}."
            raise CarnetError(error.code, f"{error.message} {so_far}") from error
    return done


def _act(caller: Caller, memory: Memory, asked: Acting) -> Changed:
    if asked.act in ("pin", "unpin"):
        return edit(caller, memory.id, pin=asked.act == "pin")
    if asked.act == "tag":
        if not (tags := labels(asked.tag.split(","), "tag")):
            raise CarnetError("invalid", "Give a tag to add.")
        return edit(caller, memory.id, tag=[*memory.tags, *tags])
    if asked.act == "move":
        return move(caller, [memory.id], scope=asked.scope, vault=asked.vault)
    raise CarnetError("not_found", "There is no such action.")


def _check_places(memories: list[Memory], places: Sequence[str]) -> None:
    for memory in memories:
        if any(places) and place_of(memory) not in places:
            raise CarnetError(
                "changed", f"{memory.id} has been moved since you opened it. Look again."
            )


def _check_seen(memories: list[Memory], seen: Sequence[str]) -> None:
    for memory in memories:
        if any(seen) and version_of(memory) not in seen:
            raise CarnetError(
                "changed", f"{memory.id} was changed since you opened it, so nothing was saved."
            )
