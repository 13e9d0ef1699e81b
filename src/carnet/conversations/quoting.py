"""Quoting from a transcript that is not in the archive."""

import os
import time
from collections.abc import Sequence

from carnet.clients.transcripts.files import read_file
from carnet.clients.transcripts.reading import Bookmark
from carnet.conversations.known_secrets import KnownSecrets
from carnet.model.results import Remark
from carnet.model.turns import Evidence
from carnet.store.config import Home
from carnet.store.screening import fingerprints
from carnet.text.secrets.redaction import Redactor

NOT_QUOTED = "(too long a session to quote from)"

_CONVERSATION = 1


def redacted_quotes(
    home: Home, transcript: str, quotes: Sequence[str], seconds: float
) -> list[str]:
    """The quotes, without any value that some part of the transcript shows to be secret.

    If the transcript cannot be searched in so many seconds, nothing is quoted.
    """
    known, deadline = KnownSecrets(os.urandom(16)), time.monotonic() + seconds
    for found in read_file(transcript, Bookmark(), evidence=True):
        if time.monotonic() > deadline:
            return [NOT_QUOTED] * len(quotes)
        if not isinstance(found, Remark):
            is_credentials = isinstance(found, Evidence) and found.is_credentials
            known.learn(_CONVERSATION, found.text, is_credentials=is_credentials)
    redactor = Redactor(fingerprints(home))
    return [redactor.redacted(known.redacted(_CONVERSATION, quote)) for quote in quotes]
