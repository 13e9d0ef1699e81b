"""Replies about projects, vaults, imports, review, the policy, clients, the daemon and the hub."""

from collections.abc import Iterable

from carnet.model.layout import PERSONAL
from carnet.model.replies.parts import (
    MOST_REMARKS,
    connecting,
    counted,
    entry_block,
    entry_line,
    lines_of,
    mention_lines,
    tail,
    where,
)
from carnet.model.results import (
    AuditLog,
    Backup,
    Captured,
    DaemonStatus,
    Diagnosis,
    Exported,
    FileChange,
    HubToken,
    HubUsers,
    Imported,
    Inbox,
    Joined,
    PolicyInfo,
    ProjectInfo,
    ProjectNames,
    ReviewItem,
    SetUp,
    Synced,
    Tidied,
)
from carnet.text.plain import clip, one_line

_MOST_PROPOSALS = 10
_MOST_PROBLEMS = 3


@lines_of.register
def _(result: ProjectInfo) -> Iterable[str]:
    if result.name is None:
        yield "No project here: memories are global. Make one with `carnet project set NAME`."
        return
    yield f"Project {result.name}"
    yield from (f"  folder: projects/{folder}" for folder in result.folders)
    yield from (f"  known as: {alias}" for alias in result.aliases)
    yield from (f"  module {name}: {path}" for name, path in result.modules.items())
    yield from (f"  uses: {name}" for name in result.uses)


@lines_of.register
def _(result: ProjectNames) -> Iterable[str]:
    yield from result.names or ["No projects yet."]


@lines_of.register
def _(result: Diagnosis) -> Iterable[str]:
    for check in result.checks:
        yield f"{check.status:8}{check.name}: {one_line(check.detail)}"


@lines_of.register
def _(result: Synced) -> Iterable[str]:
    for vault in result.vaults:
        options = {"read-only": vault.read_only, "rules accepted": vault.binding}
        traits = [vault.kind, *(name for name, chosen in options.items() if chosen)]
        name = vault.name if vault.name == PERSONAL else f"{vault.name} ({', '.join(traits)})"
        yield f"{name}: {vault.remote or f'no remote; set one with `{connecting(vault.name)}`'}"
        if not vault.remote:
            continue
        apart = vault.ahead or vault.behind or vault.last_error
        parts = [f"{vault.ahead} ahead, {vault.behind} behind" if apart else "in sync"]
        parts += [f"received {counted(vault.received, 'file')}"] if vault.received else []
        parts += [f"{counted(vault.deleted, 'file')} deleted elsewhere"] if vault.deleted else []
        parts += ["pushed"] if vault.pushed else []
        yield f"  {'; '.join(parts)}; last success {vault.last_success or 'never'}"
        if vault.deleted:
            yield "  `carnet list --state deleted` shows them, for `carnet restore`."
        if vault.last_error:
            yield f"  last error: {vault.last_error}"
        for skip in vault.skipped[:MOST_REMARKS]:
            yield f"Skipped {tail(one_line(skip.path), 70)}: {skip.reason}"


@lines_of.register
def _(result: Joined) -> Iterable[str]:
    yield f"Joined {result.hub} as {result.user}."
    yield from lines_of(Synced(vaults=result.vaults))
    if result.token:
        yield from lines_of(HubToken(user=result.user, token=result.token))


@lines_of.register
def _(result: HubToken) -> Iterable[str]:
    yield f"Account token of {result.user}: {result.token}"
    yield "It signs in to the hub and joins more machines. It is not shown again, so keep it"
    yield "in a password manager, away from agents."


@lines_of.register
def _(result: HubUsers) -> Iterable[str]:
    for user in result.users:
        teams = ", ".join(f"{role} of {team}" for team, role in user.teams.items())
        who = ", ".join(filter(None, (user.display, user.email)))
        yield f"{user.name} ({who}): {teams or 'in no team'}"


@lines_of.register
def _(result: Backup) -> Iterable[str]:
    yield f"{result.status.capitalize()} {counted(result.vaults, 'vault')} to {result.path}"


@lines_of.register
def _(result: DaemonStatus) -> Iterable[str]:
    yield (
        f"The daemon is running, as process {result.pid}."
        if result.running
        else "No daemon is running."
    )


def change_line(change: FileChange) -> str:
    return f"{change.client:16}{change.action:8}{change.path} ({change.purpose})"


@lines_of.register
def _(result: SetUp) -> Iterable[str]:
    yield from map(change_line, result.changes)
    if not result.changes:
        yield "No file was changed."
    if result.backups:
        yield f"The files as they were are in {result.backups}"
    yield from lines_of(Diagnosis(ok=result.ok, checks=result.checks))
    yield from (f"Next: {step}" for step in result.next_steps)


