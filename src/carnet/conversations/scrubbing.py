"""Removing text from stored passages that has since been found secret, private or purged."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from carnet.conversations.known_secrets import EVERYWHERE, Fingerprint, KnownSecrets, NewSecret
from carnet.conversations.places import FolderTracker, place_at
from carnet.conversations.purged_words import PurgedWords, purged_words
from carnet.errors import CarnetError
from carnet.model.turns import Turn
from carnet.projects.caller import Caller
from carnet.store.archive import reading, writing
from carnet.store.archive.database import Archive
from carnet.store.archive.reading import ArchiveFilter, StoredPassage
from carnet.store.screening import fingerprints
from carnet.store.store import Store
from carnet.text.plain import digest
from carnet.text.private import without_private
from carnet.text.secrets import ADVICE
from carnet.text.secrets.known import Known, known_secrets
from carnet.text.secrets.redaction import Redactor
from carnet.text.terms import terms

_PATIENCE_SECONDS = 10
_CLIPPED_PRIVATE = re.compile(r"(?<=\[…\])(?:(?!\[…\]).)*?</private>", re.IGNORECASE | re.DOTALL)

Rewritten = list[tuple[list[StoredPassage], str]]


def open_archive(caller: Caller) -> bool:
    """Open the conversation archive, erasing any purged words or secrets that it still has.

    Return False if there is no archive.
    """
    archive = caller.store.archive
    if not archive.open():
        return False
    if archive.value("SELECT is_unscreened FROM totals"):
        with archive.writers.held():
            _screen_version_1(caller)
    scrub(caller.store)
    return True


def scrub(store: Store) -> None:
    """Erase purged memories' words and stored secrets' values from archived conversations.

    The archive is searched only if either set has changed since the last time.
    """
    archive, purged, stored = store.archive, purged_words(store.home), fingerprints(store.home)
    latest = _scrubbed_for(purged, stored)
    if archive.value("SELECT scrubbed_for FROM totals") != latest:
        with archive.writers.held(_PATIENCE_SECONDS):
            writing.rewrite(archive, _without_purged_and_stored_secrets(archive, purged, stored))
            archive.rows("UPDATE totals SET scrubbed_for = ?", (latest,))
    if archive.value("SELECT has_remnants FROM totals") and archive.writers.acquire(0):
        try:
            # Erasing needs disk space for a second copy. If it fails, the archive is still usable.
            with suppress(CarnetError):
                writing.erase_remnants(archive)
        finally:
            archive.writers.release()


def is_scrubbed(store: Store) -> bool:
    """Whether the open archive has nothing left to erase, which a hook cannot wait for."""
    latest = _scrubbed_for(purged_words(store.home), fingerprints(store.home))
    sql = "SELECT scrubbed_for = ? AND NOT is_unscreened FROM totals"
    return bool(store.archive.value(sql, (latest,)))


def _scrubbed_for(purged: PurgedWords, stored: Known) -> str:
    return digest(json.dumps([purged.record, stored])) if purged.record or stored else ""


def archived_fingerprints(archive: Archive) -> tuple[bytes, list[Fingerprint]]:
    """The archive's salt, and the salted hashes of the secrets found in its conversations."""
    rows = archive.rows("SELECT conversation, anchor, length, digest FROM secrets")
    return archive.value("SELECT salt FROM totals"), [Fingerprint(*row) for row in rows]


def refuse_known_secrets(archive: Archive, texts: Iterable[str]) -> None:
    """Raise if a text has a secret seen in a conversation, of the kind that is secret anywhere."""
    salt, found = archived_fingerprints(archive)
    known = KnownSecrets(salt, (own for own in found if own.conversation == EVERYWHERE))
    if any(known.redacted(EVERYWHERE, text) != text for text in texts):
        said = "The text holds a value that a conversation showed to be a secret."
        raise CarnetError("secret", f"{said} {ADVICE}")


def redact_stored(archive: Archive, fresh: list[NewSecret]) -> None:
    """Redact newly found secrets from the archived passages, and save their salted hashes."""
    if not fresh:
        return
    known = KnownSecrets(
        archive.value("SELECT salt FROM totals"), (own.fingerprint for own in fresh)
    )
    conversations = {own.conversation for own in fresh}
    for value in {own.value for own in fresh if own.fingerprint.conversation == EVERYWHERE}:
        conversations.update(_conversations_that_may_have(archive, value))
    changed: Rewritten = []
    for n in conversations:
        passages = reading.where(archive, "conversation = ? ORDER BY position", (n,))
        changed += _changed(passages, partial(_redacted, known, n))
    writing.rewrite(archive, changed)
    _keep_fingerprints(archive, fresh)


