"""A coding client as the language model, played by a script, and `consult` at an endpoint."""

import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from carnet.curator.language_model import (
    TEXT,
    ModelFailed,
    Usage,
    array,
    consult,
    recipient,
    record,
)
from carnet.store.config import LanguageModelConfig
from helpers import eventually, made_up_key, running, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The client is a POSIX script")

CLAUDE, CODEX = LanguageModelConfig(client="claude-code"), LanguageModelConfig(client="codex")
SCHEMA = record(changes=array(TEXT)) | {"additionalProperties": False}
LONG = {"changes": [{"id": n, "paths": [f"<think>{made_up_key()}"]} for n in range(600)]}
SCRIPT = """#!{python}
import json, os, pathlib, subprocess, sys, time
here = pathlib.Path(__file__).parent
if sys.argv[1] in ("debug", "mcp"):
    print('{{"models": [{{}}]}}' if sys.argv[1] == "debug" else '[{{"name": "own"}}]')
    sys.exit()
seen = dict(arguments=sys.argv, given=sys.stdin.read(), variables=dict(os.environ))
seen |= dict(folder=os.getcwd(), files=os.listdir())
(here / "seen.json").write_text(json.dumps(seen))
{body}
"""
HANG = """
child = subprocess.Popen(["/bin/sleep", "100"], start_new_session=True)
(here / "ids").write_text(f"{os.getpid()} {child.pid}")
(here / "ids").rename(here / "started")
time.sleep(100)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)

    def install(body):
        for name in ("claude", "codex"):
            write(tmp_path / name, SCRIPT.format(python=sys.executable, body=body))
            (tmp_path / name).chmod(0o755)

    return install


def printing(*rows):
    return "\n".join(f"print({json.dumps(row)!r})" for row in rows)


def result(**fields):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 90, "output_tokens": 7}
    return printing({"type": "result", "usage": usage, "total_cost_usd": 0.25} | fields)


def tidy(model, seconds=30, given=("A note",)):
    return consult(model, "Tidy.", given, SCHEMA, seconds)


def test_the_client_runs_apart_from_any_session_and_its_long_reply_is_taken(
    install, tmp_path, monkeypatch
):
    install(result(structured_output=LONG))
    session = {"CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "AI_AGENT"}
    for name in session:
        monkeypatch.setenv(name, "1")
    given = [made_up_key(), "é" * 200_000]
    with ThreadPoolExecutor() as thread:
        assert thread.submit(tidy, CLAUDE, given=given).result() == (LONG, Usage(95, 7, 0.25))
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert (json.loads(seen["given"]), seen["files"]) == (given, [])
    assert not os.path.exists(seen["folder"])
    assert seen["variables"]["CARNET_OFF"] == "1"
    assert not session & seen["variables"].keys()


def test_codex_has_the_users_servers_turned_off_and_unreported_tokens_are_estimated(
    install, tmp_path
):
    message = {"type": "agent_message", "text": '{"changes": ["abc"]}'}
    install(printing({"type": "item.completed", "item": message}, {"type": "turn.completed"}))
    reply, usage = tidy(CODEX, given="x" * 4000)
    assert (reply, usage[1:]) == ({"changes": ["abc"]}, (5, None))
    assert 1000 < usage.input_tokens < 1100
    arguments = json.loads((tmp_path / "seen.json").read_text())["arguments"]
    assert "mcp_servers={'own'={enabled=false}}" in arguments


@pytest.mark.parametrize(
    ("model", "body", "cause", "spent"),
    [
        (CLAUDE, result(is_error=True, result="Not logged in · Please run /login"), "signed", 95),
        (CLAUDE, result(is_error=True, result="You've hit your limit"), "out of quota", 95),
        (CLAUDE, result(result="Happy to help!"), "cannot be used", 95),
        (CLAUDE, "sys.exit(\"error: unknown option '--safe-mode'\")", "newer Claude Code", 0),
        (CLAUDE, "print('[[[')", "ended with code 0 and no answer", 0),
        (CLAUDE, f"sys.exit('error: {made_up_key()}')", "failed in Claude Code$", 0),
        (CLAUDE, "while True: print('a' * 9999)", "too long", 25),
        (CODEX, "sys.exit(\"error: unexpected argument '--ephemeral'\")", "newer Codex", 0),
        (CODEX, printing({"type": "turn.failed", "error": {"message": "401"}}), "codex login", 0),
    ],
)
def test_a_failure_names_its_cause_and_its_cost(install, model, body, cause, spent):
    install(body)
    with pytest.raises(ModelFailed, match=cause) as failure:
        tidy(model)
    assert failure.value.usage.input_tokens == spent


def have_ended(started):
    for id in map(int, started.read_text().split()):
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(id).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_a_slow_client_is_stopped_with_all_that_it_started(install, tmp_path):
    install(HANG)
    with pytest.raises(ModelFailed, match="took over 2 s"):
        tidy(CLAUDE, seconds=2)
    assert have_ended(tmp_path / "started")


@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_the_client_ends_with_carnet(install, tmp_path, monkeypatch, ending):
    install(HANG)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from carnet.curator.language_model import consult, LanguageModelConfig as Model;"
        "consult(Model(client='claude-code'), '', '', {}, 90)"
    )
    with running(sys.executable, "-c", code) as carnet:
        eventually((tmp_path / "started").exists)
        carnet.send_signal(getattr(signal, ending))
        eventually(lambda: have_ended(tmp_path / "started"))


def test_the_recipient_is_named_with_who_pays(install, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        with pytest.raises(ModelFailed, match="`claude` is not on the PATH"):
            recipient(CLAUDE)
    with pytest.raises(ModelFailed, match="claude-code or codex, but not zed"):
        recipient(LanguageModelConfig(client="zed"))
    install("")
    signed_in = f"Claude Code ({tmp_path / 'claude'}), on the account that it is signed in to"
    assert recipient(CLAUDE) == signed_in
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    assert "billed to the key in ANTHROPIC_API_KEY" in recipient(CLAUDE)
    write(tmp_path / "user/.codex/config.toml", 'model_provider = "ollama"\n')
    assert recipient(CODEX).endswith("set up with (ollama)")
    endpoint = LanguageModelConfig("https://me:word@example.com:8443/v1", "tiny")
    assert recipient(endpoint) == "the model tiny at example.com:8443"


def test_query_is_answered_by_a_client(install, home, open_memory, keywords_only):
    write(home / "config.toml", '[model]\nclient = "claude-code"\n')
    memory = open_memory()
    id = memory.remember("Backups are kept for 30 days.").id
    install(result(result=json.dumps({"answer": "For 30 days.", "citations": [id]})))
    answered = memory.query("how long are backups kept?")
    assert (answered.answer, answered.model) == (f"For 30 days. [{id}]", "claude-code")


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        choice = {"message": {"content": json.dumps(self.server.reply)}}
        usage = {"prompt_tokens": 40, "completion_tokens": 9000}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    def log_message(self, *_):
        pass


def test_an_endpoint_gives_a_long_reply_and_only_its_own_key_is_refused(monkeypatch):
    monkeypatch.setenv("KEY", key := "model" + "-key-" + "0123456789")
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        model = LanguageModelConfig(f"http://127.0.0.1:{server.server_port}/v1", "tiny", "KEY")
        server.reply = LONG
        assert tidy(model, given=made_up_key()) == (LONG, Usage(40, 9000, None))
        assert server.request["max_tokens"] == 16_000
        with pytest.raises(ModelFailed, match="not asked"):
            tidy(model, given=key)
        server.reply = {"changes": [key]}
        with pytest.raises(ModelFailed, match="its own key") as failure:
            tidy(model)
        assert failure.value.usage.output_tokens == 9000
        server.shutdown()
