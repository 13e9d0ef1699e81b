"""`capture`: putting transcripts or text into the curator's queue, and drafting their lessons."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from carnet.conversations.adding import take_in
from carnet.curator.queue import queue_of
from carnet.curator.results import Captured, CuratorRun, Proposal
from carnet.curator.running import curate_conversations, up_to_date
from carnet.errors import CarnetError
from carnet.model.results import Remark
from carnet.model.turns import Evidence, Kind, Turn
from carnet.projects.caller import Caller
from carnet.text.plain import digest
from carnet.text.private import private_spans

_SPEAKER = re.compile(
    r"[#* ]*(?:(?P<user>user|human|me|you)|assistant|ai|chatgpt|claude|codex|system|tool)"
    r"(?: said)?\**(?::\**\s*|\s*$)",
    re.IGNORECASE,
)


def capture(
    caller: Caller,
    paths: Sequence[str | os.PathLike[str]],
    *,
    dry_run: bool = False,
    use_model: bool = True,
) -> Captured:
    """Archive the files at `paths`, where `-` is standard input, for the curator to read."""
    reader = partial(read_text, folder=str(caller.origin.folder or ""))
    given = [path for path in paths if path != "-"]
    stream = sys.stdin.buffer if len(given) < len(paths) else None
    added, conversations = take_in(caller, given, dry_run=dry_run, reader=reader, stream=stream)
    run, notes = None, list(added.notes)
    if use_model and caller.store.config.language_model and not dry_run:
        try:
            run = curate_conversations(caller, conversations)
            notes += filter(None, [run.stopped])
        except CarnetError as error:
            notes.append(error.message)
    return Captured(
        proposals=list(_drafts(up_to_date(caller), run)) if run else [],
        turns=added.passages,
        waiting=0 if dry_run else queue_of(caller, conversations=conversations).episodes,
        secrets=added.secrets,
        refused=run.refused if run else 0,
        malformed=added.malformed,
        problems=added.problems,
        dry_run=dry_run,
        notes=notes,
    )


def _drafts(caller: Caller, run: CuratorRun) -> Iterator[Proposal]:
    for change in run.changes:
        if change.kind == "lessons":
            draft = caller.entry(caller.find(change.ids[-1]))
            yield Proposal(
                id=draft.id,
                text=draft.text,
                type=draft.type,
                project=draft.project,
                source=draft.source or "",
                date=draft.date,
            )


def read_text(
    name: str, chunks: Iterable[bytes], folder: str = ""
) -> Iterator[Turn | Evidence | Remark]:
    """Read plain text as a conversation, which is the user's until a label names another."""
    text = re.sub(r"\r\n?", "\n", b"".join(chunks).decode("utf-8-sig", "surrogateescape"))
    if re.search("[\0\ud800-\udfff]", text):
        yield Remark(path=name, reason="It is not UTF-8. Save it as UTF-8.")
        return
    # A file that grows is still one conversation, but each input is another.
    session = f"text {digest(text) if name == 'stdin' else name}"
    yield Evidence(text, session)
    for number, kind, said in _paragraphs(text):
        yield Turn(kind, said, name, f":{number}", cwd=folder, client="text", session=session)


def _paragraphs(text: str) -> Iterator[tuple[int, Kind, str]]:
    """Yield each paragraph with its line's number and its speaker. A block of code stays whole."""
    kind: Kind = "user"
    start, lines, in_code = 0, list[str](), False
    both = zip(text.split("\n"), _blanked(text).split("\n"), strict=True)
    for number, (whole, line) in enumerate(both, 1):
        in_code ^= whole.lstrip().startswith(("```", "~~~"))
        # A label in a code block belongs to a sample.
        label = None if in_code else _SPEAKER.match(whole)
        if lines and (label or not (in_code or whole.strip())):
            yield start, kind, "\n".join(lines)
            lines = []
        if label:
            kind, line = "user" if label["user"] else "assistant", line.removeprefix(label[0])
        if line.strip() or lines:
            start = start if lines else number
            lines.append(line)
    if lines:
        yield start, kind, "\n".join(lines)


def _blanked(text: str) -> str:
    """Remove private spans but keep their line breaks, so that lines keep their numbers."""
    kept, reached = [], 0
    for start, end in private_spans(text):
        kept += [text[reached:start], "\n" * text.count("\n", start, end)]
        reached = end
    return "".join(kept) + text[reached:]
