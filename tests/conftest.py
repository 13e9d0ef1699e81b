"""Every test gets a scratch HOME. Only the downloaded embedding model is shared."""

import functools
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from carnet import Carnet
from carnet.clients.registry import agent_variables
from carnet.store.index.embedder import Embedder, load_embedder
from carnet.store.index.model_files import hub_folder
from carnet.store.index.models import DEFAULT_MODEL
from helpers import Cli, git, make_repository, stop_daemons
from machines import Machine, bare_remote

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Or each of the many commands that the tests run would compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
os.environ.setdefault("HF_HOME", str(_CACHE / "huggingface"))


@pytest.fixture(scope="session", autouse=True)
def model_folder(tmp_path_factory):
    """Each home still looks for its model, but the same files are loaded once for all tests."""
    load = Embedder.__init__

    @functools.lru_cache(maxsize=3)
    def loaded(*model):
        load(first := object.__new__(Embedder), *model)
        return vars(first)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Embedder, "__init__", lambda self, *model: vars(self).update(loaded(*model)))
        load_embedder(DEFAULT_MODEL, tmp_path_factory.mktemp("model"), download=True)
        yield hub_folder(DEFAULT_MODEL, tmp_path_factory.mktemp("model") / "note", download=False)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Carnet's home, inside a scratch HOME, with the test run from a folder outside any project."""
    for name in list(os.environ):
        if name.startswith(("CARNET_", "GIT_", "XDG_", "CLAUDE_", "CODEX_", *agent_variables())):
            monkeypatch.delenv(name)
    user = tmp_path / "user"
    user.mkdir()
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("USERPROFILE", str(user))
    monkeypatch.setenv("USER", "dev")
    monkeypatch.setenv("CARNET_AUTO_SYNC", "0")
    monkeypatch.chdir(user)
    yield user / ".carnet"
    stop_daemons(tmp_path)


@pytest.fixture
def vault(home):
    return home / "vault"


@pytest.fixture
def keywords_only(monkeypatch):
    """For tests that are not about ranking, and would only wait for the model to load."""
    monkeypatch.setenv("CARNET_EMBEDDING_MODEL", "none")


@pytest.fixture
def open_memory():
    opened = []

    def open_memory(cwd=None, **options):
        opened.append(Carnet(cwd=cwd, **options))
        return opened[-1]

    yield open_memory
    for memory in opened:
        memory.close()


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture
def repository(tmp_path):
    return make_repository(tmp_path / "shop", "git@example.com:acme/shop.git")


@pytest.fixture
def cli():
    return Cli()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def remote(tmp_path):
    return bare_remote(tmp_path / "remote.git")


@pytest.fixture
def machine(tmp_path):
    made = []

    def machine(name, remote=None, **options):
        made.append(Machine(tmp_path / name, **options))
        if remote:
            made[-1].sync(remote=remote)
        return made[-1]

    yield machine
    for each in made:
        each.close()


@pytest.fixture
def pair(machine, remote):
    return machine("desk", remote), machine("laptop", remote)


@pytest.fixture
def by_hand(remote, tmp_path):
    """Push whatever a function does to a plain clone."""

    def by_hand(change):
        clone = tmp_path / "clone"
        shutil.rmtree(clone, ignore_errors=True)
        git(tmp_path, "clone", "-q", remote, clone)
        change(clone)
        git(clone, "add", "-Af")
        git(clone, "commit", "-qm", "By hand")
        git(clone, "push", "-q", "origin", "HEAD:main")

    return by_hand


@pytest.fixture
def team(machine, remote):
    """Two people who share the vault `team`."""
    members = machine("ann"), machine("bob")
    for member in members:
        member.add_vault("team", remote)
    return members
