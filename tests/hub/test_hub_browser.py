"""The hub's own pages in a real Chromium."""

import re
from urllib.parse import parse_qs

import pytest

from browsers import IN_A_BROWSER, browsing, plain, press, serious_faults
from hubs import Assistant, Person

pytestmark = IN_A_BROWSER


@pytest.fixture
def assistant(hub):
    """The hub under another name stands in for an assistant, which is another origin."""
    return hub.url.replace("127.0.0.1", "localhost")


@pytest.fixture
def page(hub, assistant):
    with browsing(hub.url, assistant) as page:
        yield page


def sign_in(page, token, path=None):
    if path:
        page.goto(path)
    page.get_by_label("Account token").fill(token)
    press(page, "Sign in")


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).click()


def row(page, text):
    return page.locator("main li", has_text=text)


def roles(person, team):
    return [m["role"] for m in person.ok("GET", f"/v1/teams/{team}/members")["members"]]


def test_joining_signs_in_and_a_token_that_was_not_copied_can_be_replaced(page, hub, owner, team):
    page.goto(owner.invitation(team)["url"])
    page.get_by_label("Your name").fill("王芳")
    press(page, "Join")
    lost = hub.caller(page.inner_text("#once"))
    page.reload()
    assert (page.inner_text("h1"), page.inner_text("#once")) == (f"You are in {team}", lost.token)
    follow(page, "Open the dashboard")
    assert (page.inner_text("h1"), page.inner_text(".account span")) == ("Overview", "王芳")

    finder = lost.browser()
    follow(page, "Tokens")
    press(page, "Replace")
    assert finder.get("/").status_code == 200
    press(page, "Replace")
    new = page.inner_text("#once")
    assert (lost.ask("GET", "/v1/me").status_code, finder.get("/").status_code) == (401, 401)
    press(page, "Sign out")
    assert "carnet hub token" in page.inner_text("main")
    sign_in(page, new)
    assert page.inner_text("h1") == "Overview"


def test_signing_in_returns_to_the_page_or_the_invitation(page, hub, owner, team):
    address = "/explore?q=a%26b+%E6%9D%8E%22%3E&vault=personal"
    member = hub.stranger()
    sign_in(page, "a slip", address)
    assert "does not sign in" in page.get_by_role("alert").inner_text()
    sign_in(page, member.token)
    assert plain(page.url) == hub.url + address

    press(page, "Sign out")
    page.goto(owner.invitation(team, "reader")["url"])
    follow(page, "sign in")
    sign_in(page, member.token)
    press(page, f"Join as {member.name}")
    assert roles(owner, team) == ["owner", "reader"]


def test_an_owner_tries_an_invitation_and_it_still_lets_its_guest_in(page, owner, team):
    sign_in(page, owner.token, f"/teams/{team}")
    page.get_by_label("As", exact=False).select_option("reader")
    press(page, "Invite")
    assert "open it in a browser" in page.get_by_role("status").inner_text()
    page.get_by_role("button", name="Copy").click()
    page.goto(link := page.evaluate("navigator.clipboard.readText()"))
    page.get_by_role("heading", name=f"You are already in {team}").wait_for()
    assert "still unused" in page.inner_text("main")
    assert page.get_by_role("button").count() == 0

    follow(page, team)
    press(page, "Sign out")
    page.goto(link)
    assert page.inner_text("h1") == f"Join {team}"
    assert "owner invites you as a reader" in page.inner_text("main")
    page.get_by_label("Your name").fill("Noor")
    press(page, "Join")
    assert "You joined as a reader" in page.inner_text("main")
    page.goto(link)
    assert "used or has expired" in page.get_by_role("alert").inner_text()

    page.goto(owner.invitation(team, "writer")["url"])
    page.get_by_text("You are a reader now").wait_for()
    with page.expect_navigation():
        page.get_by_role("button", name="Join as").click()
    assert roles(owner, team) == ["owner", "writer"]


@pytest.mark.usefixtures("keywords_only")
def test_each_token_says_when_and_by_what_it_was_made(page, hub, owner, cli):
    owner.with_token("<b>script</b>", account=True).with_token("nightly")
    Assistant(owner.browser()).exchange()
    cli("join", hub.url, input=owner.token.encode())
    hub.folder.command("token", owner.name, "--keep")
    sign_in(page, owner.token, "/tokens")
    page.get_by_label("Name of the machine").fill("laptop")
    press(page, "Create")
    makers = [
        "an invitation",
        "the API, with the token “account”",
        "the API, with the token “<b>script</b>”",
        "an assistant's OAuth sign-in",
        "carnet join, with the token “account”",
        "carnet hub token",
        "the Tokens page",
    ]
    shown = page.locator("main li .meta", has_text="Made").all_inner_texts()
    assert [re.sub(r"^Made (just now|\d+ minutes? ago) by ", "", line) for line in shown] == makers
    assert [token["made_by"] for token in owner.ok("GET", "/v1/tokens")["tokens"]] == makers
    assert hub.first.ok("GET", "/v1/tokens")["tokens"][0]["made_by"] == "carnet hub init"


def test_a_team_s_page_offers_those_who_can_write_a_new_memory_in_its_vault(page, owner, team):
    reader, offer = owner.invite(team, "reader"), "Add a memory for this team"
    assert offer not in reader.browser().get(f"/teams/{team}").text
    sign_in(page, owner.invite(team).token, f"/teams/{team}")
    follow(page, offer)
    assert plain(page.url).endswith(f"/new?vault={team}")
    page.locator("textarea[name=text]").fill("The okapi launch is in May.")
    press(page, "Remember")
    assert "launch is in May" in reader.tool("recall", query="okapi")


