"""`Carnet`, the Python front door. The command line and the MCP server go through it too."""

import copy
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from carnet.domain.layout import PERSONAL
from carnet.domain.replies.parts import DEFAULT_BUDGET
from carnet.domain.results import (
    Browsed,
    Changed,
    Context,
    Diagnosis,
    Exported,
    HandedOff,
    History,
    Imported,
    Inbox,
    Listed,
    ProjectInfo,
    Recalled,
    Remembered,
    Resumed,
    Synced,
    Tidied,
    Undone,
)
from carnet.errors import CarnetError, disk_errors
from carnet.features import browse
from carnet.features.deliver.context import context
from carnet.features.handoff.resume import resume
from carnet.features.lifecycle import edit, move, past, undo
from carnet.features.lifecycle.selection import Selection, forget_all, restore_all
from carnet.features.projects import settings
from carnet.features.projects.caller import Caller
from carnet.features.projects.locate import locate
from carnet.features.recall.answer import CATCH_UP_SECONDS, Query, recall
from carnet.features.remember.request import Request, Several, When
from carnet.features.remember.write import remember
from carnet.features.review import decide, inbox, tidy
from carnet.features.review.overlaps import overlaps
from carnet.runtime.local import Session
from carnet.storage.config import Home
from carnet.storage.environment import login_name

if TYPE_CHECKING:
    from carnet.domain.results import Capabilities, Invoked, Queried
    from carnet.features.broker.invoke import Call

T = TypeVar("T")
Ids = str | Sequence[str]
AnyPath = str | os.PathLike[str]


