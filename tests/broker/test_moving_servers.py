import json
import re
import sys
import tomllib
from pathlib import Path

import pytest
import tomlkit

from carnet.clients import server_rules
from carnet.clients.catalog import known_clients
from helpers import all_bytes, refused, write
from upstreams import SECRET, UNRULY, remote_server

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

ENTRY = {"command": UNRULY[0], "args": UNRULY[1:], "env": {"KEY": SECRET, "COLOUR": "red"}}


@pytest.fixture(autouse=True)
def passphrase(home, monkeypatch):
    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase")


def configure(client, connected=True, **servers):
    registry = known_clients()[client].registry
    values = {
        registry.edits[0].keys[0]: {"carnet": {"command": "carnet"}} | servers
        if connected
        else servers
    }
    is_toml = registry.path.suffix == ".toml"
    return write(
        registry.path,
        f"# Mine\n{tomlkit.dumps(values)}" if is_toml else json.dumps(values, indent=2),
    )


def about(memory, server):
    """What the server was started with. A large environment arrives as an artifact."""
    reply = memory.invoke(server, "about")
    whole = reply.artifact and next(Path.home().rglob(reply.artifact)).read_text()
    return json.loads(whole or reply.body)


def read(file):
    return (tomllib if file.suffix == ".toml" else json).loads(file.read_text())


def test_one_server_leaves_three_clients_and_comes_back(cli, memory, home):
    opencode = {"type": "local", "command": UNRULY, "environment": ENTRY["env"]}
    files = [
        configure("claude-code", Tool=ENTRY),
        configure("codex", tool=ENTRY | {"disabled_tools": ["crash"]}),
        configure("opencode", tool=opencode),
    ]
    write(home.parent / ".claude/settings.json", '{"permissions": {"deny": ["mcp__Tool__hang"]}}')
    before = list(map(read, files))
    offered = cli.run("upstream", "move", code=1)
    assert "tool, in claude-code and codex and opencode" in offered.stdout
    assert list(map(read, files)) == before
    said = cli("upstream", "move", "--yes")
    assert "8 of its 10 tools" in said
    assert SECRET.encode() not in all_bytes(home.parent) + (offered.stdout + said).encode()
    assert [list(*read(file).values()) for file in files] == [["carnet"]] * 3
    environment = about(memory, "tool")["env"]
    assert (environment["KEY"], environment["COLOUR"]) == ("[secret]", "red")
    cli("upstream", "restore", "tool")
    assert list(map(read, files)) == before
    assert files[1].read_text().startswith("# Mine\n")
    assert memory.capabilities().capabilities == []


def test_keys_in_arguments_headers_and_variables(cli, memory, home, monkeypatch):
    monkeypatch.setenv("MINE", "from-the-shell")
    words = [*UNRULY[1:], "--api-key", SECRET, "--token=${env:MINE}", "--mode", "careful"]
    with remote_server(f"Bearer {SECRET}".__eq__) as (url, _):
        remote = {"url": url, "headers": {"Authorization": f"Bearer {SECRET}"}}
        file = configure("cursor", tool={"command": UNRULY[0], "args": words}, notes=remote)
        before = read(file)
        assert cli.json("upstream", "move", "--yes")["ids"] == ["tool", "notes"]
        assert memory.invoke("notes", "whoami").body == "Bearer [secret]"
    given = about(memory, "tool")["words"]
    assert given == ["--api-key", "[secret]", "--token=[secret]", "--mode", "careful"]
    assert SECRET.encode() not in all_bytes(home.parent)
    for name in ("tool", "notes"):
        cli("upstream", "restore", name)
    assert read(file) == before


def test_what_would_not_work_stays_where_it_is(cli, memory):
    files = [
        configure(
            "vscode",
            asks=ENTRY | {"env": {"KEY": "${input:key}"}},
            here=ENTRY | {"args": ["."]},
            old={"type": "sse", "url": "https://example.com/events"},
            keyed={"url": f"https://example.com/mcp?api_key={SECRET}"},
            odd={"command": "x", "args": 3},
            broken=ENTRY | {"args": ["-c", "import os; exit(os.environ['KEY'])"]},
        ),
        configure("cursor", connected=False, alone=ENTRY),
    ]
    before = [file.read_bytes() for file in files]
    found = cli.json("upstream", "move", "--dry-run")["servers"]
    assert [own["name"] for own in found if not own["obstacle"]] == ["broken"]
    failed = cli.run("upstream", "move", "--yes", code=1)
    assert "It last said: [secret] It has not been moved" in failed.stderr
    assert "carnet setup cursor" in failed.stdout
    assert SECRET not in failed.stdout + json.dumps(found)
    assert [file.read_bytes() for file in files] == before
    assert memory.capabilities().capabilities == memory.secrets().secrets == []


