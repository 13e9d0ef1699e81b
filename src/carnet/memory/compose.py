"""Checking a request to remember, and composing the memory and the file that it becomes."""

from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from carnet.errors import CarnetError
from carnet.memory.requests import Remember
from carnet.model.fields import LISTS, MemoryFields
from carnet.model.layout import (
    PERSONAL,
    Scope,
    checked_topic,
    folder_name,
    kind_of,
    relative_parts,
    slug,
)
from carnet.model.memory import TEMPORARY, Memory, known_type, life_of, title_of
from carnet.model.standing import WHOLE_BYTES, rule_in, standing_of
from carnet.model.triggers.commands import declared_command
from carnet.model.triggers.errors import quoted_errors
from carnet.model.triggers.paths import named_paths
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
    Several,
    checked_label,
    checked_text,
    clip,
    folded,
    size,
)
from carnet.text.private import without_private
from carnet.text.prose import infer_type, sentences
from carnet.text.secrets import refuse_secret

FULL_FOLDER = 256

_MOST_VALUES = 50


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


def _checked_path(caller: Caller, pattern: str) -> str:
    """Validate a memory's path pattern, and make it relative to the repository root."""
    root, given = caller.root, Path(pattern)
    if root and given.is_absolute() and given.resolve().is_relative_to(root):
        return given.resolve().relative_to(root).as_posix()
    if pattern.startswith("~/"):
        return pattern
    if not (parts := relative_parts(pattern, "path")):
        raise CarnetError("invalid", "A path names a file, a folder or a glob, such as src/**.")
    is_from_here = root and (root / caller.folder / parts[0]).exists()
    if root and caller.folder and is_from_here and not (root / parts[0]).exists():
        parts.insert(0, caller.folder)
    return "/".join(parts) + "/" * pattern.endswith("/")


def _check_command(pattern: str) -> None:
    if not (words := declared_command(pattern)) or not words[0][:1].isalnum() or "*" in words[0]:
        raise CarnetError(
            "invalid", "A command begins with its program, as `terraform apply` does."
        )


def check_marks(caller: Caller, *, pin: bool | None, stop: bool | None, commands: object) -> None:
    if (pin is not None or stop is not None) and not caller.is_human:
        raise CarnetError("policy", "Only a person can pin a memory or have it stop a command.")
    if stop and not commands:
        raise CarnetError("invalid", "Say which command it stops, with --command.")


def forecast(caller: Caller, memory: Memory) -> str:
    if memory.state != "current":
        return ""
    module, moments = memory.scope.module, []
    if standing_of(memory) is not None:
        moments.append(
            f"at the start of sessions{f' in {module}' if module else ''}, room allowing"
        )
    named = [named.path for named in named_paths(memory.content) if named.is_file]
    if files := [*memory.paths, *memory.watched, *[f"{module}/"] * bool(module), *named]:
        moments.append(f"at {clip(', '.join(dict.fromkeys(files)), 80)}")
    if memory.commands:
        how = "stopping the first" if caller.stops(memory) else "after"
        moments.append(f"{how} {clip(', '.join(memory.commands), 80)}")
    if quoted_errors(memory.content):
        moments.append("when its error recurs")
    if not moments:
        return "Delivery: only when a prompt matches. A convention comes at every start."
    return f"Delivery: {'; '.join(moments)}; when a prompt matches."


def advice_on_wording(memory: Memory) -> list[str]:
    is_long = size(memory.content) > WHOLE_BYTES and standing_of(memory) is not None
    if not is_long or rule_in(memory).startswith(sentences(memory.content[:2000])[0]):
        return []
    return ["It is too long to be shown whole at the start. Put the rule first, the story after."]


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
    check_marks(caller, pin=pin, stop=stop, commands=lists["commands"])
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
    type = known_type(_label(request.type, "type") or (like.type if like else infer_type(text)))
    title = _label(request.title, "title") or title_of(text)
    fields: Fields = {
        "type": type,
        "id": id,
        "title": title,
        "key": folded(_label(request.key, "key") or "") or (old and old.key),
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


def _vouching(caller: Caller, made: datetime, is_marked: bool) -> Fields:
    """Return the `verified` field of a new memory, which is empty unless `is_marked`.

    A memory that is pinned or stops a command counts as verified by its author, so that agents can
    only propose to change it.
    """
    return {"verified": [{"by": caller.actor, "at": format_time(made)}] * is_marked}


def given_lists(caller: Caller, request: MemoryFields) -> dict[str, list[str]]:
    """Check the list fields that a request sets, and return them by their frontmatter keys."""
    lists = {
        field.key: labels(values, name, field.most)
        for name, field in LISTS.items()
        if (values := getattr(request, name)) is not None
    }
    if "paths" in lists:
        lists["paths"] = [_checked_path(caller, pattern) for pattern in lists["paths"]]
    for pattern in lists.get("commands", ()):
        _check_command(pattern)
    return lists


def labels(values: Several, what: str, most: int = _MOST_VALUES) -> list[str]:
    listed = [values] if isinstance(values, str) else list(values or ())
    if len(listed) > most:
        raise CarnetError("too_large", f"Give at most {most} values for {what}.")
    return list(dict.fromkeys(filter(None, (_label(value, what) for value in listed))))


def _label(value: str | None, what: str) -> str | None:
    # Agents send empty strings for arguments that they do not use.
    return checked_label(value, what) if value and without_private(value).strip() else None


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
