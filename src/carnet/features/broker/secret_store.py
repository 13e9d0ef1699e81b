"""Secrets live in the system's keyring, or in a file encrypted with `CARNET_SECRETS_KEY`."""

import base64
import hashlib
import json
import os
import re
from functools import lru_cache

from carnet.domain.capability import NAME, SECRET_NAME
from carnet.domain.secrets import find_secret
from carnet.errors import CarnetError
from carnet.features.broker.keyring_access import use_keyring
from carnet.storage.config import Home
from carnet.storage.environment import variables

DEFAULT_CONNECTION = "default"
MAX_CHARS = 8192

_FILE = "secrets.json"
_KEYRING, _ENCRYPTED = "keyring", "file"


class SecretStore:
    """One file says which secrets there are and where, so that listing them needs no key."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._service = f"carnet:{home.root}"

    def places(self) -> dict[tuple[str, str], str]:
        """Where each name and connection is kept."""
        entries = self._home.read_state(_FILE).get("entries", {})
        return {
            (label.partition("@")[0], label.partition("@")[2]): _ENCRYPTED if sealed else _KEYRING
            for label, sealed in sorted(entries.items())
        }

    def get(self, name: str, connection: str) -> str:
        label, state = _label(name, connection), self._home.read_state(_FILE)
        value = None
        if sealed := state.get("entries", {}).get(label):
            value = _unseal(state["salt"], label, sealed)
        elif label in state.get("entries", {}):
            value = use_keyring("get_password", self._service, label)
        if not value:
            flag = "" if connection == DEFAULT_CONNECTION else f" --connection {connection}"
            remedy = self._home.remedy(f"secret set {name}{flag}")
            raise CarnetError("needs_secret", f"Ask the user to {remedy}.")
        return value

    def set(self, name: str, connection: str, value: str) -> None:
        """Call it with the lock held."""
        if not 0 < len(value) <= MAX_CHARS or not value.isprintable():
            raise CarnetError("invalid", f"A secret is one line of up to {MAX_CHARS:,} characters.")
        label, state = _label(name, connection), self._home.read_state(_FILE)
        entries, salt = state.get("entries", {}), state.get("salt") or os.urandom(16).hex()
        if variables().get("CARNET_SECRETS_KEY"):
            # A mistyped passphrase must not leave a file that no single one opens.
            for other, sealed in entries.items():
                if sealed and other != label:
                    _unseal(salt, other, sealed)
            entries[label] = _seal(salt, label, value)
        else:
            use_keyring("set_password", self._service, label, value)
            entries[label] = None
        self._home.save_state(_FILE, json.dumps({"salt": salt, "entries": entries}, indent=1))

    def remove(self, name: str, connection: str) -> None:
        """Call it with the lock held."""
        label, state = _label(name, connection), self._home.read_state(_FILE)
        if label not in state.get("entries", {}):
            raise CarnetError("not_found", "There is no such secret. See `carnet secret list`.")
        if not state["entries"].pop(label) and use_keyring("get_password", self._service, label):
            use_keyring("delete_password", self._service, label)
        self._home.save_state(_FILE, json.dumps(state, indent=1))


def _label(name: str, connection: str) -> str:
    if not (re.fullmatch(SECRET_NAME, name) and re.fullmatch(NAME, connection)) or find_secret(
        name
    ):
        raise CarnetError(
            "invalid",
            "The name of a secret or a connection is letters, digits, - and _, as in "
            "TRACKER_TOKEN. The value goes on standard input, never in an argument.",
        )
    return f"{name}@{connection.lower()}"


def _seal(salt: str, label: str, value: str) -> str:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(12)
    # The label is authenticated, so that one secret cannot be passed off as another.
    sealed = AESGCM(_key(salt, _passphrase())).encrypt(nonce, value.encode(), label.encode())
    return base64.b64encode(nonce + sealed).decode()


def _unseal(salt: str, label: str, sealed: str) -> str:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        data = base64.b64decode(sealed)
        return (
            AESGCM(_key(salt, _passphrase())).decrypt(data[:12], data[12:], label.encode()).decode()
        )
    except (InvalidTag, ValueError):
        raise CarnetError(
            "secrets_locked", "CARNET_SECRETS_KEY is not the passphrase of the stored secrets."
        ) from None


def _passphrase() -> str:
    if not (passphrase := variables().get("CARNET_SECRETS_KEY")):
        raise CarnetError("secrets_locked", "Set CARNET_SECRETS_KEY to open the stored secrets.")
    return passphrase


@lru_cache(maxsize=1024)
def _key(salt: str, passphrase: str) -> bytes:
    """Slow on purpose, and so done once for a process."""
    secret, cost = os.fsencode(passphrase), {"n": 2**15, "r": 8, "p": 3, "maxmem": 2**26}
    return hashlib.scrypt(secret, salt=salt.encode(), dklen=32, **cost)
