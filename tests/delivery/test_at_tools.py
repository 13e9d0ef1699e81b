import pytest

from helpers import fields_of, git, make_repository, refused, write, write_lines

pytestmark = pytest.mark.usefixtures("keywords_only")


def files_reached(memory, shop, id):
    return {name for name in git(shop, "ls-files").split() if id in memory.context(file=name).ids}


@pytest.mark.parametrize(
    ("text", "options", "files"),
    [
        ("Round half up", {"path": "src/**/*.py"}, {"src/billing/ledger.py", "src/cart/total.py"}),
        ("Round half up", {"module": "web"}, {"web/index.ts", "web/app.tsx"}),
        ("Round half up", {"watch": "docs"}, {"docs/guide.md"}),
        ("ledger.py rounds half up", {}, {"src/billing/ledger.py"}),
        ("`cart/index.ts` is generated", {}, {"src/cart/index.ts"}),
        ("`src/index.ts` is the entry", {}, {"src/index.ts"}),
        ("Sums come from `@/cart/total`", {}, {"src/cart/total.py"}),
        ("Nothing in src/cart/ may block", {}, set()),
        ("Every *.tsx needs a story", {}, set()),
        ("Keep it sorted", {"path": "/package.json"}, {"package.json"}),
        ("Export only", {"path": ["index.ts", "!src/*/"]}, {"src/index.ts", "web/index.ts"}),
        ("ledger.py rounds half up", {"when": "asked"}, set()),
        ("An index.ts only exports, in Node.js and/or Deno", {}, set()),
    ],
)
def test_a_memory_arrives_at_its_files_and_no_others(memory, shop, text, options, files):
    assert files_reached(memory, shop, memory.remember(text, **options).id) == files


def test_a_file_is_known_by_any_spelling_and_from_any_folder(memory, open_memory, shop, tmp_path):
    saved = open_memory(shop / "src").remember("Round half up", path="billing/*.py")
    assert saved.paths == fields_of(saved.path)["paths"] == ["src/billing/*.py"]
    assert "at src/billing/*.py" in saved.delivery
    (tmp_path / "link").symlink_to(shop)
    for folder, file in [
        (shop / "web", "../src/billing/new.py"),
        (tmp_path, tmp_path / "link/src/billing/ledger.py"),
    ]:
        found = open_memory(folder).context(file=file)
        assert found.why == {saved.id: "its paths have src/billing/*.py"}
    other = make_repository(tmp_path / "other")
    assert memory.context(file=other / "src/billing/ledger.py").text == ""
    assert saved.id not in memory.context().ids
    with refused("invalid"):
        memory.remember("Elsewhere", path="../other/**")


def test_many_fit_the_budget_and_the_rest_are_counted(memory):
    story = "It has a long history that nobody remembers in full. " * 40
    ids = [memory.remember(f"Part {n}. {story}In ledger.py see step {n}.").id for n in range(12)]
    found = memory.context(file="src/billing/ledger.py")
    assert {*found.ids, *found.left_out} == set(ids)
    assert set(found.left_out.values()) == {"the budget has no room for it"}
    assert "In ledger.py see step" not in found.text
    for n in range(40):
        memory.remember(f"Rule {n} of the ledger: {'word ' * 20}", path="*.py")
    found = memory.context(file="src/billing/ledger.py")
    assert len(found.text.encode()) <= 2400
    assert found.omitted == 52 - len(found.ids) > 0


def test_only_what_holds_arrives(memory):
    wide = memory.remember("Indent by four", scope="global", path="*.py")
    old = memory.remember("Round down", path="*.py")
    new = memory.remember("Round half up", replaces=old.id)
    here = memory.remember("Indent by two", replaces=wide.id)
    memory.forget(memory.remember("Gone", path="*.py").id)
    assert set(memory.context(file="a.py").ids) == {new.id, here.id}
    memory.edit(new.id, path=[])
    assert memory.context(file="a.py").ids == [here.id]


def test_a_command_brings_its_memories_and_those_of_its_files(memory):
    declared = memory.remember("Plan first", command="terraform apply")
    memory.remember("Never run make deploy from a laptop")
    memory.remember("Tests: `make test`")
    file = memory.remember("ledger.py rounds half up")
    assert memory.context(command="cd infra && terraform apply").ids == [declared.id]
    assert memory.context(command="make test deploy; make deploy").ids == []
    assert memory.context(command="cd src && sed -n 1,9p billing/ledger.py").ids == [file.id]
    assert memory.context(command="make test && echo terraform apply").text == ""


