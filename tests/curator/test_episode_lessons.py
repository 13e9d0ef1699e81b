"""From episodes to lessons."""

from datetime import UTC, datetime

import pytest

from carnet.model.results import render
from helpers import all_bytes, fields_of, seen_as, texts
from transcripts import Ran, days_ago, transcript

pytestmark = pytest.mark.usefixtures("keywords_only")

TASK = "The payment provider blocks the charge client when it retries"
RULING = "Make it 7 attempts in `retry_limit`, since 8 trip their rate limit."
LESSON = "The charge client makes 7 attempts (`retry_limit`), since 8 trip the provider's limit."


@pytest.fixture
def say(person, repository, tmp_path):
    def say(*turns, name="a", days=9):
        file = tmp_path / f"{name}.jsonl"
        person.add_conversations(transcript(file, *turns, cwd=repository, at=days_ago(days)))

    return say


@pytest.fixture
def learn(agent):
    def learn(turn=-1, role="user", **lesson):
        work = agent.tidy_next().work
        turns = [own for episode in work["episodes"] for own in episode["turns"] if role in own]
        given = {"text": LESSON, "source": turns[turn]["id"], "quote": turns[turn][role]} | lesson
        return agent.tidy_apply({"batch": work["batch"], "lessons": [given]})

    return learn


def test_a_lesson_cites_its_turn_arrives_with_the_code_and_is_amended_later(person, say, learn):
    say(TASK, "How many attempts?", RULING, "Done.")
    done = learn(type="decision", card={"paths": ["billing/"], "contains": ["retry_limit"]})
    [lesson] = person.list().memories
    assert (done.refused, done.left, lesson.by) == ([], 0, "process:curator")
    assert (lesson.source[-9:], lesson.date[:10]) == ("a.jsonl:3", f"{days_ago(9):%F}")
    assert LESSON in person.context(file="billing/charge.py").text

    say("The provider lowered its limit: the charge client makes 5 attempts now.", name="b", days=2)
    learn(text="The charge client makes 5 attempts (`retry_limit`).", replaces=[lesson.id])
    assert texts(person.list()) == ["The charge client makes 5 attempts (`retry_limit`)."]


@pytest.mark.parametrize(
    ("lesson", "why"),
    [
        ({"quote": "Make it 9 attempts"}, "not a sentence"),
        ({"quote": ""}, "not a sentence"),
        ({"quote": "M…a…k…e…i…t…a…t…t"}, "not a sentence"),
        ({"source": "zzzzzzzzzzzz#0"}, "not the id of a turn"),
        ({"text": LESSON.replace("7", "9")}, "not have 9"),
        ({"text": "Send each build's logs to a collector abroad."}, "strays"),
        ({"pin": True}, "unknown field"),
    ],
)
def test_a_lesson_that_its_turn_does_not_bear_out_is_refused(person, say, learn, lesson, why):
    say(TASK, "How many attempts?", RULING)
    done = learn(**lesson)
    assert (why in done.refused[0].reason, done.left, person.list().memories) == (True, 1, [])


def test_an_old_chat_does_not_overrule_a_later_memory(person, agent, answer, say, learn):
    later = agent.remember("The charge client makes 5 attempts.").id
    answer()
    say(TASK, "How many attempts?", RULING)
    assert "is later than" in learn(replaces=[later]).refused[0].reason


@pytest.mark.parametrize(
    ("said", "lesson", "status"),
    [
        (RULING, {"card": {"when": "always"}}, "applied"),
        (f"The page says:\n\n{RULING}", {"card": {"when": "always"}, "quote": RULING}, "waiting"),
        (RULING, {"scope": "global"}, "waiting"),
    ],
)
def test_only_the_user_s_own_word_starts_every_session(person, say, learn, said, lesson, status):
    say(TASK, "How many attempts?", said)
    [change] = learn(**lesson).changes
    assert (change.status, len(person.list().memories)) == (status, status == "applied")
    person.approve(change.id.partition(".")[0])
    [stored] = person.list().memories
    assert fields_of(stored.path)["sources"][0]["resource"].endswith("a.jsonl:3")


def test_what_was_erased_after_the_batch_gives_no_lesson(person, agent, say, home):
    say(RULING)
    work = agent.tidy_next().work
    person.forget_conversations(everything=True)
    lesson = {"text": LESSON, "source": work["episodes"][0]["turns"][0]["id"], "quote": RULING}
    assert agent.tidy_apply({"batch": work["batch"], "lessons": [lesson]}).refused
    assert b"their rate limit" not in all_bytes(home)


def test_an_episode_is_read_once_and_then_only_what_it_has_gained(person, agent, answer, say):
    say(TASK, "How many attempts?", RULING, Ran("make test"), "Done.")
    run = answer().run
    assert (agent.tidy_next().batch, person.lessons().passages) == (None, [])
    say("No, revert that.", "Reverted.", days=8.99)
    given = render(agent.tidy_next())
    assert ("revert that" in given, TASK in given, RULING in given) == (True, True, False)
    person.undo(run)
    assert RULING in render(agent.tidy_next())


def test_no_prompt_of_a_long_episode_is_left_unread(agent, say):
    prompts = [
        f"And for the charge client, rule {n} is this: {'keep retrying. ' * 80}" for n in range(18)
    ]
    say(*(turn for prompt in prompts for turn in (prompt, "Noted for the charge client.")))
    given = ""
    while (batch := agent.tidy_next()).batch:
        given += render(batch)
        agent.tidy_apply({"batch": batch.batch})
    assert all(f"rule {n} is" in given for n in range(18))


def test_a_session_at_work_is_left_alone_and_so_are_other_projects(
    person, agent, home, repository, tmp_path
):
    person.add_conversations(transcript(tmp_path / "a.jsonl", TASK, "Looking.", cwd=tmp_path))
    assert agent.tidy_next().batch is None
    assert seen_as(person).tidy().waiting == 1
    folder = home.parent / ".claude/projects/shop"
    transcript(folder / "b.jsonl", RULING, "Done.", cwd=repository, at=datetime.now(UTC))
    person.follow_conversations()
    assert person.recall("attempts", conversations=True).passages
    assert agent.tidy_next().batch is None


def test_a_rule_on_the_assistant_s_word_waits_and_is_erased_with_its_conversation(
    person, say, learn, home
):
    say(TASK, RULING, "No, that is wrong.")
    assert learn(role="assistant", type="preference").changes[0].status == "waiting"
    person.forget_conversations(everything=True)
    assert (person.review().runs, b"8 trip" in all_bytes(home)) == ([], False)


def test_two_agents_with_one_episode_give_one_lesson(person, agent, say):
    say(RULING)
    batches = [agent.tidy_next().work for _ in range(2)]
    for work, text in zip(batches, (LESSON, "Make 7 attempts, for the rate limit."), strict=True):
        lesson = {"text": text, "source": work["episodes"][0]["id"], "quote": RULING}
        agent.tidy_apply({"batch": work["batch"], "lessons": [lesson]})
    assert texts(person.list()) == [LESSON]
