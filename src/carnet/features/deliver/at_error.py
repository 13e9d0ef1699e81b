"""The memories that quote the failure in a tool's output."""

from collections.abc import Iterator

from carnet.domain.cues import ERROR
from carnet.domain.cues.errors import Output, quoted_errors
from carnet.domain.text import clip
from carnet.features.deliver.delivery import Bond, Cue
from carnet.features.projects.caller import Caller
from carnet.storage.index.delivery import cued

_COMMON_ERROR = 25
_HEAD_CHARS, _TAIL_CHARS = 20_000, 40_000


def at_error(caller: Caller, text: str) -> Iterator[Cue]:
    if len(text) > _HEAD_CHARS + _TAIL_CHARS:
        text = f"{text[:_HEAD_CHARS]}\n{text[-_TAIL_CHARS:]}"
    store, output = caller.store, Output(text)
    keys = (ERROR + words for words in (*output.places, *output.stretches))
    numbers = cued(store.database, keys, caller.visibility(), rarer_than=_COMMON_ERROR)
    for memory in store.files.numbered(numbers).values():
        if quote := next(filter(output.has, quoted_errors(memory.content)), None):
            why = f"it quotes the error: {clip(' '.join(quote.words), 80)}"
            yield Cue(memory, Bond.ERROR, why, quote.start)
