"""Storing secrets, and choosing the ones that a call to a capability uses.

A secret is kept in the system's keyring, or in a file encrypted with `CARNET_SECRETS_KEY`. One that
is too long for a keyring is encrypted in that file too, with a key of its own in the keyring. So a
change is always one write, and no crash can leave half of it.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from carnet.broker.approvals import CapabilityFile
from carnet.broker.keyring_access import use_keyring
from carnet.errors import CarnetError
from carnet.model.capability import NAME, SECRET_NAME, Upstream
from carnet.store.config import Home
from carnet.store.locks import Lock
from carnet.store.programs import Lease
from carnet.store.screening import is_fingerprinted, keep_fingerprints
from carnet.system.environment import variables
from carnet.text.plain import digest
from carnet.text.secrets import find_secret

DEFAULT_CONNECTION = "default"
MAX_CHARS = 8192

_FILE = "secrets.json"
_KEYRING, _ENCRYPTED = "keyring", "file"
# Windows' Credential Manager takes 2,560 bytes of UTF-16.
_KEYRING_BYTES = 2560


class SecretStore:
    """The secrets of one Carnet home. A file lists their names, so listing them needs no key."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._service = f"carnet:{home.root}"

    def places(self) -> dict[tuple[str, str], str]:
        """Where each secret is stored ("keyring" or "file"), by its name and connection."""
        entries = self._home.read_state(_FILE).get("entries", {})
        return {
            (GrantName(name) if "#" in name else name, account): _ENCRYPTED if sealed else _KEYRING
            for label, sealed in sorted(entries.items())
            for name, _, account in [label.partition("@")]
        }

    def get(self, name: str, connection: str) -> str | None:
        label = _label(name, connection)
        value = self._read(label)
        # A missing fingerprint (the salted hash that keeps the secret out of memories) can be made
        # only while the value is readable. Failing to add it must not fail the call.
        with suppress(OSError, CarnetError):
            if value and not is_fingerprinted(self._home, label, value):
                with self._lock().held():
                    keep_fingerprints(self._home, label, self._read(label))
        return value

    def set(self, name: str, connection: str, value: str) -> None:
        if not (
            isinstance(name, GrantName) or (0 < len(value) <= MAX_CHARS and value.isprintable())
        ):
            raise CarnetError("invalid", f"A secret is one line of up to {MAX_CHARS:,} characters.")
        label = _label(name, connection)
        with self._changing() as state:
            entries = state.setdefault("entries", {})
            salt = state.setdefault("salt", os.urandom(16).hex())
            if variables().get("CARNET_SECRETS_KEY"):
                # Check the passphrase, so that a typo cannot leave secrets under two different
                # ones.
                for other, sealed in entries.items():
                    if sealed and other != label:
                        _unseal(salt, other, sealed)
                entries[label] = _encrypt(_key(salt, _passphrase()), label, value)
                state.get("long", {}).pop(label, None)
            elif label in state.get("long", {}) or len(value.encode("utf-16-le")) > _KEYRING_BYTES:
                self._set_long(state, label, value)
            else:
                use_keyring("set_password", self._service, label, value)
                entries[label] = None
            keep_fingerprints(self._home, label, value)

    def remove(self, name: str, connection: str) -> None:
        label = _label(name, connection)
        with self._changing() as state:
            if label not in state.get("entries", {}):
                raise CarnetError("not_found", "There is no such secret. See `carnet secret list`.")
            if not state["entries"].pop(label):
                self._delete_from_keyring(label, _key_label(label))
            state.get("long", {}).pop(label, None)
            keep_fingerprints(self._home, label, None)

    def grants(self, like: "GrantName") -> list[tuple["GrantName", str]]:
        """List the (name, connection) of all OAuth tokens stored for the capability of `like`.

        This includes tokens issued for another URL than the capability's current one.
        """
        kept = ((n, account) for n, account in self.places() if isinstance(n, GrantName))
        return [(name, account) for name, account in kept if name.owner == like.owner]

    def _read(self, label: str) -> str | None:
        state = self._home.read_state(_FILE)
        if label not in state.get("entries", {}):
            return None
        if sealed := state["entries"][label]:
            return _unseal(state["salt"], label, sealed)
        if label not in state.get("long", {}):
            if value := use_keyring("get_password", self._service, label):
                return value
            # Another process may just have replaced it with a long value.
            state = self._home.read_state(_FILE)
        sealed = state.get("long", {}).get(label)
        key = sealed and use_keyring("get_password", self._service, _key_label(label))
        return _decrypt(bytes.fromhex(key), label, sealed) if key else None

    def _set_long(self, state: dict[str, Any], label: str, value: str) -> None:
        if not (key := use_keyring("get_password", self._service, _key_label(label))):
            use_keyring(
                "set_password", self._service, _key_label(label), key := os.urandom(32).hex()
            )
        was_long = label in state.setdefault("long", {})
        state["entries"][label] = None
        state["long"][label] = _encrypt(bytes.fromhex(key), label, value)
        if not was_long:
            # The old value may go only once the new one is on the disk.
            self._save(state)
            self._delete_from_keyring(label)

    def _delete_from_keyring(self, *labels: str) -> None:
        for label in labels:
            if use_keyring("get_password", self._service, label):
                use_keyring("delete_password", self._service, label)

    def _save(self, state: dict[str, Any]) -> None:
        self._home.save_state(_FILE, json.dumps(state, indent=1))

    def _lock(self) -> Lock:
        """The lock on the secrets file, needed because OAuth tokens refresh with no store open."""
        return Lock(self._home.state / "secrets.lock")

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Any]]:
        self._home.create()
        with self._lock().held():
            state = self._home.read_state(_FILE)
            yield state
            self._save(state)


