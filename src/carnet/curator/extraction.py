"""`capture` with a language model, which reads the turns before the store is touched."""

from collections.abc import Iterable, Iterator
from typing import Any

from carnet.curator.capture import without_secrets
from carnet.curator.language_model import (
    TEXT,
    ModelFailed,
    Nonsense,
    array,
    ask,
    is_grounded,
    record,
)
from carnet.model.layout import TYPES
from carnet.model.replies.parts import counted
from carnet.model.results import Remark
from carnet.model.turns import Turn
from carnet.store.config import LanguageModelConfig
from carnet.text.plain import clip, one_line, size
from carnet.text.statements import Extractor, extract

_TASK = (
    "These are numbered messages from a user to a coding agent. Extract only what will still "
    "matter next month: preferences, conventions, decisions, facts, terms, people, procedures, and "
    "episodes (dead ends). Skip tasks, questions and passing state; most messages hold nothing. "
    'Reply {"memories": [{"message": number, "text": one self-contained sentence in the '
    f'user\'s own words, "type": one of {", ".join(TYPES)}}}]}}.'
)
_MEMORY = record(message={"type": "integer"}, text=TEXT, type={"enum": list(TYPES)})
_SCHEMA = record(memories=array(_MEMORY))
_BATCH_BYTES = 4000
_MOST_REQUESTS = 50
_MOST_FAILURES = 3
_LONGEST_TEXT = 600


def extractor_for(
    model: LanguageModelConfig, turns: Iterable[Turn | Remark]
) -> tuple[Extractor, list[str]]:
    """Return an extractor of the model's findings, falling back on the rules, and notes."""
    said = (without_secrets(turn.text)[0] for turn in turns if isinstance(turn, Turn))
    texts = list(dict.fromkeys(filter(None, said)))
    found: dict[str, list[tuple[str, str]]] = {}
    read = dropped = 0
    failures: list[ModelFailed] = []
    for _, batch in zip(range(_MOST_REQUESTS), _batches(texts), strict=False):
        shown = [{"message": n, "text": clip(t, _BATCH_BYTES)} for n, t in enumerate(batch, 1)]
        try:
            items = ask(model, _TASK, shown, _SCHEMA).get("memories")
            if not isinstance(items, list):
                raise Nonsense
        except ModelFailed as error:
            failures.append(error)
            if isinstance(error, Nonsense) and len(failures) < _MOST_FAILURES:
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
