"""`tidy next`: the most useful part of the queue, with all that is needed to judge it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from carnet.conversations.episodes import Episode, load
from carnet.conversations.reading import local_time
from carnet.conversations.related import LIKELY
from carnet.conversations.unlearned import first_unread
from carnet.curator.answer import KINDS, schema
from carnet.curator.instructions import FOR_EPISODES, FOR_NOTES
from carnet.curator.queue import (
    Note,
    Pile,
    Queue,
    is_a_persons,
    is_dated,
    may_curate,
    may_send,
    queue_of,
)
from carnet.curator.repository_facts import RepositoryFacts, terms_in
from carnet.curator.results import Batch
from carnet.curator.steps import TRIGGERS, version_of
from carnet.errors import CarnetError
from carnet.model.card import own_description, timing_of
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.model.triggers.paths import named_paths
from carnet.projects.caller import Caller
from carnet.store import curation
from carnet.store.archive.episode_search import matches
from carnet.store.archive.episodes import StoredEpisode, links_of
from carnet.store.archive.reading import ArchiveFilter, StoredPassage
from carnet.store.curation import Stretch, Ticket
from carnet.store.index.sections import embed, embeddings_at, passages
from carnet.text.ids import new_id
from carnet.text.plain import clip, one_line, size
from carnet.text.summary import summary
from carnet.text.terms import STOP_WORDS, name_terms, query_terms, terms

Item = dict[str, Any]

# With the instructions and the schema, this stays under the 30,000 characters at which clients cut
# a command's output.
BATCH_BYTES = 20_000
AT_WORK = "The curator is at work already. `carnet tidy log` shows it."
_MOST_ITEMS = 40
_NOTE_BYTES, _OTHER_BYTES, _EPISODE_BYTES = 6000, 1200, 9000
_PROMPT_BYTES, _REPLY_BYTES, _OUTCOME_BYTES = 1500, 500, 1100
_QUERY_CHARS = 600
# A repeat or a reversal in other words is seldom very close, but is among the closest.
_NEIGHBOURS, _CLOSE = 4, 0.3
_MOST_NAMESAKES, _MOST_NAMES = 6, 3
_EMBEDDING_SECONDS = 20
_CAPITALISED = re.compile(r"(?<![\w`./-])[^\W\d_a-z][^\W\d_A-Z]{2,}(?![\w`/-])")


def next_batch(caller: Caller) -> Batch:
    """A batch of work for any language model, with its instructions and the answer's schema."""
    if curation.running(caller.store.home).is_taken():
        raise CarnetError("busy", AT_WORK)
    return batch_from(caller, queue_of(caller))


def batch_from(caller: Caller, queue: Queue, *, as_drafts: bool = False) -> Batch:
    store = caller.store
    if not queue.piles:
        return Batch(batch=None, instructions="", work={}, schema={}, left=0)
    store.embed_backlog(_EMBEDDING_SECONDS)
    builder = _Builder(queue.piles[0], queue.undone)
    work, ticket = builder.build(), builder.ticket
    ticket.as_drafts = as_drafts
    curation.drop_old(store.home)
    curation.save_ticket(store.home, ticket)
    store.audit.mention(caller.actor, [*ticket.versions, *ticket.read_only])
    return Batch(
        batch=ticket.id,
        instructions=FOR_EPISODES if ticket.episodes else FOR_NOTES,
        work=work,
        schema=schema([kind for kind in KINDS if (kind == "lessons") == bool(ticket.episodes)]),
        left=queue.notes + queue.episodes - len(ticket.marks) - len(ticket.episodes),
    )


