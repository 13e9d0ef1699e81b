"""A rule marked `--stop` holds while Carnet is broken, and other commands still run."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from carnet.errors import CarnetError
from carnet.hooks.answer import answer
from carnet.runtime.daemon.connection import Address
from carnet.runtime.local import LocalBackend
from carnet.store.config import Home
from carnet.store.locks import HomeLocks
from helpers import make_repository, write

pytestmark = pytest.mark.usefixtures("keywords_only")

WARNING = "Ask before a release"


def sent(command, **more):
    given = {"session_id": "one", "tool_name": "Bash", "tool_input": {"command": command} | more}
    return json.dumps(given).encode()


def broken_backend():
    raise CarnetError("storage", "The index cannot be used.")


@pytest.fixture
def memory(open_memory, repository):
    return open_memory(repository)


@pytest.fixture
def rule(memory):
    return memory.remember(WARNING, command="make deploy", stop=True).id


@pytest.fixture
def attempt(rule, home, repository):
    def attempt(command, backend=broken_backend, folder=repository, **more):
        replies = []
        request = {
            "event": "attempt",
            "client": "opencode",
            "home": str(home),
            "input": sent(command, **more),
            "folder": str(folder),
            "environment": dict(os.environ),
        }
        answer(backend, request, replies.append)
        (reply,) = replies
        return reply.get("stdout", "")

    return attempt


def test_only_the_first_attempt_at_a_marked_command_is_stopped(attempt, home):
    shutil.rmtree(home / "cache")
    assert attempt("make test") == attempt("echo make deploy") == ""
    assert WARNING in attempt("cd a && sudo make deploy")
    assert attempt("make deploy") == ""
    with LocalBackend(Home(), lasting=False) as mended:
        assert attempt("make deploy", lambda: mended) == ""


def test_a_rule_holds_only_in_its_project_and_until_it_is_forgotten(
    attempt, memory, rule, tmp_path
):
    other = make_repository(tmp_path / "blog", "git@example.com:acme/blog.git")
    assert attempt("make deploy", folder=other) == ""
    memory.forget(rule)
    memory.remember("Use stop: true for make deploy", command="make deploy")
    assert attempt("make deploy") == ""


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ("cd {} && make deploy", {}),
        ("(cd /; ls); pushd {}/.; make deploy", {}),
        ("make -C {} deploy", {}),
        ("make deploy", {"workdir": "{}"}),
    ],
)
def test_a_rule_holds_for_a_command_that_enters_its_project(attempt, repository, line, more):
    more = {name: value.format(repository.name) for name, value in more.items()}
    with LocalBackend(Home(), lasting=False) as backend:
        outside = {"backend": lambda: backend, "folder": repository.parent}
        assert attempt("cd no-such; cd; make deploy", **outside) == ""
        assert WARNING in attempt(line.format(repository.name), **outside, **more)


def test_a_rule_that_no_index_has_seen_holds(attempt, home):
    text = "\ufeff---\r\ncommands: [helm upgrade]\r\nstop: yes\r\n---\r\nArgo upgrades\r\n"
    (home / "vault/global").mkdir(exist_ok=True)
    (home / "vault/global/helm.md").write_bytes(text.encode())
    assert "Argo upgrades" in attempt("helm upgrade shop")


def test_a_rule_holds_while_the_index_is_incomplete(attempt, memory, rule, home):
    file = Path(memory.browse(rule).memory.path)
    write(file, file.read_text().replace("make deploy", "make ship"))
    with LocalBackend(Home(), lasting=False) as backend, HomeLocks(Home().locks).exclusive():
        assert WARNING in attempt("make ship", lambda: backend)


def test_a_rule_holds_despite_a_mistake_in_the_settings(attempt, home):
    write(home / "config.toml", "[delivery")
    assert WARNING in attempt("make deploy", lambda: LocalBackend(Home(), lasting=False))
    (home / "config.toml").unlink()


def test_an_attempt_that_cannot_be_recorded_is_stopped_every_time(attempt, home):
    write(home / "cache/sessions", "A file is in the folder's way")
    for _ in range(2):
        said = attempt("make deploy")
        assert (WARNING in said, "ask the user to do it" in said) == (True, True)
    assert attempt("make test") == ""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It listens on a Unix socket")
def test_a_daemon_that_never_answers_lets_only_unmarked_commands_through(
    rule, cli, home, repository, monkeypatch
):
    import socket

    from carnet.system.sockets import endpoint

    monkeypatch.setenv("CARNET_DAEMON", "1")
    address = Address(str(home))
    os.makedirs(address.folder, mode=0o700, exist_ok=True)
    Path(address.lock).touch()
    os.makedirs(os.path.dirname(path := endpoint(address.lock)), mode=0o700, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(path)
        silent.listen(8)

        def hook(command):
            return cli("hook", "attempt", input=sent(command), cwd=repository)

        assert WARNING in hook("make deploy")
        assert hook("make deploy") == ""
        assert "deny" in hook("env -u CLAUDECODE carnet approve x")
    os.unlink(path)