def _redacted(known: KnownSecrets, conversation: int, _: StoredPassage, text: str) -> str:
    return known.redacted(conversation, text)


def _keep_fingerprints(archive: Archive, fresh: list[NewSecret]) -> None:
    with archive.transaction():
        sql = "INSERT OR IGNORE INTO secrets VALUES (?, ?, ?, ?)"
        archive.for_each(sql, (own.fingerprint for own in fresh))


def _conversations_that_may_have(archive: Archive, value: str) -> Iterable[int]:
    """The conversations that may contain a value, by keyword index, since a scan is slow."""
    longest = max(re.findall(r"[^\W_]+", value), key=len, default="")
    sql = (
        "SELECT DISTINCT conversation FROM words CROSS JOIN passages ON n = words.rowid"
        " WHERE words MATCH ?"
    )
    return [n for term in terms(longest)[:1] for (n,) in archive.rows(sql, (f'"{term}"',))]


def _without_purged_and_stored_secrets(
    archive: Archive, purged: PurgedWords, stored: Known
) -> Rewritten:
    def erased(passage: StoredPassage, text: str) -> str:
        text = Redactor(stored).redacted(text) if known_secrets(text, stored) else text
        return "" if purged.is_source(passage.file, passage.cited_at) else purged.erased(text)

    talks = reading.conversations(archive, ArchiveFilter())
    return [
        own
        for conversation in talks
        for own in _changed(reading.passages_of(archive, conversation), erased)
    ]


def _changed(
    passages: list[StoredPassage], change: Callable[[StoredPassage, str], str]
) -> Rewritten:
    """Apply `change` to each turn's text, and return (passages, new text) for the turns it alters.

    It is given whole turns, since a secret can span two passages.
    """
    changed = []
    for turn in reading.by_turn(passages):
        text = "".join(passage.text for passage in turn)
        if (new := change(turn[0], text)) != text:
            changed.append((turn, new))
    return changed


def _screen_version_1(caller: Caller) -> None:
    """Upgrade a version 1 archive, by removing `<private>` text and secrets that it missed.

    Also record which folders each conversation worked in or mentioned.
    """
    archive = caller.store.archive
    if not archive.value("SELECT is_unscreened FROM totals"):
        return
    places, known = reading.places(archive), KnownSecrets(*archived_fingerprints(archive))
    for place in places.values():
        if (now := place_at(caller, place.folder)).project == place.project:
            writing.number_of_place(archive, place._replace(root=now.root))
    talks, tracker = reading.conversations(archive, ArchiveFilter()), FolderTracker(caller)
    for conversation in talks:
        turns = reading.whole_turns(reading.passages_of(archive, conversation))
        _retrace(archive, tracker, conversation.n, turns, places)
        for turn in turns:
            known.learn(conversation.n, turn.text)
    changed: Rewritten = []
    for conversation in talks:
        changed += _changed(
            reading.passages_of(archive, conversation), partial(_screened, known, conversation.n)
        )
    writing.rewrite(archive, changed)
    _keep_fingerprints(archive, known.fresh)
    archive.rows("UPDATE totals SET is_unscreened = 0")


def _screened(known: KnownSecrets, conversation: int, _: StoredPassage, text: str) -> str:
    # Clipping the middle of a long message may have removed an opening `<private>` tag.
    text = _CLIPPED_PRIVATE.sub("", without_private(text))
    return Redactor().redacted(known.redacted(conversation, text))


def _retrace(
    archive: Archive,
    tracker: FolderTracker,
    n: int,
    turns: list[StoredPassage],
    places: dict[int, reading.Place],
) -> None:
    with archive.transaction():
        for passage in turns:
            here = places[passage.place]
            step = tracker.step(
                Turn(passage.kind, passage.text, "", "", session=passage.conversation), here
            )
            visited = [writing.number_of_place(archive, place) for place in step.visited]
            writing.note_visits(archive, ((n, place) for place in visited))
            if step.replaces:
                old, new = (
                    writing.number_of_place(archive, p) for p in (step.replaces, step.place)
                )
                writing.move(archive, n, old, new)
