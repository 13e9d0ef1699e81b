"""`invoke` against an API behind real TLS."""

import pytest

from helpers import TRACKER, write
from listeners import recording_server
from tls_proxy import TlsProxy

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

SECRET = "opens-" + "the-tracker-" + "4711"
INVOKE = ("invoke", "tracker", "search_issues", "--param", "query=crash")


@pytest.fixture
def api(tmp_path):
    with recording_server() as server, TlsProxy(tmp_path / "proxy").before(server.url) as proxy:
        yield proxy, server.heard


@pytest.fixture
def declare(cli, tmp_path, monkeypatch):
    def declare(url):
        text = TRACKER.replace("http://127.0.0.1:1", url)
        cli("capabilities", "add", write(tmp_path / "tracker.md", text))
        cli("approve", "tracker", "--yes")
        cli("secret", "set", "TRACKER_TOKEN", input=SECRET.encode())

    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase")
    return declare


@pytest.mark.parametrize("through_the_daemon", [False, True])
def test_the_secret_goes_only_where_the_caller_trusts(
    api, declare, cli, tmp_path, through_the_daemon
):
    proxy, heard = api
    declare(proxy.url)
    if through_the_daemon:
        cli("daemon", "start")
    result = cli.json(*INVOKE, env={"SSL_CERT_FILE": proxy.authority})
    assert (result["status"], heard) == (200, [SECRET])
    assert "you_sent" in result["body"]
    assert SECRET not in result["body"]

    for env in ({}, {"SSL_CERT_FILE": TlsProxy(tmp_path / "other").authority}):
        error = cli.json(*INVOKE, env=env, code=1)["error"]
        assert (error["code"], "CERTIFICATE_VERIFY_FAILED" in error["message"]) == (
            "upstream",
            True,
        )
    assert heard == [SECRET]


def test_a_certificate_for_another_name_gets_nothing(api, declare, cli):
    proxy, heard = api
    declare(f"https://localhost:{proxy.port}")
    error = cli.json(*INVOKE, env={"SSL_CERT_FILE": proxy.authority}, code=1)["error"]
    assert ("Hostname mismatch" in error["message"], heard) == (True, [])
