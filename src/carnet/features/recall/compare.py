"""How a newer text relates to an older one.

Closeness in meaning cannot tell a repeat from a correction from a neighbouring fact. What can is
where they differ: a correction keeps the subject and changes one value, and a neighbour changes
the subject, or the subject and the value.
"""

from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from carnet.features.recall.sameness import is_same_wording
from carnet.features.recall.statement import LONGEST, Kind, Statement, Word, read

Relation = Literal["same", "restates", "corrects", "sibling", "unrelated"]

_CLOSE = 0.55
_VERY_CLOSE = 0.72
_SAME_TOPIC = 0.42
# What follows one of these says when a fact applies, not what it is.
_CONDITIONS = frozenset(["for", "when", "if", "during"])
_PLACES = _CONDITIONS | {"on", "in", "at"}


class _Difference(NamedTuple):
    """One place where the texts part, with the words that only the older or the newer has."""

    start: int
    end: int
    """In the older text."""
    gone: list[Word]
    come: list[Word]
    qualifies: bool
    """The new words narrow down what the fact is about."""


def compare(older: str, newer: str, cosine: float | None) -> Relation:
    """Only `same` is certain. The others are guesses, good enough to show and never to act on."""
    if is_same_wording(older, newer):
        return "same"
    if corrects(older, newer, cosine):
        return "corrects"
    old, new = read(older[:LONGEST]), read(newer[:LONGEST])
    cosine = _trusted(cosine, old, new)
    shared = len(old.content & new.content)
    overlap = 2 * shared / (len(old.content) + len(new.content) or 1)
    if cosine is None:
        is_close, is_very_close = overlap >= (0.4 if shared > 1 else 0.5), overlap >= 0.6
    else:
        is_close = cosine >= _CLOSE or (cosine >= _SAME_TOPIC and overlap >= 0.3)
        is_very_close = cosine >= _VERY_CLOSE
    if not is_close:
        return "unrelated"
    return "restates" if is_very_close and _agree(old, new) else "sibling"


def may_correct(older: str, newer: str) -> bool:
    """A cheap test that every correction passes."""
    if max(len(older), len(newer)) > LONGEST:
        return False
    old, new = read(older), read(newer)
    smaller = min(len(old.claim), len(new.claim))
    return 3 * len(old.claim & new.content) >= smaller > 0 or smaller == 1


def corrects(older: str, newer: str, cosine: float | None) -> bool:
    """Whether the newer likely gives the same subject another value, or denies the older."""
    if not may_correct(older, newer):
        return False
    old, new = read(older), read(newer)
    cosine = _trusted(cosine, old, new)
    if new.tells_addition and not old.tells_addition:
        return False
    shared = old.claim & new.claim
    if cosine is not None and cosine < _SAME_TOPIC and len(shared) < 0.6 * len(old.claim):
        return False
    # Without a word of change, two texts that each say much more are about different things.
    if not new.tells_change and min(len(old.claim), len(new.claim)) > 2 * len(shared) + 1:
        return False
    differences = _differences(old, new)
    swaps = [d for d in differences if d.gone and d.come]
    if new.tells_change and (not old.tells_change or not swaps):
        return _announces(old, new, swaps, cosine)
    if (old.denied ^ new.denied) & shared:
        narrows = any(d.qualifies for d in differences)
        return not swaps and not narrows and len(shared) >= 0.6 * len(old.claim)
    if bool(old.denied) != bool(new.denied) or any(d.qualifies for d in differences):
        return False
    if len(swaps) == len(differences) == 1 and _is_parallel(old, new, swaps[0]):
        return _swaps_value(old, swaps[0], cosine)
    return _rewords_value(old, new, differences, cosine)


def _announces(
    old: Statement, new: Statement, swaps: list[_Difference], cosine: float | None
) -> bool:
    """The newer says that something changed. Is the older that something?"""
    if old.words == new.words or (old.claim == new.claim and old.denied == new.denied):
        # `X is on now` adds nothing to `X is on`, but `We dropped X` does to `We use X`.
        return not old.tells_change and any(w.written.endswith("ed") for w in _only(new, old))
    if any(_is_other_subject(old, swap) for swap in swaps):
        return False
    kept = len(old.claim & new.content)
    if cosine is not None and cosine >= _VERY_CLOSE:
        return 3 * kept >= len(old.claim)
    if kept == 1:
        exchanges = _kinds(_only(old, new)) & _kinds(_only(new, old)) or len(new.claim) <= 2
        return len(old.claim) <= 3 and bool(exchanges)
    is_close = cosine is None or cosine >= _CLOSE
    return 2 * kept >= len(old.claim) or (is_close and 2 * kept >= len(new.claim))


