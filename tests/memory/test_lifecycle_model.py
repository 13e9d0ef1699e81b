"""Random sequences of changes, held against a model of the lifecycle rules."""

import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from carnet import Carnet
from helpers import refused

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

keys = st.sampled_from([None, "a", "b"])
scopes = st.sampled_from(["global", "project"])
picks = st.integers(0, 100)


@dataclass
class Record:
    id: str
    text: str
    scope: str
    key: str | None
    status: str = "stable"
    forgotten: bool = False
    verified: bool = False
    replaces: list = field(default_factory=list)

    @property
    def state(self):
        states = {"stable": "current", "deprecated": "outdated", "draft": "draft"}
        return "forgotten" if self.forgotten else states[self.status]


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.person = Carnet(self.home, project="p")
        self.agent = Carnet(self.home, project="p", actor="bot/1")
        self.records = []

    def teardown(self):
        self.person.close()
        self.agent.close()
        shutil.rmtree(self.home)

    def having(self, *states):
        return [record for record in self.records if record.state in states]

    def pick(self, n, *states):
        return self.having(*states)[n % len(self.having(*states))]

    def holders(self, scope, key):
        return [r for r in self.having("current") if key and (r.scope, r.key) == (scope, key)]

    def write(self, human, scope, key, losers, /, **options):
        text = f"Setting number{len(self.records)}"
        saved = (self.person if human else self.agent).remember(text, **options)
        held = not human and any(record.verified for record in losers)
        assert saved.status == ("pending" if held else "superseded" if losers else "created")
        assert set(saved.superseded) == (set() if held else {record.id for record in losers})
        self.records.append(Record(saved.id, text, scope, key, replaces=losers))
        for record in [self.records[-1]] if held else losers:
            record.status = "draft" if held else "deprecated"

    @rule(human=st.booleans(), scope=scopes, key=keys)
    def remember(self, human, scope, key):
        self.write(human, scope, key, self.holders(scope, key), scope=scope, key=key)

    @precondition(lambda self: self.having("current"))
    @rule(human=st.booleans(), n=picks)
    def replace(self, human, n):
        old = self.pick(n, "current")
        losers = self.holders(old.scope, old.key) or [old]
        self.write(human, old.scope, old.key, losers, replaces=old.id, scope=old.scope)

    @precondition(lambda self: self.having("outdated", "forgotten"))
    @rule(n=picks)
    def replace_what_is_gone(self, n):
        with refused("outdated"):
            self.person.remember("Too late", replaces=self.pick(n, "outdated", "forgotten").id)

    @precondition(lambda self: self.having("current"))
    @rule(n=picks, key=st.just("a"))
    def backdate(self, n, key):
        scope = self.pick(n, "current").scope
        if self.holders(scope, key):
            text = f"Setting number{len(self.records)}"
            saved = self.person.remember(text, scope=scope, key=key, date="2001-01-01")
            self.records.append(Record(saved.id, text, scope, key, "deprecated"))

    @precondition(lambda self: self.having("current"))
    @rule(n=picks)
    def repeat(self, n):
        record = self.pick(n, "current")
        saved = self.agent.remember(record.text.upper(), scope=record.scope)
        assert (saved.status, saved.id) == ("duplicate", record.id)

    @precondition(lambda self: self.having("current"))
    @rule(n=picks)
    def confirm(self, n):
        record = self.pick(n, "current")
        self.person.confirm(record.id)
        record.verified = True

    @precondition(lambda self: self.records)
    @rule(n=picks)
    def forget_or_restore(self, n):
        record = self.records[n % len(self.records)]
        (self.person.restore if record.forgotten else self.person.forget)(record.id)
        record.forgotten = not record.forgotten

    @precondition(lambda self: self.having("draft"))
    @rule(n=picks)
    def approve(self, n):
        draft = self.pick(n, "draft")
        self.person.approve(draft.id)
        age = self.records.index
        earlier = [r for r in self.holders(draft.scope, draft.key) if age(r) < age(draft)]
        for record in draft.replaces + earlier:
            record.status = "deprecated"
        draft.status, draft.verified = "stable", True

    @rule()
    def lose_the_cache(self):
        self.person.close()
        self.agent.close()
        shutil.rmtree(self.home / "cache", ignore_errors=True)
        self.person = Carnet(self.home, project="p")
        self.agent = Carnet(self.home, project="p", actor="bot/1")

    @invariant()
    def agrees_with_the_model(self):
        def ids(entries):
            return {entry.id for entry in entries}

        for state in ("current", "outdated", "draft", "forgotten"):
            assert ids(self.agent.list(state=state).memories) == ids(self.having(state))
        roomy = {"limit": 100, "budget": 90_000}
        found = self.person.recall("setting", **roomy).results
        assert ids(found) == ids(self.having("current"))
        past = self.person.recall("setting", history=True, **roomy).results
        assert ids(past) == ids(self.having("current", "outdated"))
        for entry in found:
            if len(self.holders(entry.scope, entry.key)) > 1:
                assert {"conflict", "overridden"} & set(entry.flags)
            overridden = entry.scope == "global" and bool(self.holders("project", entry.key))
            assert ("overridden" in entry.flags) == overridden


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=10, stateful_step_count=25)
