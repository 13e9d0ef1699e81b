"""Two replicas on PostgreSQL behind nginx, which gives them the requests in turn."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

import hubs
from browsers import IN_A_BROWSER, browsing, press
from helpers import all_bytes, eventually, running, unavailable
from hubs import Browser, Folder, Person
from tls_proxy import TlsProxy

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]


def postgres(stack):
    """The URL of a scratch server, which lasts until the script's input is closed."""
    if not (shutil.which("initdb") or any(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
        unavailable("POSTGRES", "needs PostgreSQL's server")
    script = Path(hubs.__file__).with_name("with_postgres.sh")
    wait = 'echo "$HUB_TEST_POSTGRES"; cat'
    server = stack.enter_context(running("sh", script, "sh", "-c", wait, stdin=subprocess.PIPE))
    stack.callback(server.communicate)
    url = server.stdout.readline().strip()
    assert url.startswith("postgresql:"), url
    return url


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    proxy = TlsProxy(root / "proxy")
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(hubs, "POSTGRES", hubs.POSTGRES or postgres(stack))
        client = httpx2.Client(timeout=120, trust_env=False, verify=proxy.trust)
        patch.setattr(hubs, "_HTTP", stack.enter_context(client))
        folder = Folder(root).init(f'url = "{proxy.url}"\n[policy]\nshared_writes = "store"')
        replicas = [stack.enter_context(folder.served()) for _ in range(2)]
        stack.enter_context(proxy.before(*(replica.url for replica in replicas)))
        yield SimpleNamespace(
            folder=folder, proxy=proxy, first=Person(proxy.url, folder.first_token)
        )
    assert "ERROR" not in folder.log.read_text()


@pytest.fixture
def team(site, monkeypatch):
    for name in ("SSL_CERT_FILE", "GIT_SSL_CAINFO"):
        monkeypatch.setenv(name, site.proxy.authority)
    return site.first.new_team()


def recalls(person, word):
    return [word in said.partition("\n")[2] for said in twice(person.tool, "recall", query=word)]


def twice(ask, *arguments, **named):
    """Once on each replica."""
    return [ask(*arguments, **named) for _ in range(2)]


def copies_with(site, word):
    caches = site.folder.root.glob("cache/[0-9]*")
    return sum(word.encode() in all_bytes(cache) for cache in caches)


def test_each_way_of_signing_in_sets_a_cookie_for_https_only(site, team):
    nobody, join = Person(site.proxy.url, None), f"/join/{site.first.invitation(team)['code']}"
    origin = {"Origin": site.proxy.url}
    for path, form in (("/sign-in", {"token": site.first.token}), (join, {"name": "Noor"})):
        answer = nobody.ask("POST", path, None, origin, data=form)
        cookie, *attributes = answer.headers["set-cookie"].split("; ")
        assert {"Secure", "HttpOnly", "SameSite=lax"} <= set(attributes)
        pages = twice(Browser(site.proxy.url, cookie).get, f"/teams/{team}")
        assert [page.status_code for page in pages] == [200, 200]


class TestInABrowser:
    pytestmark = IN_A_BROWSER

    def test_a_session_works_through_the_proxy_and_no_script_can_read_it(self, site, team):
        with browsing(site.proxy.url) as blank:
            # Chromium does not know the test's own certificate authority.
            page = blank.context.browser.new_page(ignore_https_errors=True)
            page.goto(f"{site.proxy.url}/teams/{team}")
            page.get_by_label("Account token").fill(site.first.token)
            press(page, "Sign in")
            [cookie] = page.context.cookies()
            assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
            assert page.evaluate("document.cookie") == ""
            press(page, "Invite")
            assert page.inner_text("#once").startswith(f"{site.proxy.url}/")
            press(page, "Sign out")
            assert page.context.cookies() == []


def test_a_removed_member_is_shut_out_of_every_door_of_both(site, team, cli):
    id = site.first.remember("The okapi launch is in May.", vault=team)
    joined = cli.json("join", site.first.invitation(team)["url"])
    assert (joined["hub"], joined["ok"]) == (site.proxy.url, True)
    assert id in cli("recall", "okapi")
    member = Person(site.proxy.url, joined["token"])
    limited, browser = member.with_token(vaults=[team]), member.browser()
    assert recalls(member, "okapi") == recalls(limited, "okapi") == [True, True]
    assert copies_with(site, "okapi") == 2
    assert all("okapi" in page.text for page in twice(browser.get, f"/memory/{id}"))

    site.first.ok("DELETE", f"/v1/teams/{team}/members/{joined['user']}")
    assert recalls(member, "okapi") == recalls(limited, "okapi") == [False, False]
    assert [page.status_code for page in twice(browser.get, f"/memory/{id}")] == [404, 404]
    assert all("Error" in said for said in twice(member.tool, "remember", text="No.", vault=team))
    fetch = f"/git/{team}.git/info/refs?service=git-upload-pack"
    assert [answer.status_code for answer in twice(member.ask, "GET", fetch)] == [404, 404]
    assert f"`carnet vault remove {team}`" in cli.json("sync", code=1)["error"]["message"]
    assert recalls(site.first, "okapi") == [True, True]


def test_a_revoked_token_fails_at_its_next_request_on_both(site, team):
    member = site.first.invite(team)
    spare = member.with_token("spare", account=True)
    browser = spare.browser()
    spare.remember("The gecko is mine.")
    assert recalls(spare, "gecko") == [True, True]
    assert all("gecko" in page.text for page in twice(browser.get, "/explore"))

    member.revoke("spare")
    fetch = "/git/personal.git/info/refs?service=git-upload-pack"
    answers = [
        *twice(spare.post_tool, "recall", query="gecko"),
        *twice(spare.ask, "GET", "/v1/me"),
        *twice(spare.ask, "GET", fetch),
    ]
    assert {answer.status_code for answer in answers} == {401}
    eventually(lambda: len({to for to, status in site.proxy.answers() if status == "401"}) == 2)
    assert not any("gecko" in page.text for page in twice(browser.get, "/explore"))
    assert recalls(member, "gecko") == [True, True]


def test_a_purge_a_removed_user_and_a_deleted_team_leave_no_text_on_either(site, team, cli):
    joined = cli.json("join", site.first.invitation(team)["url"])
    member = Person(site.proxy.url, joined["token"])
    id = member.remember("The pangolin deal is off.", vault=team)
    member.remember("The civet is mine alone.")
    member.remember("The tapir audit failed.", vault=team)
    assert recalls(member, "tapir") == [True, True]

    def erases(word, *steps):
        assert copies_with(site, word) == 2
        for step, *arguments in steps:
            step(*arguments)
        eventually(lambda: word.encode() not in all_bytes(site.folder.root))

    erases("pangolin", (cli, "sync"), (cli, "forget", id, "--purge", "--yes"), (cli, "sync"))
    erases("civet", (site.folder.command, "remove-user", joined["user"], "--yes"))
    erases("tapir", (site.first.ok, "DELETE", f"/v1/teams/{team}"))
