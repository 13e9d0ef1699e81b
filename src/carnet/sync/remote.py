"""Talking to a git remote, with the user's credentials and ssh settings but none of their hooks.

Each machine also publishes when it last synced, as a ref to an empty commit on the personal vault's
remote. The ref is outside the branch's history, so it cannot conflict.
"""

import os
import re
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote

from carnet.errors import CarnetError
from carnet.store.vault.files import Vault
from carnet.store.vault.git import BRANCH, TRACKING, git_environment, git_program
from carnet.store.vault.objects import new_commit
from carnet.store.vault.sync_record import CREDENTIALS, remote_url, shown
from carnet.system.environment import expanded, variables
from carnet.system.process_groups import ProcessGroup
from carnet.system.processes import USES_SSH_AUTH_SOCK
from carnet.text.plain import clip, one_line

HUB_TOKENS = "hubs.json"
"""The file under `state/` with this machine's token for each hub, by the hub's URL."""
SILENCE_SECONDS = 20.0
"""How long a silent remote has before it counts as hung. Transfers report progress meanwhile."""

_BRANCH = f"refs/heads/{BRANCH}"
_TRANSPORT_VARIABLES = ("GIT_SSH", "GIT_SSL", "GIT_HTTP", "GIT_PROXY", "GIT_CONFIG_", "GIT_ASKPASS")
_OVERRIDES = {
    "push.gpgSign": "false",
    "push.followTags": "false",
    "push.recurseSubmodules": "no",
    "push.pushOption": "",
    "fetch.recurseSubmodules": "no",
    "fetch.fsckObjects": "true",
    "fetch.writeCommitGraph": "false",
    "gc.auto": "0",
    "protocol.ext.allow": "never",
    "remote.origin.mirror": "false",
}
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_DISK_IS_FULL = re.compile(
    rb"^(?:fatal|error): .*(?:No space left|Out of diskspace|quota exceeded)", re.MULTILINE
)
# The order matters: ssh follows its message for a changed key with that for an unknown key.
_SSH_REMEDIES = {
    rb"REMOTE HOST IDENTIFICATION HAS CHANGED": (
        "The server's host key is not the one that ssh knows. Ask whoever runs it whether the key "
        "was changed, and only then take the old one out with `ssh-keygen -R`."
    ),
    rb"Host key verification failed": (
        "The server's host key is not known here yet. Run `carnet sync` in a terminal, "
        "and accept the key if its fingerprint is right."
    ),
    rb"Permission denied \(|Too many authentication failures": (
        "The server accepted none of your ssh keys. {agent}"
    ),
    rb"ssh: (?:connect to host|Could not resolve)|kex_exchange_identification": (
        "The server cannot be reached. Check the URL and the network; "
        "your memories are safe here meanwhile."
    ),
}

_MACHINE_REFS = "refs/carnet/machines/"
_PUBLISH_INTERVAL_SECONDS = 3600
_PUBLISH_TIMEOUT_SECONDS = 5


