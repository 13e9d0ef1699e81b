import pytest

from helpers import git, write

FILES = [
    *("src/billing/ledger.py", "src/billing/index.ts", "src/cart/total.py", "src/cart/index.ts"),
    *("src/index.ts", "web/index.ts", "web/app.tsx", "docs/guide.md", "package.json"),
]


@pytest.fixture
def shop(repository):
    for name in FILES:
        write(repository / name, f"The contents of {name}\n")
    git(repository, "add", ".")
    git(repository, "commit", "-qm", "Add files")
    return repository


@pytest.fixture
def memory(open_memory, shop):
    return open_memory(shop)


@pytest.fixture
def agent(open_memory, shop):
    return open_memory(shop, actor="codex/1.0")
