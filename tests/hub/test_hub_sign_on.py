"""Single sign-on against `oidc-provider`, a certified OpenID Connect provider."""

import json
import os
import re
import secrets
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest
from sqlalchemy import select, update

from browsers import IN_A_BROWSER, browsing, plain, press, serious_faults
from carnet.errors import CarnetError
from carnet.hub.accounts import schema
from carnet.hub.settings import HubSettings
from helpers import all_bytes, eventually, texts, write
from hubs import Browser, Folder, new_database, packet
from upstreams import FOLDER, SECRET, installed, node

pytestmark = pytest.mark.slow

SETTINGS = """
[sign_on]
issuer = "{issuer}"
client_id = "hub"
name = "Acme ID"
domains = ["Acme.example"]
scopes = ["groups"]
{more}
[sign_on.teams]
platform = {{ owner = ["leads"], writer = ["engineers", "开发"], reader = ["staff"] }}
handbook = {{ reader = ["staff"] }}
legal = {{ owner = ["counsel"] }}
"""


@dataclass
class Company:
    issuer: str
    file: Path

    def person(self, login=None, **claims):
        """A new one, or new claims for one who is there."""
        login = login or f"p{secrets.token_hex(4)}"
        known = json.loads(self.file.read_text())
        usual = {"email": f"{login}@acme.example", "email_verified": True}
        self.file.write_text(json.dumps(known | {login: known.get(login, usual) | claims}))
        return login

    def folder(self, root, more="", secret=SECRET):
        folder = Folder(root, CARNET_HUB_CLIENT_SECRET=secret)
        return folder.init(SETTINGS.format(issuer=self.issuer, more=more))


@contextmanager
def running_company(root, **env):
    installed("oidc-provider")
    log, people = root / "provider.log", root / "people.json"
    people.write_text("{}")
    command, env = [node(), FOLDER / "company.mjs", people], os.environ | env
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, env=env | {"CLIENT_SECRET": SECRET}) as process,
    ):
        try:
            eventually(lambda: "listening" in log.read_text())
            yield Company(re.search(r"listening (\S+)", log.read_text())[1], people)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    with running_company(tmp_path_factory.mktemp("company")) as company:
        yield company


@pytest.fixture(scope="module")
def hub(tmp_path_factory, company):
    with company.folder(tmp_path_factory.mktemp("hub")).served() as running:
        yield running
    assert "ERROR" not in running.folder.log.read_text()


def at_the_provider(started, login):
    """The address that the provider sends back to, and the cookie that the hub had set."""
    assert started.status_code == 303, started.text
    with httpx2.Client(trust_env=False) as http:
        form = http.get(started.headers["location"], follow_redirects=True)
        onward = http.get(form.url, params={"login": login}).next_request
        back = http.send(onward).next_request.url
    return back.raw_path.decode(), started.headers["set-cookie"].partition(";")[0]


def came_back(hub, login, linking=None):
    started = linking.post("/sign-on") if linking else hub.caller().ask("GET", "/sign-on")
    path, cookie = at_the_provider(started, login)
    return Browser(hub.url, f"{cookie}; {linking.cookie}" if linking else cookie).get(path)


def session_of(hub, answer):
    assert answer.status_code == 303, answer.text
    return Browser(hub.url, re.search(r"carnet-\d+=carnet_\w+", answer.headers["set-cookie"])[0])


def signed_on(hub, login, linking=None):
    return session_of(hub, came_back(hub, login, linking))


def machine_of(hub, browser):
    page = browser.post("/tokens", name="laptop", use="machine").text
    return hub.caller(re.search(r'id="once">(\w+)', page)[1])


def account_of(hub, browser):
    page = browser.post("/tokens", name="spare", use="account").text
    return hub.caller(re.search(r'id="once">(\w+)', page)[1])


def invitation_from(browser, role):
    page = browser.post("/teams/platform/invitations", role=role).text
    return re.search(r"/v1/invites/(\w+)", page)[1]


