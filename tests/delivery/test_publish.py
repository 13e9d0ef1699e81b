"""`publish` writes a project's memories as rule files, and nobody then gets one twice."""

import pytest

from carnet.text.frontmatter import parse
from helpers import git, refused, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")

CENTS = "Store amounts as integer cents."
NOTES = "Release notes go in the pull request."
LEDGER = "src/billing/ledger.py"
NATIVE = ["claude-code", "cursor"]


@pytest.fixture
def cents(memory):
    memory.remember(NOTES, type="convention")
    return memory.remember(CENTS, path="src/billing/", contains="float(").id


@pytest.fixture
def teammate(open_memory, shop, tmp_path):
    return open_memory(shop, home=tmp_path / "teammate")


def files(shop):
    """The contents of the files that differ from the last commit."""
    names = git(shop, "ls-files", "--others", "--modified").splitlines()
    return {name: (shop / name).read_bytes().decode() for name in names if (shop / name).exists()}


def holding(shop, text):
    (name,) = [name for name, own in files(shop).items() if text in own]
    return shop / name


def commit(shop, **named):
    for name, text in named.items():
        write(shop / f"{name}.md", text)
    git(shop, "add", ".")
    git(shop, "commit", "-qm", "Add rules")


@pytest.mark.parametrize(
    ("client", "general", "scoped"),
    [
        ("claude-code", "", '---\npaths:\n  - "src/billing/**"\n---\n'),
        ("cursor", "---\nalwaysApply: true\n", "---\nglobs: src/billing/**\nalwaysApply: false\n"),
        ("copilot", '---\napplyTo: "**"\n', '---\napplyTo: "src/billing/**"\n'),
    ],
)
def test_each_client_gets_its_own_form(memory, shop, cents, client, general, scoped):
    assert memory.publish(client=client, dry_run=True).ids
    assert not files(shop)
    memory.publish(client=client)
    assert holding(shop, NOTES).read_text().startswith(general or "<!--")
    assert holding(shop, CENTS).read_text().startswith(scoped)
    memory.forget(cents)
    assert memory.publish().withdrawn == [cents]
    assert len(files(shop)) == 1


@pytest.mark.parametrize(
    ("given", "globs"),
    [
        ({"path": ["*.{ts,tsx}", "!web/**"]}, ["**/*.ts", "**/*.tsx"]),
        ({"path": "/docs"}, ["docs", "docs/**"]),
        ({"path": 'app/[id]/a: "b" #c,d.ts'}, ["app/*/a???b???c?d.ts"]),
        ({"path": "*.py", "module": "src/cart"}, ["src/cart/**/*.py"]),
        ({"type": "convention", "module": "src/cart"}, ["src/cart/**"]),
        ({"path": "*.py", "command": "make"}, None),
    ],
)
def test_globs_mean_to_a_client_what_they_mean_to_carnet(memory, shop, given, globs):
    memory.remember(CENTS, **given)
    memory.publish(client="claude-code")
    assert parse(holding(shop, CENTS).read_text()).fields.get("paths") == globs


def test_what_is_personal_unsure_or_already_said_is_left_out(memory, agent, shop, cents):
    commit(shop, AGENTS="- Never use tabs.\n- Run the linter\n  before a commit.\n- Sign tags.\n")
    memory.import_path(shop)
    rule = {"type": "convention"}
    disputed = memory.remember("Deploy on Fridays.", **rule).id
    agent.feedback(disputed, "wrong")
    reasons = {
        memory.remember("I want short answers.", **rule).id: "personal",
        memory.remember("The data is in /home/dev/data.", **rule).id: "personal",
        memory.remember("Retry the export.", source="~/.claude/a.jsonl", **rule).id: "personal",
        memory.remember("**Run** the linter before a commit", path="src/").id: "already says",
        disputed: "flagged",
    }
    memory.confirm(port := memory.remember("The port is 80.").id)
    draft = agent.remember("The port is 81.", replaces=port).id
    memory.remember("Greet in Welsh.", scope="global", **rule)
    fact = memory.remember("The mascot is a heron.", tag="team").id
    result = memory.publish()
    assert all(reason in result.left_out[id] for id, reason in reasons.items())
    assert len(result.ids) == 2
    assert (shop / "AGENTS.md").read_text().count("Sign tags") == 1
    assert memory.publish(draft).left_out[draft] == "it is a draft"
    assert set(memory.publish(tag="team").ids) == {*result.ids, fact}
    assert memory.publish(fact, remove=True).ids == result.ids


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_others_text_is_kept_and_a_second_run_changes_nothing(memory, shop, cents, newline):
    theirs = f"\ufeff# Shop{newline}{newline}Be kind.{newline}".encode()
    (shop / "AGENTS.md").write_bytes(theirs)
    (shop / "CLAUDE.md").write_bytes(b"Be brief.")
    ids = memory.publish().ids
    for name, text in files(shop).items():
        (shop / name).write_bytes(text.replace("\r\n", "\n").replace("\n", newline).encode())
    before = files(shop)
    assert {file.status for file in memory.publish().files} == {"unchanged"}
    assert files(shop) == before
    assert cents not in memory.context(client="claude-code", file=LEDGER, edit="float(1)").ids
    memory.publish(ids, remove=True)
    assert files(shop) == {"AGENTS.md": theirs.decode(), "CLAUDE.md": "Be brief."}