def test_what_is_added_to_a_project_reaches_an_assistant_that_names_none(page, owner, team):
    reader = owner.invite(team, "reader")
    sign_in(page, owner.token, f"/new?vault={team}")
    page.locator("textarea[name=text]").fill("Invoices are numbered without gaps.")
    page.locator("[name=new_project]").fill("ledger")
    press(page, "Remember")
    assistant = Assistant(reader.browser(), "read")
    said = Person(reader.url, assistant.exchange()["access_token"]).tool("recall", query="invoices")
    assert f"project ledger, vault {team}" in said
    assert "WEAK" not in said


def test_an_assistant_s_request_waits_through_signing_in(page, hub, owner, assistant):
    client = {"redirect_uris": [f"{assistant}/healthz"], "client_name": "Helper"}
    id = hub.caller().ok("POST", "/register", client)["client_id"]
    sign_in(page, owner.token, f"/authorize?client_id={id}&response_type=code&code_challenge=c")
    press(page, "Allow")
    address, _, query = page.url.partition("?")
    assert address == f"{assistant}/healthz"
    assert set(parse_qs(query)) == {"code", "iss"}


def test_reloading_makes_no_second_invitation_or_token(page, hub, owner, team):
    sign_in(page, owner.token, f"/teams/{team}")
    press(page, "Invite")
    link = page.inner_text("#once")
    assert link.startswith(f"{hub.url}/v1/invites/")
    page.reload()
    assert (page.inner_text("#once"), row(page, "Withdraw").count()) == (link, 1)
    press(page, "Invite")
    assert row(page, "Withdraw").count() == 2

    page.goto("/tokens")
    page.get_by_label("Name of the machine").fill("laptop")
    press(page, "Create")
    page.reload()
    assert row(page, "laptop").count() == 1
    hub.caller(page.inner_text("#once")).remember("It works.")


def test_two_roles_are_saved_at_once_and_removing_and_leaving_ask_first(page, owner, team):
    hostile = "<img src=x onerror=alert(1)>"
    first, second = owner.invite(team, name=hostile), owner.invite(team)
    sign_in(page, owner.token, f"/teams/{team}")
    page.get_by_label(f"Role of {first.name}").select_option("reader")
    page.get_by_label(f"Role of {second.name}").select_option("owner")
    press(page, "Save")
    assert roles(owner, team) == ["owner", "reader", "owner"]

    press(page, "Remove", row(page, hostile))
    assert page.inner_text("h1") == f"Remove {hostile} ({first.name}) from {team}?"
    follow(page, "Cancel")
    press(page, "Remove", row(page, hostile))
    assert len(roles(owner, team)) == 3
    press(page, "Remove")
    assert roles(owner, team) == ["owner", "owner"]

    page.get_by_label(f"Role of {owner.name}").select_option("writer")
    press(page, "Save")
    press(page, "Leave the team")
    assert roles(second, team) == ["writer", "owner"]
    press(page, "Leave")
    assert roles(second, team) == ["owner"]


def test_revoking_asks_first_and_warns_of_the_token_in_use(page, hub, owner):
    laptop = owner.with_token("laptop")
    sign_in(page, owner.token, "/tokens")
    press(page, "Revoke", row(page, "laptop"))
    assert laptop.ask("GET", "/v1/me").status_code == 200
    press(page, "Revoke")
    assert laptop.ask("GET", "/v1/me").status_code == 401

    press(page, "Revoke")
    press(page, "Revoke")
    assert "only account token" in page.inner_text("main")
    hub.folder.command("token", owner.name, "--keep")
    page.goto("/tokens")
    press(page, "Revoke", row(page, "signed you in"))
    assert "you will be signed out" in page.inner_text("main")
    press(page, "Revoke")
    assert page.get_by_label("Account token").is_visible()


def test_axe_finds_nothing_serious_on_any_page_of_the_hub(page, hub, owner, team, assistant):
    def check(heading):
        # By its fragment, so that a form's answer is not loaded again.
        faults = serious_faults(page, [f"{page.url.partition('#')[0]}#main"])
        assert (page.inner_text("h1"), faults) == (heading, [])

    def visit(path, heading):
        page.goto(path)
        check(heading)

    client = {"redirect_uris": [f"{assistant}/healthz", "https://127.0.0.1:1/back"]}
    id = hub.caller().ok("POST", "/register", client)["client_id"]
    asking = f"/authorize?client_id={id}&response_type=code&code_challenge=c&redirect_uri="
    visit(f"{asking}{client['redirect_uris'][1]}&scope=admin", "That did not work")
    sign_in(page, "a slip", "/")
    check("Sign in")
    visit(owner.invitation(team)["url"], f"Join {team}")
    page.get_by_label("Your name").fill("Noor")
    press(page, "Join")
    check(f"You are in {team}")
    visit(f"/teams/{team}", team)
    press(page, "Leave the team")
    check(f"Leave {team}?")

    press(page, "Sign out")
    sign_in(page, owner.token, "/teams")
    check("Teams")
    page.goto(f"/teams/{team}")
    press(page, "Invite")
    check(team)
    visit(page.inner_text("#once"), f"You are already in {team}")
    page.goto(f"/teams/{team}/audit")
    check(page.title().removesuffix(" · Carnet"))
    page.goto("/tokens")
    page.get_by_label("Name of the machine").fill("laptop")
    press(page, "Create")
    check("Tokens")
    visit(asking + client["redirect_uris"][0], "Connect assistant?")
