"""What operations return. With `--json` a command prints the same fields."""

from dataclasses import field
from typing import Any, Literal, get_args

from carnet.domain.record import record


@record
class Result:
    notes: list[str] = field(default_factory=list)
    """What the caller should know besides, such as that only keywords were searched."""


@record
class Mention:
    """Another memory, in short."""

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
    """There is more to read with `browse`."""
    replaced: Mention | None = None
    """The superseded memory whose wording the question matched."""
    paths: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    pinned: bool = False
    stops: bool = False
    """It stops the first attempt at one of its `commands`."""
    branch: str | None = None
    task: str | None = None
    """The goal of the handoff that it was learned in."""
    gone: list[str] = field(default_factory=list)
    """Files that it names, and that were renamed or deleted since."""
    questioned_by: list[Mention] = field(default_factory=list)
    """Newer memories that may replace it. Nobody has said yet whether they do."""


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
    """When it will reach an agent that does not ask for it."""


@record
class Passage:
    """A part of a past conversation: something once said, which may since have changed."""

    id: str
    text: str
    role: Literal["user", "assistant"]
    date: str
    """In the user's time zone."""
    conversation: str
    project: str | None
    source: str
    client: str
    tools: bool = False
    """It lists the assistant's commands and files, and the heads of their errors."""
    partial: bool = False
    flags: list[str] = field(default_factory=list)


@record
class Recalled(Result):
    status: Literal["ok", "ambiguous", "none"]
    """It speaks of the memories, unless only conversations were searched."""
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
    """Of its last turn."""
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
    """A whole turn each, unless it is `partial`."""
    cursor: str | None = None


@record
class Lessons(Result):
    passages: list[Passage]
    """Each is flagged as a `rule`, `correction` or `fix`."""
    cursor: str | None = None


@record
class Erased(Result):
    status: Literal["planned", "forgotten"]
    ids: list[str]
    passages: int


@record
class Following(Result):
    follow: bool | None
    """None until the user has been asked."""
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
    """When git last saw it. None for the present one."""


@record
class History(Result):
    id: str
    deleted: bool
    versions: list[Version]
    """Newest first."""


@record
class Reversal:
    id: str
    effect: str
    """`remove`, `bring back`, `revert` or `move back`."""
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
    """The capability and action that returned it."""
    expires: str
    params: str = ""
    """What that call was given, as JSON, and cut short if it is long."""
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
    """Its own wordings before it was edited, each with the date on which that ended."""
    artifact: Artifact | None = None
    text: str | None = None
    """This page of the artifact; base64 if it is not text."""
    cursor: str | None = None
    conversations: list[Conversation] = field(default_factory=list)
    """Those in the folder `conversations`, or the one that `passages` are from."""
    passages: list[Passage] = field(default_factory=list)


@record
class Remark:
    path: str
    reason: str


@record
class Archived(Result):
    conversations: int
    """How many got new passages."""
    passages: int
    secrets: int
    malformed: int
    problems: list[Remark]
    """The first of what was malformed."""
    files: int
    unembedded: int
    """How many passages can be found by keywords only as yet."""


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
    """None outside any project."""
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
"""The most pressing first."""


@record
class ReviewItem(Result):
    id: str
    kind: str
    reason: str
    memory: Entry
    others: list[Mention]
    version: str = ""
    """For `approve` and `reject`, which then refuse if the matter has changed since."""


@record
class Inbox(Result):
    items: list[ReviewItem]
    omitted: int
    files: list[Remark]
    """Files that have to be mended by hand, such as one that is held back for a secret."""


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
    """How many it removed, because another machine had."""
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
    """The account token, if the account is new. It is kept nowhere."""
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
    """Their role in each."""
    email: str | None = None
    """What they sign on with."""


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
    """The ids of the dead ends and decisions that were remembered from it."""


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
    """What brought each of `ids`."""
    stops: bool = False
    """The command is stopped at its first attempt, and this is shown in its place."""


@record
class ActionInfo:
    name: str
    description: str
    method: str
    path: str
    """For a command, its arguments."""
    params: dict[str, dict[str, Any]]
    reads: bool = False
    """Whether it changes nothing, by its method or by its own word."""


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
    """What a program finds in its environment, or a remote server in its headers."""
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
    """The others."""
    folder: str
    left_out: list[str]
    """Patterns for the tools that a client forbids, or asks about."""
    obstacle: str | None
    inherited: list[str] = field(default_factory=list)
    """The plain variables that it got from the client's environment, and keeps."""
    withheld: list[str] = field(default_factory=list)
    """The keys in that environment that it no longer gets."""


@record
class MovableServers(Result):
    servers: list[MovableServer]


@record
class Invoked(Result):
    status: int
    """HTTP's. For a tool or a command, 200, or 500 if it says that it failed."""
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
    """None in a dry run."""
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
    """The first of what was malformed."""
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
