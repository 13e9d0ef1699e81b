"""Secrets that are known by their value, private text, and the words of purged memories."""

import json
import sqlite3
from contextlib import closing

import pytest

from carnet.conversations import intake
from carnet.model.results import render
from carnet.text.secrets.redaction import MARK
from helpers import all_bytes, eventually, refused, with_store, write, write_lines
from transcripts import Ran, row, said, transcript

pytestmark = pytest.mark.usefixtures("keywords_only")

# By itself, neither looks like a secret.
VALUE = "kumquat" + "lantern7"
WEAK = "otter" + "92"
SETTINGS = f"APP_NAME=shop\nDB_PASSWORD={VALUE}\n" + "# More settings follow.\n" * 60
QUOTE = f"I connected with {VALUE} and it worked."
SESSION = "0123456789abcdef-session"


def everything(memory):
    talks = memory.conversations(all_projects=True).conversations
    return [text for talk in talks for text in said(memory.conversation(talk.id))]


def is_stored(home, text):
    return text.lower().encode() in all_bytes(home).lower()


def claude_code(folder, output):
    return transcript(folder / "a.jsonl", "Connect", Ran("cat .env", output=output), QUOTE)


def claude_code_reading(folder, output):
    call = {"type": "tool_use", "id": "1", "name": "Read", "input": {"file_path": "/app/.env"}}
    numbered = "\n".join(f"{n:6}→{line}" for n, line in enumerate(output.split("\n"), 1))
    result = {"type": "tool_result", "tool_use_id": "1", "content": numbered}
    rows = row("assistant", [call]), row("user", [result])
    return transcript(folder / "a.jsonl", "Connect", *rows, QUOTE)


def claude_code_s_subagent(folder, output):
    transcript(folder / "a/subagents/a.jsonl", "Delegated", Ran("cat .env", output=output))
    transcript(folder / "a.jsonl", "Connect", QUOTE)
    return folder


def rollout(folder, *rows):
    payloads = [
        ("session_meta", {"id": SESSION}),
        *rows,
        ("event_msg", {"type": "agent_message", "message": QUOTE}),
    ]
    return write_lines(folder / "a.jsonl", [{"type": t, "payload": p} for t, p in payloads])


def codex(folder, output):
    call = {"type": "function_call", "name": "exec_command", "arguments": '{"cmd": "cat .env"}'}
    text = f"Chunk ID: 1\nProcess exited with code 0\nOutput:\n{output}"
    result = {"type": "function_call_output", "output": text}
    return rollout(folder, *(("response_item", own | {"call_id": "1"}) for own in (call, result)))


def codex_in_code_mode(folder, output):
    item = {"type": "CommandExecution", "command": ["cat", ".env"], "aggregated_output": output}
    return rollout(folder, ("event_msg", {"type": "item_completed", "item": item}))


def gemini(folder, output):
    call = {"id": "1", "name": "run_shell_command", "args": {"command": "cat .env"}}
    result = [{"functionResponse": {"response": {"output": f"Output: {output}"}}}]
    rows = [
        {"sessionId": SESSION, "projectHash": "0"},
        {"type": "gemini", "toolCalls": [call | {"status": "success", "result": result}]},
        {"type": "gemini", "content": QUOTE},
    ]
    return write_lines(folder / "session-1.jsonl", rows)


def copilot(folder, output):
    call = {"toolCallId": "1", "toolName": "bash", "arguments": {"command": "cat .env"}}
    events = [
        ("session.start", {"sessionId": SESSION}),
        ("tool.execution_start", call),
        ("tool.execution_complete", {"toolCallId": "1", "result": {"content": output}}),
        ("assistant.message", {"content": QUOTE}),
    ]
    return write_lines(folder / "events.jsonl", [{"type": t, "data": d} for t, d in events])


def opencode(folder, output):
    state = {"input": {"command": "cat .env"}, "output": output}
    parts = [{"type": "tool", "tool": "bash", "state": state}, {"type": "text", "text": QUOTE}]
    folder.mkdir()
    with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
        database.executescript(
            "CREATE TABLE session AS SELECT 's' AS id, NULL AS parent_id, '' AS directory;"
            "CREATE TABLE message AS SELECT 'm' AS id, 's' AS session_id, 1 AS time_created,"
            " 1 AS time_updated, '{}' AS data; CREATE TABLE part (id, message_id, data)"
        )
        database.executemany(
            "INSERT INTO part VALUES (?, 'm', ?)", enumerate(map(json.dumps, parts))
        )
    return folder / "opencode.db"


def cursor(folder, output):
    rows = [
        ("user", f"<attached_files>\n{output}</attached_files><user_query>Connect</user_query>"),
        ("assistant", QUOTE),
    ]
    return write_lines(
        folder / "1.jsonl", [{"role": r, "message": {"content": c}} for r, c in rows]
    )


