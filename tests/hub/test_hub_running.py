"""Running a hub: replicas, kills, limits, backups and upgrades."""

import shutil
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text, update

from carnet.hub.accounts import schema
from carnet.hub.accounts.database import Database
from carnet.hub.settings import HubSettings
from helpers import all_bytes, git
from hubs import Folder, Person, commit, new_database, packet
from small_disk import small_disk

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"


def database_of(folder):
    return closing(Database(HubSettings.read(folder.root).database))


def test_two_replicas_under_load_lose_no_acknowledged_write_when_one_is_killed(tmp_path):
    folder = Folder(tmp_path).init(
        'requests_per_minute = 100000\n[policy]\nshared_writes = "store"'
    )
    with folder.served() as doomed, folder.served() as survivor:
        team = doomed.first.new_team()
        people = [survivor.first.invite(team, name=f"p{n}") for n in range(4)]
        acknowledged, on_doomed, stop = [], threading.Semaphore(0), threading.Event()

        def write(person, n, word):
            if n == 0:
                clone = tmp_path / word
                if person.git(tmp_path, "clone", person.remote(team), word)[0]:
                    return False
                commit(clone, {f"global/{word}.md": f"Pushed {word}."})
                return person.git(clone, "push")[0] == 0
            if n == 1:
                return person.ask("POST", f"/v1/packets?team={team}", packet(word, word)).is_success
            return person.remember(f"The colour is {word}.", vault=team, key="colour")

        def work(n):
            for turn in range(1000):
                if stop.is_set():
                    return
                here, there = (doomed, survivor)[:: 1 if turn % 2 else -1]
                word, token = f"writer{n}turn{turn}x", people[n].token
                try:
                    if write(Person(here.url, token), n, word):
                        acknowledged.append(word)
                        on_doomed.release() if here is doomed else None
                        other = Person(there.url, token)
                        asked = (
                            ("resume", {"id": word})
                            if n == 1
                            else ("recall", {"query": word, "history": True})
                        )
                        assert word in other.tool(asked[0], **asked[1]).partition("\n")[2]
                except httpx2.TransportError:
                    assert killed.is_set()

        killed = threading.Event()
        with ThreadPoolExecutor(4) as pool:
            workers = [pool.submit(work, n) for n in range(4)]
            try:
                assert all(on_doomed.acquire(timeout=60) for _ in range(6))
                killed.set()
                doomed.process.kill()
                before, deadline = len(acknowledged), time.monotonic() + 60
                while len(acknowledged) < before + 8 and time.monotonic() < deadline:
                    time.sleep(0.05)
            finally:
                stop.set()
                for worker in workers:
                    worker.result()
        assert len(acknowledged) >= before + 8

        clone = survivor.first.clone(team, tmp_path / "final")
        git(clone, "fsck")
        stored = "".join(path.read_text() for path in clone.glob("global/**/*.md"))
        assert [word for word in acknowledged if word not in stored] == []
        # Writers of one key took turns, so that one value is current and none is in conflict.
        said = survivor.first.tool("recall", query="the colour is")
        assert (said.count("  The colour is"), "CONFLICT" in said) == (1, False)

    # The dead replica's half-done work does not keep it from starting again.
    with folder.served() as again:
        for person in people:
            Person(again.url, person.token).remember(f"{person.name} is back.", vault=team)
        assert again.first.tool("recall", query="is back").count("is back.") == 4


def test_a_purge_and_a_revocation_reach_the_other_replica(tmp_path):
    folder = Folder(tmp_path).init()
    with folder.served() as one, folder.served() as other:
        agent = other.caller(one.first.with_token("agent").token)
        id = agent.remember("The walrus is a trade secret.")
        with folder.served() as stopped:
            assert id in stopped.first.tool("recall", query="walrus")
        one.first.revoke("agent")
        assert agent.post_tool("recall", query="walrus").status_code == 401
        one.first.publish("personal", tmp_path / "clone", {f"_purged/{id}": f"purged {id}\n"})
        deadline = time.monotonic() + 60
        while b"walrus" in all_bytes(folder.root) and time.monotonic() < deadline:
            time.sleep(0.2)
        assert b"walrus" not in all_bytes(folder.root)


