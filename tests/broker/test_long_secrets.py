"""Secrets that are longer than Windows' Credential Manager takes."""

import itertools

import keyring
import pytest

from carnet.broker.secret_store import GrantName, SecretStore
from carnet.store.config import Home
from helpers import all_bytes

GRANT = GrantName.of("api", "https://api.example.com")
SHORT, LONG, LONGER = "s" * 1280, "long" * 400, "ü🔑" * 5000


class Crash(BaseException):
    pass


class CredentialManager(keyring.backend.KeyringBackend):
    priority = 0

    def __init__(self):
        self.kept, self.before_write = {}, lambda: None

    def get_password(self, service, name):
        return self.kept.get(name)

    def set_password(self, service, name, value):
        self.before_write()
        if len(value.encode("utf-16-le")) > 2560:
            raise OSError(1783, "The stub received bad data")
        self.kept[name] = value

    def delete_password(self, service, name):
        self.before_write()
        del self.kept[name]


@pytest.fixture
def manager(monkeypatch):
    monkeypatch.setattr(keyring.core, "_keyring_backend", own := CredentialManager())
    return own


@pytest.fixture
def secrets(home, manager):
    return SecretStore(Home(home))


def test_values_of_any_length_replace_each_other_and_leave_nothing(secrets, manager, home):
    for value in (SHORT, "🔑" * 641, LONG, LONGER, SHORT):
        secrets.set(GRANT, "default", value)
        assert (secrets.get(GRANT, "default"), len(manager.kept)) == (value, 1)
        assert value[:40].encode() not in all_bytes(home)
    assert list(secrets.places().values()) == ["keyring"]
    secrets.remove(GRANT, "default")
    assert (manager.kept, secrets.get(GRANT, "default")) == ({}, None)


def test_a_long_value_is_missing_without_the_keyring_s_key(secrets, manager):
    secrets.set(GRANT, "default", LONG)
    manager.kept.clear()
    assert secrets.get(GRANT, "default") is None
    secrets.set(GRANT, "default", LONGER)
    assert secrets.get(GRANT, "default") == LONGER


@pytest.mark.parametrize("old", [SHORT, LONG], ids=["short", "long"])
def test_a_crash_at_any_write_leaves_the_old_value_or_the_new(secrets, manager, monkeypatch, old):
    save, writes_left = Home.save_state, [-1]

    def count_down():
        writes_left[0] -= 1
        if writes_left[0] == 0:
            raise Crash

    manager.before_write = count_down
    monkeypatch.setattr(Home, "save_state", lambda *given: count_down() or save(*given))
    found = set()
    for fatal in itertools.count(1):
        secrets.set(GRANT, "default", old)
        writes_left[0] = fatal
        try:
            secrets.set(GRANT, "default", LONGER)
            has_crashed = False
        except Crash:
            has_crashed = True
        writes_left[0] = -1
        found.add(secrets.get(GRANT, "default"))
        secrets.remove(GRANT, "default")
        assert manager.kept == {}
        if not has_crashed:
            break
    assert found == {old, LONGER}
