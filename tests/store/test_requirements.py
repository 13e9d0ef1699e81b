import os
import shutil
import sqlite3

import pytest

from carnet.store.vault.git import require_git
from helpers import refused, write

pytestmark = pytest.mark.usefixtures("keywords_only")


def test_an_old_sqlite_is_named_before_anything_is_written(memory, vault, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with refused("storage", r"needs SQLite 3\.35 or newer.* has 3\.34\.1"):
        memory.remember("Too early")
    assert not vault.exists()


def test_an_sqlite_without_fts5_is_not_taken_for_a_damaged_index(memory, monkeypatch):
    def refuse_modules(action, *_):
        return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_CREATE_VTABLE else sqlite3.SQLITE_OK

    def connect(*arguments, real=sqlite3.connect, **options):
        connection = real(*arguments, **options)
        connection.set_authorizer(refuse_modules)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect)
    with refused("storage", "needs an SQLite with FTS5"):
        memory.recall("anything")


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ("2.32.0", "2.31.1"),
        ("2.100.0", "2.9.5"),
        ("3.0.0", "1.99.0"),
        ("2.39.3 (Apple Git-146)", "2.24.3 (Apple Git-128)"),
        ("2.45.1.windows.1", "2.30.0.windows.2"),
    ],
)
def test_an_old_git_is_named(new, old):
    require_git(f"git version {new}\n")
    with refused("git", rf"needs git 2\.32 or newer.* is {old.split()[0]}\."):
        require_git(f"git version {old}\n")


def test_an_old_git_stops_a_first_write_and_fails_the_doctor(cli, tmp_path):
    script = f"""#!/bin/sh
case "$*" in *--version) echo git version 2.31.1;; *) exec '{shutil.which("git")}' "$@";; esac"""
    write(tmp_path / "bin/git", script).chmod(0o700)
    old = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    assert "2.31.1" in cli.run("remember", "Too early", env=old, code=1).stderr
    cli("remember", "With a newer git")
    assert "With a newer git" in cli("recall", "newer git", env=old)
    assert "needs git 2.32" in cli("doctor", env=old, code=1)
