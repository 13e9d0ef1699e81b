"""A ticket, version, hash or code is matched exactly, and an id finds its memory."""

import pytest

from carnet.text.identifiers import agreement, identifiers
from helpers import make_repository, seen_as, texts

REFUNDS = "PAY-4411: refunds were charged twice when the webhook was retried"
ROUNDING = "PAY-4412: refunds in yen were rounded down"
COMMIT = "3fa9c1d07be2455a8c0d9e61f7b3a2c4d5e6f708"


def strong(reply):
    return [entry.text for entry in reply.results if "weak" not in entry.flags]


@pytest.mark.parametrize(
    ("question", "text", "expected"),
    [
        ("PAY-4413", "Fixed in PAY-4411", "other"),
        ("pay 4411", "Fixed in feature/PAY-4411-retry", "exact"),
        ("ticket 4413", "Fixed in PAY-4411", "other"),
        ("OPS-4411", "Fixed in PAY-4411", "other"),
        ("PAY-4411 or PAY-4413?", "Fixed in PAY-4411", "exact"),
        ("PAY-4413 on Node 18", "PAY-4411 happens on Node 18", "other"),
        ("what was PR 482?", "Reverted in #482", "exact"),
        ("what was #483?", "Reverted in pull request 482", "other"),
        ("ADR 7", "See ADR-0007", "silent"),
        ("ADR 8", "See ADR-0007", "other"),
        ("CVE-2024-1234", "Patched CVE-2024-1243", "other"),
        ("v2.4.1", "Release 2.4.2 dropped it", "other"),
        ("python 3.12", "Needs Python 3.12.4", "silent"),
        ("Node 18", "18 workers run on Node 20", "other"),
        (COMMIT[:7], f"Reverted {COMMIT}", "exact"),
        (COMMIT.upper(), f"Reverted {COMMIT[:9]}", "exact"),
        ("3fa9c1e", f"Reverted {COMMIT}", "other"),
        ("error E4012", "E4031 means a stale token", "other"),
        ("HTTP 503", "The timeout is 500 ms", "silent"),
        ("is the limit 30?", "The limit is 45", "silent"),
        ("is it 5000ms?", "It is 6000ms", "silent"),
        ("what happened on March 3, 2025?", "On March 4, 2026 it broke", "silent"),
        ("the outage of 2026-03-01", "The outage of 2026-03-02", "silent"),
        ("PAY-4413", "Branches are named after their ticket", "silent"),
    ],
)
def test_identifiers_are_compared_exactly(question, text, expected):
    assert agreement(identifiers(question), text) == expected


@pytest.mark.parametrize("model", ["default", "none"])
def test_a_near_miss_is_at_most_weak_and_is_not_delivered(open_memory, monkeypatch, model):
    monkeypatch.setenv("CARNET_EMBEDDING_MODEL", model)
    memory = open_memory()
    for text in (REFUNDS, ROUNDING):
        assert memory.remember(text).notes == []
    for question in ("PAY-4413", "why were refunds charged twice in PAY-4413?"):
        assert strong(memory.recall(question)) == []
        assert memory.context(prompt=question).ids == []
    assert strong(memory.recall("what went wrong with refunds in pay-4412?")) == [ROUNDING]
    assert ROUNDING in memory.context(prompt="pick up PAY-4412").text


def test_a_short_hash_finds_the_long_one(memory):
    memory.remember(text := f"Commit {COMMIT} introduced the slow query")
    assert strong(memory.recall(COMMIT[:8])) == [text]
    assert strong(memory.recall("which commit introduced the slow query, 81be07a?")) == []


def test_the_same_words_about_another_ticket_are_no_correction(memory):
    for number in (1184, 1290):
        memory.remember(f"The workaround for bug #{number} is to restart the worker.")
    assert memory.review().items == []


@pytest.mark.parametrize(
    "rule",
    [
        "Lint fix: `pnpm --filter @shop/{} run lint:fix`",
        "Before a release, run the smoke tests in packages/{} against staging",
        "In the {} package, generated files are checked in and never edited",
    ],
)
def test_the_same_rule_for_another_package_is_no_correction(memory, rule):
    rules = [rule.format(package) for package in ("billing", "search")]
    for text in rules:
        memory.remember(text)
    for text in rules:
        first = memory.recall(text).results[0]
        assert (first.text, first.flags) == (text, [])


@pytest.mark.usefixtures("keywords_only")
class TestAnId:
    @pytest.mark.parametrize("spelling", ["{}", "[{}]", "`{}`", "what does {} say?"])
    def test_gives_its_memory_first(self, memory, spelling):
        id = memory.remember(REFUNDS).id
        memory.remember(f"What we say about refunds does follow from {id}")
        for question in (spelling.format(id), spelling.format(id.upper())):
            assert strong(memory.recall(question))[0] == REFUNDS

    def test_of_a_replaced_memory_gives_what_holds_now(self, memory):
        old = memory.remember(REFUNDS)
        memory.remember(ROUNDING, replaces=old.id)
        [entry] = memory.recall(old.id).results
        assert (entry.text, entry.replaced.id) == (ROUNDING, old.id)

    def test_of_a_forgotten_memory_gives_nothing(self, memory):
        memory.forget(id := memory.remember(REFUNDS).id)
        assert memory.recall(id).status == "none"

    def test_reaches_another_project_only_by_itself(self, open_memory, repository, tmp_path):
        id = open_memory(repository).remember(REFUNDS).id
        elsewhere = open_memory(make_repository(tmp_path / "blog"))
        assert texts(elsewhere.recall(id)) == [REFUNDS]
        assert texts(elsewhere.recall(f"what does {id} say?")) == []
        assert texts(seen_as(elsewhere, only_project=True).recall(query=id)) == []


@pytest.mark.parametrize(
    ("sentence", "old", "new"),
    [
        ("The API listens on port {}", "8080", "9090"),
        ("The API is at localhost:{}", "8080", "8081"),
        ("Requests time out after {} milliseconds", "5000", "8000"),
        ("The base image is pinned to {}", "9f3c2ab1", "41d7e0c5"),
        ("The bot runs as uid={} in the container", "1000", "1001"),
    ],
)
def test_a_new_value_that_looks_like_an_identifier_is_asked_about(open_memory, sentence, old, new):
    memory = open_memory()
    first = memory.remember(sentence.format(old))
    assert f"Does {first.id} still hold?" in " ".join(memory.remember(sentence.format(new)).notes)
