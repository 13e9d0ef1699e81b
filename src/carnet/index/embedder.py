"""Find, download and run the ONNX model that turns text into vectors."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from carnet.index.terms import STOP_WORDS, is_unspaced

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_POOLING = "1_Pooling/config.json"

# Raise this when the stored form of an embedding changes, so that indexes embed again.
_LAYOUT = 1
# A section of prose fits, and attention's cost grows with the square of the length.
_MAX_TOKENS = 384
_LEAST_LEGIBILITY = 0.3
_PROBE_SECONDS = 3.0
_SLOW_FAILURE_SECONDS = 1.0
_RETRY_AFTER_SECONDS = 600.0


class ModelUnavailable(Exception):
    """The embedding model cannot be found, downloaded or run."""


@dataclass(frozen=True, eq=False)
class Embedding:
    """A text's unit vector, and the packed sign bits of a vector for each of its words.

    `tokens` is empty when the model cannot read the text.
    """

    vector: NDArray[np.float32]
    tokens: bytes


@dataclass(frozen=True, eq=False)
class QueryEmbedding:
    """A question's unit vector, and a unit vector for each of its words.

    `legibility`, from 0 to 1, is how much of the question the model can read. It finds all
    gibberish alike, and all text in a script that it was not trained on.
    """

    vector: NDArray[np.float32]
    words: list[str]
    word_vectors: NDArray[np.float32]
    legibility: float


class _Word(NamedTuple):
    text: str
    pieces: list[int]


class Embedder:
    """A loaded model, safe to share between threads. `identity` changes when the model does."""

    def __init__(self, folder: Path, version: str) -> None:
        # ONNX Runtime reads this once, as it loads.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        weights = _weights(folder)
        if weights is None:
            raise FileNotFoundError(f"it needs {_TOKENIZER} and one of {', '.join(_WEIGHTS)}")

        tokenizer = Tokenizer.from_file(folder / _TOKENIZER)
        limit = _read_json(folder / _TOKENIZER_CONFIG).get("model_max_length", _MAX_TOKENS)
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
            weights, options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._first_token = bool(_read_json(folder / _POOLING).get("pooling_mode_cls_token"))

        recipe = (_LAYOUT, version, weights.name, self._first_token)
        self.identity = _digest(repr(recipe))

    def embed(self, texts: Sequence[str]) -> list[Embedding]:
        """Embed each text alone: a quantised model scales by its batch, which would shift it."""
        import numpy as np

        embeddings = []
        for text in texts:
            ids, states = self._run(text)
            vector = states[0] if self._first_token else states.mean(axis=0)
            words = self._words(ids)
            legible = words if self._legibility(ids, words) else []
            signs = np.packbits(_word_vectors(legible, states) > 0, axis=1)
            embeddings.append(Embedding(_unit(vector), signs.tobytes()))
        return embeddings

    def embed_query(self, text: str) -> QueryEmbedding:
        """Embed a question. To compare one stored text with another, use `embed`."""
        ids, states = self._run(text)
        words = self._words(ids)
        word_vectors = _word_vectors(words, states)
        # Leaving out "how do we" and the like brings a question closer to its answer.
        vector = states[0] if self._first_token or not words else word_vectors.mean(axis=0)
        return QueryEmbedding(
            _unit(vector),
            [word.text for word in words],
            word_vectors,
            self._legibility(ids, words),
        )

    def _run(self, text: str) -> tuple[list[int], NDArray[np.float32]]:
        """The text's token ids, and the model's vector for each."""
        import numpy as np

        # Lone surrogates, which undecodable arguments leave behind, are not valid UTF-8.
        encoding = self._tokenizer.encode(text.encode(errors="replace").decode())
        ids = encoding.ids or [0]
        row = np.array([ids], dtype=np.int64)
        inputs = {
            "input_ids": row,
            "attention_mask": np.ones_like(row),
            "token_type_ids": np.zeros_like(row),
        }
        outputs = self._session.run(None, {name: inputs[name] for name in self._inputs})
        return ids, outputs[0][0].astype(np.float32, copy=False)

    def _words(self, ids: list[int]) -> list[_Word]:
        """The words that carry meaning, each with the positions of its pieces."""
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
        """The share of letters in words that the tokenizer did not have to spell out."""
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
                least = 0.5 if text.isascii() else 0.0
                share = min(max(len(text) / len(pieces) - 2.0, least), 1.0)
            legible += share * len(text)
        legibility = legible / (sum(len(word.text) for word in words) or 1)
        return legibility if legibility >= _LEAST_LEGIBILITY else 0.0


def load_embedder(name: str, cache: Path, *, download: bool) -> Embedder:
    """Load the model in a local folder, or the one with this Hugging Face id.

    `cache` holds only shortcuts, and may be missing, corrupt or unwritable.
    """
    folder = Path(os.path.expanduser(name))
    local = os.path.isdir(folder)
    if not local:
        folder = _hub_folder(name, cache / f"model-{_digest(name)}.json", download=download)
    try:
        # A snapshot of the hub is named after its commit.
        embedder = Embedder(folder, _fingerprint(folder) if local else f"{name}@{folder.name}")
        embedder.embed_query("check")
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        remedy = "Repair that folder" if local else "Delete that folder's files to download again"
        raise ModelUnavailable(
            f"The embedding model in {folder} cannot be used: {_summary(error)}. "
            f"{remedy}, or choose another model."
        ) from error
    return embedder


def _hub_folder(name: str, note: Path, *, download: bool) -> Path:
    """Find a model in the Hugging Face cache. The note saves importing the hub's client."""
    noted = _read_json(note)
    if isinstance(known := noted.get("folder"), str) and _weights(Path(known)):
        return Path(known)

    folder = _cached_folder(name)
    if folder is None:
        if not download:
            raise ModelUnavailable(
                f"The embedding model {name} has not been downloaded. "
                "Allow its download, or choose a local model folder."
            )
        failed_at = noted.get("failed_at")
        if isinstance(failed_at, float) and 0 <= time.time() - failed_at < _RETRY_AFTER_SECONDS:
            raise ModelUnavailable(
                f"{noted.get('failure')} The next try is within {_RETRY_AFTER_SECONDS / 60:.0f} "
                f"minutes; delete {note} to try now."
            )
        started = time.monotonic()
        try:
            folder = _download(name)
        except ModelUnavailable as error:
            if time.monotonic() - started > _SLOW_FAILURE_SECONDS:
                _write_note(note, {"failed_at": time.time(), "failure": str(error)})
            raise
    _write_note(note, {"folder": str(folder)})
    return folder


