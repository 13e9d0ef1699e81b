"""Whether two standing rules say the same, so that a session need start with only one."""

from carnet.domain.memory import Memory
from carnet.features.projects.caller import Caller
from carnet.features.recall.compare import compare, is_one_form
from carnet.features.recall.statement import read
from carnet.features.recall.suspects import are_kept_apart, closeness

_LONGEST = 200
_CLOSE = 0.5


def repeats(caller: Caller, memory: Memory, shown: Memory) -> bool:
    """In doubt they differ: a rule that is hidden costs more than one that is said twice."""
    one, other = shown.content, memory.content
    is_one_list = memory.sources and memory.sources == shown.sources
    if is_one_list or max(len(one), len(other)) > _LONGEST or are_kept_apart(memory, shown):
        return one == other
    cosine = closeness(caller, memory, shown)
    if cosine is not None and cosine < _CLOSE:
        return False
    relation = compare(one, other, cosine)
    if relation == "same":
        return True
    adds = (w for w in read(other).words if w.kind in ("name", "number"))
    if relation == "corrects" or any(word.stem not in read(one).content for word in adds):
        return False
    # A preference is a wish in any words. A convention's words are its point.
    is_wish = cosine is not None and "preference" in (memory.type, shown.type)
    return relation == "restates" or (is_wish and not is_one_form(one, other))
