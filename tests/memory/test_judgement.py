"""Corrections that nobody marked, repeats in other words, and names that several share."""

import pytest

from carnet.model.sameness import compare
from helpers import texts, write


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Don't squash the release branch.", "do not squash release branch"),
        ("Run `just fmt` **before** pushing!", "Run just fmt before pushing"),
        ("Names are short, plain, and lower-case.", "Names are short plain and lower case"),
        ("On Mondays we triage the backlog.", "We triage the backlog on Mondays."),
        ('The channel is "builds".', "The channel is builds"),
        ("会議は月曜日です。", "会議は月曜日です"),
    ],
)
def test_one_wording_is_the_same(one, other):
    assert compare(one, other, None) == compare(other, one, None) == "same"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("A depends on B", "B depends on A"),
        ("The parser is in C", "The parser is in C++"),
        ("Keep depth < 5", "Keep depth > 5"),
        ("The factor is 1.5", "The factor is 15"),
        ("The offset is -5", "The offset is 5"),
        ("The quota is 5 MB", "The quota is 5 Mb"),
        ("Authors must rebase", "Authors may rebase"),
        ("Guard it with !ready", "Guard it with ready"),
        ("Run git checkout -- file", "Run git checkout file"),
        ("List them with ls -a", "List them with ls -A"),
        ('The separator is ","', 'The separator is ";"'),
        ("Never commit .env", "Never commit env"),
        ("No, retries are safe", "No retries are safe"),
        ("Plan A is live", "Plan is live"),
        ("Call `f(a, b)`", "Call `f(a b)`"),
        ("On CI use mocks and locally fakes", "Use mocks and locally fakes on CI"),
        ("x " * 30_000 + "on", "x " * 30_000 + "off"),
    ],
    ids=lambda text: text[:30],
)
def test_a_difference_in_meaning_is_never_the_same(one, other):
    assert "same" not in (compare(one, other, 1.0), compare(other, one, 1.0))


@pytest.mark.parametrize(
    ("older", "newer", "relation"),
    [
        ("The exporter waits 30 seconds.", "The exporter waits 2 minutes.", "corrects"),
        ("Docs are built with Sphinx.", "Docs are now built with MkDocs.", "corrects"),
        ("Use tabs, not spaces", "Use spaces, not tabs", "corrects"),
        ("The scheduler is owned by Ines.", "The scheduler is owned by Rafael.", "corrects"),
        ("Tracing is enabled in tests.", "Tracing is disabled in tests.", "corrects"),
        ("数据库端口是5432", "数据库端口是6432", "corrects"),
        ("Ines is allergic to nuts.", "Rafael is allergic to nuts.", "sibling"),
        ("The read pool size is 10.", "The write pool size is now 4.", "sibling"),
        ("Jobs time out after 5 minutes.", "Import jobs time out after 50 minutes.", "sibling"),
        ("Builds need Docker.", "Builds also need Make.", "sibling"),
        ("测试环境的端口是8080", "生产环境的端口是9090", "sibling"),
        ("Releases are signed by Ines.", "Ines signs releases.", "restates"),
        ("会议在周一", "午饭在食堂", "unrelated"),
        ("The kettle is broken.", "Docs are built with Sphinx.", "unrelated"),
    ],
)
def test_relations_without_a_model(older, newer, relation):
    assert compare(older, newer, None) == relation


@pytest.fixture(params=["with a model", "keywords only"])
def either(request, open_memory):
    if request.param == "keywords only":
        request.getfixturevalue("keywords_only")
    return open_memory()


def flags(reply):
    return [(entry.text, "maybe-outdated" in entry.flags) for entry in reply.results]


def test_a_denial_is_stored_and_comes_first(either):
    either.remember("Use tabs")
    assert either.remember("Never use tabs").status == "created"
    for question in ("tabs or spaces?", "Use tabs"):
        assert flags(either.recall(question)) == [("Never use tabs", False), ("Use tabs", True)]


def test_two_facts_on_one_subject_both_stand(either):
    either.remember("The cache team owns billing")
    either.remember("The cache team reviews auth")
    assert [flagged for _, flagged in flags(either.recall("cache team"))] == [False, False]


def test_a_repeat_is_merged_only_in_its_own_scope(open_memory, repository):
    memory = open_memory(repository)
    first = memory.remember("Don't edit the lock file by hand.")
    again = memory.remember("Do not edit lock file by hand")
    assert (again.status, again.id, again.related) == ("duplicate", first.id, [])
    wider = memory.remember("Do not edit lock file by hand", scope="global")
    assert (wider.status, [m.id for m in wider.related]) == ("created", [first.id])
    assert not any("replaces" in note for note in wider.notes)


