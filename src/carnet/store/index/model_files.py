"""Finding, downloading and converting an embedding model's files."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from carnet.store.config import replace_file
from carnet.store.index.models import DEFAULT_MODEL

if TYPE_CHECKING:
    from onnx import ModelProto

# What publishers call their 8-bit exports. The second runs on any processor, despite its name.
_EIGHT_BIT = ("onnx/model_quantized.onnx", "onnx/model_quint8_avx2.onnx")
WEIGHTS = (*_EIGHT_BIT, "onnx/model.onnx", "model.onnx")
_CONVERTIBLE = ("bert", "modernbert")
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
_CONFIG, _UNCONVERTED = "config.json", "model.safetensors"
POOLING = "1_Pooling/config.json"

_PROBE_SECONDS = 3.0
_SLOW_FAILURE_SECONDS = 1.0
_RETRY_AFTER_SECONDS = 600.0


class ModelUnavailable(Exception):
    """The embedding model cannot be found, downloaded or run."""


def hub_folder(name: str, note: Path, *, download: bool) -> Path:
    """Return the folder of a Hugging Face model, downloading the model if need be.

    The file `note` caches the answer, which saves the slow import of `huggingface_hub`.
    """
    noted = read_json(note)
    if isinstance(known := noted.get("folder"), str) and weights_in(Path(known)):
        return Path(known)

    folder = _cached_folder(name)
    if folder is None:
        if not download:
            raise ModelUnavailable(f"The embedding model {name} has not been downloaded yet.")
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
        tokenizer = try_to_load_from_cache(name, TOKENIZER)
    except ValueError as error:
        raise ModelUnavailable(
            f"The embedding model {name!r} is neither a folder nor a Hugging Face id. "
            f"Choose a folder that exists, or an id such as {DEFAULT_MODEL}."
        ) from error
    except OSError:
        return None
    if isinstance(tokenizer, str) and weights_in(Path(tokenizer).parent):
        return Path(tokenizer).parent
    return _converted(Path(tokenizer).parent) if isinstance(tokenizer, str) else None


def _converted(snapshot: Path) -> Path | None:
    """Convert a downloaded model to ONNX, once, and return the converted model's folder.

    That folder is beside the Hugging Face cache. Returns None if there are no weights to convert.
    """
    if not all(os.path.isfile(snapshot / file) for file in (_CONFIG, _UNCONVERTED)):
        return None
    from huggingface_hub import cached_assets_path

    try:
        assets = cached_assets_path("carnet", snapshot.parents[1].name, "int8")
        if not weights_in(folder := assets / snapshot.name):
            from carnet.store.index.conversion import save

            (folder / POOLING).parent.mkdir(parents=True, exist_ok=True)
            save(convert(snapshot), folder)
            for file in (POOLING, TOKENIZER_CONFIG, TOKENIZER):
                if os.path.isfile(snapshot / file):
                    replace_file(folder / file, (snapshot / file).read_bytes(), 0o644)
    except Exception as error:  # The errors of the three libraries share no narrower base.
        message = f"The embedding model in {snapshot} could not be converted: {summary(error)}."
        raise ModelUnavailable(message) from error
    return folder


def convert(folder: Path) -> "ModelProto":
    from carnet.store.index.conversion import converted

    if not os.path.isfile(folder / _UNCONVERTED):
        raise FileNotFoundError(f"it needs {TOKENIZER} and {_UNCONVERTED} or an ONNX export")
    config, first_token = read_json(folder / _CONFIG), pools_first_token(folder)
    return converted(folder / _UNCONVERTED, config, first_token_only=first_token)


def pools_first_token(folder: Path) -> bool:
    """Whether a text's vector is that of its first token, and not the mean over all its tokens."""
    return bool(read_json(folder / POOLING).get("pooling_mode_cls_token"))


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, model_info

    # GNOME exports its proxy as socks://, and the HTTP client needs the version in the scheme.
    for variable, value in list(os.environ.items()):
        if variable.lower().endswith("_proxy") and value.startswith("socks://"):
            os.environ[variable] = value.replace("socks", "socks5", 1)
    try:
        # A download retries for minutes without a network, whereas this gives up quickly.
        info = model_info(name, timeout=_PROBE_SECONDS)
        offered = {file.rfilename for file in info.siblings or ()}
        weights = next((file for file in WEIGHTS if file in offered), None)
        # An export that is not quantised takes four times the memory.
        if weights not in _EIGHT_BIT and offered >= {_CONFIG, _UNCONVERTED}:
            config = read_json(Path(hf_hub_download(name, _CONFIG)))
            weights = _UNCONVERTED if config.get("model_type") in _CONVERTIBLE else weights
        if weights and TOKENIZER in offered:
            # The tokenizer comes last, so that an interrupted download never looks complete.
            for file in (POOLING, TOKENIZER_CONFIG, f"{weights}_data", weights):
                if file in offered:
                    hf_hub_download(name, file)
            snapshot = Path(hf_hub_download(name, TOKENIZER)).parent
            return snapshot if weights_in(snapshot) else _converted(snapshot) or snapshot
    except Exception as error:  # The client lets through those of whichever transport it uses.
        raise ModelUnavailable(
            f"The embedding model {name} could not be downloaded: {summary(error)}. "
            "Check the network and the model's name, or choose a local model folder."
        ) from error
    raise ModelUnavailable(
        f"The embedding model {name} is no BERT or ModernBERT, and has no ONNX export. "
        f"Choose one with {TOKENIZER} and one of {', '.join(WEIGHTS)}."
    )


def weights_in(folder: Path) -> Path | None:
    """Return the best ONNX weights file in a model's folder, or None if the model is incomplete."""
    if not os.path.isfile(folder / TOKENIZER):
        return None
    return next((folder / file for file in WEIGHTS if os.path.isfile(folder / file)), None)


def fingerprint(folder: Path) -> str:
    """Identify a model by its files' sizes and times, as hashing them at each start is too slow."""
    files = (
        TOKENIZER,
        TOKENIZER_CONFIG,
        _UNCONVERTED,
        *WEIGHTS,
        *(f"{file}_data" for file in WEIGHTS),
    )
    stats = [(folder / file).stat() for file in files if (folder / file).is_file()]
    return repr([(stat.st_size, stat.st_mtime_ns) for stat in stats])


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _write_note(note: Path, content: dict[str, object]) -> None:
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps(content), encoding="utf-8")


def summary(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
