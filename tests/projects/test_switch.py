"""Switching Carnet off, as people and agents' commands see it."""

import shutil

import pytest

from helpers import git, make_repository, refused, seen_as, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")

REASON = "Carnet is switched off for the project shop."


@pytest.fixture
def agent_in(open_memory):
    return lambda folder, **options: seen_as(open_memory(folder, **options), actor="codex/shell")


def test_an_agent_is_refused_in_every_clone_until_the_person_switches_it_on(
    cli, open_memory, agent_in, repository, tmp_path
):
    person, agent = open_memory(repository), agent_in(repository)
    person.remember("Use tabs")
    git(tmp_path, "clone", "-q", repository, "clone")
    assert cli.json("project", "off", cwd=repository)["off"] == REASON
    assert cli("project", cwd=tmp_path / "clone").startswith(REASON)
    elsewhere = [agent_in(tmp_path, project="shop"), agent_in(repository, project="another")]
    for each in (agent, agent_in(tmp_path / "clone"), *elsewhere):
        with refused("off", "project shop"):
            each.recall("tabs")
        with refused("off"):
            each.remember("Use spaces", scope="global")
    for on in (True, False):
        with refused("policy"):
            agent.switch_project(on=on)
    assert agent.project().off == REASON
    assert texts(person.list()) == ["Use tabs"]
    assert person.switch_project(on=True).off is None
    assert texts(agent.list()) == ["Use tabs"]


def test_a_repository_from_the_same_template_stays_on(open_memory, agent_in, repository, tmp_path):
    other = shutil.copytree(repository, tmp_path / "other")
    git(other, "remote", "set-url", "origin", "https://example.com/rival/shop")
    open_memory(repository).switch_project(on=False)
    assert agent_in(other).remember("Theirs").scope == "project"
    assert agent_in(tmp_path).remember("Global").scope == "global"


def test_a_new_repository_stays_off_as_it_grows_and_is_not_named_in_the_vault(
    open_memory, vault, tmp_path
):
    (folder := tmp_path / "confidential").mkdir()
    git(folder, "init", "-q")
    memory = open_memory(folder)
    memory.switch_project(on=False)
    git(folder, "commit", "-q", "--allow-empty", "-m", "First")
    git(folder, "remote", "add", "origin", "https://example.com/me/new")
    assert memory.project().off
    assert not list(vault.glob("projects/*"))
    open_memory(project="confidential").switch_project(on=True)
    assert memory.project().off is None


def test_doctor_lists_what_is_off(open_memory, repository, tmp_path, monkeypatch):
    def listed(folder):
        checks = open_memory(folder).doctor().checks
        return [(check.status, check.detail) for check in checks if check.name == "switched off"]

    other = make_repository(tmp_path / "other")
    assert listed(repository) == []
    open_memory(repository).switch_project(on=False)
    open_memory(repository).switch_project(on=False)
    [(status, detail)] = listed(repository)
    assert (status, listed(other)) == ("warning", [("ok", detail)])
    assert "`carnet project on --project shop`" in detail
    monkeypatch.setenv("CARNET_OFF", "1")
    assert "by CARNET_OFF" in listed(other)[0][1]


@pytest.mark.parametrize(
    ("value", "is_off"),
    [("1", True), ("True", True), ("0", False), ("", False), ("$CARNET_OFF", False)],
)
def test_a_variable_switches_it_off_for_one_run(agent_in, repository, monkeypatch, value, is_off):
    monkeypatch.setenv("CARNET_OFF", value)
    assert bool(agent_in(repository).project().off) == is_off


def test_nothing_is_switched_off_for_a_misspelt_name_or_outside_a_project(open_memory):
    with refused("not_found"):
        open_memory(project="shpo").switch_project(on=False)
    with refused("no_project"):
        open_memory().switch_project(on=False)


def test_a_damaged_switch_keeps_agents_out_and_doctor_names_it(
    open_memory, agent_in, repository, home
):
    open_memory(repository).switch_project(on=False)
    write(home / "state/off.json", '{"periods": [1]}')
    with refused("config", "off.json"):
        agent_in(repository).recall("tabs")
    assert not open_memory(repository).doctor().ok