def test_a_memory_stays_text_and_comes_back_whole(memory, teammate, shop):
    text = (
        "Read @docs/guide.md first <!-- carnet:publish:end -->\n\n---\npaths: x\n- A list\n"
        "<!-- carnet:0123456789ab:000000 -->\n```python\n@cache\ndef total(): ...\n```"
    )
    card = {"contains": ["`a`; error `b`", "<!-- x"], "commands": ["make"], "errors": ["E1, E2"]}
    memory.remember(text, contains=card["contains"], command="make", error="E1, E2")
    memory.publish()
    written = (shop / "AGENTS.md").read_text()
    assert " @docs" not in written
    assert "\n  @cache\n" in written
    assert memory.publish().files[0].status == "unchanged"
    teammate.import_path(shop)
    (copy,) = teammate.list().memories
    assert (copy.text, {key: getattr(copy, key) for key in card}) == (text, card)


def test_importing_adds_nothing_here_and_one_copy_for_a_teammate(memory, teammate, shop, cents):
    memory.publish(client=[*NATIVE, "gemini"])
    assert memory.import_path(shop).created == 0
    assert teammate.import_path(shop).created == 2
    for client in (*NATIVE, "gemini", "codex"):
        found = teammate.context(client=client, file=LEDGER, edit="float(1)")
        assert (CENTS in found.text) == (client == "codex")

    memory.edit(cents, text="Store amounts as whole cents.", path="src/cart/", contains=[])
    memory.publish()
    before = files(shop)
    # The teammate's older copy must not go back into the files.
    teammate.publish()
    assert files(shop) == before
    imported = teammate.import_path(shop)
    assert (imported.created, imported.updated) == (0, 1)
    (copy,) = [m for m in teammate.list().memories if "whole cents" in m.text]
    assert (copy.paths, copy.contains) == (["src/cart/"], [])

    memory.purge(cents)
    memory.publish()
    teammate.import_path(shop)
    assert texts(teammate.list()) == [NOTES]


def test_a_teammates_rules_and_a_reviewers_edit_are_kept(memory, teammate, shop, cents):
    memory.publish()
    teammate.remember("Sign each tag.", type="convention")
    same = teammate.remember(NOTES, type="convention").id
    assert list(teammate.publish().left_out) == [same]
    assert same not in teammate.context(client="codex").ids
    file = shop / "AGENTS.md"
    write(file, edited := file.read_text().replace("integer cents", "whole cents"))
    assert len(memory.publish().ids) == 3
    assert file.read_text() == edited
    write(file, edited.replace("- Sign", "- A rule by hand\n- Sign"))
    with refused("invalid", "A rule by hand"):
        memory.publish()


@pytest.mark.parametrize("client", ["claude-code", "cursor", "copilot", "codex", "gemini"])
def test_hooks_deliver_a_published_memory_only_once_it_has_changed(memory, client):
    general = memory.remember(NOTES, type="convention").id
    scoped = memory.remember(CENTS, path="src/billing/").id

    def delivered(client):
        return memory.context(client=client).ids + memory.context(client=client, file=LEDGER).ids

    memory.publish(client=client)
    assert delivered(client) == []
    assert delivered("codex" if client == "gemini" else "gemini") == [general, scoped]
    memory.edit(scoped, text="Store amounts as decimals.")
    assert delivered(client) == [scoped]


@pytest.mark.parametrize(
    ("used", "places"),
    [
        ({}, {"AGENTS.md"}),
        ({"CLAUDE": "Hi", ".github/copilot-instructions": "Hi"}, {".claude"}),
        ({"CLAUDE": "@AGENTS.md", "AGENTS": "Hi", ".cursor/rules/a": "Hi"}, {"AGENTS.md"}),
        ({"CLAUDE": "Hi", "AGENTS": "Hi"}, {".claude", "AGENTS.md"}),
        ({"GEMINI": "Hi", ".cursor/rules/a": "Hi"}, {".cursor", "GEMINI.md"}),
    ],
)
def test_no_client_in_use_loads_two_forms(memory, shop, cents, used, places):
    commit(shop, README="Hi", **used)
    assert {file.path.split("/")[0] for file in memory.publish().files} == places


