import json
import os
import pty
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import carnet
from carnet.clients.catalog import hook_line, known_clients
from carnet.clients.changes import Installer, registered
from carnet.clients.checks import check_clients, round_trips
from carnet.clients.documents import Json
from carnet.clients.files import Hook, Server
from carnet.clients.setup import Setup
from carnet.clients.variables import needed_names, sensitive_names
from carnet.store.config import Home
from helpers import CARNET, git, made_up_key, make_repository, refused, write

pytestmark = pytest.mark.usefixtures("keywords_only")

LAUNCH = [sys.executable, "-P", "-m", "carnet"]
ZED = ".config/zed/settings.json"
CODEX = ".codex/config.toml"
GEMINI = ".gemini/settings.json"
CLAUDE = ".claude/settings.json"


@pytest.fixture
def user(home, monkeypatch):
    monkeypatch.setattr(
        "carnet.clients.catalog.ClientSettings.is_installed", lambda c: c.folder.is_dir()
    )
    return home.parent


def set_up(*names, remove=False):
    changes, refusals = Setup(Home(), names, remove=remove).run(apply=True)
    assert refusals == []
    return changes


def tree(user):
    paths = (path for path in user.rglob("*") if ".carnet" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


def values(path):
    text = path.read_bytes().decode("utf-8-sig")
    return tomllib.loads(text) if path.suffix == ".toml" else Json(text).values


def test_every_client_is_connected_once_and_removed_without_trace(user):
    set_up(*known_clients())
    entry = {"command": LAUNCH[0], "args": [*LAUNCH[1:], "mcp"]}
    entry["env"] = {"HF_HOME": os.environ["HF_HOME"]}
    stdio = entry | {"type": "stdio"}
    awaited = {"required": True, "omit_tools_from": ["deferred"]}
    references = {name: f"${name}" for name in sensitive_names(Home())}
    for file, key, expected in [
        (".claude.json", "mcpServers", stdio | {"alwaysLoad": True}),
        (CODEX, "mcp_servers", entry | awaited | {"env_vars": needed_names(Home())}),
        (".cursor/mcp.json", "mcpServers", stdio),
        (ZED, "context_servers", entry),
        (GEMINI, "mcpServers", entry | {"env": entry["env"] | references}),
        (".config/Code/User/mcp.json", "servers", stdio),
        (".config/Claude/claude_desktop_config.json", "mcpServers", entry),
        (".config/devin/mcp_config.json", "mcpServers", entry),
        (".gemini/config/mcp_config.json", "mcpServers", entry),
    ]:
        assert values(user / file)[key] == {"carnet": expected}
    opencode = values(user / ".config/opencode/opencode.json")
    assert opencode["mcp"]["carnet"]["command"] == [*LAUNCH, "mcp"]
    assert opencode["permission"] == {"carnet_invoke": "ask"}
    allowed = values(user / CLAUDE)["permissions"]["allow"]
    assert "mcp__carnet__handoff" in allowed
    assert not {"mcp__carnet", "mcp__carnet__invoke"} & set(allowed)

    assert set_up() == []
    set_up(remove=True)
    assert tree(user) == {}


@pytest.mark.parametrize(
    ("client", "file", "content"),
    [
        ("zed", ZED, '// Mine\n{\n\t"theme": "a//b", // dark\n\t/* "x": { */\n}\n'),
        ("zed", ZED, '\ufeff{\r\n  "context_servers": {\r\n    "a": {} // é\r\n  }\r\n}'),
        ("zed", ZED, '{"context_servers":{}}'),
        ("zed", ZED, '{ "context_servers": { // none yet\n} }'),
        ("zed", ZED, '{"context_servers": {"carnet": {"command": "carnet", "args": ["mcp"]}}}'),
        ("zed", ZED, ""),
        ("codex", CODEX, '# Mine\nmodel = "x" # why\n\n[mcp_servers.a]\ncommand = "a"\n\n[z]\n'),
        ("codex", CODEX, '\ufeffmodel = "x"\r\n# End\r\n'),
        ("codex", CODEX, 'model = "x"'),
        ("codex", CODEX, 'mcp_servers = { a = { command = "a" } }\nmodel = "x"\n'),
        ("codex", CODEX, 'mcp_servers.a.command = "a"\nmodel = "x"\n'),
        ("codex", CODEX, '[mcp_servers.a]\nurl = "a"\n[z]\nz = 1\n[mcp_servers.b]\nurl = "b"\n'),
        ("opencode", ".config/opencode/opencode.jsonc", '{"permission": "ask",}'),
        ("claude-code", CLAUDE, '{"permissions": {"allow": ["mcp__carnet__recall"]}, "hooks": {}}'),
    ],
)
def test_settings_keep_their_form_and_come_back_byte_for_byte(user, client, file, content):
    path = write(user / file, content)
    before, known = tree(user), values(path)
    set_up(client)
    text = path.read_bytes().decode()
    assert sys.executable in text
    assert values(path).keys() >= known.keys()
    assert all(comment in text for comment in re.findall(r"(?:// |# |/\* ).*", content))
    assert text.startswith("\ufeff") == content.startswith("\ufeff")
    assert text.count("\r\n") == (text.count("\n") if "\r" in content else 0)
    assert content.encode() in [p.read_bytes() for p in user.glob(".carnet/state/backups/*/*/*")]
    assert set_up(client) == []
    set_up(client, remove=True)
    assert tree(user) == before


@given(
    st.dictionaries(st.text('a/*,]"\\'), st.lists(st.text('/*,}"\\'), max_size=2), max_size=3),
    st.sampled_from([None, 2, "\t"]),
    st.sampled_from(["", " // ] ,\n", "/* , */"]),
)
def test_json_edits_change_only_their_value(settings, indent, comment):
    document = Json(json.dumps(settings, indent=indent)[:-1] + comment + "}")
    document.put(("new", "list"), [1])
    document.append(("new", "list"), 2)
    for key in list(settings):
        assert document.values == settings | {"new": {"list": [1, 2]}}
        document.delete((key,))
        del settings[key]
    document.delete(("new",))
    assert document.values == {}
    assert comment.strip() in document.text


def test_removal_keeps_what_the_user_added_since(user):
    set_up("claude-code", "codex", "gemini")
    settings, own = values(user / CLAUDE), {"type": "command", "command": "notify"}
    settings["hooks"]["Stop"][0]["hooks"].append(own)
    write(user / CLAUDE, json.dumps(settings | {"model": "x"}))
    write(user / CODEX, (user / CODEX).read_text() + "# About z\n[z]\nz = 1\n")
    skill = write(user / ".claude/skills/carnet/SKILL.md", "My own words")
    set_up("claude-code", "codex", remove=True)
    assert values(user / CLAUDE) == {"hooks": {"Stop": [{"hooks": [own]}]}, "model": "x"}
    assert (user / CODEX).read_text().strip() == "# About z\n[z]\nz = 1"
    assert skill.read_text() == "My own words"
    assert (user / ".agents/skills/carnet/SKILL.md").exists(), "Gemini still reads it"


def test_cursors_other_hooks_keep_the_version_that_they_need(user):
    set_up("cursor")
    path = user / ".cursor/hooks.json"
    settings = values(path)
    settings["hooks"]["stop"].append({"command": "notify"})
    write(path, json.dumps(settings))
    set_up(remove=True)
    assert values(path) == {"version": 1, "hooks": {"stop": [{"command": "notify"}]}}


def test_a_linked_file_stays_linked_and_keeps_its_mode(user):
    real = write(user / "dotfiles/claude.json", "{}")
    real.chmod(0o664)
    (user / ".claude.json").symlink_to(real)
    set_up("claude-code")
    assert (user / ".claude.json").is_symlink()
    assert "carnet" in values(real)["mcpServers"]
    assert real.stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize(
    "content", ["{", "[]", "{} // note", '{"hooks": 1}', '{"hooks": {"Stop": {}}}', b"\xff"]
)
def test_a_broken_file_stops_only_its_own_client(user, content):
    path = write(user / CLAUDE, content)
    before = path.read_bytes()
    changes, (refusal,) = Setup(Home(), ["claude-code", "zed"], remove=False).run(apply=True)
    assert str(path) in refusal.detail
    assert path.read_bytes() == before
    assert not (user / ".claude.json").exists()
    assert {change.client for change in changes} == {"zed"}


def test_a_moved_home_replaces_the_hooks_and_stays_text(user, monkeypatch):
    set_up("claude-code")
    moved = str(user / "it's $HOME; now")
    monkeypatch.setenv("CARNET_HOME", moved)
    set_up("claude-code")
    (group,) = values(user / CLAUDE)["hooks"]["Stop"]
    expected = [*LAUNCH, "hook", "stop", "--client", "claude-code", "--home", moved]
    assert shlex.split(group["hooks"][0]["command"]) == expected
    assert values(user / ".claude.json")["mcpServers"]["carnet"]["env"]["CARNET_HOME"] == moved
    set_up(remove=True)
    assert not any(tree(user)[path] for path in tree(user) if moved not in str(path))


@pytest.mark.parametrize(
    ("platform", "variable", "client", "expected"),
    [
        ("linux", "CLAUDE_CONFIG_DIR", "claude-code", "set/.claude.json"),
        ("linux", "CODEX_HOME", "codex", "set/config.toml"),
        ("linux", "XDG_CONFIG_HOME", "opencode", "set/opencode/opencode.json"),
        ("darwin", "APPDATA", "vscode", "Library/Application Support/Code/User/mcp.json"),
        ("darwin", "XDG_CONFIG_HOME", "zed", ZED),
        ("win32", "APPDATA", "claude-desktop", "set/Claude/claude_desktop_config.json"),
        ("win32", "APPDATA", "zed", "set/Zed/settings.json"),
    ],
)
def test_paths_follow_the_platform(user, monkeypatch, platform, variable, client, expected):
    monkeypatch.setenv(variable, str(user / "set"))
    assert known_clients(platform)[client].registry.path == user / expected


def test_claude_desktop_s_package_has_settings_of_its_own(user, monkeypatch):
    monkeypatch.setenv("LOCALAPPDATA", str(user / "local"))
    folder = user / "local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude"
    folder.mkdir(parents=True)
    client = known_clients("win32")["claude-desktop"]
    assert client.registry.path == folder / "claude_desktop_config.json"
    assert client.is_installed()


@pytest.mark.parametrize(
    ("client", "before", "after"),
    [
        ("claude-code", "'C:/Jo O'\"'\"'Neil/$x/python.exe'", ""),
        ("gemini", "& 'C:/Jo O''Neil/$x/python.exe'", ""),
        ("copilot", "& 'C:/Jo O''Neil/$x/python.exe'", "; exit 0"),
        ("antigravity", '"C:/Jo O\'Neil/$x/python.exe"', " & exit 0"),
    ],
)
def test_on_windows_a_path_stays_text_in_each_client_s_shell(monkeypatch, client, before, after):
    monkeypatch.setattr(sys, "executable", r"C:\Jo O'Neil\$x\python.exe")
    expected = f"{before} -P -m carnet hook attempt --client {client}{after}"
    assert hook_line("attempt", client, "win32") == expected


def test_hooks_are_listed_as_each_client_s_documentation_has_them(user):
    set_up("windsurf", "antigravity", "vscode")

    def handler(event, client):
        return {"type": "command", "command": hook_line(event, client, "linux"), "timeout": 15}

    devin = values(user / ".config/devin/config.json")["hooks"]
    assert devin["PostCompaction"] == [{"hooks": [handler("start", "devin")]}]
    antigravity = values(user / ".gemini/config/hooks.json")["carnet"]
    assert antigravity["PreInvocation"] == [handler("prompt", "antigravity")]
    tools = "write_to_file|replace_file_content|multi_replace_file_content|run_command"
    guard = {"matcher": tools, "hooks": [handler("attempt", "antigravity")]}
    assert antigravity["PreToolUse"] == [guard]
    vscode = values(user / ".copilot/hooks/carnet.json")["hooks"]
    assert vscode["PostToolUse"] == [handler("tool", "vscode")]


def test_cline_s_hooks_are_programs_and_the_user_s_own_is_kept(user):
    own = write(user / "Documents/Cline/Hooks/PreToolUse", "#!/bin/sh\necho {}\n")
    set_up("cline")
    assert own.read_text() == "#!/bin/sh\necho {}\n"
    assert os.access(own.with_name("PostToolUse"), os.X_OK)
    assert re.match("warning: .*PreToolUse is your own.* hook attempt", verdict("cline"))
    scripts = [file.path.name for file in known_clients("win32")["cline"].extras]
    assert "PostToolUse.ps1" in scripts


def test_a_server_that_cannot_remember_fails_the_round_trip(user):
    entry = {"command": LAUNCH[0], "args": [*LAUNCH[1:], "mcp"], "env": {"PATH": "/no/git"}}
    write(user / ".cursor/mcp.json", json.dumps({"mcpServers": {"carnet": entry}}))
    assert [check.status for check in round_trips([known_clients()["cursor"]])] == ["failed"]


def entry_of(client):
    return registered(known_clients()[client])


def verdict(client):
    (check,) = check_clients(Home(), [known_clients()[client]])
    return f"{check.status}: {check.detail}"


def test_variables_are_forwarded_by_name_and_never_by_value(user, home, monkeypatch):
    write(home / "config.toml", '[model]\napi_key_env = "MY_MODEL_KEY"')
    names = ["SSH_AUTH_SOCK", "CARNET_SECRETS_KEY", "MY_MODEL_KEY", "HTTPS_PROXY"]
    for name in names:
        monkeypatch.setenv(name, "private-value")
    set_up(*known_clients())
    assert {*names, "DBUS_SESSION_BUS_ADDRESS"} <= set(entry_of("codex")["env_vars"])
    assert entry_of("gemini")["env"].items() >= {name: f"${name}" for name in names}.items()
    assert not any(b"private-value" in content for content in tree(user).values() if content)


@pytest.mark.parametrize("name", [made_up_key(), "A:-$(b)", "my key"], ids=len)
def test_what_is_no_variables_name_is_not_written_as_one(user, home, name):
    write(home / "config.toml", f'[model]\napi_key_env = "{name}"')
    set_up("codex", "gemini")
    assert name not in (user / CODEX).read_text() + (user / GEMINI).read_text()


def test_each_of_carnets_own_variables_reaches_the_server():
    source = "".join(path.read_text() for path in Path(carnet.__file__).parent.rglob("*.py"))
    read = set(re.findall(r'environ\.get\("(CARNET_(?!HUB)\w+)', source))
    assert "CARNET_HOME" in read
    assert read <= set(needed_names(Home()))


def test_the_users_own_variables_stand(user):
    write(user / CODEX, '[mcp_servers.carnet]\ncommand = "carnet"\nenv_vars = ["GH_TOKEN"]\n')
    own = {"command": "carnet", "env": {"SSH_AUTH_SOCK": "/run/vault/agent"}}
    write(user / GEMINI, json.dumps({"mcpServers": {"carnet": own}}))
    before = tree(user)
    set_up("codex", "gemini")
    assert entry_of("codex")["env_vars"] == ["GH_TOKEN", *needed_names(Home())]
    assert entry_of("gemini")["env"]["SSH_AUTH_SOCK"] == "/run/vault/agent"
    set_up(remove=True)
    assert tree(user) == before


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [("codex", CODEX, '# Mine\nmodel = "x"\n'), ("gemini", GEMINI, '{"theme": "x"}')],
)
def test_a_connection_that_forwards_nothing_is_reported_upgraded_and_undone(
    user, name, file, content
):
    write(user / file, content)
    before, client, installer = tree(user), known_clients()[name], Installer(Home())
    edits = [edit for edit in client.registry.edits if isinstance(edit, Server | Hook)]
    earlier = replace(client, registry=replace(client.registry, edits=edits))
    for change in installer.plan(earlier):
        installer.apply(earlier, change, remove=False)
    assert re.match(f"warning: .* not given .*`carnet setup {name}`", verdict(name))
    assert [change.path for change in set_up(name)] == [str(user / file)]
    assert verdict(name).startswith("ok")
    set_up(remove=True)
    assert tree(user) == before