class _Builder:
    def __init__(self, pile: Pile, undone: set[str]) -> None:
        self._pile, self._undone, self._caller = pile, undone, pile.caller
        self._store, project = pile.caller.store, pile.caller.project
        self._refusals = curation.verdicts(self._store.home).refusals
        self._others: dict[str, Memory] = {}
        self._room = BATCH_BYTES
        words = [project.folders[0], project.name, *sorted(project.aliases)] if project else []
        self.ticket = Ticket(new_id()[:8], words, str(pile.caller.root or ""))

    def build(self) -> Item:
        notes = list(self._notes())
        episodes = list(self._episodes()) if not notes else []
        texts = [_text_of(item) for item in [*notes, *episodes]]
        facts = RepositoryFacts(self._caller, {term for own in texts for term in terms_in(own)})
        for item, text in zip([*notes, *episodes], texts, strict=True):
            item |= _filled(in_code=facts.in_code(text, _hint_bytes(text)))
        others = [self._other(m) for id, m in self._others.items() if id not in self.ticket.marks]
        return _filled(
            batch=self.ticket.id,
            project=self.ticket.project[1] if self.ticket.project else "none: these are global",
            folders=facts.folders(),
            notes=notes,
            episodes=sorted(episodes, key=lambda item: item["date"]),
            others=others,
        )

    def _takes(self, item: Item, near: list[Memory], count: int) -> bool:
        """Count an item and its new neighbours against the room. The first is always taken."""
        item |= _filled(near=[memory.id for memory in near], refused=self._refusals.get(item["id"]))
        new = [memory for memory in near if memory.id not in self._others]
        cost = _size([item, *map(_shown, new)])
        cost += _hint_bytes(_text_of(item)) * bool(self._caller.repository)
        if count and (cost > self._room or count >= _MOST_ITEMS):
            return False
        self._room -= cost
        self._others |= {memory.id: memory for memory in new}
        return True

    def _notes(self) -> Iterator[Item]:
        waiting = {note.memory.id: note for note in self._pile.notes}
        order = list(waiting)
        while order:
            if not (note := waiting.pop(order.pop(0), None)):
                continue
            memory, near = note.memory, self._near_note(note)
            item = _shown(memory, _NOTE_BYTES) | _filled(doubts=list(note.doubts.values()))
            # It is shown once, as a note.
            self._room += _size(_shown(memory)) * (memory.id in self._others)
            if not self._takes(item, near, len(self.ticket.marks)):
                return
            self._others[memory.id] = memory
            self.ticket.versions[memory.id] = version_of(memory)
            self.ticket.marks[memory.id] = note.marks
            self.ticket.cut += [memory.id] * (size(memory.content) > _NOTE_BYTES)
            # Judging its neighbours now saves sending them again.
            order[:0] = [own.id for own in near if own.id in waiting]
            yield item

    def _near_note(self, note: Note) -> list[Memory]:
        memory, store = note.memory, self._store
        opening = next(iter(passages(memory)), "")
        stored = embeddings_at(store.database, memory).get(opening)
        close = store.search.neighbours(opening, self._caller.visibility(), stored, _NEIGHBOURS + 1)
        alike = [own for own, likeness in close if own.id != memory.id and _is_close(likeness)]
        return self._allowed([*note.rivals, *alike[:_NEIGHBOURS], *self._namesakes(memory)], memory)

    def _namesakes(self, memory: Memory) -> Iterator[Memory]:
        """Yield the memories that share a rare name with one, which may mean another there."""
        if size(memory.content) > _OTHER_BYTES:
            return
        words = dict.fromkeys(_CAPITALISED.findall(memory.content))
        names = (word for word in words if word.lower() not in STOP_WORDS)
        shared = 0
        for name in names:
            found = self._store.search.neighbours(name, self._caller.visibility(), None, 12)
            having = [own for own, _ in found if own.id != memory.id]
            texts = [own.content[:_OTHER_BYTES] for own in (memory, *having)]
            # Any word can open a sentence.
            is_name = any(set(terms(name)) & set(name_terms(text)) for text in texts) or all(
                name in _CAPITALISED.findall(text) for text in texts
            )
            if is_name and 0 < len(having) <= _MOST_NAMESAKES and shared < _MOST_NAMES:
                shared += 1
                yield from (own for own in having if size(own.content) <= _OTHER_BYTES)

    def _episodes(self) -> Iterator[Item]:
        archive, waiting = self._store.archive, {own.n: own for own in self._pile.episodes}
        order = list(waiting)
        while order:
            if not (stored := waiting.pop(order.pop(0), None)):
                continue
            episode = load(archive, stored)
            item, stretch = self._told(stored, episode)
            subjects = [episode.task, *(reply.text for reply in episode.outcome[:1])]
            subjects = [text[:_QUERY_CHARS] for text in subjects if query_terms(text)]
            if not self._takes(item, self._near_texts(subjects), len(self.ticket.episodes)):
                return
            self.ticket.episodes.append(stretch)
            # A decision and its amendment are best judged together.
            within = ArchiveFilter(places=[stored.place])
            with suppress(CarnetError):
                alike = matches(archive, " ".join(subjects), within, self._store.embedder())
                order[:0] = [own.episode.n for own in alike if own.confidence >= LIKELY]
            yield item

    def _told(self, stored: StoredEpisode, episode: Episode) -> tuple[Item, Stretch]:
        """Tell the unread part of an episode, or as much of that as one item may hold."""
        first = first_unread(self._store.archive, stored, self._undone)
        failed = {call.turn for fix in episode.fixes for call in (fix.failed, fix.passed) if call}
        outcome = {reply.turn for reply in episode.outcome}
        spoken = {own.reply.turn for own in episode.exchanges if own.reply}
        turns, room, last = list[Item](), _EPISODE_BYTES, stored.last
        for turn in episode.turns:
            is_telling = turn.kind == "user" or turn.turn in spoken | failed
            if not is_telling or (turn.position < first and turn.position != stored.first):
                continue
            shown = _turn(turn, turn.turn in outcome)
            if (room := room - _size(shown)) < 0 and turns[1:]:
                last = turn.position - 1
                break
            turns.append(shown)
        files = [own.text for own in links_of(self._store.archive, stored) if own.kind == "file"]
        root = f"{self._caller.root.as_posix()}/" if self._caller.root else ""
        item = _filled(
            id=stored.id,
            date=local_time(stored.ended)[:16],
            part="the rest of it" * (first > stored.first) or "its start" * (last < stored.last),
            turns=turns,
            edited=[path.removeprefix(root) for path in files[:8]],
        )
        return item, Stretch(stored.id, stored.conversation, first, last)

    def _near_texts(self, texts: list[str]) -> list[Memory]:
        embedder, found = self._store.embedder(), list[Memory]()
        embeddings = embed(embedder, texts) if embedder else {}
        for text in texts:
            visibility = self._caller.visibility()
            close = self._store.search.neighbours(
                text, visibility, embeddings.get(text), _NEIGHBOURS
            )
            found += [own for own, likeness in close[:_NEIGHBOURS] if _is_close(likeness)]
        return self._allowed(found)

    def _allowed(self, memories: list[Memory], but: Memory | None = None) -> list[Memory]:
        """Keep each once, if it is this project's or global."""
        return [
            memory
            for id, memory in {memory.id: memory for memory in memories}.items()
            if not (but and id == but.id) and may_send(memory)
            if not memory.scope.project or self._caller.is_own_project(memory.scope)
        ]

    def _other(self, memory: Memory) -> Item:
        is_here = bool(memory.scope.project) == bool(self.ticket.project)
        is_open = is_here and may_curate(self._store, memory)
        (self.ticket.versions if is_open else self.ticket.read_only)[memory.id] = version_of(memory)
        self.ticket.cut += [memory.id] * (size(memory.content) > _OTHER_BYTES)
        return _shown(memory) | _filled(read_only=not is_open, scope="global" * (not is_here))


