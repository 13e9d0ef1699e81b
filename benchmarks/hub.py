"""A large hub under load on loopback, beside the in-process backend in the same run.

Usage: python benchmarks/hub.py [--work FOLDER] [--teams N] [--members N] [--memories N]
                                [--clients N] [--seconds N] [--database URL]

The hub is filled through its own routes, and kept in the work folder, since embedding 100,000
memories takes half an hour. Needs Linux, whose /proc gives the server's peak memory.
The clients share the machine with it, so they are plain HTTP requests, which cost little.

Each team's vault has 4,000 memories and each member's own 100. The clients call without a pause, as
each member in turn. Their turns alternate with the library's, which recalls over just what one
member sees. In 800 calls, a member asks for another team's fact or a teammate's own, word for word
or by its id.
"""

import argparse
import http.client
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from statistics import median, quantiles

import corpus
from carnet import Carnet
from carnet.text.ids import derived_id

CARNET = [sys.executable, "-m", "carnet"]
SETTINGS = '[hub]\nrequests_per_minute = 1000000\n[policy]\nshared_writes = "store"\n'
PERSONAL_SHARE = 0.2
WRITE_EVERY = 20
ROUNDS = 4
NEWCOMERS = 20


class Data:
    """Which vault has which facts. A team's goes by its name, and a member's by `TEAM/NUMBER`."""

    def __init__(self, teams: int, members: int, memories: int) -> None:
        self.teams = [f"team{n}" for n in range(teams)]
        self.members = [f"{self.teams[n % teams]}/{n}" for n in range(members)]
        facts, own = iter(corpus.facts(memories)), int(memories * PERSONAL_SHARE / members)
        shared = (memories - own * members) // teams
        sizes = dict.fromkeys(self.teams, shared) | dict.fromkeys(self.members, own)
        self.facts = {vault: list(itertools.islice(facts, size)) for vault, size in sizes.items()}
        self._owners = {
            name: vault
            for vault, facts in self.facts.items()
            for fact in facts
            for name in (fact, derived_id(fact))
        }

    def write(self, vault: str, folder: Path) -> None:
        for n, fact in enumerate(self.facts[vault]):
            id, day = derived_id(fact), date(2023, 1, 1) + timedelta(days=n * 37 % 1000)
            fields = f"type: fact\nid: {id}\ngenerated: {{by: 'human:load', at: '{day}T12:00:00Z'}}"
            (path := folder / "global" / id[0] / f"{id}.md").parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_text(f"---\n{fields}\n---\n{fact}\n", encoding="utf-8")

    def count(self, answer: str, member: str) -> Counter[str]:
        """The ids and the whole facts in an answer: those that the member may see, and others."""
        names = [*re.findall(r"\[(\w{12})\]", answer), *map(str.strip, answer.splitlines())]
        vaults = filter(None, map(self._owners.get, names))
        return Counter("own" if v in (member, team_of(member)) else "foreign" for v in vaults)


def team_of(member: str) -> str:
    return member.partition("/")[0]


@dataclass
class Server:
    address: str
    pid: int

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection(self.address, timeout=300))

    def post(self, path: str, token: str | None, **body: object) -> dict:
        with self.connect() as connection:
            return post(connection, path, token, body)

    def newcomer(self, team: str, owner: str) -> str:
        code = self.post(f"/v1/teams/{team}/invites", owner)["code"]
        return self.post(f"/v1/invites/{code}/accept", None)["token"]


def post(connection: http.client.HTTPConnection, path: str, token: str | None, body: dict) -> dict:
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    connection.request("POST", path, json.dumps(body).encode(), headers)
    said = (response := connection.getresponse()).read()
    if response.status >= 300:
        raise RuntimeError(f"{path} answered {response.status}: {said!r}")
    return json.loads(said or "{}")


