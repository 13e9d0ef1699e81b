import pytest

from machines import Simulation

pytestmark = pytest.mark.usefixtures("keywords_only")


@pytest.mark.parametrize("seed", range(3))
def test_three_machines_converge_and_lose_nothing(tmp_path, seed):
    Simulation(tmp_path, seed).play(50)