def chatgpt(folder, output):
    def node(role, text, parent):
        content = {"content_type": "text", "parts": [text]}
        return {"parent": parent, "message": {"author": {"role": role}, "content": content}}

    mapping = {"a": node("tool", output, None), "b": node("assistant", QUOTE, "a")}
    return write(folder / "conversations.json", json.dumps([{"id": "1", "mapping": mapping}]))


def claude(folder, output):
    messages = [
        {"sender": "human", "text": "Connect", "attachments": [{"extracted_content": output}]},
        {"sender": "assistant", "text": QUOTE},
    ]
    talk = {"uuid": "1", "chat_messages": messages}
    return write(folder / "conversations.json", json.dumps([talk]))


WITH_CALLS = [
    *(claude_code, claude_code_reading, claude_code_s_subagent),
    *(codex, codex_in_code_mode, gemini, copilot, opencode),
]


@pytest.mark.parametrize(
    ("client", "output"),
    [
        *((client, SETTINGS) for client in (*WITH_CALLS, cursor, chatgpt, claude)),
        *((client, f"WAREHOUSE={VALUE}\n") for client in WITH_CALLS),
        (claude_code, f"{VALUE}\n"),
        (claude_code, f"\ufeffWAREHOUSE={VALUE}\r\n"),
        (chatgpt, f"DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K={VALUE}\n"),
    ],
    ids=lambda given: getattr(given, "__name__", None) or given[:8],
)
def test_a_value_from_a_tool_s_output_is_redacted_where_it_is_quoted(
    memory, home, tmp_path, client, output
):
    memory.add_conversations(client(tmp_path / "in", output))
    assert QUOTE.replace(VALUE, MARK) in everything(memory)
    assert not is_stored(home, "kumquat")


def test_the_same_words_stay_when_nothing_shows_them_to_be_secret(memory, tmp_path):
    listing = Ran("cat Makefile", output=f"IMAGE={VALUE}\n")
    example = Ran("cat tests.py", output='login(password="connected")\n')
    memory.add_conversations(transcript(tmp_path / "a.jsonl", "Go", listing, example, QUOTE))
    assert QUOTE in everything(memory)


@pytest.mark.parametrize(
    "turn",
    [
        row("user", f"<bash-stdout>{SETTINGS}</bash-stdout>"),
        row("user", f"<pasted_content>{'a log line, ' * 600}\n{SETTINGS}</pasted_content>"),
        row("assistant", [{"type": "tool_use", "name": "Write", "input": {"content": SETTINGS}}]),
        row("assistant", [{"type": "tool_use", "name": "login", "input": {"password": VALUE}}]),
        Ran(f"cat > settings <<END\n{SETTINGS}END"),
        Ran("make", error=f"Error: no rule\n\n\n\n\n\n\n\n\n\n\n\n\n{SETTINGS}"),
        row("user", f"It is <private>{VALUE}</private>"),
    ],
    ids=["shell", "clipped", "written", "argument", "here-document", "failure", "private"],
)
def test_any_part_that_is_not_stored_can_give_a_value_away(memory, home, tmp_path, turn):
    memory.add_conversations(transcript(tmp_path / "a.jsonl", "Go", turn, QUOTE))
    assert not is_stored(home, "kumquat")


@pytest.mark.parametrize("value", [VALUE, WEAK, "sunshine"])
def test_a_value_is_known_after_a_restart_and_without_its_transcript(
    open_memory, home, tmp_path, value
):
    file = transcript(tmp_path / "a.jsonl", "Go", Ran("cat .env", output=f"DB_PASSWORD={value}"))
    open_memory().add_conversations(file)
    file.unlink()
    open_memory().add_conversations(transcript(file, f"Then it took -p{value}"))
    assert everything(open_memory())[-1] == f"Then it took -p{MARK}"
    assert not is_stored(home, value)


def test_a_later_turn_redacts_what_is_stored_with_its_vectors(
    open_memory, home, tmp_path, monkeypatch
):
    monkeypatch.delenv("CARNET_EMBEDDING_MODEL")
    memory, long = open_memory(), f"{'x' * 595}/{VALUE} {'and more words ' * 20}"
    for name in "ab":
        turns = f"Always log in with {VALUE} here.", long
        memory.add_conversations(file := transcript(tmp_path / f"{name}.jsonl", *turns))
    assert VALUE in render(memory.tidy_next())

    def vectors():
        sql = "SELECT vector FROM vectors ORDER BY passage"
        return with_store(memory, lambda store: store.archive.open() and store.archive.rows(sql))

    before = vectors()
    open_memory().add_conversations(transcript(file, Ran("cat .env", output=SETTINGS)))
    assert not is_stored(home, "kumquat")
    assert not is_stored(home, "lantern")
    assert before[0][0] not in all_bytes(home)
    assert len(vectors()) == len(before)
    assert everything(memory).count(long.replace(VALUE, MARK).strip()) == 2
    titles = {talk.title for talk in memory.conversations().conversations}
    assert titles == {f"Always log in with {MARK} here."}


