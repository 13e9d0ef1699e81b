"""Taking sessions in unasked, once the user has turned that on, and what they keep out of it."""

import os
import shlex
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from carnet.domain.replies.parts import counted
from carnet.domain.results import Following
from carnet.domain.text import checked_label, folded
from carnet.errors import CarnetError
from carnet.features.conversations.intake import Intake
from carnet.features.conversations.places import Exclusions, is_folder
from carnet.features.conversations.scrubbing import open_archive
from carnet.features.projects.caller import Caller
from carnet.features.transcripts.files import clients_transcripts, files_at, shortened
from carnet.storage.archive.reading import Reach, count_talks

_PATIENCE_SECONDS = 0.3


def following(caller: Caller) -> Following:
    settings = caller.store.config.conversations
    return Following(
        follow=settings.follow,
        exclude=list(settings.exclude),
        keep_days=settings.keep_days,
        max_megabytes=settings.max_megabytes,
    )


def follow(caller: Caller, on: bool = True) -> Following:
    return _configure(caller, "follow", on)


def exclude(caller: Caller, target: str, *, remove: bool = False) -> Following:
    """A folder if it is written as a path or is one, and otherwise a project's name."""
    target, entries = checked_label(target, "folder or project"), following(caller).exclude
    is_listed = folded(target) in map(folded, entries)
    path = caller.path(target)
    if not is_listed and (is_folder(target) or target.startswith(".") or os.path.isdir(path)):
        is_name = caller.projects.called(target) and not is_folder(target)
        target = target if is_name else shortened(os.path.realpath(path))
    others = [entry for entry in entries if folded(entry) != folded(target)]
    if remove and others == entries:
        raise CarnetError("not_found", f"{target!r} is not excluded.")
    result = _configure(caller, "exclude", others if remove else [*others, target])
    if not remove and open_archive(caller):
        hidden = Exclusions(caller).hidden_conversations()
        if count := count_talks(caller.store.archive, Reach(conversations=hidden)):
            result.notes.append(
                f"The archive has {counted(count, 'excluded conversation')}, which it no longer "
                "shows. To erase what was said there, run "
                f"`carnet conversations forget --project {shlex.quote(target)}`."
            )
    return result


def recent_transcripts(
    caller: Caller,
    named: Iterable[str],
    *,
    everywhere: bool,
    pause: Callable[[], None] = lambda: None,
) -> list[str]:
    """The latest last. `named` are those that hooks have told of, wherever they are."""
    roots = [*named, *(map(str, clients_transcripts()) if everywhere else ())]
    oldest = time.time() - 86400 * caller.store.config.conversations.keep_days
    changed = {}
    for file in (f for root in roots for f in files_at(root) if isinstance(f, str)):
        pause()
        with suppress(OSError):
            changed[file] = os.path.getmtime(file)
    return sorted((file for file in changed if changed[file] > oldest), key=changed.__getitem__)


def take_in(
    caller: Caller,
    files: list[str],
    seconds: float,
    *,
    largest: float = float("inf"),
    pause: Callable[[], None] = lambda: None,
) -> None:
    """For about so long, from the end of the list. What is left stays in it."""
    archive, deadline = caller.store.archive, time.monotonic() + seconds
    if not (files and archive.open(create=True) and archive.writers.acquire(_PATIENCE_SECONDS)):
        return
    try:
        with Intake(caller, by_hand=False, pause=pause) as intake:
            while files and time.monotonic() < deadline:
                pause()
                if 0 < intake.unread_bytes(file := files.pop()) <= largest:
                    intake.take(file)
    finally:
        archive.writers.release()


def _configure(caller: Caller, name: str, value: object) -> Following:
    store = caller.store
    with store.saving():
        store.home.configure("conversations", name, value)
    store.config = store.home.config()
    store.on_conversations()
    return following(caller)