def last_signed_on(hub, login, days_ago):
    theirs = update(schema.identities).where(schema.identities.c.subject == login)
    with hub.folder.database() as connection:
        connection.execute(theirs.values(signed_on=time.time() - days_ago * 86400))


def recheck(hub, login):
    """Make the hub ask the provider about someone again, and wait until it begins to."""
    table = schema.identities
    with hub.folder.database() as connection:
        connection.execute(update(table).where(table.c.subject == login).values(checked=0))

    def has_begun():
        with hub.folder.database() as connection:
            return connection.scalar(select(table.c.checked).where(table.c.subject == login))

    eventually(has_begun)


def teams_of(person):
    return {vault["name"]: vault["role"] for vault in person.ok("GET", "/v1/me")["vaults"][1:]}


def user_of(person):
    return person.ok("GET", "/v1/me")["user"]


class TestInABrowser:
    pytestmark = IN_A_BROWSER

    @pytest.fixture
    def page(self, hub, company):
        with browsing(hub.url, company.issuer) as page:
            yield page

    def log_in(self, page, login):
        page.get_by_label("Login").fill(login)
        press(page, "Continue")

    @pytest.mark.usefixtures("keywords_only")
    def test_from_a_link_to_a_machine_that_syncs(self, page, hub, company, memory):
        lead = machine_of(hub, signed_on(hub, company.person(groups=["leads"])))
        lead.publish(
            "platform", company.file.with_name("clone"), {"global/a.md": "Ship on Mondays."}
        )
        page.goto(address := "/explore?q=ship+%26+%E6%9D%8E&vault=platform")
        page.get_by_role("link", name="Sign in with Acme ID").click()
        self.log_in(page, company.person(name="李明", groups=["开发"]))
        assert (plain(page.url), page.inner_text(".account span")) == (hub.url + address, "李明")

        page.goto("/tokens")
        assert f"carnet join {hub.url}" in page.inner_text("main")
        page.get_by_label("Name of the machine").fill("laptop")
        page.get_by_label("May").select_option("machine")
        press(page, "Create")
        joined = memory.join(hub.url, token=page.inner_text("#once"))
        assert (joined.ok, joined.user) == (True, "李明")
        assert texts(memory.list()) == ["Ship on Mondays."]

        press(page, "Sign out")
        assert page.inner_text("h1") == "Sign in"

    def test_a_token_s_user_links_and_needs_the_token_no_more(self, page, hub, company, owner):
        page.goto("/tokens")
        page.get_by_label("Account token").fill(owner.token)
        press(page, "Sign in")
        press(page, "Link this account")
        self.log_in(page, login := company.person(groups=["staff"]))
        assert f"You sign in as {login}@acme.example" in page.inner_text("main")
        assert teams_of(owner) == {"handbook": "reader", "platform": "reader"}
        press(page, "Revoke")
        press(page, "Revoke")
        assert "No tokens yet" in page.inner_text("main")
        assert user_of(machine_of(hub, signed_on(hub, login)))["name"] == owner.name

    def test_an_invitation_is_accepted_by_signing_on(self, page, company, owner, team):
        page.goto(owner.invitation(team)["url"])
        page.get_by_role("link", name="Sign in with Acme ID").click()
        self.log_in(page, login := company.person())
        press(page, f"Join as {login}")
        assert page.inner_text("h1") == f"You are in {team}"

    def test_axe_finds_nothing_serious_in_what_sign_on_adds(self, page, company, owner, team):
        assert serious_faults(page, [owner.invitation(team)["url"], "/sign-in"]) == []
        page.get_by_role("link", name="Sign in with Acme ID").click()
        self.log_in(page, company.person(groups=["leads"]))
        assert serious_faults(page, ["/tokens", "/teams/platform"]) == []


