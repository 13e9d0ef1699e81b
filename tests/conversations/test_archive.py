"""Adding to the archive, where its conversations are seen, and erasing them."""

import hashlib
import json
import shutil
import uuid

import pytest

from carnet.clients.transcripts import files, reading
from carnet.conversations import intake
from carnet.model.results import render
from carnet.text.secrets.redaction import MARK, Redactor
from helpers import (
    all_bytes,
    git,
    made_up_key,
    make_repository,
    refused,
    seen_as,
    write,
    write_lines,
)
from transcripts import Ran, days_ago, row, said, transcript

pytestmark = pytest.mark.usefixtures("keywords_only")

PASSWORD = "Marm4lade" + "!72"


def found(memory, query, **options):
    return said(memory.recall(query, conversations=True, **options))


def test_the_command_adds_lists_shows_and_finds(cli, repository, tmp_path):
    turns = "The queue is called bluebird", Ran("make queue", "Error: no broker"), "Noted."
    file = transcript(tmp_path / "a.jsonl", *turns, cwd=repository)
    added = cli.json("conversations", "add", file)
    assert [added[name] for name in ("conversations", "passages", "secrets", "malformed")] == [
        1,
        3,
        0,
        0,
    ]
    [talk] = cli.json("conversations", "list", cwd=repository)["conversations"]
    shown = cli("conversations", "show", talk["id"][:6])
    assert "  $ make queue\n  failed: Error: no broker\n" in shown
    [passage] = cli.json("recall", "--conversations", "bluebird", cwd=repository)["passages"]
    assert (passage["text"], passage["role"], passage["project"]) == (turns[0], "user", "shop")
    assert (passage["conversation"], passage["source"]) == (talk["id"], f"{file}:1")
    assert "Noted." in cli("browse", passage["id"])


def test_adding_again_reads_only_what_is_new(memory, tmp_path, monkeypatch):
    file = transcript(tmp_path / "a.jsonl", "One", "Two")
    assert memory.add_conversations(file).passages == 2
    parsed = []
    monkeypatch.setattr(files, "parsed", lambda text: parsed.append(text) or reading.parsed(text))
    assert (memory.add_conversations(file).passages, parsed) == (0, [])
    transcript(file, "Three")
    assert (memory.add_conversations(tmp_path).passages, len(parsed)) == (1, 1)
    assert memory.recall("Three", conversations=True).passages[0].source == f"{file}:3"


def test_a_copy_a_rewritten_file_and_a_fork_add_nothing_twice(memory, tmp_path):
    shared = row("user", "Shared words", uuid=str(uuid.uuid4()))
    file = transcript(tmp_path / "a.jsonl", shared, "One", at=(at := days_ago(1)))
    memory.add_conversations(file)
    assert memory.add_conversations(shutil.copy(file, tmp_path / "copy.jsonl")).passages == 0
    file.write_text(json.dumps({"type": "summary"}) + "\n" + file.read_text())
    assert memory.add_conversations(file).passages == 0
    assert (
        memory.add_conversations(transcript(tmp_path / "fork.jsonl", shared, "Own", at=at)).passages
        == 1
    )
    assert len(memory.conversations().conversations) == 2


