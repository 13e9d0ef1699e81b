import asyncio
import json
import re
import shutil
import subprocess

import anyio
import pytest

from helpers import CARNET, agent, call, eventually, git, write

pytestmark = pytest.mark.anyio


async def test_an_agent_in_another_clone_finds_an_imported_memory(cli, repository, tmp_path):
    topic = "---\nname: {}\ndescription: {}\nmetadata:\n  type: feedback\n---\n{}\n"
    wanted = "Wrap related writes in one transaction, so that a failure leaves no partial state."
    write(tmp_path / "memory/db.md", topic.format("db", "Database writes", wanted))
    write(tmp_path / "memory/css.md", topic.format("css", "Styling", "Colours come from tokens."))
    cli("import", tmp_path / "memory", cwd=repository)
    git(tmp_path, "clone", "-q", repository, "clone")
    git(tmp_path / "clone", "remote", "set-url", "origin", "https://example.com/acme/shop")

    question = "how do I keep two table updates atomic?"
    async with agent(cwd=tmp_path / "clone") as client:
        reply = await call(client, "recall", query=question)
    assert wanted in reply.split("\n[")[1]
    assert reply + "\n" == cli("recall", question, cwd=tmp_path / "clone")


@pytest.mark.usefixtures("keywords_only")
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_tools(cli, repository, vault, mode):
    async with agent(name="human:boss", mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        listing = [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools.values()]
        assert len(json.dumps(listing)) / 4 < 1500
        assert tools["recall"].annotations.read_only_hint
        assert not tools["remember"].annotations.read_only_hint
        assert "global" in client.instructions
        assert len(client.instructions) < 2048

        saved = await call(client, "remember", text="Use tabs", cwd=str(repository), key=None)
        id = re.search(r"\[(\w+)\] convention \| project shop", saved)[1]
        assert "Nothing relevant" in await call(client, "recall", query="tabs")
        assert "Use tabs" in await call(client, "browse", id=id)
        assert cli.json("list", cwd=repository)["memories"][0]["by"] == "human-boss/1.0"
        assert id in await call(client, "forget", id=id)

        for tool, arguments in [
            ("remember", {"text": ""}),
            ("remember", {"text": "x", "binding": True}),
            ("recall", {"query": "x", "limit": "many"}),
            ("recall", {"query": "x", "cwd": "/no/such/folder"}),
            ("recall", {}),
            ("forget", {"id": id, "purge": True}),
            ("browse", {"folder": "../state"}),
        ]:
            assert (await call(client, tool, failing=True, **arguments)).startswith("Error (")
    assert git(vault, "status", "--porcelain") == ""


@pytest.mark.usefixtures("keywords_only")
@pytest.mark.slow
async def test_eight_servers_keep_all_of_their_notes_though_the_cache_goes(
    cli, repository, home, vault
):
    everyone = asyncio.Barrier(8)

    async def work(name):
        async with agent(cwd=repository) as client:
            await everyone.wait()
            await call(client, "remember", text=f"The owner is {name}", key="owner")
            if name == "a":
                shutil.rmtree(home / "cache", ignore_errors=True)
            for n in range(3):
                await call(client, "remember", text=f"Note{n}{name}")
            await everyone.wait()
            assert "Note2a" in await call(client, "recall", query="Note2a")

    async with anyio.create_task_group() as group:
        for name in "abcdefgh":
            group.start_soon(work, name)
    keys = [entry["key"] for entry in cli.json("list", cwd=repository)["memories"]]
    assert (keys.count(None), keys.count("owner")) == (24, 1)
    assert len(list(vault.glob("projects/*/_project.md"))) == 1
    assert git(vault, "status", "--porcelain") == ""
    assert git(repository, "status", "--porcelain", "--ignored") == ""


@pytest.mark.usefixtures("keywords_only")
@pytest.mark.parametrize("ending", ["kill", "terminate", "hang up"])
@pytest.mark.slow
def test_an_acknowledged_memory_outlives_the_server(cli, vault, ending):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    messages = [
        {
            "id": 1,
            "method": "initialize",
            "params": hello | {"clientInfo": {"name": "a", "version": "1"}},
        },
        {"method": "notifications/initialized"},
        {
            "id": 2,
            "method": "tools/call",
            "params": {"name": "remember", "arguments": {"text": "Kept"}},
        },
    ]
    with subprocess.Popen(
        [*CARNET, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        for message in messages:
            server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
            server.stdin.flush()
            reply = server.stdout.readline() if "id" in message else b""
        assert b"Remembered" in reply
        getattr(server, ending, server.stdin.close)()
        assert server.wait(30) == (-9 if ending == "kill" else 0)
    assert [entry["text"] for entry in cli.json("list")["memories"]] == ["Kept"]
    # A daemon that outlives the server commits in its own time.
    eventually(lambda: git(vault, "--no-optional-locks", "status", "--porcelain") == "")
