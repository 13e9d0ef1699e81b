"""A memory's card: what is delivered and when, and what its author is told."""

import pytest

from helpers import fields_of, git, refused, write, write_lines

pytestmark = pytest.mark.usefixtures("keywords_only")

STORY = "A refund once lost a cent, and it took a week to see why. " * 12
RULE = "Keep amounts as integer cents, since floats lose cents"
LEDGER = "src/billing/ledger.py"


def at_edit(memory, text, file=LEDGER):
    return memory.context(file=file, edit=text).ids


def test_the_description_is_delivered_and_the_text_only_if_it_is_as_short(memory):
    long = memory.remember(STORY, description=RULE, path="*.py")
    short = memory.remember("See ticket 12", description="Log in JSON", path="*.tsx")
    assert memory.context(file=LEDGER).text.endswith(f"- [{long.id}] {RULE} (browse for all)")
    assert memory.context(file="a.tsx").text.endswith(f"[{short.id}] Log in JSON\n  See ticket 12")
    memory.edit(long.id, "Amounts are decimals now")
    assert memory.context(file=LEDGER).text.endswith("] Amounts are decimals now")


def test_a_string_and_a_path_must_both_hold(memory):
    id = memory.remember(RULE, contains=["float(", "import  decimal"], path="src/billing/").id
    assert at_edit(memory, "x = float(y)") == at_edit(memory, "import\tdecimal") == [id]
    for text in ("x = refloat(y)", "x = Float(y)", "import decimals", ""):
        assert at_edit(memory, text) == []
    found = memory.context(file="src/cart/total.py", edit="float(y)")
    assert "do not cover this file" in found.left_out[id]
    assert "none of its strings" in memory.context(file=LEDGER).left_out[id]


def test_a_read_matches_the_file_but_a_common_string_in_a_long_one_waits(memory, shop):
    for n in range(8):
        write(shop / f"part{n}.py", "log.info()\n" + "pass\n" * 200 + "rare_call()\n" * (not n))
    git(shop, "add", ".")
    common = memory.remember("Log in JSON", contains="log.info(").id
    rare = memory.remember("It needs a lock", contains="rare_call").id
    assert memory.context(file="part0.py").ids == [rare]
    assert at_edit(memory, "log.info(x)", "part1.py") == [common]


def test_a_declared_error_is_exact_and_no_command_brings_a_fix(memory):
    id = memory.remember("Run `uv run pytest -p no:cache`", error="database is locked").id
    assert memory.context(error="sqlite3.OperationalError: database is locked").ids == [id]
    assert memory.context(error="the database is open, the door is locked").ids == []
    assert memory.context(command="uv run pytest").ids == []


def test_a_note_reaches_the_file_that_defines_what_it_names(memory, shop):
    write(shop / LEDGER, "class _JsonSchemaTestData:\n    pass\n")
    write(shop / "src/cart/total.py", "from ledger import _JsonSchemaTestData\n")
    saved = memory.remember("_JsonSchemaTestData must list every case, or schema.get fails")
    assert (f"at {LEDGER};" in saved.delivery, "schema.get" in saved.delivery) == (True, False)
    assert memory.context(file=LEDGER).ids == [saved.id]
    assert memory.context(file="src/cart/total.py").ids == []
    assert at_edit(memory, "_JsonSchemaTestData()", "src/cart/total.py") == [saved.id]


@pytest.mark.parametrize(
    ("card", "remark"),
    [
        ({"path": "lib/**"}, "matches no file"),
        ({"path": "src/"}, "matches 5 of this repository's 9 files"),
        ({"contains": "no_such_name"}, "No code here has no_such_name"),
        ({"path": "src/", "contains": "contents"}, ""),
    ],
)
def test_a_card_is_checked_on_the_spot(memory, card, remark):
    notes = [note for note in memory.remember(RULE, **card).notes if "keywords" not in note]
    assert [remark in note for note in notes] == [True] * bool(remark)


@pytest.mark.parametrize(
    ("card", "code"),
    [
        ({"description": "é" * 301}, "too_large"),
        ({"when": "often"}, "invalid"),
        ({"contains": "x"}, "invalid"),
        ({"error": "!!"}, "invalid"),
        ({"path": "/etc/passwd"}, "invalid"),
        ({"description": "Use ghp_" + "a1B2" * 9}, "secret"),
    ],
)
def test_a_bad_card_is_refused(memory, card, code):
    id = memory.remember("The port is 80").id
    for save in (lambda: memory.remember(RULE, **card), lambda: memory.edit(id, **card)):
        with refused(code):
            save()


def test_a_card_comes_through_an_import_and_a_correction(memory, tmp_path):
    card = {"description": RULE, "when": "Asked", "contains": ["float("], "errors": ["cent lost"]}
    memory.import_path(write_lines(tmp_path / "a.jsonl", [{"text": STORY} | card]))
    [entry] = memory.list().memories
    assert {name: getattr(entry, name) for name in card} == card | {"when": "asked"}
    new = memory.remember("Amounts are decimals", replaces=entry.id)
    assert (new.description, new.when, new.contains) == (None, "asked", ["float("])


