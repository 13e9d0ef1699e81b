"""What operations return. With `--json` a command prints the same fields."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args


@dataclass(frozen=True, kw_only=True)
class Result:
    notes: list[str] = field(default_factory=list)
    """What the caller should know besides, such as that only keywords were searched."""


@dataclass(frozen=True, kw_only=True)
class Mention:
    """Another memory, in short."""

    id: str
    text: str
    date: str | None


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Recalled(Result):
    status: Literal["ok", "ambiguous", "none"]
    results: list[Entry]
    omitted: int


@dataclass(frozen=True, kw_only=True)
class Listed(Result):
    memories: list[Entry]
    omitted: int


@dataclass(frozen=True, kw_only=True)
class Changed(Result):
    status: str
    """What was done, such as `forgotten`, `restored`, `edited` or `moved`."""
    ids: list[str]
    paths: list[str]
    memories: list[Entry] = field(default_factory=list)
    """When the status is `planned`: what would change."""


@dataclass(frozen=True, kw_only=True)
class Version:
    text: str
    date: str | None
    by: str | None
    until: str | None
    """When git last saw it. None for the present one."""


@dataclass(frozen=True, kw_only=True)
class History(Result):
    id: str
    deleted: bool
    versions: list[Version]
    """Newest first."""


@dataclass(frozen=True, kw_only=True)
class Reversal:
    id: str
    effect: str
    """`remove`, `bring back`, `revert` or `move back`."""
    text: str


@dataclass(frozen=True, kw_only=True)
class Undone(Result):
    status: Literal["planned", "undone"]
    change: str
    action: str
    at: str
    by: str
    reversals: list[Reversal]
    omitted: int


@dataclass(frozen=True, kw_only=True)
class Folder:
    path: str
    memories: int


@dataclass(frozen=True, kw_only=True)
class Artifact:
    id: str
    path: str
    bytes: int
    content_type: str
    is_text: bool
    source: str
    """The capability and action that returned it."""
    expires: str


@dataclass(frozen=True, kw_only=True)
class ArtifactList(Result):
    artifacts: list[Artifact]
    omitted: int


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Remark:
    path: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Imported(Result):
    created: int
    updated: int
    duplicate: int
    skipped: list[Remark]
    warnings: list[Remark]
    """Files that were imported though something is wrong with them."""
    dry_run: bool


@dataclass(frozen=True, kw_only=True)
class Exported(Result):
    path: str
    format: str
    count: int


@dataclass(frozen=True, kw_only=True)
class ProjectInfo(Result):
    name: str | None
    """None outside any project."""
    folders: list[str] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    modules: dict[str, str] = field(default_factory=dict)
    uses: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Result):
    ok: bool
    checks: list[Check]


ReviewKind = Literal["pending", "conflict", "correction", "duplicate", "stale", "unused"]
REVIEW_KINDS: tuple[ReviewKind, ...] = get_args(ReviewKind)
"""The most pressing first."""


@dataclass(frozen=True, kw_only=True)
class ReviewItem(Result):
    id: str
    kind: str
    reason: str
    memory: Entry
    others: list[Mention]
    version: str = ""
    """For `approve` and `reject`, which then refuse if the matter has changed since."""


@dataclass(frozen=True, kw_only=True)
class Inbox(Result):
    items: list[ReviewItem]
    omitted: int
    files: list[Remark]
    """Files that have to be mended by hand, such as one that is held back for a secret."""


@dataclass(frozen=True, kw_only=True)
class TidyStep:
    action: Literal["merge", "retire", "propose"]
    id: str
    text: str
    into: str | None
    reason: str
    replaces: list[Mention] = field(default_factory=list)
    """For a proposal: what `text` would supersede, once it is approved."""


@dataclass(frozen=True, kw_only=True)
class Tidied(Result):
    steps: list[TidyStep]
    applied: bool


@dataclass(frozen=True, kw_only=True)
class PolicyInfo(Result):
    vault: str
    sensitive: str
    instructions: str
    shared_writes: str
    temporary_days: int
    rules: list[dict[str, str | None]]
    review_days: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class AuditEvent:
    at: str
    by: str
    action: str
    ids: list[str]
    change: str | None = None
    """For a write: what `undo` takes to reverse it."""


@dataclass(frozen=True, kw_only=True)
class AuditLog(Result):
    events: list[AuditEvent]
    omitted: int


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Synced(Result):
    vaults: list[VaultStatus]


@dataclass(frozen=True, kw_only=True)
class Joined(Result):
    ok: bool
    """Whether every vault was synced."""
    hub: str
    user: str
    token: str | None
    """The account token, if the account is new. It is kept nowhere."""
    vaults: list[VaultStatus]


@dataclass(frozen=True, kw_only=True)
class HubToken(Result):
    user: str
    token: str


@dataclass(frozen=True, kw_only=True)
class HubUser:
    id: str
    name: str
    display: str
    teams: dict[str, str]
    """Their role in each."""


@dataclass(frozen=True, kw_only=True)
class HubUsers(Result):
    users: list[HubUser]


@dataclass(frozen=True, kw_only=True)
class Backup(Result):
    status: Literal["saved", "restored"]
    path: str
    vaults: int


@dataclass(frozen=True, kw_only=True)
class HandedOff(Result):
    id: str
    status: Literal["stored", "pending"]
    path: str
    project: str | None
    memories: list[str]
    """The ids of the dead ends and decisions that were remembered from it."""


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Handoffs(Result):
    handoffs: list[HandoffInfo]
    omitted: int


@dataclass(frozen=True, kw_only=True)
class Resumed(Result):
    status: Literal["ok", "ambiguous", "none"]
    packet: dict[str, Any] | None
    briefing: str
    candidates: list[HandoffInfo]


@dataclass(frozen=True, kw_only=True)
class Context(Result):
    text: str
    ids: list[str]
    omitted: int


@dataclass(frozen=True, kw_only=True)
class ActionInfo:
    name: str
    description: str
    method: str
    path: str
    params: dict[str, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Capabilities(Result):
    capabilities: list[CapabilityInfo]
    procedures: list[Mention]


@dataclass(frozen=True, kw_only=True)
class Invoked(Result):
    status: int
    body: str
    """The response's text, or a summary of it when it became an artifact."""
    artifact: str | None
    headers: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class SecretInfo:
    name: str
    connection: str
    stored_in: str


@dataclass(frozen=True, kw_only=True)
class Secrets(Result):
    secrets: list[SecretInfo]


@dataclass(frozen=True, kw_only=True)
class Step:
    capability: str
    action: str
    params: dict[str, Any]
    missing: list[str]
    """The required parameters that the request does not give."""
    procedure: str | None


@dataclass(frozen=True, kw_only=True)
class Queried(Result):
    status: Literal["answer", "plan", "none"]
    answer: str = ""
    citations: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    model: str | None = None
    """The language model that wrote this, if one did."""
    dropped: list[str] = field(default_factory=list)
    """What the model named that does not exist."""


@dataclass(frozen=True, kw_only=True)
class Proposal:
    id: str | None
    """None in a dry run."""
    text: str
    type: str
    project: str | None
    source: str
    date: str | None


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class FileChange:
    client: str
    action: str
    path: str
    purpose: str


@dataclass(frozen=True, kw_only=True)
class SetUp(Result):
    ok: bool
    changes: list[FileChange]
    checks: list[Check]
    backups: str | None = None
    next_steps: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ProjectNames(Result):
    names: list[str]


@dataclass(frozen=True, kw_only=True)
class DaemonStatus(Result):
    running: bool
    pid: int | None = None
    socket: str | None = None