def test_doctor_names_a_value_that_gemini_would_garble(user, monkeypatch):
    set_up("gemini")
    monkeypatch.setenv("CARNET_SECRETS_KEY", "two$words")
    said = verdict("gemini")
    assert re.match("warning: .* value of CARNET_SECRETS_KEY", said)
    assert "words" not in said


def test_only_installed_or_named_clients_are_touched(user):
    with refused("not_found", "Name one of"):
        set_up()
    with refused("usage", "emacs"):
        set_up("emacs")
    (user / ".cursor").mkdir()
    assert {change.client for change in set_up()} == {"cursor"}


@pytest.mark.slow
def test_it_asks_first_and_doctor_watches_the_connection(user, cli):
    assert cli.json("setup", "codex", code=1)["error"]["code"] == "needs_confirmation"
    assert tree(user) == {}
    said = cli("setup", "codex", "--yes")
    assert "ok      codex: The server answers. Its hooks have not been heard yet." in said
    assert "Connected" not in said
    assert "ok      round trip" in said
    assert not list(user.glob(".carnet/vault/**/*mascot*"))
    assert "/hooks" in said

    settings = (user / CODEX).read_text()
    for broken, complaint in [
        (settings.replace(sys.executable, "/gone/python"), "/gone/python is gone"),
        (settings.replace('"mcp"', '"--version"'), "does not answer"),
        ("", "has lost Carnet"),
    ]:
        write(user / CODEX, broken)
        assert complaint in cli("doctor", code=1)
    set_up(remove=True)
    assert "codex" not in [check["name"] for check in cli.json("doctor")["checks"]]


