import pytest

from machines import Simulation
from mishaps import Mishaps

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]


@pytest.mark.parametrize("seed", range(2))
def test_three_machines_converge_and_lose_nothing(tmp_path, seed):
    Simulation(tmp_path, seed).play(50)


@pytest.mark.parametrize("seed", range(2))
def test_hand_edits_git_commands_and_undos_lose_nothing(tmp_path, seed):
    simulation = Mishaps(tmp_path, seed)
    simulation.play(50)
    assert simulation.undos_checked