def test_settings_stay_readable_and_passwords_do_not(cli, memory, home):
    plain = {"GIT_AUTHOR_NAME": "Ana Lopez", "AUTH_MODE": "default", "MAX_TOKENS": "100000"}
    plain |= {"JIRA_PROJECT_KEY": "PLATFORM", "CACHE_KEY": "releases"}
    hidden = ["pas" + "s1", "Tr0ub" + "4dor", "s3cr3t" + "Pw9", "T0/B1/" + "xyzzy"]
    url = f"postgres://app:{hidden[2]}@localhost/app"
    env = {"DB_PASSWORD": hidden[0], "DB": url, "CHAT_WEBHOOK": f"https://example.com/{hidden[3]}"}
    words = [*UNRULY[1:], "--no-auth", "careful", "-p", hidden[1]]
    configure("codex", tool=ENTRY | {"args": words, "env": plain | env, "tool_timeout_sec": 600})
    said = cli("upstream", "move", "--yes", "--secret=-p", "--plain", "CACHE_KEY")
    assert f"stays readable: {', '.join(plain)}" in said
    readable = " ".join([*plain.values(), "careful"])
    assert memory.invoke("tool", "echo", {"text": readable}).body == readable
    assert memory.invoke("tool", "echo", {"text": hidden[2]}).body == "[secret]"
    assert not [word for word in hidden if word.encode() in all_bytes(home.parent) + said.encode()]
    assert "600" in (home / "state/upstreams/tool.json").read_text()
    assert "upstream restore tool" in cli.run("upstream", "remove", "tool", code=1).stderr
    cli("upstream", "remove", "tool", "--yes")


def test_what_a_client_has_switched_off_stays_off(cli, memory, home):
    def amend(file, **more):
        file.write_text(json.dumps(read(file) | more))

    (home.parent / "docs").mkdir()
    amend(configure("gemini", excluded=ENTRY | {"cwd": "/"}), mcp={"excluded": ["excluded"]})
    servers = {"off": ENTRY, "here": ENTRY | {"args": ["docs"]}}
    file = configure("claude-code", tool=ENTRY | {"disabledTools": ["flood"]}, **servers)
    amend(file, projects={"/shop": {"disabledMcpServers": ["off"]}})
    rules = {"deny": ["mcp__*__crash", "mcp__other"], "ask": ["mcp__tool__hang"]}
    write(home.parent / ".claude/settings.json", json.dumps({"permissions": rules}))
    assert cli.json("upstream", "move", "--yes")["ids"] == ["tool"]
    allowed = {action.name for action in memory.capabilities("tool").capabilities[0].actions}
    assert (len(allowed), allowed & {"flood", "crash", "hang"}) == (7, set())


def test_a_project_s_rules_hold_whether_it_is_known_before_or_after(
    cli, open_memory, home, tmp_path
):
    def forbid(file, kind, tool):
        write(tmp_path / file, json.dumps({"permissions": {kind: [f"mcp__tool__{tool}"]}}))

    file = configure("claude-code", tool=ENTRY)
    file.write_text(json.dumps(read(file) | {"projects": {str(tmp_path / "shop/web"): {}}}))
    forbid("shop/.claude/settings.json", "deny", "crash")
    forbid("shop/web/.claude/settings.local.json", "ask", "hang")
    forbid("here/.claude/settings.json", "deny", "flood")
    cli("upstream", "move", "--yes", cwd=tmp_path / "here")
    allowed = {action.name for action in open_memory().capabilities("tool").capabilities[0].actions}
    assert (len(allowed), allowed & {"flood", "crash", "hang"}) == (7, set())
    forbid("later/.claude/settings.json", "deny", "echo")
    with refused("policy", "forbidden.*later"):
        open_memory(tmp_path / "later").invoke("tool", "echo")
    assert open_memory().invoke("tool", "echo", {"text": "on"}).body == "on"


def permissions(*rules):
    return {"permissions": {"deny": rules}}


def policy(**rule):
    return {"rule": [{"decision": "deny"} | rule]}