@lines_of.register
def _(result: ReviewItem) -> Iterable[str]:
    yield f"{result.kind.capitalize()}: {result.reason}"
    yield entry_block(result.memory)
    yield from mention_lines("Beside", result.others)


@lines_of.register
def _(result: Inbox) -> Iterable[str]:
    for item in result.items:
        yield f"{item.kind.capitalize()} ({where(item.memory)}): {clip(item.reason, 120)}"
        yield f"  {entry_line(item.memory)}"
        yield from (f"  beside [{other.id}] {clip(other.text, 80)}" for other in item.others[:2])
    yield from (f"Warning {file.path}: {file.reason}" for file in result.files)
    if result.omitted:
        yield f"{result.omitted:,} more; use --list to see them."
    if result.items:
        yield "Settle each with `carnet approve ID` or `carnet reject ID`."
    elif not result.files:
        yield "Nothing needs review."


@lines_of.register
def _(result: Tidied) -> Iterable[str]:
    for step in result.steps:
        if step.replaces:
            ids = " and ".join(f"[{source.id}]" for source in step.replaces)
            yield f"Propose for review, in place of {ids} ({step.reason})"
            yield f"  {clip(one_line(step.text), 200)}"
            continue
        action = f"Merge into [{step.into}]" if step.into else "Retire"
        yield f"{action}: [{step.id}] {clip(step.text, 80)} ({step.reason})"
    if not result.steps:
        yield "Nothing to tidy."
    else:
        yield "Done." if result.applied else "This is the plan. `carnet tidy --yes` carries it out."


@lines_of.register
def _(result: PolicyInfo) -> Iterable[str]:
    yield f"Policy for the vault {result.vault}"
    yield "  secrets: refuse, always"
    yield f"  sensitive personal data: {result.sensitive}"
    yield f"  text that instructs an agent to ignore its rules: {result.instructions}"
    yield f"  agents' writes to shared vaults: {result.shared_writes}"
    for rule in result.rules:
        limits = [f"{name} {value}" for name, value in rule.items() if value and name != "action"]
        yield f"  {', '.join(limits) or 'every write'}: {rule['action']}"
    yield "  anything else: store"
    yield "Days until review"
    days = result.review_days | {"temporary notes": result.temporary_days}
    yield "  " + ", ".join(f"{type} {number}" for type, number in days.items())


@lines_of.register
def _(result: AuditLog) -> Iterable[str]:
    for event in result.events:
        more = f" and {len(event.ids) - 5} more" if len(event.ids) > 5 else ""
        more += f" (change {event.change})" if event.change else ""
        yield f"{event.at} {clip(event.by, 40)} {event.action} {' '.join(event.ids[:5])}{more}"
    if result.omitted:
        yield f"{result.omitted:,} more; raise --limit."
    elif not result.events:
        yield "Nothing is recorded."


@lines_of.register
def _(result: Imported) -> Iterable[str]:
    yield (
        f"{'Would import' if result.dry_run else 'Imported'}: {result.created:,} created, "
        f"{result.updated:,} updated, {result.duplicate:,} duplicate, "
        f"{len(result.skipped):,} skipped."
    )
    remarks = [("Warning", r) for r in result.warnings] + [("Skipped", r) for r in result.skipped]
    for label, remark in remarks[:MOST_REMARKS]:
        yield f"{label} {tail(one_line(remark.path), 70)}: {clip(remark.reason, 180)}"
    if len(remarks) > MOST_REMARKS:
        yield f"{len(remarks) - MOST_REMARKS:,} more; --json lists them all."


@lines_of.register
def _(result: Exported) -> Iterable[str]:
    yield f"Exported {counted(result.count, 'memory', 'memories')} to {result.path}"


@lines_of.register
def _(result: Captured) -> Iterable[str]:
    yield (
        f"{'Would propose' if result.dry_run else 'Proposed'} "
        f"{counted(len(result.proposals), 'memory', 'memories')} from "
        f"{counted(result.turns, 'turn')}. Skipped: {result.duplicate:,} duplicate, "
        f"{result.secrets:,} secret, {result.refused:,} refused, {result.malformed:,} malformed."
    )
    for proposal in result.proposals[:_MOST_PROPOSALS]:
        place = f"project {clip(proposal.project, 30)}" if proposal.project else "global"
        id = f"[{proposal.id}] " if proposal.id else ""
        yield f"{id}{clip(proposal.type, 24)} | {place}: {clip(one_line(proposal.text), 110)}"
    if len(result.proposals) > _MOST_PROPOSALS:
        yield f"{len(result.proposals) - _MOST_PROPOSALS:,} more; --json lists them all."
    for problem in result.problems[:_MOST_PROBLEMS]:
        yield f"Skipped {one_line(problem.path)[-60:]}: {problem.reason}"
    if result.proposals and not result.dry_run:
        yield "None is recalled until you approve it. See `carnet review`."