def test_faulty_lines_and_files_are_reported_and_the_rest_is_read(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_RECORD_CHARS", 2000)
    file = transcript(tmp_path / "in/a.jsonl", "Before", "x" * 3000)
    file.write_text(file.read_text() + '{"cut\n[]\n')
    whole = transcript(file, "After", "The last").read_bytes()
    write(file, whole[:-20])
    write(tmp_path / "in/opencode.db", b"SQLite format 3\0" + b"?" * 999)
    write(tmp_path / "in/wide.jsonl", "{}".encode("utf-16"))
    added = memory.add_conversations(tmp_path / "in")
    assert (added.passages, added.malformed) == (2, 6)
    assert "over the limit" in render(added)
    assert "could not be read in full" in memory.conversations().notes[0]
    write(file, whole)
    assert memory.add_conversations(file).passages == 1
    with refused("not_found"):
        memory.add_conversations(tmp_path / "gone")


def test_much_text_gives_the_same_through_the_second_process(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "_BATCH_CHARS", 1000)
    turns = [f"The password is {PASSWORD}", *(f"Turn {n} has {PASSWORD}" for n in range(39))]
    added = memory.add_conversations(transcript(tmp_path / "a.jsonl", *turns))
    whole = memory.conversation(memory.conversations().conversations[0].id)
    assert (added.secrets, said(whole)) == (1, [turn.replace(PASSWORD, MARK) for turn in turns])


def test_no_secret_reaches_any_file(memory, home, tmp_path):
    body = [hashlib.sha256(bytes(n)).hexdigest() for n in range(20)]
    pem = "\n".join(
        ["-----BEGIN PRIVATE " + "KEY-----", *body, "Zm9vYg==", "-----END PRIVATE KEY-----"]
    )
    turns = [
        f"Use {made_up_key()} and this:\n{pem}\nThanks",
        Ran(f"login {PASSWORD}", f"Error: bad key {made_up_key()}"),
        f"So DB_PASSWORD={PASSWORD} is set.",
    ]
    assert memory.add_conversations(transcript(tmp_path / "a.jsonl", *turns)).secrets == 5
    stored = all_bytes(home).lower()
    assert b"thanks" in stored
    for secret in (made_up_key(), "Marm4lade", "Zm9vYg", *(line[-32:] for line in body)):
        assert secret.lower().encode() not in stored, secret


def test_a_long_value_is_redacted_to_its_end():
    assert Redactor().redacted(f"Bearer {'q7Zr2Kd9Vb4Lm8Tw' * 30} then") == f"Bearer {MARK} then"


def test_the_archive_is_private_and_in_no_vault_or_remote(memory, home, remote, tmp_path):
    for name in "ab":
        memory.add_conversations(transcript(tmp_path / f"{name}.jsonl", "Never use zanzibar."))
    memory.remember("Something else")
    assert memory.tidy().waiting == 3
    memory.sync(remote=str(remote))
    assert b"zanzibar" not in all_bytes(home / "vault")
    assert "zanzibar" not in git(remote, "log", "--all", "-p")
    assert not any(
        path.stat().st_mode & 0o077 for path in home.glob("state/conversations/archive*")
    )


def test_a_project_sees_its_own_and_what_belongs_to_none(open_memory, repository, tmp_path):
    other = make_repository(tmp_path / "blog", "git@example.com:acme/blog.git")
    clone = make_repository(tmp_path / "second", "https://example.com/acme/shop")
    places = {
        "own": repository,
        "clone": clone,
        "gone worktree": repository / ".worktrees/x",
        "laptop": "/Users/dev/shop",
        "export": "",
        "other": other,
        "gone other": "/Users/dev/blog",
    }
    for n, (name, cwd) in enumerate(places.items()):
        transcript(tmp_path / f"in/{n}.jsonl", f"Zebra {name}", cwd=cwd)
    shop = open_memory(repository)
    shop.add_conversations(tmp_path / "in")
    assert sorted(found(shop, "zebra")) == sorted(f"Zebra {name}" for name in list(places)[:5])
    assert len(found(shop, "zebra", all_projects=True)) == 7
    assert found(shop, "zebra", all_projects=True, source=tmp_path / "in/5.jsonl") == [
        "Zebra other"
    ]
    assert shop.projects().names == []


def test_a_conversation_stays_with_a_repository_that_gains_a_remote(open_memory, tmp_path):
    folder = make_repository(tmp_path / "young")
    open_memory().add_conversations(transcript(tmp_path / "a.jsonl", "Zebra", cwd=folder))
    git(folder, "remote", "add", "origin", "git@example.com:acme/grown.git")
    assert found(open_memory(folder), "zebra") == ["Zebra"]


@pytest.mark.parametrize("by", ["name", "folder"])
def test_what_is_excluded_stays_out_until_that_is_undone(memory, repository, tmp_path, by):
    git(repository, "worktree", "add", "-q", tmp_path / "elsewhere")
    transcript(tmp_path / "in/a.jsonl", "Private", cwd=tmp_path / "elsewhere")
    transcript(tmp_path / "in/b.jsonl", "Public")
    target = "Shop" if by == "name" else str(repository)
    assert memory.exclude_conversations(target).exclude == [target]
    added = memory.add_conversations(tmp_path / "in")
    assert (added.passages, added.notes) == (1, ["Left out 1 conversation that you had excluded."])
    memory.exclude_conversations(target, remove=True)
    assert memory.add_conversations(tmp_path / "in").passages == 1


@pytest.mark.parametrize("by", ["id", "passage", "project", "age"])
def test_forgetting_erases_the_text_from_every_file_for_good(
    memory, home, repository, tmp_path, by
):
    filler = [f"Other words {n} " * 30 for n in range(60)]
    file = transcript(
        tmp_path / "in/a.jsonl", "Never use zanzibar.", cwd=repository, at=days_ago(40)
    )
    transcript(tmp_path / "in/b.jsonl", *filler)
    memory.add_conversations(tmp_path / "in")
    memory.review()
    [passage] = memory.recall("zanzibar", conversations=True, all_projects=True).passages
    assert b"zanzibar" in all_bytes(home)

    ids = {"id": [passage.conversation], "passage": [passage.id]}.get(by, [])
    which = {"project": {"project": "shop"}, "age": {"before": "30d"}}.get(by, {})
    assert memory.forget_conversations(*ids, **which, dry_run=True).passages == 1
    assert memory.forget_conversations(*ids, **which).passages == 1
    assert b"zanzibar" not in all_bytes(home)

    shutil.copy(file, tmp_path / "in/copy.jsonl")
    transcript(file, "Said later", cwd=repository)
    assert memory.add_conversations(tmp_path / "in").passages == (by == "passage")
    assert found(memory, "zanzibar", all_projects=True) == []
    assert found(memory, "other words 7")


def test_forgetting_many_asks_first_and_an_agent_cannot(cli, memory, repository, tmp_path):
    memory.add_conversations(transcript(tmp_path / "a.jsonl", "Hello", cwd=repository))
    forget = ("conversations", "forget")
    assert cli.json(*forget, code=1, env={"CARNET_PROJECT": "shop"})["error"]["code"] == "invalid"
    assert cli.json(*forget, "--project", "shop", code=1)["error"]["code"] == "needs_confirmation"
    with refused("policy"):
        seen_as(memory, actor="agent/1").forget_conversations(everything=True)
    assert cli.json(*forget, "--project", "shop", "--yes")["passages"] == 1


def test_the_oldest_go_when_the_archive_is_past_its_size_or_age(
    memory, home, tmp_path, monkeypatch
):
    write(home / "config.toml", "[Conversations]\nmax-megabytes = 1\nkeep_days = 30\n")
    for n in range(8):
        words = (" ".join(f"w{n}x{turn}y{word}" for word in range(400)) for turn in range(12))
        transcript(tmp_path / f"in/{n}.jsonl", f"Talk {n}", *words, at=days_ago(400 - n))
    assert "Dropped" in memory.add_conversations(tmp_path / "in").notes[0]
    titles = [talk.title for talk in memory.conversations().conversations]
    assert titles[0] == "Talk 7"
    assert "Talk 0" not in titles

    later = days_ago(-40).timestamp()
    monkeypatch.setattr("time.time", lambda: later)
    memory.add_conversations(transcript(tmp_path / "new.jsonl", "New"))
    assert [talk.title for talk in memory.conversations().conversations] == ["New"]


def test_a_damaged_archive_is_named_and_memories_still_answer(memory, home):
    write(home / "state/conversations/archive.sqlite", b"not a database" * 99)
    memory.remember("The port is 80")
    assert "Restore or delete" in memory.recall("zebra").notes[-1]
    assert (len(memory.recall("port").results), memory.review().items) == (1, [])
    assert not memory.doctor().ok


def test_a_value_is_still_known_when_another_process_reads_on(cli, home, tmp_path):
    long = "q7Zr2Kd9Vb4Lm8Tw" * 20 + "TheTail"
    file = transcript(tmp_path / "a.jsonl", f"DB_PASSWORD={PASSWORD} and Bearer {long}")
    assert cli.json("conversations", "add", file)["secrets"] == 2
    assert (
        cli.json("conversations", "add", transcript(file, f"In with {PASSWORD}, {long}"))["secrets"]
        == 0
    )
    assert not any(part in all_bytes(home) for part in (b"Marm4lade", b"TheTail"))


@pytest.mark.parametrize("cwd", ["/", "/app", "/\ud800"])
def test_a_command_is_kept_as_it_was_run(memory, tmp_path, cwd):
    line = f"cat src/app/page.tsx; psql postgres://admin:{PASSWORD}@db"
    memory.add_conversations(transcript(tmp_path / "a.jsonl", Ran(line), cwd=cwd))
    assert found(memory, "psql") == [f"$ {line}".replace(PASSWORD, MARK)]


def test_a_session_that_moves_is_followed_to_another_project_and_not_out_of_an_excluded_one(
    memory, open_memory, repository, tmp_path
):
    (private := tmp_path / "private/docs").mkdir(parents=True)
    file = transcript(tmp_path / "a.jsonl", "Zebra private", cwd=private)
    transcript(file, "Zebra shop", cwd=repository)
    memory.add_conversations(file)
    assert found(open_memory(repository), "zebra") == ["Zebra shop"]
    assert memory.forget_conversations(project="shop").passages == 1

    assert (
        f"--project {private.parent}" in memory.exclude_conversations(str(private.parent)).notes[0]
    )
    assert memory.forget_conversations(project=str(private.parent)).passages == 1
    for cwd in (private, repository):
        assert not memory.add_conversations(
            transcript(tmp_path / "b.jsonl", "More", cwd=cwd)
        ).passages


def test_a_fork_in_codex_goes_on_with_its_parent(memory, tmp_path):
    def rollout(day, opening, *texts):
        rows = [("event_msg", {"type": "user_message", "message": text}) for text in texts]
        stamped = [
            {"timestamp": f"2026-01-0{day}", "type": kind, "payload": payload}
            for kind, payload in [("session_meta", opening), *rows]
        ]
        return write_lines(tmp_path / f"{day}.jsonl", stamped)

    parent = str(uuid.uuid4())
    memory.add_conversations(rollout(1, {"id": parent}, "Never use eval here."))
    fork = rollout(
        2, {"id": str(uuid.uuid4()), "forked_from_id": parent}, "Never use eval here.", "Own"
    )
    assert (memory.add_conversations(fork).passages, memory.review().items) == (1, [])


def test_what_could_not_be_read_stays_reported(memory, tmp_path):
    file = write(tmp_path / "a.jsonl", "{broken\n")
    memory.add_conversations(file)
    memory.add_conversations(transcript(file, "More"))
    assert "a.jsonl:1" in memory.conversations().notes[0]
    assert "cannot read" in memory.add_conversations(write(tmp_path / "b.jsonl", "{}\n")).notes[0]
