"""`recall` accepts no option that it would ignore."""

import pytest

from carnet import CarnetError
from helpers import write_lines

pytestmark = pytest.mark.usefixtures("keywords_only")


@pytest.mark.parametrize(
    "options",
    [
        {"query": "herons", "conversations": True, "history": True},
        {"query": "what did we do yesterday?", "history": True},
        {"query": "what did we do yesterday?", "as_of": "2020-01-01"},
        {"query": "what did we do yesterday?", "clue": "herons"},
    ],
)
def test_an_option_that_cannot_apply_is_refused(memory, options):
    with pytest.raises(CarnetError) as refusal:
        memory.recall(**options)
    assert refusal.value.code == "invalid"


def test_a_clue_steers_a_search_of_conversations(memory, cli, tmp_path):
    for animal in ("heron", "otter"):
        said = {"role": "user", "content": f"The staging server for {animal} lives in rack four"}
        rows = [{"type": "user", "sessionId": animal, "cwd": str(tmp_path), "message": said}]
        cli("conversations", "add", write_lines(tmp_path / f"{animal}.jsonl", rows))
    for animal in ("heron", "otter"):
        found = memory.recall("staging server", conversations=True, clue=animal, all_projects=True)
        assert animal in found.passages[0].text
