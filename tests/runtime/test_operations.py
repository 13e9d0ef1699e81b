"""Walking the table of operations."""

import collections.abc
import dataclasses
import inspect
import json
import marshal
import os
import subprocess
import sys
import types
import typing
from datetime import UTC, date, datetime
from pathlib import Path
from types import NoneType, UnionType

import pytest

from carnet import Carnet, results
from carnet.hub.backend import HubBackend
from carnet.runtime.daemon.serialising import deserialised, serialised
from carnet.runtime.operations import TABLE
from helpers import TRACKER, git, refused, seen_as, write
from transcripts import transcript

pytestmark = pytest.mark.usefixtures("keywords_only")

PLAIN = (str, int, float, bool, NoneType, date, datetime, typing.Any)
CONTAINERS = (
    *(list, tuple, dict, UnionType, typing.Union, os.PathLike),
    *(collections.abc.Sequence, collections.abc.Mapping),
)


def can_be_sent(hint):
    if dataclasses.is_dataclass(hint):
        parts = typing.get_type_hints(hint).values()
        return hint.__module__.endswith(".results") and all(map(can_be_sent, parts))
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return can_be_sent(typing.get_args(hint)[0])
    if origin in CONTAINERS:
        return all(map(can_be_sent, typing.get_args(hint)))
    return origin is typing.Literal or hint in PLAIN


@pytest.mark.parametrize("operation", TABLE.values(), ids=TABLE)
def test_its_arguments_and_result_are_typed_and_can_be_sent(operation):
    result = inspect.signature(operation.function).return_annotation
    if isinstance(result, types.UnionType):
        at_once, result = typing.get_args(result)
        assert typing.get_args(result)[1] is at_once
    if typing.get_origin(result) is collections.abc.Callable:
        result = typing.get_args(result)[1]
    assert dataclasses.is_dataclass(result)
    # A hook's operations are called inside the daemon, so their arguments are never sent.
    sent = [] if operation.rules.is_hook else operation.signature.parameters.values()
    for hint in [result, *(p.annotation for p in sent)]:
        assert can_be_sent(hint), hint


def test_a_python_method_has_its_operations_signature_and_docstring(memory):
    assert str(inspect.signature(memory.history)) == "(id)"
    assert inspect.getdoc(memory.recall).startswith("The memories that answer a question")
    methods = [name for name in dir(memory) if not name.startswith("_")]
    assert len(methods) > 50
    assert [name for name in methods if not inspect.getdoc(getattr(memory, name))] == []


def test_every_type_in_a_python_methods_result_is_exported():
    def types_in(hint):
        parts = typing.get_args(hint)
        if dataclasses.is_dataclass(hint):
            yield hint
            parts = typing.get_type_hints(hint).values()
        for part in parts:
            yield from types_in(part)

    methods = (getattr(Carnet, name) for name in dir(Carnet) if not name.startswith("_"))
    functions = (getattr(method, "function", method) for method in methods)
    found = {kind for own in functions for kind in types_in(own.__annotations__["return"])}
    assert len(found) > 40
    assert found | {results.Result, results.Inbox} == {
        getattr(results, name) for name in results.__all__
    }


def test_an_agent_is_refused_what_only_a_person_can_do(memory):
    theirs = {name for name, operation in TABLE.items() if operation.rules.only_a_person_can}
    assert theirs >= {"approve", "approve_capability", "purge", "set_secret", "undo", "add_vault"}
    for name in theirs:
        with refused("policy", "Only a person"):
            getattr(seen_as(memory, actor="agent/1")._asking, name)()


def test_a_hub_offers_nothing_that_names_a_path_or_its_own_settings(memory):
    for name, operation in TABLE.items():
        takes = operation.signature.parameters.keys()
        # Theirs are only matched against a repository's, and a hub's caller has none.
        if name in ("remember", "edit", "try_card", "context"):
            takes -= {"path", "file"}
        if takes & {"path", "paths", "file", "url", "remote", "link", "transcript"}:
            assert not operation.rules.hub, name
        if not operation.rules.hub:
            with refused("forbidden"):
                HubBackend(None, None).call(name, {}, memory._asking.origin)


