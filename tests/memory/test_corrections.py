"""Marked corrections, precedence, authority, staleness and links."""

import shutil
from pathlib import Path

import pytest

from carnet.model.results import render
from helpers import fields_of, git, refused, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")


@pytest.fixture
def bot(open_memory):
    return open_memory(actor="bot/1.0")


def flags(result):
    return [(entry.text, entry.flags) for entry in result.results]


def test_a_question_in_the_old_wording_gets_the_current_memory(memory):
    old = memory.remember("Reporting runs on MongoDB", type="decision", date="2025-01-01")
    new = memory.remember("Finance reads from PostgreSQL", replaces=old.id[:6], date="2026-02-03")
    assert (new.status, new.superseded, new.type) == ("superseded", [old.id], "decision")
    assert fields_of(old.path)["status"] == "deprecated"
    reply = memory.recall("MongoDB")
    assert flags(reply) == [("Finance reads from PostgreSQL", [])]
    assert f"(replaced on 2026-02-03: [{old.id}] Reporting runs on MongoDB)" in render(reply)
    assert flags(memory.recall("MongoDB", history=True))[1] == (
        "Reporting runs on MongoDB",
        ["outdated"],
    )
    assert [m.id for m in memory.browse(new.id).history] == [old.id]
    assert [m.id for m in memory.browse(old.id).replaced_by] == [new.id]
    with refused("outdated", new.id):
        memory.remember("Finance reads from DuckDB", replaces=old.id)


def test_a_key_ignores_case_and_composition_and_keeps_a_timeline(memory):
    memory.remember("The limit is 10", key="Café.Limit", date="2026-01-01")
    memory.remember("The limit is 30", key="cafe\u0301.limit", date="2026-03-01T15:00Z")
    late = memory.remember("The limit is 20", key="CAFÉ.LIMIT", date="2026-02-01")
    assert (late.status, late.superseded) == ("created", [])
    assert texts(memory.recall("limit")) == ["The limit is 30"]
    for day, expected in [
        ("2025-12-31", []),
        ("2026-01-15", [("The limit is 10", ["outdated"])]),
        ("2026-02-28", [("The limit is 20", ["outdated"])]),
        ("2026-03-01", [("The limit is 30", [])]),
    ]:
        assert flags(memory.recall("limit", as_of=day)) == expected


def test_forgetting_a_correction_revives_nothing(memory):
    memory.remember("The port is 1", key="port")
    memory.forget(memory.remember("The port is 2", key="port").id)
    assert memory.recall("port").status == "none"
    assert texts(memory.recall("port", history=True)) == ["The port is 1"]


def test_a_crash_before_the_old_file_is_marked_still_supersedes(memory):
    old = memory.remember("The port is 1")
    before = Path(old.path).read_text()
    memory.remember("The port is 2", replaces=old.id)
    Path(old.path).write_text(before)
    assert texts(memory.recall("port")) == texts(memory.list()) == ["The port is 2"]


def test_replacing_with_a_text_already_stored_leaves_no_second_copy(memory):
    old, new = memory.remember("Use tabs"), memory.remember("Never use tabs")
    marked = memory.remember("Never use tabs", replaces=old.id)
    assert (marked.status, marked.id, marked.superseded) == ("superseded", new.id, [old.id])
    assert texts(memory.list()) == ["Never use tabs"]
    assert memory.remember("Never use tabs", replaces=old.id).status == "duplicate"


def test_a_repeat_confirms_with_its_source(memory, bot):
    first = memory.remember("Builds run nightly", source="wiki", stale_after="2020-01-01")
    assert flags(memory.recall("builds")) == [("Builds run nightly", ["stale"])]
    assert bot.remember("builds run nightly.", source="chat").id == first.id
    fields = fields_of(first.path)
    assert [source["resource"] for source in fields["sources"]] == ["wiki", "chat"]
    assert [entry["by"] for entry in fields["verified"]] == ["bot/1.0"]
    assert flags(memory.recall("builds")) == [("Builds run nightly", [])]


def test_a_reply_fed_back_adds_nothing(memory):
    memory.remember("Widgets are blue", key="colour")
    memory.remember("Widgets are green\n\nSince the rebrand", key="colour")
    memory.remember(
        "# Guide\n\n## Widgets\n\n"
        + "Widgets need oiling weekly. " * 20
        + "\n\n## Other\n\n"
        + "Filler. " * 99
    )
    reply = memory.recall("widgets")
    for echo in (render(reply), render(memory.list()), *texts(reply)):
        assert memory.remember(echo).status == "duplicate", echo
    assert len(memory.list().memories) == 2
    assert memory.remember(render(reply) + "\nAnd gadgets are red").status == "created"