def test_only_a_verified_address_of_an_allowed_domain_gets_in(hub, company):
    before = hub.folder.command("users")
    for reason, login in [
        ("verified email", company.person(email_verified=False)),
        ("verified email", company.person(email_verified="false")),
        ("verified email", company.person(email_verified=None)),
        ("verified email", company.person(email=None)),
        ("not in a domain", company.person(email="a@notacme.example")),
        ("not in a domain", company.person(email="a@sub.acme.example")),
        ("not in a domain", company.person(email='"a@acme.example"@other.example')),
        ("not in a domain", company.person(email="acme.example")),
        ("access_denied", ""),
    ]:
        answer = came_back(hub, login)
        assert (answer.status_code, reason in answer.text) == (403, True), reason
        assert "set-cookie" not in answer.headers
    assert hub.folder.command("users") == before
    assert signed_on(hub, company.person(email="A@ACME.example")).get("/").status_code == 200


def test_an_account_belongs_to_a_subject_and_not_to_an_address(hub, company):
    def account(login):
        return user_of(machine_of(hub, signed_on(hub, login)))

    first = account(login := company.person(email="kim@acme.example", name="Kim"))
    assert account(company.person(email="kim@acme.example", name="Kim"))["id"] != first["id"]
    assert (
        "any of kim, kim-"
        in hub.folder.command("token", "kim@acme.example", code=1)["error"]["message"]
    )
    assert account(company.person(login, email="kim.lee@acme.example")) == first

    browser = signed_on(hub, login)
    hub.folder.command("remove-user", "Kim.Lee@acme.example", "--yes")
    assert browser.get("/").status_code == 401
    assert account(login)["id"] != first["id"]


def test_teams_follow_groups_at_each_sign_in(hub, company, owner, team):
    browser = signed_on(hub, login := company.person(groups=["staff", "leads", "chess"]))
    browser.post(f"/join/{owner.invitation(team)['code']}")
    machine = machine_of(hub, browser)
    assert teams_of(machine) == {"handbook": "reader", "platform": "owner", team: "writer"}
    assert len(machine.ok("GET", "/v1/teams")["teams"]) == 3
    invited = browser.post("/teams/platform/invitations", role="owner").text

    signed_on(hub, company.person(login, groups="engineers"))
    assert teams_of(machine) == {"platform": "writer", team: "writer"}
    code = re.search(r"/v1/invites/(\w+)", invited)[1]
    assert hub.caller().ask("POST", f"/v1/invites/{code}/accept").status_code == 410

    signed_on(hub, company.person(login, groups=None))
    assert teams_of(machine) == {team: "writer"}
    assert machine.ask("GET", "/git/platform.git/info/refs").status_code == 404


def test_an_owner_gives_roles_by_hand_but_cannot_overrule_a_group(hub, company):
    lead = signed_on(hub, company.person(groups=["leads"]))
    browser = signed_on(hub, login := company.person())
    invited = lead.post("/teams/platform/invitations", role="writer").text
    browser.post("/join/" + re.search(r"/v1/invites/(\w+)", invited)[1])
    machine = machine_of(hub, signed_on(hub, company.person(login, groups=["staff"])))
    assert teams_of(machine)["platform"] == "writer"

    signed_on(hub, company.person(login, groups=["engineers"]))
    refused = lead.post("/teams/platform/members", user=login, role="owner")
    assert (refused.status_code, "comes from a group" in refused.text) == (400, True)
    assert f"Role of {login}" not in lead.get("/teams/platform").text
    asked = lead.post("/teams/platform/members", user=login, remove="", ask="")
    assert "next sign-in brings the team back" in asked.text
    signed_on(hub, company.person(login, groups=[]))
    assert teams_of(machine) == {}


def test_an_invitation_gives_more_than_a_group_did(hub, company):
    lead = signed_on(hub, company.person(groups=["leads"]))
    browser = signed_on(hub, login := company.person(groups=["staff"]))
    invited = lead.post("/teams/platform/invitations", role="writer").text
    browser.post("/join/" + re.search(r"/v1/invites/(\w+)", invited)[1])
    assert teams_of(machine_of(hub, signed_on(hub, login)))["platform"] == "writer"


