"""Checking a request to remember, and composing the memory and the file that it becomes."""

from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta

from carnet.errors import CarnetError
from carnet.memory.cards import check_marks, given_card, given_lists, label, labels
from carnet.memory.requests import Remember
from carnet.model.card import GUESSED, guessed_type
from carnet.model.fields import LISTS
from carnet.model.layout import (
    PERSONAL,
    Scope,
    checked_topic,
    folder_name,
    kind_of,
    slug,
)
from carnet.model.memory import TEMPORARY, Memory, known_type, life_of, title_of
from carnet.projects.caller import Caller
from carnet.projects.locate import in_project_of
from carnet.projects.staleness import refreshed_watch, tie_to_branch, watch
from carnet.store.index.files import Files
from carnet.text.concerns import is_temporary
from carnet.text.dates import When, format_time, now, parse_duration, parse_time
from carnet.text.frontmatter import Fields
from carnet.text.ids import new_id
from carnet.text.plain import (
    MAX_TEXT_BYTES,
    checked_text,
    folded,
)
from carnet.text.private import without_private
from carnet.text.secrets import refuse_secret

FULL_FOLDER = 256


class Placement:
    """Chooses file paths for new memories, so that no folder gets too many files.

    It counts the paths that it hands out, so it also works for a batch that is not saved yet.
    """

    def __init__(self, files: Files) -> None:
        self._files = files
        self._counts: Counter[tuple[str, str]] = Counter()

    def path(self, vault: str, scope: Scope, topic: str, title: str, id: str) -> str:
        folder = f"{scope.folder}/{topic}".rstrip("/")
        # A full folder spills into subfolders named by the id, a character at a time.
        for character in id:
            if (vault, folder) not in self._counts:
                self._counts[vault, folder] = self._files.count_in(vault, folder)
            if self._counts[vault, folder] < FULL_FOLDER:
                break
            folder += f"/{character}"
        self._counts[vault, folder] += 1
        return f"{folder}/{slug(title, 'memory')}-{id}.md"


def compose(
    caller: Caller,
    request: Remember,
    placement: Placement,
    id: str | None = None,
    *,
    holder: Memory | None = None,
) -> Memory:
    """Validate a `remember` request and build its memory, without saving it.

    A correction inherits unset fields from the memory that it replaces. `holder` is the current
    memory with the same key, whose delivery triggers the new memory inherits.
    """
    text = checked_text(request.text)
    topic = request.topic and without_private(request.topic).strip()
    request = replace(request, text=text, topic=topic)
    # Check for secrets first, since other error messages quote the offending value.
    for name, value in vars(request).items():
        for part in value if isinstance(value, list | tuple) else [value]:
            if isinstance(part, str):
                refuse_secret(without_private(part[:MAX_TEXT_BYTES]), name)
    replaced = [caller.find(id) for id in labels(request.replaces, "id")]
    old = replaced[0] if replaced else None
    scope = _scope(caller, request, text, replaced)
    machine = caller.store.config.machine if request.this_machine else old.machine if old else None
    wider = [memory for memory in replaced if _is_wider(caller, memory, scope, machine)]
    replaced = [memory for memory in replaced if memory not in wider]
    old = next(iter(replaced), old)
    is_kept = old and (replaced or not caller.store.config.vaults[old.vault].read_only)
    usual = old.vault if old and is_kept else caller.store.default_vault
    vault = caller.store.writable(request.vault or usual)
    for memory in replaced:
        _check_replaceable(caller, memory, vault, scope)
    for memory in wider:
        _check_overridable(caller, memory, vault)
    overrides = [*(m.id for m in wider), *(id for m in replaced for id in m.ids("overrides"))]

    if request.binding and (vault == PERSONAL or not caller.is_human):
        raise CarnetError("invalid", "Only a person can make a rule binding, in a shared vault.")

    like = old or holder
    lists = {field.key: like.values(field.key) if like else [] for field in LISTS.values()}
    lists |= {key: values for key, values in given_lists(caller, request).items() if values}
    pin, stop = request.pin or None, request.stop or None
    check_marks(caller, pin=pin, stop=stop, can_stop=bool(lists["commands"] or lists["contains"]))
    if request.this_branch and not scope.project:
        raise CarnetError("invalid", "Only a project's memory can be tied to a branch.")
    # An agent's text must not inherit the `pinned` or `stop` flag that a person set.
    marked = next(iter(replaced), holder) if caller.is_human else None

    id, made = id or new_id(), now()
    valid_from = parse_time(request.date) if request.date else made
    if valid_from > made + timedelta(1) and (request.key or old):
        raise CarnetError(
            "invalid",
            "That date is in the future, and a correction takes effect at once. Remember it then, "
            "or now as a plan, with no key.",
        )
    typed = _type(caller, request, like)
    type = typed["type"]
    card = {name: value for name, value in given_card(request).items() if value}
    title = label(request.title, "title") or title_of(text)
    fields: Fields = {
        **typed,
        "id": id,
        "title": title,
        "key": folded(label(request.key, "key") or "") or (old and old.key),
        "when": like and like.text("when"),
        **card,
        **lists,
        "machine": machine,
        "valid_from": format_time(valid_from),
        "generated": {"by": caller.actor, "at": format_time(made)},
        "sources": [{"resource": source} for source in labels(request.source, "source")],
        "supersedes": list(dict.fromkeys(memory.id for memory in replaced)),
        "overrides": list(dict.fromkeys(overrides)),
        "distinct_from": [caller.find(id).id for id in labels(request.distinct_from, "id")],
        "related": list(dict.fromkeys(overrides)),
        **_review_date(caller, request, vault, type, made),
        "watch": watch(caller, scope, labels(request.watch, "path"))
        or (replaced and refreshed_watch(in_project_of(caller, replaced[0]), replaced[0])),
        "binding": request.binding
        or (caller.is_human and replaced and replaced[0].fields.get("binding")),
        "pinned": pin or (marked and marked.is_on("pinned")),
        "stop": stop or (marked and marked.is_on("stop")),
        **(tie_to_branch(caller) if request.this_branch else {}),
        **_vouching(caller, made, bool(pin or stop)),
    }
    topic = checked_topic(request.topic) if request.topic else folder_name(type)
    path = placement.path(vault, replaced[0].scope if replaced else scope, topic, title, id)
    return Memory(vault, path, id, {name: value for name, value in fields.items() if value}, text)