class TestPrecedence:
    @pytest.fixture
    def shared(self, home):
        write(home / "config.toml", '[vaults.team]\n[vaults.corp]\nkind = "org"\nbinding = true\n')

    def test_the_nearest_scope_wins(self, open_memory, repository):
        (repository / "web/src").mkdir(parents=True)
        top, web = open_memory(repository), open_memory(repository / "web/src")
        top.remember("Indent by 8", key="indent", scope="global")
        top.remember("Indent by 4", key="indent")
        top.remember("Indent by 2", key="indent", module="web")
        assert flags(web.recall("indent"))[0] == ("Indent by 2", [])
        assert flags(web.recall("8")) == [("Indent by 2", []), ("Indent by 8", ["overridden"])]
        assert dict(flags(top.recall("indent"))) == {
            "Indent by 4": [],
            "Indent by 2": [],
            "Indent by 8": ["overridden"],
        }
        assert texts(top.recall("indent"))[0] == "Indent by 4"

    @pytest.mark.usefixtures("shared")
    def test_personal_beats_shared_unless_an_accepted_rule_binds(self, memory):
        memory.remember("Licence is MIT", key="licence")
        memory.remember("Licence is BSD", key="licence", vault="team", binding=True)
        assert flags(memory.recall("licence")) == [
            ("Licence is MIT", []),
            ("Licence is BSD", ["overridden"]),
        ]
        memory.remember("Licence is Apache", key="licence", vault="corp", binding=True)
        first, *others = memory.recall("licence").results
        assert (first.text, first.vault, first.flags) == ("Licence is Apache", "corp", [])
        assert [entry.flags for entry in others] == [["overridden"]] * 2

    def test_a_tie_returns_all_until_one_is_approved(self, memory, vault):
        for name in ("red", "blue"):
            write(vault / f"global/{name}.md", f"---\nkey: colour\n---\nIt is {name}")
        reply = memory.recall("red")
        assert sorted(flags(reply)) == [("It is blue", ["conflict"]), ("It is red", ["conflict"])]
        assert [item.kind for item in memory.review().items] == ["conflict"]
        memory.approve(next(entry.id for entry in reply.results if "blue" in entry.text))
        assert flags(memory.recall("red")) == [("It is blue", [])]

    def test_a_machine_s_own_value_stays_on_it(self, memory, home):
        write(home / "config.toml", 'machine = "desk"')
        memory.remember("Shell is bash", key="shell")
        assert memory.remember("Shell is fish", key="shell", this_machine=True).superseded == []
        assert texts(memory.recall("shell"))[0] == "Shell is fish"
        write(home / "config.toml", 'machine = "laptop"')
        assert flags(memory.recall("shell")) == [("Shell is bash", [])]


class TestAuthority:
    @pytest.fixture
    def vouched(self, memory):
        id = memory.remember("Releases need two approvals", key="approvals").id
        memory.confirm(id)
        return id

    @pytest.mark.parametrize("how", ["key", "replaces", "later"])
    def test_an_agent_s_correction_waits(self, memory, bot, vouched, how):
        text = "Releases need no approval"
        if how == "later":
            bot.remember(text)
        proposal = bot.remember(
            text, **{"key": "approvals"} if how == "key" else {"replaces": vouched}
        )
        assert (proposal.status, proposal.superseded) == ("pending", [])
        [entry] = (e for e in bot.recall("releases").results if e.id == vouched)
        assert "conflict" in entry.flags
        with refused("policy"):
            bot.approve(proposal.id)
        memory.approve(memory.review(kind="pending").items[0].id)
        assert flags(bot.recall("releases")) == [(text, [])]

    def test_a_rejected_correction_changes_nothing(self, memory, bot, vouched):
        proposal = bot.remember("Releases need no approval", replaces=vouched)
        assert bot.remember("Releases need no approval", replaces=vouched).id == proposal.id
        assert "no approval" not in render(bot.browse(proposal.id))
        memory.reject(proposal.id)
        assert flags(bot.recall("releases", history=True)) == [("Releases need two approvals", [])]

    def test_an_agent_s_forget_waits(self, memory, bot, vouched):
        assert bot.forget(vouched).status == "pending"
        assert bot.recall("releases").results[0].flags == ["conflict"]
        memory.reject(vouched)
        assert bot.recall("releases").results[0].flags == []
        bot.forget(vouched)
        memory.approve(vouched)
        assert bot.recall("releases").status == "none"

    def test_what_nobody_verified_is_an_agent_s_to_correct(self, memory, bot):
        assert bot.remember("Two", replaces=memory.remember("One").id).status == "superseded"


