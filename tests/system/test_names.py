"""Names that one system tells apart, or allows, and another does not."""

import subprocess
import sys

import pytest

from carnet.system import files
from helpers import git, refused, texts, write
from machines import converge

pytestmark = pytest.mark.usefixtures("keywords_only")

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
SPELLINGS = [("notes", "Notes"), (COMPOSED, DECOMPOSED)]


@pytest.fixture(params=SPELLINGS, ids=["case", "encoding"])
def same(request, tmp_path):
    """Two spellings that this disk takes for one name."""
    one, other = request.param
    write(tmp_path / "probe" / one, "")
    if not (tmp_path / "probe" / other).exists():
        pytest.skip("This disk tells them apart.")
    return one, other


def push(remote, changes):
    """As a machine would that tells all names apart. No file is written, so any system can."""
    lines = ["commit refs/heads/main", "committer <> 0 +0000", "data 0", "from refs/heads/main^0"]
    for path, text in changes.items():
        lines += [f"M 100644 inline {path}", f"data {len(text)}", text] if text else [f"D {path}"]
    command = ["git", "-C", remote, "-c", "core.ignoreCase=false", "fast-import", "--quiet"]
    subprocess.run(command, input="\n".join([*lines, ""]).encode(), check=True)


def notes_in(repository):
    names = git(repository, "ls-tree", "-rz", "--name-only", "main", "global").split("\0")
    return sorted(name for name in names if name and not name.endswith("/index.md"))


def committed_once(repository):
    names = git(repository, "ls-tree", "-rz", "--name-only", "main").split("\0")
    return len(set(map(files.fold_path, names))) == len(names)


@pytest.mark.parametrize(("one", "other"), SPELLINGS, ids=["case", "encoding"])
def test_files_that_some_disk_takes_for_one_both_arrive(machine, remote, one, other):
    desk = machine("desk", remote)
    push(remote, {f"global/{one}.md": "First note", f"global/{other}.md": "Second note"})
    desk.sync()
    assert sorted(texts(desk.list())) == ["First note", "Second note"]
    assert committed_once(remote)


def test_a_file_that_arrives_for_a_folder_spelled_otherwise_is_one_memory(machine, remote, same):
    one, other = same
    desk = machine("desk", remote)
    write(desk.vault / f"global/{one}/a.md", "First note")
    desk.sync()
    push(remote, {f"global/{other}/b.md": "Second note", f"global/{other}/a.md": "Third note"})
    desk.sync()
    desk.edit(desk.recall("second").results[0].id, "Second note, edited")
    converge(desk)
    assert sorted(texts(desk.list())) == ["First note", "Second note, edited", "Third note"]
    assert [name.split("/")[1] for name in notes_in(remote)] == [one] * 3
    assert committed_once(remote)


def test_a_file_that_is_renamed_to_another_spelling_is_one_memory(machine, same):
    one, other = same
    desk = machine("desk")
    saved = desk.remember("Herons nest", topic=one)
    (desk.vault / "global" / one).rename(desk.vault / "global/between")
    (desk.vault / "global/between").rename(desk.vault / "global" / other)
    assert [entry.id for entry in desk.list().memories] == [saved.id]
    desk.remember("Giraffes are tall", topic=one)
    assert sorted(texts(desk.list())) == ["Giraffes are tall", "Herons nest"]
    assert [name.split("/")[1] for name in notes_in(desk.vault)] == [other] * 2
    assert committed_once(desk.vault)
    assert "Giraffes" in (desk.vault / "global" / other / "index.md").read_text(encoding="utf-8")


def test_the_spelling_on_disk_is_found_whatever_the_encoding(tmp_path, monkeypatch):
    """No disk here need take the two for one: the answer to "is it there?" stands in for that."""
    write(tmp_path / DECOMPOSED / "Note.md", "")
    monkeypatch.setattr(files, "IGNORES_NAME_CASE", True)
    monkeypatch.setattr(files.os.path, "lexists", lambda _: True)
    assert files.disk_spelling(tmp_path, f"{COMPOSED}/note.md") == f"{DECOMPOSED}/Note.md"
    assert files.disk_spelling(tmp_path, f"{COMPOSED}/new/x.md") == f"{DECOMPOSED}/new/x.md"


@pytest.mark.skipif(sys.platform != "win32", reason="Only Windows forbids them.")
def test_names_that_windows_forbids_stay_in_git(machine, remote):
    desk = machine("desk", remote)
    forbidden = [f"global/{name}.md" for name in ("why?", "a:b", "aux", "dot./x")]
    push(remote, dict.fromkeys(forbidden, "Odd") | {"global/plain.md": "Plain"})
    skipped = desk.sync().vaults[0].skipped
    assert ["Windows" in each.reason for each in skipped] == [True] * 4
    write(desk.vault / "global/more.md", "More")
    desk.sync()
    assert sorted(texts(desk.list())) == ["More", "Plain"]
    assert set(forbidden) < set(notes_in(remote))


def test_windows_short_name_for_git_s_own_folder_is_refused(machine, remote):
    desk = machine("desk", remote)
    push(remote, {"git~1/x.md": "Odd"})
    with refused("remote", "hasDotgit"):
        desk.sync()
    assert not (desk.vault / ".git/x.md").exists()
