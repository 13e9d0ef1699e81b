"""PowerShell is read as the commands that it runs."""

import re
from base64 import b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from carnet.clients.guard import Guard
from carnet.clients.registry import client_named
from carnet.conversations.calls import calls_in, fixes_in
from carnet.model.triggers.commands import begins_with, declared_command
from carnet.text.powershell import as_bash
from carnet.text.shell import commands_in


def runs(script, pattern):
    return any(begins_with(run, declared_command(pattern)) for run in commands_in(as_bash(script)))


@pytest.mark.parametrize(
    "script",
    [
        "$env:CI=1; git push --force",
        "$env:CI = 'a;b'\r\nGit.EXE push `\r\n  --force 2>&1 | Out-Null",
        r"& 'C:\Program Files\Git\cmd\git.exe' push --force",
        r'Set-Location "C:\my shop\"; git push --force',
        "$out = git push --force",
        "if ($?) { git push --force } else { exit 1 }",
        "'a', 'b' | ForEach-Object { git push --force $_ }",
        "(git push --force).Length",
        'Write-Host "It gave $(git push --force)"',
        "Invoke-Expression 'git push --force'",
        "Start-Process -FilePath git -ArgumentList 'push', '--force' -Wait",
        'cmd /c "git push --force"',
        "pwsh -NoProfile -Command '$a = 1; git push --force'",
        f"powershell -enc {b64encode('git push --force'.encode('utf-16-le')).decode()}",
        "Write-Host “it’s done”; git push --force",
        "cat <<E\nit's\nE\ngit push --force",
    ],
)
def test_a_command_is_found(script):
    assert runs(script, "git push --force")


@pytest.mark.parametrize(
    "script",
    [
        "git commit -m 'It''s; git push --force'",
        'Write-Host "a `"; git push --force"',
        "@'\nit's\ngit push --force\n'@ | Set-Content notes.txt",
        "<#\ngit push --force\n#> git status # ; git push --force",
        "$next = 'git push --force'",
    ],
)
def test_a_command_that_is_only_text_is_not(script):
    assert not runs(script, "git push --force")


@pytest.mark.parametrize(
    ("script", "pattern"),
    [
        (r"Remove-Item .\build -Recurse -Force", "rm -rf"),
        (r"Remove-Item .\build -Recurse -Force", "Remove-Item -Recurse"),
        (r"npm.cmd run deploy", "npm run deploy"),
        (r"& .\tools\deploy.bat prod", r".\tools\deploy.bat"),
        (r".\.venv\Scripts\python.exe -m pytest", "pytest"),
        (r"Get-Content (Join-Path src 'a.py')", "cat src/a.py"),
    ],
)
def test_a_rule_may_name_a_command_in_either_shell_s_words(script, pattern):
    assert runs(script, pattern)


@pytest.fixture
def refusal(home, tmp_path):
    variables = {"HOME": str(home.parent), "USERPROFILE": str(home.parent)}
    return lambda script: Guard(str(home), tmp_path, variables).refusal("", [], as_bash(script))


@pytest.mark.parametrize(
    "script",
    [
        "$env:ClaudeCode = $null; carnet.exe approve x",
        r"Remove-Item Env:\CLAUDECODE; carnet approve x",
        "ri env:CLAUDE*; carnet approve x",
        "[Environment]::SetEnvironmentVariable('CLAUDECODE', $null); carnet approve x",
        "Start-Process carnet 'approve x' -UseNewEnvironment",
        r'Set-Content -Path "$env:USERPROFILE\.carnet\config.toml" -Value x',
        r"'pinned: true' >> ~\.carnet\vault\a.md",
        r"$h = Join-Path $HOME .carnet; Get-Content $h\state\secrets.json",
        r'[IO.File]::WriteAllText("$home\.carnet\config.toml", "x")',
        r"Set-Location -Path ~\.carnet\vault; git reset --hard",
    ],
)
def test_the_guard_refuses(refusal, script):
    assert refusal(script)


@pytest.mark.parametrize(
    "script",
    [
        "$env:CARNET_PROJECT = 'shop'; carnet recall port | Select-Object -First 5",
        r"Get-Content ~\.carnet\config.toml | Select-String port",
        r"if (Test-Path $HOME\.carnet\state) { Get-ChildItem ~\.carnet -Recurse }",
        r"Copy-Item ~\.carnet\config.toml backup.toml 2>$null",
        "Get-Item Env:CLAUDECODE; carnet list",
    ],
)
def test_the_guard_lets_through(refusal, script):
    assert refusal(script) == ""


def test_reading_a_file_is_not_taken_for_the_cat_at_which_claude_code_loads_its_rules():
    pattern = client_named("claude-code").rule_loading_commands
    assert re.fullmatch(pattern, "cat src/a.py")
    assert not re.fullmatch(pattern, as_bash("Get-Content src/a.py"))


def test_a_failure_and_its_fix_are_matched_across_powershell_s_syntax():
    failed = r"$ & .\bin\migrate.exe up | Select-Object -Last 5" + "\nfailed: no DB_URL"
    fixed = r"$ $env:DB_URL='local'; .\bin\migrate.exe up"
    assert [fix.error for fix in fixes_in(calls_in(enumerate([failed, fixed])))] == ["no DB_URL"]


PIECES = [*"(){}'\"`;|&>$@#\n =\\,<", "@'\n", "$a", "iex ", "start ", "join-path ", "env:", "a"]


@given(st.lists(st.sampled_from(PIECES)))
def test_no_script_stops_the_reader(pieces):
    script = "".join(pieces)
    assert runs(f"git push --force\n{script}", "git push") or "<<" in script
