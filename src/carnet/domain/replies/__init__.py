"""Results as compact text: what an agent reads over MCP, and what a piped command prints.

A memory's text is always indented under its own heading, so it cannot pass for another line.
"""

# Importing a module registers its replies.
from carnet.domain.replies import (
    administration,
    broker,
    conversations,
    memories,
    query,
    review,
    transfer,
)
from carnet.domain.replies.parts import lines_of
from carnet.domain.results import Result
from carnet.domain.text import one_line, printable
from carnet.domain.wrappers import inert

__all__ = [
    "administration",
    "broker",
    "conversations",
    "memories",
    "query",
    "render",
    "review",
    "transfer",
]


def render(result: Result) -> str:
    notes = (f"Note: {one_line(note)}" for note in result.notes)
    return inert(printable("\n".join([*lines_of(result), *notes])))
