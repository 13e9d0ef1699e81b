"""Load and run the ONNX model that turns text into vectors."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.store.index.model_files import (
    TOKENIZER,
    TOKENIZER_CONFIG,
    ModelUnavailable,
    convert,
    fingerprint,
    hub_folder,
    pools_first_token,
    read_json,
    summary,
    weights_in,
)
from carnet.store.index.models import MOST_TOKENS, ModelTraits, traits_of
from carnet.store.parallel import in_thread, on_all_cores
from carnet.system.environment import expanded
from carnet.system.heap import release_free_memory

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Raise this when the stored form of a vector changes, so that indexes embed again.
_LAYOUT = 3
# A batch of this many tokens shares the cost of reading the weights. A larger one is no faster.
_BATCH_TOKENS = 256
# Texts that a developer might write, no two on one subject. They show how close a model puts texts
# by chance: one model's cosine for them is 0.06, and another's 0.75.
_UNRELATED = (
    "How do we deploy the service?",
    "The test suite fails on the build server",
    "Use the shared logger instead of print statements",
    "Invoices are sent on the first of the month",
    "Add a column to the users table",
    "Prefer small pull requests",
    "Why is the screen blank after the update?",
    "Our team meets on the third floor",
)


class Embedder:
    """A loaded embedding model, safe to share between threads. `identity` is its fingerprint.

    Its vectors are packed as `vectors.py` describes, one byte for each of `width` dimensions.
    """

    def __init__(self, folder: Path, version: str, traits: ModelTraits) -> None:
        # ONNX Runtime reads this once, as it loads.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        from carnet.store.index.vectors import Packing

        weights = weights_in(folder)
        graph = weights or convert(folder).SerializeToString()
        self.traits = traits

        tokenizer = Tokenizer.from_file(folder / TOKENIZER)
        limit = read_json(folder / TOKENIZER_CONFIG).get("model_max_length", MOST_TOKENS)
        tokenizer.truncation = Truncation(int(min(limit, MOST_TOKENS)))
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()

        options = onnxruntime.SessionOptions()
        # One thread never spins, and the arena would hold on to the longest text's memory.
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.enable_mem_pattern = False
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(
            graph, options, providers=["CPUExecutionProvider"]
        )
        inputs = self._session.get_inputs()
        self._inputs = [node.name for node in inputs]
        self._takes_batches = inputs[0].shape[0] != 1
        self._first_token = pools_first_token(folder)

        self._anticipated: dict[tuple[str, str], Callable[[], bytes]] = {}
        self._shared: dict[tuple[str, str], Callable[[], bytes]] = {}
        prefixes = traits.query_prefix, traits.passage_prefix
        recipe = (_LAYOUT, version, weights and weights.name, self._first_token, prefixes)
        self.identity = _digest(repr(recipe))
        # These first embeddings also show that the model runs.
        self._packings = {own: Packing(self._unit_vectors(own, _UNRELATED)) for own in {*prefixes}}
        self.width = self._packings[traits.query_prefix].width

    def embed(self, texts: Sequence[str], pause: Callable[[], None] = lambda: None) -> list[bytes]:
        """Embed texts that are to be stored, on every core. `pause` is called before each batch."""
        prefix = self.traits.passage_prefix
        if len(texts) < 2:
            return [self._begin(prefix, text)() for text in texts]
        return self._packings[prefix].pack(self._unit_vectors(prefix, texts, pause))

    def embed_query(self, text: str) -> bytes:
        """Embed a question. To compare one stored text with another, use `embed`."""
        return self.begin_query(text)()

    def begin_query(self, text: str) -> Callable[[], bytes]:
        """Return a function that gives a question's vector, and that any thread can call."""
        return self._begin(self.traits.query_prefix, text)

    def anticipate(self, text: str, *, is_query: bool) -> None:
        """Start embedding a text in another thread, for the next call that asks for its vector."""
        prefix = self.traits.query_prefix if is_query else self.traits.passage_prefix
        self._anticipated = {(prefix, text): in_thread(partial(self._embed_one, prefix, text))}

    @contextmanager
    def sharing(self, question: str) -> Iterator[None]:
        """Embed a question at most once in this block, however many searches ask for its vector."""
        key = self.traits.query_prefix, question
        self._shared[key] = cache(self._begin(*key))
        try:
            yield
        finally:
            self._shared.pop(key, None)

    def can_read(self, text: str) -> bool:
        """Whether the model's vector for a text says anything about the text's meaning.

        To an English model all texts in Thai look alike, as do all those in Hindi.
        """
        letters = list(filter(str.isalpha, text))
        is_latin = 2 * sum(letter < "\u0250" for letter in letters) >= len(letters)
        return bool(letters) and (is_latin or self.traits.is_multilingual)

    def _begin(self, prefix: str, text: str) -> Callable[[], bytes]:
        begun = self._anticipated.pop((prefix, text), None) or self._shared.get((prefix, text))
        return begun or partial(self._embed_one, prefix, text)

    def _embed_one(self, prefix: str, text: str) -> bytes:
        return self._packings[prefix].pack(self._run([self._ids(prefix + text)]))[0]

    def _unit_vectors(
        self, prefix: str, texts: Sequence[str], pause: Callable[[], None] = lambda: None
    ) -> NDArray[np.float32]:
        import numpy as np

        ids = [self._ids(prefix + text) for text in texts]

        def run(batch: list[int]) -> NDArray[np.float32]:
            pause()
            return self._run([ids[n] for n in batch])

        batches = _batches(ids, _BATCH_TOKENS * self._takes_batches)
        return np.concatenate(on_all_cores(run, batches))[np.argsort(np.concatenate(batches))]

    def _ids(self, text: str) -> list[int]:
        # Lone surrogates, which undecodable arguments leave behind, are not valid UTF-8.
        return self._tokenizer.encode(text.encode(errors="replace").decode()).ids or [0]

    def _run(self, batch: list[list[int]]) -> NDArray[np.float32]:
        """Run the model on texts of one length, given as token ids, and return unit vectors."""
        import numpy as np

        ids = np.array(batch, dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        states = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        pooled = np.asarray(states[:, 0] if self._first_token else states.mean(axis=1), np.float32)
        lengths = np.linalg.norm(pooled, axis=1, keepdims=True)
        vectors: NDArray[np.float32] = pooled / np.maximum(lengths, 1e-12)
        return vectors


def load_embedder(name: str, cache: Path, *, download: bool) -> Embedder:
    """Load the embedding model in a local folder, or the one with this Hugging Face id.

    `cache` only speeds up finding the model, and may be missing, corrupt or unwritable.
    """
    folder = Path(expanded(name))
    local = os.path.isdir(folder)
    if not local:
        folder = hub_folder(name, cache / f"model-{_digest(name)}.json", download=download)
    try:
        # A snapshot of the hub is named after its commit.
        version = fingerprint(folder) if local else f"{name}@{folder.name}"
        embedder = Embedder(folder, version, traits_of(name))
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        remedy = "Repair that folder" if local else "Delete that folder's files to download again"
        raise ModelUnavailable(
            f"The embedding model in {folder} cannot be used: {summary(error)}. "
            f"{remedy}, or choose another model."
        ) from error
    # Loading leaves behind the tokenizer's parsed file, which is some 20 MB.
    release_free_memory()
    return embedder


def _batches(ids: list[list[int]], most_tokens: int) -> list[list[int]]:
    """Group the positions of texts that have one length, so that none needs padding.

    The longest come first, which keeps every core busy to the end.
    """
    by_length = defaultdict(list)
    for position, own in enumerate(ids):
        by_length[len(own)].append(position)
    batches = []
    for length, positions in sorted(by_length.items(), reverse=True):
        size = max(most_tokens // length, 1)
        batches += [positions[start : start + size] for start in range(0, len(positions), size)]
    return batches


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
