"""`tidy` with a language model, which judges the pairs of memories that rules cannot."""

from dataclasses import replace

from carnet.curator.language_model import TEXT, ModelFailed, Nonsense, ask, is_grounded, record
from carnet.curator.tidy import Pair
from carnet.model.replies.parts import counted
from carnet.model.results import Tidied, TidyStep
from carnet.projects.caller import mention
from carnet.store.config import LanguageModelConfig
from carnet.text.plain import size

_TASK = (
    'Compare two stored memories. Reply {"verdict": ..., "text": ...}. The verdict is '
    '"contradiction" if both cannot be true now, "overlap" if they are about one thing and are '
    'better as one memory, and otherwise "distinct". For an overlap, text is that one memory: it '
    "keeps every fact, name and number of both, and adds nothing. Otherwise text is empty."
)
_SCHEMA = record(verdict={"enum": ["distinct", "overlap", "contradiction"]}, text=TEXT)


def with_proposals(model: LanguageModelConfig, plan: Tidied, pairs: list[Pair]) -> Tidied:
    steps, notes, dropped = list(plan.steps), list(plan.notes), 0
    for pair in pairs:
        try:
            steps += _judged(model, pair)
        except Nonsense:
            dropped += 1
        except ModelFailed as error:
            notes.append(f"The model {error}, so it did not judge every pair.")
            break
    if dropped:
        notes.append(f"Dropped the model's unusable reply on {counted(dropped, 'pair')}.")
    return replace(plan, steps=steps, notes=notes)


def _judged(model: LanguageModelConfig, pair: Pair) -> list[TidyStep]:
    newer, older = pair
    match ask(model, _TASK, {"older": older.content, "newer": newer.content}, _SCHEMA):
        case {"verdict": "distinct"}:
            return []
        case {"verdict": "contradiction"}:
            text, reason = newer.content, "The model finds that the newer contradicts the older."
        case {"verdict": "overlap", "text": str(text)} if _is_faithful(text, pair):
            reason = "The model distilled two memories that overlap."
        case _:
            raise Nonsense
    sources = [mention(memory) for memory in pair]
    step = TidyStep(
        action="propose", id=newer.id, text=text.strip(), into=None, reason=reason, replaces=sources
    )
    return [step]


def _is_faithful(text: str, pair: Pair) -> bool:
    sources = [memory.content for memory in pair]
    keeps = all(is_grounded(source, [text], 0.5) for source in sources)
    return keeps and is_grounded(text, sources, 0.7) and size(text) < 1.5 * sum(map(size, sources))