@pytest.mark.slow
def test_the_daemon_knows_a_value_across_its_restart(cli, memory, home):
    file = transcript(home.parent / ".claude/projects/a/a.jsonl", f"Try {WEAK}")

    def follow_until(text):
        cli("conversations", "follow")
        eventually(lambda: text in everything(memory))
        cli("daemon", "stop")

    follow_until(f"Try {WEAK}")
    transcript(file, Ran("cat .env", output=f"DB_PASSWORD={WEAK}"))
    follow_until(f"Try {MARK}")
    transcript(file, f"Again {WEAK}")
    follow_until(f"Again {MARK}")
    assert not is_stored(home, WEAK)


def test_a_weak_value_is_redacted_only_in_its_own_conversation(memory, tmp_path):
    transcript(tmp_path / "in/a.jsonl", f"The branch is {WEAK}")
    transcript(tmp_path / "in/b.jsonl", f"Try {WEAK}", f"So DB_PASSWORD={WEAK} works.")
    memory.add_conversations(tmp_path / "in")
    assert [text for text in everything(memory) if WEAK in text] == [f"The branch is {WEAK}"]


@pytest.mark.parametrize(
    "turn",
    [
        "The door code is <private>4821</private>",
        f"Read <private>{'A long letter. ' * 200} The door takes 4821.</private>",
        Ran("cat .env", output="DB_PASSWORD=" + "4821"),
    ],
    ids=["short", "long part", "output"],
)
def test_a_short_value_is_redacted_as_a_whole_word_in_its_conversation(memory, tmp_path, turn):
    memory.add_conversations(file := transcript(tmp_path / "a.jsonl", turn))
    memory.add_conversations(transcript(file, "I typed 4821, not 48210."))
    memory.add_conversations(transcript(tmp_path / "b.jsonl", "Use port 4821."))
    assert {f"I typed {MARK}, not 48210.", "Use port 4821."} < set(everything(memory))


def test_a_later_batch_redacts_an_earlier_one(memory, home, tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "_BATCH_CHARS", 500)
    turns = [f"Turn {n} has {WEAK}" for n in range(20)]
    turns.insert(10, Ran("cat .env", output=f"DB_PASSWORD={WEAK}"))
    assert memory.add_conversations(transcript(tmp_path / "a.jsonl", *turns)).passages == 21
    assert not is_stored(home, WEAK)


def test_a_value_in_the_secret_store_is_redacted_before_and_after_it_is_set(
    cli, memory, home, tmp_path
):
    value = "kumquat-" + "lantern-vexing-quorum"
    file = transcript(tmp_path / "a.jsonl", f"Try {value}")
    memory.add_conversations(file)
    assert is_stored(home / "state/conversations", value)
    cli(
        "secret", "set", "WAREHOUSE", input=value.encode(), env={"CARNET_SECRETS_KEY": "for a test"}
    )
    assert everything(memory) == [f"Try {MARK}"]
    memory.add_conversations(transcript(file, f"Always use {value} here."))
    assert not is_stored(home / "state/conversations", "kumquat")
    assert "kumquat" not in render(memory.tidy_next())


def test_no_secret_is_captured_or_given_to_the_curator(memory, home, tmp_path):
    said_first = f"Always log in with {VALUE}.\nWe use Redis."
    on_two_lines = f"Never use eval.\ndb_password:\n  {WEAK}xyz\nNever push to main."
    turns = said_first, Ran("cat .env", output=SETTINGS), "Fine.", on_two_lines
    memory.capture(transcript(tmp_path / "a.jsonl", *turns))
    memory.capture(write(tmp_path / "a.txt", f"Never print {VALUE}.\nAssistant:\n{SETTINGS}"))
    given = render(memory.tidy_next())
    assert all(words in given for words in ("Never push to main.", f"Never print {MARK}."))
    assert "kumquat" not in given
    assert not is_stored(home, "kumquat")


HIDDEN = "<private>Never tell zanzibar.</private>"
FILLER = "some more words\n" * 2000


