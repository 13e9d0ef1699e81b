"""Invented developer facts, and homes filled with them through the real JSONL import.

Usage: python benchmarks/corpus.py --work FOLDER [SIZE...]

Each home is `FOLDER/SIZE`, and is reused once it is built. The facts are seeded, so a smaller home
holds the first facts of a larger one.
"""

import argparse
import itertools
import json
import random
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

from carnet import Carnet
from carnet.store.index.embedder import load_embedder
from carnet.store.index.models import DEFAULT_MODEL

DEFAULT_WORK = Path(tempfile.gettempdir(), "carnet-benchmarks")

_WORDS = {
    "noun": """user order request token invoice session job event file account payment report
        message record queue schema index image build release branch webhook tenant customer
        product cart refund coupon shipment address profile comment thread upload export snapshot
        replica shard cursor certificate policy role permission quota ledger receipt subscription
        trial discount catalog warehouse parcel route driver vehicle booking ticket seat calendar
        reminder digest template locale translation currency tax audit metric trace alert dashboard
        widget layout theme font icon banner survey rating playlist episode caption transcript
        thumbnail device sensor firmware reading forecast patient claim contract signature lease
        bucket volume cluster gateway tunnel manifest artifact fixture migration checkpoint label
        dataset feature experiment cohort campaign referral badge wallet payout dispute vendor""",
    "part": """service worker API client handler cache pipeline table module scheduler importer
        parser gateway dashboard library consumer proxy validator exporter daemon adapter resolver
        indexer renderer middleware controller plugin crawler""",
    "verb": """update create read delete load send validate parse retry sync fetch render merge
        publish archive encrypt compress rotate resolve schedule cancel approve reconcile migrate
        index sign throttle sample replay restore redact normalise batch stream paginate audit
        prefetch evict serialise deduplicate backfill partition verify expire rank tag""",
    "adjective": """new old failed large empty pending stale internal public expired duplicate
        nested partial unsigned archived legacy shared remote nightly anonymous malformed orphaned
        encrypted regional concurrent oversized inactive temporary delayed unverified""",
    "tool": """PostgreSQL Redis Docker pytest React Kubernetes Terraform TypeScript nginx SQLite
        Kafka Django FastAPI Celery Vite Playwright GraphQL gRPC Prometheus Grafana Sentry RabbitMQ
        Elasticsearch ClickHouse Airflow dbt Helm Ansible Bazel Gradle CMake C++ Rust Go Kotlin
        Swift Svelte Tailwind ESLint Ruff Alembic Prisma Envoy Vault Keycloak MinIO Spark DuckDB
        OpenTelemetry Storybook Cypress Jenkins Pulumi NATS Temporal Memcached Cassandra""",
    "place": "production staging CI development preview sandbox canary Windows macOS ARM Safari",
    "unit": "seconds minutes milliseconds hours days",
    "day": "Monday Friday Tuesday Thursday Wednesday Sunday Saturday",
    "team": "platform backend frontend data security mobile support finance design growth search",
    "extension": "py ts go sql yaml tsx rs toml sh java",
}
_SYLLABLES = """ka lo mi ra ven tor sul bri dan el fo gar hin is jo kel lum nor os pel qui ros
    sa tam ul vi wen yar zo an ber cor del mar tis"""

_TROUBLES = [
    "times out",
    "runs out of memory",
    "deadlocks",
    "returns HTTP {status}",
    "drops {adjective} {noun}s silently",
    "raises {Noun}{Verb}Error",
    "leaks file handles",
    "writes the same {noun} twice",
    "hangs on shutdown",
    "loses the time zone",
]
_REASONS = [
    "the {team} team needs to {verb} {noun}s by hand",
    "{tool} {version} {trouble} under load",
    "it cut the cost by {percent}%",
    "{name} cannot {verb} more than {number} {noun}s at once",
    "auditors ask for every {adjective} {noun}",
    "nobody here knows {tool} well enough to run it",
    "the contract with {name} forbids it",
    "{function} assumes that each {noun} has one {noun}",
]
_FACTS = [
    "The {name} {part} listens on port {port} in {place}.",
    "We chose {tool} over {tool} for the {noun} {part} because {reason}.",
    "Always call {function} before you {verb} the {noun}; otherwise the {part} {trouble}.",
    "Never {verb} {adjective} {noun}s from {path}, since {reason}.",
    "{person} owns the {name} {noun} {part} and reviews changes to {path}.",
    "{person} prefers {tool} for anything that has to {verb} {noun}s.",
    "To {verb} {noun}s in {place}, run `make {verb}-{noun}`, then restart the {name} {part}.",
    "{setting} defaults to {number}, but {place} sets it to {number}.",
    "Tried to {verb} {noun}s with {tool}: it {trouble} past {number} rows. Went back to {tool}.",
    "{name} is our name for the {part} that has to {verb} {adjective} {noun}s.",
    "{Adjective} {noun}s are kept for {number} {unit}, then {class} removes them.",
    "Pin {tool} to {version} in {name}. Later versions break {function}.",
    "If the {noun} {part} {trouble}, check {setting} first and then ask {person}.",
    "The {noun}_{noun}s table is partitioned by {noun}_id, and holds about {number} million rows.",
    "Every {day} at {time} UTC a job starts to {verb} the {noun}s of {name}.",
    "test_{verb}_{adjective}_{noun} is flaky on {place} because {reason}.",
    "POST /v{digit}/{noun}s/{verb} is limited to {number} calls per {noun}.",
    "Incident {number}: {name} was down for {number} {unit} after a {tool} upgrade. The {part} "
    "{trouble} when it meets {adjective} {noun}s. {person} fixed it in {path} by making {class} "
    "{verb} them first, and added an alert on {noun}_{verb}_total.",
    "Use {class} rather than {function} in new code.",
    "Ask the {team} team before changing how {name} treats {noun}s, as {reason}.",
]
_QUESTIONS = [
    "Which port does the {name} {part} use?",
    "Why did we pick {tool} for {noun}s?",
    "How do I {verb} {adjective} {noun}s in {place}?",
    "Who should I talk to about the {noun} {part}?",
    "What is {name}?",
    "{function}",
    "{setting}",
    "The {noun} {part} {trouble}, have we seen that before?",
    "How long do we keep {noun}s?",
    "Is there anything I should know before I change {path} to {verb} {noun}s with {tool}?",
]


