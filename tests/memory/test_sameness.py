"""No kind of sameness loses a difference in a number, a name or code."""

import pytest

from carnet.model import sameness
from helpers import write

SAFE, FORCED = "Delete branches with git branch -d.", "Delete branches with git branch -D."
KINDS = {
    "identical": sameness.is_identical,
    "text": sameness.is_same_text,
    "wording": sameness.is_same_wording,
    "rewording": sameness.is_rewording,
    "adds nothing": lambda one, other: sameness.adds_nothing_to(one, other, lambda: 1.0),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("one", "other"),
    [
        (SAFE, FORCED),
        ("Limit every upload to 5 MB.", "Limit every upload to 5 Mb."),
        ("Limit every upload to 5 MB.", "Limit every upload to 6 MB."),
        ("Always import `Config` from the top.", "Always import `config` from the top."),
        ("Always call `form` on the parsed reply.", "Always call `from` on the parsed reply."),
        ("Ask Marta to review billing migrations.", "Ask Marat to review billing migrations."),
        ("Read the limit from max_age at the start.", "Read the limit from MAX_AGE at the start."),
    ],
)
def test_a_changed_number_name_or_piece_of_code_is_never_the_same(kind, one, other):
    assert not KINDS[kind](one, other)
    assert not KINDS[kind](other, one)


@pytest.mark.parametrize(
    ("other", "kinds"),
    [
        ("Don't  squash the release branch.", ["identical", "text", "wording", "rewording"]),
        ("don't squash the release branch", ["text", "wording", "rewording"]),
        ("Do not squash release branch!", ["wording", "rewording"]),
        ("Don't squash the relaese branch.", ["rewording"]),
        ("Don't squash the main branch.", []),
    ],
)
def test_each_kind_ignores_more_than_the_one_before(other, kinds):
    one = "Don't squash the release branch."
    assert [kind for kind in list(KINDS)[:4] if KINDS[kind](one, other)] == kinds


def test_mending_a_typo_does_not_hide_a_changed_sign():
    assert not sameness.is_rewording("Recieve while depth < 5", "Receive while depth > 5")


@pytest.mark.usefixtures("keywords_only")
def test_values_of_a_key_that_differ_as_code_conflict(open_memory, vault):
    for name, text in (("safe", SAFE), ("forced", FORCED)):
        write(vault / "global" / f"{name}.md", f"---\nkey: deleting\n---\n{text}")
    results = open_memory().recall("delete branches").results
    assert ["conflict" in entry.flags for entry in results] == [True, True]


@pytest.mark.usefixtures("keywords_only")
def test_a_project_overrides_a_global_value_that_differs_as_code(open_memory, repository):
    memory = open_memory(repository)
    memory.remember(SAFE, key="deleting", scope="global")
    memory.remember(FORCED, key="deleting")
    results = memory.recall("delete branches").results
    assert [(e.text, "overridden" in e.flags) for e in results] == [(FORCED, False), (SAFE, True)]


@pytest.mark.usefixtures("keywords_only")
def test_a_line_that_is_changed_as_code_is_replaced_by_the_next_import(open_memory, tmp_path):
    memory, file = open_memory(), tmp_path / "rules.jsonl"
    for text in (SAFE, FORCED):
        write(file, "".join(f'{{"text": "{own}"}}\n' for own in (text, "Never push on Fridays.")))
        memory.import_path(file)
    assert {entry.text for entry in memory.list().memories} == {FORCED, "Never push on Fridays."}