def _is_close(similarity: float | None) -> bool:
    return similarity is None or similarity >= _CLOSE


def _shown(memory: Memory, most: int = 0) -> Item:
    """A memory as a batch shows it. One to be judged has `most`, and comes with its card."""
    card = _filled(
        description=own_description(memory),
        when=timing_of(memory) != "trigger" and timing_of(memory),
        **{key: memory.values(key) for key in (*TRIGGERS, "find_by")},
    )
    is_titled = not memory.content.lstrip("# ").startswith(memory.title.rstrip("…"))
    return _filled(
        id=memory.id,
        date=is_dated(memory) and memory.date and memory.date.isoformat()[:16],
        by=is_a_persons(memory) and "person",
        vault=memory.vault != PERSONAL and memory.vault,
        module=memory.scope.module,
        title=is_titled and "imported" in memory.fields and memory.title,
        text=clip(memory.content, most or _OTHER_BYTES),
        card=most and card,
        names=memory.values("names"),
    )


def _turn(turn: StoredPassage, is_outcome: bool) -> Item:
    most = _PROMPT_BYTES if turn.kind == "user" else _OUTCOME_BYTES if is_outcome else _REPLY_BYTES
    text = turn.text.strip()
    if size(text) > most:
        text = (turn.kind != "tool" and summary([text], most)) or clip(one_line(text), most)
    return {"id": turn.id, turn.kind: text}


def _text_of(item: Item) -> str:
    said = (text for turn in item.get("turns", ()) for key, text in turn.items() if key != "id")
    return str(item.get("text") or "\n".join(said))


def _hint_bytes(text: str) -> int:
    return min(100 * len([*terms_in(text), *named_paths(text)]), 1200)


def _size(value: object) -> int:
    return size(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _filled(**parts: object) -> Item:
    return {name: value for name, value in parts.items() if value}
