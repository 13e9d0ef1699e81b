import pytest

from helpers import refused, write

STORY = "Yesterday the checkout test failed again, and it took us all day to see why. " * 8


@pytest.mark.usefixtures("keywords_only")
class TestStart:
    def test_a_person_s_rule_outlasts_newer_trivia(self, memory, agent):
        rule = memory.remember("Never push to main without asking", type="convention")
        for n in range(30):
            agent.remember(f"I like the number {n}", type="preference")
        found = memory.context(budget=150)
        assert rule.id in found.ids
        assert found.omitted == 31 - len(found.ids) > 0
        assert len(found.text.encode()) <= 600

    def test_a_long_rule_gives_whole_sentences_or_nothing(self, memory, agent):
        told = agent.remember(f"Give each worker its own database. {STORY}", type="convention")
        assert "give it a description" in told.notes[0]
        assert "at the start" in told.delivery
        agent.remember(f"On Monday {'and then ' * 80}it ended", type="convention")
        found = memory.context()
        assert f"[{told.id}] Give each worker its own database. Yesterday" in found.text
        assert ("…" in found.text, "Monday" in found.text, found.omitted) == (False, False, 1)

    def test_only_what_was_declared_starts_a_session(self, memory, agent):
        for text in ("Never run it twice", "Jobs must be retried", "We decided to use Redis"):
            memory.remember(text)
        agent.remember("The user prefers tea")
        assert memory.context().ids == []
        declared = [memory.remember("I prefer tabs"), agent.remember("Port 80", when="always")]
        declared += [memory.remember("Never run it twice", type="convention")]
        assert set(memory.context().ids) == {saved.id for saved in declared}

    def test_it_says_what_else_is_known_and_what_waits(self, memory, agent, home):
        write(home / "config.toml", "[vaults.team]")
        assert "only when a prompt matches" in agent.remember("The port is 8000").delivery
        agent.remember("Round half up", path="*.py", type="convention")
        agent.remember("The queue is Redis", vault="team")
        assert memory.context().text.split("\n")[1] == (
            "Also known, for recall or when they apply: 1 convention, 1 fact. "
            "Waiting for the user's `carnet review`: 1."
        )

    def test_pinning_and_the_budget(self, memory, agent, home):
        for n in range(60):
            memory.remember(
                f"Never use port {8000 + n} for anything but service number {n}", type="convention"
            )
        fact = agent.remember("The customer is a hospital")
        with refused("policy"):
            agent.edit(fact.id, pin=True)
        memory.edit(fact.id, pin=True)
        write(home / "config.toml", "[delivery]\nstart_budget = 200")
        found = memory.context()
        assert (found.ids[0], 600 < len(found.text.encode()) <= 800) == (fact.id, True)
        memory.edit(fact.id, pin=False)
        assert fact.id not in memory.context().ids
        write(home / "config.toml", "[delivery]\nstart_budget = 20")
        with refused("config", "start_budget"):
            memory.context()

    def test_repeats_show_once_and_neighbours_all(self, memory):
        brief = ["Be brief", "Keep answers short", "I prefer concise replies", "Don't be verbose"]
        others = ["Keep comments brief", "I prefer tabs over spaces", "I prefer small commits"]
        others += ["I prefer small pull requests", "Never commit .env files", "Never commit keys"]
        for text in brief + others:
            memory.remember(text, type="preference")
        lines = [line.partition("] ")[2] for line in memory.context().text.split("\n")]
        assert sum(text in lines for text in brief) == 1
        assert all(any(line.startswith(text) for line in lines) for text in others)

    @pytest.mark.parametrize("by_hand", [False, True])
    def test_a_description_goes_with_the_text_that_it_described(self, memory, shop, by_hand):
        head = "---\nname: indent\ndescription: Indent with tabs\ntype: feedback\n---\n"
        memory.import_path(write(shop / "indent.md", f"{head}{STORY}Always use tabs."))
        assert "Indent with tabs" in memory.context().text
        [entry] = memory.list().memories
        if by_hand:
            path = shop / entry.path
            write(path, path.read_text().replace("Always use tabs", "Always use spaces"))
        else:
            memory.edit(entry.id, f"{STORY}Always use spaces.")
        assert "tabs" not in memory.context().text
        assert entry.id in memory.context().ids

    def test_a_module_s_rules_come_first_inside_it_and_wait_outside(
        self, memory, open_memory, shop
    ):
        inner = memory.remember("Use hooks", type="convention", module="web")
        outer = memory.remember("Use types", type="convention")
        assert open_memory(shop / "web").context().ids == [inner.id, outer.id]
        assert memory.context().ids == [outer.id]

    def test_lessons_leave_with_their_handoff_unless_they_are_lasting(self, memory):
        decisions = [
            {"what": "Leave the docs until the end", "why": ""},
            {"what": "Amounts are cents", "why": "", "lasting": True},
        ]
        saved = memory.handoff({"goal": "Ship export", "next_step": "Go", "decisions": decisions})
        assert "Leave the docs" in memory.context().text
        memory.close_handoff(saved.id)
        text = memory.context().text
        assert "Amounts are cents. (from the task: Ship export)" in text
        assert "Leave the docs" not in text
        assert memory.recall("docs until the end").results[0].task == "Ship export"


def test_a_change_of_mind_is_flagged_as_recall_flags_it(memory):
    old = memory.remember("We decided to use Redis for the job queue", when="always")
    new = memory.remember("We now use Postgres for the job queue")
    found = memory.context()
    assert found.ids == [new.id, old.id]
    assert found.text.endswith("Redis for the job queue (MAYBE-OUTDATED)")


def test_the_module_being_worked_in_ranks_first(memory, open_memory, shop):
    texts = {"web": "Tests here run with vitest", "src/cart": "Tests are run with pytest"}
    ids = {module: memory.remember(text, module=module).id for module, text in texts.items()}
    for module, id in ids.items():
        assert open_memory(shop / module).recall("how are tests run?").results[0].id == id


def test_prompts_as_people_type_them(memory):
    release = memory.remember("Release steps: bump the version, update the changelog, tag")
    image = memory.remember("CI runners are ARM machines, so Docker images need both architectures")
    fix = memory.remember('On "ledger is sealed", reopen the month. It fails otherwise.')
    log = "[12:00] #4 step finished in 12 ms\n" * 400
    for prompt, ids in [
        ("cut a release", [release.id]),
        (f"{log}Error: ledger is sealed", [fix.id]),
        (f"{log}why wont the docker image build in ci", [image.id]),
        ("<task-notification>Release steps are done</task-notification>", []),
        ("what does this line do", []),
        ("/release", []),
        (f"{log}KeyError: no such machines", []),
        ("/tmp is full, <channel> says: ledger is sealed", [fix.id]),
    ]:
        assert memory.context(prompt=prompt).ids == ids, prompt[-40:]