@pytest.mark.parametrize(
    "turn",
    [
        f"We use Redis. {HIDDEN}",
        f"We use Redis. <PRIVATE>{'Never tell zanzibar. ' * 100}</PRIVATE>",
        f"We use Redis.\n{FILLER}<private>{FILLER}Never tell zanzibar.</private>",
        f"We use Redis.\n<pasted_content>{FILLER}<private></pasted_content>Never tell zanzibar.",
        row("user", ["We use Redis. <private>", {"type": "text", "text": "Never tell zanzibar."}]),
        row("user", ["<system-reminder>See <private></system-reminder>", f"We use Redis.{HIDDEN}"]),
    ],
    ids=["short", "many passages", "clipped", "clipped paste", "two blocks", "injected tag"],
)
def test_private_text_is_not_archived(memory, home, tmp_path, turn):
    others = row("assistant", f"Noted. {HIDDEN}"), Ran(f"echo '{HIDDEN}'", f"Error: {HIDDEN}")
    file = transcript(tmp_path / "a.jsonl", turn, *others)
    memory.add_conversations(file)
    assert everything(memory)[0].startswith("We use Redis.")
    assert not is_stored(home, "zanzibar")


def test_private_text_in_an_export_or_on_several_lines_of_a_text_is_left_out(
    memory, home, tmp_path
):
    talk = {"uuid": "1", "chat_messages": [{"sender": "human", "text": f"Hello {HIDDEN}"}]}
    memory.add_conversations(write(tmp_path / "conversations.json", json.dumps([talk])))
    assert everything(memory) == ["Hello"]
    text = "Hi <private>\r\n\r\nNever tell zanzibar.\r\n</private>\r\nWe use Redis.\r\n"
    memory.capture(write(tmp_path / "a.txt", text))
    [found] = memory.recall("Redis", conversations=True).passages
    assert (found.text, found.source[-2:]) == ("We use Redis.", ":5")
    assert not is_stored(home, "zanzibar")


FACT = "The staging server is called zanzibar."
TURNS = (
    "Fix the build. Remember that our staging\nserver is called **Zanzibar**! Then go on.",
    FACT,
    "The staging server is called heron.",
)
LEFT = ["Fix the build. [purged] Then go on.", TURNS[2]]


@pytest.mark.slow
@pytest.mark.parametrize("is_archived_first", [True, False])
def test_a_purge_erases_the_same_words_and_keeps_them_out(
    memory, home, tmp_path, is_archived_first
):
    file = transcript(tmp_path / "a.jsonl", *TURNS)
    if is_archived_first:
        memory.add_conversations(file)
    memory.purge(memory.remember(FACT).id)
    assert not is_stored(home, "zanzibar")
    memory.add_conversations(transcript(file, f"Remember that {FACT}"))
    assert everything(memory) == LEFT
    assert memory.capture(file).turns == 0
    assert not is_stored(home, "zanzibar")


@pytest.mark.slow
def test_a_purge_erases_earlier_wordings_and_the_turn_that_was_cited(memory, home, tmp_path):
    turns = "Deploy to zanzibar, that is our box", "Her door code is 4821.", "Run the tests."
    memory.add_conversations(transcript(tmp_path / "a.jsonl", *turns))
    [passage] = memory.recall("zanzibar", conversations=True).passages
    id = memory.remember("Run the tests. Her door code is 4821.", source=passage.id).id
    memory.edit(id, FACT)
    memory.purge(id)
    assert everything(memory) == ["Run the tests."]


@pytest.mark.slow
def test_a_purge_on_another_machine_reaches_the_archive_by_sync(pair, tmp_path):
    desk, laptop = pair
    id = desk.remember(FACT).id
    desk.sync()
    laptop.sync()
    laptop.add_conversations(transcript(tmp_path / "a.jsonl", *TURNS))
    desk.purge(id)
    desk.sync()
    laptop.sync()
    assert not is_stored(tmp_path / "laptop", "zanzibar")
    assert everything(laptop) == LEFT


def test_a_value_in_a_file_of_credentials_needs_no_telling_name(memory, tmp_path):
    chosen, region = "plum-" + "otter-77", "eu-west-12"
    output = f"MAILER={chosen}\nAWS_REGION={region}\n"
    turns = "Connect", Ran("cat .env", output=output), f"I see {chosen} in {region}."
    memory.add_conversations(transcript(tmp_path / "a.jsonl", *turns))
    assert everything(memory)[-1] == f"I see {MARK} in {region}."


def test_a_value_that_a_conversation_showed_to_be_secret_is_not_remembered(memory, tmp_path):
    id = memory.remember("The db is called shop").id
    memory.add_conversations(claude_code(tmp_path, SETTINGS))
    text = f"The db likes {VALUE}"
    for attempt in (
        lambda: memory.remember(text),
        lambda: memory.edit(id, text),
        lambda: memory.handoff({"goal": "Ship", "next_step": text}),
    ):
        with refused("secret", "a conversation showed"):
            attempt()
