"""The later rules for secrets refuse new text, and leave alone what a vault holds already."""

import pytest

from helpers import refused, texts, write
from machines import Machine, converge

pytestmark = pytest.mark.usefixtures("keywords_only")

SETTING = "<password>Marm4lade" + "!72</password>"


def test_no_way_in_takes_a_secret_in_markup(memory, tmp_path):
    id = memory.remember("The mirror takes <password>changeit</password>").id
    with refused("secret"):
        memory.remember(SETTING)
    with refused("secret"):
        memory.edit(id, SETTING)
    write(tmp_path / "notes/body.md", SETTING)
    write(tmp_path / "notes/field.md", f"---\nnote: {SETTING}\n---\nClean")
    imported = memory.import_path(tmp_path / "notes")
    assert (imported.created, len(imported.skipped)) == (0, 2)


def test_a_stored_one_is_still_read_edited_synced_and_forgotten(tmp_path, remote, by_hand):
    with Machine(tmp_path / "desk") as desk, Machine(tmp_path / "laptop") as laptop:
        desk.sync(remote=remote)
        by_hand(lambda clone: write(clone / "global/mirror.md", f"The mirror takes {SETTING}"))
        laptop.sync(remote=remote)
        [entry] = laptop.list().memories
        laptop.edit(entry.id, f"The old mirror takes {SETTING}")
        converge(laptop, desk)
        assert texts(desk.list()) == [f"The old mirror takes {SETTING}"]
        desk.forget(entry.id)
        converge(desk, laptop)
        assert laptop.list().memories == []
