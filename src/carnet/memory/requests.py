"""The arguments of the operations on memories. Commands import this, so it imports little."""

import os
from collections.abc import Sequence
from dataclasses import field, replace
from typing import Annotated, Literal

from carnet.errors import CarnetError
from carnet.model.arguments import Option
from carnet.model.fields import LISTS, TYPE, MemoryFields
from carnet.model.record import record
from carnet.model.results import DEFAULT_BUDGET
from carnet.text.dates import When
from carnet.text.plain import Several

SCOPE = Option(
    "Where it applies. By default the project, or global outside one.",
    choices=("global", "project", "module"),
    for_agents="",
)
MODULE = Option(
    "A named module, or a folder from the repository's top.", "NAME|PATH", for_agents="Folder"
)
VAULT = Option("A vault other than the personal one.", "NAME")
TOPIC = Option("A folder within the scope.", "FOLDER")
ALL_PROJECTS = Option("Other projects' too.", for_agents="")
DRY_RUN = Option("Only show what would change.")
SINCE = Option("From then on, such as 7d.", "DATE|SPAN")
UNTIL = Option("Up to then, that day included.", "DATE|SPAN")

Verdict = Literal["wrong", "irrelevant"]


@record
class Remember(MemoryFields):
    text: str = field(kw_only=False)
    scope: Annotated[str | None, SCOPE] = None
    module: Annotated[str | None, MODULE] = None
    vault: Annotated[str | None, VAULT] = None
    topic: Annotated[str | None, TOPIC] = None
    key: Annotated[
        str | None,
        Option(
            "Names what this is the value of; it supersedes the earlier value.",
            for_agents="Supersedes its last value",
        ),
    ] = None
    replaces: Annotated[
        Several,
        Option(
            "The memory that this one corrects. A global one is only overridden here, unless "
            "--scope is global.",
            "ID",
            for_agents="Id that this corrects",
        ),
    ] = None
    distinct_from: Annotated[
        Several, Option("A memory that looks like this one, and holds too.", "ID", for_agents="")
    ] = None
    source: Annotated[Several, Option("Where it comes from, such as a URL.", for_agents="")] = None
    stale_after: Annotated[When, Option("When to check it again, such as 90d.", "DATE|SPAN")] = None
    watch: Annotated[
        Several,
        Option(
            "It is stale once this file changes.", "PATH", for_agents="File; stale once it changes"
        ),
    ] = None
    binding: Annotated[bool, Option("A shared vault's rule, which overrides all others.")] = False
    this_machine: Annotated[bool, Option("It is true on this machine only.", for_agents="")] = False


PLURALS = {field.key: name for name, field in LISTS.items() if field.key != name}
"""Maps plural field names, such as `tags`, to the `remember` arguments that they are aliases of."""
PLURALS["sources"] = "source"


@record
class Edit(MemoryFields):
    id: str = field(kw_only=False)
    text: str | None = field(kw_only=False, default=None)
    is_same_fact: bool = False
    """Whether a new text keeps the memory's date, however much it differs."""
    seen: str | None = None
    """The version that the editor opened. The edit fails if the memory has changed since."""


@record
class Filters:
    """The options by which both `recall` and `list` narrow their results."""

    type: Annotated[str | None, replace(TYPE, for_agents=None)] = None
    all_projects: Annotated[bool, ALL_PROJECTS] = False
    since: Annotated[When, SINCE] = None
    until: Annotated[When, UNTIL] = None
    tag: Annotated[str | None, Option("Only those with this tag.")] = None
    source: Annotated[
        str | os.PathLike[str] | None, Option("Only from this file, folder or URL.", "PATH")
    ] = None


@record
class Recall(Filters):
    query: str = field(kw_only=False)
    limit: Annotated[int, Option("The most results.", for_agents="")] = 10
    budget: Annotated[
        int, Option("The most tokens.", for_agents=f"Tokens, default {DEFAULT_BUDGET}")
    ] = DEFAULT_BUDGET
    clue: Annotated[
        str | None,
        Option(
            "Which one you mean, after an ambiguous reply.",
            "WORDS",
            for_agents="Which one, if ambiguous",
        ),
    ] = None
    history: Annotated[
        bool, Option("Superseded memories and earlier wordings too.", for_agents="")
    ] = False
    as_of: Annotated[When, Option("What held on that date.", "DATE", for_agents="Date")] = None
    conversations: Annotated[bool, Option("Search past conversations instead.", for_agents="")] = (
        False
    )


@record
class ListMemories(Filters):
    state: Annotated[
        Literal["current", "outdated", "draft", "forgotten", "deleted"], Option("Which memories.")
    ] = "current"
    vault: Annotated[str | None, Option("Only those in this vault.", "NAME")] = None
    by: Annotated[
        str | None, Option("Only those by this agent or person, such as codex.", "AUTHOR")
    ] = None
    stale: Annotated[bool, Option("Only those that need checking again.")] = False
    limit: Annotated[int | None, Option("So many instead of one page.")] = None


@record
class Selection:
    """The memories to forget or restore."""

    ids: Sequence[str] = ()
    tag: Annotated[
        str | None, Option("All with this tag, in every project unless one is named.")
    ] = None
    source: Annotated[
        str | os.PathLike[str] | None, Option("All from this file, folder or URL.", "PATH")
    ] = None
    deleted: Annotated[bool, Option("The files whose deletion is held back.")] = False
    dry_run: Annotated[bool, DRY_RUN] = False
    with_forgotten: bool = False
    """Also select forgotten memories, which the plan for a purge has to include."""

    def __post_init__(self) -> None:
        if self.is_filter and (self.ids or self.deleted):
            raise CarnetError("invalid", "Give ids, or a tag or source, but not both.")

    @property
    def is_filter(self) -> bool:
        return self.tag is not None or self.source is not None