def test_a_fix_arrives_whole_from_a_long_note(memory):
    filler = "The importer has many stages, each with its own settings.\n\n" * 60
    saved = memory.remember(f'{filler}It fails with "row 7 is locked".\n\nRun `unlock` first.')
    found = memory.context(error="step\n" * 50_000 + "Error: row 912 is locked\n")
    assert found.ids == [saved.id]
    assert "Run `unlock` first." in found.text


class TestStops:
    def test_only_a_person_marks_one(self, memory, agent, shop):
        with refused("policy"):
            agent.remember("Ask first", command="make deploy", stop=True)
        with refused("invalid", "--command"):
            memory.remember("Ask first", stop=True)
        saved = agent.remember("Ask first", command="make deploy")
        with refused("policy"):
            agent.edit(saved.id, stop=True)
        write(shop / "note.md", "---\nstop: true\npinned: true\ncommands: [make deploy]\n---\nNo")
        memory.import_path("note.md")
        assert not memory.context(command="make deploy").stops
        memory.edit(saved.id, stop=True)
        assert memory.context(command="make deploy").stops
        assert agent.remember("Go ahead", replaces=saved.id).status == "pending"
        memory.edit(saved.id, stop=False)
        assert not memory.context(command="make deploy").stops

    def test_a_shared_vault_s_counts_once_its_rules_are_accepted(self, memory, home):
        write(home / "config.toml", "[vaults.team]")
        memory.remember("Ask first", command="make deploy", stop=True, vault="team")
        found = memory.context(command="make deploy")
        assert (len(found.ids), found.stops) == (1, False)
        write(home / "config.toml", "[vaults.team]\nbinding = true")
        assert memory.context(command="make deploy").stops


class TestRot:
    def flags(self, memory):
        return {entry.text: entry.gone for entry in memory.list().memories if entry.flags}

    def test_a_renamed_or_deleted_file_flags_what_names_it(self, memory, shop):
        texts = ["The old totals are in src/cart/total.py", "See guide.md", "ledger.py rounds up"]
        ids = [memory.remember(text).id for text in texts]
        memory.remember("We run Node.js, and write out/report.csv")
        assert self.flags(memory) == {}
        git(shop, "mv", "src/cart/total.py", "src/cart/sum.py")
        (shop / "docs/guide.md").unlink()
        expected = {texts[0]: ["src/cart/total.py (now src/cart/sum.py)"], texts[1]: ["guide.md"]}
        assert self.flags(memory) == expected
        git(shop, "commit", "-qam", "Rename")
        assert self.flags(memory) == expected
        assert {item.id for item in memory.review().items if item.kind == "stale"} == set(ids[:2])
        memory.confirm(ids[1])
        memory.remember("We deleted docs/guide.md")
        assert list(self.flags(memory)) == texts[:1]


class TestBranches:
    @pytest.mark.parametrize("merge", [["--no-ff"], ["--ff-only"], ["--squash"]], ids=str)
    def test_a_memory_is_marked_elsewhere_until_its_branch_is_merged(self, memory, shop, merge):
        def flags():
            return memory.recall("ledger currency").results[0].flags

        git(shop, "checkout", "-qb", "euros")
        memory.remember("The ledger has a currency column", this_branch=True)
        assert flags() == []
        git(shop, "checkout", "-q", "main")
        assert flags() == ["other-branch"]
        git(shop, "checkout", "-q", "euros")
        write(shop / "src/billing/ledger.py", "CURRENCY = 'EUR'\n")
        write(shop / "src/__init__.py", "")
        git(shop, "add", ".")
        git(shop, "commit", "-qm", "Add a currency")
        git(shop, "checkout", "-q", "main")
        if merge != ["--ff-only"]:
            git(shop, "checkout", "euros", "--", "src/__init__.py")
            git(shop, "commit", "-qm", "Take one file")
        assert flags() == ["other-branch"]
        git(shop, "merge", "-q", *merge, "euros")
        git(shop, "commit", "-q", "--allow-empty", "-m", "Go on")
        assert flags() == []
        git(shop, "branch", "-qD", "euros")
        assert flags() == []


def test_words_that_many_memories_have_are_no_error_of_any(memory, tmp_path):
    lines = [{"text": f"Job {n} runs out of memory on Mondays"} for n in range(25)]
    memory.import_path(write_lines(tmp_path / "few.jsonl", lines[:2]))
    assert len(memory.context(error="it runs out of memory").ids) == 2
    memory.import_path(write_lines(tmp_path / "all.jsonl", lines))
    assert memory.context(error="it runs out of memory").ids == []


@pytest.mark.parametrize("file", ["../log.txt", "~/log.txt"])
def test_a_command_that_writes_outside_a_project_with_no_checkout_is_stopped(open_memory, file):
    memory = open_memory(project="notes")
    memory.remember("Ask first", command="make deploy", stop=True)
    assert memory.context(command=f"echo going > {file}; make deploy").stops
