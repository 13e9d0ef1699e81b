"""Which of a repository's files an import takes, and where and when their rules apply."""

from pathlib import Path

import pytest

from helpers import git, make_repository, refused, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")

RULE = "Never use default exports"
FOR_AGENTS = [
    *("AGENTS.md", "web/CLAUDE.md", "api/claude.md", ".github/workflows/AGENTS.md", ".cursorrules"),
    *(".github/copilot-instructions.md", ".kiro/steering/tech.md", ".junie/guidelines.md"),
    *("web/.cursor/rules/a.mdc", ".agents/rules/a.md", ".roo/rules-code/a.md", "tasks/lessons.md"),
    *(".claude/memory/a.md", "docs/solutions/build/a.md", "agent_docs/a.md", "docs/style-guide.md"),
]
FOR_OTHERS = [
    *("README.md", "docs/install.md", "docs/agents.md", "docs/models/gemini.md", "docs/memory.md"),
    *(".github/workflows/triage.md", ".claude/commands/ship.md", ".clinerules/workflows/ship.md"),
    *(".kiro/specs/cart/design.md", "skills/pdf/SKILL.md", "skills/pdf/AGENTS.md", "docs/rules.md"),
    *("tests/fixtures/app/AGENTS.md", "course/lessons/one.md", "samples/react.mdc"),
]


@pytest.fixture
def project(repository):
    for name in ("package.json", "web/app.tsx", "api/app.py"):
        write(repository / name, "{}")
    return repository


@pytest.fixture
def memory(open_memory, project):
    return open_memory(project)


def fill(folder, names):
    for name in names:
        write(folder / name, f"Text of {name.replace('.md', '')}")


def sources(memory):
    files = Path(memory.export(Path.home() / "out.jsonl").path).read_text()
    return {name for name in FOR_AGENTS + FOR_OTHERS if f'"repo:{name}"' in files}


def test_a_repository_gives_its_rules_and_lessons_and_says_what_is_left(cli, memory, project):
    fill(project, FOR_AGENTS + FOR_OTHERS)
    write(project / "AGENTS.md", "Keep to [our style](docs/style-guide.md) and `docs/install.md`.")
    done = memory.import_path(".")
    assert (sources(memory), done.skipped) == (set(FOR_AGENTS), [])
    assert f"left out: {len(FOR_OTHERS)}, in docs/ (5)" in done.notes[0]
    assert "--all" in done.notes[0]
    assert memory.import_path("docs/install.md").created == 1
    assert cli.json("import", ".", "--all", cwd=project)["created"] == len(FOR_OTHERS) - 1


def test_a_repository_of_notes_is_read_whole(open_memory, tmp_path):
    notes = make_repository(tmp_path / "notes")
    fill(notes, ["CLAUDE.md", "birds/heron.md", "owl.md", "build.py", "a.png", "b.png", "c.pdf"])
    assert open_memory(notes).import_path(".").created == 3


def test_a_project_without_rules_says_how_to_import_its_markdown(memory, project):
    fill(project, ["README.md", ".cursor/rules/a.mdc"])
    write(project / ".gitignore", ".cursor/")
    with refused("invalid", r"no agent rules.*Git ignores .cursor/.*README.md.*--all"):
        memory.import_path(".")


def test_setup_imports_the_rules_of_the_repository_that_it_runs_in(cli, memory, project):
    fill(project, ["AGENTS.md", "web/AGENTS.md", "README.md"])
    offered = cli.json("setup", "cursor", "--yes", cwd=project / "web")
    assert any("--import" in step for step in offered["next_steps"])
    assert memory.list().memories == []
    cli.json("setup", "cursor", "--yes", "--import", cwd=project / "web")
    assert sorted(texts(memory.list())) == ["Text of AGENTS", "Text of web/AGENTS"]


@pytest.mark.parametrize(
    ("folder", "header", "applies"),
    [
        (".kiro/steering", "inclusion: always\nfileMatchPattern: 'api/**'", "always"),
        (".kiro/steering", "title: Exports", "always"),
        (".kiro/steering", "inclusion: fileMatch\nfileMatchPattern: ['**/*.tsx', a]", "at files"),
        (".kiro/steering", "Inclusion: FileMatch\nfileMatchPattern: *.tsx", "at files"),
        (".kiro/steering", "inclusion: fileMatch", "when asked"),
        (".kiro/steering", "inclusion: manual\nfileMatchPattern: '*.tsx'", "when asked"),
        (".kiro/steering", "inclusion: auto\ndescription: For modules", "when asked"),
        (".windsurf/rules", "trigger: always_on\nglobs:", "always"),
        (".windsurf/rules", "trigger: glob\nglobs: *.ts, *.tsx", "at files"),
        (".agent/rules", "trigger: model_decision\nglobs: *.tsx", "when asked"),
        (".augment/rules", 'type: "always_apply"', "always"),
        (".augment/rules", 'type: "agent_requested"', "when asked"),
        (".aiassistant/rules", "apply: by file patterns\npatterns: **/*.tsx", "at files"),
        (".aiassistant/rules", "apply: off", "when asked"),
        (".continue/rules", "regex: ^export", "when asked"),
        (".github/instructions", "description: For modules", "when asked"),
        (".roo/rules-architect", "title: Exports", "when asked"),
        (".clinerules/workflows", "title: Exports", "when asked"),
        ("docs/solutions", "title: Exports", "when asked"),
        ("agent_docs", "title: Exports", "when asked"),
        (".claude/commands", "title: Exports", "when asked"),
    ],
)
def test_a_rule_applies_when_its_tool_would_apply_it(memory, project, folder, header, applies):
    write(project / folder / "a.md", f"\ufeff---\n{header}\n---\n{RULE}".replace("\n", "\r\n"))
    assert memory.import_path(folder).warnings == []
    at_start, at_file = memory.context().text, memory.context(file="web/app.tsx").text
    arrives = "always" if RULE in at_start else "at files" if RULE in at_file else "when asked"
    assert arrives == applies
    assert texts(memory.recall("default exports")) == [RULE]


