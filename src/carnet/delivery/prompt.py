"""Finding the memories that match a user's prompt."""

import re
from collections.abc import Iterator

from carnet.delivery.at_commands import at_error
from carnet.delivery.message import Match, MatchKind
from carnet.memory.lineage import Wordings
from carnet.memory.ranking import best_hits, follow_corrections
from carnet.memory.recall import catch_up
from carnet.model.card import SHORT_NOTE_CHARS, has_triggers
from carnet.model.triggers.errors import SIGN
from carnet.projects.caller import Caller
from carnet.store.index.search import Hit
from carnet.text.sections import SECTION_CHARS
from carnet.text.terms import symbol_terms, telling_terms, terms

_TAG = (
    r"<(task-notification|system-reminder|local-command-\w+|command-(?:name|message)|ide_\w+"
    r"|teammate-message|channel|subagent_notification|environment_context|hook_context"
    r"|bash-(?:input|stdout|stderr))\b"
)
_INJECTED = re.compile(rf"{_TAG}.{{0,100000}}?</\1>", re.DOTALL)
_QUESTION_CHARS = 1500
_MOST_LINES = 6
_MOST_RESULTS = 3
_EMBEDDING_SECONDS = 0.3
# The margin over `strong` that a match needs. A line of a log has many stray words.
_CLEAR, _CLEAR_IN_A_LOG = 0.02, 0.2
# Of a long note's many sections, one is often close by chance.
_CLEAR_IN_A_LONG_NOTE = 0.1
# The share of the best score that other results need. It is high, as they are sent unrequested.
_RUNNER_UP = 0.6


def typed_part(prompt: str) -> str:
    """Return what the user typed, without the notices that clients inject into a prompt."""
    typed = _INJECTED.sub("", prompt).strip()
    return "" if re.fullmatch(r"/[\w:-]+", typed) or re.match(_TAG, typed) else typed


def at_prompt(caller: Caller, typed: str) -> Iterator[Match]:
    yield from at_error(caller, typed)
    own, errors = _split_log(typed)
    for question, least in {**dict.fromkeys(errors, _CLEAR_IN_A_LOG), own: _CLEAR}.items():
        if telling_terms(question):
            yield from _answers(caller, question, least)


def _split_log(typed: str) -> tuple[str, list[str]]:
    """Split a prompt with a pasted log into the user's own words and the log's last errors."""
    lines = [line.strip()[:_QUESTION_CHARS] for line in typed.split("\n") if line.strip()]
    if len(lines) <= _MOST_LINES and len(typed) <= _QUESTION_CHARS:
        return typed, []
    own = " ".join(filter(_is_prose, dict.fromkeys([*lines[:_MOST_LINES], *lines[-2:]])))
    errors = [line[-300:] for line in lines[-200:] if SIGN.search(line)][-2:]
    return own[:_QUESTION_CHARS], errors


def _is_prose(line: str) -> bool:
    if re.match(r"[\w.]*(?:Error|Exception|error|fatal|panic):", line):
        return False
    words = line.split()
    return 4 * sum(bool(re.fullmatch(r"[^\W\d]+\W?", word)) for word in words) >= 3 * len(words)


def _answers(caller: Caller, question: str, least: float) -> Iterator[Match]:
    store, visibility = caller.store, caller.visibility()
    if embedder := store.embedder():
        catch_up(store, _EMBEDDING_SECONDS)
    with store.database.snapshot():
        hits = best_hits(caller, question, visibility, embedder, _MOST_RESULTS)
        near = hits[:_MOST_RESULTS]
        hits = [hit for hit in hits if hit.match.score >= _RUNNER_UP * hits[0].match.score]
        hits = [hit for hit in hits if _is_sure(hit, question, least)]
        # One that has triggers will come at them, so only the closest of those comes now.
        hits = [hit for hit in hits if hit is near[0] or not has_triggers(hit.memory)]
        found = follow_corrections(
            caller, hits[:_MOST_RESULTS], visibility, Wordings(store), history=False, as_of=None
        )
    why = "it matches the prompt"
    for finding in found:
        start = max(finding.memory.content.find(finding.hit.text), 0)
        yield Match(finding.memory, MatchKind.PROMPT, why, start, place="prompts")
    for hit in near:
        yield Match(hit.memory, MatchKind.PROMPT, why, unmet=f"{why}, but not closely enough")


def _is_sure(hit: Hit, question: str, least: float) -> bool:
    telling = telling_terms(question)
    # One word can be found somewhere in any long note.
    if len(hit.memory.content) > SECTION_CHARS and len(telling) == 1 and not symbol_terms(question):
        is_named = telling <= set(terms(f"{hit.memory.title} {hit.heading}"))
        return is_named and hit.match.strength == "strong"
    is_long = len(hit.memory.content) > SHORT_NOTE_CHARS
    return hit.match.is_clear(max(least, _CLEAR_IN_A_LONG_NOTE * is_long))
