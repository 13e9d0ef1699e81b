"""`context --write` puts nothing personal into a file that git would commit."""

from pathlib import Path

import pytest

from helpers import git, write

pytestmark = pytest.mark.usefixtures("keywords_only")

SHARED = ["Never use floats for money", "Always run the linter"]
PERSONAL = [
    "short answers",
    "in French",
    "sign commits",
    "port 9000",
    "sandbox",
    "the export",
    "zip",
]


@pytest.fixture(autouse=True)
def memory(open_memory, repository, monkeypatch):
    monkeypatch.chdir(repository)
    memory = open_memory(repository)
    memory.remember(SHARED[0], type="convention")
    memory.import_path(write(repository / "GEMINI.md", f"- {SHARED[1]}\n"))
    git(repository, "add", "GEMINI.md")
    memory.remember("Give short answers", type="preference")
    memory.remember("Always answer me in French", type="convention")
    memory.remember("Always sign commits", type="convention", scope="global")
    memory.remember("Always serve on port 9000", type="convention", this_machine=True)
    memory.import_path(write(repository / "CLAUDE.local.md", "- Always test in the sandbox\n"))
    locked = [{"what": "Never zip it", "why": "", "locked": True}]
    memory.handoff({"goal": "Ship the export", "next_step": "Tag it", "decisions": locked})
    return memory


def held(file):
    return [text for text in SHARED + PERSONAL if text in file.read_text(encoding="utf-8")]


def test_a_block_that_has_personal_text_is_cleaned(cli, memory, repository):
    block = f"<!-- carnet:begin -->\n{memory.context().text}\n<!-- carnet:end -->\n"
    file = write(repository / "AGENTS.md", f"# Ours\n\n{block}")
    assert held(file) == SHARED + PERSONAL
    said = cli("context", "--write", "AGENTS.md", "--why")
    assert held(file) == SHARED
    assert "Git would commit this file" in said
    assert ": conventions" in said


def test_an_ignored_file_gets_everything_unless_it_is_tracked(cli, repository):
    write(repository / ".gitignore", "AGENTS.md\n")
    cli("context", "--write", "AGENTS.md")
    assert held(repository / "AGENTS.md") == SHARED + PERSONAL
    git(repository, "add", "-f", "AGENTS.md")
    cli("context", "--write", "AGENTS.md")
    assert held(repository / "AGENTS.md") == SHARED


def test_a_link_from_outside_counts_as_the_file_that_it_leads_to(cli, repository, tmp_path):
    (tmp_path / "link.md").symlink_to(write(repository / "AGENTS.md", ""))
    cli("context", "--write", tmp_path / "link.md")
    assert held(repository / "AGENTS.md") == SHARED


def test_it_writes_into_no_file_of_the_home(cli, memory, repository):
    file = Path(memory.remember("Atlantis applies", pin=True).path)
    before = file.read_bytes()
    cli("context", "--write", file, cwd=repository, code=1)
    assert file.read_bytes() == before
