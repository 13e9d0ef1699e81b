"""Every test gets a scratch HOME. Only the downloaded embedding model is shared."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

from carnet import Carnet
from carnet.index.embedder import DEFAULT_MODEL, load_embedder
from helpers import Cli, make_repository

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Or each of the many commands that the tests run would compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
os.environ.setdefault("HF_HOME", str(_CACHE / "huggingface"))


@pytest.fixture(scope="session", autouse=True)
def model_folder(tmp_path_factory):
    load_embedder(DEFAULT_MODEL, tmp_path_factory.mktemp("model"), download=True)
    snapshots = Path(os.environ["HF_HOME"]).glob("hub/*Xenova*MiniLM-L6-v2/snapshots/*")
    return next(snapshots, None)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Carnet's home, inside a scratch HOME, with the test run from a folder outside any project."""
    for name in list(os.environ):
        if name.startswith(("CARNET_", "GIT_", "XDG_", "CLAUDE_", "CODEX_")):
            monkeypatch.delenv(name)
    user = tmp_path / "user"
    user.mkdir()
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("USER", "dev")
    monkeypatch.setenv("CARNET_AUTO_SYNC", "0")
    monkeypatch.chdir(user)
    return user / ".carnet"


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
