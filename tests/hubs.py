"""A real `carnet hub serve`, and people who use it. `HUB_TEST_POSTGRES` puts it on PostgreSQL."""

import base64
import hashlib
import json
import os
import re
import secrets
import subprocess
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from carnet.hub.accounts.database import Database
from carnet.hub.settings import HubSettings
from helpers import CARNET, git, write

POSTGRES = os.environ.get("HUB_TEST_POSTGRES")
# One for all, because making a client takes longer than most requests.
_HTTP = httpx2.Client(timeout=120, trust_env=False)


def new_database():
    """The options for an empty database of the kind that is being tested."""
    if not POSTGRES:
        return []
    import psycopg

    name = f"hub_{secrets.token_hex(6)}"
    with psycopg.connect(f"{POSTGRES}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return ["--database", f"{POSTGRES}/{name}"]


def packet(id, goal="Make the export resumable", **more):
    required = {"ltm_version": "0.2", "id": id, "created_at": "2026-11-03T10:00:00Z"}
    return required | {"goal": goal, "next_step": "Add the checkpoint column"} | more


class Folder:
    def __init__(self, root, **env):
        self.root = Path(root) / "hub"
        self.log = Path(root) / "hub.log"
        own = {name: value for name, value in os.environ.items() if not name.startswith("CARNET_")}
        self.env = own | {"HOME": str(root), "CARNET_HUB": str(self.root)} | env
        self.env.setdefault("CARNET_EMBEDDING_MODEL", "none")
        self.env.setdefault("CARNET_SECRETS_KEY", "a passphrase for tests")

    def init(self, settings=""):
        write(self.root / "config.toml", f"[hub]\n{settings}\n")
        self.first_token = self.command("init", "--owner", "Root", *new_database())["token"]
        return self

    def command(self, *arguments, code=0):
        command = [*CARNET, "hub", *map(str, arguments), "--json"]
        done = subprocess.run(command, capture_output=True, env=self.env, timeout=120)
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def database(self):
        """A transaction in the hub's own database."""
        url = HubSettings.read(self.root).database
        with closing(Database(url)) as database, database.writing() as connection:
            yield connection

    @contextmanager
    def served(self):
        command = [*CARNET, "hub", "serve", "--port", "0", "--json"]
        with (
            self.log.open("ab") as log,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=self.env) as process,
        ):
            try:
                said = process.stdout.readline()
                assert b'"url"' in said, said + self.log.read_bytes()
                yield Running(self, json.loads(said)["url"], process)
            finally:
                process.terminate()
            assert process.wait(30) in (0, -9)


@dataclass
class Running:
    folder: Folder
    url: str
    process: subprocess.Popen

    @property
    def first(self):
        return self.caller(self.folder.first_token)

    def caller(self, token=None, name=""):
        return Person(self.url, token, name)

    def stranger(self, name="dev"):
        """A new user who is in no team."""
        lobby = self.first.new_team()
        person = self.first.invite(lobby, name=name)
        # Nobody may own many.
        self.first.ok("DELETE", f"/v1/teams/{lobby}")
        return person