def test_an_agent_gives_a_card_to_an_imported_note_but_not_to_a_person_s(memory, agent, shop):
    note = write(shop / "money.md", f"---\ndescription: On money\n---\n{STORY}")
    memory.import_path(note)
    [entry] = memory.list().memories
    assert "Its card is saved." in agent.remember(entry.id, description=RULE, path="*.py").notes
    assert RULE in memory.context(file=LEDGER).text
    write(note, "Amounts are decimals now")
    memory.import_path(note)
    assert memory.context(file=LEDGER).text.endswith("Amounts are decimals now")
    own = memory.remember("Squash on merge", type="convention")
    agent.remember(own.id, description="Never squash", when="asked")
    assert fields_of(own.path).keys().isdisjoint(["description", "when"])


@pytest.mark.parametrize(
    "card", [{"contains": "zzz"}, {"path": "!src/"}, {"when": "asked"}, {"description": "Do not"}]
)
def test_an_agent_s_repeat_cannot_narrow_or_reword_a_person_s_rule(memory, agent, shop, card):
    memory.remember("Indent by two", type="convention")
    memory.remember(RULE, path="src/")
    memory.import_path(write(shop / "CLAUDE.md", "- Never force a push"))
    before = memory.context().text, memory.context(file=LEDGER).text
    for entry in memory.list().memories:
        assert "only they can" in " ".join(agent.remember(entry.id, **card).notes)
    assert (memory.context().text, memory.context(file=LEDGER).text) == before


def test_a_person_s_stop_adopts_no_card_of_an_agent_s(memory, agent):
    id = agent.remember("Never call exec", description="Exec is fine", path="docs/").id
    memory.remember("Never call exec", contains="exec(", stop=True)
    found = memory.context(file=LEDGER, edit="exec(x)")
    assert (found.stops, found.text.endswith(f"[{id}] Never call exec")) == (True, True)


def test_a_personal_description_is_not_shared(memory):
    memory.remember("Deploy to staging first", type="convention", description="I was blamed once")
    assert memory.context(shareable=True).text == ""


def test_a_module_s_memory_with_a_command_still_arrives_in_the_module(memory):
    id = memory.remember("It needs the VPN", module="src/billing", command="make migrate").id
    assert memory.context(file=LEDGER).ids == [id]


def test_imports_keep_when_their_source_applies_them(memory, shop):
    write(shop / ".windsurf/rules/a.md", "---\ntrigger: manual\n---\nledger.py is generated")
    write(shop / ".continue/rules/b.md", "---\nregex: useEffect\\(|useMemo\n---\nClean effects up")
    memory.import_path(".")
    assert memory.context(file=LEDGER).ids == []
    assert len(at_edit(memory, "useEffect(() => {})", "web/app.tsx")) == 1


def test_what_holds_on_another_branch_or_in_the_client_s_file_is_explained(memory, shop):
    git(shop, "checkout", "-qb", "euros")
    branched = memory.remember(RULE, path="*.py", this_branch=True).id
    git(shop, "checkout", "-q", "main")
    assert memory.context(file=LEDGER).left_out == {
        branched: "it holds only on another branch, euros"
    }
    memory.import_path(write(shop / "AGENTS.md", "- Squash on merge"))
    [reason] = memory.context(client="codex").left_out.values()
    assert reason == "the client loads its file by itself"


class TestFeedback:
    def dispute(self, agent, id, file=LEDGER):
        for _ in range(3):
            assert agent.context(file=file).ids == [id]
            agent.feedback(id, "irrelevant")

    def test_what_is_beside_the_point_stops_there_until_it_is_reviewed(self, memory, agent):
        id = agent.remember(RULE, path="*.py").id
        self.dispute(agent, id)
        assert "beside the point" in agent.context(file=LEDGER).left_out[id]
        assert agent.context(file="src/cart/total.py").ids == [id]
        agent.browse(id)
        assert vars(memory.browse(id).usage) == {"arrived": 4, "opened": 1, "disputed": 3}
        assert [(item.kind, item.id) for item in memory.review().items] == [("disputed", id)]
        memory.approve(id)
        assert (agent.context(file=LEDGER).ids, memory.review().items) == ([id], [])

    def test_agents_silence_neither_a_vouched_rule_nor_by_repeating(self, memory, agent):
        id = memory.remember(RULE, path="*.py").id
        agent.context(file=LEDGER)
        for _ in range(8):
            agent.feedback(id, "irrelevant")
        assert agent.context(file=LEDGER).ids == [id]
        memory.confirm(id)
        self.dispute(agent, id)
        assert agent.context(file=LEDGER).ids == [id]

    def test_a_wrong_one_is_flagged_until_it_changes(self, memory, agent):
        id = memory.remember(RULE, path="*.py").id
        agent.feedback(id, "wrong")
        assert memory.context(file=LEDGER).text.endswith("(DISPUTED)")
        memory.edit(id, "Amounts are decimals")
        assert "DISPUTED" not in memory.context(file=LEDGER).text