class Writer:
    """Fills sentence shapes with words whose frequencies follow Zipf's law, as real ones do."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        words = {kind: listed.split() for kind, listed in _WORDS.items()}
        # Coined names give the long tail of rare words, and are the same whatever the seed.
        names = ["".join(p).title() for p in itertools.product(_SYLLABLES.split(), repeat=3)]
        random.Random(0).shuffle(names)
        words |= {"name": names[:20_000], "first": names[-300:], "last": names[-2000:-300]}
        self._words = {
            kind: (listed, list(itertools.accumulate(1 / (n + 3) for n in range(len(listed)))))
            for kind, listed in words.items()
        }
        self._shapes = {
            "trouble": _TROUBLES,
            "reason": _REASONS,
            "person": ["{first} {last}", "{first}"],
            "function": ["{verb}_{noun}()", "{verb}_{adjective}_{noun}s()", "{verb}{Noun}{Noun}()"],
            "class": ["{Noun}{Part}", "{Adjective}{Noun}{Part}"],
            "setting": ["{NOUN}_{VERB}_LIMIT", "{NAME}_MAX_{NOUN}S", "{noun}.{part}.timeout"],
            "path": ["src/{noun}s/{verb}.{extension}", "apps/{name}/{noun}_{part}.{extension}"],
            "version": ["{digit}.{percent}", "{digit}.{digit}.{percent}"],
            "time": ["0{digit}:00", "1{digit}:30"],
            "status": ["500", "502", "429", "403", "409"],
        }
        self._ranges = {"digit": (1, 9), "percent": (5, 60), "port": (3000, 9999)}

    def fill(self, shapes: list[str]) -> str:
        return re.sub(r"\{(\w+)\}", lambda slot: self._slot(slot[1]), self._random.choice(shapes))

    def _slot(self, slot: str) -> str:
        if slot in self._shapes:
            return self.fill(self._shapes[slot])
        if slot in self._ranges:
            return str(self._random.randint(*self._ranges[slot]))
        if slot == "number":
            return str(int(2 ** self._random.uniform(1, 12)))
        words, weights = self._words[slot.lower()]
        word = self._random.choices(words, cum_weights=weights)[0]
        return word.upper() if slot.isupper() else word.title() if slot.istitle() else word


def facts(count: int, seed: int = 1) -> list[str]:
    """So many different facts."""
    writer, found = Writer(seed), {}
    while len(found) < count:
        fact = writer.fill(_FACTS)
        found.setdefault(fact.lower(), fact)
    return list(found.values())


def questions(count: int, seed: int = 2) -> list[str]:
    writer = Writer(seed)
    return [writer.fill(_QUESTIONS) for _ in range(count)]


def built_home(work: Path, size: int) -> Path:
    """A home of this many global memories. Copy it before writing to it."""
    home, finished = work / str(size), work / f"{size}.built"
    if finished.exists() and home.is_dir():
        return home
    shutil.rmtree(home, ignore_errors=True)
    work.mkdir(parents=True, exist_ok=True)
    lines = work / f"{size}.jsonl"
    lines.write_text("".join(_lines(size)), encoding="utf-8")
    marks = {"start": time.perf_counter()}

    def mark(stage: str, *_: int) -> None:
        marks[stage] = time.perf_counter()

    with Carnet(home=home, cwd=work) as memory:
        created = memory.import_path(lines, scope="global", progress=mark).created
        mark("Embedding")
    mark("Committing")
    stages = [f"{b.lower()} {marks[b] - marks[a]:.1f} s" for a, b in itertools.pairwise(marks)]
    rate = created / (marks["Committing"] - marks["start"])
    summary = f"Imported {created:,} at {rate:.0f} a second: {', '.join(stages)}"
    finished.write_text(summary + "\n", encoding="utf-8")
    print(summary, flush=True)
    return home


def embedding_rate(work: Path) -> float:
    """Facts a second for the embedder alone."""
    embedder = load_embedder(DEFAULT_MODEL, work / "model", download=True)
    texts = facts(1000)
    start = time.perf_counter()
    embedder.embed(texts)
    return len(texts) / (time.perf_counter() - start)


def _lines(size: int) -> Iterator[str]:
    for number, text in enumerate(facts(size)):
        day = date(2023, 1, 1) + timedelta(days=number * 37 % 1000)
        yield json.dumps({"text": text, "date": day.isoformat()}) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", nargs="*", type=int, default=[500, 50_000])
    parser.add_argument("--work", type=Path, default=DEFAULT_WORK, help="where homes are kept")
    arguments = parser.parse_args()
    print(f"The embedder alone: {embedding_rate(arguments.work):.0f} a second", flush=True)
    for size in arguments.sizes:
        print(built_home(arguments.work.resolve(), size), flush=True)


if __name__ == "__main__":
    main()
