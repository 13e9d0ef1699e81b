"""Real clients load what `publish` writes, and get each rule once. Use `make test-clients`."""

import json

import pytest
from scratch_machine import UNASKED, Machine, reading
from scripted_model import ScriptedModel

from helpers import CARNET, git, make_repository, write

GENERAL = "Sign each release with the heron key"
SCOPED = "Amounts are stored as integer cents"
PRIVATE = "What is in a file that a rule names"


@pytest.mark.parametrize(
    ("client", "form", "is_scoped"),
    [
        ("claude-code", "claude-code", True),
        ("claude-code", "codex", False),
        ("copilot", "copilot", True),
        ("copilot", "claude-code", True),
        ("codex", "codex", False),
        ("gemini", "gemini", False),
        ("opencode", "opencode", False),
    ],
)
def test_a_published_rule_arrives_once_and_from_its_file(tmp_path, client, form, is_scoped):
    project = make_repository(tmp_path / "project")
    write(project / "src/billing/ledger.py", "TOTAL = 0\n")
    write(project / "private.md", PRIVATE)
    git(project, "add", ".")
    git(project, "commit", "-qm", "Add the ledger")
    with ScriptedModel() as model:
        machine = Machine(tmp_path / "machine", client, model, project)
        machine.run(*CARNET, "setup", client, "--yes")
        general = f"{GENERAL} @private.md @../../private.md\n```\n@private.md\n```"
        machine.run(*CARNET, "remember", general, "--type", "convention")
        machine.run(*CARNET, "remember", SCOPED, "--path", "billing/", "--path", "*.{sql,csv}")
        machine.run(*CARNET, "publish", "--client", form)
        model.calls = [reading(client, machine.clone / "src/billing/ledger.py")]
        machine.ask("Have a look", *UNASKED.get(client, ()))
    first, last = map(json.dumps, model.requests)
    assert (first.count(GENERAL), first.count(SCOPED)) == (1, 0 if is_scoped else 1)
    assert (last.count(GENERAL), last.count(SCOPED)) == (1, 1)
    # A hook would put the memory's id in front.
    assert not any(f"] {text}" in last for text in (GENERAL, SCOPED))
    assert PRIVATE not in last
