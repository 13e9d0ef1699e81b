"""How `peers.py` installs, fills and drives each system. Its docstring has the method."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple

import anyio
import onnx
from anyio.streams.buffered import BufferedByteReceiveStream
from huggingface_hub import constants, snapshot_download
from mcp import ClientSession, StdioServerParameters, stdio_client
from onnx import TensorProto, helper

import speed
from carnet.store.index.model_files import hub_folder
from carnet.store.index.models import DEFAULT_MODEL
from carnet.text.terms import STOP_WORDS

WORKER = str(Path(__file__).resolve().with_name("peer_worker.py"))
FASTEMBED = "fastembed==0.10.0"
PID = "cache/server.pid"
# Each of these commands replaces the last, so the noted process is the system's own.
OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-ec"]
OFFLINE += [f'ip link set lo up; mkdir -p cache; echo $$ > {PID}; exec "$@"', "sh"]


class Found(NamedTuple):
    text: str
    is_doubted: bool = False


def taking_padding(file: Path) -> bytes:
    """Carnet's own graph of a model, for fastembed's padded batches and mean pooling."""
    graph = (model := onnx.load(file)).graph
    mask = helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["texts", "tokens"])
    graph.input.append(mask)
    graph.node.insert(0, helper.make_node("Cast", [mask.name], ["mask"], to=TensorProto.INT32))
    for node in graph.node:
        if node.op_type == "MultiHeadAttention":
            node.input[3:5] = ["", "mask"]
    # Every token gets the first one's vector, which mean pooling then leaves as it is.
    pooled, graph.output[0].name = graph.output[0].name, "states"
    graph.node.append(helper.make_node("Constant", [], ["last"], value_ints=[2]))
    graph.node.append(helper.make_node("Unsqueeze", ["mask", "last"], ["column"]))
    graph.node.append(helper.make_node("Shape", ["column"], ["shape"]))
    graph.node.append(helper.make_node("Expand", [pooled, "shape"], ["states"]))
    return model.SerializeToString()


def fetch_models(work: Path) -> None:
    """Give the peers Carnet's default model, while there is a network.

    fastembed runs only models that it knows, so this one goes in the folder of another as wide.
    """
    converted = hub_folder(DEFAULT_MODEL, work / "model/peers.json", download=True)
    published = Path(snapshot_download(DEFAULT_MODEL, allow_patterns=["*.json"]))
    for cache in (work / "fastembed", work / "fastembed-hybrid"):
        (folder := cache / "fast-all-MiniLM-L6-v2").mkdir(parents=True, exist_ok=True)
        for file in published.glob("*.json"):
            shutil.copy(file, folder)
        (folder / "model.onnx").write_bytes(taking_padding(converted / "model.onnx"))
    # Its BM25 "model" is nothing but lists of stop words.
    (bm25 := work / "fastembed-hybrid/bm25").mkdir(exist_ok=True)
    (bm25 / "english.txt").write_text("\n".join(sorted(STOP_WORDS)), encoding="utf-8")


class System:
    """One store, in a folder that is also its scratch `HOME`."""

    name: ClassVar[str]
    packages: ClassVar[tuple[str, ...]] = ()
    """What a peer needs installed. Carnet runs where this script does."""
    settings: ClassVar[dict[str, str]] = {}
    import_growth = 1
    """The power of the size by which its import slows, to tell one that is not worth starting."""

    def __init__(self, work: Path, label: str) -> None:
        self.work, self.folder = work, work / "run" / f"{type(self).__name__}-{label}"
        self.texts: list[str] = []

    @classmethod
    def programs(cls, work: Path) -> Path:
        return work / "envs" / cls.packages[0].partition("=")[0] / "bin"

    @classmethod
    def install(cls, work: Path, python: str) -> None:
        programs = cls.programs(work)
        stamp, wanted = programs.parent / "installed", " ".join(cls.packages)
        if not stamp.exists() or stamp.read_text(encoding="utf-8") != wanted:
            if not shutil.which(python):
                raise SystemExit(f"There is no {python}. Name a Python 3.12 with --python.")
            subprocess.run([python, "-m", "venv", "--clear", programs.parent], check=True)
            subprocess.run([programs / "pip", "install", "--quiet", *cls.packages], check=True)
            stamp.write_text(wanted, encoding="utf-8")

    def environment(self) -> dict[str, str]:
        return self.settings | {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "FASTEMBED_CACHE_PATH": str(self.work / "fastembed"),
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "ORT_DISABLE_TELEMETRY": "1",
        }

    def worker(self, library: str, mode: str) -> list[str]:
        python = self.programs(self.work) / "python" if self.packages else sys.executable
        return [str(python), "-P", WORKER, library, mode]

    def prepare(self, texts: list[str]) -> None:
        """Empty the folder, and put the texts where `importer` will find them."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.texts = list(texts)
        lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
        (self.folder / "facts.jsonl").write_text(lines, encoding="utf-8")

    def importer(self) -> list[str]:
        raise NotImplementedError

    def load(self, seconds: float) -> str:
        done = subprocess.run(
            OFFLINE + self.importer(),
            env=self.environment(),
            cwd=self.folder,
            timeout=seconds,
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode:
            raise SystemExit(f"The import into {self.name} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    @property
    def pid(self) -> int:
        return int((self.folder / PID).read_text())

    def cpu_ticks(self) -> int:
        stat = Path(f"/proc/{self.pid}/stat").read_text()
        return sum(map(int, stat.rpartition(")")[2].split()[11:15]))

    async def save(self, text: str) -> float:
        """Milliseconds."""
        raise NotImplementedError

    async def recall(self, question: str) -> tuple[float, str]:
        """Milliseconds, and the reply as an agent gets it by default."""
        raise NotImplementedError

    async def ranked(self, question: str) -> list[Found]:
        raise NotImplementedError


class Library(System):
    library: ClassVar[str]

    def importer(self) -> list[str]:
        return self.worker(self.library, "import")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        command = OFFLINE + self.worker(self.library, "serve")
        with (self.folder / "stderr.log").open("w") as log:
            async with await anyio.open_process(
                command, env=self.environment(), cwd=self.folder, stderr=log
            ) as process:
                self._requests = process.stdin
                self._replies = BufferedByteReceiveStream(process.stdout)
                yield
                await process.stdin.aclose()
                await process.wait()

    async def _call(self, method: str, text: str) -> tuple[float, list[Found]]:
        await self._requests.send(json.dumps([method, text]).encode() + b"\n")
        try:
            elapsed, found = json.loads(await self._replies.receive_until(b"\n", 1 << 20))
        except anyio.IncompleteRead:
            raise SystemExit(f"{self.name} stopped: see {self.folder}/stderr.log") from None
        return elapsed, [Found(*entry) for entry in found or ()]

    async def save(self, text: str) -> float:
        return (await self._call("save", text))[0]

    async def recall(self, question: str) -> tuple[float, str]:
        elapsed, found = await self._call("recall", question)
        return elapsed, "\n".join(entry.text for entry in found)

    async def ranked(self, question: str) -> list[Found]:
        return (await self._call("recall", question))[1]


class Server(System):
    def server(self) -> list[str]:
        raise NotImplementedError

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        command, *arguments = OFFLINE + self.server()
        server = StdioServerParameters(
            command=command, args=arguments, env=self.environment(), cwd=self.folder
        )
        with (self.folder / "stderr.log").open("w") as log:
            async with stdio_client(server, log) as streams, ClientSession(*streams) as self.client:
                await self.client.initialize()
                self.tools = (await self.client.list_tools()).tools
                yield


class _Carnet(System):
    """Both ways in share a folder, so that one import serves both."""

    def __init__(self, work: Path, label: str) -> None:
        super().__init__(work, label)
        self.folder = work / "run" / f"Carnet-{label}"

    def environment(self) -> dict[str, str]:
        paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        return super().environment() | {
            "CARNET_HOME": str(self.folder / "carnet"),
            "CARNET_AUTO_SYNC": "0",
            # One process, as the peers have, so that its memory and its start are all counted.
            "CARNET_DAEMON": "0",
            "HF_HUB_CACHE": constants.HF_HUB_CACHE,
            "HF_ASSETS_CACHE": constants.HF_ASSETS_CACHE,
            "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in paths if path),
        }


class CarnetLibrary(_Carnet, Library):
    name = "Carnet, library"
    library = "carnet"


class CarnetServer(_Carnet, Server):
    name = "Carnet, MCP"

    def server(self) -> list[str]:
        return speed.CARNET

    async def save(self, text: str) -> float:
        return (await speed.call(self.client, "remember", text=text))[0]

    async def recall(self, question: str) -> tuple[float, str]:
        return await speed.call(self.client, "recall", query=question)


class Mem0(Library):
    name = "mem0"
    library = "mem0"
    packages = ("mem0ai==2.2.1", FASTEMBED)
    settings: ClassVar = {"MEM0_TELEMETRY": "False", "OPENAI_API_KEY": "unused"}


class Mem0Hybrid(Mem0):
    name = "mem0, hybrid"

    def environment(self) -> dict[str, str]:
        cache = str(self.work / "fastembed-hybrid")
        return super().environment() | {"FASTEMBED_CACHE_PATH": cache, "EXPECT_HYBRID": "1"}


class BasicMemory(Server):
    name = "basic-memory"
    packages = ("basic-memory==0.24.1", FASTEMBED)
    settings: ClassVar = {
        "BASIC_MEMORY_AUTO_UPDATE": "false",
        "BASIC_MEMORY_NO_PROMOS": "1",
        "BASIC_MEMORY_LOGFIRE_ENABLED": "false",
        "BASIC_MEMORY_FORCE_LOCAL": "true",
        "BASIC_MEMORY_DEFAULT_SEARCH_TYPE": "hybrid",
        "BASIC_MEMORY_SEMANTIC_EMBEDDING_MODEL": "sentence-transformers/all-MiniLM-L6-v2",
        # The default of 0.55 suits its own model. To this one, unrelated texts have 0.75.
        "BASIC_MEMORY_SEMANTIC_MIN_SIMILARITY": "0.78",
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }

    def environment(self) -> dict[str, str]:
        cache = str(self.work / "fastembed")
        return super().environment() | {"BASIC_MEMORY_SEMANTIC_EMBEDDING_CACHE_DIR": cache}

    def prepare(self, texts: list[str]) -> None:
        super().prepare(texts)
        (notes := self.folder / "basic-memory/facts").mkdir(parents=True)
        for number, text in enumerate(texts):
            title = json.dumps(self._title(text))
            note = f"---\ntitle: {title}\ntype: note\npermalink: facts/{number}\n---\n\n{text}\n"
            (notes / f"{number}.md").write_text(note, encoding="utf-8")

    def importer(self) -> list[str]:
        return [str(self.programs(self.work) / "basic-memory"), "reindex"]

    def load(self, seconds: float) -> str:
        said = " ".join(super().load(seconds).split())
        if f" {len(self.texts)} entities embedded" not in said:
            raise SystemExit(f"{self.name} did not embed every note: {said}")
        return said

    def server(self) -> list[str]:
        return [str(self.programs(self.work) / "basic-memory"), "mcp"]

    async def save(self, text: str) -> float:
        # A title names the file, and a second note with the same one would be refused.
        title = f"{self._title(text)} {len(self.texts)}"
        self.texts.append(text)
        elapsed, reply = await speed.call(
            self.client, "write_note", title=title, content=text, directory="facts"
        )
        if "Created" not in reply:
            raise SystemExit(f"{self.name} did not save: {reply}")
        return elapsed

    async def recall(self, question: str) -> tuple[float, str]:
        elapsed, reply = await speed.call(self.client, "search_notes", query=question)
        if not reply.startswith(("# Search Results", "No results")):
            raise SystemExit(f"{self.name} did not search: {reply}")
        return elapsed, reply

    async def ranked(self, question: str) -> list[Found]:
        _, reply = await speed.call(
            self.client, "search_notes", query=question, output_format="json"
        )
        return [Found(result["content"].strip()) for result in json.loads(reply)["results"]]

    def _title(self, text: str) -> str:
        return " ".join(re.findall(r"\w+", text)[:8])


class Ihmt(Server):
    name = "IHMT"
    packages = ("ihmt-memory==1.2.1",)
    # The default of 3 prunes most of the branches that hold an answer.
    settings: ClassVar = {"SETTINGS": json.dumps({"beam_width": 8})}
    import_growth = 2

    def environment(self) -> dict[str, str]:
        return super().environment() | {"IHMT_HOME": str(self.folder)}

    def importer(self) -> list[str]:
        return self.worker("ihmt", "import")

    def server(self) -> list[str]:
        return [str(self.programs(self.work) / "ihmt-memory")]

    async def save(self, text: str) -> float:
        self.texts.append(text)
        elapsed, reply = await speed.call(self.client, "save_memory", content=text)
        if not reply.startswith("Saved"):
            raise SystemExit(f"{self.name} did not save: {reply}")
        return elapsed

    async def recall(self, question: str) -> tuple[float, str]:
        return await speed.call(self.client, "search_memory", query=question)

    async def ranked(self, question: str) -> list[Found]:
        """Every memory that the reply quotes, if only by its first words."""
        _, reply = await speed.call(self.client, "search_memory", query=question, detail="full")
        quoted = []
        for line in reply.splitlines()[1:]:
            start = re.split(r"· |excerpt: ", line)[-1].strip().rstrip("…")
            if len(start) > 15:
                quoted += [text for text in self.texts if text.startswith(start)][:1]
        return [Found(text, reply.startswith("NOT FOUND")) for text in dict.fromkeys(quoted)]
