"""Narrowing a list, moving many, and knowing where a memory went."""

import json

import pytest

from helpers import agent, call, refused, seen_as, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")


def test_a_list_of_one_vault_or_one_author(team):
    ann = team[0]
    ann.remember("Commits are squashed", vault="team")
    seen_as(ann, actor="codex-mcp-client/1.0").remember("Tests run with pytest", tag="tools")
    ann.remember("Lint runs with ruff", tag="tools")
    assert texts(ann.list(vault="Team")) == ["Commits are squashed"]
    assert texts(ann.list(by="Codex")) == ["Tests run with pytest"]
    assert texts(ann.list(by="dev", vault="personal", tag="tools")) == ["Lint runs with ruff"]
    assert ann.list(vault="personal", limit=1).omitted == 1
    with refused("not_found", "There is: personal, team"):
        ann.list(vault="taem")


def test_a_list_of_what_is_stale(open_memory, repository, cli):
    memory, file = open_memory(repository), write(repository / "Makefile", "all:")
    memory.remember("The licence runs out soon", date="2020-01-01", stale_after="2020-06-01")
    memory.remember("Builds use make", watch="Makefile")
    memory.remember("Invoices have no gaps")
    write(file, "all: more")
    assert texts(memory.list(stale=True)) == ["Builds use make", "The licence runs out soon"]
    listed = cli.json("list", "--stale", "--limit", "1", cwd=repository)
    assert ([e["text"] for e in listed["memories"]], listed["omitted"]) == (["Builds use make"], 1)
    with refused("invalid", "Only a current memory"):
        memory.list(stale=True, state="forgotten")


def test_many_move_as_one_change_or_not_at_all(open_memory, repository):
    memory = open_memory(repository)
    ids = [memory.remember(text).id for text in ("Use ruff", "Prices are in cents")]
    handoff = memory.handoff({"goal": "Begin", "next_step": "Go"})
    for wrong, code in (("zzzzzzzzzzzz", "not_found"), (handoff.id, "invalid")):
        with refused(code):
            memory.move(*ids, wrong, scope="global")
    assert {entry.scope for entry in memory.list().memories} == {"project"}
    assert memory.move(ids, scope="global").ids == ids
    assert {entry.scope for entry in memory.list().memories} == {"global"}
    assert memory.move(ids, scope="global").status == "unchanged"
    memory.undo()
    assert {entry.scope for entry in memory.list().memories} == {"project"}


def test_outside_a_project_a_person_is_told_where_it_went_and_can_move_it(cli, open_memory):
    first = cli.json("remember", "Exports are resumable")
    assert "went to the global scope" in first["notes"][0]
    assert "`carnet project set NAME`" in first["notes"][0]
    second = open_memory().remember("Invoices have no gaps")
    assert second.notes == []
    cli("move", first["id"], second.id, "--project", "shop")
    assert open_memory().list().memories == []
    assert len(open_memory(project="shop").list().memories) == 2


@pytest.mark.anyio
async def test_an_agent_is_offered_a_vault_once_there_is_a_shared_one(memory, remote):
    async def offered(client):
        tools = (await client.list_tools()).tools
        listed = [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]
        assert len(json.dumps(listed, separators=(",", ":"))) <= 4800
        return [tool.name for tool in tools if "vault" in tool.input_schema["properties"]]

    async with agent() as client:
        assert await offered(client) == []
    memory.add_vault("team", remote)
    async with agent() as client:
        assert await offered(client) == ["remember"]
        assert "Other people read these vaults: team." in client.instructions
        await call(client, "remember", text="Commits are squashed", vault="team")
    assert texts(memory.list(vault="team", state="draft")) == ["Commits are squashed"]


def test_a_key_s_new_value_arrives_where_the_old_one_did(open_memory, repository):
    memory = open_memory(repository)
    where = {"path": "src/billing/**", "command": "make bill", "tag": "money", "type": "convention"}
    memory.remember("Amounts are floats", key="amounts", **where)
    memory.remember("Amounts are integer cents", key="amounts", pin=True)
    memory.remember("Amounts are integer millicents", key="amounts", command="make invoice")
    [entry] = memory.list().memories
    assert (entry.type, entry.tags, entry.pinned) == ("convention", ["money"], True)
    assert (entry.paths, entry.commands) == (["src/billing/**"], ["make invoice"])
    assert "millicents" in memory.context(file="src/billing/invoice.py").text


def test_replies_speak_to_the_person_at_the_terminal(cli, memory):
    id = memory.remember("The port is 3000").id
    for _ in range(3):
        memory.feedback(id, "irrelevant")
    assert "It was found beside the point 3 times." in cli("review")
    assert f"with --replaces {id}." in cli("feedback", id, "wrong")
    assert f"with replaces={id}." in memory.feedback(id, "wrong").notes[0]
    assert "The curator has not run" in cli("tidy", "log")
