"""What operations return. With `--json` a command prints the same fields."""

from dataclasses import field
from typing import Any, Literal, get_args

from carnet.model.record import record


@record
class Result:
    notes: list[str] = field(default_factory=list)
    """Remarks for the caller, such as that only keywords were searched."""


@record
class Mention:
    """A short reference to a related memory."""

    id: str
    text: str
    date: str | None


@record
class Entry:
    """One memory, as it is recalled or listed."""

    id: str
    text: str
    title: str
    type: str
    scope: str
    project: str | None
    module: str | None
    vault: str
    key: str | None
    date: str | None
    by: str | None
    source: str | None
    path: str
    flags: list[str]
    tags: list[str]
    section: str | None = None
    """The heading above `text`, when that is a part of a long note."""
    partial: bool = False
    """Whether `text` is only a part of the memory. `browse` shows the rest."""
    replaced: Mention | None = None
    """The superseded memory whose wording the question matched."""
    paths: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    pinned: bool = False
    stops: bool = False
    """Whether this memory blocks an agent's first attempt at one of its `commands`."""
    branch: str | None = None
    task: str | None = None
    """The goal of the handoff in which this memory was learned."""
    gone: list[str] = field(default_factory=list)
    """Files that this memory names, and that were renamed or deleted since."""
    questioned_by: list[Mention] = field(default_factory=list)
    """Newer memories that may replace this one, and have not been reviewed yet."""


@record
class Remembered(Result):
    status: Literal["created", "duplicate", "superseded", "pending"]
    id: str
    path: str
    superseded: list[str]
    related: list[Mention]
    type: str
    scope: str
    project: str | None
    module: str | None
    vault: str
    overrides: list[str] = field(default_factory=list)
    """Memories of a wider scope that give way to this one here, and still hold elsewhere."""
    paths: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    delivery: str = ""
    """A description of when the memory will reach an agent that does not ask for it."""


@record
class Passage:
    """A part of a past conversation: something once said, which may since have changed."""

    id: str
    text: str
    role: Literal["user", "assistant"]
    date: str
    """When the passage was said, in the user's time zone."""
    conversation: str
    project: str | None
    source: str
    client: str
    tools: bool = False
    """Whether the passage lists the assistant's commands and files, and how their errors begin."""
    partial: bool = False
    flags: list[str] = field(default_factory=list)


@record
class Recalled(Result):
    status: Literal["ok", "ambiguous", "none"]
    """The outcome for memories, or for passages if only conversations were searched."""
    results: list[Entry]
    omitted: int
    passages: list[Passage] = field(default_factory=list)


@record
class Conversation:
    id: str
    title: str
    """The user's first words."""
    client: str
    project: str | None
    began: str
    date: str
    """The date of the conversation's last turn."""
    passages: int
    source: str


@record
class Conversations(Result):
    conversations: list[Conversation]
    omitted: int


@record
class Transcript(Result):
    conversation: Conversation
    passages: list[Passage]
    """One passage for each turn, which is whole unless it is marked `partial`."""
    cursor: str | None = None


@record
class Lessons(Result):
    passages: list[Passage]
    """Passages that teach something, each flagged as a `rule`, `correction` or `fix`."""
    cursor: str | None = None


@record
class Erased(Result):
    status: Literal["planned", "forgotten"]
    ids: list[str]
    passages: int


@record
class Following(Result):
    follow: bool | None
    """Whether new sessions are archived as they happen. None until the user has been asked."""
    exclude: list[str]
    keep_days: int
    max_megabytes: int


@record
class Listed(Result):
    memories: list[Entry]
    omitted: int


@record
class Changed(Result):
    status: str
    """What was done, such as `forgotten`, `restored`, `edited` or `moved`."""
    ids: list[str]
    paths: list[str]
    memories: list[Entry] = field(default_factory=list)
    """When the status is `planned`: what would change."""


@record
class Version:
    text: str
    date: str | None
    by: str | None
    until: str | None
    """When git last saw this version. None for the current version."""


@record
class History(Result):
    id: str
    deleted: bool
    versions: list[Version]
    """The memory's versions, newest first."""


@record
class Reversal:
    id: str
    effect: str
    """What undoing does to the memory: `remove`, `bring back`, `revert` or `move back`."""
    text: str


@record
class Undone(Result):
    status: Literal["planned", "undone"]
    change: str
    action: str
    at: str
    by: str
    reversals: list[Reversal]
    omitted: int


@record
class Folder:
    path: str
    memories: int


@record
class Artifact:
    id: str
    path: str
    bytes: int
    content_type: str
    is_text: bool
    source: str
    """The capability and action that returned this artifact."""
    expires: str
    params: str = ""
    """The parameters of the call that returned this artifact, as JSON, cut short if long."""
    by: str = ""
    at: str = ""