def test_reads_write_nothing_and_their_results_come_through_whole(
    open_memory, repository, vault, cli
):
    memory = open_memory(repository)
    write(vault / "_capabilities/tracker.md", TRACKER)
    old = memory.remember("The port is 80", date=date(2025, 1, 1)).id
    id = memory.remember("The port is 81", replaces=old).id
    handoff = memory.handoff({"goal": "Ship", "next_step": "Test"}).id
    memory.add_conversations(transcript(repository.parent / "a.jsonl", "Hello", "Hi"))
    talk = memory.conversations().conversations[0].id
    memory.sync_status()
    head = git(vault, "rev-parse", "HEAD")
    samples = {"id": id, "query": "port", "request": "port?", "name": "tracker", "limit": 5}
    samples |= {
        "vault": "personal",
        "command": "make",
        "verdict": "wrong",
        "ids": [id],
        "seen": [],
        "since": 0,
    }
    cli("hook", "start", input=json.dumps({"session_id": "a", "cwd": str(repository)}).encode())
    [session] = memory._asking.sessions_page().sessions
    for name, operation in TABLE.items():
        if operation.rules.writes or name in ("invoke", "export", "artifact_page"):
            continue
        needed = [p.name for p in operation.signature.parameters.values() if p.default is p.empty]
        given = samples | ({"id": handoff} if name.startswith(("handoff_", "pull_")) else {})
        given |= {"id": talk} if name in ("conversation", "conversation_page") else {}
        given |= {"id": session.id} if name == "session_page" else {}
        result = getattr(memory._asking, name)(**{key: given[key] for key in needed})
        assert deserialised(marshal.loads(marshal.dumps(serialised(result)))) == result, name
    memory.close()
    assert git(vault, "rev-parse", "HEAD") == head


def test_arguments_come_through_whole():
    given = {"a": (Path("x"), "\udcff", date(2025, 1, 2)), "b": [datetime.now(UTC), ("path", "y")]}
    assert deserialised(marshal.loads(marshal.dumps(serialised(given)))) == given


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("nothing", {}, "no operation"),
        ("recall", {"text": "x"}, "query"),
        ("recall", {"query": "x", "limit": "5"}, "limit has a wrong value"),
        ("remember", {"text": "x", "tag": [["a"]]}, "tag has a wrong value"),
        ("list", {"state": "\udcff"}, "state has a wrong value"),
        ("capability", {"name": "x", "tools": "search"}, "tools has a wrong value"),
    ],
)
def test_a_wrong_call_is_a_usage_error(memory, name, arguments, said):
    with refused("usage", said):
        memory._backend.call(name, arguments, memory._asking.origin)


def test_paths_dates_and_sets_are_taken_as_python_programs_give_them(memory):
    memory.remember("Use tabs", path=[Path("src")], tag={"style"}, date=date(2025, 1, 2))
    [entry] = memory.list(since=datetime(2025, 1, 1, tzinfo=UTC)).memories
    assert (entry.paths, entry.tags, entry.date[:10]) == (["src"], ["style"], "2025-01-02")


def test_python_can_do_what_the_command_line_can(open_memory, repository, remote, tmp_path):
    memory = open_memory(repository)
    assert memory.set_project("store").name == "store"
    assert memory.name_module("api", "services/api").modules == {"api": "services/api"}
    open_memory(project="library").remember("Use the client")
    assert memory.use_project("library").uses == ["library"]
    assert memory.projects().names == ["library", "store"]
    assert memory.add_vault("team", remote, kind="org").vaults[0].kind == "org"
    assert [vault.name for vault in memory.remove_vault("team").vaults] == ["personal"]
    added = memory.add_capability(write(tmp_path / "tracker.md", TRACKER))
    memory.approve_capability(added.name, added.digest)
    assert memory.capability("tracker").state == "needs_secret"
    assert memory.remove_capability("tracker").status == "removed"
    assert memory.secrets().secrets == []
    said = write(tmp_path / "said.txt", "Always run the linter before you push.")
    assert memory.capture(said).waiting == 1
    memory.remember("Run the linter first.")
    assert len(memory.forget_project().ids) == 1
    assert memory.reindex(rebuild=True).ok
    assert memory.audit(limit=1).events[0].action == "forget"


def test_the_operations_that_a_daemon_imports_as_it_starts_do_not_import_the_mcp_sdk():
    program = """
import sys
from carnet.runtime.operations import TABLE

for operation in TABLE.values():
    if not operation.rules.in_own_process:
        operation.function
        assert "mcp" not in sys.modules, operation.name
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
