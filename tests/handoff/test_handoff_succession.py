"""Which handoff follows which, and what an agent may do to one."""

import time
from pathlib import Path

import pytest

from carnet.text import frontmatter
from helpers import agent, all_bytes, call, fields_of, refused, seen_as, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")


def work(goal, **more):
    return {"goal": goal, "next_step": "Carry on", **more}


def states(memory):
    return {handoff.goal: handoff.state for handoff in memory.handoffs().handoffs}


@pytest.fixture
def memory(open_memory, repository):
    return open_memory(repository)


@pytest.fixture
def sessions(memory):
    return [seen_as(memory, actor="claude-code/2", session=name) for name in "abc"]


def test_unrelated_work_on_one_branch_stays_open(memory, sessions):
    tax = sessions[0].handoff(work("Tax"))
    assert tax.id in sessions[1].handoff(work("Search")).notes[0]
    assert states(memory) == {"Tax": "open", "Search": "open"}
    assert [c.goal for c in sessions[2].resume().candidates] == ["Search", "Tax"]
    assert "Tax" in memory.context().text


def test_a_handoff_follows_the_one_that_its_own_session_resumed(memory, sessions):
    tax = sessions[0].handoff(work("Tax", constraints=["Keep the old rates"]))
    sessions[1].resume()
    sessions[2].handoff(work("Search"))
    assert states(memory)["Tax"] == "open"
    later = sessions[1].handoff(work("Tax, part two"))
    assert later.notes[0].startswith(f"It continues {tax.id}")
    assert states(memory) == {"Tax": "continued", "Search": "open", "Tax, part two": "open"}
    assert "Keep the old rates" in memory.resume(later.id).briefing


def test_resuming_counts_for_one_handoff_and_not_when_it_is_unclear_which(memory, sessions):
    for goal in ("Tax", "Search"):
        sessions[1].resume(sessions[0].handoff(work(goal)).id)
    sessions[1].handoff(work("Something"))
    sessions[1].handoff(work("Tax"))
    assert [handoff.state for handoff in memory.handoffs().handoffs] == ["open"] * 4


def test_looking_at_a_handoff_does_not_take_it_up(cli, memory, repository):
    tax = memory.handoff(work("Tax"))
    for command in ("show", "export"):
        cli("handoffs", command, tax.id, cwd=repository)
    memory.handoff(work("Search"))
    assert states(memory) == {"Tax": "open", "Search": "open"}


def test_an_agent_whose_session_is_unknown_is_asked_to_name_the_parent(memory):
    tax, unknown = memory.handoff(work("Tax")), seen_as(memory, actor="gemini/1", session=None)
    assert unknown.resume().briefing.endswith(f"give {tax.id} as parent_id.")
    unknown.handoff(work("Search"))
    assert states(memory)["Tax"] == "open"


def test_a_client_s_commands_are_told_apart_by_its_session_variable(memory):
    environment = memory._asking.origin.environment
    one, two = (
        seen_as(memory, actor="codex", session=None, environment={**environment, **variable})
        for variable in ({"CODEX_THREAD_ID": "1"}, {"CODEX_THREAD_ID": "2"})
    )
    one.resume(memory.handoff(work("Tax")).id)
    two.handoff(work("Search"))
    assert states(memory)["Tax"] == "open"
    one.handoff(work("Tax, part two"))
    assert states(memory)["Tax"] == "continued"


@pytest.mark.slow
@pytest.mark.anyio
async def test_two_mcp_sessions_of_one_client_are_two_authors(memory, repository):
    memory.handoff(work("Tax"))
    async with agent(cwd=repository) as one, agent(cwd=repository) as two:
        await call(one, "resume")
        await call(two, "handoff", packet=work("Search"))
        assert states(memory)["Tax"] == "open"
        await call(one, "handoff", packet=work("Tax, part two"))
    assert states(memory) == {"Tax": "continued", "Search": "open", "Tax, part two": "open"}


