"""Redacting turns and cutting them into passages, in this process or in a worker process."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast

from carnet.conversations.known_secrets import Fingerprint, KnownSecrets, NewSecret
from carnet.conversations.purged_words import PurgedWords
from carnet.text.secrets.known import Known
from carnet.text.secrets.redaction import Redactor
from carnet.text.sections import cut_into_passages
from carnet.text.terms import spaced_terms


class RawBatch(NamedTuple):
    turns: list[tuple[int, str]]
    """Each turn's conversation number and text."""
    evidence: list[tuple[int, str, bool]]
    """Text that is only searched for secrets, as (conversation, text, is_credentials)."""
    salt: bytes
    fingerprints: list[Fingerprint]
    stored: Known
    """The fingerprints of the values in the secret store."""
    purged: dict[str, Any]


class RedactedBatch(NamedTuple):
    passages: list[list[tuple[str, str]]]
    """For each turn, its passages as (text, search terms) pairs."""
    secrets: int
    fresh: list[NewSecret]


def prepare(batch: RawBatch, pause: Callable[[], None] = lambda: None) -> RedactedBatch:
    known, purged = KnownSecrets(batch.salt, batch.fingerprints), PurgedWords(batch.purged)
    for conversation, text, is_credentials in batch.evidence:
        pause()
        known.learn(conversation, _storable(text), is_credentials=is_credentials)
    screened, secrets = [], 0
    for conversation, text in batch.turns:
        pause()
        redactor = Redactor(batch.stored)
        screened.append((conversation, text := _storable(text), redactor.redacted(text)))
        if redactor.count:
            secrets += redactor.count
            known.learn(conversation, text)
    turns = []
    for conversation, text, clean in screened:
        pause()
        # Redact known values first, since a rule may match only part of a value.
        if (without_known := known.redacted(conversation, text)) != text:
            clean = Redactor(batch.stored).redacted(without_known)
        parts = cut_into_passages(purged.erased(clean))
        turns.append([(part, spaced_terms(part)) for part in parts if part])
    return RedactedBatch(turns, secrets, known.fresh)


class WorkerProcess:
    """A subprocess that redacts and splits one batch of turns at a time, until its input closes."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            if (os.cpu_count() or 1) > 1:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )

    def begin(self, batch: RawBatch) -> Callable[[], RedactedBatch]:
        """Send a batch of turns to the worker, and return a function that waits for the result.

        If there is no worker or it fails, that function prepares the batch in this process.
        """
        process = self._process
        with suppress(OSError):
            if process and process.stdin:
                pickle.dump(batch, process.stdin)
                process.stdin.flush()

        def result() -> RedactedBatch:
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                if process and process.stdout:
                    return cast(RedactedBatch, pickle.load(process.stdout))
            return prepare(batch)

        return result

    def close(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()


def _storable(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\0", "")
    return text if text.isascii() else text.encode(errors="replace").decode()


def serve() -> None:
    with suppress(EOFError):
        while True:
            pickle.dump(prepare(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