@dataclass
class Person:
    url: str
    token: str | None
    name: str = ""

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def ask(self, method, path, body=None, headers=None, **options):
        headers = self.headers | {"Cookie": ""} | (headers or {})
        return _HTTP.request(method, self.url + path, json=body, headers=headers, **options)

    def ok(self, method, path, body=None):
        answer = self.ask(method, path, body)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def new_team(self):
        return self.ok("POST", "/v1/teams", {"name": f"t{secrets.token_hex(5)}"})["team"]["name"]

    def invitation(self, team, role="writer"):
        return self.ok("POST", f"/v1/teams/{team}/invites", {"role": role})

    def invite(self, team, role="writer", name="dev"):
        path = f"/v1/invites/{self.invitation(team, role)['code']}/accept"
        welcome = Person(self.url, None).ok("POST", path, {"display": name})
        return Person(self.url, welcome["token"], welcome["user"]["name"])

    def with_token(self, name="agent", **limits):
        made = self.ok("POST", "/v1/tokens", {"name": name, **limits})
        return Person(self.url, made["token"], self.name)

    def machine(self, name="laptop"):
        return self.with_token(name, invoke=True, push=True)

    def revoke(self, name):
        for token in self.ok("GET", "/v1/tokens")["tokens"]:
            if token["name"] == name:
                self.ok("DELETE", f"/v1/tokens/{token['id']}")

    def post_tool(self, tool, **arguments):
        """As one plain request, which is many times quicker than connecting a client."""
        call = {"name": tool, "arguments": arguments}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        return self.ask("POST", "/mcp", body, {"Accept": "application/json, text/event-stream"})

    def tool(self, tool, **arguments):
        answer = self.post_tool(tool, **arguments)
        assert answer.status_code == 200, answer.text
        return answer.json()["result"]["content"][0]["text"]

    def remember(self, text, **arguments):
        said = self.tool("remember", text=text, **arguments)
        assert not said.startswith("Error"), said
        return re.search(r"\[(\w{12})\]", said)[1]

    @asynccontextmanager
    async def mcp(self, auth=None, **options):
        async with (
            httpx2.AsyncClient(headers=self.headers, auth=auth, timeout=60) as http,
            Client(
                streamable_http_client(f"{self.url}/mcp", http_client=http), **options
            ) as client,
        ):
            yield client

    def remote(self, vault):
        credentials = f"x:{self.token}@" if self.token else ""
        return f"{self.url.replace('://', f'://{credentials}')}/git/{vault}.git"

    def git(self, folder, *arguments):
        """Git's exit code, and all that it said."""
        env = {"PATH": os.environ["PATH"], "GIT_TERMINAL_PROMPT": "0"}
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, env=env)
        return done.returncode, (done.stdout + done.stderr).decode()

    def clone(self, vault, folder):
        git(folder.parent, "clone", "-q", self.remote(vault), folder)
        return folder

    def publish(self, vault, folder, files):
        """Commit these files in a clone, and push."""
        if not folder.exists():
            self.clone(vault, folder)
        commit(folder, files)
        return self.git(folder, "push", self.remote(vault), "main")

    def browser(self):
        signed_in = self.ask("POST", "/sign-in", data={"token": self.token or ""})
        return Browser(self.url, signed_in.headers.get("set-cookie", "").partition(";")[0])


@dataclass
class Browser:
    url: str
    cookie: str

    def get(self, path):
        return _HTTP.get(self.url + path, headers={"Cookie": self.cookie})

    def post(self, path, **form):
        found = re.search(r'name="csrf" value="(\w+)"', self.get("/teams").text)
        form = {"csrf": found[1] if found else ""} | form
        return _HTTP.post(self.url + path, data=form, headers={"Cookie": self.cookie})


class Assistant:
    """An OAuth client, to which the user of this browser has just given a code."""

    def __init__(self, browser, use="invoke"):
        self.nobody, callback = Person(browser.url, None), "http://127.0.0.1:1/callback"
        client = {"redirect_uris": [callback], "token_endpoint_auth_method": "none"}
        self.id = self.nobody.ok("POST", "/register", client | {"client_name": "Helper"})[
            "client_id"
        ]
        verifier = "v" * 43
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())[:43]
        asked = {
            "client_id": self.id,
            "response_type": "code",
            "code_challenge": challenge.decode(),
        }
        consent = urlsplit(self.nobody.ask("GET", "/authorize", params=asked).headers["location"])
        back = urlsplit(browser.post(consent.path, allow="", use=use).headers["location"])
        self.proof = {"code": dict(parse_qsl(back.query))["code"], "code_verifier": verifier}

    def exchange(self):
        return self._token(grant_type="authorization_code", **self.proof)

    def renew(self, tokens):
        return self._token(grant_type="refresh_token", refresh_token=tokens["refresh_token"])

    def _token(self, **form):
        return self.nobody.ask("POST", "/token", data=form | {"client_id": self.id}).json()


def commit(folder, files):
    for path, content in files.items():
        write(folder / path, content)
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "-m", "Change")
