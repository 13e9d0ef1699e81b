"""Which project an agent is in, and where a handoff's work is."""

import pytest

from helpers import git, make_repository, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")


def clone(shop, name, *options, **remotes):
    git(shop.parent, "clone", "-q", *options, shop.as_uri(), name)
    git(shop.parent / name, "remote", "remove", "origin")
    for remote, url in remotes.items():
        git(shop.parent / name, "remote", "add", remote, url)
    return shop.parent / name


@pytest.mark.parametrize("options", [(), ("--depth=1",)], ids=["whole", "shallow"])
@pytest.mark.parametrize(
    "remotes",
    [
        {"origin": "git@work:acme/shop"},
        {"origin": "git@example.com-work:acme/shop.git"},
        {"origin": "git@example.com:me/shop", "upstream": "https://example.com/acme/shop"},
        {"hub": "git@example.com:acme/shop", "backup": "git@example.org:me/copy"},
    ],
    ids=["alias", "long alias", "fork", "renamed"],
)
def test_a_clone_finds_its_project(memory, open_memory, shop, remotes, options):
    memory.remember("The port is 8000")
    assert texts(open_memory(clone(shop, "other", *options, **remotes)).list()) == [
        "The port is 8000"
    ]


def test_a_look_alike_stays_apart_and_is_told_how_to_join(memory, open_memory, shop, tmp_path):
    memory.remember("The port is 8000")
    stranger = open_memory(make_repository(tmp_path / "stranger", "git@work:acme/shop"))
    assert (stranger.recall("port").results, stranger.recall("port").notes[1:]) == ([], [])
    renamed = open_memory(clone(shop, "store", origin="git@example.com:acme/store"))
    assert "`carnet project set shop`" in renamed.recall("port").notes[-1]
    assert "`carnet project set shop`" in renamed.context().text
    renamed.set_project("shop")
    assert texts(renamed.recall("port")) == ["The port is 8000"]


def test_a_submodule_sees_its_parent_s_memories(memory, open_memory, shop, tmp_path):
    library = make_repository(tmp_path / "library")
    git(shop, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "vendor/lib")
    memory.remember("The port is 8000")
    inside = open_memory(shop / "vendor/lib")
    assert inside.remember("The library is C").project == "lib"
    assert (len(inside.list().memories), len(memory.list().memories)) == (2, 1)
    assert texts(open_memory(make_repository(shop / "scratch")).list()) == []


def test_an_agent_is_told_when_its_project_is_unknown(memory, open_memory):
    memory.remember("The port is 8000")
    lost = open_memory(actor="cursor/1")
    assert "pass its cwd" in lost.remember("The queue is Redis").notes[-1]
    assert "pass its cwd" in lost.recall("port").notes[-1]
    assert lost.remember("I like tea", scope="global").notes == []
    assert "Did you mean shop?" in open_memory(actor="a/1", project="shopp").recall("x").notes[-1]


def test_a_handoff_says_where_its_work_is(machine, remote, shop):
    elsewhere = clone(shop, "other", origin="git@example.com:acme/shop")
    git(shop, "update-ref", "refs/remotes/origin/main", "HEAD")
    desk, laptop = machine("desk", remote, cwd=shop), machine("laptop", remote, cwd=elsewhere)
    assert desk.handoff({"goal": "Begin", "next_step": "Go"}).notes == []
    desk.resume()
    git(shop, "commit", "-q", "--allow-empty", "-m", "Half")
    write(shop / "web/new file.ts", "")
    warning = desk.handoff({"goal": "Ship", "next_step": "Go"}).notes[-1]
    assert "1 unpushed commit" in warning
    assert "1 uncommitted file (web/new file.ts)" in warning
    desk.sync()
    laptop.sync()
    assert "NOT HERE, left on the machine desk: 1 unpushed commit" in laptop.resume().briefing
    git(elsewhere, "pull", "-q", shop, "main")
    assert "left on the machine desk: 1 uncommitted file" in laptop.resume().briefing
    assert "NOT HERE" not in desk.resume().briefing


def test_a_briefing_has_its_parents_constraints_and_failures(memory):
    def attempt(tried, outcome):
        return {"tried": tried, "outcome": outcome}

    steps = [
        {"constraints": ["No downtime"], "attempts": [attempt("Locks", "failed")]},
        {"attempts": [attempt("Batches", "failed"), attempt("Copying", "succeeded")]},
        {"attempts": [attempt("Batches", "succeeded")]},
    ]
    parent = {}
    for step in steps:
        parent = {"parent_id": memory.handoff({"goal": "G", "next_step": "N"} | step | parent).id}
    resumed = memory.resume()
    assert resumed.briefing.endswith(
        "Failed attempts:\n- Locks.\nConstraints:\n- No downtime\nWhat worked:\n- Batches."
    )
    assert "constraints" not in resumed.packet


def test_resume_waits_for_the_first_sync(machine, remote, shop, open_memory, monkeypatch):
    desk, laptop = machine("desk", remote, cwd=shop), machine("laptop", remote, cwd=shop)
    desk.handoff({"goal": "Ship", "next_step": "Go"})
    desk.sync()
    laptop.close()
    monkeypatch.delenv("CARNET_AUTO_SYNC")
    assert open_memory(shop, home=laptop.home).resume().packet["goal"] == "Ship"
