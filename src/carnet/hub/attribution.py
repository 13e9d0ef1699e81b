"""Keeping a push to a team's vault from putting words under another member's name.

A hub knows only whose token made a push. A machine signs with its login name, which the hub does
not choose, so each name belongs to the member who has it on the hub, or else to the first who
pushes it. A wrong name is corrected by a further commit. Refusing the push would leave a clone
unable to sync, and two members whose login is `ubuntu` have done nothing wrong.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from carnet.hub.access import User, short_name
from carnet.hub.accounts import users
from carnet.hub.hub import Hub
from carnet.hub.repository import MAIN, Repository
from carnet.model.fields import as_text
from carnet.model.layout import kind_of
from carnet.model.memory import Memory
from carnet.model.sameness import fact_key, is_rewording
from carnet.store.vault.git import Git
from carnet.store.vault.history import revisions
from carnet.store.vault.objects import Blob, contents, difference, new_blob, new_commit, tree_with
from carnet.sync.merge import Version
from carnet.text.frontmatter import Fields

_SIGNED = ("generated", "verified", "forgotten", "disputed")
"""The fields whose entries name an actor under `by`."""

_HUMAN = "human:"
_LOGINS_FILE = "logins.json"
_PUSH_FILE = "push.json"


class _Names:
    """Decides which hub user each author name in a vault belongs to, while a push is checked."""

    def __init__(
        self, pusher: User, accounts: Mapping[str, str], logins: Mapping[str, str]
    ) -> None:
        """`accounts` and `logins` give a user's id by their name on the hub, and on a machine."""
        self._pusher, self._accounts, self._logins = pusher, accounts, logins
        self.signed: set[str] = set()
        """The machine login names to which the push credits new work."""

    def corrected(self, actor: str) -> str | None:
        """Return the pusher's own actor name if `actor` belongs to another user, or else None."""
        login, (name, _, token) = _login(actor), actor.partition("/")
        if login is None:
            owner, own = self._accounts.get(name), f"{self._pusher.name}/{token or 'agent'}"
        else:
            owner = self._accounts.get(actor[len(_HUMAN) :]) or self._accounts.get(login)
            owner, own = owner or self._logins.get(login), _HUMAN + self._pusher.name
        return None if owner in (None, self._pusher.id) else own


def note_push(repository: Repository, pusher: User, *, is_owner: bool) -> None:
    """Record who is about to push, so that its author names are checked even after a crash."""
    note = {"before": repository.tip(), "pusher": vars(pusher), "is_owner": is_owner}
    repository.custodian.save_state(_PUSH_FILE, json.dumps(note))


def finish_push(hub: Hub, vault_id: str) -> None:
    """Correct the author names in the push that `note_push` recorded, and record who added what.

    Call it with the vault's lock held, before any other write.
    """
    repository = hub.repository(vault_id)
    if not (note := repository.custodian.read_state(_PUSH_FILE)):
        return
    before, pusher = note["before"], User(**note["pusher"])
    try:
        if repository.tip() != before:
            accounts = users.ids_by_name(hub.database)
            _correct(repository, before, pusher, accounts, is_owner=note["is_owner"])
            repository.contributions.record(pusher.id, before, repository.tip())
    finally:
        # Also after a failure: a later attempt would credit others' writes to this user.
        (repository.custodian.state / _PUSH_FILE).unlink()


