"""Real clients resume, load their own rules and are switched off. Run with `make test-clients`."""

import json

import pytest
from scratch_machine import PROGRAMS, UNASKED, Machine, name_in_carnet, program, reading, shell
from scripted_model import Own, ScriptedModel, carnet_tools

from helpers import CARNET, make_repository, write

STANDING, LATER = "Never push to main without asking", "Always run the linter first"
FILE_RULE = "Amounts are stored as integer cents"
FACT = "The nightly export fails with error LEDGER_E4471 when the disk is full"
QUESTION = "Why does the nightly export fail with LEDGER_E4471?"
RESUMING = {
    "claude-code": ["--continue", "-p"],
    "codex": ["exec", "--dangerously-bypass-hook-trust", "resume", "--last"],
    "opencode": ["run", "--continue"],
    "opencode-2": ["run", "--continue"],
    "gemini": ["--resume", "latest", "-p"],
    "copilot": ["--continue", "--allow-all-tools", "-p"],
}
CREATING = {
    "claude-code": ("Write", "file_path", "content"),
    "gemini": ("write_file", "file_path", "content"),
    "opencode": ("write", "filePath", "content"),
    "opencode-2": ("write", "path", "content"),
    "copilot": ("create", "path", "file_text"),
}
TRANSCRIPTS = {
    "claude-code": ".claude/projects",
    "codex": ".codex/sessions",
    "opencode": ".local/share/opencode/opencode.db",
    "gemini": ".gemini/tmp",
    "copilot": ".copilot/session-state",
}


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def machine(tmp_path, client, model):
    machine = Machine(tmp_path / "machine", client, model, make_repository(tmp_path / "project"))
    machine.environment["CARNET_EMBEDDING_MODEL"] = "none"
    machine.run(*CARNET, "setup", name_in_carnet(client), "--yes")
    machine.run(*CARNET, "remember", STANDING, "--pin")
    return machine


def counts(model, *texts):
    return [json.dumps(model.requests[-1]).count(text) for text in texts]


@pytest.mark.parametrize("client", PROGRAMS)
def test_a_resumed_session_has_everything_once(machine, client, model):
    machine.run(*CARNET, "remember", FACT)
    machine.run(*CARNET, "remember", FILE_RULE, "--path", "billing/**")
    read = reading(client, write(machine.clone / "billing/ledger.py", "TOTAL = 0\n"))
    model.calls = [read]
    machine.ask(QUESTION, *UNASKED.get(client, ()))
    assert counts(model, STANDING, FACT, FILE_RULE) == [1, 1, 1]

    machine.run(*CARNET, "remember", LATER, "--pin")
    model.calls = [read]
    try:
        machine.run(program(client), *UNASKED.get(client, ()), *RESUMING[client], QUESTION)
    finally:
        if client == "opencode-2":
            machine.run(program(client), "service", "stop")
    assert counts(model, "TOTAL = 0") != [0]
    assert counts(model, STANDING, LATER, FACT, FILE_RULE) == [1, 1, 1, 1]


@pytest.mark.parametrize("client", [*CREATING, "codex"])
def test_the_first_write_of_a_string_is_stopped_and_another_brings_its_rule(machine, client, model):
    ban, rule, file = "Never eval what a user typed", "Round half up", machine.clone / "new.py"
    machine.run(*CARNET, "remember", ban, "--contains", "eval(", "--stop")
    machine.run(*CARNET, "remember", rule, "--contains", "round(")
    text = "x = round(eval(y))"
    if client == "codex":
        patch = f"*** Begin Patch\n*** Add File: new.py\n+{text}\n*** End Patch"
        writing = shell(client, f"apply_patch <<'EOF'\n{patch}\nEOF")
    else:
        tool, path, content = CREATING[client]
        writing = Own(tool), {path: str(file), content: text}
    model.calls = [writing, writing]
    unasked = ["--allowedTools=Write"] if client == "claude-code" else UNASKED.get(client, ())
    machine.ask("Have a look", *unasked)
    sent = [json.dumps(request) for request in model.requests]
    assert [(ban in own, rule in own) for own in sent[-2:]] == [(True, False), (True, True)]
    assert text in file.read_text()


@pytest.mark.parametrize("client", CREATING)
def test_a_folder_s_rule_arrives_once_however_its_file_is_touched(machine, client, model):
    name = {"claude-code": "CLAUDE.md", "gemini": "GEMINI.md"}.get(client, "AGENTS.md")
    ways = ("read", "cat", "pipe", "create", "both", "nomatch")
    rules = [f"Keep the {way} folder tidy" for way in ways]
    for way, rule in zip(ways, rules, strict=True):
        write(machine.clone / way / name, f"- {rule}\n")
        write(machine.clone / way / "a.py", "TOTAL = 0\n")
    machine.run(*CARNET, "import", ".")
    tool, path, content = CREATING[client]
    model.calls = [
        reading(client, machine.clone / "read/a.py"),
        shell(client, "cat cat/a.py"),
        shell(client, "cat pipe/a.py | wc -l"),
        (Own(tool), {path: str(machine.clone / "create/b.py"), content: "TOTAL = 1\n"}),
        reading(client, machine.clone / "both/a.py"),
        shell(client, "wc -l both/a.py"),
        shell(client, "grep absent nomatch/a.py"),
    ]
    unasked = ["--allowedTools=Read,Bash,Write"] if client == "claude-code" else None
    machine.ask("Have a look", *unasked or UNASKED.get(client, ()))
    assert (machine.clone / "create/b.py").exists()
    assert dict(zip(ways, counts(model, *rules), strict=True)) == dict.fromkeys(ways, 1)


@pytest.mark.parametrize("client", PROGRAMS)
def test_a_run_that_is_switched_off_gets_nothing_and_is_not_archived(machine, client, model):
    def archived():
        machine.run(*CARNET, "conversations", "add", f"~/{TRANSCRIPTS[name_in_carnet(client)]}")
        listing = machine.run(*CARNET, "conversations", "list", "--json")
        return len(json.loads(listing)["conversations"])

    def is_connected():
        return f"{name_in_carnet(client)}: Connected" in machine.run(*CARNET, "doctor")

    assert not is_connected()
    machine.run(*CARNET, "remember", FILE_RULE, "--command", "mkdir marker", "--stop")
    machine.environment["CARNET_OFF"] = "1"
    model.calls = [shell(client, "mkdir marker")]
    machine.ask("Have a look", *UNASKED.get(client, ()))
    del machine.environment["CARNET_OFF"]
    assert not carnet_tools(model.requests[0])
    assert counts(model, STANDING, FILE_RULE) == [0, 0]
    assert not (machine.clone / "marker").exists()
    assert archived() == 0

    machine.ask("Have another look")
    assert carnet_tools(model.requests[-1])
    assert (counts(model, STANDING), archived(), is_connected()) == ([1], 1, True)
