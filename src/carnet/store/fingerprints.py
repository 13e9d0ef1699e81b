"""The fingerprints of a home's stored secrets, which the broker writes and the screen reads."""

import json
from functools import lru_cache
from pathlib import Path

from carnet.errors import CarnetError
from carnet.store.config import Home
from carnet.text.secrets.known import Fingerprint, Known, fingerprint, is_hard_to_guess
from carnet.text.secrets.redaction import secret_values

_FILE = "secret-fingerprints.json"


def fingerprints(home: Home) -> Known:
    return [own for kept in _read(home).values() for own in kept]


def is_fingerprinted(home: Home, label: str, value: str) -> bool:
    """Whether `keep_fingerprints` would change nothing. This takes no slow hash."""
    kept, parts = _read(home).get(label, []), telling_parts(value)
    return len(kept) == len(parts) and all(map(Fingerprint.is_hinted, kept, parts))


def keep_fingerprints(home: Home, label: str, value: str | None) -> None:
    """Replace a secret's fingerprints, or with None remove them. Hold the secret store's lock."""
    kept = _read(home) | {label: [fingerprint(part) for part in telling_parts(value or "")]}
    home.save_state(_FILE, json.dumps({name: own for name, own in kept.items() if own}))


def telling_parts(value: str) -> list[str]:
    """Return the parts of a secret's value that are hard enough to guess to be fingerprinted.

    In a URL, a header or JSON only the credentials count. The rest is easy to guess, and would
    make a weak password seem strong.
    """
    value = value.strip()
    is_composite = "://" in value or any(sign in value for sign in ' ;"')
    parts = (is_composite and secret_values(value)) or [value]
    return [part for part in dict.fromkeys(parts) if is_hard_to_guess(part)]


def _read(home: Home) -> dict[str, list[Fingerprint]]:
    file = home.state / _FILE
    try:
        return _parsed(file, file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}


@lru_cache(maxsize=16)
def _parsed(file: Path, data: bytes) -> dict[str, list[Fingerprint]]:
    try:
        return {
            name: [Fingerprint(*own) for own in kept] for name, kept in json.loads(data).items()
        }
    except (ValueError, TypeError, AttributeError) as error:
        raise CarnetError("config", f"{file} is damaged. Delete it.") from error
