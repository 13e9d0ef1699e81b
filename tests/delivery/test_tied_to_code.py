"""A memory follows what is renamed, is flagged for what is gone, and can check a diff."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from carnet.model.triggers.code import Code, anchor_of
from helpers import git, refused, write

pytestmark = pytest.mark.usefixtures("keywords_only")

LEDGER = "src/billing/ledger.py"


def commit(shop):
    git(shop, "add", "-A")
    git(shop, "commit", "-qm", "Change")
    return git(shop, "rev-parse", "--short", "HEAD").strip()


@pytest.mark.parametrize("card", [{"path": "src/billing/**"}, {"module": "src/billing"}])
def test_a_rule_follows_its_folder_to_old_and_new_files(memory, shop, card):
    id = memory.remember("Round half up", **card).id
    git(shop, "mv", "src/billing", "src/money")
    commit(shop)
    git(shop, "mv", "src/money", "payments")
    for file in ("payments/ledger.py", "payments/new.py"):
        assert memory.context(file=file).ids == [id]
    assert (memory.context(file="src/cart/total.py").ids, memory.list(stale=True).memories) == (
        [],
        [],
    )


def test_a_rule_follows_its_file_but_not_one_that_leaves_its_folder(memory, shop):
    own = memory.remember("Round half up", path=LEDGER).id
    named = memory.remember("ledger.py is generated").id
    memory.remember("Billing needs two reviews", path="src/billing/")
    git(shop, "mv", LEDGER, "src/book.py")
    commit(shop)
    assert memory.context(file="src/book.py").ids == [own, named]


def test_a_removal_counts_only_on_the_branch_that_has_it(memory, shop):
    write(shop / LEDGER, "def round_cents(): ...\n")
    commit(shop)
    memory.remember("round_cents rounds half up, unlike total.py")
    git(shop, "checkout", "-qb", "trim")
    git(shop, "rm", "-q", LEDGER, "src/cart/total.py")
    commit(shop)
    for branch, gone in (("trim", ["total.py", "round_cents"]), ("main", [])) * 2:
        git(shop, "checkout", "-q", branch)
        assert memory.list().memories[0].gone == gone


def test_a_purge_takes_a_memory_s_terms_out_of_the_survey(memory, home):
    def surveyed():
        return "".join(file.read_text() for file in home.glob("cache/sessions/survey-*"))

    id = memory.remember("The code name is heron_in_flight").id
    assert "heron_in_flight" in surveyed()
    memory.purge(id)
    memory.remember("round_cents rounds half up")
    assert ("heron_in_flight" in surveyed(), "round_cents" in surveyed()) == (False, True)


def test_a_deleted_definition_flags_its_note_with_the_commit(memory, open_memory, shop, home):
    write(shop / LEDGER, "def round_cents(x):\n    return parseFloat(x)\n\ndef keep_this(): ...\n")
    commit(shop)
    id = memory.remember("round_cents rounds half up").id
    memory.remember("keep_this is slow, and parseFloat loses cents")
    write(shop / LEDGER, "")
    write(shop / "src/cart/total.py", "def keep_this(): ...\n")
    write(shop / "docs/guide.md", "We once had round_cents")
    removal = commit(shop)
    [entry] = memory.list(stale=True).memories
    assert (entry.id, entry.gone, entry.gone_in) == (id, ["round_cents"], [removal])
    # A machine that first sees the repository after the removal finds it too.
    next(home.glob("cache/sessions/survey-*")).unlink()
    assert removal in open_memory(shop).review().items[0].reason
    memory.confirm(id)
    assert memory.list(stale=True).memories == []


@pytest.mark.parametrize(
    ("definition", "use"),
    [
        ("    async def sum_up(self):", "    total = self.sum_up()"),
        ("export const sum_up = () => 1", "import { sum_up } from './a'"),
        ("func (l *Ledger) sum_up() int {", "\treturn l.sum_up()"),
        ("pub(crate) fn sum_up<T>(a: T) {", "    if sum_up(a) {"),
        ("  public static int sum_up(int a)", "    return sum_up(a);"),
        ("static int *sum_up(void) {", "// def sum_up"),
        ("sum_up() {", "sum_up()"),
        ("sum_up :: Int -> Int", "def sum_up_all():"),
        ("(defn sum_up [a]", "x = sum_up"),
    ],
)
def test_definitions_in_many_languages(definition, use):
    assert [Code(f"\n{own}\n").defines("sum_up") for own in (definition, use)] == [True, False]


class TestCheck:
    @pytest.fixture(autouse=True)
    def rule(self, memory, shop):
        write(shop / LEDGER, "old = eval(a)\n")
        write(shop / ".gitattributes", "*.py -diff\n")
        commit(shop)
        return memory.remember(
            "No eval: it runs input", contains="eval(", path="*.py", stop=True
        ).id

    def test_it_fails_only_for_what_a_diff_adds(self, memory, shop, rule):
        write(shop / LEDGER, "older = eval(a)\nretrieval(b)\n")
        write(shop / "web/app.tsx", "eval(c)\n")
        found = memory.check()
        assert (found.ok, [(own.id, own.stops) for own in found.memories]) == (
            True,
            [(rule, False)],
        )
        write(shop / 'é "new".py', "++ b/x\n++ b/y\neval(d)\n")
        assert (memory.check().ok, memory.check(staged=True).ok) == (False, True)
        commit(shop)
        assert memory.check().ok
        [stopped] = memory.check("HEAD~1..HEAD").memories
        assert (stopped.stops, stopped.files) == (True, ['é "new".py'])
        for revision, code in (("--output=x", "invalid"), ("nowhere", "git")):
            with refused(code):
                memory.check(revision)

    def test_as_a_pre_commit_hook_it_refuses_commit_all(self, shop, rule):
        line = shlex.join([sys.executable, "-m", "carnet", "check", "--staged"])
        write(shop / ".git/hooks/pre-commit", f"#!/bin/sh\n{line}\n").chmod(0o755)
        write(shop / LEDGER, "eval(a)\neval(b)\n")
        who = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
        done = subprocess.run(
            ["git", *who, "commit", "-am", "Go"], cwd=shop, capture_output=True, check=False
        )
        assert (done.returncode, f"STOP [{rule}] {LEDGER}" in done.stderr.decode()) == (1, True)

    def test_it_needs_only_a_clone_of_the_vault(self, memory, shop, vault, tmp_path):
        memory.close()
        git(tmp_path, "clone", "-q", vault, "ci/vault")
        write(shop / "a.py", "eval(a)")
        empty = {"CARNET_HOME": str(tmp_path / "ci"), "HF_HOME": str(tmp_path / "models")}
        environment = {k: v for k, v in os.environ.items() if "EMBED" not in k} | empty
        done = subprocess.run(
            [sys.executable, "-m", "carnet", "check", "--json"],
            cwd=shop,
            env=environment,
            capture_output=True,
            check=False,
        )
        assert (done.returncode, json.loads(done.stdout)["ok"]) == (1, False)
        assert not (tmp_path / "models").exists()


@given(*[st.text("abAB1_( é", max_size=size) for size in (4, 6, 4)])
def test_no_string_that_code_has_is_missed_by_the_look_up(before, string, after):
    code, string = Code(before + string + after), " ".join(string.split())
    assert not code.has(string) or (code.may_have(string) and anchor_of(string) in code.anchors)
