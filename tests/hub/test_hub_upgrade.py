"""A hub that Carnet made with database 4, before it recorded which credential made which."""

import json
import re
import sqlite3
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, insert, select

from carnet.hub.accounts import identities
from carnet.hub.accounts.database import Database
from carnet.hub.hub import Hub
from carnet.hub.provider import Identity
from carnet.hub.settings import configure
from helpers import made_up_key, write
from hubs import Browser, Folder, new_database, packet

pytestmark = pytest.mark.slow

FIXTURE = Path(__file__).parents[1] / "fixtures/hub-4-folder.tgz"
TIMES = {
    "users": ["created"],
    "identities": ["signed_on"],
    "members": ["joined"],
    "tokens": ["created", "expires"],
    "clients": ["created"],
    "invitations": ["expires"],
    "publications": ["published"],
    "events": ["at"],
}


@pytest.fixture
def folder(tmp_path):
    """As if it had been in use a minute ago, so that nothing in it has expired."""
    folder = Folder(tmp_path)
    with tarfile.open(FIXTURE) as archive:
        archive.extractall(folder.root, filter="data")
    with closing(sqlite3.connect(folder.root / "hub.sqlite")) as database, database:
        [(last,)] = database.execute("SELECT max(at) FROM events")
        shift = round(time.time() - 60 - last)
        for table, columns in TIMES.items():
            for column in columns:
                database.execute(f"UPDATE {table} SET {column} = {column} + ?", [shift])
    folder.secrets = json.loads((folder.root / "made-up-secrets.json").read_text())
    for url in new_database()[1:]:
        copy_at_revision_4(f"sqlite:///{folder.root / 'hub.sqlite'}", url)
        configure(folder.root, database=url)
    return folder


def copy_at_revision_4(source_url, target_url):
    """So that the migration also meets these rows on PostgreSQL."""
    config, tables = Config(), MetaData()
    config.set_main_option("script_location", "carnet.hub.accounts:migrations")
    with (
        closing(Database(source_url)) as source,
        closing(Database(target_url)) as target,
        source.reading() as reading,
        target.writing() as writing,
    ):
        config.attributes["connection"] = writing
        command.upgrade(config, "4")
        tables.reflect(reading, only=lambda name, _: name not in ("alembic_version", "erasures"))
        for table in tables.sorted_tables:
            columns = [column for column in table.c if column.name != "n"]
            for row in reading.execute(select(*columns)).mappings().all():
                writing.execute(insert(table).values(dict(row)))


def working(hub, secrets):
    names = ("account", "spare", "laptop", "agent", "unused", "oauth", "kim", "dev", "desktop")
    answers = {name: hub.caller(secrets[name]).post_tool("list_capabilities") for name in names}
    answers["public"] = hub.caller().ask("GET", secrets["public"])
    return {name for name, answer in answers.items() if answer.is_success}


def test_it_opens_whole_and_only_browsers_sign_in_again(folder, tmp_path):
    secrets = folder.secrets
    folder.command("backup", tmp_path / "hub.tgz")
    (tmp_path / "again").mkdir()
    restored = Folder(tmp_path / "again")
    restored.command("restore", tmp_path / "hub.tgz", *new_database())
    with restored.served() as hub:
        root = hub.caller(secrets["account"])
        assert len(working(hub, secrets)) == 10
        assert "Tuesdays" in hub.caller(secrets["dev"]).tool("recall", query="deploys")
        assert "short answers" in root.tool("recall", query="answers")
        assert root.ok("GET", "/v1/packets/the-public-packet") == packet("the-public-packet")
        hub.caller().ok("POST", f"/v1/invites/{secrets['invitation']}/accept")
        cookie = f"carnet-{hub.url.rpartition(':')[2]}={secrets['session']}"
        assert Browser(hub.url, cookie).get("/").status_code == 401

        # Only a token that was seen at work, and never with git, is taken for an agent's.
        pushes = {t["name"]: t["push"] for t in root.ok("GET", "/v1/tokens")["tokens"]}
        assert [name for name, push in pushes.items() if not push] == ["agent", "Helper"]
        assert len(pushes) == 6

        # Nobody is known to have written what was there, so only an owner can purge it.
        dev, clone = hub.caller(secrets["desktop"]), tmp_path / "clone"
        assert dev.publish("shop", clone, {"global/new.md": "Retros are on Fridays."})[0] == 0
        id = re.search(r"\[(\w{12})\]", dev.tool("recall", query="deploys"))[1]
        assert "only an owner" in dev.publish("shop", clone, {f"_purged/{id}": ""})[1]

        form = {"grant_type": "refresh_token", "refresh_token": secrets["refresh"]}
        form["client_id"] = secrets["client"]
        renewed = hub.caller(hub.caller().ask("POST", "/token", data=form).json()["access_token"])
        assert renewed.post_tool("list_capabilities").is_success
        assert hub.caller().ask("POST", "/token", data=form).status_code == 400
        assert renewed.post_tool("list_capabilities").status_code == 401


