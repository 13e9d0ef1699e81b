"""From what was said to a memory: asked of the agent, listed for it, or proposed to the person."""

import json

import pytest

from carnet.conversations.lessons import lessons_in
from helpers import fields_of, made_up_key, refused, seen_as, texts, write
from transcripts import Ran, days_ago, row, said, transcript

FIXED = [
    Ran("npm run e2e", "Error: browser is not installed"),
    Ran("npx playwright install"),
    Ran("npm run e2e"),
]


def kinds(*turns):
    return [lesson.kind for lesson in lessons_in(turns, has_begun=True)]


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("Fix the test. From now on, run the linter first.", ["rule"]),
        ("No, the settings go in config/, not in src/", ["correction"]),
        ("Don't mock the database in these tests", ["correction"]),
        ("No, use pnpm", ["correction"]),
        ("No, I haven't tried that, what do you suggest?", []),
        ("Don't forget to push when finished", []),
        ("no, that's fine, go on", []),
        ("Don't change anything yet, just explain", []),
        ("Why do we always get this?\n```\nNever use eval.\n```", []),
    ],
)
def test_what_the_user_says_that_may_be_a_lesson(typed, found):
    assert kinds(("user", typed)) == found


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
    assert kinds(*(("tool", call) for call in calls)) == ["fix"] * is_lesson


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

    def test_the_agent_is_asked_once_and_given_the_source(self, stop, home):
        assert stop("Add a button", "Added.") is None
        asked = stop(f"No, we deploy with {made_up_key()} from CI, not by hand", *FIXED, "Done.")
        assert 'from CI, not by hand." (source ~/one.jsonl:3)' in asked
        assert "`npm run e2e` failed, and later worked: Error: browser is not installed" in asked
        assert made_up_key() not in asked
        assert stop("Never use eval.", "Right.") is None
        assert not (home / "state/conversations").exists()

    def test_no_secret_from_an_earlier_output_and_no_private_text_is_quoted(self, stop):
        assert stop("Go", Ran("cat .env", output="DB_PASSWORD=" + "otter92"), "Done.") is None
        asked = stop("Always log in with otter92 here. <private>Never tell zanzibar.</private>")
        assert '"Always log in with [redacted] here."' in asked
        assert "zanzibar" not in asked

    def test_it_is_not_asked_if_something_was_remembered_or_that_is_turned_off(
        self, stop, memory, home
    ):
        call = {"type": "tool_use", "id": "1", "name": "mcp__carnet__remember", "input": {}}
        assert stop("Never use eval.", row("assistant", [call])) is None
        assert stop("Hello", "Hi.", session="two") is None
        memory.remember("Never use eval")
        assert stop("Never use eval.", session="two") is None
        assert stop("Never use exec.", session="three")
        write(home / "config.toml", "[delivery]\nlessons = false\n")
        assert stop("Never use exec.", session="four") is None

    def test_a_fix_after_the_next_prompt_counts_and_a_refused_remember_does_not(self, stop):
        call = {"type": "tool_use", "id": "1", "name": "mcp__carnet__remember", "input": {}}
        refusal = {"type": "tool_result", "tool_use_id": "1", "is_error": True, "content": "Denied"}
        assert stop("Test it", FIXED[0], row("assistant", [call]), row("user", [refusal])) is None
        assert "later worked" in stop("Install it then", *FIXED[1:])

    def test_opencode_is_asked_at_the_prompt(self, cli):
        given = json.dumps({"session_id": "s", "prompt": "Always use tabs here."}).encode()
        replies = [cli("hook", "prompt", "--client", "opencode", input=given) for _ in range(2)]
        assert ["remember tool" in reply for reply in replies] == [True, False]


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
    assert len(ids) == len(set(ids)) == 80
    agent.remember("That table is for migrations alone", source=ids[0])
    assert memory.lessons().passages[0].id == ids[1]


class TestWhatWasSaidOften:
    @pytest.fixture
    def say(self, memory, repository, tmp_path):
        def say(*messages, cwd=repository):
            for message in messages:
                n = len(list(tmp_path.glob("*.jsonl")))
                turns = "Go on", "Done.", message
                memory.add_conversations(
                    transcript(tmp_path / f"{n}.jsonl", *turns, cwd=cwd, at=days_ago(30 - n))
                )
            return memory.review().items

        return say

    def test_it_is_proposed_and_stored_once_approved(self, memory, open_memory, repository, say):
        assert say("no, we use pnpm, not npm", "Run the tests", "Run the tests") == []
        [item] = say("Use pnpm instead of npm!", "Again, don't use npm, use pnpm.")
        assert (item.reason, item.memory.project) == ("You said this in 3 sessions.", "shop")
        with refused("policy"):
            seen_as(memory, actor="agent/1").review()
        [path] = memory.approve(item.id[:8]).paths
        assert len(fields_of(path)["sources"]) == 3
        assert texts(open_memory(repository).recall("pnpm")) == ["Don't use npm, use pnpm."]
        assert say("Use pnpm instead of npm") == []

    def test_rules_that_differ_or_are_known_are_not(self, memory, say):
        memory.remember("Always run the linter before committing")
        assert not say(
            *("Never commit .env files", "Never commit .pem files"),
            *("Use tabs, not spaces", "Use spaces, not tabs"),
            *("Always squash commits when merging", "Never squash commits when merging"),
            *("Always use Python 3.11 for scripts", "Always use Python 3.13 for scripts"),
            *("Always deploy staging before production", "Always deploy production before staging"),
            *["Always run the linter before you commit."] * 2,
        )

    def test_what_was_rejected_or_erased_is_gone(self, memory, say, tmp_path):
        first, second = say(*["Never use eval."] * 2, *["I prefer short answers"] * 2)
        memory.reject(second.id)
        assert (first.memory.scope, [item.id for item in say("Never use eval!")]) == (
            "global",
            [first.id],
        )
        memory.forget_conversations(everything=True)
        with refused("not_found"):
            memory.approve(first.id)
        assert said(memory.lessons()) == []
