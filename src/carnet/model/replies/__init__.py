"""Results as compact text: what an agent reads over MCP, and what a piped command prints.

A memory's text is always indented under its own heading, so it cannot pass for another line.
"""

# Importing a module registers its replies.
from carnet.model.replies import administration, broker, conversations, memories
from carnet.model.replies.parts import lines_of
from carnet.model.results import Result
from carnet.text.plain import one_line, printable
from carnet.text.wrappers import inert

__all__ = ["administration", "broker", "conversations", "memories", "render"]


def render(result: Result) -> str:
    notes = (f"Note: {one_line(note)}" for note in result.notes)
    return inert(printable("\n".join([*lines_of(result), *notes])))
