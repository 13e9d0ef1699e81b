"""What `review` and `tidy` take in, and what they leave alone."""

import re

import pytest

from carnet.curator.results import Tidied, TidyStep
from helpers import make_repository, texts

pytestmark = pytest.mark.usefixtures("keywords_only")


def test_a_named_project_leaves_out_the_others(cli, open_memory, repository, tmp_path, vault):
    places = [repository, make_repository(tmp_path / "other"), None]
    expired = [
        open_memory(place).remember(f"Use runner {n} for today", key=f"k{n}").id
        for n, place in enumerate(places)
    ]
    for file in vault.rglob("use-runner*.md"):
        file.write_text(re.sub("stale_after: .*", "stale_after: 2020-01-01", file.read_text()))
    for name, field in (("review", "items"), ("tidy", "steps")):
        assert {item["id"] for item in cli.json(name)[field]} == set(expired)
        assert [item["id"] for item in cli.json(name, "--project", "shop")[field]] == expired[:1]


def test_an_agent_s_made_up_plan_retires_nothing_that_a_person_verified(memory, open_memory):
    rule = memory.remember("Never push to main", pin=True)
    step = TidyStep(
        action="retire", id=rule.id, text="Never push to main", into=None, reason="", replaces=[]
    )
    done = open_memory(actor="codex/1").tidy(Tidied(steps=[step], applied=False))
    assert (done.steps, texts(memory.list())) == ([], ["Never push to main"])
    assert "only a person" in done.notes[0]