class GrantName(str):
    """The name under which a capability's OAuth tokens are kept in the secret store.

    It is a type of its own, so that no string from a user or a file can name the tokens.
    """

    @classmethod
    def of(cls, owner: str, binding: str) -> "GrantName":
        return cls(f"{digest(owner)[:16]}#{digest(binding)[:16]}")

    @property
    def owner(self) -> str:
        return self.partition("#")[0]


def _label(name: str, connection: str) -> str:
    is_name = isinstance(name, GrantName) or (
        re.fullmatch(SECRET_NAME, name) and not find_secret(name)
    )
    if not (is_name and re.fullmatch(NAME, connection)):
        raise CarnetError(
            "invalid",
            "The name of a secret or a connection is letters, digits, - and _, as in "
            "TRACKER_TOKEN. The value goes on standard input, never in an argument.",
        )
    return f"{name}@{connection.lower()}"


def _key_label(label: str) -> str:
    """The name in the keyring of the key that a long secret is encrypted with."""
    return f"{label}:key"


def _encrypt(key: bytes, label: str, value: str) -> str:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(12)
    # The label is authenticated, so that one secret cannot be passed off as another.
    sealed = AESGCM(key).encrypt(nonce, value.encode(), label.encode())
    return base64.b64encode(nonce + sealed).decode()


def _decrypt(key: bytes, label: str, sealed: str) -> str | None:
    """Decrypt a secret, or return None if it was not encrypted with this key."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        data = base64.b64decode(sealed)
        return AESGCM(key).decrypt(data[:12], data[12:], label.encode()).decode()
    except (InvalidTag, ValueError):
        return None


def _unseal(salt: str, label: str, sealed: str) -> str:
    """Decrypt a secret with the user's passphrase."""
    if (value := _decrypt(_key(salt, _passphrase()), label, sealed)) is None:
        raise CarnetError(
            "secrets_locked", "CARNET_SECRETS_KEY is not the passphrase of the stored secrets."
        )
    return value


def _passphrase() -> str:
    if not (passphrase := variables().get("CARNET_SECRETS_KEY")):
        raise CarnetError("secrets_locked", "Set CARNET_SECRETS_KEY to open the stored secrets.")
    return passphrase


