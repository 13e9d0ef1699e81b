"""Living without the embedding model, and with another one."""

import shutil

from carnet.memory import recall
from helpers import texts, with_store, write, write_lines

QUESTION = "how are user credentials protected?"
FACT = "Passwords are hashed with argon2id"


def test_without_the_model_recall_says_so_and_catches_up_later(cli, tmp_path):
    offline = {"HF_HOME": tmp_path / "empty", "HF_HUB_OFFLINE": "1"}
    cli("remember", FACT, env=offline)
    reply = cli("recall", "argon2id", env=offline)
    assert FACT in reply
    assert "Keywords only" in reply
    assert cli.json("recall", QUESTION, env=offline)["status"] == "none"
    later = cli.json("recall", QUESTION)
    assert (later["results"][0]["text"], later["notes"]) == (FACT, [])


def test_changing_the_model_embeds_again(memory, home, model_folder, tmp_path):
    def vectors():
        return with_store(memory, lambda store: store.database.rows("SELECT vector FROM vectors"))

    memory.remember(FACT)
    before = vectors()
    # A model of this name gets prefixes, and so gives other vectors.
    other = shutil.copytree(model_folder, tmp_path / "e5-copy")
    write(home / "config.toml", f"[embedding]\nmodel = '{other}'\n")
    assert texts(memory.recall(QUESTION)) == [FACT]
    assert len(vectors()) == 1
    assert vectors() != before


def test_a_reply_says_when_the_index_is_still_building(open_memory, monkeypatch, tmp_path):
    with monkeypatch.context() as without:
        without.setenv("CARNET_EMBEDDING_MODEL", "none")
        lines = ({"text": f"Widget number {n}"} for n in range(30))
        with open_memory() as memory:
            memory.import_path(write_lines(tmp_path / "x.jsonl", lines))
    monkeypatch.setattr(recall, "CATCH_UP_SECONDS", 0)
    monkeypatch.setattr("carnet.runtime.local._DEBOUNCE_SECONDS", 60)
    reply = open_memory().recall("widget 7")
    assert reply.results[0].text == "Widget number 7"
    assert "still building" in reply.notes[0]
