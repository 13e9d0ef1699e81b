import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carnet import CarnetError
from carnet.model.actions import arguments_of
from carnet.model.capability import Target, read_capability
from helpers import agent, all_bytes, call, git, refused, write
from upstreams import SECRET, all_have_ended, approve

pytestmark = pytest.mark.usefixtures("keywords_only")

GIT = """---
type: capability
title: Git
actions:
  log:
    description: Show the latest commits
    reads: true
    args: [log, --format=%s, "--max-count={count}", ["--author", "{author}"], "{merges}", "{ref}", --, "{paths}"]
    params:
      count: {type: integer}
      author: {}
      merges: {type: boolean, flag: --merges}
      ref: {}
      paths: {type: array}
  hash:
    args: [hash-object, --stdin]
    params: {text: {in: input, required: true}}
---
"""  # noqa: E501
SCRIPT = """
import json, os, subprocess, sys, time
key, mode = os.environ["KEY"], sys.argv[1]
child = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"])
open("started", "a").write(f"{os.getpid()} {child.pid}\\n")
if mode == "hang":
    print("Waiting with", key, file=sys.stderr, flush=True)
    time.sleep(600)
while mode == "flood":
    sys.stdout.write("x" * 65536)
if mode == "latin":
    sys.stdout.buffer.write(b"caf\\xe9")
    sys.exit()
if mode == "fail":
    sys.exit("noise " * 100_000 + key)
sys.stdout.write("\\0" + key if mode == "binary" else json.dumps([sys.argv[1:], dict(os.environ)]))
"""
ACTION = read_capability("personal", "_capabilities/git.md", GIT).actions["log"]


@pytest.fixture
def script(memory, vault, monkeypatch):
    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase")
    memory.set_secret("TOKEN", SECRET)
    write(
        vault / "_capabilities/s.md",
        '---\nactions: {run: {args: ["{mode}"], params: {mode: {}}}}\n---\n',
    )

    def run(mode, **options):
        memory.name_program(
            "s", [sys.executable, "-S", "-c", SCRIPT], secret=["KEY=TOKEN"], **options
        )
        approve(memory, "s")
        return memory.invoke("s", "run", {"mode": mode})

    return run


@pytest.mark.anyio
async def test_git_through_an_mcp_client(cli, repository, tmp_path):
    git(repository, "commit", "--allow-empty", "-m", "Add the cart")
    cli("capabilities", "add", write(tmp_path / "git.md", GIT))
    assert "capabilities program git" in cli.run("approve", "git", "--yes", code=1).stderr
    cli("capabilities", "program", "git", "--", "git", "--no-pager")
    assert "git --no-pager\n" in cli("approve", "git", "--yes")
    async with agent(repository) as client:

        async def invoke(action, failing=False, **params):
            return await call(
                client, "invoke", failing, capability="git", action=action, params=params
            )

        assert (await invoke("log", count=1, author="Test")).splitlines()[1:] == ["  Add the cart"]
        assert "Add the cart" not in await invoke("log", merges=True)
        assert "ce013625030ba8dba906f756967f9e9ca394464a" in await invoke("hash", text="hello\n")
        assert (await invoke("log", ref="$(touch ran); x")).startswith("Exit code 128")
        assert "pass for an option" in await invoke("log", True, ref="--output=ran")
    assert not (repository / "ran").exists()
    assert ["git.log", "exit 128"] in [event["ids"] for event in cli.json("audit")["events"]]


@settings(max_examples=150)
@given(st.text("-+@=a {}\0ref", max_size=6), st.lists(st.text("-a{}", max_size=3), max_size=2))
def test_a_value_is_one_whole_argument_and_never_an_option(ref, paths):
    is_unfit = "\0" in ref or any(text.startswith(("-", "+", "@")) for text in [ref, *paths])
    try:
        words = arguments_of(ACTION, ACTION.checked({"ref": ref, "paths": paths}))
    except CarnetError:
        words = None
    assert words == (None if is_unfit else ["log", "--format=%s", ref, "--", *paths])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"{ref}"', '"--{ref}"', "part of an option's name"),
        ('"{ref}"', "{ref}", "Put holes in quotes"),
        ('"{ref}", ', "", "have no {ref}"),
        ("title: Git", "program: sh", "cannot name a program"),
    ],
)
def test_a_file_that_is_unsafe_or_mistaken_says_why(memory, tmp_path, old, new, said):
    with refused("invalid", said):
        memory.add_capability(write(tmp_path / "git.md", GIT.replace(old, new)))


def test_another_program_or_other_arguments_need_another_approval(memory, vault):
    file = write(vault / "_capabilities/git.md", GIT)
    with refused("needs_approval", "capabilities program git"):
        memory.invoke("git", "log")
    for change in (
        lambda: memory.name_program("git", ["git"]),
        lambda: memory.name_program("git", ["git"], env=["GIT_DIR=elsewhere"]),
        lambda: write(file, GIT.replace("--stdin", "-w, --stdin")),
    ):
        shown = memory.capability("git").digest
        change()
        with refused("changed"):
            memory.approve_capability("git", shown or "")
        with refused("needs_approval", "approve git"):
            memory.invoke("git", "log")
        approve(memory, "git")
        assert memory.invoke("git", "log").exit_code == 128


def test_the_environment_is_clean_and_the_secret_stays_in(script, home, memory):
    words, environment = json.loads(script("${KEY}").body)
    assert (words, environment["KEY"]) == (["${KEY}"], "[secret]")
    assert not {"CARNET_SECRETS_KEY", "HF_HOME"} & environment.keys()
    failed, binary = script("fail"), script("binary")
    kept = {file.name: file.read_bytes() for file in (home / "state/artifacts").iterdir()}
    assert (failed.status, failed.exit_code) == (500, 1)
    assert kept[failed.artifact].endswith(b"noise [secret]")
    assert kept[binary.artifact] == b"\0[secret]"
    assert SECRET.encode() not in all_bytes(home)
    all_have_ended()


def test_output_in_another_charset_is_kept_as_it_came(script, home):
    assert (home / "state/artifacts" / script("latin").artifact).read_bytes() == b"caf\xe9"


def test_options_that_would_have_no_effect_are_refused(memory, tmp_path):
    file = write(tmp_path / "git.md", GIT)
    with refused("usage", "--secret is for an OpenAPI document"):
        memory.add_capability(file, secret="TOKEN")
    memory.add_capability(file)
    memory.name_program("git", ["git"])
    approve(memory, "git")
    with refused("not_found", "no connections"):
        memory.invoke("git", "log", connection="work")


def test_a_program_keeps_the_digest_that_earlier_releases_approved():
    assert Target(["/bin/git"]).digest == "bf17fc21783829685cc0b8bb"


def test_time_and_output_are_limited(script):
    with refused("upstream", r"over 2 seconds.*Waiting with \[secret\]"):
        script("hang", timeout=2)
    with refused("too_large", "over 10 MB"):
        script("flood")
    all_have_ended()
