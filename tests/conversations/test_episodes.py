"""Cutting conversations into episodes, and recalling them by subject, file, commit and day."""

import math
import random
from datetime import timedelta

import pytest

from carnet.conversations.episodes import cut_for
from carnet.model.results import render
from carnet.store.archive.embedding import backlog, embed_episodes_for
from carnet.text.summary import summary
from helpers import all_bytes, git, with_store, write
from transcripts import Edited, Ran, days_ago, rows_of, said, transcript

FREEZE = "Why does the terminal freeze when I paste a long line?"
FROZEN_BY = (
    "Bracketed paste made `highlight()` run once for each character. It now runs once a paste."
)
EVER = {"since": "2000-01-01", "conversations": True, "limit": 100, "budget": 50_000}


@pytest.fixture
def memory(open_memory, repository):
    return open_memory(repository)


@pytest.fixture
def talk(memory, repository, tmp_path):
    def talk(*turns, name=None, **options):
        name = name or len(list(tmp_path.glob("*.jsonl")))
        file = transcript(tmp_path / f"{name}.jsonl", *turns, **{"cwd": repository} | options)
        memory.add_conversations(file)
        return file

    return talk


def episodes(memory):
    """Every episode, the earliest first."""
    return memory.recall("what did we do?", **EVER).passages[::-1]


def tasks(memory):
    return [passage.episode.task for passage in episodes(memory)]


def a_day_s_work(repository):
    return [
        "Retry the uploads to the bucket when they time out",
        *(Ran("grep -r upload ."), Edited(repository / "store/boto3.py")),
        "Uploads are now tried five times, with a growing pause. Should a denied one be retried?",
        "No, never. And make it three tries, since the job has a deadline.",
        Edited(repository / "store/boto3.py"),
        "An upload that times out is tried three times, with a growing pause between the tries, "
        "and one that is denied fails at once.",
        "commit and push",
        Ran(
            'git commit -am "Retry uploads"', output="[main 1a2b3c4] Retry uploads\n 1 file changed"
        ),
        "Pushed.",
        "ok, the invoice PDF shows the wrong currency symbol",
        Ran("make pdf", error="Error: font Helvetica has no glyph for the euro sign"),
        Ran("sed -i s/Helvetica/Inter/ pdf/theme.css"),
        Edited(repository / "pdf/missing.py", error="File does not exist"),
        "The invoice now uses the font Inter, which has the euro sign.",
    ]


@pytest.mark.usefixtures("keywords_only")
def test_a_session_is_cut_into_its_tasks_with_their_files_errors_and_commits(
    memory, talk, repository
):
    talk(*a_day_s_work(repository))
    uploads, invoice = episodes(memory)
    assert uploads.episode.task == "Retry the uploads to the bucket when they time out"
    assert uploads.episode.decided.startswith("No, never. And make it three tries")
    assert uploads.text.startswith("An upload that times out is tried three times")
    assert "five" not in uploads.text
    assert uploads.episode.files == ["store/boto3.py"]
    assert uploads.episode.commits == ["1a2b3c4 Retry uploads"]
    assert (invoice.episode.files, invoice.episode.commits) == (["pdf/theme.css"], [])
    assert "no glyph for the euro sign" in invoice.episode.errors[0]
    assert said(memory.browse(uploads.episode.id))[0] == uploads.episode.task


@pytest.mark.usefixtures("keywords_only")
def test_a_session_that_grows_row_by_row_gets_the_same_episodes(
    memory, open_memory, talk, repository, tmp_path
):
    start = days_ago(1)
    for n, own in enumerate(rows_of(a_day_s_work(repository))):
        file = talk(own, name="growing", at=start + timedelta(seconds=n))
    at_once = open_memory(repository, home=tmp_path / "other")
    at_once.add_conversations(file)

    def told(memory):
        return [
            (p.episode.task, p.text, p.episode.files, p.episode.commits) for p in episodes(memory)
        ]

    assert told(memory) == told(at_once)
    assert len(told(memory)) == 2


