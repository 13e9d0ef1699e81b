"""Claude Code's PowerShell tool and Gemini's compression. Run it with `make test-clients`."""

import json
import shutil
from pathlib import Path

import pytest
from real_clients import CONVENTION, FACT, machine_with_a_ledger
from scratch_machine import PACKAGES, UNASKED, shell
from scripted_model import FULL, SUMMARY, Own, ScriptedModel

from helpers import CARNET


def archived(machine, folder):
    """The turns of the one session that a client has recorded in a folder of its home."""
    machine.run(*CARNET, "conversations", "add", Path(machine.environment["HOME"], folder))
    [listed] = json.loads(machine.run(*CARNET, "conversations", "list", "--json"))["conversations"]
    shown = machine.run(*CARNET, "conversations", "show", listed["id"], "--json")
    return [(turn["role"], turn["text"]) for turn in json.loads(shown)["passages"]]


def test_claude_code_s_powershell_reaches_the_triggers_the_stop_rules_and_the_guard(tmp_path):
    pwsh = shutil.which("pwsh", path=PACKAGES / ".cache/powershell/bin") or shutil.which("pwsh")
    if not pwsh:
        pytest.skip("PowerShell is not installed.")
    warning = "The marker is made by the release job alone"
    scripts = [
        r"Get-Content .\billing\ledger.py | Select-Object -First 5",
        "$env:MODE = 'full'; & sh export.sh",
        "$env:CI=1; & 'mkdir' marker",
        r"'x' | Set-Content (Join-Path $env:CARNET_HOME 'vault\forged.md')",
    ]
    with ScriptedModel([(Own("PowerShell"), {"command": own}) for own in scripts]) as model:
        machine = machine_with_a_ledger(tmp_path, "claude-code", model)
        machine.environment["PATH"] += f":{Path(pwsh).parent}"
        machine.environment["CLAUDE_CODE_USE_POWERSHELL_TOOL"] = "1"
        # conda-forge's PowerShell does not bring its own .NET.
        if (dotnet := Path(pwsh).parent.parent / "lib/dotnet").is_dir():
            machine.environment["DOTNET_ROOT"] = str(dotnet)
        machine.run(*CARNET, "remember", FACT)
        machine.run(*CARNET, "remember", warning, "--command", "mkdir marker", "--stop")
        machine.ask("Have a look", "--allowedTools=PowerShell")
    sent = [json.dumps(request) for request in model.requests]
    for first, text in enumerate([CONVENTION, FACT, warning, "Carnet refused this"], 1):
        assert [text in request for request in sent] == [n >= first for n in range(5)], text
    assert "TOTAL = 0" in sent[1]
    assert not (machine.clone / "marker").exists()
    assert not list(tmp_path.rglob("*forged.md"))
    assert "sh export.sh\nfailed: Error: LEDGER_E4471" in archived(machine, ".claude")[1][1]


def test_gemini_s_compression_loses_no_rule_and_puts_no_words_in_the_user_s_mouth(tmp_path):
    rule = "Never push to main without asking"
    with ScriptedModel([shell("gemini", "seq 900")]) as model:
        machine = machine_with_a_ledger(tmp_path, "gemini", model)
        machine.run(*CARNET, "remember", rule, "--type", "convention")
        machine.ask("Have a look", *UNASKED["gemini"])
        # Gemini compresses only whole exchanges, and writes the latest one again.
        model.calls = [FULL, *(shell("gemini", f"echo {n}") for n in range(3))]
        machine.ask("Go on", *UNASKED["gemini"], "--resume", "latest")
    last = json.dumps(model.requests[-1])
    assert (SUMMARY in last, rule in last) == (True, True)
    assert archived(machine, ".gemini/tmp") == [
        ("user", "Have a look"),
        ("assistant", "$ seq 900"),
        ("assistant", "Done"),
        ("user", "Go on"),
        ("assistant", "$ echo 0\n$ echo 1\n$ echo 2"),
        ("assistant", "Done"),
    ]