class Remote:
    """A vault's git remote, `origin`.

    Unless `prompts` lets git ask for a password, a command fails after `timeout` seconds of
    silence.
    """

    def __init__(self, vault: Vault, *, prompts: bool = False, timeout: float = SILENCE_SECONDS):
        self._vault = vault
        self._prompts = prompts
        self._timeout = timeout

    @property
    def url(self) -> str | None:
        return remote_url(self._vault)

    @property
    def _hub_token(self) -> str | None:
        tokens = self._vault.home.read_state(HUB_TOKENS)
        return tokens.get((self.url or "").rpartition("/git/")[0]) if tokens else None

    def set_url(self, url: str | None) -> None:
        git = self._vault.git
        git.run("config", "--remove-section", "remote.origin", may_fail=True)
        git.run("update-ref", "-d", TRACKING)
        if url:
            git.run("config", "remote.origin.url", url)
            git.run("config", "remote.origin.fetch", f"+{_BRANCH}:{TRACKING}")

    def fetch(self) -> str | None:
        """Fetch, and return the remote's latest commit, or None if the remote is empty."""
        flags = ("--progress", "--no-tags", "--no-write-fetch-head")
        command = ("fetch", *flags, "origin", f"+{_BRANCH}:{TRACKING}")
        fetched = self._run(*command)
        if not fetched.returncode:
            return self._vault.git.resolve(TRACKING)
        # A second try would ask for a passphrase again, and count towards a ban.
        if _ssh_remedy(fetched):
            raise self._failure(fetched)
        heads = self._run("ls-remote", "--heads", "origin")
        branches = heads.stdout.decode(errors="replace").split()[1::2]
        if heads.returncode:
            raise self._failure(fetched)
        if _BRANCH in branches:
            # Another machine may have made the branch in between.
            fetched = self._run(*command)
            if fetched.returncode:
                raise self._failure(fetched)
            return self._vault.git.resolve(TRACKING)
        if branches:
            raise not_a_vault(f"it has branches, but none called {BRANCH}")
        self._vault.git.run("update-ref", "-d", TRACKING)
        return None

    def push(self, commit: str, expected: str | None) -> CarnetError | None:
        """Push `commit` if the remote is still at `expected`. Return the error if it refuses."""
        lease = f"--force-with-lease={_BRANCH}:{expected or ''}"
        flags = ("--progress", "--porcelain", "--no-verify", lease)
        pushed = self._run("push", *flags, "origin", f"{commit}:{_BRANCH}")
        if not pushed.returncode:
            self._vault.git.run("update-ref", TRACKING, commit)
            return None
        if not re.search(rb"^!\t", pushed.stdout, re.MULTILINE):
            raise self._failure(pushed)
        return CarnetError("refused", f"The remote refused the push: {self._git_message(pushed)}")

    def push_and_fetch_refs(self, own: str, pattern: str) -> None:
        """Push the ref `own` and, if the remote accepts it, fetch the refs matching `pattern`."""
        # A hub accepts only the branch, and records by itself when a machine has synced.
        if (
            not self._hub_token
            and not self._run("push", "--no-verify", "origin", f"+{own}:{own}").returncode
        ):
            flags = ("--no-tags", "--no-write-fetch-head", "--prune", "--refmap=")
            self._run("fetch", *flags, "origin", f"+{pattern}:{pattern}")

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        environment = git_environment() | {
            name: value
            for name, value in variables().items()
            if name.startswith(_TRANSPORT_VARIABLES) and name != "GIT_CONFIG_PARAMETERS"
        }
        options = self._vault.git.options(_OVERRIDES)
        if token := self._hub_token:
            # Pass the token in the environment, since any local user can read a command line.
            environment["CARNET_HEADER"] = f"Authorization: Bearer {token}"
            options += ["--config-env=http.extraHeader=CARNET_HEADER"]
            options += ["-c", "http.followRedirects=false", "-c", "credential.helper="]
        if token or not self._prompts:
            environment |= _NO_PROMPTS | {"GIT_ASKPASS": ""}
        command = [git_program(environment), "-C", str(self._vault.root), *options, *arguments]
        # With no terminal of its own, ssh cannot ask for anything either.
        process = (subprocess.Popen if self._prompts else ProcessGroup)(
            command,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
        )
        try:
            output, errors = self._wait(process)
        finally:
            if process.poll() is None:
                process.kill_all() if isinstance(process, ProcessGroup) else process.kill()
                process.wait()
            if isinstance(process, ProcessGroup):
                process.release()
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def _wait(self, process: "subprocess.Popen[bytes]") -> tuple[bytes, bytes]:
        """Collect git's output in threads, since `communicate` shows no progress on Windows."""
        output, errors = bytearray(), bytearray()
        readers = [
            threading.Thread(target=_collect, args=pair, daemon=True)
            for pair in ((process.stdout, output), (process.stderr, errors))
        ]
        for reader in readers:
            reader.start()
        heard, since = 0, time.monotonic()
        while reader_left := next((reader for reader in readers if reader.is_alive()), None):
            if len(errors) != heard:
                heard, since = len(errors), time.monotonic()
            # A person who can be prompted may be typing, and can interrupt.
            if not self._prompts and time.monotonic() - since > self._timeout:
                raise CarnetError(
                    "remote",
                    f"{shown(self.url)} did not answer for {self._timeout:.0f} seconds. "
                    "Check the network; your memories are safe here meanwhile.",
                )
            reader_left.join(0.5)
        process.wait()
        return bytes(output), bytes(errors)

    def _failure(self, done: subprocess.CompletedProcess[bytes]) -> CarnetError:
        """The error for a failed git command, chosen by its message since exit codes are alike."""
        # Git responds to a 401 by asking for a user name.
        if self._hub_token and b"could not read Username" in done.stderr:
            return CarnetError(
                "remote",
                f"The hub of {shown(self.url)} no longer accepts this machine's token. "
                "Run `carnet join` with the hub's URL, and give it a new one.",
            )
        code, remedy = "remote", "Check the URL, the network and your credentials."
        if _DISK_IS_FULL.search(done.stderr):
            code, remedy = "storage", "The disk is full. Make some free space, then try again."
        elif of_ssh := _ssh_remedy(done):
            remedy = of_ssh
        elif re.search(rb"returned error: 5\d\d", done.stderr):
            remedy = "The fault is the server's; your memories are safe here meanwhile."
        elif self._hub_token and re.search(rb"repository '.*' not found", done.stderr):
            remedy = (
                "If the team is gone or you have left it, "
                f"`carnet vault remove {self._vault.name}` deletes this machine's copy."
            )
        said = self._git_message(done).removesuffix(".")
        return CarnetError(code, f"Cannot sync with {shown(self.url)}: {said}. {remedy}")

    def _git_message(self, done: subprocess.CompletedProcess[bytes]) -> str:
        text = (done.stderr + done.stdout).decode(errors="replace")
        if _ssh_remedy(done):
            # Ssh's last line is its verdict. Banners come before it, and git's guesses after.
            text = text.partition("fatal: Could not read")[0].strip().rpartition("\n")[2]
        lines = re.split(r"[\r\n]", text)
        progress = re.compile(r"(?:remote: )?(?:\w+ \w+: +\d|Total |Delta |Done$|To |hint:|\s*$)")
        said = one_line(" ".join(line for line in lines if not progress.match(line)))
        for credentials in CREDENTIALS.findall(self.url or ""):
            for part in filter(None, re.split(r"[:@=]", credentials)[1:]):
                said = said.replace(part, "…")
        return clip(shown(said), 400)