@pytest.mark.parametrize(
    ("file", "module"),
    [
        (".github/workflows/AGENTS.md", ".github/workflows"),
        (".devcontainer/CLAUDE.md", ".devcontainer"),
        (".claude/CLAUDE.md", None),
        (".github/copilot-instructions.md", None),
        ("web/.claude/CLAUDE.md", "web"),
        ("web/.cursor/rules/style/a.mdc", "web"),
        ("web/.cursorrules", "web"),
        ("web/.cursor/rules.mdc", "web"),
    ],
)
def test_a_rule_file_belongs_to_the_folder_that_it_is_for(memory, project, file, module):
    write(project / file, RULE)
    memory.import_path(".")
    assert [entry.module for entry in memory.list().memories] == [module]
    assert (RULE in memory.context().text) == (module is None)


@pytest.mark.parametrize(
    "text",
    [
        *("AGENTS.md", "@AGENTS.md\n", f"- {RULE}\n- Squash commits\n"),
        "# Claude\n\nSee [AGENTS.md](./AGENTS.md) for the rules.",
        "<claude-mem-context>\n# Recent\n- Fixed a bug\n</claude-mem-context>",
        "<!-- carnet:begin -->\n- Always sign\n<!-- carnet:end -->",
    ],
)
def test_a_file_that_stands_for_another_adds_nothing(memory, project, text):
    write(project / "AGENTS.md", f"- {RULE}\n- Squash commits\n")
    write(project / "CLAUDE.md", text)
    done = memory.import_path(".")
    assert (done.created, done.duplicate, len(done.skipped)) == (2, 0, 1)


def test_the_same_text_in_another_folder_is_no_copy(memory, project):
    for name in ("CLAUDE.md", "web/CLAUDE.md"):
        write(project / name, "- Run the tests in this folder")
    memory.import_path(".")
    assert {entry.module for entry in memory.list().memories} == {None, "web"}


def test_a_rule_beside_a_referral_is_kept(memory, project):
    write(project / "CLAUDE.md", f"See AGENTS.md. {RULE}.")
    assert memory.import_path(".").created == 1


def test_a_rule_is_replaced_whichever_name_its_file_was_imported_by(memory, project):
    memory.import_path(write(project / "CLAUDE.md", f"- {RULE}\n- Squash all commits"))
    (project / "CLAUDE.md").rename(project / "AGENTS.md")
    (project / "CLAUDE.md").symlink_to("AGENTS.md")
    for path, commits in ((".", "small"), ("CLAUDE.md", "fixup"), ("AGENTS.md", "no")):
        write(project / "AGENTS.md", f"- {RULE}\n- Squash {commits} commits")
        memory.import_path(path)
        assert sorted(texts(memory.list())) == [RULE, f"Squash {commits} commits"]


def test_links_are_followed_only_to_markdown_that_git_would_commit(memory, project, tmp_path):
    fill(project, ["docs/ai.md", "shared/a.md", "local.md", "key.pem", "../outside.md"])
    write(project / ".gitignore", "local.md")
    links = {"AGENTS.md": "docs/ai.md", ".claude/rules": "../shared", "CLAUDE.md": "../outside.md"}
    for name, target in (links | {"GEMINI.md": "local.md", "WARP.md": "key.pem"}).items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).symlink_to(target)
    write(project / "QWEN.md", "../outside.md")
    git(project, "add", ".")
    assert len(memory.import_path(".").skipped) == 4
    assert sorted(texts(memory.list())) == ["Text of docs/ai", "Text of shared/a"]


def test_a_note_that_is_only_properties_is_found_by_them(memory, tmp_path):
    write(tmp_path / "notes/Mara Lind.md", "---\nteam: Payments\nspeaks: [Danish]\nphone:\n---\n")
    write(tmp_path / "notes/Template.md", "---\nteam:\ncreated: 2026-01-02\n---\n")
    assert len(memory.import_path(tmp_path / "notes").skipped) == 1
    assert texts(memory.recall("speaks Danish")) == ["Mara Lind\nteam: Payments\nspeaks: Danish"]
