"""No command accepts an option and ignores it."""

import json
import re
import shlex
from pathlib import Path

import click
import pytest

import reference
from carnet.cli import main
from carnet.cli.command import takes_project

pytestmark = pytest.mark.usefixtures("keywords_only")


@pytest.fixture
def run(capsys):
    def run(line, code=0):
        with pytest.raises(SystemExit) as ended:
            main([*shlex.split(line), "--json"])
        printed = capsys.readouterr().out
        assert ended.value.code == code, (line, printed)
        return json.loads(printed)

    return run


@pytest.fixture
def ids(run):
    places = {"shop": "--project shop", "blog": "--project blog", "global": "--scope global"}
    return {
        name: run(f"remember 'The {name} draft is old' --tag old --stale-after 2020-01-01 {place}")[
            "id"
        ]
        for name, place in places.items()
    }


def test_a_command_that_no_project_bears_on_refuses_one(run):
    refusing = 0
    for path, command in reference.commands():
        path = path.removeprefix("carnet ")
        if not (takes_project(path) or isinstance(command, click.Group)):
            needed = [p for p in command.params if isinstance(p, click.Argument) and p.required]
            words = [getattr(p.type, "choices", ["x"])[0] for p in needed]
            line = f"--project shop {path} {' '.join(words)}"
            assert "--project" in run(line, code=2)["error"]["message"], line
            refusing += 1
    assert refusing > 30


def test_forgetting_restoring_and_reviewing_keep_to_the_project_named(run, ids):
    assert [item["id"] for item in run("review --project shop")["items"]] == [ids["shop"]]
    assert run("forget --tag old --project shop --yes")["ids"] == [ids["shop"]]
    assert len(run("forget --tag old --yes")["ids"]) == 2
    assert run("restore --tag old --project blog --yes")["ids"] == [ids["blog"]]


@pytest.mark.parametrize(
    "command", ["forget", "forget --purge --yes", "confirm", "approve", "history", "edit --pin"]
)
def test_an_id_from_another_project_than_the_one_named_is_refused(run, ids, command):
    error = run(f"{command} {ids['blog']} --project shop", code=1)["error"]
    assert "belongs to the project blog" in error["message"]


def test_a_purge_by_tag_reaches_what_was_forgotten(run, ids):
    run(f"forget {ids['shop']}")
    assert set(run("forget --tag old --purge --dry-run")["ids"]) == set(ids.values())


@pytest.mark.parametrize(
    "line",
    [
        "list --all --limit 1",
        "project module api src --remove --project shop",
        "handoffs list --all-projects --project shop",
    ],
)
def test_options_that_cannot_both_hold_are_refused(run, line):
    assert run(line, code=2)["error"]["code"] == "usage"


def test_the_status_of_one_vault_leaves_out_the_others(run, remote):
    run(f"vault add team {remote}")
    assert [vault["name"] for vault in run("sync --status --vault team")["vaults"]] == ["team"]
    assert run("sync --status --vault other", code=1)["error"]["code"] == "not_found"


def test_a_repeat_takes_the_type_and_title_that_it_is_given(run):
    id = run("remember 'The port is 80'")["id"]
    again = run("remember 'The port is 80' --type convention --title Ports")
    assert (again["status"], again["type"]) == ("duplicate", "convention")
    run("remember 'The port is 80'")
    kept = run(f"browse {id}")["memory"]
    assert (kept["type"], kept["title"]) == ("convention", "Ports")


@pytest.mark.parametrize(
    "line",
    [
        "move {shop} {blog} --scope global",
        "confirm {shop} {blog}",
        "approve {shop} {blog}",
        "reject {shop} {blog}",
        "project forget --project shop --yes",
        "tidy --yes",
    ],
)
def test_a_dry_run_says_what_would_change_and_changes_nothing(run, ids, line):
    temporary = run("remember 'For today, use the old port' --project shop")
    file = Path(temporary["path"])
    file.write_text(re.sub("stale_after: .*", "stale_after: 2020-01-01", file.read_text()))
    before = run("list --all-projects")
    plan = run(f"{line.format(**ids)} --dry-run")
    assert plan.get("steps") or ids["shop"] in plan["ids"]
    assert run("list --all-projects") == before


def test_the_first_screen_has_every_command_under_a_task_and_cuts_nothing_off(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    screen = capsys.readouterr().out.partition("Everyday:\n")[2]
    names = re.findall(r"(?m)^  (\w+) ", screen)
    assert sorted(names) == [path[7:] for path, _ in reference.commands() if path.count(" ") == 1]
    assert (names[0], "..." in screen, "Other commands" in screen) == ("remember", False, False)