def test_a_promoted_member_still_goes_with_their_group(hub, company):
    lead = signed_on(hub, company.person(groups=["leads"]))
    browser = signed_on(hub, login := company.person(groups=["engineers"]))
    browser.post("/join/" + invitation_from(lead, "owner"))
    machine = machine_of(hub, signed_on(hub, company.person(login, groups=["staff"])))
    assert teams_of(machine)["platform"] == "owner"
    assert lead.post("/teams/platform/members", user=login, role="writer").status_code == 303
    signed_on(hub, login)
    assert teams_of(machine)["platform"] == "writer"
    signed_on(hub, company.person(login, groups=[]))
    assert teams_of(machine) == {}


def test_leaving_a_group_or_the_company_counts_without_another_sign_on(hub, company):
    browser = signed_on(hub, login := company.person(groups=["staff", "leads"]))
    machine = machine_of(hub, browser)
    assert teams_of(machine) == {"handbook": "reader", "platform": "owner"}
    started = hub.caller().ask("GET", "/sign-on")
    assert "offline_access" in started.headers["location"]

    # Each step uses the refresh token that the one before it was given.
    recheck(hub, company.person(login, groups=["engineers", "counsel"]))
    eventually(lambda: teams_of(machine) == {"platform": "writer"})
    recheck(hub, company.person(login, groups=None))
    eventually(lambda: teams_of(machine) == {})
    recheck(hub, company.person(login, disabled=True))
    eventually(lambda: machine.ask("GET", "/v1/me").status_code == 403)
    signed_on(hub, company.person(login, disabled=False, groups=["staff"]))
    assert teams_of(machine) == {"handbook": "reader", "platform": "reader"}


def test_someone_who_never_signs_on_again_loses_everything_after_a_week(hub, company):
    browser = signed_on(hub, login := company.person(groups=["leads"], no_refresh=True))
    machine, code = machine_of(hub, browser), invitation_from(browser, "owner")
    account = account_of(hub, browser)
    account.ok("POST", "/v1/packets?team=platform", packet(login * 2))
    public = account.ok("POST", f"/v1/packets/{login * 2}/publish")["public_url"]

    def statuses():
        return [
            machine.post_tool("recall", query="a").status_code,
            hub.caller().ask("GET", public.removeprefix(hub.url)).status_code,
        ]

    last_signed_on(hub, login, days_ago=6)
    assert statuses() == [200, 200]
    last_signed_on(hub, login, days_ago=8)
    assert statuses() == [403, 404]
    assert hub.caller().ask("POST", f"/v1/invites/{code}/accept").status_code == 403
    # Whoever runs the hub can renew the account, but cannot say which groups it is in.
    assert teams_of(hub.caller(hub.folder.command("token", login)["token"])) == {}
    assert teams_of(machine) == {}


@pytest.mark.parametrize("revokes_it", [False, True])
def test_a_link_made_with_a_lost_token_ends_with_all_that_it_made(hub, company, owner, revokes_it):
    id = owner.ok("GET", "/v1/tokens")["tokens"][0]["id"]
    finder = signed_on(hub, login := company.person(groups=["staff"]), owner.browser())
    machine = machine_of(hub, finder)
    if revokes_it:
        assert finder.post("/tokens", revoke=id).status_code == 303
        assert user_of(machine)["name"] == owner.name
        new = hub.folder.command("token", owner.name)["token"]
    else:
        own_browser = owner.browser()
        assert "your single sign-on link" in own_browser.post("/tokens", replace=id, ask="").text
        new = re.search(r'id="once">(\w+)', own_browser.post("/tokens", replace=id).text)[1]
    assert (finder.get("/").status_code, machine.ask("GET", "/v1/me").status_code) == (401, 401)
    assert teams_of(hub.caller(new)) == {}
    assert user_of(machine_of(hub, signed_on(hub, login)))["name"] != owner.name


