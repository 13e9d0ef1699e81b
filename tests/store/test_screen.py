"""One screen at every way in: private text, stored secrets, and files that are written by hand."""

import shutil

import pytest

from carnet.broker.secret_store import SecretStore
from carnet.store.config import Home
from carnet.store.screening import fingerprints
from carnet.store.vault.git import EMAIL, Git
from carnet.sync.checks import push_objections
from carnet.text.private import LEFT_OUT
from carnet.text.secrets.redaction import MARK, Redactor
from helpers import all_bytes, git, refused, texts, write, write_lines

pytestmark = pytest.mark.usefixtures("keywords_only")

SALT = "q7Zr2" + "Kd9Vb" + "4Lm8T" + "w3Hn6"
# Nothing about these says that they are secret, until they are in the store.
PHRASE = "velvet-otter-" + "lantern-biscuit"
SENTENCE = "seven otters carry " + "purple lanterns"
UNFIT = {"secret": f"JWT_SALT={SALT}", "private": "<private>Ana has quit</private>"}
either = pytest.mark.parametrize("unfit", UNFIT.values(), ids=UNFIT)


@pytest.fixture
def with_secrets(open_memory, monkeypatch):
    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase for the tests")
    return open_memory()


def history(folder):
    return git(folder, "log", "--all", "--patch")


def commit_by_hand(vault, text):
    write(vault / "global/notes/staging.md", text)
    git(vault, "add", "-A")
    git(vault, "commit", "-qm", "By hand")


def as_before_the_upgrade(vault):
    (vault / ".git/carnet/screened-2").unlink()


def test_private_text_is_left_out_of_a_memory_and_its_options(memory, home):
    hidden = f"<private>kinkajou, password = {SALT}</private>"
    saved = memory.remember(
        f"Ask Ana {hidden} before a deploy.",
        title=f"Deploys {hidden}",
        tag=["deploys", hidden],
        source=hidden,
        topic=hidden,
        key=f"approver {hidden}",
        find_by=hidden,
    )
    assert LEFT_OUT in saved.notes
    assert texts(memory.recall("deploy")) == ["Ask Ana before a deploy."]
    edited = memory.edit(saved.id, "Ask Bob before a deploy. <PRIVATE>kinkajou", tag=hidden)
    assert LEFT_OUT in edited.notes
    assert texts(memory.recall("deploy")) == ["Ask Bob before a deploy."]
    memory.close()
    assert b"kinkajou" not in all_bytes(home)


def test_a_note_that_is_all_private_is_refused(memory):
    with refused("invalid", "nothing is left"):
        memory.remember("<private>Ana has quit</private>")


def test_a_note_that_mentions_the_tag_is_stored_whole(memory):
    text = "Wrap names in `<private>` to keep them out of memory."
    assert LEFT_OUT not in memory.remember(text).notes
    assert texts(memory.recall("wrap names")) == [text]


def test_a_stored_secret_is_refused_at_every_way_in(with_secrets, vault, tmp_path):
    memory, text = with_secrets, f"The tracker wants {PHRASE} today."
    earlier = memory.remember("The tracker is slow.")
    memory.set_secret("TRACKER", PHRASE)
    for store in (
        lambda: memory.remember(text),
        lambda: memory.remember("The tracker moved.", tag=PHRASE),
        lambda: memory.edit(earlier.id, text),
        lambda: memory.handoff({"goal": text, "next_step": "Try again."}),
    ):
        with refused("secret", "a value from the secret store") as caught:
            store()
        assert PHRASE not in caught.value.message
    lines = write_lines(tmp_path / "notes.jsonl", [{"text": text}, {"text": "The tracker is new."}])
    assert len(memory.import_path(lines).skipped) == 1
    write(vault / "global/notes/tracker.md", text)
    assert sorted(texts(memory.recall("tracker"))) == [
        "The tracker is new.",
        "The tracker is slow.",
    ]
    memory.close()
    assert PHRASE not in history(vault)


def test_a_stored_secret_is_redacted_however_it_is_set_off(with_secrets, home):
    with_secrets.set_secret("ONE", PHRASE)
    with_secrets.set_secret("TWO", SENTENCE)
    for shape in ("{}", "Try {}.", "tool -p{} up", '{{"a": "b\\n{}"}}', "/x?a%3D{}&b"):
        for value in (PHRASE, SENTENCE):
            redacted = Redactor(fingerprints(Home(home))).redacted(shape.format(value))
            assert redacted == shape.format(MARK)


def test_fingerprints_need_no_passphrase_and_go_with_their_secret(
    with_secrets, open_memory, home, monkeypatch
):
    with_secrets.set_secret("TRACKER", PHRASE)
    assert PHRASE.encode() not in all_bytes(home)
    monkeypatch.delenv("CARNET_SECRETS_KEY")
    locked = open_memory()
    with refused("secret"):
        locked.remember(f"Try {PHRASE}")
    locked.remove_secret("TRACKER")
    assert locked.remember(f"Try {PHRASE}").status == "created"


@pytest.mark.parametrize(
    "weak", ["sunshine", "Summer2024!", "postgres://reporting:tiger12@analytics.internal/warehouse"]
)
def test_a_weak_password_leaves_nothing_to_test_a_guess_against(with_secrets, home, weak):
    assert "easy to guess" in with_secrets.set_secret("DB", weak).notes[0]
    assert fingerprints(Home(home)) == []