ZED = {"agent": {"tool_permissions": {"tools": {"mcp:my.db:drop_table": {"default": "confirm"}}}}}
PROMPT = {"mcp_servers": {"my.db": {"tools": {"drop_table": {"approval_mode": "prompt"}}}}}
RULES = [
    ("claude-code", "etc/claude-code/managed-settings.json", permissions("mcp__my_db__drop*")),
    ("claude-code", "etc/claude-code/managed-settings.d/a.json", permissions("mcp__*__drop_table")),
    ("claude-code", "user/.claude/remote-settings.json", permissions("mcp__my*table")),
    ("codex", "shop/.codex/config.toml", {"mcp_servers": {"my.db": {"enabled_tools": ["read"]}}}),
    ("codex", "etc/codex/managed_config.toml", PROMPT),
    ("cursor", "shop/.cursor/cli.json", permissions("Mcp(my.db:drop_*)", "Mcp(other:*)")),
    ("gemini", "shop/.gemini/settings.json", {"tools": {"exclude": ["mcp_my.db_drop_table"]}}),
    ("gemini", "user/.gemini/policies/a.toml", policy(mcpName="my.db", toolName="drop_table")),
    ("gemini", "etc/gemini-cli/policies/a.toml", policy(toolName=["mcp_*_drop*"], decision="Deny")),
    ("opencode", "shop/opencode.jsonc", {"permission": {"*_drop_*": "ask", "my_dbx_*": "deny"}}),
    ("opencode", "shop/opencode.json", {"permissions": [{"action": "*_drop_*", "effect": "ask"}]}),
    ("opencode", "etc/opencode/opencode.json", {"agent": {"a": {"tools": {"my_db_d*": False}}}}),
    (
        "vscode",
        "shop/.vscode/settings.json",
        {"chat.tools.eligibleForAutoApproval": {"my.db/drop_table": False}},
    ),
    ("zed", "shop/.zed/settings.json", ZED),
    ("antigravity", "user/.gemini/antigravity-cli/settings.json", permissions("mcp(my.db/drop*)")),
]


@pytest.fixture
def rules_with(tmp_path, monkeypatch):
    monkeypatch.setattr(server_rules, "SYSTEM_ROOT", tmp_path)

    def rules_with(client, file, settings):
        text = tomlkit.dumps(settings) if file.endswith(".toml") else json.dumps(settings, indent=1)
        write(tmp_path / file, "\ufeff" + text.replace("\n", "\r\n"))
        server = server_rules.Server(client, "my.db", ["db-server"])
        return server_rules.all_rules(server, configure(client), [tmp_path / "shop/src"])

    return rules_with


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Managed settings are in /etc.")


@on_linux
@pytest.mark.parametrize(("client", "file", "settings"), RULES, ids=[own[1] for own in RULES])
def test_each_client_s_rules_are_read_at_each_level(rules_with, client, file, settings):
    rules = rules_with(client, file, settings)
    assert file.rpartition("/")[2] in rules.objection_to("drop_table")
    assert rules.objection_to("read") == ""


@on_linux
@pytest.mark.parametrize(
    ("client", "file", "settings"),
    [
        ("claude-code", "shop/.claude/settings.json", permissions("mcp__my_db")),
        ("claude-code", "shop/.claude/settings.json", {"permissions": 3}),
        ("claude-code", "etc/claude-code/managed-settings.json", {"allowedMcpServers": []}),
        ("claude-code", "etc/claude-code/managed-mcp.json", {"mcpServers": {}}),
        (
            "claude-code",
            "user/.claude/settings.json",
            {"hooks": {"PreToolUse": [{"matcher": "mcp__my_db__.*"}]}},
        ),
        (
            "copilot",
            "etc/github-copilot/managed-settings.json",
            {"deniedMcpServers": [{"serverCommand": ["db-server"]}]},
        ),
        ("codex", "etc/codex/requirements.toml", {"mcp_servers": {"other": {"identity": {}}}}),
        ("codex", "shop/.codex/config.toml", PROMPT),
        ("gemini", "user/.gemini/mcp-server-enablement.json", {"my.db": {"enabled": False}}),
        ("opencode", "shop/.opencode/opencode.json", {"mcp": {"my.db": {"enabled": False}}}),
    ],
)
def test_a_server_stays_where_a_rule_cannot_be_carried_over(rules_with, client, file, settings):
    rules = rules_with(client, file, settings)
    assert file.rpartition("/")[2] in rules.closed + rules.needed


