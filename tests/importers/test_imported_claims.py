"""What release 6fb023f copied out of Claude Code's memory files is not the person's word.

That release wrote the fixture, at four session starts. The first imported over 50 files, the third
shares a commit with a confirmation, and the last was killed before it could commit.
"""

import tarfile
from pathlib import Path

import pytest

from carnet.text import frontmatter
from helpers import fields_of, git, seen_as, with_store, write
from machines import converge

pytestmark = pytest.mark.usefixtures("keywords_only")

FIXTURE = Path(__file__).parents[1] / "fixtures/imported-claims-6fb023f.tgz"
CLAIMED = {"by": "human:mara", "at": "2099-01-01T00:00:00Z"}
# By title: who confirmed the memory, and whether an agent may only propose to change it.
EXPECTED = {
    # The file had `verified` from the start, gained it later, or had it at the killed import.
    "Claimed": ([], False),
    "Later": ([], False),
    "Last": ([], False),
    # The file had `pinned` and `stop`, or named a person as its author.
    "Marked": ([], False),
    "Signed": ([], False),
    # The file had `verified`, and then Mara confirmed or pinned the memory herself.
    "Confirmed": (["human:mara"], True),
    "Seconded": (["human:mara"], True),
    "Quick": (["human:mara"], True),
    "Pinned": (["human:mara"], True),
    # Mara confirmed the memory, and its file was imported again.
    "Revised": (["human:mara"], True),
}


@pytest.fixture
def laptop(machine, tmp_path):
    with tarfile.open(FIXTURE) as archive:
        archive.extractall(tmp_path / "laptop", filter="data")
    return machine("laptop")


def by_title(machine):
    ids = [entry.id for entry in machine.list(all_projects=True, limit=100).memories]
    found = with_store(machine, lambda store: [store.files.with_id(id)[0] for id in ids])
    return {memory.title: memory for memory in found if memory.title in EXPECTED}


def authority(machine):
    return {
        title: ([entry["by"] for entry in memory.entries("verified")], memory.is_human_verified)
        for title, memory in by_title(machine).items()
    }


def test_only_what_the_person_did_counts_on_every_machine(laptop, machine, remote):
    assert authority(laptop) == EXPECTED
    assert by_title(laptop)["Signed"].by == "process:import"
    laptop.sync(remote=remote)
    converge(laptop, desk := machine("desk", remote))
    assert authority(desk) == EXPECTED


def test_an_agent_can_forget_what_only_a_file_confirmed(laptop):
    agent, found = seen_as(laptop, actor="claude-code/2"), by_title(laptop)
    assert agent.forget(found["Claimed"].id).status == "forgotten"
    assert agent.forget(found["Confirmed"].id).status == "pending"


def test_a_claim_is_kept_without_effect_when_its_memory_moves_or_is_confirmed(laptop, remote):
    found = by_title(laptop)
    laptop.add_vault("team", remote)
    [path] = laptop.move(found["Claimed"].id, vault="team").paths
    moved = fields_of(path)
    assert ("verified" in moved, len(moved["source_verified"])) == (False, 1)
    assert by_title(laptop)["Claimed"].fields["source_verified"] == [CLAIMED]
    laptop.confirm(found["Later"].id)
    assert by_title(laptop)["Later"].is_human_verified


def test_a_claim_that_came_with_the_person_s_own_import_of_a_client_s_memory_has_no_effect(
    machine, tmp_path
):
    """`setup` imported in the person's name, and 6fb023f copied the line then too."""
    note = write(tmp_path / ".claude/projects/-shop/memory/port.md", "The port is 81.")
    laptop, desk = machine("laptop"), machine("desk")
    laptop.import_path(note.parent, scope="global")
    [entry] = laptop.list().memories
    write(
        Path(entry.path), frontmatter.revise(Path(entry.path).read_text(), {"verified": [CLAIMED]})
    )
    git(laptop.vault, "commit", "-qa", "--amend", "--no-edit")
    assert seen_as(laptop, actor="claude-code/2").forget(entry.id).status == "forgotten"

    laptop.restore(entry.id)
    laptop.confirm(entry.id)
    desk.import_path(laptop.export(tmp_path / "all.jsonl").path)
    for own in (laptop, desk):
        assert seen_as(own, actor="claude-code/2").forget(entry.id).status == "pending"