@record
class ArtifactList(Result):
    artifacts: list[Artifact]
    omitted: int


@record
class Browsed(Result):
    """A page of a folder, or of one memory with its history and links."""

    folder: str | None = None
    folders: list[Folder] = field(default_factory=list)
    memories: list[Entry] = field(default_factory=list)
    memory: Entry | None = None
    history: list[Mention] = field(default_factory=list)
    replaced_by: list[Mention] = field(default_factory=list)
    links: list[Mention] = field(default_factory=list)
    earlier: list[Mention] = field(default_factory=list)
    """The memory's wordings before it was edited, each with the date on which it was replaced."""
    artifact: Artifact | None = None
    text: str | None = None
    """This page of the artifact; base64 if it is not text."""
    cursor: str | None = None
    conversations: list[Conversation] = field(default_factory=list)
    """The conversations in the folder `conversations`, or the one that `passages` are from."""
    passages: list[Passage] = field(default_factory=list)


@record
class Remark:
    path: str
    reason: str


@record
class Archived(Result):
    conversations: int
    """How many conversations got new passages."""
    passages: int
    secrets: int
    malformed: int
    problems: list[Remark]
    """The first of the malformed files and lines."""
    files: int
    unembedded: int
    """How many passages can be found by keywords only as yet."""
    dry_run: bool = False


@record
class Imported(Result):
    created: int
    updated: int
    duplicate: int
    skipped: list[Remark]
    warnings: list[Remark]
    """Files that were imported though something is wrong with them."""
    dry_run: bool


@record
class Exported(Result):
    path: str
    format: str
    count: int


@record
class ProjectInfo(Result):
    name: str | None
    """The project's name, or None outside any project."""
    folders: list[str] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    modules: dict[str, str] = field(default_factory=dict)
    uses: list[str] = field(default_factory=list)


@record
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


@record
class Diagnosis(Result):
    ok: bool
    checks: list[Check]


ReviewKind = Literal["pending", "conflict", "correction", "duplicate", "stale", "unused"]
REVIEW_KINDS: tuple[ReviewKind, ...] = get_args(ReviewKind)
"""The kinds of review item, the most urgent first."""


@record
class ReviewItem(Result):
    id: str
    kind: str
    reason: str
    memory: Entry
    others: list[Mention]
    version: str = ""
    """Give this to `approve` or `reject`, and they refuse if the item has changed since."""


@record
class Inbox(Result):
    items: list[ReviewItem]
    omitted: int
    files: list[Remark]
    """Files that have to be fixed by hand, such as one that is held back for a secret."""


@record
class TidyStep:
    action: Literal["merge", "retire", "propose"]
    id: str
    text: str
    into: str | None
    reason: str
    replaces: list[Mention] = field(default_factory=list)
    """For a proposal: what `text` would supersede, once it is approved."""


@record
class Tidied(Result):
    steps: list[TidyStep]
    applied: bool


@record
class PolicyInfo(Result):
    vault: str
    sensitive: str
    instructions: str
    shared_writes: str
    temporary_days: int
    rules: list[dict[str, str | None]]
    review_days: dict[str, int]


@record
class AuditEvent:
    at: str
    by: str
    action: str
    ids: list[str]
    change: str | None = None
    """For a write: what `undo` takes to reverse it."""


@record
class AuditLog(Result):
    events: list[AuditEvent]
    omitted: int


@record
class VaultStatus:
    name: str
    kind: str
    read_only: bool
    binding: bool
    path: str
    remote: str | None
    ahead: int
    behind: int
    last_success: str | None
    last_error: str | None
    received: int
    """How many files this sync brought in or changed."""
    deleted: int = 0
    """How many files this sync removed, because another machine had."""
    pushed: bool
    skipped: list[Remark]


@record
class Synced(Result):
    vaults: list[VaultStatus]


@record
class Joined(Result):
    ok: bool
    """Whether every vault was synced."""
    hub: str
    user: str
    token: str | None
    """The account token, if the account is new. Carnet does not store it."""
    vaults: list[VaultStatus]


@record
class HubToken(Result):
    user: str
    token: str


@record
class HubUser:
    id: str
    name: str
    display: str
    teams: dict[str, str]
    """The user's role in each of their teams."""
    email: str | None = None
    """The address by which single sign-on knows the user."""


@record
class HubUsers(Result):
    users: list[HubUser]


@record
class Backup(Result):
    status: Literal["saved", "restored"]
    path: str
    vaults: int