@pytest.mark.slow
def test_a_person_is_offered_a_remote_and_their_memories(user, tmp_path, open_memory):
    shop, blog = (make_repository(tmp_path / name) for name in ("my_shop.v2", "blog"))
    projects = user / ".claude/projects"
    folders = {
        path: projects / re.sub(r"\W|_", "-", str(path)) for path in (shop, blog, Path("/x"))
    }
    for path, folder in folders.items():
        write(folder / "memory/note.md", f"The mascot of {path.name} is a heron.")
    write(user / ".claude.json", json.dumps({"projects": {str(shop / "src"): {}}}))
    write(folders[blog] / "a.jsonl", "junk\n" + json.dumps({"cwd": str(blog)}))
    write(user / ".claude/CLAUDE.md", "- Always answer in British English.\n")
    remote = tmp_path / "remote.git"
    git(tmp_path, "init", "-q", "--bare", remote)

    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(f"y\n{remote}\ny\nn\n".encode())
        command = [*CARNET, "setup", "claude-code"]
        done = subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "-x/memory: Its repository was not found" in done.stdout
    for path in (shop, blog):
        memory = open_memory(path)
        assert {(entry.scope, entry.text) for entry in memory.list().memories} == {
            ("project", f"The mascot of {path.name} is a heron."),
            ("global", "Always answer in British English."),
        }
    assert memory.sync_status().vaults[0].remote == str(remote)


