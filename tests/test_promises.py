"""What was released keeps working: the public surface, what users stored, and the manual."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import surface
from carnet.broker.secret_store import SecretStore
from carnet.config import Home

ROOT = Path(__file__).parents[1]


def test_nothing_public_has_gone_or_come_unnoticed():
    assert surface.surface() == set(surface.PINNED.read_text().splitlines())


def test_the_command_reference_is_current():
    assert surface.reference() == surface.REFERENCE.read_text(encoding="utf-8")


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


@pytest.mark.parametrize("page", ["README.md", "docs/staying-true.md", "docs/handoffs.md"])
def test_the_manual_s_examples_run(cli, repository, monkeypatch, capsys, page):
    monkeypatch.chdir(repository)
    blocks = re.findall(r"```(console|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    for language, block in blocks:
        if language == "python":
            exec(block, {})
            assert capsys.readouterr().out.strip() in block
            continue
        for step in block.split("$ carnet ")[1:]:
            command, *shown = step.splitlines()
            said = cli(*shlex.split(command))
            assert said.strip()
            # Lines with an id or a date differ from run to run.
            assert all(line in said for line in shown if "[" not in line)
