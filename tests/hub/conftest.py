"""Most tests share one hub, each with users and teams of its own."""

import pytest

from hubs import Folder
from listeners import recording_server


@pytest.fixture(scope="session")
def tracker():
    with recording_server() as server:
        yield server


@pytest.fixture(scope="session")
def hub(tmp_path_factory, tracker):
    settings = f"""
        private_origins = ["{tracker.url}"]
        push_megabytes = 2
        vault_megabytes = 3
        requests_per_minute = 100000
        [policy]
        shared_writes = "store"
    """
    with Folder(tmp_path_factory.mktemp("hub")).init(settings).served() as running:
        yield running
    assert " in carnet" not in (log := running.folder.log.read_text())
    assert "ERROR" not in log, log


@pytest.fixture
def owner(hub):
    return hub.stranger("owner")


@pytest.fixture
def team(owner):
    return owner.new_team()
