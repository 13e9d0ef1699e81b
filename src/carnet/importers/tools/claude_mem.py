"""Reading the observations and session summaries in a claude-mem database or export."""

from collections.abc import Iterator
from pathlib import Path

from carnet.importers.note import Note, Notice, Skip, ToolScope
from carnet.importers.tools.records import Row, Tables, listed, record, rows, tags_of, typed
from carnet.memory.writes import draft_fields
from carnet.model.fields import as_text
from carnet.projects.repository import display_path
from carnet.text.plain import clip

TABLES = ("observations", "session_summaries")

_TYPES = {
    **dict.fromkeys(("bugfix", "feature", "refactor", "change"), "episode"),
    **dict.fromkeys(("discovery", "security_alert", "security_note", "sensitive"), "fact"),
}
_SUMMARY = ("learned", "completed", "investigated", "next_steps", "notes")
_BY_HAND = "Manual memory"


def is_store(tables: Tables) -> bool:
    return "observations" in tables and ("session_summaries" in tables or "summaries" in tables)


def read(file: Path, tables: Tables) -> Iterator[Note | Skip | Notice]:
    if query := as_text(tables.get("query")):
        scope = f"This export holds only what matched {clip(query, 60)!r}."
        yield Notice(f"{scope} Import ~/.claude-mem to get everything.", is_partial=True)
    names = {_project(row) for table in (*TABLES, "summaries") for row in rows(tables, table)}
    for row in rows(tables, "observations"):
        fields = typed(row.get("type"), _TYPES) | {"tags": tags_of(row.get("concepts"))}
        if row.get("subtitle") == _BY_HAND:
            # claude-mem files every manual memory as a discovery, titled with its first words.
            fields = {}
        elif row.get("type") == "sensitive":
            fields |= draft_fields("claude-mem marked it as sensitive.")
        is_cut = as_text(row.get("title")).endswith("...")
        fields["title"] = None if is_cut else row.get("title")
        yield _record(file, "observation", row, _account(row), fields, names)
    for row in rows(tables, "session_summaries") or rows(tables, "summaries"):
        said = ((name.replace("_", " ").capitalize(), row.get(name)) for name in _SUMMARY)
        parts = [f"**{name}:** {text}" for name, text in said if as_text(text)]
        text = "\n\n".join(parts) or as_text(row.get("request"))
        fields = typed("summary", {"summary": "episode"}) | {"title": row.get("request")}
        yield _record(file, "summary", row, text, fields, names)


def _account(row: Row) -> str:
    subtitle = row.get("subtitle") if row.get("subtitle") != _BY_HAND else None
    facts = "\n".join(f"- {as_text(fact)}" for fact in listed(row.get("facts")) if fact)
    # List the files in the text, so that opening one of them triggers the memory.
    files = ", ".join(f"`{as_text(name)}`" for name in listed(row.get("files_modified")) if name)
    said = [subtitle, row.get("narrative") or row.get("text"), facts]
    parts = [str(part).strip() for part in said if part] or [as_text(row.get("title"))]
    return "\n\n".join(parts + [f"Changed: {files}"] * bool(files))


def _project(row: Row) -> str:
    return as_text(row.get("merged_into_project") or row.get("project"))


def _record(
    file: Path, kind: str, row: Row, text: str, fields: Row, projects: set[str]
) -> Note | Skip:
    id, date = as_text(row.get("id")), row.get("created_at") or row.get("created_at_epoch")
    project = _project(row)
    # A name with a slash is "repository/worktree", or else "owner/repository".
    parent = project.partition("/")[0] if "/" in project else None
    is_named = project not in ("", "unknown-project")
    tool_scope = ToolScope(project, (), parent, parent in projects) if is_named else ToolScope(None)
    path, name = f"{display_path(file)}#{kind}-{id}", f"claude-mem:{kind}:{id}:{date}"
    return record(file.name, path, name, text, fields | {"date": date}, tool_scope=tool_scope)
