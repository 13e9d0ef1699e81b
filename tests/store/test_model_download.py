"""Downloading the embedding model, from a hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest

from carnet.store.index.models import DEFAULT_MODEL
from helpers import eventually

pytestmark = pytest.mark.slow

FACT, QUESTION = "Passwords are hashed with argon2", "how are login credentials protected?"
EXPORT, COMMIT = "onnx/model_quint8_avx2.onnx", "c" * 40


@pytest.fixture
def hub(model_folder, tmp_path):
    """A publisher that offers weights, an export and an 8-bit export, and can be held up."""
    served = ("tokenizer.json", "tokenizer_config.json", "1_Pooling/config.json")
    files = {name: (model_folder / name).read_bytes() for name in served}
    files[EXPORT] = onnx.load(model_folder / "model.onnx").SerializeToString()
    offered = [*files, "config.json", "model.safetensors", "onnx/model.onnx"]
    listing = {"id": DEFAULT_MODEL, "sha": COMMIT, "siblings": [{"rfilename": n} for n in offered]}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.partition("/resolve/")[2].partition("/")[2]
            body = files.get(name, b"") if name else json.dumps(listing).encode()
            self.send_response(200 if body else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(name.encode()).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            server.asked.add(name)
            return body

        def do_GET(self):
            if self.path.endswith(EXPORT):
                server.may_send.wait()
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.may_send = set(), threading.Event()
        server.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": tmp_path / "models",
            "HF_HUB_OFFLINE": 0,
        }
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.may_send.set()
        server.shutdown()


def test_the_publisher_s_8_bit_export_is_all_that_is_fetched(cli, hub):
    hub.may_send.set()
    cli("remember", FACT, env=hub.variables)
    assert FACT in cli("recall", QUESTION, env=hub.variables)
    assert {name for name in hub.asked if name.endswith((".onnx", ".safetensors"))} == {EXPORT}


def test_an_existing_home_answers_while_its_new_model_downloads(cli, hub):
    cli("embedding", "small")
    cli("remember", FACT)
    cli("daemon", "stop")
    # As after an upgrade: the vectors are of one model, and the default is another.
    variables = hub.variables | {"CARNET_EMBEDDING_MODEL": "default"}
    cli("daemon", "start", env=variables)
    assert "Keywords only" in (said := cli("recall", "argon2", env=variables))
    assert FACT in said

    eventually(lambda: EXPORT in hub.asked)
    cli("remember", "Deploys go through staging first", env=variables)
    assert "still downloading" in cli("recall", "argon2", env=variables)

    hub.may_send.set()
    eventually(lambda: FACT in cli("recall", QUESTION, env=variables))
    assert "staging" in cli("recall", "how do we release to production?", env=variables)
