import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from carnet.model.results import render
from helpers import TRACKER, all_bytes, made_up_key, refused, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")

KEY = "model" + "-key-" + "0123456789"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        server.requests.append((self.path, self.headers["Authorization"], body))
        reply = server.replies.pop(0)
        reply = reply() if callable(reply) else reply
        status, data = (reply, KEY.encode()) if isinstance(reply, int) else (200, reply)
        status, data = reply if isinstance(reply, tuple) else (status, data)
        if not isinstance(data, bytes):
            content = data if isinstance(data, str) else json.dumps(data)
            data = json.dumps({"choices": [{"message": {"content": content}}]}).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def model(home, vault, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.settings = f'[model]\nbase_url = "{url}"\nname = "tiny"\napi_key_env = "KEY"\n'
        write(home / "config.toml", server.settings)
        write(vault / "_capabilities/tracker.md", TRACKER)
        monkeypatch.setenv("KEY", KEY)
        yield server
        server.shutdown()


def step(action, procedure="", **params):
    return {"capability": "tracker", "action": action, "params": params, "procedure": procedure}


def test_an_answer_keeps_only_real_citations_and_others_are_not_kept_waiting(memory, model, home):
    id = memory.remember("Backups are kept for 30 days.").id

    def reply():
        # From the server's thread, so this would never return if the query held a lock.
        memory.remember("Use tabs.")
        answer = {"answer": "For 30 days [zzzzzzzzzzz1].", "citations": [id]}
        return f"<think>{{}}</think>```json\n{json.dumps(answer)}\n```"

    model.replies = [400, reply]
    result = memory.query("how long are backups kept?")
    assert (result.status, result.model, result.citations) == ("answer", "tiny", [id])
    assert (result.answer, result.dropped) == (f"For 30 days. [{id}]", ["citation zzzzzzzzzzz1"])
    assert model.requests[1][:2] == ("/v1/chat/completions", f"Bearer {KEY}")
    assert ["response_format" in body for *_, body in model.requests] == [True, False]
    assert KEY.encode() not in all_bytes(home)


PLAN = {"steps": [step("close_issue", number=4)]}


def settings_sent(model):
    bodies = (json.loads(body) for *_, body in model.requests)
    return [{n: own[n] for n in own.keys() - {"model", "messages"}} for own in bodies]


def choice(message, finish_reason="stop", **more):
    whole = {"choices": [{"message": message, "finish_reason": finish_reason}]}
    return json.dumps(whole | more).encode()


@pytest.mark.parametrize("status", [400, 422])
def test_only_the_refused_settings_are_given_up(memory, model, status):
    model.replies = [
        (status, b"'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        (status, b'{"detail": [{"loc": ["body", "temperature"], "msg": "Extra inputs"}]}'),
        PLAN,
    ]
    assert memory.query("close issue #4").model == "tiny"
    assert settings_sent(model)[-1].keys() == {"response_format", "max_completion_tokens"}


def test_an_endpoint_that_refuses_everything_is_not_asked_for_ever(memory, model):
    model.replies = [(422, b"temperature max_tokens max_completion_tokens response_format")] * 9
    assert "HTTP 422" in memory.query("close issue #4").notes[0]
    assert len(model.requests) == 5


@pytest.mark.parametrize(
    "cut_off",
    [
        choice({"content": "<think>The user wants {"}, "length"),
        choice({"content": None, "reasoning_content": "The user"}, "length"),
        choice(
            {"content": "{"}, "length", usage={"completion_tokens_details": {"reasoning_tokens": 9}}
        ),
    ],
    ids=["tags", "field", "hidden"],
)
def test_a_model_that_ran_out_while_thinking_gets_more_room(memory, model, cut_off):
    parts = [{"type": "thinking", "thinking": "{}"}, {"type": "text", "text": json.dumps(PLAN)}]
    model.replies = [cut_off, choice({"content": parts})]
    assert memory.query("close issue #4").model == "tiny"
    assert [sent["max_tokens"] for sent in settings_sent(model)] == [1500, 16000]


def test_a_plan_keeps_only_what_exists(memory, model):
    id = memory.remember("To file a bug: tracker.create_issue.", type="procedure").id
    steps = [
        step("create_issue", id, title="Export fails", priority="huge", colour="red"),
        step("delete_everything"),
        step("close_issue", "nothing", number=99),
    ]
    model.replies = [{"steps": steps}]
    result = memory.query(f"file a bug for the failing export with {made_up_key()}")
    assert [(s.action, s.params, s.missing, s.procedure) for s in result.steps] == [
        ("create_issue", {"title": "Export fails"}, [], id),
        ("close_issue", {}, ["number"], None),
    ]
    assert result.dropped == [
        "value of tracker.create_issue.priority",
        "parameter tracker.create_issue.colour",
        "action tracker.delete_everything",
        "value of tracker.close_issue.number",
        "procedure nothing",
    ]
    assert made_up_key() not in model.requests[0][2]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (429, "HTTP 429"),
        (500, "HTTP 500"),
        (307, "HTTP 307"),
        (b"<html>", "cannot be used"),
        (b"x" * 300_000, "too long"),
        ("Sure! {", "cannot be used"),
        ({"answer": 1, "steps": "x"}, "cannot be used"),
        ({"answer": "It is closed."}, "no answer or plan"),
        ({"steps": [step("explode"), 3]}, "no answer or plan"),
        ({"steps": [step("create_issue", title=KEY)]}, "secret"),
    ],
    ids=range(10),
)
def test_a_failing_model_gives_the_model_free_result(memory, model, reply, said):
    model.replies = [reply]
    result = memory.query("close issue #42")
    assert (result.model, result.steps) == (None, [])
    assert result.candidates[0].action.name == "close_issue"
    assert said in result.notes[0]
    assert KEY not in render(result)
    assert len(model.requests) == 1