def test_remember_points_at_what_it_may_replace(memory):
    memory.remember("The kettle is on the second floor.")
    old = memory.remember("The worker pool has 8 threads.")
    new = memory.remember("The worker pool has 16 threads.")
    assert [m.id for m in new.related] == [old.id]
    assert [note for note in new.notes if f"--replaces {old.id}" in note] == new.notes != []

    settled = memory.remember("The worker pool has 16 threads.", replaces=old.id)
    assert (settled.id, settled.superseded, settled.related) == (new.id, [old.id], [])
    assert flags(memory.recall("worker pool size")) == [("The worker pool has 16 threads.", False)]


def test_corrections_are_ordered_by_date_not_by_arrival(memory):
    for threads, date in ((16, "2024-02-01"), (32, "2024-03-01"), (8, "2024-01-01")):
        memory.remember(f"The worker pool has {threads} threads.", date=date)
    assert flags(memory.recall("how many worker threads?")) == [
        ("The worker pool has 32 threads.", False),
        ("The worker pool has 16 threads.", True),
        ("The worker pool has 8 threads.", True),
    ]


def test_a_correction_is_shown_though_the_question_fits_only_the_old_fact(memory):
    memory.remember("Diagrams are drawn in Visio.")
    memory.remember("Diagrams are drawn in Excalidraw.")
    assert texts(memory.recall("Visio"))[0] == "Diagrams are drawn in Excalidraw."


@pytest.mark.parametrize(
    ("older", "newer", "flagged"),
    [
        ("", "", True),
        ("key: a\n", "key: b\n", False),
        ("distinct_from: [bbbbbbbbbbbb]\n", "", False),
        ("verified: {by: 'human:dev', at: 2024-06-01}\n", "", False),
    ],
)
def test_hand_written_files_are_judged_too(open_memory, vault, older, newer, flagged):
    for id, month, extra, size in (("a", 1, older, 8), ("b", 2, newer, 16)):
        fields = f"id: {id * 12}\nvalid_from: 2024-0{month}-01\n{extra}"
        write(vault / "global" / f"{id}.md", f"---\n{fields}---\nThe pool has {size} threads.")
    assert dict(flags(open_memory().recall("pool threads")))["The pool has 8 threads."] == flagged


def test_another_scope_is_no_correction(open_memory, repository):
    memory = open_memory(repository)
    memory.remember("Lines are at most 80 characters.", scope="global")
    memory.remember("Lines are at most 120 characters.")
    assert [flagged for _, flagged in flags(memory.recall("line length"))] == [False, False]


PEOPLE = [
    "Noor Haddad, our accountant, works from Leeds.",
    "Noor Visser, the iOS developer, works from Utrecht.",
]
THINGS = ["Otter is our backup daemon.", "Otter is the conference room by the lifts."]


@pytest.mark.parametrize(
    ("facts", "question", "clue"),
    [
        (PEOPLE, "where does noor work?", "the developer"),
        (THINGS, "What is Otter?", "the room"),
    ],
)
def test_a_shared_name_asks_for_a_clue(either, facts, question, clue):
    for text in [*facts, "Everyone works from home on Fridays."]:
        either.remember(text)
    reply = either.recall(question)
    assert (reply.status, sorted(texts(reply))) == ("ambiguous", sorted(facts))
    reply = either.recall(question, clue=clue)
    assert (reply.status, texts(reply)[0]) == ("ok", facts[1])
    assert facts[0] not in texts(reply)


def test_a_clue_is_understood_by_its_meaning(memory):
    for text in PEOPLE:
        memory.remember(text)
    assert texts(memory.recall("Where does Noor work?", clue="does our taxes")) == PEOPLE[:1]


@pytest.mark.parametrize(
    ("facts", "question"),
    [
        (PEOPLE, "Where does Noor Visser work?"),
        (PEOPLE, "Where does Noor the accountant work?"),
        ([PEOPLE[0], "Noor wants receipts as PDFs.", "Noor Haddad is away."], "Who is Noor?"),
        (["Noor is the release manager.", "Noor is now the head of QA."], "Who is Noor?"),
        ([THINGS[0], "Otter is a Go program."], "What is Otter?"),
    ],
)
def test_one_bearer_is_not_ambiguous(memory, facts, question):
    for text in facts:
        memory.remember(text)
    assert memory.recall(question).status == "ok"


def test_a_clue_on_a_plain_question_helps_ranking(memory):
    facts = ["Backups of the wiki run nightly.", "Backups of the mail server go to tape."]
    for text in facts:
        memory.remember(text)
    assert [texts(memory.recall("backups", clue=clue))[0] for clue in ("wiki", "mail")] == facts