def test_the_sign_on_that_made_an_account_outlasts_a_lost_token(hub, company):
    browser = signed_on(hub, login := company.person(groups=["staff"]))
    machine, lost = machine_of(hub, browser), account_of(hub, browser)
    hub.folder.command("token", login)
    assert (lost.ask("GET", "/v1/me").status_code, "handbook" in teams_of(machine)) == (401, True)
    assert user_of(machine_of(hub, signed_on(hub, login))) == user_of(machine)


def test_a_group_s_only_owner_can_be_removed(hub, company):
    machine = machine_of(hub, signed_on(hub, login := company.person(groups=["counsel"])))
    assert teams_of(machine) == {"legal": "owner"}
    hub.folder.command("remove-user", login, "--yes")
    assert machine.ask("GET", "/v1/me").status_code == 401
    successor = machine_of(hub, signed_on(hub, company.person(groups=["counsel"])))
    assert teams_of(successor) == {"legal": "owner"}


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(hub, company, owner):
    def started(browser=None):
        start = (
            browser.post("/sign-on") if browser else hub.caller().ask("GET", "/sign-on?next=//a")
        )
        return at_the_provider(start, company.person())

    (path, cookie), (other_path, other_cookie) = started(), started()
    swapped = re.sub(r"code=[\w-]+", re.search(r"code=[\w-]+", started()[0])[0], path)
    for sent, address in [("", path), (other_cookie, path), (cookie, swapped)]:
        assert Browser(hub.url, sent).get(address).status_code == 410
    assert Browser(hub.url, f"{cookie}; {other_cookie}").get(path).headers["location"] == "/"
    assert Browser(hub.url, cookie).get(path).status_code == 410

    # Neither someone else's link nor a plain sign-in attaches itself to whoever is signed in.
    path, cookie = started(hub.stranger().browser())
    session = owner.browser().cookie
    assert Browser(hub.url, f"{cookie}; {session}").get(path).status_code == 410
    assert Browser(hub.url, f"{other_cookie}; {session}").get(other_path).status_code == 303
    assert "Link this account" in owner.browser().get("/tokens").text


def test_an_id_token_for_another_attempt_is_refused(hub, company):
    started = hub.caller().ask("GET", "/sign-on")
    started.headers["location"] = started.headers["location"].replace("nonce=", "nonce=other")
    path, cookie = at_the_provider(started, company.person())
    assert Browser(hub.url, cookie).get(path).status_code == 503
    assert "nonce" in hub.folder.log.read_text()


def test_an_identity_is_linked_to_one_account(hub, company, owner):
    signed_on(hub, login := company.person())
    refused = came_back(hub, login, owner.browser())
    assert (refused.status_code, f"remove-user {login}" in refused.text) == (409, True)
    hub.folder.command("remove-user", login, "--yes")
    linked = signed_on(hub, login, owner.browser())
    assert user_of(machine_of(hub, linked)) == user_of(owner)

    # Linking another takes the account from the first.
    assert "link sign-on" in signed_on(hub, company.person(), owner.browser()).get("/audit").text
    assert linked.get("/").status_code == 401
    assert user_of(machine_of(hub, signed_on(hub, login))) != user_of(owner)


def test_tokens_pause_when_their_user_has_not_signed_on_for_too_long(hub, company, owner):
    browser = signed_on(hub, login := company.person(), owner.browser())

    last_signed_on(hub, login, days_ago=31)
    for answer in (
        owner.ask("GET", "/v1/me"),
        owner.ask("GET", "/git/personal.git/info/refs"),
        owner.post_tool("recall", query="a"),
        hub.caller().ask("POST", "/sign-in", data={"token": owner.token}),
    ):
        assert (answer.status_code, "Sign in with Acme ID" in answer.text) == (403, True)
    assert (browser.get("/").status_code, user_of(hub.first)["name"]) == (401, "root")
    signed_on(hub, login)
    assert user_of(owner)["name"] == owner.name
    last_signed_on(hub, login, days_ago=31)
    assert hub.caller(hub.folder.command("token", owner.name)["token"]).browser().cookie
    assert browser.get("/").status_code == 401


