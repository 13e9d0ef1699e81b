"""Checking what a model asks for against what it was shown, and against the repository."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from carnet.conversations.episodes import load
from carnet.conversations.places import Exclusions
from carnet.conversations.reading import local_time
from carnet.conversations.related import LIKELY
from carnet.curator.answer import (
    Card,
    Correction,
    Distinction,
    Lesson,
    Merge,
    Name,
    NewCard,
    NewNote,
    Part,
    Repeat,
    Retirement,
    Split,
)
from carnet.curator.queue import is_dated
from carnet.curator.repository_facts import RepositoryFacts
from carnet.curator.steps import require_unchanged
from carnet.errors import CarnetError
from carnet.memory.lineage import overriders
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.store.archive import episodes
from carnet.store.archive.episode_search import matches
from carnet.store.archive.reading import ArchiveFilter, StoredPassage
from carnet.store.curation import Stretch, Ticket
from carnet.text.correction_odds import analyse
from carnet.text.plain import clip, folded, masked, one_line
from carnet.text.prose import own_words, sentences
from carnet.text.sections import read_passage_id
from carnet.text.terms import name_terms, query_terms, symbol_terms, terms

_NUMBER = re.compile(r"(?<![^\W_])\d+(?:[.,]\d+)*")
_LIST_MARK = re.compile(r"(?m)^\s*\d+[.)] ")
_HEADING = re.compile(r"(?m)^#+ .*")
_CODE_SPAN = re.compile(r"`([^`\n]{1,80})`")
_NUMBER_WORDS = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
]
_SHORTEST_QUOTE = 8
_MOST_EPISODES = 4
_STRAYS = "It strays from the words of its source."
# The share of a new text's words that must be its sources', and of theirs that it must keep.
_OWN_WORDS, _LESSON_WORDS = 0.6, 0.4
_KEPT_WORDS, _KEPT_OF_OTHERS = 0.6, 0.2
# The share of its words at which a sentence has been dropped, and at which another is its twin.
_DROPPED, _TWIN = 0.2, 0.75
_SENTENCE_WORDS, _MOST_SENTENCES = 3, 100


class Cited(NamedTuple):
    """The turn that a lesson rests on."""

    turn: StoredPassage
    conversation: int
    is_users_word: bool


def cards_in(part: Part) -> Iterator[Card]:
    if isinstance(part, Card):
        yield part
    for note in part.into if isinstance(part, Split) else [part]:
        if isinstance(note, NewNote) and note.card:
            yield note.card


class Examiner:
    """Raises a `CarnetError` with the cause, for a change that its batch does not bear out."""

    def __init__(self, caller: Caller, ticket: Ticket, facts: RepositoryFacts) -> None:
        self._caller, self._ticket, self._facts = caller, ticket, facts
        self._read: dict[str, list[StoredPassage]] = {}
        self.versions: dict[str, str] = {}
        """By id: the memories that the change examined last rests on."""

    def examine(self, part: Part) -> Cited | None:
        self.versions, self._part = {}, part
        match part:
            case Lesson():
                return self._lesson(part)
            case Merge():
                self._merge(part)
            case Split():
                source = self._shown(part.id)
                _require(bool(part.into[1:]), "A split has at least two parts.")
                _require(not source.key, f"{source.id} is the value of a key, so it stays whole.")
                is_overridden = bool(overriders(self._caller.store.files, source))
                _require(not is_overridden, f"A project has an exception to {source.id}.")
                self._rewrite([source], part.into)
            case Repeat():
                repeat, kept = self._pair(part.id, part.of)
                _nothing_lost(repeat.content, kept.content, f"{kept.id} lacks", share=0)
                _require(not _denial_lost(kept.content, repeat.content), "They say the opposite.")
            case Correction():
                self._correction(part)
            case Retirement():
                _require(part.id in self._ticket.marks, "Only one of `notes` can be retired.")
                self._shown(part.id)
            case Distinction():
                _require(part.id != part.other, "Give two different ids.")
                own, other = self._shown(part.id), self._shown(part.other, to_change=False)
                is_holder = other.vault == PERSONAL != own.vault
                _require(not is_holder or other.id in self._ticket.versions, "It is read-only.")
            case NewCard():
                memory = self._shown(part.id)
                self._card(part, _all_of(memory), memory.scope.module)
            case Name():
                _require(bool(part.ids) and ":" not in part.name, "Give ids, and a plain name.")
                for memory in map(self._shown, part.ids):
                    has_it = folded(part.name) in folded(memory.content)
                    _require(has_it, f"{memory.id} does not have that name.")
        return None

    def _shown(self, id: str, *, to_change: bool = True) -> Memory:
        ticket = self._ticket
        version = ticket.versions.get(id) or ticket.read_only.get(id) or ""
        _require(bool(version), f"{clip(masked(one_line(id[:200])), 40)!r} is not in this batch.")
        _require(not to_change or id in ticket.versions, f"{id} is read-only.")
        require_unchanged(memory := self._caller.find(id), version, self._part)
        self.versions[id] = version
        return memory

    def _pair(self, old_id: str, new_id: str) -> tuple[Memory, Memory]:
        """Find a memory and the one to stand in for it, which all of its readers must have."""
        _require(old_id != new_id, "Give two different ids.")
        old, new = self._shown(old_id), self._shown(new_id, to_change=False)
        module = f"{old.scope.module or ''}/"
        reaches = (
            old.vault in (PERSONAL, new.vault)
            and new.machine in (None, old.machine)
            and new.text("on_branch") in ("", old.text("on_branch"))
            and (not new.scope.project or bool(old.scope.project))
            and (not new.scope.module or module.startswith(f"{new.scope.module}/"))
        )
        _require(reaches, f"{new.id} does not hold everywhere that {old.id} does.")
        _require(len({old.key, new.key} - {None}) < 2, "They are the values of different keys.")
        return old, new

    def _merge(self, part: Merge) -> None:
        _require(len(set(part.ids)) == len(part.ids) > 1, "A merge has at least two different ids.")
        first, *others = sources = list(map(self._shown, part.ids))
        for other in others:
            is_beside = self._caller.same_location(first, other)
            _require(
                is_beside and first.text("on_branch") == other.text("on_branch"),
                f"{first.id} and {other.id} are in different vaults, scopes or branches.",
            )
        keys = {memory.key for memory in sources} - {None}
        _require(len(keys) < 2, "They are the values of different keys.")
        self._rewrite(sources, [part])

    def _rewrite(self, sources: list[Memory], notes: list[NewNote]) -> None:
        whole, text = "\n".join(map(_all_of, sources)), "\n".join(note.text for note in notes)
        # Of two that say the same, only one's wording can stay.
        main = max(sources, key=lambda source: _share(source.content, text))
        for source in sources:
            share = _KEPT_WORDS if source is main else _KEPT_OF_OTHERS
            _nothing_lost(source.content, text, "The new text loses", share=share)
        for note in notes:
            _nothing_added(note.text, whole, _OWN_WORDS)
            is_turned = _denial_lost(note.text, whole) and not analyse(whole).denies
            _require(not is_turned, "It denies what its source says.")
            self._card(note.card, whole, sources[0].scope.module)

    def _correction(self, part: Correction) -> None:
        old, new = self._pair(part.old, part.new)
        is_exception = bool(old.scope.project) != bool(new.scope.project)
        _require(not is_exception, f"{old.id} may be this project's exception to {new.id}.")
        is_older = is_dated(old) and is_dated(new) and str(new.affirmed) < str(old.affirmed)
        _require(not is_older, f"{old.id} is the later one, so {new.id} does not correct it.")
        if part.still_true.strip():
            _nothing_added(part.still_true, old.content, _OWN_WORDS)

    def _lesson(self, part: Lesson) -> Cited:
        turn, stretch = self._turn(part.source)
        said = "\n".join(own.text for own in self._turns(stretch))
        quote = [_plain(piece) for piece in re.split(r"…|\.\.\.", part.quote)]
        is_quoted = all(piece in _plain(turn.text) for piece in quote)
        is_long_enough = max(map(len, quote)) >= min(_SHORTEST_QUOTE, len(_plain(turn.text)))
        _require(is_quoted and is_long_enough, f"The quote is not a sentence of {turn.id}.")
        replaced = list(map(self._shown, part.replaces))
        for old in replaced:
            is_later = is_dated(old) and old.date and old.date.timestamp() > turn.time
            _require(not is_later, f"{old.id} is later than {turn.id}, so that does not amend it.")
            is_beside = (
                bool(old.scope.project) == (part.scope == "project") or not self._ticket.project
            )
            _require(is_beside and old.vault == PERSONAL, f"{old.id} is in another scope or vault.")
        whole = "\n".join([said, local_time(turn.time)[:10], *map(_all_of, replaced)])
        _require(_share(part.text, whole) >= _LESSON_WORDS, _STRAYS)
        whole += "".join(f"\n{own.text}" for own in self._on_its_subject(part.text, turn))
        _nothing_added(part.text, whole, 0, self._facts)
        self._card(part.card, f"{whole}\n{part.text}", None)
        typed = _plain(own_words(turn.text)) if turn.kind == "user" else ""
        return Cited(
            turn, stretch.conversation, all(piece in typed for piece in quote) and bool(typed)
        )

    def _on_its_subject(self, text: str, turn: StoredPassage) -> Iterator[StoredPassage]:
        """Yield the turns of the episodes that a lesson is about: it may have taken several."""
        store = self._caller.store
        hidden = Exclusions(self._caller).hidden_conversations()
        within = ArchiveFilter(places=[turn.place], hidden=hidden)
        for match in matches(store.archive, text, within, store.embedder())[:_MOST_EPISODES]:
            yield from (
                load(store.archive, match.episode).turns if match.confidence >= LIKELY else ()
            )

    def _turn(self, source: str) -> tuple[StoredPassage, Stretch]:
        id, position = read_passage_id(source) or ("", None)
        for stretch in self._ticket.episodes:
            turns = self._turns(stretch) if stretch.id.startswith(f"{id}#") else []
            if turn := next((own for own in turns if own.position == position), None):
                return turn, stretch
        raise CarnetError(
            "invalid",
            "The source is not the id of a turn in this batch, or another answer has settled it.",
        )

    def _turns(self, stretch: Stretch) -> list[StoredPassage]:
        """Read an episode again, since it may have been erased or excluded meanwhile."""
        if stretch.id not in (read := self._read):
            archive, id = self._caller.store.archive, stretch.id.partition("#")[0]
            is_shown = (
                archive.open()
                and stretch.conversation not in Exclusions(self._caller).hidden_conversations()
            )
            stored = episodes.around(archive, id, stretch.first) if is_shown else None
            read[stretch.id] = load(archive, stored).turns if stored else []
        return read[stretch.id]

    def _card(self, card: Card | None, evidence: str, module: str | None) -> None:
        if card:
            _nothing_added(card.description, evidence, 0, self._facts)
            self._facts.check(card, evidence, module)


def _all_of(memory: Memory) -> str:
    card = [*memory.paths, *memory.contains, *memory.errors, *memory.commands]
    return "\n".join([memory.title, memory.content, memory.text("description"), *card])


def _plain(text: str) -> str:
    """A text without the differences that copying it brings: case, spacing, quotes and markup."""
    return re.sub(r"[\s`*_\"'“”‘’]+", "", folded(text)).strip(".,;:!")


def _numbers(text: str) -> set[str]:
    return {number.replace(",", "") for number in _NUMBER.findall(_LIST_MARK.sub("", text))}


def _all_numbers(text: str) -> set[str]:
    words = set(re.findall(r"[a-z]+", text.lower()))
    spelled = {str(n) for n, word in enumerate(_NUMBER_WORDS) if word in words}
    return _numbers(text) | spelled


def _lacking(text: str, other: str, *, with_names: bool) -> list[str]:
    """The numbers and identifiers of a text, as it spells them, that another does not have."""
    known, plain = set(terms(other)), folded(other)
    lacking = sorted(_numbers(text) - _all_numbers(other))
    # A slash also stands for "or", so a path is checked by its parts.
    for word in re.findall(r"[^\s`'\"“”‘’(),;/]+", text):
        if not known.issuperset(symbol_terms(word)) and folded(word).strip(".:") not in plain:
            lacking.append(word.strip(".:"))
    if with_names:
        prose = _HEADING.sub("", text)
        names, words = set(name_terms(prose)), re.findall(r"[^\W\d_]+", prose)
        names -= {*known, *terms(" ".join(filter(str.islower, words)))}
        lacking += [span for span in _CODE_SPAN.findall(text) if not known.issuperset(terms(span))]
        lacking += [word for word in words if names.intersection(terms(word))]
    return list(dict.fromkeys(lacking))


def _share(text: str, other: str) -> float:
    words = set(query_terms(text))
    return len(words.intersection(terms(other))) / len(words) if words else 1


def _nothing_lost(old: str, new: str, opening: str, *, share: float) -> None:
    lost = _lacking(old, new, with_names=True)
    _require(not lost, f"{opening} {', '.join(lost[:20])}.")
    _require(_share(old, new) >= share, f"{opening} most of the words of what it replaces.")
    said = sentences(old)
    shares = {own: _share(own, new) for own in said if len(query_terms(own)) >= _SENTENCE_WORDS}
    for sentence, own in shares.items():
        # A text in wholly other words has little of any sentence. This one has kept some.
        is_dropped = own <= _DROPPED and max(shares.values()) >= _KEPT_WORDS
        _require(not is_dropped, f"{opening} {clip(sentence, 120)!r}.")
    denial = _denial_lost(old, new)
    _require(not denial, f"{opening} the sense of {clip(denial, 120)!r}.")


def _denial_lost(old: str, new: str) -> str:
    """Return a sentence with a negation that the other text has in its words, but without one."""
    kept = sentences(new)[:_MOST_SENTENCES]
    for sentence in (own for own in sentences(old)[:_MOST_SENTENCES] if analyse(own).denies):
        twins = [own for own in kept if min(_share(sentence, own), _share(own, sentence)) >= _TWIN]
        if twins and not any(analyse(own).denies for own in twins):
            return sentence
    return ""


def _nothing_added(
    text: str, evidence: str, share: float, facts: RepositoryFacts | None = None
) -> None:
    added = _lacking(text, evidence, with_names=False)
    added = [word for word in added if not (facts and facts.has(word))]
    _require(not added, f"Its source does not have {', '.join(added[:20])}.")
    _require(_share(text, evidence) >= share, _STRAYS)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise CarnetError("invalid", clip(otherwise, 400))