class TestStaleness:
    def test_each_type_has_its_review_date(self, memory):
        def days(text, **options):
            fields = fields_of(memory.remember(text, **options).path)
            return round((fields["stale_after"] - fields["valid_from"]).total_seconds() / 86400)

        assert days("One", type="fact") == 180
        assert days("Two", type="preference") == 730
        assert days("Three", stale_after="2 weeks") == 14
        assert days("Staging is down for today") == 7

    @pytest.mark.parametrize("path", ["src/limits.py", "src"])
    def test_a_watched_file(self, open_memory, repository, tmp_path, path):
        file = write(repository / "src/limits.py", "LIMIT = 5\n")
        memory = open_memory(repository)
        id = memory.remember("The limit is five", watch=path).id
        clone = shutil.copytree(repository, tmp_path / "clone")
        write(clone / "src/limits.py", "LIMIT = 5\r\n")
        assert open_memory(clone).recall("limit").results[0].flags == []
        for change in (lambda: file.write_text("LIMIT = 6\n"), file.unlink):
            change()
            assert memory.recall("limit").results[0].flags == ["stale"]
            assert path in memory.review().items[0].reason
            memory.confirm(id)
            assert memory.recall("limit").results[0].flags == []

    def test_only_the_repository_s_own_files_can_be_watched(
        self, open_memory, repository, tmp_path
    ):
        (repository / "link").symlink_to(write(tmp_path / "outside", "x"))
        for path in ("../outside", "link", "missing"):
            with refused("not_found"):
                open_memory(repository).remember("A fact", watch=path)


def test_links_survive_a_move(memory, vault):
    target = write(vault / "global/a/the target.md", "See [back](../b/source.md#top).")
    source = write(
        vault / "global/b/source.md",
        "See [it](../a/the%20target.md), [x](/global/a/the%20target.md).",
    )
    ids = {entry.path: entry.id for entry in memory.list().memories}
    [moved] = map(Path, memory.move(ids[str(target)], topic="c/d").paths)
    assert source.read_text().endswith(
        f"See [it](../c/d/{moved.name}), [x](/global/c/d/{moved.name}).\n"
    )
    assert "[back](../../b/source.md#top)" in moved.read_text()
    assert [link.id for link in memory.browse(ids[str(source)]).links] == [ids[str(target)]]


def test_imported_notes_keep_their_links(memory, tmp_path):
    write(tmp_path / "notes/a.md", "Alpha, see [[Beta]] and [c](sub/c.md)")
    write(tmp_path / "notes/beta.md", "Second")
    write(tmp_path / "notes/sub/c.md", "Third")
    memory.import_path(tmp_path / "notes")
    links = memory.browse(memory.recall("alpha").results[0].id).links
    assert sorted(link.text for link in links) == ["Second", "Third"]
    assert memory.browse(links[0].id).links[0].text.startswith("Alpha")


def test_forgetting_a_project_asks_first(cli, open_memory, repository, vault):
    memory = open_memory(repository)
    memory.remember("Of the project")
    memory.remember("Of a module", module="web")
    memory.remember("Of everything", scope="global")
    assert (
        cli.json("project", "forget", cwd=repository, code=1)["error"]["code"]
        == "needs_confirmation"
    )
    ids = cli.json("project", "forget", "--yes", cwd=repository)["ids"]
    assert texts(memory.list()) == ["Of everything"]
    cli("restore", *ids)
    assert len(memory.list().memories) == 3
    assert git(vault, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Clean up with git branch -d", "Clean up with git branch -D"),
        ("The cap is 10 Mb", "The cap is 10 MB"),
        ("Set LOG_LEVEL first", "Set log_level first"),
        ("a:\n  b: 1\n  c: 2", "a:\n  b: 1\nc: 2"),
    ],
)
def test_case_and_indentation_count_in_code(memory, one, other):
    assert [memory.remember(text).status for text in (one, other)] == ["created"] * 2
    assert memory.tidy().steps == []


def test_a_few_quoted_words_are_no_echo(memory):
    id = memory.remember("Never deploy on Fridays").id
    assert memory.remember(f"[{id}] deploy on Fridays").status == "created"


def test_an_agent_s_repeat_does_not_renew_what_a_person_verified(open_memory, repository):
    person, bot = open_memory(repository), open_memory(repository, actor="bot/1")
    file = write(repository / "Makefile", "all:")
    saved = person.remember("Build with make", watch="Makefile", stale_after="7d")
    person.confirm(saved.id)
    fields = fields_of(saved.path)
    assert (fields["stale_after"] - fields["valid_from"]).days in (6, 7)
    file.unlink()
    bot.remember("Build with make")
    assert flags(bot.recall("make")) == [("Build with make", ["stale"])]


def test_a_correction_cannot_be_dated_in_the_future(memory):
    with refused("invalid", "future"):
        memory.remember("The database is Oracle", key="db", date="2999-01-01")
