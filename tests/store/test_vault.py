"""The files are the truth: hand edits, git, crashes and a damaged cache."""

import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from carnet.store.config import Home
from helpers import fields_of, git, refused, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")

WRITER = """
import os, signal, sys
from carnet import Carnet
with Carnet() as memory:
    for n in range(20):
        memory.remember(f"Writer {sys.argv[1]} wrote note {n}")
        memory.remember(f"Everyone wrote note {n}")
    if sys.argv[1] == "doomed":
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_every_change_is_committed_with_ids_and_no_text(cli, vault):
    id = cli.json("remember", "The zebra password policy")["id"]
    cli("edit", id, "The okapi policy")
    cli("move", id, "--topic", "animals")
    cli("forget", id)
    assert git(vault, "status", "--porcelain") == ""
    assert git(vault, "log", "--format=%B") == "\n\n".join(
        f"{verb} {id} by human:dev\n\nMachine: {Home(vault.parent).config().machine}"
        for verb in ("Forget", "Move", "Update", "Creation")
    )
    log = (vault / "log.md").read_text()
    assert re.search(rf"^## \d{{4}}-\d\d-\d\d\n\n\* \*\*\w+\*\*: {id} by human:dev", log, re.M)
    assert "policy" not in log
    assert not (vault / "global" / "fact").exists()
    assert vault.parent.stat().st_mode & 0o777 == 0o700


def test_a_team_is_not_told_the_names_of_its_members_machines(team):
    team[0].remember("We ship on Mondays", vault="team")
    assert "Machine" not in git(team[0].home / "vaults/team", "log", "--format=%B")


def test_each_folder_has_a_catalog(memory, vault):
    saved = memory.remember("Use [brackets] <b>", type="fact")
    memory.close()
    assert fields_of(vault / "index.md") == {"okf_version": "0.2"}
    assert "* [fact](fact/)" in (vault / "global/index.md").read_text()
    line = rf"* [Use \[brackets\] \<b\>]({Path(saved.path).name}) - fact"
    assert line in (vault / "global/fact/index.md").read_text()


def test_the_user_s_git_settings_change_nothing(cli, vault, repository, tmp_path):
    hook = write(tmp_path / "hooks" / "reference-transaction", "#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    write(
        Path.home() / ".gitconfig",
        f"[commit]\ngpgsign = true\n[gpg]\nprogram = false\n[user]\nuseConfigOnly = true\n[core]\n"
        f"autocrlf = true\nhooksPath = {hook.parent}\nexcludesFile = {tmp_path}/ignore\n",
    )
    write(tmp_path / "ignore", "*.md\n")
    write(vault / ".gitignore", "*\n")
    write(vault / "global/crlf.md", "Saved on\r\nWindows\r\n")
    inherited = {"GIT_DIR": repository / ".git", "GIT_INDEX_FILE": repository / ".git/index"}
    saved = cli.json("remember", "A fact", env=inherited)
    assert saved["scope"] == "global"
    assert Path(saved["path"]).name in git(vault, "ls-tree", "-r", "HEAD")
    assert git(vault, "cat-file", "-s", "HEAD:global/crlf.md") == "19"
    assert git(repository, "rev-list", "--count", "--all") == "1"


@pytest.mark.parametrize(
    "content",
    [
        "Herons nest in spring",
        "\ufeff---\r\nType: Fact\r\n---\r\n\r\nHerons nest in spring\r\n",
        "\n\n---\ntype: fact\n---\nHerons nest in spring",
        "---\n---\nHerons nest in spring",
        '---\ndescription: "say "hi" twice"\ndate: 2026-13-45\n---\nHerons nest in spring',
    ],
)
def test_a_file_dropped_in_is_a_memory_and_is_never_rewritten(cli, vault, content):
    file = write(vault / "my notes" / "Héron (copy) #1?.MD", content)
    [entry] = cli.json("recall", "herons")["results"]
    assert (entry["text"], entry["type"], entry["scope"]) == (
        "Herons nest in spring",
        "fact",
        "global",
    )
    assert entry["date"] is None
    assert file.read_bytes() == content.encode()
    assert git(vault, "status", "--porcelain") == ""


def test_a_first_change_writes_the_id_and_keeps_the_rest(memory, vault):
    header = '# mine\ndescription: "say "hi" twice"\ncolour: [red,  blue] # two\n'
    file = write(vault / "global/note.md", f"---\n{header}---\nBody\n")
    [entry] = memory.list().memories
    assert "not valid YAML" in " ".join(check.detail for check in memory.doctor().checks)
    [moved] = memory.move(entry.id, topic="kept").paths
    assert Path(moved).read_text() == f'---\n{header}type: fact\nid: "{entry.id}"\n---\nBody\n'
    assert not file.exists()


def test_a_running_process_sees_outside_changes_at_once(memory, vault):
    saved = memory.remember("The mascot is a heron")
    for _ in range(2):
        assert memory.recall("heron").status == "ok"
    path = Path(saved.path)
    write(path.with_suffix(".swp"), path.read_text().replace("heron", "stork")).replace(path)
    assert texts(memory.recall("stork")) == ["The mascot is a stork"]
    write(vault / "new/deep/folder/note.md", "An ibis")
    assert texts(memory.recall("ibis")) == ["An ibis"]
    (vault / "global").rename(vault / "elsewhere")
    assert memory.recall("stork").results[0].id == saved.id
    shutil.rmtree(vault)
    assert memory.list().memories == []


def test_bad_files_are_reported_and_stop_nothing(memory, vault, tmp_path):
    bomb = "".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 9 if n else 'x'}]\n" for n in range(12))
    files = {
        "bomb.md": f"---\n{bomb}---\nText",
        "deep.md": f"---\na: {'[' * 100}{']' * 100}\n---\nText",
        "loop.md": "---\na: &a [*a]\n---\nText",
        "latin.md": "café".encode("latin-1"),
        "huge.md": "x" * 11 * 2**20,
        "projects/stray.md": "Text",
        "_reserved/ignored.md": "Text",
        "good.md": "Good",
    }
    for name, content in files.items():
        write(vault / name, content)
    (vault / "link.md").symlink_to(write(tmp_path / "outside" / "x.md", "Text"))
    (vault / "linked").symlink_to(tmp_path / "outside")
    os.mkfifo(vault / "pipe.md")
    assert texts(memory.list()) == ["Good"]
    reported = {Path(c.name).name for c in memory.doctor().checks if c.name.startswith(str(vault))}
    expected = {"bomb", "deep", "loop", "latin", "huge", "stray", "link"}
    assert reported == {f"{name}.md" for name in expected} | {"linked"}


def test_nothing_is_written_through_a_symbolic_link(memory, vault, tmp_path):
    (tmp_path / "outside").mkdir()
    vault.mkdir(parents=True)
    (vault / "global").symlink_to(tmp_path / "outside")
    with refused("invalid", "symbolic link"):
        memory.remember("A fact")
    assert list((tmp_path / "outside").iterdir()) == []


def test_a_person_s_own_index_page_is_left_alone(cli, vault):
    page = write(vault / "notes/index.md", "My own contents\n")
    write(vault / "notes/a.md", "A note")
    cli("list")
    assert page.read_text() == "My own contents\n"


def test_a_copied_file_is_kept_under_another_id(memory):
    saved = memory.remember("Original")
    copy = write(Path(saved.path).with_name("a.md"), Path(saved.path).read_text() + "Changed")
    ids = {entry.path: entry.id for entry in memory.list().memories}
    assert ids[saved.path] == saved.id != ids[str(copy)]


@pytest.mark.slow
def test_four_processes_lose_nothing_though_one_is_killed(cli, vault):
    names = ["a", "b", "c", "doomed"]
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name]) for name in names]
    assert [writer.wait() for writer in writers] == [0, 0, 0, -9]
    assert len(cli.json("list")["memories"]) == 4 * 20 + 20
    assert git(vault, "status", "--porcelain") == ""
    git(vault, "fsck")


def test_a_lock_left_by_a_killed_git_is_swept(cli, vault):
    cli("remember", "One")
    os.utime(write(vault / ".git/index.lock", ""), (0, 0))
    cli("remember", "Two")
    assert git(vault, "status", "--porcelain") == ""


def _overwrite(cache, start, length):
    for file in cache.glob("*.sqlite*"):
        with file.open("r+b") as damaged:
            damaged.seek(start)
            damaged.write(b"\xa5" * length)


@pytest.mark.parametrize(
    "damage",
    [
        shutil.rmtree,
        lambda cache: _overwrite(cache, 0, 100),
        lambda cache: _overwrite(cache, 8192, 200_000),
        lambda cache: [os.truncate(file, 5000) for file in cache.glob("*.sqlite")],
        lambda cache: [os.truncate(file, 0) for file in cache.glob("*.sqlite")],
        lambda cache: (shutil.rmtree(cache), cache.write_text("not a folder")),
    ],
)
def test_a_damaged_cache_loses_nothing(cli, home, damage):
    cli("remember", "Herons nest in spring")
    before = cli.json("list")
    damage(home / "cache")
    assert cli.json("remember", "Herons nest in spring")["status"] == "duplicate"
    assert cli.json("list") == before


def test_the_cache_can_be_deleted_under_a_running_process(memory, home):
    memory.remember("One heron")
    memory.list()
    shutil.rmtree(home / "cache")
    memory.remember("Two herons")
    assert sorted(texts(memory.recall("heron"))) == ["One heron", "Two herons"]


def test_a_disk_that_refuses_gives_a_clear_error(cli, vault):
    cli("remember", "Kept")

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    error = cli.json("remember", "word " * 12_000, code=1, preexec_fn=limit_files)["error"]
    assert error["code"] == "storage"
    assert "free space" in error["message"]
    assert [entry["text"] for entry in cli.json("list")["memories"]] == ["Kept"]
    assert git(vault, "status", "--porcelain") == ""


def test_a_newer_format_is_refused_untouched(cli, vault):
    cli("remember", "Kept")
    write(vault / "carnet.toml", "\ufeffformat = 2\r\n")
    head = git(vault, "rev-parse", "HEAD")
    for command in (["remember", "More"], ["recall", "kept"]):
        assert cli.json(*command, code=1)["error"]["code"] == "newer_format"
    assert git(vault, "rev-parse", "HEAD") == head