@pytest.mark.usefixtures("keywords_only")
def test_an_episode_ends_with_its_project_and_says_if_it_broke_off(memory, talk, repository):
    talk("Rename the cart component", "I will start with its imports.", Ran("grep -r Cart ."))
    [cart] = episodes(memory)
    assert (cart.text, cart.flags) == ("I will start with its imports.", ["unfinished"])
    other = repository.with_name("blog")
    git(repository.parent, "clone", "-q", repository, other)
    git(other, "remote", "set-url", "origin", "git@example.com:acme/blog.git")
    talk("Yes, and rename the cart component here too", "The zebra is gone.", name=0, cwd=other)
    assert "zebra" not in render(memory.recall("what did we do?", **EVER))


def test_a_question_gets_the_outcome_and_not_the_old_question(memory, talk):
    talk(FREEZE, Ran("py-spy dump"), FROZEN_BY, at=days_ago(9))
    [first, *_] = memory.recall("Why did the terminal freeze?").passages
    assert (first.episode.task, first.text) == (FREEZE, FROZEN_BY)
    assert first.date[:10] in render(memory.recall("Why did the terminal freeze?"))


def test_a_statement_stays_the_answer_and_is_followed_by_how_it_ended(memory, talk):
    opening = "The webhook retries pile up in the dead letter queue after every deploy"
    ending = "Workers now drain their webhook retries before a deploy stops them."
    talk(opening, "I will look.", "It only happens with long jobs", Ran("make test"), ending)
    reply = memory.recall("webhook retries in the dead letter queue", conversations=True)
    assert said(reply)[0] == opening
    assert ending in reply.passages[1].text


RULE = (
    "Contacts are duplicated after each sync with the CRM, when the email's case differs",
    "I key duplicate contacts on the lowercased email. Which record should win?",
    "Keep the newer record",
    "Settled: merge_contacts keys duplicates on the lowercased email, and the newer record wins.",
)
AMENDMENT = (
    "The nightly feed sends bare records, and keeping the newer one wipes names and phones",
    "Changed: merge_contacts still keys on the lowercased email, but the fuller record now wins.",
)


@pytest.mark.parametrize(
    "question",
    [
        "how are duplicate contacts merged after a sync with the CRM?",
        "After a sync with the CRM the same contact shows up twice in the address list, although "
        "both records are obviously one person. Stop the sync from producing duplicate contacts.",
    ],
)
def test_the_latest_word_on_a_subject_comes_first(memory, talk, question):
    talk(*AMENDMENT, at=days_ago(5))
    talk(*RULE, at=days_ago(40))
    talk(FREEZE, FROZEN_BY, at=days_ago(1))
    reply = memory.recall(question, conversations=True)
    assert said(reply)[0] == AMENDMENT[1]
    assert RULE[0] in render(reply)


@pytest.mark.parametrize(
    "question",
    [
        "When did I last touch `boto3.py`, and why?",
        "store/boto3.py",
        "1A2B3C4D5E",
        "What was 1a2b3c4?",
    ],
)
def test_a_path_or_a_commit_gives_its_episodes_even_beside_a_memory(
    memory, talk, repository, question
):
    memory.remember("boto3.py must not be imported at start-up, as of 1a2b3c4")
    talk("Add the bucket client", Edited(repository / "store/boto3.py"), "Added.", at=days_ago(9))
    talk("Explain the bucket client", Ran("cat store/boto3.py"), "It signs requests.")
    talk(*a_day_s_work(repository), at=days_ago(3))
    found = [passage.episode.task[:9] for passage in memory.recall(question).passages]
    assert found == (["Retry the", "Add the b"] if "boto3" in question else ["Retry the"])
    assert memory.recall("may boto3.py be imported at start-up?").passages == []


@pytest.mark.usefixtures("keywords_only")
def test_a_commit_that_git_did_not_report_is_found_by_its_date(memory, talk, repository):
    when = days_ago(2).replace(microsecond=0)
    talk("Rename the cart component", Ran("git commit -qam Rename"), "Done.", at=when)
    talk("Explain the checkout flow", "It has three steps.", at=when)
    talk("Bump the linter", Ran("git commit -qam Bump"), "Done.", at=days_ago(1))
    git(repository, "commit", "-q", "--allow-empty", "-m", "Rename", f"--date={when.isoformat()}")
    [found] = memory.recall(git(repository, "rev-parse", "HEAD")).passages
    assert found.episode.task == "Rename the cart component"


