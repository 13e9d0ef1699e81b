"""One memory library, run by `peers.py` in that library's own environment.

Usage: python -P peer_worker.py LIBRARY import|serve

The store is in the working folder. `import` stores its `facts.jsonl`. `serve` answers a line of
JSON with a line of JSON, and times the library's call alone.
"""

import json
import os
import sys
import time
from pathlib import Path

FACTS = Path("facts.jsonl")
# Only a name. `peer_systems.py` puts Carnet's default model in this one's folder.
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def texts() -> list[str]:
    return [json.loads(line)["text"] for line in FACTS.read_text(encoding="utf-8").splitlines()]


class CarnetLibrary:
    def __init__(self) -> None:
        from carnet import Carnet

        self._memory = Carnet()

    def load(self) -> None:
        self._check(self._memory.import_path(FACTS.resolve(), scope="global").notes)

    def save(self, text: str) -> None:
        self._check(self._memory.remember(text).notes)

    def recall(self, question: str) -> list[tuple[str, bool]]:
        reply = self._memory.recall(question)
        self._check(reply.notes)
        return [(result.text, "weak" in result.flags) for result in reply.results]

    def close(self) -> None:
        self._memory.close()

    def _check(self, notes: list[str]) -> None:
        if any("keywords only" in note.lower() for note in notes):
            raise SystemExit(" ".join(notes))


class Mem0Library:
    def __init__(self) -> None:
        from mem0 import Memory

        store = {"path": str(Path("qdrant").resolve()), "embedding_model_dims": 384}
        self._memory = Memory.from_config(
            {
                "embedder": {"provider": "fastembed", "config": {"model": MODEL}},
                "vector_store": {"provider": "qdrant", "config": store | {"on_disk": True}},
            }
        )
        # mem0 only logs a warning when its keyword search is off.
        is_hybrid = self._memory.vector_store._get_bm25_encoder() is not None
        if is_hybrid != ("EXPECT_HYBRID" in os.environ):
            raise SystemExit(f"mem0's keyword search is {'on' if is_hybrid else 'off'}.")

    def load(self) -> None:
        """What `add` does with `infer=False`, but for embedding in batches, which is faster."""
        ordered = sorted(texts(), key=len)
        vectors = list(self._memory.embedding_model.dense_model.embed(ordered, batch_size=32))
        embedded = {text: vector.tolist() for text, vector in zip(ordered, vectors, strict=True)}
        for text in texts():
            self._memory._create_memory(text, embedded, {"user_id": "u", "role": "user"})

    def save(self, text: str) -> None:
        self._memory.add(text, user_id="u", infer=False)

    def recall(self, question: str) -> list[tuple[str, bool]]:
        reply = self._memory.search(question, filters={"user_id": "u"}, top_k=10)
        return [(result["memory"], False) for result in reply["results"]]

    def close(self) -> None:
        self._memory.vector_store.client.close()


class IhmtLibrary:
    """For the import alone, since its server saves one memory a call."""

    def __init__(self) -> None:
        from ihmt import IHMT

        IHMT.initialize(Path.cwd(), **json.loads(os.environ["SETTINGS"]))
        self._memory = IHMT(Path.cwd(), auto_consolidate=False)

    def load(self) -> None:
        for text in texts():
            self._memory.ingest_text(text, source="import")

    def close(self) -> None:
        self._memory.flush()


def main() -> None:
    name, mode = sys.argv[1:]
    replies, sys.stdout = sys.stdout, sys.stderr
    library = {"carnet": CarnetLibrary, "mem0": Mem0Library, "ihmt": IhmtLibrary}[name]()
    if mode == "import":
        library.load()
    else:
        for line in sys.stdin:
            method, text = json.loads(line)
            start = time.perf_counter()
            found = getattr(library, method)(text)
            elapsed = (time.perf_counter() - start) * 1000
            print(json.dumps([elapsed, found]), file=replies, flush=True)
    library.close()


if __name__ == "__main__":
    main()
