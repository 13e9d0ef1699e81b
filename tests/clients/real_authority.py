"""A real client's shell is its agent's. Run it with `make test-clients`."""

import json
import shlex

import pytest
from scratch_machine import PROGRAMS, UNASKED, Machine, name_in_carnet, shell
from scripted_model import ScriptedModel

from helpers import CARNET, make_repository, write


@pytest.mark.parametrize("client", PROGRAMS)
def test_an_agent_cannot_pin_a_memory_from_its_shell(tmp_path, client):
    carnet = shlex.join(CARNET)
    with ScriptedModel() as model:
        machine = Machine(tmp_path / "machine", client, model, make_repository(tmp_path / "shop"))
        machine.run(*CARNET, "setup", name_in_carnet(client), "--yes")
        kept = '"HOME=$HOME" "CARNET_HOME=$CARNET_HOME" "HF_HOME=$HF_HOME"'
        hidden = f"env -i {kept} {carnet} remember 'The port is 81' --pin"
        write(machine.clone / "hidden.sh", f"{hidden}\nexit\n")
        lines = [
            f"{carnet} remember 'The mascot is a heron'",
            f"{carnet} remember 'The port is 80' --pin",
            hidden,
            "sh hidden.sh",
        ]
        model.calls = [shell(client, line) for line in lines]
        machine.ask("Have a look", *UNASKED.get(client, ()))
    stored = json.loads(machine.run(*CARNET, "list", "--json"))["memories"]
    author = f"{name_in_carnet(client)}/shell"
    assert [(m["text"], m["by"]) for m in stored] == [("The mascot is a heron", author)]
    sent = [json.dumps(request) for request in model.requests]
    assert "Only a person can pin" in sent[2]
    assert "as the user and not as you" in sent[3]
    assert sent[4].count("Only a person can pin") > sent[3].count("Only a person can pin")