@record
class HandedOff(Result):
    id: str
    status: Literal["stored", "pending"]
    path: str
    project: str | None
    memories: list[str]
    """The ids of the dead ends and decisions that were remembered from the handoff."""


@record
class HandoffInfo:
    id: str
    file_id: str
    parent_id: str | None
    goal: str
    state: str
    """`open`, `continued`, `closed` or `draft`."""
    branch: str | None
    commit: str | None
    date: str | None
    by: str | None
    project: str | None
    vault: str
    path: str


@record
class Handoffs(Result):
    handoffs: list[HandoffInfo]
    omitted: int


@record
class Resumed(Result):
    status: Literal["ok", "ambiguous", "none"]
    packet: dict[str, Any] | None
    briefing: str
    candidates: list[HandoffInfo]


@record
class Context(Result):
    text: str
    ids: list[str]
    omitted: int
    why: dict[str, str] = field(default_factory=dict)
    """The reason why each of `ids` was delivered."""
    stops: bool = False
    """Whether the command's first attempt is blocked, and this context is shown instead."""


@record
class ActionInfo:
    name: str
    description: str
    method: str
    path: str
    """An HTTP action's path, or a command's arguments."""
    params: dict[str, dict[str, Any]]
    reads: bool = False
    """Whether the action changes nothing, going by its HTTP method or its own description."""


@record
class CapabilityInfo(Result):
    name: str
    title: str
    vault: str
    path: str
    state: Literal["ready", "needs_approval", "needs_secret", "invalid"]
    reason: str | None = None
    origin: str | None = None
    base_url: str | None = None
    secret: str | None = None
    sent_as: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    connections: list[str] = field(default_factory=list)
    actions: list[ActionInfo] = field(default_factory=list)
    text: str = ""
    digest: str | None = None
    kind: Literal["http", "command", "mcp"] = "http"
    program: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    """The environment variables of a program, or the headers that are sent to a remote server."""
    folder: str | None = None
    oauth: dict[str, str] = field(default_factory=dict)
    unlisted: list[str] = field(default_factory=list)
    """The names of the actions that `actions` leaves out."""


@record
class Capabilities(Result):
    capabilities: list[CapabilityInfo]
    procedures: list[Mention]


@record
class MovableServer:
    name: str
    clients: list[str]
    runs: str
    secrets: list[str]
    """The variables whose values would go into the secret store."""
    plain: list[str]
    """The variables that are not secret."""
    folder: str
    left_out: list[str]
    """Patterns for the tools that a client forbids, or asks about."""
    obstacle: str | None
    inherited: list[str] = field(default_factory=list)
    """The plain variables that the server got from the client's environment, and keeps."""
    withheld: list[str] = field(default_factory=list)
    """The keys in the client's environment that the server no longer gets."""


@record
class MovableServers(Result):
    servers: list[MovableServer]


@record
class Invoked(Result):
    status: int
    """The HTTP status. A tool or a command gives 200, or 500 if it reports a failure."""
    body: str
    """The response's text, or a summary of it when it became an artifact."""
    artifact: str | None
    headers: dict[str, str]
    kind: Literal["http", "command", "mcp"] = "http"
    exit_code: int | None = None


@record
class SecretInfo:
    name: str
    connection: str
    stored_in: str


@record
class Secrets(Result):
    secrets: list[SecretInfo]


@record
class Step:
    capability: str
    action: str
    params: dict[str, Any]
    missing: list[str]
    """The required parameters that the request does not give."""
    procedure: str | None


@record
class Candidate:
    capability: str
    action: ActionInfo


@record
class Queried(Result):
    status: Literal["answer", "plan", "none"]
    answer: str = ""
    citations: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    model: str | None = None
    """The language model that wrote this, if one did."""
    dropped: list[str] = field(default_factory=list)
    """What the model named that does not exist."""
    candidates: list[Candidate] = field(default_factory=list)
    """The actions that fit the request best, with their parameters. They are not a plan."""


@record
class Proposal:
    id: str | None
    """The proposed memory's id, or None in a dry run."""
    text: str
    type: str
    project: str | None
    source: str
    date: str | None


@record
class Captured(Result):
    proposals: list[Proposal]
    turns: int
    duplicate: int
    secrets: int
    refused: int
    malformed: int
    problems: list[Remark]
    """The first of the malformed files and lines."""
    dry_run: bool


@record
class FileChange:
    client: str
    action: str
    path: str
    purpose: str


@record
class SetUp(Result):
    ok: bool
    changes: list[FileChange]
    checks: list[Check]
    backups: str | None = None
    next_steps: list[str] = field(default_factory=list)


@record
class ProjectNames(Result):
    names: list[str]


@record
class DaemonStatus(Result):
    running: bool
    pid: int | None = None
    socket: str | None = None
