"""How long a memory is trusted before someone should look at it again."""

from datetime import datetime, timedelta

from carnet.domain.memory import Memory, time_of

TEMPORARY = "temporary"
DAYS = {"lasting": 730, "standing": 365, "changing": 180}
CLASSES = {
    **dict.fromkeys(("preference", "term", "episode"), "lasting"),
    **dict.fromkeys(("convention", "decision", "person"), "standing"),
    **dict.fromkeys(("fact", "procedure"), "changing"),
}


def life_of(type: str) -> timedelta:
    return timedelta(days=DAYS[CLASSES.get(type, "standing")])


def last_touched(memory: Memory) -> datetime | None:
    """When it was last written or confirmed, however long before that it became true."""
    entries = [*memory.entries("generated"), *memory.entries("verified")]
    return max(filter(None, (time_of(entry.get("at")) for entry in entries)), default=None)


def review_date(memory: Memory) -> datetime | None:
    """A file that gives none has its type's."""
    if date := time_of(memory.fields.get("stale_after")):
        return date
    touched = last_touched(memory)
    return touched + life_of(memory.type) if touched and touched.year < 9000 else None


def is_due(memory: Memory, moment: datetime) -> bool:
    date = review_date(memory)
    return bool(date and date <= moment)
