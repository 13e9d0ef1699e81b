import pytest

from carnet.importers import instructions
from helpers import texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")

ACCOUNT = """# Ledger rounding

We lost a cent on each refund for a month, in `src/billing/ledger.py`.

**Why:** floats.

**How to apply:**
- Keep amounts as integers
- Round once, at the end
"""
RULES = "# Web\n\n## Style\n\n- Never use default exports\n- Keep components small\n"


def test_one_subject_is_one_memory_and_a_list_is_split(memory, shop):
    write(shop / ".claude/rules/rounding.md", ACCOUNT)
    write(shop / ".claude/rules/web.md", RULES)
    memory.import_path(".claude/rules")
    assert {entry.title for entry in memory.list().memories} == {
        "Ledger rounding",
        "Web / Style: Never use default exports",
        "Web / Style: Keep components small",
    }
    assert "Round once" in memory.context(file="src/billing/ledger.py").text
    assert "\nStyle:\n- [" in memory.context().text


@pytest.mark.parametrize(
    ("file", "header", "loaded_by"),
    [
        (".cursor/rules/web.mdc", "globs: web/*.{tsx,jsx}, x/**\nalwaysApply: false", "cursor"),
        (".claude/rules/web.md", 'paths:\n  - "web/*.tsx"', "claude-code"),
        (".github/instructions/web.instructions.md", 'applyTo: "**/*.tsx,x/**"', "copilot"),
        (".cursor/rules/web.mdc", "Globs: *.tsx", "cursor"),
    ],
)
def test_a_rule_reaches_the_clients_that_do_not_load_it(memory, shop, file, header, loaded_by):
    write(shop / file, f"\ufeff---\n{header}\n---\n{RULES}".replace("\n", "\r\n"))
    memory.import_path(".")
    assert len(memory.context(file="web/app.tsx", client="codex").ids) == 2
    assert memory.context(file="web/app.tsx", client=loaded_by).ids == []
    assert memory.context(file="web/index.ts").ids == memory.context().ids == []
    entry = next(entry for entry in memory.list().memories if "default" in entry.text)
    memory.edit(entry.id, "Always use default exports")
    assert memory.context(file="web/app.tsx", client=loaded_by).ids == [entry.id]


def test_only_an_always_rule_of_cursor_s_starts_a_session(memory, shop):
    write(shop / ".cursor/rules/a.mdc", "---\nalwaysApply: true\n---\nThe shop sells hats")
    write(shop / ".cursor/rules/b.mdc", "---\nalwaysApply: false\n---\nNever skip a review")
    memory.import_path(".cursor")
    assert ("hats" in (text := memory.context().text), "review" in text) == (True, False)
    assert memory.context(client="cursor").ids == []


def test_a_nested_file_belongs_to_its_folder(memory, open_memory, shop):
    memory.import_path(write(shop / "web/AGENTS.md", f"<!-- BEGIN -->\n\n{RULES}"))
    assert {entry.module for entry in memory.list().memories} == {"web"}
    assert len(memory.context(file="web/app.tsx", client="codex").ids) == 2
    assert open_memory(shop / "web").context(client="codex").ids == []
    assert memory.context(file="web/app.tsx", client="opencode").ids == []


def test_includes_are_followed_inside_the_repository(memory, shop, tmp_path):
    write(tmp_path / "private.md", "Not yours")
    (shop / "link.md").symlink_to(tmp_path / "private.md")
    write(shop / "AGENTS.md", "- Never force a push\n\n@docs/style.md\n@CLAUDE.md")
    write(shop / "docs/style.md", "Always write British English")
    write(shop / "CLAUDE.md", "@AGENTS.md\n@../private.md\n@link.md\n```\n@docs/guide.md\n```")
    memory.import_path("CLAUDE.md")
    stored = set(texts(memory.list()))
    assert stored >= {"Never force a push", "Always write British English"}
    assert not any("yours" in text or "contents" in text for text in stored)
    assert memory.import_path("AGENTS.md").created == 0
    assert memory.context(client="claude-code").ids == []
    assert "British" in memory.context(client="codex").text


def test_what_the_first_release_imported_is_mended(memory, shop, monkeypatch):
    write(
        shop / ".claude/rules/rounding.md", ACCOUNT.replace("**Why:**", "For").replace("How", "Ho")
    )
    write(shop / "web/AGENTS.md", RULES)
    file = shop / ".claude/rules/rounding.md"
    write(file, file.read_text().replace("**Ho to apply:**", "## Advice"))
    with monkeypatch.context() as released:
        released.setattr(instructions, "_is_list", lambda _: True)
        released.setattr(instructions, "folder_ruled_by", lambda _: None)
        for path in (".claude/rules", "web/AGENTS.md"):
            memory.import_path(path)
    before = {entry.text: entry.id for entry in memory.list().memories}
    assert len(before) == 5
    memory.edit(before["Round once, at the end"], "Round twice")
    memory.edit(before["Keep components small"], "Keep components tiny")
    for _ in range(2):
        for path in (".claude/rules", "web/AGENTS.md"):
            memory.import_path(path)
        after = {entry.text: (entry.id, entry.module) for entry in memory.list().memories}
        assert after.keys() == {
            *(file.read_text().strip(), "Round twice"),
            *("Never use default exports", "Keep components tiny"),
        }
        assert after["Keep components tiny"] == (before["Keep components small"], "web")


@pytest.mark.parametrize("is_link", [True, False])
def test_a_client_is_not_given_the_rules_that_it_loads_by_another_name(memory, shop, is_link):
    write(shop / "CLAUDE.md", RULES)
    (shop / "AGENTS.md").symlink_to("CLAUDE.md") if is_link else write(shop / "AGENTS.md", RULES)
    memory.import_path(".")
    given = [len(memory.context(client=name).ids) for name in ("codex", "claude-code", "gemini")]
    assert given == [0, 0, 2]


def test_a_manual_rule_does_not_arrive_with_its_module_s_files(memory, shop):
    write(shop / "web/.kiro/steering/a.md", f"---\ninclusion: manual\n---\n{RULES}")
    assert memory.import_path(".").created == 2
    assert memory.context(file="web/app.tsx").ids == []
