"""Copilot CLI runs a session's start hook and its first prompt hook at the same time."""

import json

import pytest

RULE = "Never push to main without asking"


@pytest.mark.parametrize("events", [("start", "prompt"), ("prompt", "start")], ids=" then ".join)
def test_the_rules_come_once_whichever_hook_is_first(keywords_only, cli, monkeypatch, events):
    monkeypatch.setenv("CARNET_DAEMON", "0")
    cli("remember", RULE, "--type", "convention")
    given = json.dumps({"sessionId": "one", "source": "new", "prompt": "Have a look"}).encode()
    replies = [cli("hook", event, "--client", "copilot", input=given) for event in events]
    assert [reply.count(RULE) for reply in replies] == [1, 0]
