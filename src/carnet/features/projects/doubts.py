"""What a caller is told when it may be in another project than it thinks."""

import shlex
from difflib import get_close_matches

from carnet.domain.text import clip, masked
from carnet.features.projects.caller import Caller

_NO_PROJECT = (
    "This folder is in no project, so this went to the global scope, for every project. "
    "`carnet project set NAME` makes the folder one."
)


def doubts(caller: Caller, *, writes: bool) -> list[str]:
    known, named = caller.projects, caller.origin.project
    if caller.relative:
        name = clip(caller.relative.name, 60)
        return [
            f"This repository has the same first commit as the project {name}, but another remote. "
            f"If they are one, `carnet project set {shlex.quote(name)}` joins them."
        ]
    if not caller.origin.folder:
        return []
    if caller.is_human or caller.origin.is_command:
        # A person or a shell knows its own folder, and a command warns them of a misspelt name.
        return [_NO_PROJECT] if writes and caller.origin.is_command and not caller.project else []
    if named and not known.named(named):
        return [f"Until now, {unknown_name(caller, named)} Or pass cwd, the repository's folder."]
    if not caller.project and (writes or known.all):
        effect = "this went to the global scope" if writes else "only global memories count"
        return [f"The project is unknown, so {effect}. If you work in a repository, pass its cwd."]
    return []


def unknown_name(caller: Caller, name: str) -> str:
    close = get_close_matches(name, [project.name for project in caller.projects.all], 1)
    return f"no project is called {masked(name)}." + "".join(f" Did you mean {c}?" for c in close)
