"""What imported notes say of each other: links, replacements and repeats."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest

from helpers import fields_of, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")

FACT = "The nightly export starts at two"


def by_title(memory):
    return {entry.title: entry for entry in memory.list().memories}


def concept(title, text, more=""):
    return f"---\ntype: Table\ntitle: {title}\n{more}---\n{text}"


def test_a_wiki_link_finds_its_note(memory, tmp_path):
    links = {
        "[[team/Setup]]": "Team",
        "[[Work/Tools/setup.md|how]]": "Tools",
        "[[tools/Setup#Steps]]": "Tools",
        "| [[team/Setup\\|alias]] |": "Team",
        "[[Setup|the one beside it]]": "Beside",
        "[[../team/Setup]]": "Team",
        "[[Crew]]": "Team",
        "[[elsewhere/Setup]]": None,
    }
    write(tmp_path / "n/team/Setup.md", "---\naliases: [crew]\n---\n# Team\n\nOne thing")
    write(tmp_path / "n/work/tools/Setup.md", "# Tools\n\nAnother thing")
    write(tmp_path / "n/z/Setup.md", "# Beside\n\nA third thing")
    for number, link in enumerate(links):
        write(tmp_path / f"n/z/{number}.md", link)
    memory.import_path(tmp_path / "n")
    found = memory.list().memories
    titles = {entry.id: entry.title for entry in found}
    related = {entry.text: fields_of(entry.path).get("related", [None]) for entry in found}
    assert {link: titles.get(*related[link]) for link in links} == links


def test_a_bundle_s_links_lead_to_its_files_in_the_vault(open_memory, repository, vault, tmp_path):
    links = "[a](../Sales%20Data/orders.md#keys) [b](/later.md) [c](/Sales%20Data/index.md)"
    code = "```\n[d](/later.md)\n```"
    sources = "sources:\n  - resource: Sales Data/orders.md\n"
    bundle, memory = tmp_path / "bundle", open_memory(repository)
    write(bundle / "metrics/margin.md", concept("Margin", f"{links}\n{code}", sources))
    write(bundle / "Sales Data/orders.md", concept("Orders", "[m](/metrics/margin.md)"))
    memory.import_path(bundle)
    write(bundle / "later.md", concept("Later", "Added since"))
    assert memory.import_path(bundle).updated == 1
    assert memory.import_path(bundle / "metrics/margin.md").duplicate == 1
    assert memory.import_path(shutil.copytree(bundle, tmp_path / "copy")).duplicate == 3
    found = {title: Path(entry.path) for title, entry in by_title(memory).items()}
    margin = by_title(memory)["Margin"]
    memory.close()

    written = map(unquote, re.findall(r"\[[abc]\]\(([^)#]+)", margin.text))
    targets = [vault / w[1:] if w[0] == "/" else found["Margin"].parent / w for w in written]
    catalog = found["Orders"].with_name("index.md")
    assert [t.resolve(strict=True) for t in targets] == [found["Orders"], found["Later"], catalog]
    assert "#keys)" in margin.text
    assert margin.text.endswith(code)
    assert vault / margin.source[1:] == found["Orders"]


def test_a_rule_s_link_still_leads_into_its_repository(memory, tmp_path):
    write(tmp_path / "n/guide.md", "A guide")
    write(tmp_path / "n/AGENTS.md", "- Follow [the guide](guide.md)")
    memory.import_path(tmp_path / "n")
    assert "Follow [the guide](guide.md)" in texts(memory.list())


def test_a_decision_that_was_taken_back_is_history(memory, tmp_path):
    statuses = {
        "Reverted by [discussion #2](https://example.com/discussions/2).": "outdated",
        "**REVERTED** by #2": "outdated",
        "Rolled back": "outdated",
        "No longer in force": "outdated",
        "Accepted, then revoked on 2025-03-01": "outdated",
        "- 2024-01-05: Accepted\n- 2025-03-01: Reverted": "outdated",
        "Replaced by ADR-0002": "replaced",
        "Accepted\n\nReverted by [2](0002-b.md)": "replaced",
        "Accepted\n\nPartly reverted by [2](0002-b.md)": "current",
        "Accepted. It can be reverted in a day.": "current",
        "Accepted\n\nRejected alternatives are below": "current",
        "Reverted by ADR-0002\n\nReinstated on 2025-06-01": "current",
    }
    record = "# {}\n\n## Status\n\n{}\n\n## Decision\n\nUse it in team {}.\n"
    for n, status in enumerate(statuses):
        write(tmp_path / f"n/{n}/adr/0001-a.md", record.format(f"Queue {n}", status, n))
        write(tmp_path / f"n/{n}/adr/0002-b.md", record.format(f"Bus {n}", "Accepted", n))
    memory.import_path(tmp_path / "n")
    current = by_title(memory)

    def outcome(n):
        if "supersedes" in fields_of(current[f"Bus {n}"].path):
            return "replaced"
        return "current" if f"Queue {n}" in current else "outdated"

    assert {status: outcome(n) for n, status in enumerate(statuses)} == statuses


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("ways", ["rr", "ri", "ir", "ii"])
def test_a_fact_under_a_heading_is_the_same_fact(memory, tmp_path, order, ways):
    for way, text in zip(ways, [FACT, f"## Schedule\n\n- {FACT}."][::order], strict=True):
        if way == "r":
            memory.remember(text)
        else:
            memory.import_path(write(tmp_path / f"note{len(text)}.md", text))
    assert len(memory.list().memories) == 1


def test_a_heading_that_changes_the_fact_keeps_it_apart(memory, tmp_path):
    said = [FACT, f"# Staging\n\n{FACT}", f"# Production\n\n{FACT}", f"# Old habits\n\n{FACT}"]
    assert [memory.remember(text).status for text in said] == [
        "created",
        "duplicate",
        "created",
        "created",
    ]
    for number, text in enumerate(said):
        write(tmp_path / f"n/{number}.md", text.replace("two", "six"))
    assert memory.import_path(tmp_path / "n").created == 3
    assert memory.import_path(tmp_path / "n").duplicate == 4