def tool(connection: http.client.HTTPConnection, token: str, name: str, **arguments: str) -> str:
    call = {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
    answer = post(connection, "/mcp", token, {"jsonrpc": "2.0", "id": 1} | call)
    return answer["result"]["content"][0]["text"]


@contextmanager
def running(folder: Path) -> Iterator[Server]:
    command = [*CARNET, "hub", "serve", "--port", "0", "--folder", str(folder), "--json"]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            url = json.loads(process.stdout.readline())["url"]
            yield Server(url.removeprefix("http://"), process.pid)
        finally:
            process.terminate()


def filled_hub(folder: Path, data: Data, database: str | None) -> dict[str, str]:
    """Each member's token, and under each team's name, that of its first member, who owns it."""
    if (kept := folder / "tokens.json").exists():
        return json.loads(kept.read_bytes())
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(SETTINGS, encoding="utf-8")
    init = [*CARNET, "hub", "init", "--folder", str(folder), "--json"]
    init += ["--database", database] if database else []
    first = json.loads(subprocess.run(init, capture_output=True, check=True).stdout)["token"]
    tokens: dict[str, str] = {}
    with running(folder) as server:
        server.post("/v1/teams", first, name="lobby")
        for member in data.members:
            if (team := team_of(member)) in tokens:
                tokens[member] = server.newcomer(team, tokens[team])
            else:
                tokens[member] = tokens[team] = server.newcomer("lobby", first)
                server.post("/v1/teams/lobby/leave", tokens[team])
                server.post("/v1/teams", tokens[team], name=team)
                push(server, tokens[team], team, data, team)
            push(server, tokens[member], "personal", data, member)
    kept.write_text(json.dumps(tokens), encoding="utf-8")
    return tokens


def push(server: Server, token: str, remote: str, data: Data, vault: str) -> None:
    with tempfile.TemporaryDirectory() as clone:
        git = ["git", "-C", clone, "-c", "user.name=Load", "-c", "user.email=load@example.com"]
        isolated = {"PATH": os.environ["PATH"]}
        url = f"http://x:{token}@{server.address}/git/{remote}.git"
        subprocess.run([*git, "clone", "-q", url, "."], check=True, env=isolated)
        data.write(vault, Path(clone))
        for step in (["add", "."], ["commit", "-qm", "Fill"], ["push", "-q"]):
            subprocess.run([*git, *step], check=True, env=isolated)


def members_home(home: Path, data: Data) -> Carnet:
    """An ordinary home with what one member sees, which is quicker than one with everything."""
    member = data.members[0]
    if is_new := not (home / "built").exists():
        data.write(member, home / "vault")
        data.write(team_of(member), home / "vaults" / "team")
        (home / "config.toml").write_text('[vaults.team]\nkind = "team"\n', encoding="utf-8")
    memory = Carnet(home=home, cwd=home.parent)
    if is_new:
        memory.reindex()
        (home / "built").touch()
    return memory


def wait_until_quiet(server: Server, tokens: dict[str, str], data: Data) -> None:
    """Until every vault is embedded, and the hub has nothing left to do in the background."""
    for member in data.members:
        while True:
            with server.connect() as connection:
                if "Incomplete" not in tool(connection, tokens[member], "recall", query="a port"):
                    break
            time.sleep(2)

    def ticks() -> int:
        fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15]))

    before = 0
    while (now := ticks()) > before + 10:
        before = now
        time.sleep(3)


class Load:
    """Clients that ask without a pause, each request as the next of all the members."""

    def __init__(self, server: Server, tokens: dict[str, str], data: Data, writes: bool) -> None:
        self._server, self._tokens, self._data, self._writes = server, tokens, data, writes
        self._turns, self._questions = itertools.count(), corpus.questions(5000, seed=3)
        self._news = corpus.facts(2000, seed=time.time_ns())
        self.times: dict[str, list[float]] = {"recall": [], "remember": []}
        self.answers: list[tuple[str, str]] = []
        self.seconds = 0.0

    def run(self, clients: int, seconds: float) -> None:
        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(self._client, [start + seconds] * clients))
        self.seconds += time.perf_counter() - start

    def _client(self, end: float) -> None:
        with self._server.connect() as connection:
            while (start := time.perf_counter()) < end:
                turn, members = next(self._turns), self._data.members
                member = members[turn % len(members)]
                name, given = "recall", {"query": self._questions[turn % len(self._questions)]}
                if self._writes and random.Random(turn).randrange(WRITE_EVERY) == 0:
                    vault = team_of(member) if turn % 2 else "personal"
                    name, given = "remember", {"text": self._news.pop(), "vault": vault}
                self.answers.append((tool(connection, self._tokens[member], name, **given), member))
                self.times[name].append((time.perf_counter() - start) * 1000)

    def report(self, library: float) -> None:
        for name, ms in self.times.items():
            if ms[1:]:
                spread = f"median {median(ms):.0f} ms, p95 {quantiles(ms, n=20)[-1]:.0f} ms"
                print(f"  {len(ms):,} of {name}, {len(ms) / self.seconds:.1f} a second: {spread}")
        bad = Counter(
            answer[-100:]
            for answer, _ in self.answers
            if answer.startswith("Error") or "keywords only" in answer.lower()
        )
        print(f"  errors: {bad.total()} {dict(bad) or ''}")
        print(f"  against in-process: {len(self.times['recall']) / self.seconds / library:.2f}")


