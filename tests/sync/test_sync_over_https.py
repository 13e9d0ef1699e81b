"""Sync over real TLS with the user's own git credentials. The hub serves as any git host would."""

import subprocess
from types import SimpleNamespace

import pytest

from helpers import all_bytes, refused, texts, write
from hubs import Folder
from tls_proxy import TlsProxy

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    proxy = TlsProxy(folder / "proxy")
    with Folder(folder).init().served() as hub, proxy.before(hub.url):
        yield hub, proxy


@pytest.fixture
def host(served, monkeypatch):
    hub, proxy = served
    monkeypatch.setenv("GIT_SSL_CAINFO", proxy.authority)
    return SimpleNamespace(url=f"{proxy.url}/git/personal.git", password=hub.stranger().token)


def with_password(url, password):
    return url.replace("://", f"://dev:{password}@")


def keep_in_helper(home, host, password):
    subprocess.run(["git", "config", "--global", "credential.helper", "store"], check=True)
    origin = with_password(host.url.partition("/git/")[0], password)
    write(home.parent / ".git-credentials", f"{origin}\n")


def test_two_machines_sync_through_a_credential_helper(host, home, open_memory, tmp_path):
    keep_in_helper(home, host, host.password)
    laptop, desk = open_memory(), open_memory(home=tmp_path / "desk")
    laptop.remember("From the laptop")
    desk.remember("From the desk")
    for machine in (laptop, desk, laptop):
        machine.sync(remote=host.url)
    for machine in (laptop, desk):
        assert sorted(texts(machine.list())) == ["From the desk", "From the laptop"]
    assert host.password.encode() not in all_bytes(home) + all_bytes(tmp_path / "desk")


def test_a_password_in_the_url_works_and_is_never_shown(host, cli):
    cli("remember", "Kept")
    said = cli.run("sync", "--remote", with_password(host.url, host.password))
    shown = [said.stdout, said.stderr, cli("sync", "--status", "--json"), cli("doctor", "--json")]
    assert host.url in shown[2].replace("dev@", "")
    assert host.password not in "".join(shown)


@pytest.mark.parametrize(
    ("password", "told"),
    [(None, "could not read Username"), ("wrong-4711", "Authentication failed")],
)
def test_without_the_right_password_nothing_is_asked_or_lost(host, home, memory, password, told):
    if password:
        keep_in_helper(home, host, password)
    memory.remember("Kept")
    with refused("remote", told) as caught:
        memory.sync(remote=host.url)
    assert "wrong-4711" not in caught.value.message
    keep_in_helper(home, host, host.password)
    assert memory.sync(remote=host.url).vaults[0].remote == host.url
    assert texts(memory.list()) == ["Kept"]


def test_an_unknown_certificate_gets_no_request(served, host, home, open_memory, monkeypatch):
    keep_in_helper(home, host, host.password)
    monkeypatch.delenv("GIT_SSL_CAINFO")
    before = served[1].answers()
    with refused("remote", "certificate"):
        open_memory().sync(remote=host.url)
    assert served[1].answers() == before
