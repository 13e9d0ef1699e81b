import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import try_to_load_from_cache
from tokenizers import Tokenizer

from carnet.store.index.embedder import load_embedder
from carnet.store.index.model_files import ModelUnavailable
from carnet.store.index.models import DEFAULT_MODEL, SMALL_MODEL
from carnet.store.index.scoring import Candidate, Question, score
from carnet.store.index.search import similarity_of
from carnet.text.terms import query_terms, spaced_terms

NOTES = [
    "Deploys go through staging first",
    "Passwords are hashed with argon2 before they are saved",
    "The nightly export is throttled by max_batch_rows",
    "我们的数据库每天备份",
    "日志保留三十天",
    "Сервер перезапускается ночью",
]
LOAD = """
import sys
from pathlib import Path
from carnet.store.index.embedder import load_embedder
from carnet.store.index.model_files import ModelUnavailable
from carnet.store.index.models import DEFAULT_MODEL
try:
    load_embedder(DEFAULT_MODEL, Path(sys.argv[1]), download=True)
    print("loaded", "huggingface_hub" in sys.modules)
except ModelUnavailable as error:
    print(error)
"""


@pytest.fixture(scope="module")
def model_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def model(model_cache):
    return load_embedder(DEFAULT_MODEL, model_cache, download=True)


@pytest.fixture
def snapshot(model, model_cache):
    (note,) = model_cache.iterdir()
    return Path(json.loads(note.read_bytes())["folder"])


@pytest.fixture
def published(model):
    """The model's files as the hub has them, before they are converted."""
    return Path(try_to_load_from_cache(DEFAULT_MODEL, "tokenizer.json")).parent


@pytest.fixture
def model_folder(snapshot, tmp_path):
    return shutil.copytree(snapshot, tmp_path / "model")


@pytest.fixture
def silent_hub():
    requests = []
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            finished.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        finished.set()
        server.shutdown()


def load_in_new_process(cache, **variables):
    command = [sys.executable, "-c", LOAD, cache]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=True
    )


def ask(model, text, notes=NOTES, unembedded=()):
    vectors = dict(zip(notes, model.embed(notes), strict=True)) if model else {}
    candidates = [
        Candidate(note, spaced_terms(note), None if note in unembedded else vectors.get(note))
        for note in notes
    ]
    frequencies = {t: sum(t in c.terms.split() for c in candidates) for t in query_terms(text)}
    vector = model.embed_query(text) if model and model.can_read(text) else None
    question = Question(text, frequencies, len(notes), vector, model and model.traits)
    ranked = sorted(zip(notes, score(question, candidates), strict=True), key=lambda p: -p[1].score)
    return [(note, match.strength) for note, match in ranked if match.strength != "none"]


@pytest.mark.parametrize("text", ["Tabs, not spaces", "", "?", "\ud800", "word " * 5000], ids=len)
def test_any_text_gets_a_vector(model, text):
    [stored] = model.embed([text])
    assert len(stored) == 384
    assert similarity_of(stored, model.embed_query(text)) == 1


def test_texts_come_back_in_order_whatever_their_batch_and_thread(model):
    texts = [f"{note} on host {n}" for n in range(12) for note in NOTES]
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: model.embed([text])[0], texts))
    assert min(map(similarity_of, alone, model.embed(texts))) > 0.99


@pytest.mark.parametrize("name", [DEFAULT_MODEL, SMALL_MODEL])
def test_similarity_is_near_0_for_unrelated_texts_with_any_model(name, tmp_path):
    deploys, passwords, export = load_embedder(name, tmp_path, download=True).embed(NOTES[:3])
    assert -0.15 < similarity_of(deploys, passwords) < 0.15
    assert -0.15 < similarity_of(export, passwords) < 0.15


def test_a_converted_modernbert_agrees_with_its_publisher_s_code(snapshot):
    """The cosines are from `transformers`, with the published weights in 32 bits.

    The last text is longer than the window of the local attention layers.
    """
    texts = [*NOTES[:3], " ".join(f"{NOTES[n % 3]}." for n in range(20))]
    tokenizer = Tokenizer.from_file(snapshot / "tokenizer.json").compile()
    session = onnxruntime.InferenceSession(snapshot / "model.onnx")
    states = (session.run(None, {"input_ids": [tokenizer.encode(text).ids]}) for text in texts)
    vectors = np.array([own[0][0, 0] for own in states])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = (vectors @ vectors.T)[np.triu_indices(4, 1)]
    assert cosines == pytest.approx([0.72, 0.758, 0.882, 0.739, 0.856, 0.873], abs=0.006)


def test_a_script_that_the_model_cannot_read_is_matched_by_keywords(model):
    assert ask(model, "आज मौसम कैसा", ["डेटाबेस का बैकअप हर रात लिया जाता है"]) == []
    assert ask(model, "когда перезапускается сервер?") == [(NOTES[5], "strong")]


def test_a_cached_model_loads_quietly_without_the_hub_client(model, model_cache):
    result = load_in_new_process(model_cache)
    assert (result.stdout, result.stderr) == ("loaded False\n", "")