def test_a_secret_from_the_first_release_gets_its_fingerprint_when_read(with_secrets, home):
    with_secrets.set_secret("TRACKER", PHRASE)
    (home / "state/secret-fingerprints.json").unlink()
    assert SecretStore(Home(home)).get("TRACKER", "default") == PHRASE
    with refused("secret"):
        with_secrets.remember(f"Try {PHRASE}")


def test_a_memory_whose_value_is_stored_later_can_still_be_purged(with_secrets, open_memory, home):
    saved = with_secrets.remember(f"The tracker wants {PHRASE}.")
    with_secrets.close()
    shutil.rmtree(home / "cache")
    again = open_memory()
    again.set_secret("TRACKER", PHRASE)
    write(home / "vault" / saved.path, (home / "vault" / saved.path).read_text())
    assert "from the secret store" in repr(again.doctor())
    again.purge(saved.id)
    assert PHRASE not in history(home / "vault")


@either
def test_a_hand_written_file_is_held_back_and_left_as_it_is(machine, remote, unfit):
    desk = machine("desk", remote)
    file = write(desk.vault / "global/notes/staging.md", f"Staging is odd.\n\n{unfit}\n")
    assert texts(desk.recall("staging")) == []
    desk.sync()
    assert "Staging is odd" not in history(desk.vault) + history(remote)
    assert unfit in file.read_text()
    write(file, "Staging is odd.\n")
    desk.sync()
    assert "Staging is odd" in history(remote)


@either
def test_a_commit_made_by_hand_is_neither_served_nor_pushed(machine, remote, unfit):
    desk = machine("desk", remote)
    commit_by_hand(desk.vault, f"Staging is odd.\n\n{unfit}\n")
    assert texts(desk.recall("staging")) == []
    assert desk.recall("staging", as_of="2099-01-01").results == []
    with refused("secret", "Nothing was pushed"):
        desk.sync()
    write(desk.vault / "global/notes/staging.md", "Staging is odd.\n")
    desk.sync()
    assert "Staging is odd" in history(remote)
    assert unfit not in history(remote)


def test_a_secret_that_was_committed_before_the_upgrade_and_never_pushed_stays_here(
    machine, remote
):
    desk = machine("desk", remote)
    write(desk.vault / "global/notes/staging.md", f"Staging is odd.\n\n{UNFIT['secret']}")
    git(desk.vault, "add", "-A")
    git(desk.vault, "-c", f"user.email={EMAIL}", "commit", "-qm", "Record")
    as_before_the_upgrade(desk.vault)
    (found,) = desk.recall("staging").results
    with refused("secret", "Nothing was pushed"):
        desk.sync()
    desk.edit(found.id, "Staging is odd.")
    desk.sync()
    assert ("Staging is odd" in history(remote), UNFIT["secret"] in history(remote)) == (
        True,
        False,
    )


def test_what_was_pushed_before_the_upgrade_opens_and_syncs(machine, remote):
    desk, text = machine("desk", remote), f"Staging is odd.\n\n{UNFIT['secret']}"
    desk.remember("Deploys go out at noon.")
    commit_by_hand(desk.vault, text)
    git(desk.vault, "push", "-q", remote, "HEAD:main")
    as_before_the_upgrade(desk.vault)
    (found,) = desk.recall("staging").results
    assert found.text == text
    desk.edit(found.id, tag="staging")
    desk.sync(remote=remote)
    laptop = machine("laptop", remote)
    assert texts(laptop.recall("staging")) == [text]

    write(desk.vault / "global/notes/staging.md", f"{text}\nCSRF_SALT={SALT[::-1]}")
    desk.sync()
    assert SALT[::-1] not in history(remote)


def test_private_text_from_before_the_upgrade_stays_in_its_file_and_reaches_no_agent(machine):
    desk = machine("desk")
    desk.remember("Deploys go out at noon.")
    commit_by_hand(desk.vault, f"Staging is odd.\n\n{UNFIT['private']}")
    as_before_the_upgrade(desk.vault)
    (found,) = desk.recall("staging").results
    assert found.text == "Staging is odd."
    desk.edit(found.id, tag="staging")
    assert UNFIT["private"] in (desk.vault / "global/notes/staging.md").read_text()
    assert "Ana has quit" not in repr(desk.history(found.id))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_commit_is_screened_however_its_file_was_saved(machine, remote, encoding):
    desk = machine("desk", remote)
    commit_by_hand(desk.vault, f"Staging\r\n\r\n{UNFIT['secret']}\r\n".encode(encoding))
    with refused("secret", "Nothing was pushed"):
        desk.sync()


@either
def test_a_hub_screens_commits_made_by_hand_but_takes_an_old_history(repository, tmp_path, unfit):
    def objections(tip):
        return list(filter(None, push_objections(Git(repository / ".git"), tip, theirs)))

    theirs = git(repository, "rev-parse", "HEAD")
    commit_by_hand(repository, unfit)
    assert ["staging.md holds" in reason for reason in objections("HEAD")] == [True]
    git(repository, "checkout", "-q", "--orphan", "old")
    git(repository, "commit", "-qm", "Long ago")
    git(repository, "merge", "-q", "--allow-unrelated-histories", theirs, "-m", "Join")
    assert objections("old") == []
