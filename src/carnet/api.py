"""`Carnet`, the Python front door: a typed face on the table of operations."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, TypeVar

from carnet.model.layout import PERSONAL
from carnet.model.origin import Progress
from carnet.model.replies.parts import DEFAULT_BUDGET
from carnet.model.results import (
    Archived,
    AuditLog,
    Browsed,
    Capabilities,
    CapabilityInfo,
    Captured,
    Changed,
    Context,
    Conversations,
    Diagnosis,
    Erased,
    Exported,
    Following,
    HandedOff,
    Handoffs,
    History,
    Imported,
    Inbox,
    Invoked,
    Joined,
    Lessons,
    Listed,
    PolicyInfo,
    ProjectInfo,
    ProjectNames,
    Queried,
    Recalled,
    Remembered,
    Resumed,
    Secrets,
    Synced,
    Tidied,
    Transcript,
    Undone,
)
from carnet.runtime.backend import Requester, local_origin
from carnet.runtime.local import LocalBackend
from carnet.store.config import Home
from carnet.text.dates import When
from carnet.text.plain import Several

T = TypeVar("T")
Ids = str | Sequence[str]
AnyPath = str | os.PathLike[str]


class Carnet:
    """The memory as seen from one folder. Safe to share between threads.

    `home` defaults to `CARNET_HOME` or `~/.carnet`, and `cwd` to the current folder. `project`
    (or `CARNET_PROJECT`) names the project instead of working it out from `cwd`. `actor` is who
    is recorded as the author, such as `my-agent/1.0`; by default, the person who is logged in.
    A program that a coding agent runs is that agent, and cannot name a person as its `actor`.
    """

    def __init__(
        self,
        home: AnyPath | None = None,
        cwd: AnyPath | None = None,
        *,
        project: str | None = None,
        actor: str | None = None,
    ) -> None:
        opened = Home(home)
        origin = local_origin(opened.root, cwd or ".", project=project, actor=actor)
        self._backend = LocalBackend(opened, lasting=True)
        # Each instance is a session: its handoff continues only what it has resumed itself.
        self._asking = Requester(self._backend, origin).but(session=os.urandom(8).hex())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Commit what is outstanding. Memories are on disk before that, as soon as they return."""
        self._backend.close()

    def remember(
        self,
        text: str,
        *,
        type: str | None = None,
        title: str | None = None,
        scope: str | None = None,
        module: str | None = None,
        vault: str | None = None,
        key: str | None = None,
        replaces: Several = None,
        topic: str | None = None,
        tag: Several = None,
        source: Several = None,
        date: When = None,
        stale_after: When = None,
        watch: Several = None,
        this_machine: bool = False,
        binding: bool = False,
        path: Several = None,
        command: Several = None,
        this_branch: bool = False,
        pin: bool = False,
        stop: bool = False,
        distinct_from: Several = None,
        find_by: Several = None,
    ) -> Remembered:
        """Store one memory. A `key` or `replaces` makes it supersede an earlier one.

        With `replaces` or `distinct_from`, the `text` can be the id of a stored memory.
        """
        return self._call(Remembered, "remember", locals())

    def recall(
        self,
        query: str,
        *,
        limit: int = 10,
        budget: int = DEFAULT_BUDGET,
        clue: str | None = None,
        type: str | None = None,
        all_projects: bool = False,
        history: bool = False,
        as_of: When = None,
        conversations: bool = False,
        since: When = None,
        until: When = None,
        tag: str | None = None,
        source: AnyPath | None = None,
    ) -> Recalled:
        """The memories that answer a question, best first, within `budget` tokens.

        `passages` has what was said in conversations: if no memory answers, or when asked for.
        """
        return self._call(Recalled, "recall", locals())

    def query(self, request: str) -> Queried:
        """An answer that cites memories, or a plan of `invoke` calls. It never acts."""
        return self._call(Queried, "query", locals())

    def browse(self, id: str | None = None, *, cursor: str | None = None) -> Browsed:
        """A page of a folder, or of the memory with this id; with neither, the top of the tree."""
        return self._call(Browsed, "browse", locals())

    def list(
        self,
        *,
        all_projects: bool = False,
        type: str | None = None,
        state: Literal["current", "outdated", "draft", "forgotten", "deleted"] = "current",
        limit: int | None = None,
        since: When = None,
        until: When = None,
        tag: str | None = None,
        source: AnyPath | None = None,
        vault: str | None = None,
        by: str | None = None,
        stale: bool = False,
    ) -> Listed:
        """The memories that are visible from here, newest first. `by` is part of an author."""
        return self._call(Listed, "list", locals())

    def edit(
        self,
        id: str,
        text: str | None = None,
        *,
        title: str | None = None,
        type: str | None = None,
        tag: Several = None,
        date: When = None,
        path: Several = None,
        command: Several = None,
        this_branch: bool | None = None,
        pin: bool | None = None,
        stop: bool | None = None,
        find_by: Several = None,
    ) -> Changed:
        """Change a memory in place. A change of fact holds from `date`, by default from now."""
        return self._call(Changed, "edit", locals())

    def history(self, id: str) -> History:
        """Every wording that a memory has had, even if its file was deleted."""
        return self._call(History, "history", locals())

    def undo(self, change: str | None = None, *, dry_run: bool = False) -> Undone:
        """Take back this machine's last change, or the one with this id in the audit log."""
        return self._asking.get(Undone, "undo", reference=change, dry_run=dry_run)

    def move(
        self,
        id: Ids,
        *ids: str,
        scope: str | None = None,
        module: str | None = None,
        topic: str | None = None,
        vault: str | None = None,
        dry_run: bool = False,
    ) -> Changed:
        """Give memories another scope, topic or vault. They keep their ids."""
        return self._call(Changed, "move", _with_ids(locals()))

    def forget(
        self,
        id: Ids = (),
        *ids: str,
        tag: str | None = None,
        source: AnyPath | None = None,
        deleted: bool = False,
        dry_run: bool = False,
    ) -> Changed:
        """Stop using these memories, or all with a tag or source. `restore` brings them back.

        With `deleted`, agree to the deletions of files that were held back.
        """
        return self._call(Changed, "forget", _with_ids(locals()))

    def restore(
        self,
        id: Ids = (),
        *ids: str,
        tag: str | None = None,
        source: AnyPath | None = None,
        deleted: bool = False,
        dry_run: bool = False,
    ) -> Changed:
        """Bring back forgotten or deleted memories, chosen as for `forget`."""
        return self._call(Changed, "restore", _with_ids(locals()))

    def confirm(self, id: Ids, *ids: str, dry_run: bool = False) -> Changed:
        """Say that these memories still hold, which renews them."""
        return self._call(Changed, "confirm", _with_ids(locals()))

    def review(self, *, kind: str | None = None, limit: int | None = None) -> Inbox:
        """What needs a person's judgement, in every project."""
        return self._call(Inbox, "review", locals())

    def approve(self, id: Ids, *ids: str, seen: Several = None, dry_run: bool = False) -> Changed:
        """Accept what `review` proposes. `seen` has the `version` of each item as it was shown."""
        return self._call(Changed, "approve", _with_ids(locals()))

    def reject(self, id: Ids, *ids: str, seen: Several = None, dry_run: bool = False) -> Changed:
        """Turn down what `review` proposes. `seen` is as for `approve`."""
        return self._call(Changed, "reject", _with_ids(locals()))

    def tidy(self, plan: Tidied | None = None) -> Tidied:
        """Plan to merge repeats and retire what has expired. Given such a plan, carry it out."""
        if plan:
            return self._asking.get(Tidied, "tidy", steps=plan.steps)
        return self._asking.get(Tidied, "plan_tidy")

    def handoff(
        self, packet: dict[str, Any], *, vault: str | None = None, allow_unredacted: bool = False
    ) -> HandedOff:
        """Store a Core Memory Packet. It needs only a `goal` and a `next_step`."""
        return self._call(HandedOff, "handoff", locals())

    def resume(self, id: str | None = None, *, budget: int = DEFAULT_BUDGET) -> Resumed:
        """The briefing to continue from: this branch's latest, or the project's only open one."""
        return self._call(Resumed, "resume", locals())

    def close_handoff(self, id: str) -> Changed:
        """Mark a handoff as finished."""
        return self._call(Changed, "close_handoff", locals())

    def context(
        self,
        *,
        budget: int | None = None,
        file: AnyPath | None = None,
        command: str | None = None,
        error: str | None = None,
        prompt: str | None = None,
        client: str | None = None,
    ) -> Context:
        """What an agent is given unasked: as it starts, or at a file, command, error or prompt.

        With a `client`, such as `codex`, what that one loads by itself is left out.
        """
        return self._call(Context, "context", locals())

    def capabilities(self, name: str | None = None) -> Capabilities:
        """What can be invoked, and the procedures. `name` narrows it: `api` or `api.action`."""
        return self._call(Capabilities, "capabilities", locals())

    def invoke(
        self,
        capability: str,
        action: str,
        params: Mapping[str, Any] | None = None,
        *,
        connection: str | None = None,
    ) -> Invoked:
        """Make one call to an approved capability. Its secret never reaches the caller."""
        return self._call(Invoked, "invoke", locals())

    def import_path(
        self,
        path: AnyPath,
        *,
        scope: str | None = None,
        module: str | None = None,
        vault: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Imported:
        """Import a file or folder. `progress` is told the stage, the part done, and the total."""
        where = {"scope": scope, "module": module, "vault": vault}
        asking = self._asking.but(progress=progress)
        return asking.get(Imported, "import", path=path, dry_run=dry_run, **where)

    def export(
        self,
        path: AnyPath,
        *,
        format: Literal["okf", "jsonl"] | None = None,
        vault: str = PERSONAL,
        with_forgotten: bool = False,
    ) -> Exported:
        """Write a vault to a new `.jsonl` file, or to a new folder as an OKF bundle.

        If this instance was given a `project`, only that project is written.
        """
        return self._call(Exported, "export", locals())

    def purge(self, id: Ids, *ids: str) -> Changed:
        """Erase these memories for good, from history too, and on other machines as they sync."""
        return self._asking.get(Changed, "purge", references=_with_ids(locals())["ids"])

    def sync(
        self, *, remote: str | None = None, vault: str | None = None, prompts: bool = False
    ) -> Synced:
        """Exchange changes with the remotes now. With `prompts`, git may ask for a password."""
        return self._call(Synced, "sync", locals())

    def sync_status(self, *, ask_remotes: bool = True) -> Synced:
        """Each vault's remote, how far ahead and behind it is, and how its last sync went."""
        return self._call(Synced, "sync_status", locals())

    def project(self) -> ProjectInfo:
        """The project that this folder belongs to."""
        return self._call(ProjectInfo, "project", locals())

    def doctor(self) -> Diagnosis:
        """Check git, the vaults, the index and the model."""
        return self._call(Diagnosis, "doctor", locals())

    def reindex(self, *, rebuild: bool = False, progress: Progress | None = None) -> Diagnosis:
        """Finish building the index. `progress` is as for `import_path`."""
        return self._asking.but(progress=progress).get(Diagnosis, "reindex", rebuild=rebuild)

    def choose_embedder(self, name: str | None = None) -> Diagnosis:
        """Use another embedding model, such as `multilingual`, and embed everything with it."""
        return self._call(Diagnosis, "choose_embedder", locals())

    def capture(self, *paths: AnyPath, dry_run: bool = False, use_model: bool = True) -> Captured:
        """Propose memories from transcripts or exports, for `review`."""
        return self._call(Captured, "capture", locals())

    def add_conversations(self, *paths: AnyPath, progress: Progress | None = None) -> Archived:
        """Take transcripts or exports into this machine's archive."""
        return self._asking.but(progress=progress).get(Archived, "add_conversations", paths=paths)

    def conversations(
        self,
        *,
        all_projects: bool = False,
        since: When = None,
        until: When = None,
        limit: int | None = None,
    ) -> Conversations:
        """This project's conversations, the latest first."""
        return self._call(Conversations, "conversations", locals())

    def conversation(self, id: str) -> Transcript:
        """All of one conversation."""
        return self._call(Transcript, "conversation", locals())

    def lessons(self, cursor: str | None = None, *, all_projects: bool = False) -> Lessons:
        """A page of the rules, corrections and fixes in conversations that no memory cites."""
        return self._call(Lessons, "lessons", locals())

    def forget_conversations(
        self,
        *ids: str,
        project: str | None = None,
        before: When = None,
        everything: bool = False,
        dry_run: bool = False,
    ) -> Erased:
        """Erase conversations for good: these, a project's, or what was said before a time."""
        return self._call(Erased, "forget_conversations", locals())

    def follow_conversations(self, on: bool = True) -> Following:
        """Have every agent's sessions taken in as they go, or no longer."""
        return self._call(Following, "follow_conversations", locals())

    def exclude_conversations(self, target: str, *, remove: bool = False) -> Following:
        """Keep a folder's or a project's sessions out of the archive."""
        return self._call(Following, "exclude_conversations", locals())

    def handoffs(self, *, all_projects: bool = False, limit: int | None = None) -> Handoffs:
        """This project's handoffs, newest first."""
        return self._call(Handoffs, "handoffs", locals())

    def projects(self) -> ProjectNames:
        """The names of all projects."""
        return self._call(ProjectNames, "projects", locals())

    def set_project(self, name: str) -> ProjectInfo:
        """Name this project, join it to the one of that name, or bind a folder without git."""
        return self._call(ProjectInfo, "set_project", locals())

    def name_module(self, name: str, path: str | None) -> ProjectInfo:
        """Name a folder of the repository, or with None, drop the name."""
        return self._call(ProjectInfo, "name_module", locals())

    def use_project(self, name: str, *, remove: bool = False) -> ProjectInfo:
        """Recall another project's memories here too."""
        return self._call(ProjectInfo, "use_project", locals())

    def forget_project(self, *, vault: str = PERSONAL, dry_run: bool = False) -> Changed:
        """Forget all that this project has in a vault."""
        return self._call(Changed, "forget_project", locals())

    def add_vault(
        self,
        name: str,
        url: str,
        *,
        kind: Literal["team", "org"] = "team",
        read_only: bool = False,
        accept_rules: bool = False,
        prompts: bool = False,
    ) -> Synced:
        """Join a shared vault, or change how it is used. `sync_status` lists the vaults."""
        return self._call(Synced, "add_vault", locals())

    def remove_vault(self, name: str, *, force: bool = False) -> Synced:
        """Delete this machine's copy of a shared vault."""
        return self._call(Synced, "remove_vault", locals())

    def join(
        self, link: str, *, name: str | None = None, token: str | None = None, personal: bool = True
    ) -> Joined:
        """Accept an invitation to a hub, or give the hub's own URL and a token."""
        return self._call(Joined, "join", locals())

    def capability(
        self, name: str, *, tools: Sequence[str] = (), read_only: bool = False
    ) -> CapabilityInfo:
        """All that approving it would allow, with the `digest` that `approve_capability` takes.

        An MCP server is started for this, and `tools` and `read_only` choose among its tools.
        """
        return self._call(CapabilityInfo, "capability", locals())

    def add_capability(
        self,
        file: AnyPath,
        *,
        name: str | None = None,
        operation: Sequence[str] = (),
        base_url: str | None = None,
        secret: str | None = None,
        vault: str | None = None,
        replace: bool = False,
        user: str | None = None,
        client_id: str | None = None,
    ) -> CapabilityInfo:
        """From its Markdown file, or from some operations of an OpenAPI 3 document."""
        return self._call(CapabilityInfo, "add_capability", locals())

    def name_program(
        self,
        name: str,
        command: Sequence[str],
        *,
        secret: Sequence[str] = (),
        env: Sequence[str] = (),
        folder: AnyPath | None = None,
        timeout: float = 60,
    ) -> CapabilityInfo:
        """Say what this machine runs for a command-line capability."""
        return self._call(CapabilityInfo, "name_program", locals())

    def add_upstream(
        self,
        name: str,
        command: Sequence[str],
        *,
        secret: Sequence[str] = (),
        env: Sequence[str] = (),
        folder: AnyPath | None = None,
        timeout: float = 60,
        idle: float = 300,
        replace: bool = False,
    ) -> CapabilityInfo:
        """Record an MCP server by its command or its URL. `remove_capability` forgets it."""
        return self._call(CapabilityInfo, "add_upstream", locals())

    def approve_capability(
        self, name: str, digest: str, *, tools: Sequence[str] = (), read_only: bool = False
    ) -> Changed:
        """Let agents on this machine call it, as long as its text has this digest."""
        return self._call(Changed, "approve_capability", locals())

    def revoke_capability(self, name: str) -> Changed:
        """Withdraw this machine's approval."""
        return self._call(Changed, "revoke_capability", locals())

    def remove_capability(self, name: str) -> Changed:
        """Delete its file. Its secret stays."""
        return self._call(Changed, "remove_capability", locals())

    def secrets(self) -> Secrets:
        """The secrets' names. Nothing gives a value."""
        return self._call(Secrets, "secrets", locals())

    def set_secret(self, name: str, value: str, *, connection: str | None = None) -> Secrets:
        """Store a secret for capabilities to use."""
        return self._call(Secrets, "set_secret", locals())

    def remove_secret(self, name: str, *, connection: str | None = None) -> Secrets:
        """Delete a secret."""
        return self._call(Secrets, "remove_secret", locals())

    def policy(self, vault: str = PERSONAL) -> PolicyInfo:
        """Which writes are stored, wait for review, or are refused."""
        return self._call(PolicyInfo, "policy", locals())

    def audit(
        self,
        *,
        id: str | None = None,
        by: str | None = None,
        since: str | None = None,
        action: str | None = None,
        limit: int = 20,
    ) -> AuditLog:
        """Who read or wrote which memory, newest first."""
        return self._call(AuditLog, "audit", locals())

    def _call(self, kind: type[T], operation: str, given: Mapping[str, Any]) -> T:
        """`given` has a method's parameters, which are named as the operation's are."""
        arguments = {name: value for name, value in given.items() if name != "self"}
        return self._asking.get(kind, operation, **arguments)


def _with_ids(given: Mapping[str, Any]) -> dict[str, Any]:
    """The operations take one list of ids, where the methods take them in any way."""
    others = dict(given)
    first = others.pop("id")
    return others | {"ids": [*([first] if isinstance(first, str) else first), *others["ids"]]}