@lru_cache(maxsize=1024)
def _key(salt: str, passphrase: str) -> bytes:
    """Derive the encryption key. This is slow on purpose, so each process caches the result."""
    secret, cost = os.fsencode(passphrase), {"n": 2**15, "r": 8, "p": 3, "maxmem": 2**26}
    return hashlib.scrypt(secret, salt=salt.encode(), dklen=32, **cost)


@dataclass(frozen=True)
class Credentials:
    """The names of a capability's secrets and OAuth tokens, with methods to read their values.

    Reading needs no open store.
    """

    home: Home
    name: str
    """The capability's name."""
    secrets: tuple[str, ...]
    grant: GrantName | None = None

    @classmethod
    def of(cls, home: Home, found: CapabilityFile | Upstream) -> "Credentials":
        if isinstance(found, Upstream):
            names = _unique(found.target.secrets.values())
            return cls(home, found.name, names, grant_name(found) if found.uses_oauth else None)
        if found.program:
            return cls(home, found.name, _unique(found.program.secrets.values()))
        auth = found.capability.auth
        if auth and auth.oauth:
            return cls(home, found.name, (), grant_name(found))
        return cls(home, found.name, (auth.secret,) if auth else ())

    @property
    def _names(self) -> list[str]:
        return [*self.secrets, *filter(None, [self.grant])]

    def connections(self) -> list[str]:
        """The connections (accounts) that have every secret and token the capability needs."""
        places = SecretStore(self.home).places() if self._names else {}
        accounts = _unique(account for name, account in places if name in self._names)
        return [own for own in accounts if all((name, own) in places for name in self._names)]

    def setup_command(self) -> str | None:
        """The `carnet` subcommand that supplies a missing credential, or None if all are set."""
        if not self._names or self.connections():
            return None
        places = SecretStore(self.home).places()
        name = next(name for name in self._names if (name, DEFAULT_CONNECTION) not in places)
        return self.command_for(name, DEFAULT_CONNECTION)

    def choose_connection(self, connection: str | None) -> str:
        """Choose a call's connection (account): the one named, the only one, or the default."""
        accounts = self.connections()
        if not connection and len(accounts) > 1 and DEFAULT_CONNECTION not in accounts:
            raise CarnetError("ambiguous", f"Name one of its connections: {', '.join(accounts)}.")
        if connection and not self._names and connection.lower() != DEFAULT_CONNECTION:
            raise CarnetError("not_found", "It uses no secret, so it has no connections.")
        if connection and accounts and connection.lower() not in accounts:
            listed = ", ".join(accounts)
            raise CarnetError("not_found", f"It has no such connection. It has: {listed}.")
        return (connection or "").lower() or (
            accounts[0] if len(accounts) == 1 else DEFAULT_CONNECTION
        )

    def value(self, name: str, connection: str) -> str:
        if not (value := SecretStore(self.home).get(name, connection)):
            remedy = self.home.remedy(self.command_for(name, connection))
            raise CarnetError("needs_secret", f"Ask the user to {remedy}.")
        return value

    def values(self, connection: str) -> dict[str, str]:
        return {name: self.value(name, connection) for name in self.secrets}

    def lease(self, capability: str, connection: str) -> Lease:
        return Lease(self.home, capability, self._names, connection)

    def command_for(self, name: str, connection: str) -> str:
        """The `carnet` subcommand that stores a secret, or signs in with OAuth, for one account."""
        flag = "" if connection == DEFAULT_CONNECTION else f" --connection {connection}"
        return (f"connect {self.name}" if name == self.grant else f"secret set {name}") + flag


def grant_name(found: CapabilityFile | Upstream) -> GrantName:
    """The name under which a capability's OAuth tokens are stored.

    It depends on where the tokens are sent, so editing the capability cannot redirect them.
    """
    if isinstance(found, Upstream):
        return GrantName.of(found.name, found.target.url)
    auth = found.capability.auth
    issued_by = f"{auth.oauth.token_url} {auth.oauth.client_id}" if auth and auth.oauth else ""
    return GrantName.of(found.key, f"{found.capability.origin} {issued_by}")


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
