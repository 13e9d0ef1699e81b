"""Signing in, names, lost tokens, and forms that are sent twice."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from hubs import Browser, Folder, new_database


def shown_once(answer):
    assert answer.status_code == 200, answer.text
    return re.search(r'id="once">([^<]+)', answer.text)[1]


def token_names(person):
    return [token["name"] for token in person.ok("GET", "/v1/tokens")["tokens"]]


def test_signing_in_leads_to_a_page_of_the_hub_and_never_to_another_site(hub, owner):
    def led_to(address):
        form = {"token": owner.token, "next": address}
        return hub.caller().ask("POST", "/sign-in", data=form).headers["location"]

    for own in ("/review", "/explore?q=a%26b+%E6%9D%8E&state=draft", "/explore?q=//host"):
        assert led_to(own) == own
    elsewhere = ("//host", "/\\host", "/\t/host", "https://host", "host", "/a\r\nX: y", "/a\n", "")
    assert {led_to(address) for address in elsewhere} == {"/"}
    assert owner.browser().get("/sign-in?next=//host").headers["location"] == "/"


def test_a_form_that_outlived_its_session_leads_back_to_its_page(hub, team):
    came_from = {"Referer": f"{hub.url}/teams/{team}?done=saved"}
    page = hub.caller().ask("POST", f"/teams/{team}/members", headers=came_from).text
    assert f'name="next" value="/teams/{team}?done=saved"' in page


@pytest.mark.parametrize(
    ("display", "name"),
    [
        ("李明", "李明"),
        ("Андрей Ёлкин", "андрей-ёлкин"),
        ("प्रिया शर्मा", "प्रिया-शर्मा"),
        ("محمد علي", "محمد-علي"),
        ("김민준", "김민준"),
        ("José O'Neil", "jose-oneil"),
        ("Søren", "søren"),
        ("human:王/x", "human-王-x"),
    ],
)
def test_a_name_may_be_in_any_script(owner, team, display, name, tmp_path):
    member = owner.invite(team, name=display)
    assert member.name == name
    member.with_token("笔记本").remember("The tapir sleeps by day.", vault=team)
    [file] = owner.clone(team, tmp_path / "clone").glob("global/**/*tapir*.md")
    assert f"{name}/笔记本" in file.read_text(encoding="utf-8")
    owner.ok("DELETE", f"/v1/teams/{team}/members/{name.upper()}")
    assert owner.invite(team, name=display).name.startswith(f"{name}-")


def test_what_cannot_be_seen_does_not_make_a_name_new(owner, team):
    for unseen in "\ufe0f\u3164\u200d":
        assert re.fullmatch(r"root-\w{4}", owner.invite(team, name=f"Ro{unseen}ot").name)


def test_the_hub_s_keeper_replaces_a_lost_token(hub, owner):
    browser, machine = owner.browser(), owner.with_token("laptop")
    spare = hub.caller(hub.folder.command("token", owner.name, "--keep")["token"])
    assert token_names(owner) == ["account", "laptop", "account"]
    new = hub.caller(hub.folder.command("token", owner.name)["token"])
    statuses = [one.ask("GET", "/v1/me").status_code for one in (owner, spare, machine, new)]
    assert statuses == [401, 401, 401, 200]
    assert browser.get("/").status_code == 401


def test_a_join_that_is_sent_twice_signs_in_to_one_account(hub, owner, team):
    path = f"/join/{owner.invitation(team)['code']}"

    def join(seed):
        return hub.caller().ask("POST", path, data={"name": "Twice", "seed": seed})

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(join, ["a" * 48] * 2)
    assert shown_once(first) == shown_once(second)
    assert token_names(hub.caller(shown_once(first))) == ["account"]
    browser = Browser(hub.url, second.headers["set-cookie"].partition(";")[0])
    assert browser.get(f"/teams/{team}").status_code == 200
    assert (join("b" * 48).status_code, join("").status_code) == (410, 410)
    assert len(owner.ok("GET", f"/v1/teams/{team}/members")["members"]) == 2


def test_a_member_s_join_that_is_sent_twice_is_no_failure(hub, owner, team):
    path, browser = f"/join/{owner.invitation(team)['code']}", hub.stranger().browser()
    for _ in range(2):
        answer = browser.post(path, once="0123456789ab")
        assert answer.status_code == 303
        assert f"You are in {team}" in browser.get(answer.headers["location"]).text
    assert "You are in" not in hub.stranger().browser().get(answer.headers["location"]).text


def test_a_join_that_outlived_its_session_leads_back_to_the_invitation(hub, owner, team):
    path = f"/join/{owner.invitation(team)['code']}"
    answer = hub.caller().ask("POST", path, data={"csrf": "old"})
    assert (answer.status_code, f'name="next" value="{path}"' in answer.text) == (401, True)
    hub.caller().ok("POST", f"{path.replace('/join', '/v1/invites')}/accept")


def test_an_invitation_raises_a_member_s_role_and_never_lowers_it(owner, team):
    member = owner.invite(team, "reader")
    for offered in ("writer", "reader"):
        member.ok("POST", f"/v1/invites/{owner.invitation(team, offered)['code']}/accept")
        assert member.ok("GET", "/v1/me")["vaults"][1]["role"] == "writer"


def in_a_terminal(cli, *arguments, **options):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb"), open(terminal, "rb") as stdin:
        return cli.run(*arguments, input=None, stdin=stdin, **options)


def test_a_member_who_gains_nothing_leaves_the_invitation_for_someone_else(hub, owner, team):
    code, writer = owner.invitation(team)["code"], owner.invite(team)
    for member, role in ((owner, "owner"), (writer, "writer"), (writer.machine(), "writer")):
        answer = member.ok("POST", f"/v1/invites/{code}/accept")
        assert (answer["role"], answer["used"]) == (role, False)
    assert owner.browser().post(f"/join/{code}").headers["location"] == f"/join/{code}"
    assert hub.caller().ok("POST", f"/v1/invites/{code}/accept")["used"]


@pytest.mark.slow
@pytest.mark.usefixtures("keywords_only")
def test_an_owner_who_gives_the_link_to_carnet_join_does_not_use_it_up(
    hub, owner, team, cli, tmp_path
):
    link = owner.invitation(team, "reader")["url"]
    login = {"USER": owner.name, "LOGNAME": owner.name}
    assert "was not used" in in_a_terminal(cli, "join", link, env=login, code=1).stderr
    left = f"You are already in {team}, as owner. The invitation is still unused."
    assert left in cli("join", link, "--new-token", input=owner.token.encode())
    assert left in cli("join", link)
    assert len(token_names(owner)) == 2

    namesake = login | {"CARNET_HOME": tmp_path / "guest"}
    joined = in_a_terminal(cli, "join", link, "--name", "Al", env=namesake)
    assert f"now in the team {team}, as reader" in joined.stdout


@pytest.mark.slow
@pytest.mark.usefixtures("keywords_only")
def test_a_script_with_the_inviter_s_login_name_gets_an_account(owner, team, cli):
    login = {"USER": owner.name, "LOGNAME": owner.name}
    joined = cli.json("join", owner.invitation(team)["url"], env=login)
    assert (joined["team"], joined["role"], joined["invitation_unused"]) == (team, "writer", False)
    assert joined["user"] != owner.name


def test_roles_are_saved_together_or_not_at_all(owner, team):
    member, browser = owner.invite(team), owner.browser()
    me, them = (person.ok("GET", "/v1/me")["user"]["id"] for person in (owner, member))

    def save(mine, theirs):
        form = {f"was-{me}": "owner", f"role-{me}": mine, "member": [me, them]}
        form |= {f"was-{them}": "writer", f"role-{them}": theirs}
        status = browser.post(f"/teams/{team}/members", **form).status_code
        return status, [m["role"] for m in owner.ok("GET", f"/v1/teams/{team}/members")["members"]]

    assert save("reader", "reader") == (400, ["owner", "writer"])
    owner.ok("PUT", f"/v1/teams/{team}/members/{them}", {"role": "reader"})
    assert save("owner", "writer") == (303, ["owner", "reader"])
    assert save("reader", "owner") == (303, ["reader", "owner"])


@pytest.mark.slow
def test_a_form_makes_one_thing_on_any_replica_and_after_a_restore(tmp_path):
    folder = Folder(tmp_path).init()
    with folder.served() as one, folder.served() as other:
        team, session = one.first.new_team(), one.first.browser().cookie.partition("=")[2]

        def send(hub, path, **form):
            browser = Browser(hub.url, f"carnet-{hub.url.rpartition(':')[2]}={session}")
            return browser.post(path, once="0123456789ab", **form)

        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(lambda hub: send(hub, "/tokens", name="ci"), [one, other] * 2)
        assert len(set(map(shown_once, answers))) == 1
        assert token_names(one.first) == ["account", "ci"]
        one.first.revoke("ci")
        assert send(other, "/tokens", name="ci").status_code == 410

        inviting = f"/teams/{team}/invitations"
        [code] = {shown_once(send(hub, inviting, role="reader"))[-40:] for hub in (one, other)}
        one.caller().ok("POST", f"/v1/invites/{code}/accept")
        assert send(other, inviting, role="reader").status_code == 410

        old = one.first.ok("GET", "/v1/tokens")["tokens"][0]["id"]
        [new] = {shown_once(send(hub, "/tokens", replace=old)) for hub in (one, other)}
        folder.command("backup", tmp_path / "hub.tgz")

    (tmp_path / "again").mkdir()
    restored = Folder(tmp_path / "again")
    restored.command("restore", tmp_path / "hub.tgz", *new_database())
    with restored.served() as hub:
        assert send(hub, "/tokens", name="ci").status_code == 410
        assert token_names(hub.caller(new)) == ["account"]
