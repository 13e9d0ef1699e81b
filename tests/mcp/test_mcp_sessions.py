"""An MCP server whose worktree is deleted, or for which Carnet is switched off."""

import pytest

from helpers import agent, call, git

pytestmark = [pytest.mark.anyio, pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]


async def test_a_server_outlives_its_worktree_and_its_daemon(
    cli, open_memory, repository, tmp_path
):
    open_memory(repository).remember("Use tabs")
    git(repository, "worktree", "add", "-q", tmp_path / "tree")
    async with agent(cwd=tmp_path / "tree") as client:
        git(repository, "worktree", "remove", tmp_path / "tree")
        assert "Use tabs" in await call(client, "recall", query="tabs", cwd=str(repository))
        assert "Use tabs" in await call(client, "recall", query="tabs")
        cli("daemon", "stop")
        assert "project shop" in await call(client, "remember", text="Amounts are cents")


async def test_a_server_offers_and_stores_nothing_where_carnet_is_off(open_memory, repository):
    async def offered(client):
        return bool((await client.list_tools()).tools), bool(client.instructions)

    memory = open_memory(repository)
    async with agent(cwd=repository) as client:
        assert await offered(client) == (True, True)
        memory.switch_project(on=False)
        assert "Error (off)" in await call(client, "remember", failing=True, text="Use tabs")
    for options in ({"cwd": repository}, {"env": {"CARNET_OFF": "1"}}):
        async with agent(**options) as client:
            assert await offered(client) == (False, False)
            await call(client, "remember", failing=True, text="Use tabs")
    assert memory.list(all_projects=True).memories == []
