"""Finding lessons in a conversation: rules, corrections and fixes that may be worth remembering."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from carnet.conversations.calls import calls_in, fixes_in
from carnet.model.turns import Kind
from carnet.text.plain import one_line
from carnet.text.private import without_private
from carnet.text.prose import own_words
from carnet.text.statements import correction_in, extract

_NOTABLE_TRIES = 3


class Lesson(NamedTuple):
    kind: Literal["rule", "correction", "fix"]
    turn: int
    """The turn's index in the list given to `lessons_in`."""
    text: str


def lessons_in(turns: Sequence[tuple[Kind, str]], *, has_begun: bool = False) -> list[Lesson]:
    """Find the user's rules and corrections, and fixes of failed commands, in a list of turns.

    `has_begun` means that the assistant spoke before the first of these turns.
    """
    calls = calls_in((n, text) for n, (kind, text) in enumerate(turns) if kind == "tool")
    fixed = "`{}` failed, and later worked: {}"
    found = [
        Lesson("fix", fix.failed.turn, fixed.format(fix.failed.command, one_line(fix.error)))
        for fix in fixes_in(calls)
        if not fix.is_routine or fix.failures >= _NOTABLE_TRIES
    ]
    for n, (kind, text) in enumerate(turns):
        has_begun |= kind != "user"
        if kind == "user" and (words := own_words(without_private(text))):
            if stated := extract(words):
                found += [Lesson("rule", n, sentence) for sentence, _ in stated[:3]]
            elif has_begun and (correction := correction_in(words)):
                found.append(Lesson("correction", n, correction))
    return sorted(found, key=lambda lesson: lesson.turn)
