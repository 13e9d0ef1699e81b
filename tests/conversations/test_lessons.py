"""From what was said to a memory: asked of the agent, or listed for it."""

import json
from functools import partial

import pytest

from carnet.conversations.calls import calls_in, fixes_in
from helpers import seen_as, write
from transcripts import Ran, transcript

FIXED = [
    Ran("npm run e2e", "Error: browser is not installed"),
    Ran("npx playwright install"),
    Ran("npm run e2e"),
]
LONG = FIXED * 5


@pytest.mark.parametrize(
    ("calls", "is_lesson"),
    [
        (["$ make\nfailed: no libssl", "$ apt install libssl-dev", "$ make"], True),
        (["$ make", "\nfailed: no libssl\n$ CC=gcc make"], True),
        (["$ make\nfailed: no libssl", "$ apt install libssl-dev"], False),
        (["$ make\nfailed: no libssl", "$ ls", "$ make", "$ make\nfailed: no libssl"], False),
        (["$ make\nfailed: timed out", "$ make"], False),
        (["$ make\nfailed: busy", "$ git pull", "$ make\nfailed: busy", "$ make"], False),
        (["$ make\nfailed: busy", "$ CC=gcc make\nfailed: busy", "$ CC=gcc make"], False),
        (["$ make\nfailed: busy", "$ sleep 9", "$ ls 2>/dev/null", "Read a.c", "$ make"], False),
        (["$ make\nfailed: busy", "$ apt install x\nfailed: denied", "$ make"], False),
        (["$ make\nfailed: busy", "$ make\nfailed: busy", "$ git pull", "$ make"], True),
        (["$ make\nfailed: no libssl", "Edit Makefile", "$ make"], True),
        (["$ make\nfailed: no libssl", "$ sed -i s/a/b/ Makefile", "$ make"], True),
        (["$ make\nfailed: no libssl", "$ echo a >> .env", "$ make"], True),
        (["$ pytest\nfailed: AssertionError", "Edit a.py", "$ pytest"], False),
        (["$ cat a\nfailed: No such file", "$ cat b"], False),
    ],
)
def test_a_failure_is_a_lesson_once_something_fixed_it(calls, is_lesson):
    assert sum(not fix.is_routine for fix in fixes_in(calls_in(enumerate(calls)))) == is_lesson


@pytest.mark.usefixtures("keywords_only")
class TestAtTheStop:
    @pytest.fixture
    def stop(self, cli, repository, home):
        def stop(*turns, session="one", **more):
            file = transcript(home.parent / f"{session}.jsonl", *turns, cwd=repository)
            given = {"session_id": session, "cwd": str(repository), "transcript_path": str(file)}
            printed = cli(
                "hook", "stop", "--client", "claude-code", input=json.dumps(given | more).encode()
            )
            return json.loads(printed)["reason"] if printed else None

        return stop

    def test_the_agent_is_asked_once_in_a_long_session_whatever_was_said(self, stop, home):
        assert stop("Never use eval.", "Right.") is None
        assert "remember tool" in stop("Füge einen Knopf hinzu", *LONG, "Fertig.")
        assert stop("Never use exec.", *LONG) is None
        assert not (home / "state/conversations").exists()

    def test_it_is_not_asked_if_something_was_remembered_or_that_is_turned_off(
        self, stop, memory, home
    ):
        assert stop("Hello", "Hi.") is None
        memory.remember("Never use eval")
        assert "remember tool" not in stop("Go on", *LONG)
        write(home / "config.toml", "[delivery]\nlessons = false\n")
        assert "remember tool" not in stop("Go on", *LONG, session="two")

    def test_opencode_is_asked_at_the_prompt(self, cli, home):
        file = transcript(home.parent / "a.jsonl", "Go on", *LONG)
        given = {"session_id": "s", "prompt": "And more", "transcript_path": str(file)}
        hook = partial(
            cli, "hook", "prompt", "--client", "opencode", input=json.dumps(given).encode()
        )
        assert ["remember tool" in hook() for _ in range(2)] == [True, False]


@pytest.mark.usefixtures("keywords_only")
def test_past_lessons_are_listed_to_the_end_until_a_memory_cites_them(memory, tmp_path):
    for n in range(40):
        transcript(tmp_path / f"in/{n}.jsonl", f"Never touch table {n} by hand.", *FIXED, "Done.")
    memory.add_conversations(tmp_path / "in")
    agent = seen_as(memory, actor="agent/1")
    pages = [agent.browse("lessons")]
    while pages[-1].cursor:
        pages.append(agent.browse("lessons", cursor=pages[-1].cursor))
    ids = [passage.id for page in pages for passage in page.passages]
    assert len(ids) == len(set(ids)) == 40
    agent.remember("That table is for migrations alone", source=ids[0])
    assert memory.lessons().passages[0].id == ids[1]