def test_an_earlier_release_s_handoffs_keep_their_state(memory, vault):
    folder = Path(memory.handoff(work("New")).path).parent
    ahead = {"id": "000000000002", "at": "2025-01-09T00:00:00Z"}
    for number, day, more in ((1, 1, {}), (2, 9, {}), (3, 3, {"replaces": [ahead]})):
        fields = {"type": "handoff", "id": f"{number:012}", "branch": "main", **more}
        fields["generated"] = {"by": "codex/1", "at": f"2025-01-0{day}T00:00:00Z"}
        fields["packet"] = work(f"Old {number}", id=f"OLD{number:010}")
        write(folder / f"old-{number}.md", frontmatter.render(fields, "Prose"))
    expected = {"New": "open", "Old 1": "continued", "Old 2": "continued", "Old 3": "open"}
    assert states(memory) == expected


def test_an_agent_cannot_replace_or_remove_what_a_person_confirmed(memory, sessions):
    saved = memory.handoff(work("Tax"))
    memory.confirm(fields_of(saved.path)["id"])
    with refused("policy"):
        sessions[0].handoff(work("Something else", id=saved.id))
    with refused("policy"):
        sessions[0]._asking.remove_handoff(id=saved.id)
    assert sessions[0].close_handoff(saved.id).status == "closed"
    assert states(memory) == {"Tax": "closed"}


def test_a_named_project_limits_which_handoff_an_id_can_mean(cli, memory):
    saved = memory.handoff(work("Tax"))
    failure = cli.json("handoffs", "close", saved.id, "--project", "blog", code=1)
    assert (failure["error"]["code"], states(memory)) == ("not_found", {"Tax": "open"})


def test_only_a_person_lets_absolute_paths_through(sessions):
    with refused("policy", "Only a person"):
        sessions[0].handoff(work("See /etc/hosts"), allow_unredacted=True)


def test_private_text_is_left_out_of_the_packet_and_its_lessons(memory, home):
    hidden = "<private>Zanzibar</private>"
    decisions = [{"what": "Use a queue", "why": f"Load {hidden}"}, {"what": hidden, "why": "x"}]
    saved = memory.handoff(work(f"Ship {hidden} soon", decisions=decisions, constraints=[hidden]))
    assert "<private>" in saved.notes[0]
    packet = memory.resume().packet
    assert (packet["goal"], packet["constraints"]) == ("Ship soon", [])
    assert texts(memory.list()) == ["Use a queue. Why: Load."]
    assert b"zanzibar" not in all_bytes(home).lower()


def test_an_edit_of_the_body_reaches_the_briefing(memory):
    file = Path(memory.handoff(work("Tax")).path)
    write(file, file.read_text().replace("** Carry on", "** Ask finance first"))
    briefing = memory.resume().briefing
    assert "Ask finance first" in briefing
    assert "Carry on" not in briefing


@pytest.mark.parametrize("state", ["current", "draft"])
def test_a_retry_of_the_very_same_packet_adds_the_lessons_that_a_crash_left_out(
    memory, home, monkeypatch, state
):
    if state == "draft":
        write(home / "config.toml", '[[policy.rules]]\nby = "agent"\naction = "review"\n')
    lesson = {"what": "Use a queue", "why": "Load", "locked": True}
    packet = {"goal": "Ship", "next_step": "Test", "decisions": [lesson]}
    packet["created_at"], sent = "2026-01-01T00:00:00Z", time.time()
    with monkeypatch.context() as crashing:
        crashing.setattr("carnet.handoff.write.consolidate", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            seen_as(memory, actor="agent/1").handoff(packet)
    seen_as(memory, actor="agent/1", first_sent=sent).handoff(packet)
    assert ["Use a queue" in entry.text for entry in memory.list(state=state).memories].count(
        True
    ) == 1
    assert len(memory.handoffs().handoffs) == 1