def test_a_sign_on_begins_on_one_replica_ends_on_another_and_is_in_a_backup(company, tmp_path):
    folder, login = company.folder(tmp_path, "guests = false"), company.person(groups=["staff"])
    with folder.served() as one, folder.served() as other:
        assert one.first.ask("POST", "/v1/teams", {"name": "handbook"}).status_code == 409
        code = one.first.invitation(one.first.new_team())["code"]
        assert one.caller().ask("POST", f"/v1/invites/{code}/accept").status_code == 403
        assert "Your name" not in one.caller().ask("GET", f"/join/{code}").text

        path, cookie = at_the_provider(one.caller().ask("GET", "/sign-on"), login)
        balanced = {"Host": one.url.removeprefix("http://"), "Cookie": cookie}
        machine = machine_of(
            one, session_of(one, other.caller().ask("GET", path, headers=balanced))
        )
        user = user_of(machine)
        folder.command("backup", tmp_path / "hub.tgz")
    assert SECRET.encode() not in all_bytes(tmp_path)

    (tmp_path / "again").mkdir()
    restored = Folder(tmp_path / "again", CARNET_HUB_CLIENT_SECRET=SECRET)
    restored.command("restore", tmp_path / "hub.tgz", *new_database())
    with restored.served() as hub:
        assert "handbook" in teams_of(hub.caller(machine.token))
        again = machine_of(hub, signed_on(hub, company.person(login, groups=[])))
        assert (user_of(again), teams_of(again)) == (user, {})


def test_a_provider_with_other_habits_and_one_that_is_down(tmp_path):
    habits = {"AUTH_METHOD": "client_secret_post", "NO_USERINFO": "1"}
    with ExitStack() as provider:
        company = provider.enter_context(running_company(tmp_path, **habits))
        folder = company.folder(tmp_path, 'verified_claim = "xms_edov"\ngroups_claim = "roles"')
        with folder.served() as hub:
            assert came_back(hub, company.person()).status_code == 403
            browser = signed_on(hub, login := company.person(xms_edov=True, roles=["engineers"]))
            machine = machine_of(hub, browser)
            assert teams_of(machine) == {"platform": "writer"}
            recheck(hub, company.person(login, roles=["staff"]))
            eventually(lambda: teams_of(machine) == {"platform": "reader"})
            provider.close()
            recheck(hub, login)
            eventually(lambda: "ConnectError" in folder.log.read_text())
            assert teams_of(machine) == {"platform": "reader"}
            assert hub.caller().ask("GET", "/sign-on").status_code == 503
            assert (browser.get("/").status_code, hub.first.browser().get("/").status_code) == (
                200,
                200,
            )


def test_a_wrong_client_secret_is_told_to_the_log(company, tmp_path):
    with company.folder(tmp_path, secret="a slip").served() as hub:
        assert came_back(hub, company.person()).status_code == 503
    log = hub.folder.log.read_text()
    assert ("invalid_client" in log, "a slip" in log) == (True, False)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("https:", "http:", "an https URL"),
        ('client_id = "hub"', "", "needs sign_on.client_id"),
        ('["Acme.example"]', "[]", "needs sign_on.domains"),
        ('["Acme.example"]', '"acme.example"', "a list for sign_on.domains"),
        ("days = 1", "days = 0", "at least 1"),
        ("days = 1", "recheck_minutes = -1", "at least 0"),
        ("days = 1", "guest = false", "sign_on.guest, which is none of"),
        ("handbook", "personal", "cannot be a team's name"),
        ("owner =", "admin =", "groups by role"),
        ('["leads"]', '"leads"', "quoted names for sign_on.teams.platform.owner"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, old, new, complaint):
    settings = SETTINGS.format(issuer="https://id.acme.example", more="days = 1")
    write(tmp_path / "config.toml", settings.replace(old, new))
    with pytest.raises(CarnetError, match=complaint):
        HubSettings.read(tmp_path)
