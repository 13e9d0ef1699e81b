"""A real `carnet serve`, and a home with a little of everything for it to show."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from carnet import Carnet
from carnet.store.artifacts import Artifacts
from carnet.store.config import Home
from helpers import CARNET, seen_as, write

CAPABILITY = """---
type: capability
title: {title}
base_url: https://tracker.example.com/api
auth: {{secret: TRACKER_TOKEN, header: Authorization, prefix: "Bearer "}}
actions:
  get_issue: {{description: {description}, path: "/issues/{{number}}", params: {{number: }}}}
  create_issue:
    description: File a new issue
    method: POST
    path: /issues
    params: {{title: {{required: true}}, body: }}
---
{prose}
"""


@contextmanager
def served(home, cwd=None, **env):
    command = [*CARNET, "serve", "--port", "0", "--json"]
    environment = os.environ | {"CARNET_HOME": str(home), **env}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, cwd=cwd) as process:
        try:
            said = json.loads(process.stdout.readline())
            yield SimpleNamespace(base=re.match(r"http://[^/]+", said["url"])[0], **said)
        finally:
            process.terminate()
        assert process.wait(30) == 0


def furnish(home):
    """Returns the ids that tests want to visit."""
    write(home / "config.toml", "[vaults.platform]\n")
    prose = "Use it to look up and file bugs."
    text = CAPABILITY.format(title="Issue tracker", description="Read one issue", prose=prose)
    write(home / "vault/_capabilities/tracker.md", text)
    for name, days in (("a", 30), ("b", 90)):
        text = f"---\nkey: logs.retention\ndate: 2026-11-03\n---\nLogs are kept for {days} days."
        write(home / f"vault/global/fact/logs-{name}.md", text)
    with Carnet(home, home, project="storefront") as person:
        claude, codex = (seen_as(person, actor=name) for name in ("claude-code/2.1", "codex/0.177"))
        person.remember("I prefer short answers that lead with the result.", scope="global")
        person.remember(
            "Commits are squashed, with a ticket number in the title.", vault="platform"
        )
        person.remember("The staging database is reset on Mondays.", stale_after="2026-01-01")
        claude.remember(
            "Reporting runs on MongoDB.", key="reporting.db", date="2026-02-10", type="decision"
        )
        corrected = claude.remember(
            "Reporting runs on **PostgreSQL**, not MongoDB, because finance needs joins.",
            key="reporting.db",
            source="repo:docs/adr/0007.md",
            type="decision",
        )
        codex.remember(
            "Never call the payment provider from a view; use `RefundService`.",
            module="api/payments",
        )
        codex.remember("The request timeout is 30 seconds.")
        claude.remember("The request timeout is now 45 seconds.")
        draft = codex.remember("Feature flags are removed within two releases.", vault="platform")
        seen_as(person, actor="codex/0.177", project="mobile").remember(
            "To release, tag the commit and push the tag."
        )
        first = claude.handoff(
            {"goal": "Find out why the export times out", "next_step": "Profile it"}
        )
        attempt = {
            "tried": "Paging with OFFSET",
            "outcome": "failed",
            "learned": "Deep pages time out",
        }
        codex.handoff(
            {
                "goal": "Make the nightly export resumable",
                "next_step": "Add the checkpoint column",
                "attempts": [attempt],
                "open_questions": ["Should a failed run alert anyone?"],
                "parent_id": first.id,
            }
        )
        for agent in (claude, codex, claude):
            agent.recall("which database does reporting use?")
    artifact = Artifacts(Home(home)).keep(
        b'[{"number": 42}]', "application/json", "tracker.get_issue", is_text=True
    )
    return SimpleNamespace(corrected=corrected.id, draft=draft.id, artifact=artifact)
