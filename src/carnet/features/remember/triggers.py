"""The fields that say when a memory is delivered, and what its author is told of that."""

from pathlib import Path

from carnet.domain.cues.commands import declared_command
from carnet.domain.cues.errors import quoted_errors
from carnet.domain.cues.paths import named_paths
from carnet.domain.layout import relative_parts
from carnet.domain.memory import Memory
from carnet.domain.sentences import sentences
from carnet.domain.standing import WHOLE_BYTES, rule_in, standing_of
from carnet.domain.text import clip, size
from carnet.errors import CarnetError
from carnet.features.projects.caller import Caller


def checked_path(caller: Caller, pattern: str) -> str:
    """From the repository's top, even if it was given from the caller's folder or in full."""
    root, given = caller.root, Path(pattern)
    if root and given.is_absolute() and given.resolve().is_relative_to(root):
        return given.resolve().relative_to(root).as_posix()
    if pattern.startswith("~/"):
        return pattern
    if not (parts := relative_parts(pattern, "path")):
        raise CarnetError("invalid", "A path names a file, a folder or a glob, such as src/**.")
    is_from_here = root and (root / caller.folder / parts[0]).exists()
    if root and caller.folder and is_from_here and not (root / parts[0]).exists():
        parts.insert(0, caller.folder)
    return "/".join(parts) + "/" * pattern.endswith("/")


def checked_command(pattern: str) -> str:
    if not (words := declared_command(pattern)) or not words[0][:1].isalnum() or "*" in words[0]:
        raise CarnetError(
            "invalid", "A command begins with its program, as `terraform apply` does."
        )
    return pattern


def check_marks(caller: Caller, *, pin: bool | None, stop: bool | None, commands: object) -> None:
    if (pin is not None or stop is not None) and not caller.is_human:
        raise CarnetError("policy", "Only a person can pin a memory or have it stop a command.")
    if stop and not commands:
        raise CarnetError("invalid", "Say which command it stops, with --command.")


def forecast(caller: Caller, memory: Memory) -> str:
    if memory.state != "current":
        return ""
    module, moments = memory.scope.module, []
    if standing_of(memory) is not None:
        moments.append(
            f"at the start of sessions{f' in {module}' if module else ''}, room allowing"
        )
    named = [named.path for named in named_paths(memory.content) if named.is_file]
    if files := [*memory.paths, *memory.watched, *[f"{module}/"] * bool(module), *named]:
        moments.append(f"at {clip(', '.join(dict.fromkeys(files)), 80)}")
    if memory.commands:
        how = "stopping the first" if caller.stops(memory) else "after"
        moments.append(f"{how} {clip(', '.join(memory.commands), 80)}")
    if quoted_errors(memory.content):
        moments.append("when its error recurs")
    if not moments:
        return "Delivery: only when a prompt matches. A convention comes at every start."
    return f"Delivery: {'; '.join(moments)}; when a prompt matches."


def advice_on_wording(memory: Memory) -> list[str]:
    is_long = size(memory.content) > WHOLE_BYTES and standing_of(memory) is not None
    if not is_long or rule_in(memory).startswith(sentences(memory.content[:2000])[0]):
        return []
    return ["It is too long to be shown whole at the start. Put the rule first, the story after."]