def _collect(stream: IO[bytes], collected: bytearray) -> None:
    with stream:
        while chunk := stream.read(1 << 16):
            collected += chunk


def _ssh_remedy(done: subprocess.CompletedProcess[bytes]) -> str | None:
    remedy = next((r for said, r in _SSH_REMEDIES.items() if re.search(said, done.stderr)), None)
    return remedy and remedy.format(agent=_agent_advice())


def _agent_advice() -> str:
    socket = variables().get("SSH_AUTH_SOCK")
    if not USES_SSH_AUTH_SOCK or (socket and os.path.exists(socket)):
        return "Check that `ssh-add -l` lists yours, and that the server has it."
    if socket:
        return "The ssh agent that SSH_AUTH_SOCK names is gone. Start again from a new terminal."
    return (
        "No ssh agent is at hand, since SSH_AUTH_SOCK is not set. Add your key to one with "
        "`ssh-add`; if a coding client started this sync, run `carnet setup` and restart it."
    )


def checked_url(url: str, cwd: Path) -> str:
    """Validate a git URL that a person gave, and make a path absolute."""
    url = url.strip()
    if not url or url.startswith("-") or not url.isprintable() or re.match(r"\w+::", url):
        raise CarnetError("invalid", "That is not a git URL. Give an ssh or https one, or a path.")
    is_path = not re.match(r"[^/\\]{2,}:", url)
    return os.path.abspath(cwd / expanded(url)) if is_path else url


def not_a_vault(why: str) -> CarnetError:
    return CarnetError(
        "not_a_vault",
        f"The remote holds something other than a Carnet vault: {why}. Use an empty repository.",
    )


def publish_sync_time(vault: Vault, machine: str) -> None:
    """Record on the remote when this machine last synced, ignoring any failure.

    It takes two connections, so it is done at most once an hour.
    """
    git, remote = vault.git, Remote(vault, timeout=_PUBLISH_TIMEOUT_SECONDS)
    ref = _MACHINE_REFS + quote(machine, safe="").replace(".", "%2E").replace("~", "%7E")
    with suppress(CarnetError, OSError):
        if 0 <= time.time() - last_syncs(vault).get(machine, 0) < _PUBLISH_INTERVAL_SECONDS:
            return
        git.run("update-ref", ref, new_commit(git, git.text("mktree", input=b""), [], "Synced\n"))
        remote.push_and_fetch_refs(ref, f"{_MACHINE_REFS}*")


def last_syncs(vault: Vault) -> dict[str, int]:
    """The Unix time of each machine's last sync, by machine name."""
    if not vault.git.folder.is_dir():
        return {}
    shape = "--format=%(refname:lstrip=3) %(committerdate:unix)"
    lines = (
        line.partition(" ")
        for line in vault.git.text("for-each-ref", shape, _MACHINE_REFS).splitlines()
    )
    return {unquote(name): int(seconds) for name, _, seconds in lines if seconds.isdecimal()}
