"""One turn of a conversation, whichever client recorded it."""

from datetime import datetime
from typing import Literal, NamedTuple

Kind = Literal["user", "assistant", "tool"]

RAN = "$ "
"""How a tool's turn begins for a command."""
FAILED = "\nfailed: "
"""In a tool's turn, what parts a call from the head of its error."""
REMEMBERED = f"{RAN}carnet remember"


class Turn(NamedTuple):
    kind: Kind
    text: str
    file: str
    locator: str
    """Where in the file: `:LINE`, or `#CONVERSATION` for one that has no lines to speak of."""
    time: datetime | None = None
    cwd: str = ""
    client: str = ""
    session: str = ""
    """The same in every copy of the conversation."""
    id: str = ""
    """The client's own for this message, if it has one."""
    remote: str = ""
    """The remote of the working folder's repository, if the client recorded it."""


class Evidence(NamedTuple):
    """Text that is not stored, such as a tool's output. It can show that a value is secret."""

    text: str
    session: str
    is_credentials: bool = False
    """Whether it answers a call such as `cat .env`, so that a value needs no telling name."""
