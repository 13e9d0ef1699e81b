"""The data for the pages on handoffs, conversations, artifacts, the audit log and settings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from carnet.broker.catalog import secrets
from carnet.conversations import reading
from carnet.conversations.episodes import cut_for
from carnet.conversations.places import seen_from
from carnet.conversations.results import Passage
from carnet.conversations.retelling import Retelling
from carnet.dashboard.explore import page_of
from carnet.dashboard.results import (
    ArtifactPage,
    ConversationPage,
    ConversationsPage,
    HandoffPage,
    HandoffsPage,
    LogDetails,
    VaultSettings,
)
from carnet.errors import CarnetError
from carnet.handoff.resume import brief, chain_around, list_handoffs
from carnet.memory.audit import describe_policy
from carnet.memory.recall import recall
from carnet.memory.remember import remember
from carnet.memory.requests import Recall, Remember
from carnet.memory.results import Remembered
from carnet.projects.caller import Caller
from carnet.store.archive import episodes
from carnet.store.archive.reading import StoredConversation, passages_of, places
from carnet.store.artifacts import Artifacts
from carnet.text.ids import is_id
from carnet.text.plain import clip, one_line
from carnet.text.sections import read_passage_id

_PAGE = 30
_BRIEFING_BYTES = 40_000

_PASSAGES = 80
_CUTTING_SECONDS = 1
_TASK_BYTES, _EPISODE_BYTES = 140, 1000

_ARTIFACT_CHARS = 50_000


def handoffs_page(caller: Caller, state: str = "", start: int = 0) -> HandoffsPage:
    """A page of all projects' handoffs, the open ones first."""
    every = list_handoffs(caller, all_projects=True).handoffs
    chosen = [handoff for handoff in every if state in ("", handoff.state)]
    chosen.sort(key=lambda handoff: handoff.state != "open")
    paging = page_of(start, _PAGE, len(chosen))
    return HandoffsPage(
        handoffs=chosen[paging.start : paging.start + _PAGE],
        paging=paging,
        counts=dict(Counter(handoff.state for handoff in every)),
    )


def handoff_page(caller: Caller, id: str, start: int | None = None) -> HandoffPage:
    later, earlier = chain_around(caller, id)
    own = len(later) // _PAGE * _PAGE
    paging = page_of(own if start is None else start, _PAGE, len(later) + len(earlier))
    chain = [*later, *earlier][paging.start : paging.start + _PAGE]
    briefing = brief(caller, caller.find(earlier[0].file_id), _BRIEFING_BYTES)
    return HandoffPage(handoff=earlier[0], briefing=briefing, chain=chain, paging=paging)


def conversations_page(caller: Caller, query: str = "", start: int = 0) -> ConversationsPage:
    listed = reading.list_conversations(caller, all_projects=True, limit=_PAGE, start=start)
    is_empty = not (listed.conversations or start)
    asked = Recall(query=query, conversations=True, all_projects=True, limit=_PAGE, budget=20_000)
    found = recall(caller, asked) if query and not is_empty else None
    notes = [] if is_empty else (found or listed).notes
    if found and (found.omitted or len(found.passages) >= _PAGE):
        notes = [*notes, f"Only the best {len(found.passages)} are shown. Add a word or a time."]
    return ConversationsPage(
        conversations=listed.conversations,
        total=start + len(listed.conversations) + listed.omitted,
        passages=found.passages if found else [],
        previous=max(start - _PAGE, 0) if start else None,
        next=start + _PAGE if listed.omitted else None,
        follow=bool(caller.store.config.conversations.follow),
        notes=notes,
    )


def conversation_page(caller: Caller, id: str, start: int | None = None) -> ConversationPage:
    """A page of a conversation. Given a passage's id, select it and start with its episode."""
    archive = caller.store.archive
    talk, position = reading.find_conversation(caller, id), (read_passage_id(id) or ("", None))[1]
    turn = reading.turn_at(caller, talk, position) if position is not None else []
    cut_for(archive, _CUTTING_SECONDS)
    with archive.transaction("DEFERRED"):
        every = episodes.where(archive, "conversation = ? ORDER BY first", (talk.n,))
        if start is None and turn:
            first = next((own.first for own in every if own.has(turn[0])), turn[0].exchange)
            start = max(first, turn[0].turn - _PASSAGES // 2)
        firsts = [said for own in every for said in passages_of(archive, talk, own.first, 1)]
    start = start or 0
    shown = reading.show(caller, talk.id, start, _PASSAGES)
    chosen = reading.as_passages(caller, (said for said in turn if said.position == position))
    return ConversationPage(
        conversation=shown.conversation,
        passages=shown.passages,
        outline=[
            replace(task, text=clip(one_line(task.text), _TASK_BYTES))
            for task in reading.as_passages(caller, firsts)
        ],
        episodes=_episodes_of(caller, talk, shown.passages),
        chosen=next(iter(chosen), None),
        chosen_turn=turn[0].id if turn else None,
        previous=max(start - _PASSAGES, 0) if start else None,
        next=int(shown.cursor) if shown.cursor else None,
    )


def _episodes_of(
    caller: Caller, talk: StoredConversation, passages: list[Passage]
) -> dict[str, Passage]:
    archive, firsts = caller.store.archive, dict[episodes.StoredEpisode, str]()
    with archive.transaction("DEFERRED"):
        for passage in passages:
            if own := episodes.around(archive, talk.id, int(passage.id.partition("#")[2])):
                firsts.setdefault(own, passage.id)
        return {id: Retelling(caller, own).within(_EPISODE_BYTES) for own, id in firsts.items()}


def remember_passage(
    caller: Caller, id: str, text: str, type: str = "", scope: str = ""
) -> Remembered:
    """Save a passage as a memory in its conversation's project, which may have no memories yet."""
    talk = reading.find_conversation(caller, id)
    place = places(caller.store.archive)[talk.place]
    request = Remember(text=text, type=type or None, scope=scope or None, source=id)
    return remember(seen_from(caller, place), request)


def log_details(caller: Caller, ids: Sequence[str]) -> LogDetails:
    """What the audit log's page shows beside the entries, which have only these ids."""
    store = caller.store
    found = (memory for id in set(ids) if is_id(id) for memory in store.files.with_id(id))
    titles = {memory.id: memory.title for memory in found}
    store.audit.glance(caller.actor, titles)
    return LogDetails(titles=titles, undone=list(store.changes.undone()) if store.is_local else [])


def vault_settings(caller: Caller) -> VaultSettings:
    names = list(caller.store.vaults)
    return VaultSettings(
        policies=[describe_policy(caller, name) for name in names],
        secrets={name: secrets(caller, name).secrets for name in names},
    )


def artifact_page(caller: Caller, id: str) -> ArtifactPage:
    artifacts = Artifacts(caller.store.home)
    if not (found := artifacts.find(id)):
        raise CarnetError("not_found", "There is no such artifact. It may have expired.")
    text = artifacts.text(found) if found.is_text else ""
    return ArtifactPage(
        artifact=found, text=text[:_ARTIFACT_CHARS], cut=len(text) > _ARTIFACT_CHARS
    )