def test_placeholders_and_changes_that_nobody_asked_for_are_dropped(memory, model):
    model.replies = [{"steps": [step("create_issue", title="string, required")]}] * 2
    assert memory.query("create an issue").steps[0].missing == ["title"]
    result = memory.query("how long do we keep backups?")
    assert (result.status, result.model) == ("none", None)


def test_a_slow_absent_or_misconfigured_model(open_memory, model, home, monkeypatch):
    def note():
        return open_memory().query("close issue #42").notes[0]

    write(home / "config.toml", f"{model.settings}timeout = 0.3")
    released = threading.Event()
    model.replies = [lambda: released.wait(60) and {}] * 2
    assert "took over 0.3 s" in note()
    released.set()
    write(home / "config.toml", model.settings)
    model.shutdown()
    model.server_close()
    assert "cannot be reached" in note()
    monkeypatch.delenv("KEY")
    assert "has no key" in note()
    write(home / "config.toml", f"{model.settings}timeout = 0")
    with refused("config", "model.timeout"):
        note()


def test_capture_proposes_what_the_model_finds_and_sends_no_secret(cli, model, memory, tmp_path):
    fact = "Our staging server is called bluebird."
    chat = write(tmp_path / "chat.txt", f"{fact}\nThe key is {made_up_key()}\nAlways use tabs.\n")
    found = [(1, fact), (1, "The staging server has 64 cores."), (9, fact)]
    model.replies = [{"memories": [{"message": n, "text": t, "type": "term"} for n, t in found]}]
    result = cli.json("capture", chat)
    assert [(p["text"], p["type"]) for p in result["proposals"]] == [
        (fact, "term"),
        ("Always use tabs.", "convention"),
    ]
    assert "Dropped 2" in result["notes"][1]
    assert made_up_key() not in model.requests[0][2]
    assert texts(memory.list()) == []

    model.replies = [500]
    result = cli.json("capture", "-", input=b"Never push to main.")
    assert result["proposals"][0]["text"] == "Never push to main."
    assert "HTTP 500" in result["notes"][1]


OLDER, NEWER = "The orders backup runs nightly.", "The orders backup runs on host db2."
BOTH = "The orders backup runs nightly on host db2."


@pytest.fixture
def pair(memory):
    return [memory.remember(OLDER, date="2024-01-01").id, memory.remember(NEWER).id]


@pytest.mark.parametrize(("verdict", "kept"), [("overlap", BOTH), ("contradiction", NEWER)])
def test_tidy_replaces_nothing_until_its_draft_is_approved(memory, model, pair, verdict, kept):
    model.replies = [{"verdict": verdict, "text": BOTH}]
    plan = memory.tidy()
    assert kept in render(plan)
    assert texts(memory.list(state="draft")) == []
    memory.tidy(plan)
    assert memory.tidy(plan).steps == []
    assert texts(memory.list()) == [NEWER, OLDER]
    [item] = memory.review(kind="pending").items
    assert {other.id for other in item.others} == set(pair)
    memory.approve(item.id)
    assert texts(memory.list()) == [kept]


def test_tidy_drops_unfaithful_text_and_does_not_repeat_what_was_rejected(memory, model, pair):
    for reply in (500, "?", *({"verdict": "overlap", "text": t} for t in (OLDER, BOTH + " At 3."))):
        model.replies = [reply]
        plan = memory.tidy()
        assert (plan.steps, len(plan.notes)) == ([], 1)
    model.replies = [{"verdict": "overlap", "text": BOTH}]
    memory.tidy(memory.tidy())
    memory.reject(memory.review(kind="pending").items[0].id)
    assert (memory.tidy().steps, len(model.requests)) == ([], 5)
