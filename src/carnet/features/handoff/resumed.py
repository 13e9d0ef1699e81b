"""Which handoffs an author has resumed since last handing off. The record is a local cache."""

from contextlib import suppress
from pathlib import Path

from carnet.domain.memory import Memory
from carnet.domain.text import digest
from carnet.features.clients.registry import all_clients
from carnet.features.projects.caller import Caller


def note_resumed(caller: Caller, handoff: Memory) -> bool:
    """Record that the caller resumed a handoff, and return whether that was possible."""
    if file := _record_file(caller):
        with suppress(OSError):
            file.parent.mkdir(exist_ok=True)
            with file.open("a", encoding="utf-8") as record:
                record.write(f"{handoff.id}\n")
            return True
    return False


def resumed_ids(caller: Caller) -> set[str]:
    if file := _record_file(caller):
        with suppress(OSError, ValueError):
            return set(file.read_text(encoding="utf-8").split())
    return set()


def clear_resumed(caller: Caller) -> None:
    if file := _record_file(caller):
        with suppress(OSError):
            file.unlink()


def _record_file(caller: Caller) -> Path | None:
    """The author's record. An agent has none if its sessions cannot be told apart, as on a hub."""
    origin = caller.origin
    names = (client.session_variable for client in all_clients() if client.session_variable)
    session = [origin.session, *map(origin.environment.get, names)]
    if not caller.store.is_local or not (caller.is_human or any(session)):
        return None
    author = [caller.actor, str(caller.root), None if caller.is_human else session]
    # The start hook removes this folder's files once they are a week old.
    return caller.store.home.cache / "sessions" / f"{digest(repr(author))}.resumed"
