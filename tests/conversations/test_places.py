"""Which project a session belongs to, and what excluding keeps out and hides."""

import shutil

import pytest

from helpers import all_bytes, git, make_repository, refused, seen_as, write_lines
from transcripts import Ran, row, said, transcript

pytestmark = pytest.mark.usefixtures("keywords_only")


@pytest.fixture
def one(tmp_path):
    return make_repository(tmp_path / "work/one/api", "git@example.com:one/billing.git")


@pytest.fixture
def two(tmp_path):
    return make_repository(tmp_path / "work/two/api", "git@example.com:two/api.git")


@pytest.fixture(params=["name", "folder", "parent folder"])
def target(request, one):
    return {"name": "billing", "folder": str(one), "parent folder": str(one.parent)}[request.param]


def found(memory, **options):
    return said(memory.recall("zanzibar", conversations=True, **options))


def reading(path):
    return row(
        "assistant", [{"type": "tool_use", "name": "Read", "input": {"file_path": str(path)}}]
    )


def rollout(file, cwd, remote):
    opening = {"id": f"session-{file.stem}-of-a-test", "cwd": str(cwd)}
    rows = [
        {"type": "session_meta", "payload": opening | {"git": {"repository_url": remote}}},
        {
            "type": "event_msg",
            "payload": {"type": "user_message", "message": f"Zanzibar {file.stem}"},
        },
    ]
    return write_lines(file, rows)


def test_a_session_in_a_worktree_that_is_gone_stays_out(memory, home, one, target, tmp_path):
    git(one, "worktree", "add", "-q", tree := tmp_path / "fix-7")
    git(one, "worktree", "remove", tree)
    file = transcript(tmp_path / "a.jsonl", "Never use zanzibar.", cwd=tree)
    memory.exclude_conversations(target)
    assert "whose folder is gone" in memory.add_conversations(file).notes[0]
    assert memory.capture(file).waiting == 0
    assert b"zanzibar" not in all_bytes(home)


def test_so_does_one_of_cursor_s_which_names_its_folder_by_a_slug(memory, one, tmp_path):
    memory.exclude_conversations("billing")
    slug = "".join(c if c.isalnum() else "-" for c in str(tmp_path / "work/fix-7")).strip("-")
    file = tmp_path / f".cursor/projects/{slug}/agent-transcripts/1.jsonl"
    write_lines(file, [{"role": "user", "message": {"content": "Zanzibar"}}])
    assert "whose folder is gone" in memory.add_conversations(file).notes[0]


def test_a_path_that_is_gone_hides_what_a_session_said_and_erases_nothing(memory, one, tmp_path):
    memory.exclude_conversations("billing")
    file, above = tmp_path / "a.jsonl", one.parents[1]
    transcript(file, "Zanzibar", reading(above / ".config/x/y.json"), cwd=above)
    memory.add_conversations(file)
    assert found(memory) == ["Zanzibar"]
    memory.add_conversations(transcript(file, reading(above / "fix-7/a.py"), cwd=above))
    assert found(memory) == []
    memory.exclude_conversations("billing", remove=True)
    assert found(memory) == ["Zanzibar"]


@pytest.mark.parametrize(("folder", "passages"), [("output", 3), ("billing-fix", 1)])
def test_beside_a_known_repository_only_a_deleted_folder_of_an_excluded_name_counts(
    memory, two, tmp_path, folder, passages
):
    memory.exclude_conversations("billing")
    turns = reading(two / "a.py"), reading(two.parent / folder / "a.py"), "Thanks", "Done"
    file = transcript(tmp_path / "a.jsonl", *turns, cwd=two.parent)
    assert memory.add_conversations(file).passages == passages


def test_a_folder_that_is_gone_is_placed_by_its_remote_or_by_the_user(
    memory, open_memory, one, two, target, tmp_path
):
    memory.exclude_conversations(target)
    rollout(tmp_path / "in/one.jsonl", tmp_path / "x", "https://example.com/one/billing")
    rollout(tmp_path / "in/two.jsonl", tmp_path / "y", "https://example.com/two/api")
    file = transcript(tmp_path / "in/z.jsonl", "Zanzibar z", cwd=tmp_path / "z")
    memory.add_conversations(tmp_path / "in")
    assert found(memory, all_projects=True) == found(open_memory(two)) == ["Zanzibar two"]
    open_memory(project="notes").add_conversations(file)
    assert found(open_memory(project="notes")) == ["Zanzibar z"]


def test_a_worktree_that_was_seen_is_still_known_once_it_is_gone(
    memory, open_memory, one, two, tmp_path
):
    memory.exclude_conversations(str(one))
    git(two, "worktree", "add", "-q", tree := tmp_path / "fix-7")
    memory.add_conversations(file := transcript(tmp_path / "a.jsonl", "Zanzibar 1", cwd=tree))
    git(two, "worktree", "remove", tree)
    memory.add_conversations(transcript(file, "Zanzibar 2", cwd=tree / "src"))
    assert (
        len(
            said(
                open_memory(two).conversation(
                    memory.conversations(all_projects=True).conversations[0].id
                )
            )
        )
        == 2
    )
    assert found(open_memory(two))


