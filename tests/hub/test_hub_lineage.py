"""What a credential made ends with it, and a spent OAuth secret ends what it gave."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from hubs import Assistant, packet

pytestmark = pytest.mark.slow


def id_of(person, name):
    [id] = [t["id"] for t in person.ok("GET", "/v1/tokens")["tokens"] if t["name"] == name]
    return id


def works(person):
    return person.post_tool("list_capabilities").status_code == 200


class Descendants:
    """One of everything that an account token can make, two generations down."""

    def __init__(self, hub, person, team, name):
        self.hub, self.child = hub, person.with_token(name, account=True)
        self.agent, self.browser = self.child.with_token(f"{name}-agent"), self.child.browser()
        self.assistant, self.waiting = Assistant(self.browser), Assistant(self.browser)
        self.grant = self.assistant.exchange()
        page = self.browser.post(f"/teams/{team}/invitations", role="owner").text
        self.invitation = re.search(r"/v1/invites/\w+", page)[0]
        self.child.ok("POST", "/v1/packets", packet(id := f"the-packet-of-{name}"))
        self.public = self.child.ok("POST", f"/v1/packets/{id}/publish")["public_url"]

    def working(self):
        nobody = self.hub.caller()
        return {
            "account token": works(self.child),
            "agent's token": works(self.agent),
            "browser": self.browser.get("/teams").is_success,
            "access token": works(self.hub.caller(self.grant["access_token"])),
            "refresh token": "access_token" in self.assistant.renew(self.grant),
            "code": "access_token" in self.waiting.exchange(),
            "invitation": nobody.ask("POST", f"{self.invitation}/accept").is_success,
            "public link": nobody.ask("GET", self.public.removeprefix(self.hub.url)).is_success,
        }


@pytest.mark.parametrize("how", ["replace", "revoke"])
def test_all_that_a_lost_token_made_ends_and_nothing_else(hub, owner, team, how):
    lost = owner.with_token("lost", account=True)
    found, own = Descendants(hub, lost, team, "found"), Descendants(hub, owner, team, "own")
    browser, form = owner.browser(), {how: id_of(owner, "lost")}
    assert "end too: found, found-agent, Helper." in browser.post("/tokens", ask="", **form).text
    assert browser.post("/tokens", **form).status_code < 400
    assert [what for what, is_working in found.working().items() if is_working] == []
    assert [what for what, is_working in own.working().items() if not is_working] == []


def test_whoever_runs_the_hub_ends_all_but_the_machine_that_joined_by_invitation(hub, owner, team):
    path = f"/v1/invites/{owner.invitation(team, 'owner')['code']}/accept"
    welcome = hub.caller().ok("POST", path, {"machine": "laptop"})
    found = Descendants(hub, hub.caller(welcome["token"]), team, "found")
    hub.folder.command("token", welcome["user"]["name"])
    assert [what for what, is_working in found.working().items() if is_working] == []
    assert works(hub.caller(welcome["machine_token"]))


def test_a_replacement_that_a_lost_token_made_ends_with_it(hub, owner):
    lost, _ = owner.with_token("lost", account=True), owner.with_token("other", account=True)
    page = lost.browser().post("/tokens", replace=id_of(owner, "other")).text
    successor = hub.caller(re.search(r'id="once">(\w+)', page)[1])
    assert works(successor)
    owner.revoke("lost")
    assert not works(successor)


def test_a_token_can_revoke_its_own_parent_and_keeps_what_it_made(owner):
    new, sibling = owner.with_token("new", account=True), owner.with_token("sibling")
    machine = new.machine()
    assert owner.ask("DELETE", f"/v1/tokens/{id_of(owner, 'account')}").status_code == 400
    new.revoke("account")
    assert list(map(works, (owner, sibling, new, machine))) == [False, False, True, True]


def test_signing_out_ends_nothing_that_was_made_in_the_browser(hub, owner):
    grant = Assistant(browser := owner.browser()).exchange()
    browser.post("/sign-out")
    assert works(hub.caller(grant["access_token"]))


def test_a_reused_refresh_token_ends_its_successors(hub, owner):
    assistant, other = Assistant(owner.browser()), Assistant(owner.browser())
    first, others = assistant.exchange(), other.exchange()
    third = assistant.renew(assistant.renew(first))
    assert other.renew(first)["error"] == "invalid_grant"
    assert works(hub.caller(third["access_token"]))

    assert assistant.renew(first)["error"] == "invalid_grant"
    assert not works(hub.caller(third["access_token"]))
    assert assistant.renew(third)["error"] == "invalid_grant"
    assert works(hub.caller(other.renew(others)["access_token"]))
    assert "reuse token" in owner.browser().get("/audit").text


def test_a_reused_code_ends_what_it_gave(hub, owner):
    assistant = Assistant(owner.browser())
    given = hub.caller(assistant.exchange()["access_token"])
    assert works(given)
    assert [assistant.exchange().get("error") for _ in range(2)] == ["invalid_grant"] * 2
    assert not works(given)


def test_nothing_that_is_made_while_its_parent_is_revoked_survives(hub, owner):
    lost = owner.with_token("lost", account=True)

    def make(n):
        if n == 10:
            return owner.revoke("lost")
        return lost.ask("POST", "/v1/tokens", {"name": "late"})

    with ThreadPoolExecutor(4) as pool:
        answers = [answer for answer in pool.map(make, range(20)) if answer is not None]
    assert {answer.status_code for answer in answers} <= {201, 401, 410}
    assert [token["name"] for token in owner.ok("GET", "/v1/tokens")["tokens"]] == ["account"]