def test_episodes_are_found_by_meaning_before_any_passage_is_embedded(memory, talk, monkeypatch):
    monkeypatch.setattr("carnet.conversations.adding._MOST_EMBEDDED_AT_ONCE", 1)
    monkeypatch.setattr("carnet.memory.passages._MOST_AWAITED_PASSAGES", 0)
    monkeypatch.setattr("carnet.runtime.upkeep.TranscriptFollower.wake", lambda *_: None)
    talk(FREEZE, FROZEN_BY)
    talk(*RULE)
    assert said(memory.recall("shell hangs on clipboard input", conversations=True))[0] == FROZEN_BY
    assert with_store(memory, lambda store: store.archive.open() and backlog(store.archive)) == 6


def test_a_change_of_model_embeds_the_episodes_again(memory, talk):
    talk(FREEZE, FROZEN_BY)

    def vectors_after_a_change(store):
        store.archive.open()
        store.archive.rows("UPDATE totals SET model = 'another'")
        embed_episodes_for(store.archive, store.embedder(), math.inf)
        cut_for(store.archive, math.inf)
        embed_episodes_for(store.archive, store.embedder(), math.inf)
        return store.archive.rows("SELECT n FROM episode_vectors")

    assert with_store(memory, vectors_after_a_change) == [(2,)]


@pytest.mark.usefixtures("keywords_only")
@pytest.mark.parametrize("way", ["turn", "conversation", "secret", "purge"])
def test_what_is_erased_leaves_its_episode_too(memory, home, talk, repository, way):
    word, outcome = "otter92", "The relay otter92 takes the overflow from the billing queue now."
    calls = Edited(repository / "otter92.py"), Ran("make", error="Error: otter92 refused the relay")
    talk("Move the billing queue", *calls * (way in ("conversation", "secret")), outcome, name="a")
    [episode] = episodes(memory)
    assert word in episode.text
    if way == "secret":
        talk("ok", Ran("cat .env", output="DB_PASSWORD=otter92"), name="a")
    elif way == "purge":
        memory.purge(memory.remember(outcome).id)
    else:
        memory.forget_conversations(episode.id if way == "turn" else episode.conversation)
    assert tasks(memory) == ["Move the billing queue"] * (way != "conversation")
    assert word.encode() not in all_bytes(home)


@pytest.mark.usefixtures("keywords_only")
def test_a_day_of_many_tasks_fits_any_budget(memory, talk, repository):
    for n in range(8):
        steps = " ".join(f"Step {step} moved table t{n} to shard {step}." for step in range(40))
        talk(f"Migrate table t{n}", Edited(repository / f"db/t{n}.sql"), steps, at=days_ago(1))
    assert len(memory.recall("what did we do?", since="3d").passages) == 8
    for budget in (15, 60, 100, 200, 400, 900):
        reply = memory.recall("what did we do?", since="3d", budget=budget)
        assert len(render(reply).encode()) < 4 * budget


REPORT = """I fixed the bug. Here is what I did.

## Problem
The cache checked that a file exists, and then opened it.

## Solution
`has_key` now opens the file at once, and catches `FileNotFoundError`.

```python
except FileNotFoundError: return False
```

## Testing
I ran all 595 cache tests, and every one of them passed on the first attempt.
"""


def test_a_summary_keeps_the_result_of_a_report():
    result = "`has_key` now opens the file at once, and catches `FileNotFoundError`."
    assert summary([REPORT], 100) == result
    assert "return False" not in summary([REPORT], 1000)
    assert summary(["```\nmake all\n```"], 100) == "make all"


def test_a_summary_never_outgrows_its_room():
    rng = random.Random(4)
    pieces = [*REPORT.split(" "), "\n", "。", "缓存", "**", "- ", "x" * 300, "\n\n", "é"]
    for _ in range(200):
        texts = [
            " ".join(rng.choices(pieces, k=rng.randrange(80))) for _ in range(rng.randrange(3))
        ]
        most = rng.randrange(-5, 500)
        assert len(summary(texts, most).encode()) <= max(most, 0)


