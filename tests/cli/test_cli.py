import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import CARNET, write

pytestmark = pytest.mark.usefixtures("keywords_only")


def test_results_have_the_documented_fields(cli):
    saved = cli.json("remember", "-", "--type", "Convention", input="\ufeffUse tabs é\r\n".encode())
    assert saved.keys() >= {"status", "id", "path", "superseded", "related"}
    reply = cli.json("recall", "tabs", env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert (reply["status"], reply["omitted"]) == ("ok", 0)
    expected = {
        "id": saved["id"],
        "text": "Use tabs é",
        "title": "Use tabs é",
        "type": "convention",
        "scope": "global",
        "project": None,
        "module": None,
        "vault": "personal",
        "key": None,
        "by": "human:dev",
        "source": None,
        "path": saved["path"],
        "flags": [],
    }
    assert reply["results"][0].items() >= expected.items()


def test_exit_codes_and_errors(cli):
    assert cli.json("recall", "nothing")["status"] == "none"
    assert cli.json("forget", "zzz", code=1)["error"]["code"] == "not_found"
    assert cli.json("recall", "--limit", "many", "x", code=2)["error"]["code"] == "usage"
    failed = cli.run("remember", " ", code=1)
    assert (failed.stdout, failed.stderr) == ("", "Error: The text is empty. Give some words.\n")
    assert "Usage:" in cli.run("remember", code=2).stderr


def test_endless_input_is_refused():
    with open("/dev/zero", "rb") as endless:
        done = subprocess.run([*CARNET, "remember", "-"], stdin=endless, capture_output=True)
    assert done.returncode == 1
    assert b"65,536 bytes" in done.stderr


def test_a_broken_config_names_the_file(cli, home):
    write(home / "config.toml", "machine = 7")
    assert "config.toml needs quoted text for machine" in cli.run("list", code=1).stderr


def test_colour_only_in_a_terminal(cli):
    cli("remember", "Use tabs")
    assert "\x1b" not in cli("list")
    ours, theirs = pty.openpty()
    subprocess.run([*CARNET, "list"], stdout=theirs, env=os.environ | {"NO_COLOR": ""}, check=True)
    assert b"\x1b[36m" in os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)


def test_the_shell_completes_ids(cli):
    id = cli.json("remember", "Use tabs")["id"]
    assert "_CARNET_COMPLETE" in cli("completion", "zsh")
    typing = {"_CARNET_COMPLETE": "bash_complete", "COMP_WORDS": f"carnet forget {id[:2]}"}
    assert cli(env=typing | {"COMP_CWORD": 2}).strip() == f"plain,{id}"


def test_edit_opens_the_editor(cli, tmp_path):
    saved = cli.json("remember", "Use tabs")
    script = "import sys, pathlib; pathlib.Path(sys.argv[1]).write_text('Use spaces')"
    editor = f"{sys.executable} {write(tmp_path / 'editor.py', script)}"
    assert cli.json("edit", saved["id"], env={"VISUAL": editor})["status"] == "edited"
    assert Path(saved["path"]).read_text().endswith("---\nUse spaces\n")


def test_doctor_names_misspelt_settings(cli, vault):
    known = (
        'Machine = "a"\n[policy]\nsensitive = "review"\n[model]\ntimeout = 5\n'
        '[vaults.my-team]\nkind = "org"\nRead-Only = true\n'
    )
    write(vault.parent / "config.toml", known)
    assert "config.toml" not in cli("doctor")
    write(vault.parent / "config.toml", f'{known}readonly = true\n[embeding]\nmodel = "none"\n')
    assert "no effect: vaults.my-team.readonly, embeding.model." in cli("doctor")


def test_doctor_fails_on_a_broken_repository(cli, vault):
    cli("remember", "Use tabs")
    assert cli.json("doctor")["ok"]
    for file in vault.glob(".git/objects/??/*"):
        file.unlink()
    assert "failed  vault personal" in cli("doctor", code=1)


def test_a_sentence_may_begin_like_an_option(cli):
    cli("remember", "--no-verify is banned here", "--title", "- hooks -")
    [entry] = cli.json("recall", "-h what is banned?")["results"]
    assert (entry["text"], entry["title"]) == ("--no-verify is banned here", "- hooks -")


def test_the_bare_command_shows_its_help_once(cli):
    said = cli.run(code=2).stderr
    assert (said.count("Usage:"), "Error" in said) == (1, False)


def test_a_list_says_where_each_memory_is_and_doubts_a_misspelt_project(cli, open_memory):
    with open_memory(project="shop") as memory:
        memory.remember("Herons nest here")
        memory.remember("Storks fly south", scope="global")
    listed = cli.run("list", "--all-projects", "--project", "shpo")
    assert re.search(r"Scope: project shop\n.*Herons nest here", listed.stdout)
    assert open_memory().remember(listed.stdout).status == "duplicate"
    assert "no project is called shpo. Did you mean shop?" in listed.stderr
