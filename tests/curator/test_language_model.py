import json
import threading

import pytest

from carnet.model.results import render
from endpoint import KEY, configured_endpoint
from helpers import TRACKER, all_bytes, made_up_key, refused, write

pytestmark = pytest.mark.usefixtures("keywords_only")


@pytest.fixture(autouse=True)
def model(home, vault, monkeypatch):
    write(vault / "_capabilities/tracker.md", TRACKER)
    with configured_endpoint(home, monkeypatch) as server:
        yield server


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
