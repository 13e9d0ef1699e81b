"""Warnings that last until the user acts: problems in a vault, and text that is not English."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from carnet.model.layout import MOVED, PERSONAL
from carnet.store.index.files import Files, Visibility
from carnet.store.vault import deletions
from carnet.store.vault.files import HELD_BACK, Vault
from carnet.store.vault.git import detour
from carnet.store.vault.history import as_memory, named_id
from carnet.store.vault.sync_record import sync_record
from carnet.text.plain import clip

if TYPE_CHECKING:
    from carnet.store.store import Store

_MOST_NAMED = 3

_MULTILINGUAL_ADVICE = (
    "`carnet embedding multilingual` finds text in 50 languages, and across them."
)
_ENGLISH = re.compile(
    r"\b(?:the|is|are|and|to|of|for|with|what|how|where|which|who|why|when|we|it|not|on|at|by)\b",
    re.IGNORECASE,
)
_FOREIGN_LETTER = re.compile(r"[^\W\d\x00-\x7f]|[¿¡]")
_FOREIGN_WORD = re.compile(
    r"\b(?:el|los|las|del|que|para|una|der|das|und|nicht|wird|wie|les|des|est|pour|che|het|een)\b"
)
_LANGUAGE_SAMPLE = 200
_FOREIGN_SHARE = 0.2


def notices(files: Files, vaults: Iterable[Vault]) -> Iterator[str]:
    """Yield warnings about the vaults. They are brief, since replies to agents carry them."""
    if held := sum(problem.startswith(HELD_BACK) for _, _, problem in files.problems()):
        yield f"Files held back for a secret: {held}. See `carnet doctor`."
    failing = []
    for vault in vaults:
        if detour(vault.git):
            yield f"The vault {vault.name} is off its git branch. See `carnet doctor`."
        elif waiting := held_deletions(vault):
            yield waiting
        failing += [vault.name] if sync_record(vault).keeps_failing else []
    if failing:
        yield f"Sync keeps failing ({', '.join(failing)}). See `carnet sync --status`."


def held_deletions(vault: Vault) -> str | None:
    if count := len(deletions.held(vault)):
        return (
            f"Deleted files held back in the vault {vault.name}: {count:,}. The user can run "
            "`carnet restore --deleted`, or `carnet forget --deleted` if it was meant."
        )
    return None


def moved_away(files: Files, personal: Vault, names: Iterable[str]) -> Iterator[str]:
    """Yield warnings about memories that were moved to a shared vault that this machine lacks."""
    lacking: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in files.stamps(PERSONAL, MOVED):
        if files.with_id(named_id(path) or "~"):
            continue
        note = as_memory(PERSONAL, path, personal.committable(path))
        if note and note.text("vault") not in names:
            what = f"[{named_id(path)}] {clip(note.title, 60)}"
            lacking[note.text("vault"), note.text("remote")].append(what)
    for (vault, remote), moved in lacking.items():
        more = f" and {len(moved) - _MOST_NAMED:,} more" if moved[_MOST_NAMED:] else ""
        command = shlex.join(["carnet", "vault", "add", vault, remote or "URL"])
        yield (
            f"Moved to the vault {vault}, which this machine lacks: "
            f"{', '.join(moved[:_MOST_NAMED])}{more}. Add it with `{command}`."
        )


def advice_on_question(store: "Store", question: str) -> list[str]:
    """Suggest the multilingual model if the query is not in English and the model is."""
    is_needed = _is_foreign(question) and _reads_english_only(store)
    return [f"The embedding model reads English. {_MULTILINGUAL_ADVICE}"] * is_needed


def advice_on_vault(store: "Store") -> list[str]:
    """Suggest the multilingual model if many recent memories are not English and the model is."""
    newest = store.files.seen(Visibility(None, None), limit=_LANGUAGE_SAMPLE)
    foreign = sum(_is_foreign(memory.content[:600]) for memory in newest)
    is_needed = foreign > _FOREIGN_SHARE * len(newest) and _reads_english_only(store)
    return [f"Many memories are not in English. {_MULTILINGUAL_ADVICE}"] * is_needed


def _is_foreign(text: str) -> bool:
    signs = len(_FOREIGN_LETTER.findall(text)) + len(_FOREIGN_WORD.findall(text))
    return signs > 4 * len(_ENGLISH.findall(text)) and len(text) > 8


def _reads_english_only(store: "Store") -> bool:
    embedder = store.embedder()
    return bool(embedder and not embedder.traits.is_multilingual)
