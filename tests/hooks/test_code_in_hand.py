"""What is read and written reaches the triggers, in each client's shape."""

import json
import os

import pytest

from carnet.delivery.message import ALREADY_GIVEN
from carnet.hooks.answer import answer
from carnet.runtime.local import LocalBackend
from carnet.store.config import Home
from helpers import refused, write

pytestmark = pytest.mark.usefixtures("keywords_only")

RULE, FILE, BAD = "Never eval: it runs input", "src/a.py", "x = eval(y)"
PATCH = f"*** Begin Patch\n*** Update File: {FILE}\n@@\n-x = 1\n+{BAD}\n*** End Patch"
DIFF = f"--- a/{FILE}\n+++ b/{FILE}\n@@ -1 +1 @@\n-x = 1\n+{BAD}"
BLOCK = f"------- SEARCH\nx = 1\n=======\n{BAD}\n+++++++ REPLACE"
EDITS = [
    ("Edit", {"file_path": FILE, "old_string": "x = 1", "new_string": BAD}),
    ("MultiEdit", {"file_path": FILE, "edits": [{"old_string": "x = 1", "new_string": BAD}]}),
    ("Write", {"file_path": "src/new.py", "content": BAD}),
    ("edit", {"filePath": FILE, "oldString": "x = 1", "newString": BAD}),
    ("create", {"path": "src/new.py", "file_text": BAD}),
    ("replace_in_file", {"path": FILE, "diff": BLOCK}),
    ("apply_patch", {"command": PATCH}),
    ("Bash", {"command": f"apply_patch <<'EOF'\n{PATCH}\nEOF"}),
    ("Bash", {"command": f"git apply <<'EOF'\n{DIFF}\nEOF"}),
    ("Bash", {"command": f"cd src && cat > new.py <<'EOF'\n{BAD}\nEOF"}),
    ("Bash", {"command": f"cat <<'EOF' | tee {FILE}\n{BAD}\nEOF"}),
    ("Bash", {"command": f"{{ echo '- {BAD}'; }} > {FILE}"}),
    ("Bash", {"command": f"echo '{BAD}' | tee -a {FILE}"}),
    ("Bash", {"command": f"sed -i 's/int(/eval(/g' {FILE}"}),
    ("PowerShell", {"command": f"Add-Content -Path {FILE} -Value '{BAD}'"}),
]


@pytest.fixture
def memory(open_memory, repository):
    write(repository / FILE, "x = 1\n")
    return open_memory(repository)


@pytest.fixture
def hook(memory, home, repository):
    def hook(event, name="", arguments=None, session="one", is_broken=False, **rest):
        given = {"session_id": session, "tool_name": name, "tool_input": arguments} | rest
        request = {"event": event, "client": "claude-code", "home": str(home)}
        request |= {"folder": str(repository), "environment": dict(os.environ)}
        replies, request["input"] = [], json.dumps(given).encode()
        answer(None if is_broken else lambda: backend, request, replies.append)
        assert "stderr" not in replies[0]
        return replies[0].get("stdout", "")

    with LocalBackend(Home(), lasting=False) as backend:
        yield hook


def test_every_kind_of_edit_brings_the_rule_and_its_first_attempt_is_stopped(memory, hook):
    memory.remember(RULE, contains="eval(", path="src/", stop=True)
    for n, edit in enumerate(EDITS):
        assert RULE in hook("tool", *edit, session=f"after {n}"), edit
        said = hook("attempt", *edit, session=f"before {n}")
        assert (RULE in said, '"deny"' in said) == (True, True), edit
        assert hook("attempt", *edit, session=f"before {n}") == ""
    assert RULE in hook("attempt", *EDITS[0], is_broken=True)


def test_an_edit_that_keeps_or_removes_the_string_is_not_stopped(memory, hook, repository):
    memory.remember(RULE, contains="eval(", path="src/", stop=True)
    write(repository / FILE, f"{BAD}\n")
    for edit in [
        ("Edit", {"file_path": FILE, "old_string": BAD, "new_string": "z = eval(y)"}),
        ("Write", {"file_path": FILE, "content": f"import os\n{BAD}\n"}),
        ("Write", {"file_path": "tests/a.py", "content": BAD}),
        ("Bash", {"command": f"sed -i 's/eval(/int(/' {FILE}; grep 'eval(' {FILE} > out.txt"}),
    ]:
        assert hook("attempt", *edit) == "", edit
    assert RULE in hook("attempt", "Bash", {"command": f"echo '{BAD}' >> {FILE}"})


def test_a_stop_goes_by_whole_lines_and_spares_documents(memory, hook, repository):
    memory.remember(RULE, contains="eval(", stop=True)
    write(repository / FILE, "x = literal_eval(y)\n")
    assert hook("attempt", "Write", {"file_path": "README.md", "content": BAD}) == ""
    assert hook("attempt", "Write", {"file_path": "b.py", "content": "literal_eval(y)"}) == ""
    edit = {"file_path": FILE, "old_string": "literal_eval", "new_string": "eval"}
    assert RULE in hook("attempt", "Edit", edit)


def test_an_edit_has_three_lines_around_it_and_a_read_what_was_shown(memory, hook, repository):
    memory.remember(RULE, contains="eval(")
    write(repository / FILE, "\r\n".join([BAD, "a", "b", "near", "far", ""]))
    for word, arrives in (("far", False), ("near", True)):
        edit = {"file_path": FILE, "old_string": "gone", "new_string": word}
        assert (RULE in hook("tool", "Edit", edit)) == arrives
    tail, head = ({"command": f"{program} -2 {FILE}"} for program in ("tail", "head"))
    assert RULE not in hook("tool", "Bash", tail, "two", tool_response="near\nfar\n")
    assert RULE in hook("tool", "Bash", head, "two", tool_response=f"{BAD}\na\n")
    assert RULE in hook("tool", "Read", {"file_path": FILE}, "three")


def test_a_long_file_s_string_waits_for_an_edit_if_the_task_is_another(memory, hook, repository):
    write(repository / FILE, "pass\n" * 100 + BAD)
    memory.remember(RULE, contains="eval(")
    memory.remember("Invoices are numbered without gaps")
    hook("prompt", prompt="How are invoices numbered?")
    assert RULE not in hook("tool", "Read", {"file_path": FILE})
    assert RULE in hook("tool", *EDITS[0])


def test_an_agent_is_offered_what_was_just_edited(hook, open_memory, repository):
    hook("tool", *EDITS[0])
    saved = open_memory(repository, actor="claude-code/2").remember("Totals are cached for a day")
    assert f"just edited ({FILE})" in saved.notes[0]


def test_why_says_what_a_session_already_has(memory, hook, cli, repository, monkeypatch):
    id = memory.remember(RULE, path="src/").id
    hook("start")
    hook("tool", "Read", {"file_path": FILE})
    monkeypatch.chdir(repository)
    for session in ("one", "last"):
        said = cli("context", "--file", FILE, "--why", "--session", session)
        assert f"{id} is left out: the session was already given it" in said


def test_a_session_s_start_is_not_shown_again(memory, hook):
    with refused("not_found", "No agent's session has started here"):
        memory.context(session="last")
    whole = memory.remember("Squash on merge", when="always").id
    cut = memory.remember("Tag each release. " * 200, when="always").id
    hook("start")
    found = memory.context(session="last")
    assert (found.text, found.left_out) == ("", dict.fromkeys([whole, cut], ALREADY_GIVEN))
    later = memory.remember("Never force a push", when="always").id
    assert memory.context(session="last").ids == [later]
