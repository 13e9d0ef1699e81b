"""The `publish` operation: merging the chosen memories with the rules that the files have."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from carnet.clients.base import RuleForm
from carnet.delivery.publish.choice import objection, said_in, statements_in
from carnet.delivery.publish.files import (
    all_forms,
    context_lines,
    existing_paths,
    is_direct,
    path_for,
    rules_in,
)
from carnet.delivery.publish.forms import Forms
from carnet.delivery.publish.results import Published, PublishedFile
from carnet.delivery.publish.rules import globs_of, rule_of
from carnet.errors import CarnetError, disk_errors
from carnet.importers.repository import is_ignored, survey
from carnet.model.card import has_triggers, timing_of
from carnet.model.memory import Memory
from carnet.model.published import MARKERS, Rule, block_of, read_block
from carnet.projects.caller import Caller
from carnet.store.config import replace_file
from carnet.system.files import remove as remove_file
from carnet.text import frontmatter
from carnet.text.blocks import with_block
from carnet.text.ids import typed_id
from carnet.text.plain import Several, clip, decode, folded, masked, one_line

# Codex reads no more than this of a project's instructions.
_MOST_BYTES = 32 * 1024


def publish(
    caller: Caller,
    ids: Several = None,
    *,
    tag: Several = None,
    client: Several = None,
    remove: bool = False,
    dry_run: bool = False,
) -> Published:
    """Write the project's memories into its repository as rule files, for a pull request.

    It adds those with these ids or tags, or by default all that have a trigger or are `always`.
    Rules that were published before are kept up to date. With `remove`, those of `ids` are taken
    out. `client` names the clients to write for, in place of those that the repository uses.
    """
    if not (caller.project and caller.root and caller.repository):
        raise CarnetError("no_project", "Run this in the git repository to publish to.")
    ids, tags, clients = (
        [own] if isinstance(own, str) else own or [] for own in (ids, tag, client)
    )
    if remove and (tags or not ids):
        raise CarnetError("usage", "Name the rules to remove by their ids.")
    # Which memory overrides another depends on the folder, and the files must not.
    root, caller = caller.root.resolve(), replace(caller, folder="")
    with disk_errors():
        paths = {form: existing_paths(root, form) for form in all_forms()}
        found = {path: rules_in(root / path) for own in paths.values() for path in own}
        in_use = [form for form, own in paths.items() if any(found[path] for path in own)]
        # A rule that someone has edited in one of its files is taken from that one.
        copies = sorted((r for own in found.values() for r in own), key=lambda r: r.is_edited)
        before = {rule.id: rule for rule in copies}

        rule_files, choice = survey(root).for_agents, Forms(caller, root)
        forms = in_use if in_use and not clients else choice.choose(clients, rule_files)
        removed = {_published_id(id, before) for id in ids} if remove else set()
        kept = {id: rule for id, rule in before.items() if id not in removed}
        chosen = [] if remove else _chosen(caller, ids, tags)
        # A file that is about to be written counts even if git ignores it.
        read = [*rule_files, *(path_for(root, form) for form in forms if not form.header)]
        in_blocks = {id: name for name in read for id in context_lines(root / name)}
        rules, left_out = _merged(caller, kept, chosen, said_in(root, rule_files), in_blocks)

        # Every file is checked before the first is written.
        planned = _planned(root, forms, list(rules.values()), [p for p in found if found[p]])
        for file, data in planned:
            if not dry_run and file.status != "unchanged":
                _write(root / file.path, data)
    notes = choice.repeats(forms) if rules else []
    for file, data in (pair for pair in planned if pair[0].rules):
        if (root / file.path).exists() and is_ignored(root / file.path):
            notes.append(f"Git ignores {file.path}, so nobody else will get it.")
        if len(data) > _MOST_BYTES:
            notes.append(f"{file.path} is over 32 KB, and some clients will not read all of it.")
    return Published(
        files=[file for file, _ in planned],
        ids=sorted(rules),
        withdrawn=sorted(before.keys() - rules.keys()),
        left_out=left_out,
        clients=choice.readers(forms),
        dry_run=dry_run,
        notes=notes,
    )


def _published_id(given: str, published: dict[str, Rule]) -> str:
    fitting = [id for id in published if given and id.startswith(typed_id(given))]
    if len(fitting) != 1:
        shown = clip(masked(one_line(given)), 40)
        raise CarnetError("not_found", f"{shown!r} is not the id of one published rule.")
    return fitting[0]


def _chosen(caller: Caller, ids: Sequence[str], tags: Sequence[str]) -> list[Memory]:
    own = [
        m for m in caller.store.files.seen(caller.visibility()) if caller.is_own_project(m.scope)
    ]
    if not (ids or tags):
        return [m for m in own if has_triggers(m) or timing_of(m) == "always"]
    wanted = set(map(folded, tags))
    tagged = [memory for memory in own if wanted.intersection(map(folded, memory.tags))]
    if tags and not tagged:
        raise CarnetError("not_found", "None of this project's memories has such a tag.")
    return [*map(caller.find, ids), *tagged]


def _merged(
    caller: Caller,
    published: dict[str, Rule],
    chosen: list[Memory],
    said: set[str],
    in_blocks: dict[str, str],
) -> tuple[dict[str, Rule], dict[str, str]]:
    """Return the rules to write by id, and the reason for each memory that is left out.

    `in_blocks` has, by id, the file in which `context --write` keeps a memory.
    """
    rules, left_out, memories = {}, {}, {memory.id: memory for memory in chosen}
    for id, rule in published.items():
        if any(caller.is_own_project(m.scope) for m in caller.store.files.with_id(id)):
            memories[id] = caller.find(id)
        elif any(vault.is_purged(id) for vault in caller.store.vaults.values()):
            left_out[id] = "it was purged"
        else:
            # It is a teammate's, whose vault this machine need not have.
            rules[id] = rule
            said = said | statements_in(rule.text)
    for id, memory in sorted(memories.items()):
        if reason := objection(caller, memory, said):
            left_out[id] = reason
        elif id in in_blocks and id not in published:
            left_out[id] = f"`context --write` keeps it in {in_blocks[id]}"
        else:
            rule, old = rule_of(caller, memory), published.get(id)
            # A reviewer's edit stays until the memory itself changes.
            rules[id] = old if old and old.version == rule.version else rule
    return rules, left_out


def _planned(
    root: Path, forms: list[RuleForm], rules: list[Rule], old_paths: list[str]
) -> list[tuple[PublishedFile, bytes]]:
    """Return each file with its new contents, which are empty if it is to be deleted."""
    groups: dict[str, tuple[str, dict[str, Rule]]] = {path: ("", {}) for path in old_paths}
    for form in forms:
        for rule in rules:
            globs = globs_of(rule)
            path = path_for(root, form, globs)
            own = groups[path][1] if path in groups else {}
            groups[path] = form.header(globs) if form.header else "", own | {rule.id: rule}
    planned = []
    for path, (header, own) in sorted(groups.items()):
        old = _read(root, path)
        inside = block_of(own.values()) if own else None
        new = with_block(header if old is None else old, MARKERS, inside, path)
        # Only a file of Carnet's own naming has a header that Carnet wrote.
        rest = frontmatter.parse(new.replace("\r\n", "\n")).body if "/" in path else new
        file = PublishedFile(path=path, status="updated", rules=len(own))
        if not rest.strip():
            file, new = replace(file, status="removed"), ""
        elif old in (None, new):
            file = replace(file, status="created" if old is None else "unchanged")
        planned.append((file, new.encode()))
    return planned


def _read(root: Path, path: str) -> str | None:
    """The text of a file that is to be written, with its line endings, or None if it is new."""
    file = root / path
    if not is_direct(root, path):
        raise CarnetError(
            "invalid", f"{path} is a link or lies behind one. Choose other files with --client."
        )
    if not os.path.lexists(file) and not any(map(os.path.isfile, file.parents)):
        return None
    if not file.is_file():
        raise CarnetError("invalid", f"Something that is not a file is in the way of {path}.")
    try:
        strays = read_block(decode(data := file.read_bytes()))[1]
    except CarnetError as error:
        raise CarnetError("invalid", f"{path}: {error.message}") from error
    if strays:
        line = clip(masked(one_line(strays[0])), 60)
        raise CarnetError(
            "invalid", f"Carnet's block in {path} has text that is no rule ({line}). Move it out."
        )
    return data.decode()


def _write(file: Path, data: bytes) -> None:
    if data:
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, data, file.stat().st_mode & 0o777 if file.exists() else 0o644)
    else:
        remove_file(file)