class Carnet:
    """The memory as seen from one folder. Safe to share between threads.

    `home` defaults to `CARNET_HOME` or `~/.carnet`, and `cwd` to the current folder. `project`
    (or `CARNET_PROJECT`) names the project instead of working it out from `cwd`. `actor` is who
    is recorded as the author, such as `my-agent/1.0`; by default, the person who is logged in.
    """

    _lasting = True

    def __init__(
        self,
        home: AnyPath | None = None,
        cwd: AnyPath | None = None,
        *,
        project: str | None = None,
        actor: str | None = None,
    ) -> None:
        self._cwd: Path | None = _folder(cwd or ".")
        self._project = project or os.environ.get("CARNET_PROJECT")
        self._module: str | None = None
        self._actor = actor or f"human:{login_name()}"
        self._session = Session(Home(home), lasting=self._lasting)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Commit what is outstanding. Memories are on disk before that, as soon as they return."""
        self._session.close()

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
    ) -> Remembered:
        """Store one memory. A `key` or `replaces` makes it supersede an earlier one."""
        request = Request(
            text=text,
            type=type,
            title=title,
            scope=scope,
            module=module,
            vault=vault,
            key=key,
            replaces=replaces,
            topic=topic,
            tag=tag,
            source=source,
            date=date,
            stale_after=stale_after,
            watch=watch,
            this_machine=this_machine,
            binding=binding,
        )
        self._session.expect_model()
        return self._run(lambda caller: remember(caller, request))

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
    ) -> Recalled:
        """The memories that answer a question, best first, within `budget` tokens."""
        asked = Query(
            text=query,
            limit=limit,
            budget=budget,
            clue=clue,
            type=type,
            all_projects=all_projects,
            history=history,
            as_of=as_of,
        )
        self._session.expect_model(query)
        return self._run(lambda caller: recall(caller, asked), CATCH_UP_SECONDS)

    def query(self, request: str) -> "Queried":
        """An answer that cites memories, or a plan of `invoke` calls. It never acts."""
        from carnet.features.query.evidence import gather
        from carnet.features.query.generated_answer import written
        from carnet.features.query.planner import plan

        self._session.expect_model()
        evidence, model = self._run(
            lambda caller: (gather(caller, request), caller.store.config.language_model),
            CATCH_UP_SECONDS,
        )
        return written(model, evidence, plan(evidence)) if model else plan(evidence)

    def browse(self, id: str | None = None, *, cursor: str | None = None) -> Browsed:
        """A page of a folder, or of the memory with this id; with neither, the top of the tree."""
        return self._run(lambda caller: browse.browse(caller, id, cursor))

    def list(
        self,
        *,
        all_projects: bool = False,
        type: str | None = None,
        state: Literal["current", "outdated", "draft", "forgotten", "deleted"] = "current",
        limit: int | None = None,
    ) -> Listed:
        """The memories that are visible from here, newest first."""
        if limit is not None and limit < 1:
            raise CarnetError("invalid", "The limit must be at least 1.")
        if state == "deleted":
            return self._run(
                lambda caller: past.list_deleted(
                    caller, all_projects=all_projects, type=type, limit=limit
                )
            )
        return self._run(
            lambda caller: browse.list_memories(
                caller, all_projects=all_projects, type=type, state=state, limit=limit
            )
        )

    def edit(
        self,
        id: str,
        text: str | None = None,
        *,
        title: str | None = None,
        type: str | None = None,
        tag: Several = None,
        date: When = None,
    ) -> Changed:
        """Change a memory in place. A change of fact holds from `date`, by default from now."""
        return self._run(
            lambda caller: edit.edit(caller, id, text, title=title, type=type, tag=tag, date=date)
        )

    def history(self, id: str) -> History:
        """Every wording that a memory has had, even if its file was deleted."""
        return self._run(lambda caller: past.history(caller, id))

    def undo(self, change: str | None = None, *, dry_run: bool = False) -> Undone:
        """Take back this machine's last change, or the one with this id in the audit log."""
        return self._run(lambda caller: undo.undo(caller, change, dry_run=dry_run))

    def move(
        self,
        id: str,
        *,
        scope: str | None = None,
        module: str | None = None,
        topic: str | None = None,
        vault: str | None = None,
    ) -> Changed:
        """Give a memory another scope, topic or vault. It keeps its id."""
        return self._run(
            lambda caller: move.move(
                caller, id, scope=scope, module=module, topic=topic, vault=vault
            )
        )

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
        which = Selection(_listed(id, ids), tag, source, deleted)
        return self._run(lambda caller: forget_all(caller, which, self._path("."), dry_run))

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
        which = Selection(_listed(id, ids), tag, source, deleted)
        return self._run(lambda caller: restore_all(caller, which, self._path("."), dry_run))

    def confirm(self, id: Ids, *ids: str) -> Changed:
        """Say that these memories still hold, which renews them."""
        return self._run(lambda caller: decide.confirm(caller, _listed(id, ids)))

    def review(self, *, kind: str | None = None, limit: int | None = None) -> Inbox:
        """What needs a person's judgement, in every project."""
        return self._run(lambda caller: inbox.inbox(caller, kind, limit))

    def approve(self, id: Ids, *ids: str, seen: Several = None) -> Changed:
        """Accept what `review` proposes. `seen` has the `version` of each item as it was shown."""
        return self._run(lambda caller: decide.approve(caller, _listed(id, ids), seen))

    def reject(self, id: Ids, *ids: str, seen: Several = None) -> Changed:
        """Turn down what `review` proposes. `seen` is as for `approve`."""
        return self._run(lambda caller: decide.reject(caller, _listed(id, ids), seen))

    def tidy(self, plan: Tidied | None = None) -> Tidied:
        """Plan to merge repeats and retire what has expired. Given such a plan, carry it out."""
        if plan:
            return self._run(lambda caller: tidy.apply(caller, plan.steps))
        ruled, model = self._run(
            lambda caller: (tidy.plan(caller), caller.store.config.language_model)
        )
        if not model:
            return ruled
        from carnet.features.review.distilling import with_proposals

        return with_proposals(model, ruled, self._run(lambda caller: overlaps(caller, ruled.steps)))

    def handoff(
        self, packet: dict[str, Any], *, vault: str | None = None, allow_unredacted: bool = False
    ) -> HandedOff:
        """Store a Core Memory Packet. It needs only a `goal` and a `next_step`."""
        from carnet.features.handoff.write import hand_off

        return self._run(
            lambda caller: hand_off(caller, packet, vault=vault, allow_unredacted=allow_unredacted)
        )

    def resume(self, id: str | None = None, *, budget: int = DEFAULT_BUDGET) -> Resumed:
        """The briefing to continue from: this branch's latest, or the project's only open one."""
        return self._run(lambda caller: resume(caller, id, budget))

    def close_handoff(self, id: str) -> Changed:
        """Mark a handoff as finished."""
        from carnet.features.handoff.write import close

        return self._run(lambda caller: close(caller, id))

    def context(self, *, budget: int = DEFAULT_BUDGET) -> Context:
        """What an agent should know as it starts: rules, preferences, conventions and open work."""
        return self._run(lambda caller: context(caller, budget))

    def capabilities(self, name: str | None = None) -> "Capabilities":
        """What can be invoked, and the procedures. `name` narrows it: `api` or `api.action`."""
        from carnet.features.broker.catalog import list_capabilities

        return self._run(lambda caller: list_capabilities(caller, name))

    def invoke(
        self,
        capability: str,
        action: str,
        params: Mapping[str, Any] | None = None,
        *,
        connection: str | None = None,
    ) -> "Invoked":
        """Make one HTTP call to an approved capability. Its secret never reaches the caller."""
        from carnet.features.broker.invoke import prepare

        return self._perform(
            self._session.run(
                lambda store: prepare(
                    store, self._actor, capability, action, params or {}, connection
                )
            )
        )

    def import_path(
        self,
        path: AnyPath,
        *,
        scope: str | None = None,
        module: str | None = None,
        vault: str | None = None,
        dry_run: bool = False,
        progress: Callable[[str, int, int], None] | None = None,
    ) -> Imported:
        """Import a file or folder. `progress` is told the stage, the part done, and the total."""
        from carnet.features.importers.run import Target, import_path
        from carnet.storage.bulk_embedding import embedding_alongside

        target = Target(scope=scope, module=module, vault=vault, dry_run=dry_run)
        told = progress or (lambda *_: None)

        def work(caller: Caller) -> Imported:
            with nullcontext() if dry_run else embedding_alongside(caller.store):
                return import_path(caller, self._path(path), target, told)

        return self._run(work, dry_run=dry_run)

    def export(
        self,
        path: AnyPath,
        *,
        format: Literal["okf", "jsonl"] | None = None,
        vault: str = PERSONAL,
        with_forgotten: bool = False,
    ) -> Exported:
        """Write a vault to a new `.jsonl` file, or to a new folder as an OKF bundle."""
        from carnet.features.export import export

        return self._run(
            lambda caller: export(
                caller, self._path(path), format=format, vault=vault, with_forgotten=with_forgotten
            )
        )

    def purge(self, id: Ids, *ids: str) -> Changed:
        """Erase these memories for good, from history too, and on other machines as they sync."""
        from carnet.features.sync.purge import purge

        return self._run(lambda caller: purge(caller, _listed(id, ids)))

    def sync(
        self, *, remote: str | None = None, vault: str | None = None, prompts: bool = False
    ) -> Synced:
        """Exchange changes with the remotes now. With `prompts`, git may ask for a password."""
        from carnet.features.sync.commands import sync

        return self._session.run_sync(
            lambda store: sync(store, self._path("."), url=remote, vault=vault, prompts=prompts)
        )

    def sync_status(self, *, ask_remotes: bool = True) -> Synced:
        """Each vault's remote, how far ahead and behind it is, and how its last sync went."""
        from carnet.features.sync.commands import status

        return self._session.run(lambda store: status(store, ask_remotes=ask_remotes))

    def project(self) -> ProjectInfo:
        """The project that this folder belongs to."""
        return self._run(lambda caller: settings.describe(caller, caller.project))

    def doctor(self) -> Diagnosis:
        """Check git, the vaults, the index and the model."""
        from carnet.features.doctor import diagnose

        return self._session.run(diagnose)

    def _run(
        self,
        work: Callable[[Caller], T],
        reading_seconds: float = math.inf,
        *,
        dry_run: bool = False,
    ) -> T:
        return self._session.run(
            lambda store: work(
                locate(store, self._actor, self._cwd, self._project, dry_run=dry_run).within(
                    self._module
                )
            ),
            reading_seconds,
        )

    def _perform(self, call: "Call") -> "Invoked":
        from carnet.features.broker.invoke import perform

        return perform(call)

    def _for(
        self, actor: str, cwd: str | None, project: str | None, module: str | None = None
    ) -> Self:
        """The same memory for another caller, as a server needs at each request."""
        other = copy.copy(self)
        other._actor, other._module = actor, module
        other._cwd = _folder(self._path(cwd)) if cwd else self._cwd
        other._project = project or self._project
        return other

    def _path(self, path: AnyPath) -> Path:
        return (self._cwd or Path()) / os.path.expanduser(path)


def _folder(path: AnyPath) -> Path:
    with disk_errors():
        if "\0" not in str(path) and os.path.isdir(folder := os.path.expanduser(path)):
            return Path(folder).resolve()
    raise CarnetError("not_found", f"{str(path)[:200]!r} is not a folder. Give one that exists.")


def _listed(first: Ids, others: Sequence[str]) -> list[str]:
    return [*([first] if isinstance(first, str) else first), *others]
