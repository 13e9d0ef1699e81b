"""The readers' limits. Input past one is refused by name, before its cost is paid."""

import pytest

from carnet.store.config import Settings
from carnet.text import frontmatter
from helpers import refused, write

pytestmark = pytest.mark.usefixtures("keywords_only")


def nested(levels, inner="x"):
    return "[" * levels + inner + "]" * levels


def multiplied(levels):
    """Nine to the power of `levels` values, on one line."""
    lists = (f"&a{n} [{f'*a{n - 1},' * 9}]" for n in range(1, levels + 1))
    return f"[&a0 x, {', '.join(lists)}]"


def parse(header):
    return frontmatter.parse(f"---\n{header}\n---\nBody")


@pytest.mark.parametrize(
    ("under", "over", "said"),
    [
        ("a: " + "x" * (2**18 - 4), "a: " + "x" * 2**18, "256 KB"),
        (f"a: {nested(19)}", f"a: {nested(20)}", "20 levels"),
        (*(f"a: &a {nested(10)}\nb: {nested(n, '*a')}" for n in (9, 10)), "20 levels"),
        (f"a: {multiplied(4)}", f"a: {multiplied(15)}", "20,000 values"),
        (*("a: ]\n" + f"b: {multiplied(4)}\n" * n for n in (2, 3)), "20,000 values"),
        ("a: &a [b]", "a: &a [*a]", "contains itself"),
    ],
    ids=["size", "depth", "depth by alias", "aliases", "aliases read key by key", "circle"],
)
def test_frontmatter(under, over, said):
    assert "a" in parse(under).fields
    with refused("too_large", said):
        parse(over)


@pytest.mark.parametrize("tag", ["!!int", "!!float"])
def test_a_number_in_base_sixty_is_not_worked_out(tag):
    value = f"{tag} {'1:' * 1000}1"
    assert parse(f"a: {value}").fields == {"a": value}


def test_an_import_never_stores_what_could_not_be_read_back(memory, tmp_path):
    write(tmp_path / "notes/a.md", f"---\na: {'x' * (2**18 - 9)}\n---\nBody")
    write(tmp_path / "notes/b.md", '---\ndescription: "a\\0b"\n---\n')
    write(tmp_path / "notes/CLAUDE.md", "- A rule\n" * 20_001)
    result = memory.import_path(tmp_path / "notes")
    for skip, said in zip(result.skipped, ["20,000 lines", "256 KB", "NUL"], strict=True):
        assert said in skip.reason


def test_a_faulty_json_line_is_skipped_with_its_cause(memory, tmp_path):
    lines = {
        '{"text": "a" "key": "b"}': "at column 14",
        f'{{"text": "a", "key": {"1" * 5000}}}': "number is too long",
        f'{{"text": "a", "b": {nested(10**6, "1")}}}': "nested too deeply",
    }
    result = memory.import_path(
        write(tmp_path / "x.jsonl", "\n".join([*lines, '{"text": "Kept"}']))
    )
    assert result.created == 1
    for skip, said in zip(result.skipped, lines.values(), strict=True):
        assert said in skip.reason


@pytest.mark.parametrize(
    "text", ["format = " + "1" * 5000, "a." * 501 + "a = 1", "#\n" * 2**16], ids=len
)
def test_settings(text):
    with refused("config", "not valid TOML"):
        Settings("carnet.toml", text.encode())


def test_a_setting_typed_with_hyphens():
    assert Settings("x", b"[vaults.team]\nRead-Only = true").get("vaults.team.read_only", bool)
