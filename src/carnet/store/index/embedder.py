"""Load and run the ONNX model that turns text into vectors."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from carnet.store.index.model_files import (
    POOLING,
    TOKENIZER,
    TOKENIZER_CONFIG,
    ModelUnavailable,
    convert,
    fingerprint,
    hub_folder,
    read_json,
    summary,
    weights_in,
)
from carnet.store.index.models import DEFAULT_MODEL, ModelTraits, traits_of
from carnet.store.parallel import in_thread
from carnet.system.environment import expanded
from carnet.text.terms import STOP_WORDS, is_unspaced

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


__all__ = [
    "DEFAULT_MODEL",
    "Embedder",
    "Embedding",
    "ModelUnavailable",
    "QueryEmbedding",
    "load_embedder",
]

# Raise this when the stored form of an embedding changes, so that indexes embed again.
_LAYOUT = 2
# A section of prose fits, and attention's cost grows with the square of the length.
_MAX_TOKENS = 384
_LEAST_LEGIBILITY = 0.3
# Some models' vectors all point roughly one way. These unrelated texts show which way.
_UNRELATED = (
    "The river froze early that winter",
    "Compile the kernel with debugging symbols",
    "She paid the invoice by bank transfer",
    "Our team meets on the third floor",
    "A database index speeds up reads",
    "Bake the loaf for forty minutes",
    "Users can reset a password by email",
    "The match ended in a draw",
    "Why is the screen blank after the update?",
    "Shipping takes three to five days",
    "Functions should be short and well named",
    "The law came into force last year",
)
_NARROW = 0.4


@dataclass(frozen=True, eq=False)
class Embedding:
    """A text's unit vector, and the packed sign bits of a vector for each of its words.

    `tokens` is empty when the model cannot read the text.
    """

    vector: NDArray[np.float32]
    tokens: bytes


@dataclass(frozen=True, eq=False)
class QueryEmbedding:
    """A search query's unit vector, and a unit vector for each of its words.

    `legibility`, from 0 to 1, is how much of the query the model can read. To the model all
    gibberish looks alike, and so does all text in a script that it was not trained on.
    """

    vector: NDArray[np.float32]
    words: list[str]
    word_vectors: NDArray[np.float32]
    legibility: float
    is_mean_of_words: bool
    whole: NDArray[np.float32]
    """The vector pooled over all tokens, stop words included, as for a stored text."""
    traits: ModelTraits

    def weighted(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the question's vector with its words weighted, if the model pools by mean."""
        return _unit(weights @ self.word_vectors) if self.is_mean_of_words else self.vector


class _Word(NamedTuple):
    text: str
    pieces: list[int]