def _correct(
    repository: Repository,
    before: str,
    pusher: User,
    accounts: Mapping[str, str],
    *,
    is_owner: bool,
) -> None:
    """Add a commit that credits the pusher with what they pushed under other users' names.

    The push is everything since the commit `before`. `accounts` has the id of each of the hub's
    users, by name. The caller holds the vault's lock.
    """
    git, tip = repository.git, repository.tip()
    if is_owner and not any(map(_is_memory, difference(git, None, before))):
        # An owner is moving the team's vault here, with everyone's earlier work in it.
        return
    changes = difference(git, before, tip)
    replaced: dict[str, list[Memory]] = {}
    for _, old in _memories(git, ((path, old) for path, (old, _) in changes.items())):
        replaced.setdefault(old.id, []).append(old)
    logins = repository.custodian.read_state(_LOGINS_FILE)
    names, corrections = _Names(pusher, accounts, logins), {}
    for version, memory in _memories(git, ((path, new) for path, (_, new) in changes.items())):
        # A conflict copy has the text of the memory that it names.
        ids = [memory.id, *memory.ids("conflict_of")]
        earlier = [old for id in ids for old in replaced.get(id, ())]
        if not _corrections(memory, earlier, names):
            continue
        # An undo or a restore brings back an older version, so read the history too.
        past = revisions(git, before, kinds="AM", paths=[m.path for m in (memory, *earlier)])
        earlier += [old for _, old in _memories(git, ((r.path, r.after) for r in past))]
        if fields := _corrections(memory, earlier, names):
            corrections[version.path] = new_blob(git, version.revised(fields).data or b"")
    if corrections:
        message = f"Attribute changes to {pusher.name}, who pushed them\n"
        commit = new_commit(git, tree_with(git, tip, corrections), [tip], message)
        git.run("update-ref", MAIN, commit, tip)
    # A push under several names is an import, which does not show which of them is the pusher's.
    if len(names.signed) == 1 and not names.signed <= logins.keys():
        logins |= dict.fromkeys(names.signed, pusher.id)
        repository.custodian.save_state(_LOGINS_FILE, json.dumps(logins))


def _corrections(memory: Memory, earlier: Sequence[Memory], names: _Names) -> Fields:
    """Return the frontmatter fields to change in a pushed memory that credits the wrong user.

    An entry that names another user, and is in none of the memory's `earlier` versions, is credited
    to the pusher. Another user's confirmation of a text that has since changed is dropped.
    """
    same_text = [old for old in earlier if _says_the_same(old, memory)]
    fields: Fields = {}
    for field in _SIGNED:
        kept = []
        for entry in memory.entries(field):
            actor = as_text(entry.get("by"))
            if _has(same_text if field in ("generated", "verified") else earlier, field, entry):
                kept.append(entry)
            elif not (own := names.corrected(actor)):
                # A name that a hand edit merely left in the file is not the pusher's.
                if (login := _login(actor)) and not _has(earlier, field, entry):
                    names.signed.add(login)
                kept.append(entry)
            elif field != "verified" or not _has(earlier, field, entry):
                kept.append(entry | {"by": own, "claimed": actor})
            # What remains is another member's confirmation of a text that has since been changed.
        if kept != memory.entries(field):
            is_list = isinstance(memory.fields[field], list)
            fields[field] = (kept if is_list else next(iter(kept), None)) or None
    return fields


def _login(actor: str) -> str | None:
    """Return the normalised login name in a `human:NAME` actor, or None for an agent."""
    return short_name(actor[len(_HUMAN) :], "") if actor.lower().startswith(_HUMAN) else None


def _is_memory(path: str) -> bool:
    return kind_of(path) in ("memory", "handoff")


def _has(versions: Iterable[Memory], field: str, entry: Fields) -> bool:
    entries = chain.from_iterable(version.entries(field) for version in versions)
    # Tagging a memory changes the time in `generated`, and keeps its author.
    is_authorship = field == "generated"
    return any(
        old.get("by") == entry.get("by") if is_authorship else old == entry for old in entries
    )


def _says_the_same(old: Memory, new: Memory) -> bool:
    return fact_key(old.content) == fact_key(new.content) or is_rewording(old.content, new.content)


def _memories(
    git: Git, files: Iterable[tuple[str, Blob | None]]
) -> Iterator[tuple[Version, Memory]]:
    paths: dict[str, list[str]] = {}
    for path, blob in files:
        if blob and blob.is_file and _is_memory(path):
            paths.setdefault(blob.sha, []).append(path)
    for sha, data in contents(git, paths):
        versions = (Version(path, data) for path in paths[sha])
        yield from ((version, version.memory) for version in versions if version.memory)
