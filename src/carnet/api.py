"""`Carnet`, the Python interface. Most of its methods are rows of the table of operations."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from carnet.conversations.results import Archived, Erased
from carnet.curator.results import Captured, Tidied
from carnet.importers.results import Imported
from carnet.memory.results import Undone
from carnet.model.origin import Progress
from carnet.model.results import Changed, Diagnosis
from carnet.runtime.backend import Requester, local_origin
from carnet.runtime.local import LocalBackend
from carnet.runtime.operations import PublicOperations
from carnet.store.config import Home
from carnet.text.dates import When
from carnet.text.plain import Several

Ids = str | Sequence[str]
AnyPath = str | os.PathLike[str]


class Carnet(PublicOperations):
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

    def _send(self, operation: str, arguments: Mapping[str, Any]) -> object:
        return self._backend.call(operation, arguments, self._asking.origin)

    def undo(self, change: str | None = None, *, dry_run: bool = False) -> Undone:
        """Take back this machine's last change, or the one with this id in the audit log."""
        return self._asking.undo(change, dry_run=dry_run)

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
        return self._asking.move(
            _all(id, ids), scope=scope, module=module, topic=topic, vault=vault, dry_run=dry_run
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
        return self._asking.forget(
            ids=_all(id, ids), tag=tag, source=source, deleted=deleted, dry_run=dry_run
        )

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
        return self._asking.restore(
            ids=_all(id, ids), tag=tag, source=source, deleted=deleted, dry_run=dry_run
        )

    def purge(self, id: Ids, *ids: str) -> Changed:
        """Erase these memories for good, from history too, and on other machines as they sync."""
        return self._asking.purge(_all(id, ids))

    def confirm(self, id: Ids, *ids: str, dry_run: bool = False) -> Changed:
        """Say that these memories still hold, which renews them."""
        return self._asking.confirm(_all(id, ids), dry_run=dry_run)

    def approve(self, id: Ids, *ids: str, seen: Several = None, dry_run: bool = False) -> Changed:
        """Accept what `review` proposes. `seen` has the `version` of each item as it was shown."""
        return self._asking.approve(_all(id, ids), seen, dry_run=dry_run)

    def reject(self, id: Ids, *ids: str, seen: Several = None, dry_run: bool = False) -> Changed:
        """Turn down what `review` proposes. `seen` is as for `approve`."""
        return self._asking.reject(_all(id, ids), seen, dry_run=dry_run)

    def tidy(self, plan: Tidied | None = None) -> Tidied:
        """Plan to merge repeats and retire what has expired. Given such a plan, carry it out."""
        return self._asking.apply_tidy(plan.steps) if plan else self._asking.plan_tidy()

    def import_path(
        self,
        path: AnyPath,
        *,
        scope: str | None = None,
        module: str | None = None,
        vault: str | None = None,
        dry_run: bool = False,
        everything: bool = False,
        progress: Progress | None = None,
    ) -> Imported:
        """Import a file or folder. Of a repository, only agents' rules unless `everything` is set.

        `progress` is told the stage, the part done, and the total.
        """
        asking = self._asking.but(progress=progress)
        return asking.import_path(
            path, scope=scope, module=module, vault=vault, dry_run=dry_run, everything=everything
        )

    def reindex(self, *, rebuild: bool = False, progress: Progress | None = None) -> Diagnosis:
        """Finish building the index. `progress` is as for `import_path`."""
        return self._asking.but(progress=progress).reindex(rebuild=rebuild)

    def capture(self, *paths: AnyPath, dry_run: bool = False, use_model: bool = True) -> Captured:
        """Archive transcripts or text for the curator. A configured model drafts their lessons."""
        return self._asking.capture(paths, dry_run=dry_run, use_model=use_model)

    def add_conversations(
        self, *paths: AnyPath, dry_run: bool = False, progress: Progress | None = None
    ) -> Archived:
        """Take transcripts or exports into this machine's archive."""
        return self._asking.but(progress=progress).add_conversations(paths, dry_run=dry_run)

    def forget_conversations(
        self,
        *ids: str,
        project: str | None = None,
        before: When = None,
        everything: bool = False,
        dry_run: bool = False,
    ) -> Erased:
        """Erase conversations for good: these, a project's, or what was said before a time."""
        return self._asking.forget_conversations(
            ids, project=project, before=before, everything=everything, dry_run=dry_run
        )


def _all(first: Ids, others: Sequence[str]) -> list[str]:
    return [first, *others] if isinstance(first, str) else [*first, *others]
