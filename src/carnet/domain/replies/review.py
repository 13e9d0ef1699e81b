"""Replies about what needs judgement, the policy and the audit log."""

from collections.abc import Iterable

from carnet.domain.replies.parts import (
    entry_block,
    entry_line,
    lines_of,
    mention_lines,
    where,
)
from carnet.domain.results import (
    AuditLog,
    Inbox,
    PolicyInfo,
    ReviewItem,
    Tidied,
)
from carnet.domain.text import clip, one_line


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