class Embedder:
    """A loaded embedding model, safe to share between threads. `identity` is its fingerprint."""

    def __init__(self, folder: Path, version: str, traits: ModelTraits) -> None:
        # ONNX Runtime reads this once, as it loads.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        weights = weights_in(folder)
        graph = weights or convert(folder)
        self.traits = traits

        tokenizer = Tokenizer.from_file(folder / TOKENIZER)
        limit = read_json(folder / TOKENIZER_CONFIG).get("model_max_length", _MAX_TOKENS)
        tokenizer.truncation = Truncation(int(min(limit, _MAX_TOKENS)))
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        self._special = {
            id_ for id_, token in self._tokenizer.added_tokens.items() if token.special
        }

        options = onnxruntime.SessionOptions()
        # One thread never spins, and the arena would hold on to the longest text's memory.
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.enable_mem_pattern = False
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(
            graph, options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._first_token = bool(read_json(folder / POOLING).get("pooling_mode_cls_token"))

        self._anticipated: dict[str, Callable[[], QueryEmbedding]] = {}
        recipe = (_LAYOUT, version, weights and weights.name, self._first_token, traits[2:])
        self.identity = _digest(repr(recipe))
        self._centres: dict[str, NDArray[np.float32]] = {}
        # This first embedding also shows that the model runs.
        one, other = self.embed(_UNRELATED[:2])
        self.width = len(one.vector)
        if one.vector @ other.vector > _NARROW:
            self._centre()

    def embed(self, texts: Sequence[str]) -> list[Embedding]:
        """Embed texts one at a time, since a quantised model's output depends on the batch."""
        import numpy as np

        embeddings = []
        for text in texts:
            ids, states = self._run(self.traits.passage_prefix, text)
            words = self._words(ids)
            legible = words if self._legibility(ids, words) else []
            signs = np.packbits(_word_vectors(legible, states) > 0, axis=1)
            embeddings.append(Embedding(self._pooled(states), signs.tobytes()))
        return embeddings

    def anticipate(self, text: str) -> None:
        """Start embedding a query in another thread, for a later `embed_query` of the same text."""
        self._anticipated = {text: in_thread(lambda: self._embed_query(text))}

    def embed_query(self, text: str) -> QueryEmbedding:
        """Embed a question. To compare one stored text with another, use `embed`."""
        return self.begin_query(text)()

    def begin_query(self, text: str) -> Callable[[], QueryEmbedding]:
        """Return a function that gives a query's embedding, reusing any work by `anticipate`."""
        return self._anticipated.pop(text, None) or (lambda: self._embed_query(text))

    def _embed_query(self, text: str) -> QueryEmbedding:
        ids, states = self._run(self.traits.query_prefix, text)
        words = self._words(ids)
        word_vectors = _word_vectors(words, states)
        # Leaving out "how do we" and the like brings a question closer to its answer.
        is_mean_of_words = bool(words) and not self._first_token
        return QueryEmbedding(
            _unit(word_vectors.mean(axis=0) if is_mean_of_words else states[0]),
            [word.text for word in words],
            word_vectors,
            self._legibility(ids, words),
            is_mean_of_words,
            self._pooled(states),
            self.traits,
        )

    def _pooled(self, states: NDArray[np.float32]) -> NDArray[np.float32]:
        return _unit(states[0] if self._first_token else states.mean(axis=0))

    def _centre(self) -> None:
        """Compute the mean vector to subtract from embeddings, so all models' cosines compare."""
        import numpy as np

        for prefix in {self.traits.query_prefix, self.traits.passage_prefix}:
            states = (self._run(prefix, text)[1] for text in _UNRELATED)
            pooled = [own[0] if self._first_token else own.mean(axis=0) for own in states]
            self._centres[prefix] = np.mean(pooled, axis=0)

    def _run(self, prefix: str, text: str) -> tuple[list[int], NDArray[np.float32]]:
        """Run the model on `prefix + text`, and return the id and vector of each token of `text`.

        The opening and closing special tokens are included.
        """
        import numpy as np

        # Lone surrogates, which undecodable arguments leave behind, are not valid UTF-8.
        encoding = self._tokenizer.encode(prefix + text.encode(errors="replace").decode())
        ids = encoding.ids or [0]
        row = np.array([ids], dtype=np.int64)
        inputs = {
            "input_ids": row,
            "attention_mask": np.ones_like(row),
            "token_type_ids": np.zeros_like(row),
        }
        outputs = self._session.run(None, {name: inputs[name] for name in self._inputs})
        states = outputs[0][0].astype(np.float32, copy=False) - self._centres.get(prefix, 0)
        if prefix:
            # The prefix's tokens, which lie between the opening token and the closing one.
            skipped = range(1, len(self._tokenizer.encode(prefix.strip()).ids) - 1)
            ids, states = [ids[0], *ids[skipped.stop :]], np.delete(states, skipped, axis=0)
        return ids, states

    def _words(self, ids: list[int]) -> list[_Word]:
        """Group token ids into words, each with its tokens' positions.

        Stop words are left out, unless the text has no other words.
        """
        pieces = self._tokenizer.decode_tokens(ids)
        # WordPiece marks the pieces that continue a word; other tokenizers, those that start one.
        marks_starts = any(piece.startswith(("▁", "Ġ")) for piece in pieces)
        words: list[_Word] = []
        in_word = False
        for position, piece in enumerate(pieces):
            letters = piece.lstrip("#▁Ġ")
            if ids[position] in self._special or not any(map(str.isalnum, letters)):
                in_word = False
            elif in_word and (letters == piece if marks_starts else piece.startswith("##")):
                words[-1] = _Word(words[-1].text + letters, [*words[-1].pieces, position])
            else:
                words.append(_Word(letters, [position]))
                in_word = True
        return [word for word in words if word.text.lower() not in STOP_WORDS] or words

    def _legibility(self, ids: list[int], words: list[_Word]) -> float:
        """Return how much of a text the model can read, from 0 to 1.

        That is the share of its letters in words that the tokenizer did not split into tiny pieces.
        """
        has_unknown = not self._special.isdisjoint(ids[1:-1])
        legible = 0.0
        for text, pieces in words:
            if is_unspaced(text):
                share = 0.0 if has_unknown else 1.0
            elif len(pieces) == 1:
                share = 1.0
            else:
                # Words break into pieces of three letters or more, gibberish into ones and twos.
                # So do typos and the names of tools, which keep half the credit.
                least = 0.5 if text.isascii() else float(self.traits.is_multilingual)
                share = min(max(len(text) / len(pieces) - 2.0, least), 1.0)
            legible += share * len(text)
        legibility = legible / (sum(len(word.text) for word in words) or 1)
        return legibility if legibility >= _LEAST_LEGIBILITY else 0.0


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
    return embedder


def _word_vectors(words: list[_Word], states: NDArray[np.float32]) -> NDArray[np.float32]:
    import numpy as np

    sums = np.array([states[word.pieces].sum(axis=0) for word in words], dtype=np.float32)
    return _unit(sums.reshape(len(words), states.shape[1]))


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    import numpy as np

    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    scaled: NDArray[np.float32] = vectors / np.maximum(lengths, 1e-12)
    return scaled


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
