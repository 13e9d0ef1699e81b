"""`carnet embedding`, and when Carnet suggests it."""

from carnet.store.index.models import SMALL_MODEL
from helpers import refused, texts

FACT, QUESTION = "Passwords are hashed with argon2", "how are login credentials protected?"
ADVICE = "carnet embedding multilingual"


def test_another_model_embeds_what_is_stored_and_is_kept(open_memory, home):
    memory = open_memory()
    memory.remember(FACT)
    assert SMALL_MODEL in memory.choose_embedder("small").checks[0].detail
    assert texts(memory.recall(QUESTION)) == texts(open_memory().recall(QUESTION)) == [FACT]
    assert 'model = "small"' in (home / "config.toml").read_text()
    memory.choose_embedder("default")
    assert "small" not in (home / "config.toml").read_text()


def test_a_model_that_cannot_be_had_changes_nothing(open_memory, tmp_path):
    memory = open_memory()
    memory.remember(FACT)
    (tmp_path / "empty").mkdir()
    with refused("invalid", "cannot be used"):
        memory.choose_embedder(str(tmp_path / "empty"))
    assert texts(memory.recall(QUESTION)) == texts(open_memory().recall(QUESTION)) == [FACT]


def test_a_question_in_another_language_gets_advice(memory):
    memory.remember(FACT)
    assert ADVICE in " ".join(memory.recall("¿Cómo se guardan las contraseñas?").notes)
    assert ADVICE not in " ".join(memory.recall("who runs the café?").notes)


def test_a_vault_in_another_language_gets_advice(memory):
    memory.remember(FACT)
    assert memory.doctor().notes == []
    memory.remember("Сервер перезапускается ночью")
    assert ADVICE in " ".join(memory.doctor().notes)