@pytest.mark.parametrize("is_read_in_goes", [False, True])
@pytest.mark.parametrize("way", ["file", "command", "words", "folder"])
def test_a_session_that_began_in_the_folder_above_stays_out_whole(
    memory, home, one, tmp_path, way, is_read_in_goes
):
    memory.exclude_conversations("billing" if way == "file" else str(one))
    above, file = one.parents[1], tmp_path / "a.jsonl"
    transcript(file, "Never use zanzibar.", cwd=above)
    if is_read_in_goes:
        memory.add_conversations(file)
    ways = {
        "file": reading(one / "app.py"),
        "command": Ran("git -C one/api log"),
        "words": "Look at one/api.",
        "folder": "Go on",
    }
    memory.add_conversations(transcript(file, ways[way], cwd=one if way == "folder" else above))
    memory.add_conversations(transcript(file, "More on zanzibar", cwd=above))
    assert memory.capture(file).waiting == 0
    assert b"zanzibar" not in all_bytes(home)
    memory.exclude_conversations("billing" if way == "file" else str(one), remove=True)
    assert memory.add_conversations(file).passages == 3


def test_a_session_in_the_folder_above_belongs_to_the_repository_that_it_works_on(
    memory, open_memory, one, two, tmp_path, monkeypatch
):
    monkeypatch.delenv("CARNET_EMBEDDING_MODEL")
    memory, above = open_memory(), one.parents[1]
    memory.add_conversations(
        file := transcript(tmp_path / "a.jsonl", "Never use zanzibar.", cwd=above)
    )
    assert found(open_memory(two)) == ["Never use zanzibar."]
    memory.add_conversations(transcript(file, Ran("cat one/api/app.py"), cwd=above))
    assert found(open_memory(two)) == []
    assert found(open_memory(one))[0] == "Never use zanzibar."
    assert open_memory(two).tidy_next().work["project"] == "billing"


@pytest.mark.parametrize("cwd", ["{one}", "{above}", "/Users/nobody-here/one/api"])
def test_a_deleted_repository_does_not_answer_in_another_of_its_name(
    open_memory, one, two, tmp_path, cwd
):
    shutil.rmtree(one)
    cwd = cwd.format(one=one, above=one.parents[1])
    file = transcript(tmp_path / "a.jsonl", "Never use zanzibar.", reading(one / "a.py"), cwd=cwd)
    memory = open_memory(two)
    memory.add_conversations(file)
    assert (found(memory), found(memory, all_projects=True)) == ([], ["Never use zanzibar."])
    assert not seen_as(memory, actor="agent/1").tidy_next().batch


def test_excluding_hides_what_is_archived_until_that_is_undone(
    memory, open_memory, one, two, target, tmp_path
):
    git(one, "worktree", "add", "-q", tree := tmp_path / "fix-7")
    transcript(tmp_path / "in/a.jsonl", "Never use zanzibar.", cwd=tree)
    transcript(tmp_path / "in/b.jsonl", "Never use zanzibar.", cwd=one)
    transcript(tmp_path / "in/c.jsonl", reading(one / "a.py"), "It has zanzibar", cwd=two)
    memory.add_conversations(tmp_path / "in")
    git(one, "worktree", "remove", tree)
    talks = memory.conversations(all_projects=True).conversations
    assert (len(talks), memory.tidy().waiting >= 3) == (3, True)

    assert "3 excluded conversations" in memory.exclude_conversations(target).notes[0]
    inside = open_memory(one)
    assert found(inside, all_projects=True) == said(inside.recall("what did we do today?")) == []
    assert inside.conversations(all_projects=True).conversations == []
    assert inside.lessons().passages == inside.review().items == []
    assert not inside.tidy_next().batch
    with refused("not_found"):
        inside.browse(talks[0].id)
    assert memory.forget_conversations(project=target, dry_run=True).passages == 2

    memory.exclude_conversations(target, remove=True)
    assert memory.conversations(all_projects=True).conversations == talks


def test_naming_a_project_gives_it_what_has_none_and_says_what_has_another(
    memory, open_memory, one, tmp_path
):
    transcript(tmp_path / "in/a.jsonl", "Zanzibar export")
    transcript(tmp_path / "in/b.jsonl", "Never use zanzibar.", cwd=one)
    memory.add_conversations(tmp_path / "in")
    named = open_memory(project="notes")
    assert [note[:27] for note in named.add_conversations(tmp_path / "in").notes] == [
        "Gave 1 conversation to the ",
        "Did not give 1 conversation",
    ]
    assert (found(named), found(open_memory(one))) == (["Zanzibar export"], ["Never use zanzibar."])


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "follow --project shop",
        "show 0123 --project shop",
        "list --project shop --all-projects",
        "lessons --project shop --all-projects",
        "list --all --limit 2",
        "list --limit 0",
        "forget 0123 --project shop",
        "exclude blog --project shop",
        "exclude --remove",
    ],
)
def test_an_option_that_could_not_count_is_refused(cli, words):
    code, kind = (1, "invalid") if words.startswith("forget") else (2, "usage")
    assert cli.json("conversations", *words.split(), code=code)["error"]["code"] == kind


def test_a_file_that_is_mentioned_with_an_at_sign_keeps_its_session_out(memory, one, tmp_path):
    memory.exclude_conversations("billing")
    prompt = "Summarise the zanzibar terms in @api/README"
    memory.add_conversations(transcript(tmp_path / "a.jsonl", prompt, cwd=one.parent))
    assert found(memory, all_projects=True) == []
