import pytest

from helpers import git, seen_as, write


@pytest.fixture
def person(open_memory, repository):
    write(repository / "billing/charge.py", "def charge_card(amount):\n    retry_limit = 7\n")
    write(repository / "web/cart.js", "export function addToCart() {}\n")
    git(repository, "add", ".")
    git(repository, "commit", "-qm", "Add code")
    return open_memory(repository)


@pytest.fixture
def agent(person):
    return seen_as(person, actor="claude-code/2")


@pytest.fixture
def answer(agent):
    """Get the next batch as the agent, and answer it."""
    return lambda **lists: agent.tidy_apply({"batch": agent.tidy_next().batch} | lists)


@pytest.fixture
def files(vault):
    return lambda: {p: p.read_bytes() for p in vault.rglob("*-????????????.md")}