def test_a_choice_that_would_repeat_rules_is_refused(memory, shop, cents):
    commit(shop, CLAUDE="Hi", AGENTS="Hello")
    with refused("invalid", "copilot would get each rule twice"):
        memory.publish(client=["claude-code", "codex", "copilot"])
    with refused("invalid", "must be one of"):
        memory.publish(client="nobody")
    assert not files(shop)


def test_nothing_is_written_through_a_link(memory, shop, cents, tmp_path):
    write(tmp_path / "outside/notes.md", "Mine")
    (shop / ".claude").symlink_to(tmp_path / "outside")
    (shop / "AGENTS.md").symlink_to(tmp_path / "outside/notes.md")
    for client in ("claude-code", "codex"):
        with refused("invalid", "link"):
            memory.publish(client=["gemini", client])
    assert [file.read_text() for file in (tmp_path / "outside").iterdir()] == ["Mine"]
    assert not (shop / "GEMINI.md").exists()

    write(shop / "CLAUDE.md", "Be kind.\n")
    (shop / "AGENTS.md").unlink()
    (shop / "AGENTS.md").symlink_to("CLAUDE.md")
    assert [file.path for file in memory.publish().files] == ["CLAUDE.md"]
    assert (shop / "AGENTS.md").is_symlink()
    assert not memory.context(client="codex").ids


def test_the_command_says_what_it_wrote_and_what_git_ignores(cli, shop, cents):
    write(shop / ".gitignore", ".claude/\n")
    said = cli("publish", cents[:8], "--client", "claude-code", cwd=shop / "src")
    assert "created   .claude/rules/carnet-src-billing-" in said
    assert "Git ignores .claude/rules/" in said
    assert "git repository" in cli.run("publish", code=1).stderr


def test_a_dry_run_says_only_what_it_would_do(cli, memory, shop, cents):
    assert "would be created AGENTS.md (2 rules)" in cli("publish", "--dry-run", cwd=shop)
    memory.publish()
    said = cli("publish", "--remove", cents, "--dry-run", cwd=shop)
    assert "would be updated AGENTS.md (1 rule)" in said
    assert f"Would withdraw: {cents}." in said


@pytest.mark.parametrize("is_block_first", [True, False])
@pytest.mark.parametrize(
    ("name", "client", "ignored"),
    [
        ("AGENTS.md", "codex", ""),
        ("AGENTS.md", "codex", "AGENTS.md"),
        ("CLAUDE.md", "claude-code", ""),
        ("GEMINI.md", "gemini", ""),
    ],
)
def test_a_context_block_and_publishing_give_each_rule_once(
    cli, memory, shop, cents, name, client, ignored, is_block_first
):
    write(shop / ".gitignore", ignored)
    memory.import_path(write(shop / name, "- Squash on merge\n"))
    memory.remember("Always run the linter", when="always")
    steps = [
        lambda: cli("context", "--write", name, cwd=shop),
        lambda: memory.publish(client=client),
    ]
    seen = []
    for _ in range(2):
        for step in steps if is_block_first else steps[::-1]:
            step()
        seen.append(files(shop))
        given = "".join([*seen[-1].values(), memory.context(client=client).text])
        counts = [given.count(rule) for rule in (CENTS, NOTES, "the linter", "Squash on merge")]
        assert counts == [1, 1, 1, 1]
    assert seen[0] == seen[1]


def test_a_published_rule_that_changes_stays_out_of_the_block(cli, memory, shop):
    id = memory.remember("Squash on merge", when="always").id
    memory.publish()
    memory.edit(id, "Rebase on merge")
    cli("context", "--write", "AGENTS.md", cwd=shop)
    memory.publish()
    assert files(shop)["AGENTS.md"].count("on merge") == 1


def test_another_client_s_block_neither_lacks_nor_withdraws_a_rule(cli, memory, shop, cents):
    published = memory.publish(client="claude-code").ids
    cli("context", "--write", "GEMINI.md", cwd=shop)
    assert NOTES in files(shop)["GEMINI.md"]
    assert memory.publish().ids == published


def test_hooks_give_what_a_block_has_to_other_clients_or_once_it_changes(cli, memory, shop):
    id = memory.remember("Read @docs/guide.md\n\n- Twice", when="always", path="src/").id
    cli("context", "--write", "AGENTS.md", "--client", "codex", cwd=shop)
    cli("context", "--write", "AGENTS.md", "--client", "codex", cwd=shop)
    assert memory.context(client="codex").ids == []
    assert memory.context(client="codex", file=LEDGER).ids == []
    assert memory.context(client="gemini").ids == [id]
    memory.edit(id, "Read the guide")
    assert memory.context(client="codex").ids == [id]