def test_a_dry_run_lists_the_changes_and_makes_none(user, home, cli):
    write(user / CODEX, 'model = "m"\n')
    before = tree(user)
    options = ["--dry-run", "--yes", "--import", "--remote", str(user / "remote.git")]
    said = cli("setup", "codex", *options)
    assert "edit    ~/.codex/config.toml" in said
    assert "Nothing was changed" in said
    assert "to sync with the remote, and to import" in said
    planned = json.loads(cli("setup", "codex", "--json", *options))["changes"]
    assert tree(user) == before
    assert not home.exists()
    assert [change["path"] for change in planned] == [change.path for change in set_up("codex")]

    connected = tree(user)
    assert "delete  ~/.codex/hooks.json" in cli("setup", "--remove", "--dry-run")
    assert tree(user) == connected


def test_a_client_works_in_a_project_where_carnet_is_switched_off(cli, repository):
    cli("project", "off", cwd=repository)
    for command in (["setup", "zed", "--yes"], ["doctor"]):
        checks = cli.json(*command, cwd=repository)["checks"]
        assert [check["status"] for check in checks if check["name"] == "zed"] == ["ok"]


def test_an_import_is_suggested_only_while_it_would_add_something(cli, repository):
    def suggests(*options):
        return "setup --import" in cli("setup", "zed", "--yes", *options, cwd=repository)

    rules = write(repository / "AGENTS.md", "<!-- carnet:begin -->\n- Ours\n<!-- carnet:end -->\n")
    assert not suggests()
    write(rules, "- Squash on merge\n")
    assert [suggests(), suggests("--import"), suggests()] == [True, False, False]
    write(rules, "- Squash on merge\n- Never force a push\n")
    assert suggests()
