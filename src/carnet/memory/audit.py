"""Showing the policy in force and the audit log."""

from dataclasses import asdict

from carnet.memory.results import AuditEvent, AuditLog, PolicyInfo
from carnet.model.layout import PERSONAL
from carnet.model.memory import CLASSES, DAYS
from carnet.projects.caller import Caller
from carnet.store.audit import Audit, AuditFilter
from carnet.text.dates import format_time, parse_time


def describe_policy(caller: Caller, vault: str = PERSONAL) -> PolicyInfo:
    """Which writes are stored, wait for review, or are refused."""
    store = caller.store
    name = store.vault(vault).name
    policy = asdict(store.policy(name))
    policy["rules"] = list(policy["rules"])
    review_days = {type: DAYS[kind] for type, kind in CLASSES.items()}
    return PolicyInfo(vault=name, review_days=review_days, **policy)


def read_audit(
    caller: Caller,
    *,
    id: str | None = None,
    by: str | None = None,
    since: str | None = None,
    action: str | None = None,
    without_looks_by: str = "",
    start: int = 0,
    limit: int = 20,
) -> AuditLog:
    """Who read or wrote which memory, newest first.

    `without_looks_by` names someone whose listings and page views are left out.
    """
    earliest = format_time(parse_time(since)) if since else ""
    sought = AuditFilter(
        id=id or "",
        by=by or "",
        action=action or "",
        since=earliest,
        without_looks_by=without_looks_by,
    )
    return audit_log(caller.store.audit, sought, start, limit)


def audit_log(audit: Audit, sought: AuditFilter, start: int, limit: int) -> AuditLog:
    found, total = audit.search(sought, start, min(limit, 2**31))
    omitted = max(total - start - len(found), 0)
    events = [
        AuditEvent(at=e["at"], by=e["by"], action=e["action"], ids=e["ids"], change=e["change"])
        for e in found
    ]
    return AuditLog(events=events, omitted=omitted)
