"""`all_bytes` is how the tests know that a text was erased, so it must find one wherever it is."""

import os

import pytest

from helpers import all_bytes, git, make_repository, write

LINES = "".join(f"Line {n} of a note that is long enough to be compressed.\n" for n in range(200))


@pytest.fixture
def history(tmp_path):
    """A repository that has the word "walrus" only in an earlier version of a file."""
    repository = make_repository(tmp_path / "stored/repository")
    for text in (f"{LINES}The walrus is a secret.\n", f"{LINES}Nothing is left to see here now.\n"):
        write(repository / "note.md", text)
        git(repository, "add", "note.md")
        git(repository, "commit", "-qm", "Change the note")
    return repository


def is_found_only_by_unpacking(repository):
    files = [path for path in repository.rglob("*") if path.is_file()]
    is_in_plain_sight = any(b"The walrus is" in path.read_bytes() for path in files)
    return not is_in_plain_sight and b"The walrus is" in all_bytes(repository.parent)


def test_text_is_found_in_a_loose_object(history):
    assert not list(history.glob(".git/objects/pack/*"))
    assert is_found_only_by_unpacking(history)


def test_text_is_found_in_a_pack(history):
    git(history, "repack", "-adq")
    assert not list(history.glob(".git/objects/??/*"))
    assert is_found_only_by_unpacking(history)


def test_text_is_found_in_an_unfinished_pack_of_a_half_deleted_repository(history):
    git(history, "repack", "-adq")
    [pack] = history.glob(".git/objects/pack/*.pack")
    write(history / "objects/incoming/pack/tmp_pack_a1B2c3", pack.read_bytes()[:-10])
    os.rename(history / ".git", history.parents[1] / "elsewhere")
    assert is_found_only_by_unpacking(history)


def test_text_is_not_found_once_git_has_pruned_it(history):
    git(history, "reset", "-q", "--hard", "HEAD~2")
    assert is_found_only_by_unpacking(history)
    git(history, "reflog", "expire", "--expire=now", "--all")
    git(history, "gc", "-q", "--prune=now")
    assert b"walrus" not in all_bytes(history)


@pytest.mark.skipif(os.name == "nt", reason="The failing tar is a shell script")
def test_a_folder_that_tar_cannot_read_does_not_pass_for_empty(tmp_path, monkeypatch):
    write(tmp_path / "bin/tar", "#!/bin/sh\necho 'Cannot open' >&2\nexit 2\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(AssertionError, match="Cannot open"):
        all_bytes(tmp_path)
