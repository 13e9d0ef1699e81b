"""What was released keeps working: what users stored, and the manual."""

import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

import manual
import reference
from carnet.broker.secret_store import SecretStore
from carnet.store.config import Home
from helpers import all_bytes, git, texts, write

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_generated_pages_are_current(name):
    assert reference.PAGES[name]() == (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.usefixtures("keywords_only")
def test_a_home_of_format_1_opens_whole(open_memory, home, monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/format-1", home)
    memory = open_memory(project="shop")

    def having(state):
        return sorted((e.scope, e.vault, e.text) for e in memory.list(state=state).memories)

    assert having("current") == [
        ("global", "personal", "I prefer short answers"),
        ("module", "personal", "Amounts are whole cents"),
        ("project", "personal", "Dead end: Paging with OFFSET. Learned: It times out."),
        ("project", "personal", "Reporting runs on PostgreSQL"),
        ("project", "personal", "The desk builds with ninja"),
        ("project", "team", "Commits are squashed"),
    ]
    assert having("outdated") == [("project", "personal", "Reporting runs on MongoDB")]
    assert having("forgotten") == [("project", "personal", "The mascot is a heron")]
    assert having("draft") == [("project", "team", "Builds run nightly")]
    assert memory.recall("MongoDB").results[0].key == "reporting.database"
    assert memory.recall("cents").results[0].module == "Services/pay"
    assert memory.resume().packet["goal"] == "Make the export resumable"
    assert [(c.name, c.state) for c in memory.capabilities().capabilities] == [("tracker", "ready")]
    monkeypatch.setenv("CARNET_SECRETS_KEY", "fixture")
    assert SecretStore(Home(home)).get("TRACKER_TOKEN", "default") == "made up"
    assert memory.review().files == []


@pytest.mark.usefixtures("keywords_only")
def test_a_home_made_by_6fb023f_opens_whole(open_memory, home, repository, monkeypatch):
    """Unlike `format-1` it has its git history and its record for `undo`. Its cache is left out."""
    with tarfile.open(ROOT / "tests/fixtures/home-6fb023f.tgz") as archive:
        archive.extractall(home, filter="data")
    memory = open_memory(repository)

    assert sorted((e.scope, e.vault, e.text) for e in memory.list().memories) == [
        ("global", "personal", "I prefer short answers"),
        ("module", "personal", "Amounts are whole cents"),
        ("project", "personal", "Never force-push to main"),
        ("project", "personal", "Never use default exports"),
        ("project", "personal", "Reporting runs on PostgreSQL"),
        ("project", "personal", "Standups are at ten"),
        ("project", "personal", "The desk builds with ninja"),
        ("project", "team", "Commits are squashed"),
    ]
    assert texts(memory.list(state="outdated")) == ["Reporting runs on MongoDB"]
    assert texts(memory.list(state="forgotten")) == ["The mascot is a heron"]
    assert b"walrus" not in all_bytes(home)
    assert "whole cents" in memory.context(file="pay/charge.py").text
    assert "force-push" in memory.context(command="git push --force").text
    assert [(h.goal, h.state) for h in memory.handoffs().handoffs] == [
        ("Make the export resumable", "open"),
        ("Draft the export", "continued"),
    ]
    assert [(c.name, c.state) for c in memory.capabilities().capabilities] == [("tracker", "ready")]
    monkeypatch.setenv("CARNET_SECRETS_KEY", "fixture")
    assert SecretStore(Home(home)).get("TRACKER_TOKEN", "default") == "made up"
    assert memory.review().files == []
    for vault in (home / "vault", home / "vaults/team"):
        assert git(vault, "status", "--porcelain") == ""

    rules = write(repository / "AGENTS.md", "- Never use default exports\n")
    assert memory.import_path(rules).created == 0
    memory.undo()
    assert texts(memory.recall("standups")) == ["Standups are at nine"]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.parent != ROOT))
        for page in PAGES
        if manual.blocks(page)
    ],
)
def test_the_manual_s_examples_print_what_it_shows(page, tmp_path):
    manual.Reader(tmp_path, sys.executable).follow(page)


def test_an_example_that_prints_something_else_fails(tmp_path):
    page = write(
        tmp_path / "page.md", "```console\n$ carnet list\n[7k3m9x2qfa0d] fact: Tabs\n```\n"
    )
    with pytest.raises(AssertionError, match="but printed:\nNo memories were found"):
        manual.Reader(tmp_path, sys.executable).follow(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_names_only_commands_flags_and_pages_that_exist(page):
    text, known = page.read_text(encoding="utf-8"), dict(reference.commands())
    for line in re.findall(r"(?:^(?:\w*\$ )?|`)(carnet [a-z][^`\n#]*)", text, re.MULTILINE):
        words = line.split()
        command = known.get(" ".join(words[:3])) or known[" ".join(words[:2])]
        flags = {
            flag
            for parameter in command.params
            for flag in parameter.opts + parameter.secondary_opts
        }
        assert {word for word in words if re.fullmatch(r"--[\w-]+", word)} <= flags, line
    for target, heading in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).replace(" ", "-").lower() for t in titles]