def _swaps_value(old: Statement, swap: _Difference, cosine: float | None) -> bool:
    """The texts are alike but for one place. Is that a value?"""
    gone, come = swap.gone, swap.come
    if len(gone) == len(come) == 1 and _are_opposites(gone[0].stem, come[0].stem):
        return True
    if swap.start < old.verb:
        return _is_role(old, swap)
    if old.is_unspaced:
        return 2 * swap.start >= len(old.words) and not _plain(gone) and not _plain(come)
    if _kinds(gone) & _kinds(come) == {"number"} and not (_plain(gone) and _plain(come)):
        return True
    if swap.start and old.words[swap.start - 1].stem in _CONDITIONS:
        return False
    if not _plain(gone) or not _plain(come):
        return swap.start > old.verb or not (_plain(gone) or _plain(come))
    if swap.start == old.verb and len(gone) + len(come) > 2:
        return False
    return len(gone) == len(come) == 1 or (cosine or 0) >= _VERY_CLOSE


def _rewords_value(
    old: Statement, new: Statement, differences: list[_Difference], cosine: float | None
) -> bool:
    """The texts are built differently. Has one name or number given way to another?"""
    swaps = [d for d in differences if d.gone and d.come]
    if old.is_unspaced or any(_is_other_subject(old, swap) for swap in swaps):
        return False
    if len(swaps) > 1 and all(_is_anchored(old, swap) for swap in swaps):
        return False
    gone, come = _only(old, new), _only(new, old)
    # The first word may be a name, which its capital does not show.
    opens_with_name = "name" in _kinds(gone) and _plain(come) == list(new.words[:1])
    if not _kinds(gone) & _kinds(come) and not opens_with_name:
        return False
    kept = len(old.claim & new.claim)
    fewer, more = sorted([len(_plain(gone)), len(_plain(come))])
    if more > kept + 1:
        return False
    if fewer == 0:
        return kept > 1 or (kept == 1 and (cosine or 0) >= _SAME_TOPIC)
    return kept > fewer and (cosine or 0) >= _VERY_CLOSE


def _differences(old: Statement, new: Statement) -> list[_Difference]:
    stems = [word.stem for word in old.words], [word.stem for word in new.words]
    found = []
    for tag, start, end, first, last in SequenceMatcher(None, *stems, autojunk=False).get_opcodes():
        if tag == "equal":
            continue
        gone = [w for w in old.words[start:end] if w.kind != "filler" and w.stem not in new.claim]
        come = [w for w in new.words[first:last] if w.kind != "filler" and w.stem not in old.claim]
        if gone or come:
            modifies = last <= new.verb and new.words[last - 1].kind != "filler"
            qualifies = tag == "insert" and (modifies or stems[1][first] in _PLACES)
            found.append(_Difference(start, end, gone, come, qualifies and old.verb > 0))
    return found


def _is_parallel(old: Statement, new: Statement, swap: _Difference) -> bool:
    """Whether nothing has moved."""
    kept = [[w.stem for w in s.words if w.stem in old.claim & new.claim] for s in (old, new)]
    return kept[0] == kept[1] and len(swap.come) <= len(swap.gone) + 3


def _is_anchored(old: Statement, swap: _Difference) -> bool:
    """Whether like is exchanged for like, as when two facts fill in one form."""
    return _kinds(swap.gone) == _kinds(swap.come) or swap.end == len(old.words)


def _is_other_subject(old: Statement, swap: _Difference) -> bool:
    """`The staging API` and `the production API`: part of the subject stays and part does not."""
    subject = [word for word in old.words[: old.verb + 1] if word.kind != "filler"]
    is_part = len(swap.gone) < len(subject) and max(len(swap.gone), len(swap.come)) <= 2
    return swap.start < old.verb and swap.end <= old.verb + 1 and is_part


def _is_role(old: Statement, swap: _Difference) -> bool:
    """`Ada owns billing`, then `Bo owns billing`: here the subject is the value."""
    is_subject = swap.start == 0 and swap.end >= old.verb
    return is_subject and old.names_role and all(w.written[0].isupper() for w in swap.gone)


def _agree(old: Statement, new: Statement) -> bool:
    """Whether no value differs, and the texts are not one form filled in twice."""
    if _kinds(_only(old, new)) & _kinds(_only(new, old)) or new.tells_addition > old.tells_addition:
        return False
    if old.claim == new.claim:
        frames = ([w.stem if w.kind == "filler" else "" for w in s.words] for s in (old, new))
        return next(frames) != next(frames) or old.words == new.words
    swaps = [d for d in _differences(old, new) if d.gone and d.come]
    return not (swaps and len(old.words) == len(new.words) and _is_parallel(old, new, swaps[0]))


def _are_opposites(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    prefixed = long in (f"un{short}", f"dis{short}", f"dis{short.removeprefix('en')}")
    return prefixed or {one, other} == {"on", "off"}


def _only(statement: Statement, other: Statement) -> list[Word]:
    known = {word.stem for word in other.words}
    return [word for word in statement.words if word.stem not in known]


def _kinds(words: list[Word]) -> set[Kind]:
    return {word.kind for word in words if word.kind in ("name", "number")}


def _plain(words: list[Word]) -> list[Word]:
    return [word for word in words if word.kind == "plain"]


def _trusted(cosine: float | None, old: Statement, new: Statement) -> float | None:
    """To an English model, any two texts in Chinese or Japanese look alike."""
    return None if old.is_unspaced or new.is_unspaced else cosine