def _cached_folder(name: str) -> Path | None:
    # The hub's client reads these once, as it loads.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    from huggingface_hub import try_to_load_from_cache

    try:
        tokenizer = try_to_load_from_cache(name, _TOKENIZER)
    except ValueError as error:
        raise ModelUnavailable(
            f"The embedding model {name!r} is neither a folder nor a Hugging Face id. "
            f"Choose a folder that exists, or an id such as {DEFAULT_MODEL}."
        ) from error
    except OSError:
        return None
    if isinstance(tokenizer, str) and _weights(Path(tokenizer).parent):
        return Path(tokenizer).parent
    return None


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, model_info

    try:
        # A download retries for minutes without a network, whereas this gives up quickly.
        info = model_info(name, timeout=_PROBE_SECONDS)
        offered = {file.rfilename for file in info.siblings or ()}
        weights = next((file for file in _WEIGHTS if file in offered), None)
        if weights and _TOKENIZER in offered:
            # The tokenizer comes last, so that an interrupted download never looks complete.
            for file in (_POOLING, _TOKENIZER_CONFIG, f"{weights}_data", weights):
                if file in offered:
                    hf_hub_download(name, file)
            return Path(hf_hub_download(name, _TOKENIZER)).parent
    except Exception as error:  # The client lets through those of whichever transport it uses.
        raise ModelUnavailable(
            f"The embedding model {name} could not be downloaded: {_summary(error)}. "
            "Check the network and the model's name, or choose a local model folder."
        ) from error
    raise ModelUnavailable(
        f"The embedding model {name} has no ONNX export. "
        f"Choose one with {_TOKENIZER} and one of {', '.join(_WEIGHTS)}."
    )


def _weights(folder: Path) -> Path | None:
    """The preferred weights file, if the folder holds a whole model."""
    if not os.path.isfile(folder / _TOKENIZER):
        return None
    return next((folder / file for file in _WEIGHTS if os.path.isfile(folder / file)), None)


def _fingerprint(folder: Path) -> str:
    """Sizes and times stand in for contents, which would take too long to hash at each start."""
    files = (_TOKENIZER, _TOKENIZER_CONFIG, *_WEIGHTS, *(f"{file}_data" for file in _WEIGHTS))
    stats = [(folder / file).stat() for file in files if (folder / file).is_file()]
    return repr([(stat.st_size, stat.st_mtime_ns) for stat in stats])


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _write_note(note: Path, content: dict[str, object]) -> None:
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps(content), encoding="utf-8")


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


def _summary(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
