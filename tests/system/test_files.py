"""Files, where the systems differ."""

import os
import stat
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from carnet.projects.repository import stamp_of
from carnet.store.config import replace_file
from carnet.system import files
from helpers import git, texts, with_store, write

pytestmark = pytest.mark.usefixtures("keywords_only")
on_windows = pytest.mark.skipif(sys.platform != "win32", reason="Only Windows does that.")


@pytest.mark.parametrize("change", [lambda file: replace_file(file, b"new"), files.remove])
def test_a_file_is_replaced_or_removed_though_somebody_is_reading_it(tmp_path, change):
    file = write(tmp_path / "note.md", "old")
    closing = threading.Timer(0.2, file.open("rb").close)
    closing.start()
    change(file)
    closing.join()
    assert not file.exists() if change is files.remove else file.read_bytes() == b"new"


@on_windows
def test_a_file_that_stays_open_is_left_whole(tmp_path):
    file = write(tmp_path / "own/note.md", "old")
    with file.open("rb"), pytest.raises(PermissionError):
        replace_file(file, b"new")
    assert [(f.name, f.read_bytes()) for f in file.parent.iterdir()] == [("note.md", b"old")]


def test_a_folder_goes_with_its_read_only_files(tmp_path):
    write(tmp_path / "vault/.git/objects/ab/cd", "").chmod(stat.S_IREAD)
    files.remove_tree(tmp_path / "vault")
    assert not (tmp_path / "vault").exists()


def test_a_file_that_is_rewritten_in_place_has_changed(tmp_path):
    before = stamp_of(file := write(tmp_path / "HEAD", "one"))
    write(file, "one\ntwo")
    os.utime(file, (2e9, 2e9))
    while stamp_of(file) == before and sys.platform != "win32":
        file.touch()  # Until the next tick of the disk's clock.
    assert stamp_of(file) != before


def test_windows_time_of_creation_is_not_taken_for_a_change(monkeypatch):
    """Wine does not keep that time as Windows does."""
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    one, other = (SimpleNamespace(st_ctime_ns=1, st_mtime_ns=n, st_size=3) for n in (2, 3))
    assert files.change_stamp(one) != files.change_stamp(other)


@pytest.mark.skipif(sys.platform == "win32", reason="It has no fcntl.")
class TestMacDurability:
    @pytest.fixture
    def flushes(self, monkeypatch):
        """Each as whether it empties the drive's cache. Elsewhere, a stand-in takes that call."""
        import fcntl

        made, fsync = [], os.fsync
        full = fcntl.fcntl if sys.platform == "darwin" else lambda descriptor, _: fsync(descriptor)
        monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        monkeypatch.setattr(fcntl, "fcntl", lambda d, how: (full(d, how), made.append(how == 51)))
        monkeypatch.setattr(os, "fsync", lambda d: (fsync(d), made.append(False)))
        monkeypatch.setattr(files, "sys", SimpleNamespace(platform="darwin"))
        return made

    def test_the_cache_is_emptied_once_for_the_files_and_once_for_their_names(
        self, memory, flushes
    ):
        def save(store):
            store.vault("personal").create()
            flushes.clear()
            store.vault("personal").write({"a/one.md": "1", "a/two.md": "2", "gone.md": None})
            return list(flushes)

        assert with_store(memory, save) == [False, True, False, True]

    def test_a_disk_that_refuses_gets_a_plain_flush(self, flushes, tmp_path, monkeypatch):
        monkeypatch.setattr("fcntl.fcntl", lambda *_: os.fstat(-1))
        replace_file(tmp_path / "file", b"kept")
        assert flushes == [False]


def test_sqlite_and_git_are_told_to_reach_the_disk_itself(memory):
    def asked(store):
        method = store.vault("personal").git.text("config", "core.fsyncMethod")
        return store.database.value("PRAGMA fullfsync"), method

    memory.remember("Kept")
    assert with_store(memory, asked) == (1, "batch")


@pytest.mark.skipif(sys.platform == "win32", reason="It has no such limit.")
@pytest.mark.parametrize(
    ("wanted", "given", "limit"), [(50, 50, 99), (150, 150, 150), (900, 200, 200)]
)
def test_the_limit_on_open_files_is_raised_as_far_as_allowed(wanted, given, limit):
    script = (
        "from resource import *; from carnet.system.files import raise_open_file_limit\n"
        "setrlimit(RLIMIT_NOFILE, (99, 200))\n"
        f"print(raise_open_file_limit({wanted}), getrlimit(RLIMIT_NOFILE)[0])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == f"{given} {limit}\n"
    )


def test_a_path_of_over_260_characters_is_saved_and_found(open_memory, vault):
    topic = "/".join(letter * 60 for letter in "abcde")
    with open_memory() as memory:
        path = memory.remember("Herons nest by the lake", topic=topic).path
        allowed = ("config", "--default=false", "core.longpaths")
        said = with_store(memory, lambda store: store.vault("personal").git.text(*allowed))
        assert said == str(sys.platform == "win32").lower()
    with open_memory() as memory:
        memory.reindex(rebuild=True)
        assert texts(memory.recall("herons")) == ["Herons nest by the lake"]
    path = Path(path).relative_to(vault).as_posix()
    assert len(path) > 300
    if sys.platform == "win32" and "windows" not in git(vault, "version"):
        pytest.skip("Only Git for Windows can commit it: git's own source has no core.longpaths.")
    assert path in git(vault, "ls-tree", "-r", "--name-only", "HEAD")
