"""An assistant that reaches memory by URL, and does not say which project it is asking about."""

import os
import re

import pytest

from dashboard import served
from helpers import call, make_repository
from hubs import Folder, Person

pytestmark = [pytest.mark.slow, pytest.mark.anyio]

MEMORIES = {
    None: [
        "We deploy on Tuesdays and Thursdays, never on Fridays.",
        "Use conventional commit messages.",
        "Pull requests need one approving review before they are merged.",
    ],
    "ledger": [
        "Timestamps are stored in UTC, and converted to the customer's time zone for display.",
        "When Alembic says that multiple head revisions are present, edit your down_revision.",
        "The development server listens on port 7101.",
    ],
    "shop": [
        "Prices are whole cents in an integer column.",
        "The development server listens on port 7102.",
    ],
}


@pytest.fixture(scope="module")
def hub(tmp_path_factory, model_folder):
    """With the real embedding model, which decides what is weak."""
    folder = Folder(tmp_path_factory.mktemp("hub"), CARNET_EMBEDDING_MODEL=os.fspath(model_folder))
    with folder.init('[policy]\nshared_writes = "store"').served() as running:
        yield running


@pytest.fixture(params=["hub", "serve"])
def assistant(request, home, open_memory):
    if request.param == "serve":
        for project, texts in MEMORIES.items():
            for text in texts:
                open_memory(project=project).remember(text)
        with served(home) as server:
            yield Person(server.base, server.token)
        return
    owner, team = map(request.getfixturevalue, ("owner", "team"))
    for project, texts in MEMORIES.items():
        for text in texts:
            owner.remember(text, vault=team, project=project)
    owner.remember("Dates in my own notes are in the Lisbon time zone.", project="ledger")
    yield owner.invite(team, "reader").with_token()


def trusted(reply):
    """The place and text of each result that is not flagged weak."""
    found = re.findall(r"^\[\w+\] \w+ \| ([\w ]+)(.*)\n  (.*)", reply, re.M)
    return [(place.strip(), text) for place, rest, text in found if "WEAK" not in rest]


async def test_it_finds_each_project_s_memories_and_the_rest_are_weak(assistant):
    time_zone, alembic, port = (("project ledger", text) for text in MEMORIES["ledger"])
    other_port = "project shop", MEMORIES["shop"][1]
    async with assistant.mcp() as client:

        async def recall(query, **more):
            return trusted(await call(client, "recall", query=query, **more))

        assert await recall("Which time zone do we persist dates in?") == [time_zone]
        assert await recall("Multiple head revisions are present") == [alembic]
        assert await recall("Can I deploy on a Friday?") == [("global", MEMORIES[None][0])]
        both = await call(client, "recall", query="Which port is the server on?")
        assert (sorted(trusted(both)), "OUTDATED" in both) == ([port, other_port], False)
        assert await recall("Which port is ledger's server on?") == [port]
        assert await recall("Which port is the shop's server on?") == [other_port]
        assert await recall("Which port is the server on?", project="shop") == [other_port]
        assert len(await recall("What did we learn today?")) == 8

        answer = await call(client, "query", request="Which time zone do we persist dates in?")
        assert (trusted(answer), "Lisbon" in answer) == ([time_zone], False)

        page = await call(client, "browse")
        while folders := re.findall(r"^(\S*(?:@\w+|projects|shop-\S+)/) \(", page, re.M):
            page = await call(client, "browse", id=folders[-1])
        assert MEMORIES["shop"][0] in page


async def test_a_project_that_is_switched_off_stays_out(home, cli, open_memory, tmp_path):
    for name in ("ledger", "shop"):
        repository = make_repository(tmp_path / name, f"git@example.com:acme/{name}.git")
        open_memory(repository).remember(MEMORIES[name][-1])
    cli("project", "off", "--project", "shop")
    with served(home) as server:
        async with Person(server.base, server.token).mcp() as client:
            said = await call(client, "recall", query="Which port is the server on?")
    assert trusted(said) == [("project ledger", MEMORIES["ledger"][-1])]


def test_an_agent_in_a_folder_outside_any_project_still_gets_none_of_them(open_memory):
    open_memory(project="shop").remember(MEMORIES["shop"][0])
    assert open_memory(actor="helper/1").recall("prices in cents").results == []