def test_a_full_disk_is_told_and_leaves_nothing_behind(tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        folder = Folder(tmp_path, CARNET_HUB=str(disk.path / "hub"))
        folder.first_token = folder.command("init", *new_database())["token"]
        with folder.served() as hub:
            person, clone = hub.first, hub.first.clone("personal", tmp_path / "clone")
            disk.leave(0)
            assert hub.caller().ask("GET", "/healthz").status_code == 503
            assert "(unavailable)" in person.tool("remember", text="Refused")
            assert "503" in person.publish("personal", clone, {"global/a.md": "Pushed"})[1]
            assert person.ask("POST", "/v1/teams", {"name": "late"}).status_code == 503
            assert len(list((disk.outside / "hub/vaults").iterdir())) == 1

            disk.empty()
            hub.caller().ok("GET", "/healthz")
            assert person.git(clone, "push")[0] == 0
            found = person.tool("recall", query="pushed refused")
            assert ("Pushed" in found, "Refused" in found) == (True, False)
    assert "ERROR" not in folder.log.read_text()


def test_defaults_limits_expiry_and_a_lost_cache(tmp_path, model_folder):
    folder = Folder(tmp_path, CARNET_EMBEDDING_MODEL=str(model_folder)).init(
        "requests_per_minute=40"
    )
    assert folder.command("init", code=1)["error"]["code"] == "exists"
    with folder.served() as hub:
        team, first = hub.first.new_team(), hub.first
        first.remember("Deploys go through staging first.")
        assert "Pending" in first.tool("remember", text="An agent's opinion.", vault=team)
        first.with_token().ok("POST", f"/v1/packets?team={team}", packet("from-an-agent"))
        assert "awaits review" in first.tool("resume", id="from-an-agent")
        shutil.rmtree(next(folder.root.glob("cache/1/copies/*/cache")))
        assert "staging" in first.tool("recall", query="how do we release to production?")

        invitation = first.invitation(team)
        with database_of(folder) as database, database.writing() as connection:
            expires = connection.scalar(
                schema.invitations.select().with_only_columns(schema.invitations.c.expires)
            )
            assert 6.99 < (expires - time.time()) / 86400 <= 7
            connection.execute(update(schema.invitations).values(expires=time.time() - 1))
        assert (
            hub.caller().ask("POST", f"/v1/invites/{invitation['code']}/accept").status_code == 410
        )

        guesses = [hub.caller("carnet_guess").ask("GET", "/v1/me") for _ in range(20)]
        assert (guesses[0].status_code, guesses[-1].status_code) == (401, 429)
        assert int(guesses[-1].headers["retry-after"]) > 0
        statuses = [first.ask("GET", "/v1/me").status_code for _ in range(60)]
        assert (statuses[0], statuses[-1]) == (200, 429)
        assert hub.caller().ok("GET", "/v1/healthz") == {"ok": True, "version": "0.2"}
    assert folder.first_token.encode() not in all_bytes(tmp_path)
    assert invitation["code"].encode() not in all_bytes(tmp_path)


def test_a_backup_of_a_running_hub_restores_to_either_database(hub, owner, team, tmp_path):
    id = owner.remember("The marmot wakes in April.", vault=team)
    browser = owner.browser()
    browser.post("/secrets", name="KEPT", value="a-kept-value", vault=team)
    invitation = owner.invitation(team)
    assert hub.folder.command("backup", tmp_path / "hub.tgz")["vaults"] >= 3
    assert (tmp_path / "hub.tgz").stat().st_mode & 0o077 == 0
    assert hub.folder.command("restore", tmp_path / "hub.tgz", code=1)["error"]["code"] == "exists"

    restored = Folder(tmp_path)
    (tmp_path / "cut.tgz").write_bytes((tmp_path / "hub.tgz").read_bytes()[:2000])
    assert restored.command("restore", tmp_path / "cut.tgz", code=1)["error"]["code"] == "invalid"
    restored.command("restore", tmp_path / "hub.tgz", *new_database())
    with restored.served() as copy:
        same = copy.caller(owner.token)
        assert id in same.tool("recall", query="marmot")
        assert "KEPT" in same.browser().get("/capabilities").text
        assert id in same.browser().get(f"/teams/{team}/audit").text
        copy.caller().ok("POST", f"/v1/invites/{invitation['code']}/accept")
        assert same.publish(team, tmp_path / "clone", {"global/a.md": "After"})[0] == 0


@pytest.mark.parametrize("kept_as", ["folder", "backup"])
def test_a_hub_of_schema_1_opens_whole(tmp_path, kept_as):
    folder = Folder(tmp_path, CARNET_SECRETS_KEY="fixture")
    if kept_as == "folder":
        with tarfile.open(FIXTURES / "hub-1-folder.tgz") as archive:
            archive.extractall(folder.root, filter="data")
    else:
        folder.command("restore", FIXTURES / "hub-1-backup.tgz", *new_database())
    with folder.served() as hub:
        owner, reader, limited = (hub.caller("carnet_" + digit * 48) for digit in "123")
        members = owner.ok("GET", "/v1/teams/platform/members")["members"]
        assert [(m["name"], m["role"]) for m in members] == [("root", "owner"), ("dev", "reader")]
        assert "short answers" in owner.tool("recall", query="answers")
        assert "squashed" in reader.tool("recall", query="commits")
        assert "a reader" in reader.tool("remember", text="No.", vault="platform")
        assert [v["name"] for v in limited.ok("GET", "/v1/me")["vaults"]] == ["platform"]
        assert owner.ok("GET", "/v1/packets/the-first-packet") == packet("the-first-packet")
        assert {token["made_by"] for token in owner.ok("GET", "/v1/tokens")["tokens"]} == {None}
        browser = owner.browser()
        assert 'badge ready"' in browser.get("/capabilities").text
        assert "set secret" in browser.get("/teams/platform/audit").text
        # Setting one tries the passphrase on those that are there.
        assert browser.post("/secrets", name="B", value="c", vault="platform").status_code == 303


def test_a_lost_token_is_replaced_and_a_user_removed(hub, owner, team):
    member = owner.invite(team, name="leaver")
    member.remember("The civet is mine alone.")
    assert hub.caller(hub.folder.command("token", member.name)["token"]).browser().cookie
    assert (
        "only owner"
        in hub.folder.command("remove-user", owner.name, "--yes", code=1)["error"]["message"]
    )
    hub.folder.command("remove-user", member.name, "--yes")
    assert member.ask("GET", "/v1/me").status_code == 401
    assert owner.invite(team, name="leaver").name != member.name
    deadline = time.monotonic() + 60
    while b"civet" in all_bytes(hub.folder.root) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert b"civet" not in all_bytes(hub.folder.root)


def test_the_migrations_make_the_tables_and_a_newer_database_is_left_alone(tmp_path):
    folder = Folder(tmp_path)
    assert folder.command("serve", code=1)["error"]["code"] == "no_hub"
    folder.init()
    with database_of(folder) as database, database.writing() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    assert folder.command("serve", code=1)["error"]["code"] == "newer_format"