def test_a_server_keeps_what_it_inherited(cli, memory, home, monkeypatch):
    keys = {name: f"{SECRET}-{name}" for name in ("AWS_SECRET_ACCESS_KEY", "NPM_TOKEN", "X_TOKEN")}
    shell = {"AWS_PROFILE": "staging", "SSH_AUTH_SOCK": "/tmp/then"} | keys
    configure("claude-code", aws=ENTRY)
    write(home.parent / ".claude/settings.json", '{"env": {"AWS_REGION": "eu-west-1"}}')
    [found] = cli.json("upstream", "move", "--dry-run", env=shell)["servers"]
    assert "AWS_PROFILE" in found["inherited"]
    assert {"NPM_TOKEN", "X_TOKEN"} <= set(found["withheld"])
    said = cli("upstream", "move", "--yes", "--secret", "X_TOKEN", env=shell)
    assert re.search("does not get .*NPM_TOKEN", said)
    monkeypatch.setenv("AWS_PROFILE", "production")
    monkeypatch.setenv("SSH_AUTH_SOCK", "/tmp/now")
    got = about(memory, "aws")["env"]
    assert [got.get(name) for name in ("AWS_REGION", *shell, "CARNET_SECRETS_KEY")] == [
        *("eu-west-1", "staging", "/tmp/now"),
        *("[secret]", None, "[secret]", None),
    ]
    assert SECRET.encode() not in all_bytes(home.parent)


def test_a_password_inside_a_value_is_readable_nowhere(cli, memory, home, monkeypatch):
    monkeypatch.setenv("DB_HOST", "localhost")
    shapes = [
        "postgres://app:{}@localhost/app",
        "--url=redis://:{}@localhost",
        "mysql://app:a/b@{}@localhost/app",
        "postgres://app:{}@${{DB_HOST}}/app",
        "jdbc:postgresql://localhost/app?user=app&password={}",
        "Server=localhost;User Id=app;Password={};",
        "app:{}@tcp(localhost)/app",
        "X-Api-Key: {}",
    ]
    passwords = [f"heron{letter}wades" for letter in "abcdefghij"]
    words = [shape.format(own) for shape, own in zip(shapes, passwords, strict=False)]
    plain = ["https://localhost:8443/@scope/docs", "@scope/server@1.2.3", "--region=us-east-1"]
    env = {"HEADERS": json.dumps({"Authorization": f"Bearer {passwords[8]}"})}
    env["DATABASE_URL"] = f"postgres://app:{passwords[9]}@localhost"
    entry = ENTRY | {"args": [*UNRULY[1:], *words, *plain], "env": env}
    file = configure("claude-code", tool=entry)
    before = read(file)
    copies = [
        home / "state/backups/1/claude-code/.claude.json",
        file.with_name(".claude.json.backup"),
    ]
    for copy in copies:
        write(copy, file.read_text())
    said = cli("upstream", "move", "--yes")
    assert [
        own for own in passwords if own.encode() in all_bytes(home.parent) + said.encode()
    ] == []
    assert all(own in said for own in plain)
    assert [list(read(copy)["mcpServers"]) for copy in copies] == [["carnet"]] * 2
    echoed = " ".join(passwords[:2] + passwords[3:])
    assert set(memory.invoke("tool", "echo", {"text": echoed}).body.split()) == {"[secret]"}
    cli("upstream", "restore", "tool")
    assert read(file) == before


def test_a_key_in_a_remote_server_s_url_is_never_shown_or_recorded(cli, memory):
    token = "x7Kq2" + "mP9vL4tR8wZ3nB"
    urls = [f"https://app:{token[:5]}@localhost:1/mcp", f"https://localhost:1/s/{token}/mcp"]
    configure("cursor", **{f"s{n}": {"url": url} for n, url in enumerate(urls)})
    said = cli("upstream", "move", "--dry-run")
    assert (said.count("Its URL holds a key"), token[:5] in said) == (2, False)
    with refused("secret"):
        memory.add_upstream("db", ["sh", "postgres://app:" + "heron@localhost/app"])


def test_a_misspelt_correction_is_refused(cli):
    configure("cursor", tool=ENTRY)
    assert "'COLOR'" in cli.run("upstream", "move", "--yes", "--secret", "COLOR", code=1).stderr
