import shutil
from pathlib import Path

import pytest

from carnet.projects.repository import remote_identity
from carnet.system.files import remove_tree
from helpers import git, make_repository, refused, seen_as, texts

pytestmark = pytest.mark.usefixtures("keywords_only")


@pytest.fixture
def known(open_memory):
    return lambda folder, **options: sorted(texts(open_memory(folder, **options).list()))


@pytest.mark.parametrize(
    "url",
    [
        "git@example.com:Acme/shop.git",
        "ssh://git@example.com:2222/acme/shop",
        "https://user:p@ss@EXAMPLE.com/acme/shop.git/",
        "git://example.com/acme/shop.git",
    ],
)
def test_every_spelling_of_a_remote_is_one_identity(url):
    assert remote_identity(url) == "example.com/acme/shop"


@pytest.mark.parametrize("remote", ["git@example.com:acme/shop.git", None])
def test_clones_and_worktrees_are_one_project(open_memory, known, tmp_path, remote):
    first = make_repository(tmp_path / "first", remote)
    git(first, "worktree", "add", "-q", tmp_path / "tree")
    git(tmp_path, "clone", "-q", first, "second")
    assert open_memory(tmp_path / "tree").remember("From the worktree").scope == "project"
    git(first, "worktree", "remove", tmp_path / "tree")
    assert known(first) == known(tmp_path / "second") == ["From the worktree"]
    assert known(tmp_path) == []
    assert git(first, "status", "--porcelain", "--ignored") == ""


def test_similar_paths_and_other_scripts_stay_apart_and_follow_a_rename(
    open_memory, known, tmp_path
):
    names = ["a-b", "a/b", "c/b", "数据", "データ"]
    for name in names:
        open_memory(make_repository(tmp_path / name)).remember(f"Of {name}")
    (tmp_path / "a-b").rename(tmp_path / "renamed")
    assert [known(tmp_path / name) for name in ["renamed", *names[1:]]] == [
        [f"Of {name}"] for name in names
    ]
    assert len(open_memory().list(all_projects=True).memories) == 5


def test_a_repository_keeps_its_memories_as_it_gains_a_commit_and_a_remote(
    open_memory, known, tmp_path
):
    (folder := tmp_path / "new").mkdir()
    git(folder, "init", "-q")
    open_memory(folder).remember("Before any commit")
    git(folder, "commit", "-q", "--allow-empty", "-m", "First")
    open_memory(folder).remember("Before any remote")
    git(folder, "remote", "add", "origin", "https://example.com/me/new")
    assert known(folder) == ["Before any commit", "Before any remote"]
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{folder}", "shallow")
    git(tmp_path / "shallow", "remote", "set-url", "origin", "git@example.com:me/new.git")
    assert len(known(tmp_path / "shallow")) == 2


def test_two_repositories_from_one_template_stay_apart(open_memory, known, repository, tmp_path):
    other = shutil.copytree(repository, tmp_path / "other")
    git(other, "remote", "set-url", "origin", "https://example.com/rival/shop")
    open_memory(repository).remember("Ours")
    open_memory(other).remember("Theirs")
    assert (known(repository), known(other)) == (["Ours"], ["Theirs"])
    assert known(tmp_path, project="rival/shop") == ["Theirs"]


@pytest.mark.parametrize(
    "remotes",
    [
        {"origin": "git@work:acme/shop.git"},
        {"origin": "git@example.com-work:acme/shop.git"},
        {"origin": "git@work:me/shop.git"},
        {"origin": "git@work:you/shop.git", "upstream": "git@work:acme/shop.git"},
        {"mine": "git@work:you/shop.git", "theirs": "git@work:acme/shop.git"},
    ],
    ids=["alias", "long alias", "the fork's alias", "upstream's alias", "no origin"],
)
def test_a_repository_behind_an_ssh_alias_finds_a_project_that_forks_have_joined(
    open_memory, known, repository, tmp_path, remotes
):
    open_memory(repository).remember("Ours")
    fork, aliased = (shutil.copytree(repository, tmp_path / name) for name in ("fork", "aliased"))
    for url in ("git@example.com:me/shop.git", "git@example.org:acme/shop.git"):
        git(fork, "remote", "set-url", "origin", url)
        open_memory(fork).set_project("shop")
    git(aliased, "remote", "remove", "origin")
    for name, url in remotes.items():
        git(aliased, "remote", "add", name, url)
    assert known(aliased) == ["Ours"]


def test_an_ssh_alias_that_names_its_host_tells_a_project_from_its_mirror(
    open_memory, known, tmp_path
):
    mirror = make_repository(tmp_path / "mirror", "git@gitlab.com:acme/shop.git")
    first = make_repository(tmp_path / "first", "git@github.com:acme/shop.git")
    open_memory(mirror).remember("Of the mirror")
    open_memory(first).remember("Ours")
    git(mirror, "fetch", "-q", first)
    git(mirror, "reset", "-q", "--hard", "FETCH_HEAD")
    open_memory(mirror).set_project("shop")
    git(first, "remote", "set-url", "origin", "git@github-work:acme/shop.git")
    assert known(first) == ["Ours"]