@pytest.mark.usefixtures("keywords_only")
def test_a_file_is_known_however_its_path_was_written(memory, talk, repository):
    write(repository / "web/a b.ts", "")
    talk("Sort the imports", Edited("src/Main.py"), "Sorted.", cwd=repository / "web")
    assert episodes(memory)[0].episode.files == ["web/src/Main.py"]
    for question in ("main.py", "./src/Main.py:12", "who changed web\\src\\Main.py?"):
        assert said(memory.recall(question)) == ["Sorted."]


@pytest.mark.usefixtures("keywords_only")
def test_short_tasks_are_told_apart_although_each_reply_ends_in_a_question(memory, talk):
    turns = [
        *("why is the login page slow?", "It hashes with a bcrypt cost of 15. Shall I change it?"),
        *("what timezone do the nightly reports use?", "They run in Berlin's. Anything else?"),
        *("add dark mode to the settings", Edited("ui/settings.css"), "It has a toggle now."),
        *("fix the README", Edited("README.md"), "I corrected its install section."),
    ]
    talk(*turns)
    assert len(tasks(memory)) == 4


@pytest.mark.usefixtures("keywords_only")
@pytest.mark.parametrize(
    "reversal",
    [
        ("Ops won't allow another service, rip it out", Edited("catalog/lru.py")),
        ("nein, mach das bitte rückgängig", Ran("git checkout .")),
    ],
)
def test_work_that_is_taken_back_ends_so_however_little_room_there_is(memory, talk, reversal):
    report = " ".join(f"Lookups in `view_{n}()` now use the Redis cache." for n in range(40))
    talk("Cache the catalog's lookups", Edited("catalog/cache.py"), report, *reversal, "Gone.")
    [episode] = memory.recall("what did we do?", since="1d", budget=150).passages
    assert episode.text.endswith("Later: Gone.")


@pytest.mark.usefixtures("keywords_only")
def test_only_what_git_commit_printed_is_a_commit(memory, home, talk):
    log = "[worker 4182736] refund for a zebra"
    calls = Ran("docker logs api", output=log), Ran("pre-commit run && tail log", output=log)
    for n, own in enumerate(rows_of(["Read the logs", *calls, a_day_s_work(home)[8]])):
        talk(own, name="growing", at=days_ago(1) + timedelta(seconds=n))
    assert episodes(memory)[0].episode.commits == ["1a2b3c4 Retry uploads"]
    assert b"zebra" not in all_bytes(home)


@pytest.mark.usefixtures("keywords_only")
def test_a_colleague_s_commit_of_the_same_hour_has_no_episode(memory, talk, repository):
    when = days_ago(2).replace(microsecond=0)
    talk(*a_day_s_work(repository), at=when)
    git(repository, "commit", "-q", "--allow-empty", "-m", "Footer", f"--date={when.isoformat()}")
    assert memory.recall(git(repository, "rev-parse", "HEAD")).passages == []


@pytest.mark.usefixtures("keywords_only")
def test_a_resumed_episode_is_dated_by_what_was_done_when(memory, talk):
    talk("Move sessions to Redis", Edited("store.py"), "Moved.", name="long", at=days_ago(20))
    talk("Close the connections", Edited("store.py"), "Closed.", at=days_ago(10))
    talk("commit it", Ran("git commit -qam Move"), "Committed.", name="long", at=days_ago(5))
    assert said(memory.recall("when did I last touch store.py?")) == [
        "Closed.",
        "Moved. Later: Committed.",
    ]
    for days, count in ((10, 1), (15, 0)):
        question = f"What did we do on the {days_ago(days).astimezone().day}th?"
        assert len(memory.recall(question).passages) == count


@pytest.mark.usefixtures("keywords_only")
def test_files_are_linked_whichever_way_they_were_changed(memory, talk, repository):
    git(repository, "worktree", "add", "-q", tree := repository.with_name("tree"))
    patch = "apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: docs/Release Notes.md\nEOF"
    page = "app/(shop)/[id]/page.tsx"
    changes = Edited(tree / page), Ran(patch), Ran("git mv a.py b.py")
    talk("Prepare the release", *changes, "Ready.", cwd=tree, at=days_ago(2))
    assert episodes(memory)[0].episode.files == [page, "docs/Release Notes.md", "a.py", "b.py"]
    talk("Restyle the blog", Edited("app/(blog)/[id]/page.tsx"), "Restyled.")
    assert said(memory.recall(f"when did I last touch `{page}`?")) == ["Ready."]
