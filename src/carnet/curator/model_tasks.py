"""What the curator asks a language model: to extract memories, and to compare two of them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from carnet.curator.language_model import (
    TEXT,
    ModelFailed,
    UnusableReply,
    array,
    ask,
    is_grounded,
    record,
)
from carnet.curator.results import Tidied, TidyStep
from carnet.model.layout import TYPES
from carnet.model.memory import Memory
from carnet.model.results import counted
from carnet.projects.caller import mention
from carnet.store.config import LanguageModelConfig
from carnet.text.plain import clip, one_line, size
from carnet.text.statements import Extractor, extract

_EXTRACTION_TASK = (
    "These are numbered messages from a user to a coding agent. Extract only what will still "
    "matter next month: preferences, conventions, decisions, facts, terms, people, procedures, and "
    "episodes (dead ends). Skip tasks, questions and passing state; most messages hold nothing. "
    'Reply {"memories": [{"message": number, "text": one self-contained sentence in the '
    f'user\'s own words, "type": one of {", ".join(TYPES)}}}]}}.'
)
_MEMORY = record(message={"type": "integer"}, text=TEXT, type={"enum": list(TYPES)})
_EXTRACTION_SCHEMA = record(memories=array(_MEMORY))
_BATCH_BYTES = 4000
_MOST_REQUESTS = 50
_MOST_FAILURES = 3
_LONGEST_TEXT = 600

_COMPARISON_TASK = (
    'Compare two stored memories. Reply {"verdict": ..., "text": ...}. The verdict is '
    '"contradiction" if both cannot be true now, "overlap" if they are about one thing and are '
    'better as one memory, and otherwise "distinct". For an overlap, text is that one memory: it '
    "keeps every fact, name and number of both, and adds nothing. Otherwise text is empty."
)
_COMPARISON_SCHEMA = record(verdict={"enum": ["distinct", "overlap", "contradiction"]}, text=TEXT)


def extractor_for(model: LanguageModelConfig, said: Iterable[str]) -> tuple[Extractor, list[str]]:
    """Have the language model extract memories from the user's messages.

    Return a function from a message to its memories, and notes on how the model did. The function
    falls back on the built-in rules where the model found nothing.
    """
    texts = list(dict.fromkeys(filter(None, said)))
    found: dict[str, list[tuple[str, str]]] = {}
    read = dropped = 0
    failures: list[ModelFailed] = []
    for _, batch in zip(range(_MOST_REQUESTS), _batches(texts), strict=False):
        shown = [{"message": n, "text": clip(t, _BATCH_BYTES)} for n, t in enumerate(batch, 1)]
        try:
            items = ask(model, _EXTRACTION_TASK, shown, _EXTRACTION_SCHEMA).get("memories")
            if not isinstance(items, list):
                raise UnusableReply
        except ModelFailed as error:
            failures.append(error)
            if isinstance(error, UnusableReply) and len(failures) < _MOST_FAILURES:
                continue
            break
        read += len(batch)
        for item in items:
            if _is_supported(item, batch):
                memory = one_line(item["text"]), item["type"]
                found.setdefault(batch[item["message"] - 1], []).append(memory)
            else:
                dropped += 1
    notes = [f"The model read {read:,} of {counted(len(texts), 'turn')}; rules cover the rest."]
    notes += [f"The model {error}." for error in failures[-1:]]
    notes += [f"Dropped {dropped:,} of its proposals as unsupported."] * bool(dropped)
    return (lambda words: found.get(words) or extract(words)), notes


def _batches(texts: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    for text in texts:
        if batch and sum(map(size, [*batch, text])) + 30 * len(batch) > _BATCH_BYTES:
            yield batch
            batch = []
        batch.append(text)
    if batch:
        yield batch


def _is_supported(item: Any, batch: list[str]) -> bool:
    match item:
        case {"message": int(number), "text": str(text), "type": str(type)}:
            fits = 1 <= number <= len(batch) and type in TYPES and size(text) <= _LONGEST_TEXT
            return fits and is_grounded(text, [batch[number - 1]], 0.6)
    return False


def with_proposals(
    model: LanguageModelConfig, plan: Tidied, pairs: list[tuple[Memory, Memory]]
) -> Tidied:
    steps, notes, dropped = list(plan.steps), list(plan.notes), 0
    for pair in pairs:
        try:
            steps += _judged(model, pair)
        except UnusableReply:
            dropped += 1
        except ModelFailed as error:
            notes.append(f"The model {error}, so it did not judge every pair.")
            break
    if dropped:
        notes.append(f"Dropped the model's unusable reply on {counted(dropped, 'pair')}.")
    return replace(plan, steps=steps, notes=notes)


def _judged(model: LanguageModelConfig, pair: tuple[Memory, Memory]) -> list[TidyStep]:
    newer, older = pair
    match ask(
        model,
        _COMPARISON_TASK,
        {"older": older.content, "newer": newer.content},
        _COMPARISON_SCHEMA,
    ):
        case {"verdict": "distinct"}:
            return []
        case {"verdict": "contradiction"}:
            text, reason = newer.content, "The model finds that the newer contradicts the older."
        case {"verdict": "overlap", "text": str(text)} if _is_faithful(text, pair):
            reason = "The model distilled two memories that overlap."
        case _:
            raise UnusableReply
    sources = [mention(memory) for memory in pair]
    step = TidyStep(
        action="propose", id=newer.id, text=text.strip(), into=None, reason=reason, replaces=sources
    )
    return [step]


def _is_faithful(text: str, pair: tuple[Memory, Memory]) -> bool:
    sources = [memory.content for memory in pair]
    keeps = all(is_grounded(source, [text], 0.5) for source in sources)
    return keeps and is_grounded(text, sources, 0.7) and size(text) < 1.5 * sum(map(size, sources))