def test_tokens_from_database_5_keep_their_dates_and_name_no_maker(folder):
    config = Config()
    config.set_main_option("script_location", "carnet.hub.accounts:migrations")
    with folder.database() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "5")
    with folder.served() as hub:
        assert len(working(hub, folder.secrets)) == 10
        root = hub.caller(folder.secrets["account"])
        root.machine()
        *old, new = root.ok("GET", "/v1/tokens")["tokens"]
        assert {token["made_by"] for token in old} == {None}
        assert all(token["created_at"] < new["created_at"] for token in old)
        assert new["made_by"] == "the API, with the token “account”"
        page = root.browser().get("/tokens").text
        assert (page.count("Made <time"), page.count("</time> by ")) == (len(old) + 1, 1)


def test_the_hook_that_it_left_in_its_cache_is_replaced_and_pushes_are_checked(folder, tmp_path):
    script = f"#!/bin/sh\nexec {sys.executable} -P -m carnet.hub.push_check\n"
    hook = write(folder.root / "cache/1/hooks/pre-receive", script)
    with folder.served() as hub:
        dev, clone = hub.caller(folder.secrets["desktop"]), tmp_path / "clone"
        assert hook.read_text() != script
        assert dev.publish("shop", clone, {"global/new.md": "Retros are on Fridays."})[0] == 0
        leak = {"global/key.md": f"It is {made_up_key()}"}
        assert "holds what looks like an AWS" in dev.publish("shop", clone, leak)[1]


def test_any_old_account_token_is_taken_to_have_made_all_that_is_as_old(folder):
    secrets = folder.secrets
    with folder.served() as hub:
        root = hub.caller(secrets["account"])
        new = root.machine("new")
        root.with_token("brief", account=True)
        root.revoke("brief")
        assert len(working(hub, secrets)) == 10

        root.revoke("spare")
        assert working(hub, secrets) == {"account", "kim", "dev", "desktop"}
        assert hub.caller().ask("POST", f"/v1/invites/{secrets['invitation']}/accept").is_error
        assert [vault["name"] for vault in new.ok("GET", "/v1/me")["vaults"]] == [
            "personal",
            "shop",
        ]
    emails = {user["name"]: user["email"] for user in folder.command("users")["users"]}
    assert emails == {"root": None, "kim": "kim@acme.example", "dev": None}


def test_a_member_who_was_promoted_is_tied_to_their_group_again(folder):
    folder.command("token", "kim")
    with folder.database() as connection:
        [issuer] = set(connection.exec_driver_sql("SELECT issuer FROM identities").scalars())
    kim = Identity(issuer, "kim", "kim@acme.example", "Kim", frozenset())
    with Hub(folder.root) as hub:
        stayed = identities.admit(hub, kim, {"platform": "reader"}, None)
        assert (stayed.user.name, stayed.vaults["platform"].role) == ("kim", "writer")
        assert list(identities.admit(hub, kim, {}, None).vaults) == ["personal"]