@pytest.mark.parametrize("damage", [b"", b"\xff\x00", b"[]", b'{"folder": "gone"}'])
def test_a_corrupt_cache_is_ignored(model, model_cache, tmp_path, damage):
    (note,) = model_cache.iterdir()
    (tmp_path / note.name).write_bytes(damage)
    assert load_embedder(DEFAULT_MODEL, tmp_path, download=False).identity == model.identity


def test_an_unwritable_cache_is_ignored(model, tmp_path):
    (cache := tmp_path / "file").touch()
    assert load_embedder(DEFAULT_MODEL, cache, download=False).identity == model.identity


def test_a_slow_failure_is_paid_once_and_a_new_copy_is_noticed(published, silent_hub, tmp_path):
    url, requests = silent_hub
    variables = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
    assert "could not be downloaded" in load_in_new_process(tmp_path, **variables).stdout
    asked = len(requests)
    assert "The next try" in load_in_new_process(tmp_path, **variables).stdout

    repository = published.parents[1]
    shutil.copytree(repository, tmp_path / "hub" / repository.name)
    assert load_in_new_process(tmp_path, **variables).stdout.startswith("loaded")
    assert len(requests) == asked > 0


def test_identity_follows_the_files_of_a_folder(model_folder, tmp_path):
    def identity():
        return load_embedder(str(model_folder), tmp_path, download=False).identity

    before = identity()
    assert identity() == before
    with (model_folder / "tokenizer.json").open("ab") as file:
        file.write(b"\n")
    assert identity() != before


def test_declared_pooling_is_honoured(model, published, tmp_path):
    folder = shutil.copytree(published, tmp_path / "mean", copy_function=os.symlink)
    (folder / "1_Pooling/config.json").unlink()
    (folder / "1_Pooling/config.json").write_bytes(b'{"pooling_mode_mean_tokens": true}')
    mean = load_embedder(str(folder), tmp_path, download=False)
    assert similarity_of(mean.embed_query(NOTES[0]), model.embed_query(NOTES[0])) < 0.95


def test_a_folder_of_unconverted_weights_embeds_like_the_download(model, published, tmp_path):
    own = load_embedder(str(published), tmp_path, download=False)
    assert own.embed(NOTES[:1]) == model.embed(NOTES[:1])


def test_weights_that_are_not_a_bert_s_are_refused_by_name(published, tmp_path):
    folder = shutil.copytree(published, tmp_path / "other", copy_function=os.symlink)
    (folder / "config.json").unlink()
    (folder / "config.json").write_text('{"model_type": "mpnet"}')
    with pytest.raises(ModelUnavailable, match="only a BERT"):
        load_embedder(str(folder), tmp_path, download=False)


def test_a_model_gets_its_prefixes(model_folder, tmp_path):
    folder = model_folder.rename(tmp_path / "e5-small")
    prefixed = load_embedder(str(folder), tmp_path, download=False)
    assert 0.5 < similarity_of(prefixed.embed_query(NOTES[0]), *prefixed.embed(NOTES[:1])) < 0.99


def test_broken_weights_are_reported(model_folder, tmp_path):
    (model_folder / "model.onnx").write_bytes(b"not a model")
    with pytest.raises(ModelUnavailable, match="cannot be used"):
        load_embedder(str(model_folder), tmp_path, download=False)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("example/absent", "has not been downloaded"), ("/no/such/folder", "neither a folder")],
)
def test_a_missing_model_is_reported(name, cause, tmp_path):
    with pytest.raises(ModelUnavailable, match=cause):
        load_embedder(name, tmp_path, download=False)


def test_a_lone_memory_answers_a_loose_question(model):
    assert ask(model, "how do we ship?", NOTES[:1]) == [(NOTES[0], "strong")]


def test_a_paraphrase_finds_its_answer_and_nothing_else(model):
    assert ask(model, "how are login credentials protected?") == [(NOTES[1], "strong")]


@pytest.mark.parametrize(
    ("text", "answer"), [("max_batch_rows", 2), ("备份", 3), ("сервер", 5), ("argon2", 1)]
)
def test_an_exact_match_is_strong_with_or_without_a_model(model, text, answer):
    assert ask(model, text) == ask(None, text) == [(NOTES[answer], "strong")]


@pytest.mark.parametrize(
    "text", ["qzxv wkjh", "???", "recipe for banana bread", "今天天气很好", "Какая погода"]
)
def test_an_unrelated_question_finds_nothing(model, text):
    assert ask(model, text) == ask(None, text) == []


def test_a_memory_that_is_not_embedded_yet_still_ranks(model):
    assert ask(model, "nightly export", unembedded=[NOTES[2]])[0] == (NOTES[2], "strong")


@pytest.mark.parametrize(
    "twins",
    [
        ["The mail relay listens on port 2525", "The mail relay listens on port 2526"],
        ["Staging keeps logs for a week", "Production keeps logs for a week"],
        ["Do squash commits", "Don't squash commits"],
        ["Lint before the tests", "Lint after the tests"],
    ],
)
def test_a_memory_outranks_its_twin_for_its_own_text(model, twins):
    for text in twins:
        assert ask(model, text, twins)[0][0] == ask(None, text, twins)[0][0] == text
