import copy
import functools
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from contextlib import asynccontextmanager, contextmanager

import pytest
import yaml

from carnet import CarnetError
from carnet.runtime.daemon import control

CARNET = [sys.executable, "-m", "carnet"]


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", "-C", folder, *identity, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        | {"GIT_CONFIG_GLOBAL": os.devnull},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def make_repository(folder, remote=None):
    folder.mkdir(parents=True)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "commit", "-q", "--allow-empty", "-m", f"Start {folder}")
    if remote:
        git(folder, "remote", "add", "origin", remote)
    return folder


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_lines(path, objects):
    return write(path, "".join(json.dumps(line) + "\n" for line in objects))


def fields_of(path):
    """A file's frontmatter, as any other YAML reader sees it."""
    with open(path, encoding="utf-8") as file:
        return yaml.safe_load(file.read().split("\n---\n")[0])


def texts(result):
    return [
        entry.text for entry in getattr(result, "results", None) or getattr(result, "memories", [])
    ]


@contextmanager
def refused(code, match=None):
    with pytest.raises(CarnetError, match=match) as caught:
        yield caught
    assert caught.value.code == code


class Cli:
    """The real command, in a process of its own."""

    def run(self, *arguments, code=0, input=b"", env=None, **options):
        done = subprocess.run(
            [*CARNET, *map(str, arguments)],
            capture_output=True,
            input=input,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            timeout=120,
            **options,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def __call__(self, *arguments, **options):
        return self.run(*arguments, **options).stdout

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options))


@asynccontextmanager
async def agent(cwd=None, name="test-agent", env=None, **options):
    """The official MCP client, connected to a real `carnet mcp`."""
    from mcp import Client, StdioServerParameters
    from mcp.types import Implementation

    server = StdioServerParameters(
        command=CARNET[0], args=[*CARNET[1:], "mcp"], env=os.environ | (env or {}), cwd=cwd
    )
    info = Implementation(name=name, version="1.0")
    async with Client(server, client_info=info, **options) as client:
        yield client


async def call(client, tool, failing=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == failing, result.content
    assert result.structured_content is None
    return result.content[0].text


def made_up_key():
    return "AK" + "IA" + "Q7XM4TZB" + "2RLP6WNC"


def all_bytes(folder):
    """Every name and every byte below a folder, and the contents of the git objects there.

    Objects are found by their files and not by asking a repository, so that those of a push in
    quarantine or of a half-deleted repository count too.
    """
    archive = _snapshot(folder)
    loose, packs = [], []
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            if _LOOSE_OBJECT.search(member.name):
                # Unlike `zlib.decompress`, this reads as much as there is of a file cut short.
                loose.append(zlib.decompressobj().decompress(tar.extractfile(member).read()))
            elif _PACK.search(member.name):
                packs.append((member.name, tar.extractfile(member).read()))
    return b"".join([archive, *loose, _unpacked(packs) if packs else b""])


_LOOSE_OBJECT = re.compile(r"/[0-9a-f]{2}/([0-9a-f]{38}|tmp_obj_\w+)$")
_PACK = re.compile(r"/pack/([^/]+\.pack|tmp_pack_\w+)$")


def _snapshot(folder):
    """A tar archive of a folder, read in a pass during which nothing in it changed.

    Another process reads it: closing a file here would drop this one's locks on an open database.
    """
    assert folder.is_dir()
    for _ in range(50):
        done = subprocess.run(["tar", "-cf", "-", "-C", folder, "."], capture_output=True)
        if done.returncode == 0:
            return done.stdout
    raise AssertionError(f"Cannot read all of {folder}: {done.stderr.decode(errors='replace')}")


def _unpacked(packs):
    """The contents of the objects in git's pack files, with their deltas applied."""
    with tempfile.TemporaryDirectory() as scratch:
        git(scratch, "init", "-q", "--bare", "--template=")
        run = functools.partial(subprocess.run, cwd=scratch, capture_output=True)
        command = ["git", "--git-dir=."]
        for name, data in packs:
            if name.endswith(".pack"):
                run([*command, "index-pack", "--stdin"], input=data, check=True)
            else:
                # Git was still writing this one, so it may fail after the objects that are whole.
                run([*command, "unpack-objects", "-r"], input=data)
        return run([*command, "cat-file", "--batch", "--batch-all-objects"], check=True).stdout


TRACKER = """---
type: capability
title: Issue tracker
base_url: http://127.0.0.1:1
auth: {secret: TRACKER_TOKEN, header: Authorization}
actions:
  search_issues: {description: Search issues, path: /issues, params: {query: {required: true}}}
  create_issue:
    description: Create an issue
    method: POST
    path: /issues
    params: {title: {required: true}, priority: {enum: [low, high]}}
  close_issue:
    description: Close an issue
    method: POST
    path: /issues/{number}/close
    params: {number: {type: integer}}
---
"""


def seen_as(memory, **origin):
    """The same open memory, for another actor, folder or project."""
    other = copy.copy(memory)
    other._asking = memory._asking.but(**origin)
    return other


def with_store(memory, work):
    """For a look at what no operation shows."""
    with memory._backend._store() as store:
        store.refresh()
        return work(store)


def stop_daemons(folder):
    for lock in folder.glob("**/state/daemon/lock"):
        control.stop(str(lock.parents[2]))


def unavailable(what, why):
    """Where REQUIRE_ and that name is set, as in CI, a test may not be left out."""
    (pytest.fail if os.environ.get(f"REQUIRE_{what}") else pytest.skip)(why)


@contextmanager
def running(*command, stdin=subprocess.DEVNULL, **options):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, stdin=stdin, **output, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
