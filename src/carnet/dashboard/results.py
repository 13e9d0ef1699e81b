"""The result types of the dashboard's operations. They are not a public interface."""

from typing import Literal

from carnet.broker.results import SecretInfo
from carnet.conversations.results import Conversation, Passage
from carnet.curator.results import CuratorRun
from carnet.handoff.results import HandoffInfo
from carnet.memory.results import Editable, PolicyInfo, Usage
from carnet.model.record import record
from carnet.model.results import Artifact, Entry, Mention
from carnet.projects.results import ProjectInfo


@record
class RecentChange:
    at: str
    verb: str
    what: str
    by: str
    entry: Entry | None


@record
class Paging:
    """The position of one page in a list."""

    start: int
    size: int
    total: int


@record
class Use:
    """One audit event in which an agent was given memories."""

    at: str
    by: str
    action: str
    memories: list[Mention]
    others: int


@record
class Session:
    id: str
    client: str
    project: str | None
    began: str
    memories: int
    unasked_tokens: int
    asked_tokens: int


@record
class Given:
    memory: Mention | None
    since: str
    """What has become of the memory, such as `edited` or `outdated`. Empty if nothing has."""


@record
class Moment:
    """One delivery to a session, or one reply to its agent."""

    at: str
    event: str
    places: list[str]
    tokens: int
    given: list[Given]
    others: int
    episodes: list[tuple[str, str]]
    """Each episode's id, and its conversation's title unless that has been erased."""


@record
class SessionsPage:
    sessions: list[Session]
    paging: Paging


@record
class SessionPage:
    session: Session
    moments: list[Moment]
    paging: Paging


@record
class Helping:
    tokens: dict[str, dict[str, int]]
    """By day: the `unasked` and `asked` tokens of its sessions, on average."""
    mean_tokens: int
    sessions: int
    latest: list[Session]
    arriving: list[tuple[Mention, int]]
    disputed: list[tuple[Mention, str]]
    never_used: list[Mention]
    unused: int
    used_since: str | None
    """The day on which the audit log's records of reads begin."""


@record
class Overview:
    attention: dict[str, int]
    """How many items of each kind await review."""
    runs: int
    """How many of the curator's runs are in the review inbox."""
    is_whole: bool
    """Whether the counts in `attention` are complete."""
    capabilities: int
    problems: int
    memories: int
    projects: int
    helping: Helping
    uses: list[Use]
    changes: list[RecentChange]
    days: dict[str, dict[str, int]]
    """Each day's `reads` and `writes`."""
    actors: list[tuple[str, dict[str, int], str]]
    """Each actor's name, their `reads` and `writes`, and when they were last seen."""
    machines: list[tuple[str, str]]
    """The user's other machines, each with when it last synced."""


@record
class Answer:
    label: str
    effect: str
    outcome: str
    """The key of the message that says what was done."""


@record
class Side:
    entry: Entry
    only_on: str | None
    written_on: str
    """The machine that a side of a conflict came from, if git knows it."""


@record
class ReviewCard:
    kind: str
    reason: str
    sides: list[Side]
    """The memories to compare, the reviewed one first."""
    answers: list[Answer]
    """What approving does, and then what rejecting does."""
    versions: list[str]


@record
class ReviewCards:
    cards: list[ReviewCard]


@record
class ReviewPage(ReviewCards):
    counts: dict[str, int]
    paging: Paging
    is_whole: bool
    compared: int
    """How many of the newest memories were compared with the rest, or 0 if all were."""
    problems: list[tuple[str, str]]
    more_problems: int
    runs: list[CuratorRun]


@record
class LastChange:
    reference: str
    """The argument for `undo`. Empty if the memory's latest change is not the caller's."""


@record
class Wording:
    id: str
    text: str
    date: str | None
    by: str | None
    how: Literal["written", "corrected", "edited"]
    is_current: bool


@record
class HandoffsPage:
    handoffs: list[HandoffInfo]
    paging: Paging
    counts: dict[str, int]
    """The number of handoffs in each state."""


@record
class HandoffPage:
    handoff: HandoffInfo
    briefing: str
    chain: list[HandoffInfo]
    """This handoff and the others in its chain, newest first."""
    paging: Paging


@record
class MemoryPage(Editable):
    state: str
    review: str
    file: str
    topic: str
    machine: str | None
    due: str | None
    confirmations: list[tuple[str, str]]
    sources: list[str]
    passages: dict[str, str]
    """By source: the id of the passage that it cites, if this machine's archive has that."""
    watches: list[str]
    own_title: str
    timing: str
    """The memory's `when`, if its card has one."""
    usage: Usage
    is_whole: bool
    is_writable: bool
    is_memory: bool
    place: str
    """The memory's `vault/path`. The move form submits it, and fails if it has changed."""
    wordings: list[Wording]
    """The texts that the memory has had, newest first."""
    earlier: int
    """How many older texts were left out of `wordings`."""
    readers: list[tuple[str, int, str]]
    """Each reader's name, how often they read the memory, and when they last did."""
    readers_since: str | None
    """The time from which `readers` counts, if older audit entries were left out."""
    links: list[Entry]
    more_links: int
    reach: "Reach"
    questions: list[ReviewCard]


@record
class Reach:
    """When a memory arrives, and at which of its repository's files."""

    delivery: str
    remarks: list[str]
    files: list[str]
    reached: int
    total: int
    """The number of files in the repository, or 0 if no checkout of it is at hand."""


@record
class LogDetails:
    titles: dict[str, str]
    undone: list[str]
    """The changes that have been undone."""


@record
class Branch:
    label: str
    depth: int
    folder: str
    count: int


@record
class Found:
    entries: list[Entry]
    versions: list[str]
    places: list[str]
    """Each memory's `vault/path`. The move form submits it, and fails if it has changed."""
    notes: list[str]
    paging: Paging
    tree: list[Branch]
    more_branches: int


@record
class Choices:
    """The options that the dashboard's forms offer."""

    projects: list[ProjectInfo]
    vaults: list[str]
    writable: list[str]
    default_vault: str


@record
class Served:
    """The project that `carnet serve` was started in."""

    project: ProjectInfo
    root: str
    names: list[str]
    """What a person may call it, in lower case."""


@record
class Preview:
    text: str
    ranked: list[tuple[Entry, list[float]]]
    """The recalled memories, each with its semantic, keyword and total score if it matched."""
    brought: list[tuple[Mention, str]]
    """The memories that a hook would give the agent, each with the reason."""
    left_out: list[tuple[Mention, str]]
    """Those that nearly arrived, each with the reason."""
    omitted: int
    """How many more the budget cut than `left_out` names."""
    clients: list[str]
    project: str | None
    off: str
    """Why agents get none of this, if Carnet is switched off there."""


@record
class VaultSettings:
    policies: list[PolicyInfo]
    secrets: dict[str, list[SecretInfo]]


@record
class ArtifactPage:
    artifact: Artifact
    text: str
    cut: bool


@record
class ConversationsPage:
    conversations: list[Conversation]
    total: int
    passages: list[Passage]
    """The passages that a search of the conversations found."""
    previous: int | None
    next: int | None
    follow: bool
    notes: list[str]


@record
class ConversationPage:
    conversation: Conversation
    passages: list[Passage]
    outline: list[Passage]
    """The start of the task of each of the conversation's episodes."""
    episodes: dict[str, Passage]
    """The episodes that `passages` are in, each by the id of the first of those."""
    chosen: Passage | None
    chosen_turn: str | None
    """The turn in `passages` that contains the chosen passage."""
    previous: int | None
    next: int | None
