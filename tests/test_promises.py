"""What was released keeps working: the public surface, what users stored, and the manual."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import surface
from carnet.features.broker.secret_store import SecretStore
from carnet.storage.config import Home

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


@pytest.mark.parametrize(
    "page", ["README.md", "docs/staying-true.md", "docs/handoffs.md", "docs/undoing.md"]
)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_names_only_commands_flags_and_pages_that_exist(page):
    text, known = page.read_text(encoding="utf-8"), dict(surface.commands())
    for line in re.findall(r"(?:^(?:\$ )?|`)(carnet [a-z][^`\n#]*)", text, re.MULTILINE):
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
