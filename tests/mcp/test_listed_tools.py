"""The tools for capabilities are listed only while there is something to invoke."""

import anyio
import pytest
from mcp import types

from helpers import agent, call, write
from upstreams import approve

pytestmark = [pytest.mark.anyio, pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

API = "---\ntype: capability\nbase_url: https://api.example.com\nactions:\n  me: {path: /me}\n---\n"
BOTH = {"invoke", "list_capabilities"}


async def listed(client):
    return BOTH & {tool.name for tool in (await client.list_tools()).tools}


async def test_a_session_is_told_of_the_first_approval_and_the_last_removal(memory, vault):
    sent, changes = anyio.create_memory_object_stream(10)

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            await sent.send(message)

    memory.remember("Use tabs")
    write(vault / "_capabilities/api.md", API)
    async with sent, changes, agent(mode="legacy", message_handler=on_message) as client:
        assert client.server_capabilities.tools.list_changed
        assert await listed(client) == set()
        assert "api" in await call(client, "list_capabilities")
        assert "approve api" in await call(client, "invoke", True, capability="api", action="me")
        with anyio.fail_after(60):
            approve(memory, "api")
            await changes.receive()
            assert await listed(client) == BOTH
            memory.remove_capability("api")
            await changes.receive()
            assert await listed(client) == set()


async def test_a_subscription_outlives_the_daemon_and_does_not_restart_it(
    cli, memory, vault, monkeypatch
):
    monkeypatch.delenv("CARNET_DAEMON", raising=False)
    memory.remember("Use tabs")
    write(vault / "_capabilities/api.md", API)
    async with agent() as client, client.listen(tools_list_changed=True) as changes:
        assert cli.json("daemon", "status")["running"]
        await anyio.to_thread.run_sync(cli, "daemon", "stop")
        assert not (await anyio.to_thread.run_sync(cli.json, "daemon", "status"))["running"]
        assert await listed(client) == set()
        await call(client, "recall", query="tabs")
        approve(memory, "api")
        with anyio.fail_after(60):
            await anext(aiter(changes))
        assert await listed(client) == BOTH
