"""Finding, starting and ending other programs, where the systems differ."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from carnet.broker.process import Process
from carnet.broker.requests import NameProgram
from carnet.broker.targets import target_of
from carnet.model.capability import Target
from carnet.store.locks import Lock
from carnet.store.vault.git import checked_version
from carnet.sync import remote as remotes
from carnet.system import processes
from carnet.system.process_groups import ProcessGroup
from helpers import eventually, refused, with_store, write

pytestmark = pytest.mark.usefixtures("keywords_only")
on_windows = pytest.mark.skipif(sys.platform != "win32", reason="Only Windows does that.")

# The child holds a lock for as long as it lives.
PARENT = """
import subprocess, sys
child = "import filelock, sys, time\\nwith filelock.FileLock(sys.argv[1]): time.sleep(90)"
subprocess.run([sys.executable, "-c", child, sys.argv[1]])
"""
GUARDING = """
import os, sys
from carnet.system.process_groups import SupervisedProcess
program = SupervisedProcess([sys.executable, "-c", *sys.argv[1:]], env=os.environ)
print(flush=True)
program.wait()
"""
REPORTING = """
import sys, time
for _ in range({}):
    print("Receiving objects", file=sys.stderr, flush=True)
    time.sleep(0.25)
time.sleep({})
"""


@pytest.mark.slow
class TestEnding:
    def test_a_program_is_stopped_with_its_children(self, tmp_path):
        lock = Lock(tmp_path / "lock")
        target = Target([sys.executable, "-c", PARENT], "", {}, {}, "", os.environ["PATH"])
        process = Process(target, [str(lock.path)], {}, tmp_path)
        with process.output:
            eventually(lock.is_taken)
            process.stop()
        eventually(lambda: not lock.is_taken())

    def test_they_end_when_carnet_is_killed(self, tmp_path):
        lock = Lock(tmp_path / "lock")
        command = [sys.executable, "-c", GUARDING, PARENT, lock.path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as carnet:
            carnet.stdout.readline()
            eventually(lock.is_taken)
            carnet.kill()
        eventually(lambda: not lock.is_taken())

    @pytest.mark.parametrize("by_exception", [False, True])
    def test_a_process_ends_in_time(self, by_exception):
        script = (
            "import time\nfrom carnet.system.processes import end_after\n"
            f"end_after(1, by_exception={by_exception})\n"
            "try:\n  while True: time.sleep(0.1)\nfinally: print('tidied')"
        )
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
        assert (bool(done.returncode), b"tidied" in done.stdout) == (True, by_exception)

    def test_a_transfer_lasts_for_as_long_as_it_reports_progress(self, memory, monkeypatch):
        def transfer(reports, silence):
            command = [sys.executable, "-c", REPORTING.format(reports, silence)]
            monkeypatch.setattr(remotes, "ProcessGroup", Slow)
            Slow.command = command
            return with_store(
                memory, lambda store: remotes.Remote(store.vault("personal"), timeout=3)._run()
            )

        class Slow(ProcessGroup):
            def __init__(self, _, **options):
                super().__init__(self.command, **options)

        memory.remember("Kept")
        assert transfer(20, 0).stderr.count(b"Receiving") == 20
        with refused("remote", "did not answer"):
            transfer(1, 90)


@pytest.mark.skipif(sys.platform == "win32", reason="It has no Dock.")
class TestFromTheDock:
    @pytest.fixture(autouse=True)
    def tools(self, monkeypatch):
        monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="darwin"))
        monkeypatch.setattr(processes, "_PACKAGE_FOLDERS", ("/missing", "~/.local/bin"))
        monkeypatch.setenv("PATH", "/usr/bin:/bin:/usr/sbin:/sbin")
        return Path.home() / ".local/bin"

    def test_git_is_the_one_that_a_terminal_has(self, tools, tmp_path):
        write(tools / "git", "#!/bin/sh\necho git version 9.9\n").chmod(0o755)
        assert checked_version(tmp_path) == "git version 9.9"

    def test_a_server_is_found_and_can_find_its_own_programs(self, tools):
        write(tools / "tracker", "#!/bin/sh\n").chmod(0o755)
        target = target_of(None, NameProgram(name="tracker", command=["tracker"]), None)
        assert target.command == [str(tools / "tracker")]
        assert target.search_path == f"{tools}:{os.environ['PATH']}"

    def test_the_order_of_a_terminal_s_path_is_kept(self, tools):
        tools.mkdir(parents=True)
        path = f"/usr/bin:{tools}"
        assert processes.search_path({"PATH": path, "HOME": str(Path.home())}) == path


@on_windows
class TestOnWindows:
    def test_git_is_not_taken_from_the_current_folder(self, tmp_path):
        write(Path.cwd() / "git.exe", "no program")
        assert checked_version(tmp_path).startswith("git version")

    def test_git_is_found_where_its_installer_puts_it(self, tmp_path, monkeypatch):
        real = shutil.which("git")
        monkeypatch.setenv("PATH", "")
        for name in ("PROGRAMFILES", "LOCALAPPDATA"):
            monkeypatch.setenv(name, str(tmp_path))
        with refused("git", "Install it"):
            checked_version(tmp_path)
        (tmp_path / "Git/cmd").mkdir(parents=True)
        copy = shutil.copy(real, tmp_path / "Git/cmd/git.exe")
        path = processes.search_path(os.environ)
        assert Path(processes.executable("git", {"PATH": path})) == copy

    def test_a_batch_file_runs_but_gets_no_value_that_its_shell_would_act_on(self, tmp_path):
        write(tmp_path / "greet.cmd", "@echo hello %1\r\n")
        program = processes.find_program("greet", str(tmp_path))
        target = Target([program], "", {}, {}, "", str(tmp_path))
        process = Process(target, ["heron"], {}, tmp_path)
        with process.output as output:
            assert output.read().strip() == b"hello heron"
        process.stop()
        with refused("invalid", "batch file"):
            Process(target, ["fish&chips"], {}, tmp_path)
