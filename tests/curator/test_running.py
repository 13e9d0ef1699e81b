"""`tidy --with`, and the daemon's runs."""

import shutil
import threading

import pytest

from carnet.curator import running
from carnet.model.results import render
from carnet.runtime.upkeep import curate_if_due
from endpoint import answering, configured_endpoint
from helpers import eventually, refused, texts, with_store, write

pytestmark = pytest.mark.usefixtures("keywords_only")


@pytest.fixture
def model(home, monkeypatch):
    with configured_endpoint(home, monkeypatch) as server:
        yield server


def retiring_scraps(work):
    scraps = (note for note in work["notes"] if "lunch" in note["text"])
    return {"retire": [{"id": note["id"], "why": "A scrap."} for note in scraps]}


@pytest.fixture
def notes(agent):
    """Two batches: the project's, and the global one."""
    agent.remember("Will continue after lunch.")
    agent.remember("Amounts are in cents.")
    agent.remember("Back from lunch.", scope="global")


def test_it_says_what_goes_to_whom_asks_and_spends_nothing_twice(cli, model, notes, person):
    model.replies = [answering(model, retiring_scraps)] * 2
    asked = cli.run("tidy", "--with", "model", code=1).stderr
    assert all(words in asked for words in ("127.0.0.1", "3 notes", "shop", "--yes"))
    assert not model.requests
    run = cli.json("tidy", "--with", "model", "--yes")
    assert (run["judged_notes"], len(run["changes"]), run["input_tokens"] > 1000) == (3, 2, True)
    assert texts(person.list()) == ["Amounts are in cents."]
    assert "Nothing waits" in cli("tidy", "--with", "model")
    assert len(model.requests) == 2
    assert cli("tidy", "log").count("tokens in") == 1
    person.undo()
    assert len(person.list().memories) == 3


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (401, "key"),
        ("Happy to help!", "cannot be used"),
        ({"retire": "all"}, "no answer"),
        (None, "no answer"),
    ],
)
def test_a_failing_model_changes_nothing(model, notes, person, files, reply, why):
    model.replies = [reply or answering(model, lambda work: {"error": "I cannot help."})]
    before = files()
    with refused("model", f"{why}.*Nothing was changed"):
        person.tidy_with("model")
    assert (files(), person.tidy().waiting) == (before, 3)
    assert why in person.tidy_log().runs[0].stopped


@pytest.mark.parametrize(("client", "why"), [("codex", "not on the PATH"), ("cursor", "but not")])
def test_a_missing_client_is_named(cli, notes, client, why, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    failed = cli.run("tidy", "--with", client, "--yes", code=1, env={"PATH": tmp_path / "bin"})
    assert why in failed.stderr


def test_a_later_failure_keeps_what_was_done(model, notes, person):
    model.replies = [answering(model, retiring_scraps), 500]
    run = person.tidy_with("model")
    assert (run.ok, len(run.changes), "HTTP 500" in render(run)) == (False, 1, True)


def test_the_daily_cap_and_the_deadline_stop_it(model, notes, person, home, monkeypatch):
    write(home / "config.toml", f"{model.settings}[curator]\ndaily_tokens = 100\n")
    model.replies = [answering(model)]
    assert "daily_tokens" in person.tidy_with("model").stopped
    with refused("limit", "daily_tokens"):
        person.tidy_with("model")
    write(home / "config.toml", f"{model.settings}[curator]\nminutes = 1\n")
    clock = iter([0, 61])
    monkeypatch.setattr(running, "monotonic", lambda: next(clock))
    with refused("limit", "minutes"):
        person.tidy_with("model")
    assert len(model.requests) == 1


def test_one_runs_at_a_time_and_nobody_else_waits_for_it(model, notes, person):
    asked, released = threading.Event(), threading.Event()

    def slowly(work):
        asked.set()
        released.wait(60)
        return {}

    model.replies = [answering(model, slowly)] * 3
    first = threading.Thread(target=person.tidy_with, args=["model"])
    first.start()
    try:
        asked.wait(60)
        with refused("busy"):
            person.tidy_with("model")
        with refused("busy"):
            person.tidy_next()
        assert "at work" in render(person.tidy_log())
        person.remember("Use tabs.")
    finally:
        released.set()
        first.join()
    [run] = person.tidy_log().runs
    assert (run.judged_notes, run.stopped) == (4, "")


class TestInTheBackground:
    @pytest.fixture
    def tick(self, person, monkeypatch):
        monkeypatch.setattr(running, "_REST_SECONDS", 0)
        return lambda: with_store(person, curate_if_due)

    def test_it_is_off_until_a_person_agrees_and_does_not_redo_what_was_undone(
        self, model, notes, person, tick
    ):
        model.replies = [answering(model, retiring_scraps)] * 2
        tick()
        assert not model.requests
        person.tidy_in_background("model")
        tick()
        assert len(person.list().memories) == 1
        person.undo()
        tick()
        assert (len(person.list().memories), len(model.requests)) == (3, 2)

    def test_nothing_goes_to_another_than_was_agreed(self, model, notes, person, home, tick):
        person.tidy_in_background("model")
        write(home / "config.toml", model.settings.replace("tiny", "other"))
        person.list()
        tick()
        assert not model.requests
        assert "not agreed" in render(person.doctor())

    @pytest.mark.slow
    def test_the_real_daemon_does_it(self, cli, model, notes, person):
        model.replies = [answering(model, retiring_scraps)] * 2
        assert "The daemon curates" in cli("tidy", "auto", "model", "--yes")
        eventually(lambda: len(cli.json("list", "--all-projects")["memories"]) == 1)
        assert "does not curate" in cli("tidy", "auto", "--off")