def _type(caller: Caller, request: Remember, like: Memory | None) -> Fields:
    if declared := label(request.type, "type"):
        return {"type": known_type(declared)}
    if like:
        return {"type": like.type, GUESSED: like.is_on(GUESSED)}
    guessed = guessed_type(request.text)
    # A person who says what they prefer has declared a preference.
    return (
        {"type": "preference"} if caller.is_human and guessed["type"] == "preference" else guessed
    )


def _vouching(caller: Caller, made: datetime, is_marked: bool) -> Fields:
    """Return the `verified` field of a new memory, which is empty unless `is_marked`.

    A memory that is pinned or stops a command counts as verified by its author, so that agents can
    only propose to change it.
    """
    return {"verified": [{"by": caller.actor, "at": format_time(made)}] * is_marked}


def _review_date(
    caller: Caller, request: Remember, vault: str, type: str, made: datetime
) -> Fields:
    made = made.replace(microsecond=0)
    if request.stale_after:
        return {"stale_after": format_time(_deadline(request.stale_after, made))}
    if not is_temporary(request.text):
        return {"stale_after": format_time(made + life_of(type))}
    life = timedelta(caller.store.policy(vault).temporary_days)
    return {"stale_after": format_time(made + life), "retention": TEMPORARY}


def _deadline(when: When, start: datetime) -> datetime:
    """Parse a date, or a duration such as `30d` counted from `start`."""
    length = parse_duration(str(when))
    return parse_time(when) if length is None else start + length


def _scope(caller: Caller, request: Remember, text: str, replaced: list[Memory]) -> Scope:
    """Choose a new memory's scope. By default a correction in a project stays within it."""
    here = caller.scope(request.scope, request.module)
    if request.scope or request.module:
        return here
    for old in replaced:
        # If the text is already stored in the old memory's scope, the replacement happens there.
        copies = (m for m in caller.store.files.with_text(text) if m.state == "current")
        if not _is_wider(caller, old, here, None) or any(
            caller.same_location(m, old) for m in copies
        ):
            return old.scope
    return here


def _is_wider(caller: Caller, memory: Memory, scope: Scope, machine: str | None) -> bool:
    """Whether the memory applies more widely than the given scope and machine, and in them too."""
    own = memory.scope
    if kind_of(memory.path) != "memory":
        return False
    if caller.same_scope(own, scope):
        return bool(machine) and not memory.machine
    if not (scope.project and own.project):
        return bool(scope.project)
    if not caller.same_scope(Scope(own.project), Scope(scope.project)):
        return not own.module and caller.visibility().sees(memory)
    return bool(scope.module) and (not own.module or f"{scope.module}".startswith(f"{own.module}/"))


def _check_overridable(caller: Caller, memory: Memory, vault: str) -> None:
    if caller.binds(memory):
        raise CarnetError(
            "policy",
            f"{memory.id} is a binding rule, which has no exceptions. "
            "To replace it everywhere, give its scope.",
        )
    if vault not in (memory.vault, PERSONAL):
        raise CarnetError(
            "invalid", f"{memory.id} is in another vault ({memory.vault}). Leave out the vault."
        )


def _check_replaceable(caller: Caller, memory: Memory, vault: str, scope: Scope) -> None:
    if kind_of(memory.path) != "memory":
        raise CarnetError("invalid", f"{memory.id} is a handoff. Close it instead.")
    if memory.vault != vault or not caller.same_scope(memory.scope, scope):
        raise CarnetError(
            "invalid",
            f"{memory.id} is in another vault or scope ({memory.vault}, {memory.scope.kind}), and "
            "a correction stays with what it corrects. Leave out the scope and vault, or move it.",
        )