@pytest.mark.parametrize("new", ["work/journal", "elsewhere/diary"], ids=["renamed", "moved"])
def test_a_folder_outside_git_is_told_how_to_find_its_project(open_memory, known, tmp_path, new):
    for folder in ("work/diary/2026", "elsewhere", "unrelated/deep"):
        (tmp_path / folder).mkdir(parents=True)
    open_memory(tmp_path / "work/diary").set_project("My diary")
    open_memory(tmp_path / "work/diary").remember("Write daily")
    top = (tmp_path / "work/diary").rename(tmp_path / new)
    here, advice = open_memory(top / "2026"), f"{top}, run `carnet project set 'My diary'` there"
    agent = seen_as(here, actor="agent/1")
    for result in (here.project(), here.recall("daily"), agent.recall("daily")):
        assert advice in result.notes[-1]
    assert open_memory(tmp_path / "unrelated/deep").project().notes == []
    open_memory(top).set_project("My diary")
    assert known(top / "2026") == ["Write daily"]
    assert open_memory(tmp_path / "work").project().notes == []
    (sibling := tmp_path / "work/other").mkdir()
    assert open_memory(sibling).project().notes == []


@pytest.mark.parametrize("remote", ["git@example.com:acme/shop.git", None])
@pytest.mark.parametrize("deleted", [["tree"], ["tree", "first"]], ids=["worktree", "clone too"])
def test_a_caller_whose_folder_is_deleted_stays_in_its_project(
    open_memory, tmp_path, remote, deleted
):
    make_repository(tmp_path / "around", "git@example.com:acme/around.git")
    first = make_repository(tmp_path / "around/first", remote)
    git(first, "worktree", "add", "-q", first.with_name("tree"))
    (deep := first.with_name("tree") / "deep").mkdir()
    memory = open_memory(deep)
    project = memory.remember("Before").project
    for name in deleted:
        remove_tree(first.with_name(name))
    assert memory.remember("Afterwards").project == project
    assert sorted(texts(memory.list())) == ["Afterwards", "Before"]


def test_a_remote_s_credentials_are_not_stored(open_memory, vault, tmp_path):
    url = "https://me:" + "hunter" + "2@example.com/acme/shop.git"
    open_memory(make_repository(tmp_path / "shop", url)).remember("A fact")
    [file] = vault.glob("projects/shop-*/_project.md")
    assert "remote:example.com/acme/shop\n" in file.read_text()
    assert "hunter" not in file.read_text()


def test_a_named_project_wins_over_the_folder(open_memory, known, repository, monkeypatch):
    assert open_memory(repository, project="Docs").remember("Of docs").project == "Docs"
    assert known(repository) == []
    monkeypatch.setenv("CARNET_PROJECT", "docs")
    assert known(repository) == ["Of docs"]


def test_set_names_joins_and_binds(cli, open_memory, known, repository, tmp_path):
    other = make_repository(tmp_path / "mirror", "https://example.com/mirror/x")
    (plain := tmp_path / "plain" / "deep").mkdir(parents=True)
    open_memory(repository).remember("One")
    open_memory(other).remember("Two")
    folders = cli.json("project", cwd=repository)["folders"]
    assert cli.json("project", "set", "Store", cwd=repository)["folders"] == folders
    cli("project", "set", "store", cwd=other)
    cli("project", "set", "store", cwd=plain.parent)
    assert known(repository) == known(other) == known(plain) == ["One", "Two"]
    assert cli.json("project", "show", cwd=plain)["name"] == "Store"
    assert list(plain.parent.rglob("*")) == [plain]


def test_a_used_project_is_seen_only_by_its_users(cli, open_memory, known, tmp_path):
    api, web, hobby = (make_repository(tmp_path / name) for name in ("api", "web", "hobby"))
    open_memory(project="contract").remember("Dates are ISO 8601")
    for folder in (api, web):
        assert cli.json("project", "uses", "contract", cwd=folder)["uses"] == ["contract"]
    assert (known(api), known(web), known(hobby)) == (*[["Dates are ISO 8601"]] * 2, [])
    namesake = make_repository(tmp_path / "contract", "git@example.com:client/contract.git")
    open_memory(namesake).remember("The client pays late")
    assert (known(api), known(namesake)) == (["Dates are ISO 8601"], ["The client pays late"])
    cli("project", "uses", "contract", "--remove", cwd=web)
    assert known(web) == []


def test_modules(cli, open_memory, repository):
    (deep := repository / "Services" / "pay" / "src").mkdir(parents=True)
    cli("project", "module", "billing", "Services/pay", cwd=repository)
    here = open_memory(deep).remember("Amounts are cents", scope="module")
    named = open_memory(repository).remember("Retry twice", module="Billing")
    assert (here.scope, here.module, named.module) == ("module", "Services/pay", "Services/pay")
    assert Path(here.path).parts[-4:-2] == ("_modules", "%53ervices%2fpay")
    assert open_memory(repository).recall("cents").results[0].module == "Services/pay"
    with refused("invalid", "leads outside"):
        open_memory(repository).remember("Escape", module="../other")


def test_other_projects_cannot_crowd_out_this_one(open_memory, repository):
    crowd = open_memory(project="crowd")
    for n in range(45):
        crowd.remember(f"Deploy deploy {n}")
    here = open_memory(repository)
    here.remember("We deploy from a tag, and only once the tests have passed")
    assert [entry.project for entry in here.recall("deploy").results] == ["shop"]
    assert "crowd" in {entry.project for entry in here.recall("deploy", all_projects=True).results}
