"""A hub calls HTTP APIs, and nothing else that a vault may describe."""

import pytest

COMMAND = "---\nactions: {go: {args: [log]}}\n---\n"
OAUTH = """---
base_url: https://example.com
auth: {oauth: {token_url: "https://example.com/t", device_url: "https://example.com/d", client_id: a}}
actions: {go: {path: /}}
---
"""  # noqa: E501


@pytest.mark.parametrize("text", [COMMAND, OAUTH], ids=["command", "oauth"])
def test_it_runs_no_program_and_signs_in_nowhere(owner, team, tmp_path, text):
    owner.publish(team, tmp_path / "clone", {"_capabilities/tool.md": text})
    assert "A hub runs no program" in owner.tool("invoke", capability="tool", action="go")
    assert 'name="digest"' not in owner.browser().get("/capabilities").text
