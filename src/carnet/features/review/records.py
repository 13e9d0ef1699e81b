"""Showing the policy in force and the audit log."""

from dataclasses import asdict
from itertools import islice

from carnet.domain.dates import format_time, parse_time
from carnet.domain.ids import typed_id
from carnet.domain.layout import PERSONAL
from carnet.domain.results import AuditEvent, AuditLog, PolicyInfo
from carnet.domain.retention import CLASSES, DAYS
from carnet.features.projects.caller import Caller
from carnet.storage.audit import Audit


def describe_policy(caller: Caller, vault: str = PERSONAL) -> PolicyInfo:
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
    limit: int = 20,
) -> AuditLog:
    return audit_log(caller.store.audit, id=id, by=by, since=since, limit=limit)


def audit_log(
    audit: Audit, *, id: str | None, by: str | None, since: str | None, limit: int
) -> AuditLog:
    prefix, earliest = typed_id(id or ""), format_time(parse_time(since)) if since else ""
    matching = (
        AuditEvent(**entry)
        for entry in audit.entries()
        if entry["at"] >= earliest
        and (by or "").lower() in entry["by"].lower()
        and (not prefix or any(id.startswith(prefix) for id in entry["ids"]))
    )
    return AuditLog(events=list(islice(matching, limit)), omitted=sum(1 for _ in matching))