def milliseconds(work: Callable[..., object], *arguments: object, **named: object) -> float:
    start = time.perf_counter()
    work(*arguments, **named)
    return (time.perf_counter() - start) * 1000


def first_recalls(server: Server, tokens: dict[str, str], data: Data) -> None:
    """Each newcomer asks as soon as they have joined, and then asks the same again."""
    first, warm = [], []
    for team, query in zip(itertools.cycle(data.teams), corpus.questions(NEWCOMERS, seed=5)):
        token = server.newcomer(team, tokens[team])
        with server.connect() as connection:
            for times in (first, warm, warm, warm):
                times.append(milliseconds(tool, connection, token, "recall", query=query))
    print(
        f"A new member's first recall: {median(first):.1f} ms, against {median(warm):.1f} ms warm:"
        f" {median(first) / median(warm):.2f}"
    )


def prying(server: Server, tokens: dict[str, str], data: Data) -> Iterator[tuple[str, str]]:
    """Each member asks for another team's fact and a teammate's own, word for word and by id."""
    with server.connect() as connection:
        for n, member in enumerate(data.members):
            other_team = data.teams[(n + 1) % len(data.teams)]
            teammate = data.members[(n + len(data.teams)) % len(data.members)]
            for fact in (random.Random(n).choice(data.facts[v]) for v in (other_team, teammate)):
                yield tool(connection, tokens[member], "recall", query=fact), member
                yield tool(connection, tokens[member], "browse", id=derived_id(fact)), member


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, default=corpus.DEFAULT_WORK)
    parser.add_argument("--teams", type=int, default=20)
    parser.add_argument("--members", type=int, default=200)
    parser.add_argument("--memories", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=60, help="for each load")
    parser.add_argument("--database", help="an empty PostgreSQL database, instead of SQLite")
    given = parser.parse_args()
    sizes = given.teams, given.members, given.memories
    name = "-".join(map(str, ["postgres" if given.database else "hub", *sizes]))
    work, data = given.work.resolve() / name, Data(*sizes)
    tokens = filled_hub(work / "hub", data, given.database)
    with members_home(work / "home", data) as memory, running(work / "hub") as server:
        wait_until_quiet(server, tokens, data)
        questions, alone = itertools.cycle(corpus.questions(5000, seed=3)), []
        memory.recall("warm up")
        loads = {"Recalls only": Load(server, tokens, data, writes=False)}
        loads[f"One call in {WRITE_EVERY} a write"] = Load(server, tokens, data, writes=True)
        # In turns, so that whatever else the machine does falls on all alike.
        for _ in range(ROUNDS):
            end = time.perf_counter() + given.seconds / ROUNDS / 2
            while time.perf_counter() < end:
                alone.append(milliseconds(memory.recall, next(questions)))
            for load in loads.values():
                load.run(given.clients, given.seconds / ROUNDS)
        library = 1000 * len(alone) / sum(alone)
        print(f"In-process, over what one member sees: {library:.1f} recalls a second")
        for label, load in loads.items():
            print(f"{label}, from {given.clients} clients:")
            load.report(library)
        first_recalls(server, tokens, data)
        answers = [*prying(server, tokens, data), *(a for o in loads.values() for a in o.answers)]
        seen = sum(itertools.starmap(data.count, answers), Counter())
        print(
            f"Ids and texts in {len(answers):,} answers: {seen['own']:,} of the asker's vaults,"
            f" {seen['foreign']} of others"
        )
        [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
        print(f"The hub's peak memory: {int(kibibytes) * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
