"""A secret with letters beyond ASCII, echoed by servers that get its charset wrong."""

import base64
import html.entities
import json
import quopri
import threading
import unicodedata
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest

from carnet.broker.responses import scrub
from helpers import refused, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

GERMAN, RUSSIAN, JAPANESE = "Grüße-Äpfel-7Kq2", "сЕкретныйЁж", "合言葉は山と川9"
FILE = """---
type: capability
base_url: {url}
auth: {{secret: ECHO_KEY, header: X-Key}}
headers: {{X-Client: tests}}
actions:
  get: {{method: GET, path: /}}
---
Says what it was sent.
"""


def misread(secret, charset="latin-1"):
    return secret.encode().decode(charset, "replace")


def entities(text):
    names = html.entities.codepoint2name
    return "".join(f"&{names[ord(c)]};" if ord(c) in names else c for c in text)


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        # The standard library reads a header as Latin-1, as most servers do.
        self.wfile.write(self.server.answer(self.headers["X-Key"]))

    def log_message(self, *arguments):
        pass


def response(body, header=b"Content-Type: text/plain"):
    return b"HTTP/1.0 200 OK\r\n%b\r\n\r\n%b" % (header, body)


@pytest.fixture
def echoed(memory, vault, monkeypatch):
    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase")
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        write(vault / "_capabilities/echo.md", FILE.format(url=url))
        digest = memory.capabilities().capabilities[0].digest
        memory.approve_capability("echo", digest)

        def echoed(secret, answer):
            memory.set_secret("ECHO_KEY", secret)
            server.answer = answer
            return memory.invoke("echo", "get", {})

        yield echoed
        server.shutdown()


@pytest.mark.parametrize("secret", [GERMAN, RUSSIAN, JAPANESE])
def test_a_secret_read_as_latin_1_is_scrubbed_from_bodies_headers_and_errors(echoed, secret):
    assert echoed(secret, lambda key: response(f"({key})".encode())).body == "([secret])"
    assert echoed(secret, lambda key: response(json.dumps([key]).encode())).body == '["[secret]"]'
    # The lone byte makes the client read the headers as Latin-1 in its turn.
    for charset in ("latin-1", "utf-8"):
        result = echoed(
            secret, lambda key, c=charset: response(b"", b"Link: \xe9(%b)" % key.encode(c))
        )
        assert result.headers["link"] == "é([secret])"
    with refused("upstream", "([secret])"):
        echoed(secret, lambda key: b"(%b)\r\n\r\n" % key.encode("latin-1"))


@pytest.mark.parametrize(
    ("secret", "charset"), [(GERMAN, "latin-1"), (RUSSIAN, "cp1251"), (JAPANESE, "shift_jis")]
)
def test_a_body_in_another_charset_is_scrubbed_whether_or_not_it_says_so(
    echoed, memory, secret, charset
):
    body, named = f"({secret})".encode(charset), f"Content-Type: text/plain; charset={charset}"
    assert echoed(secret, lambda _: response(body, named.encode())).body == "([secret])"
    assert echoed(secret, lambda _: response(body)).body == "([secret])"
    kept = echoed(secret, lambda _: response(b"\xff" + body)).artifact
    assert base64.b64decode(memory.browse(kept).text) == b"\xff([secret])"


@pytest.mark.parametrize("secret", [GERMAN, RUSSIAN, JAPANESE])
@pytest.mark.parametrize(
    "read",
    [
        str,
        misread,
        lambda secret: misread(secret, "cp1252"),
        lambda secret: misread(secret, "cp1251"),
        lambda secret: misread(secret, "cp437"),
        lambda secret: misread(secret, "gb18030"),
        lambda secret: misread(misread(secret)),
        lambda secret: unicodedata.normalize("NFD", secret),
    ],
)
def test_each_reading_is_scrubbed_in_each_escape(secret, read):
    text = read(secret)
    for written in (
        text,
        quote(text),
        quote(quote(text)),
        json.dumps(text)[1:-1],
        json.dumps(json.dumps(text))[3:-3],
        entities(text),
        text.encode("ascii", "xmlcharrefreplace").decode(),
        ascii(text)[1:-1],
        repr(text.encode())[2:-1],
        "".join(f"\\{byte:03o}" for byte in text.encode()),
        quopri.encodestring(text.encode()).decode().replace("=\n", ""),
    ):
        assert scrub(f"({written})".encode(), secret) == b"([secret])", written


@pytest.mark.parametrize(
    "written",
    [
        quote(GERMAN, encoding="latin-1"),
        GERMAN.encode("latin-1").hex(),
        GERMAN.encode("latin-1").decode(errors="replace"),
        GERMAN.encode("ascii", "replace").decode(),
        GERMAN.encode("ascii", "ignore").decode(),
        misread(GERMAN, "ascii"),
        json.dumps(GERMAN.encode().decode("ascii", "surrogateescape"))[1:-1],
    ],
)
def test_a_secret_that_lost_or_changed_its_letters_is_scrubbed(written):
    assert scrub(f"({written})".encode(), GERMAN) == b"([secret])"


def test_other_bytes_of_a_secret_are_scrubbed():
    for data in (GERMAN.encode("latin-1"), misread(GERMAN).encode()):
        assert b"[secret]" in scrub(base64.b64encode(b"me:" + data), GERMAN)
    for charset in ("utf-16-le", "utf-16-be", "koi8-r"):
        assert scrub(RUSSIAN.encode(charset), RUSSIAN) == b"[secret]"


def test_a_long_secret_is_scrubbed_in_parts():
    secret = GERMAN + "q7Zr2Kd9Vb" * 20
    assert scrub(secret.encode(), secret) == b"[secret]"
    assert scrub(misread(secret).encode(), secret) == b"[secret][secret]"


def test_other_text_in_the_same_script_is_left_alone():
    text = "Обыкновенный ёж??????????? Grüße, Äpfel. 山と川".encode()
    assert [scrub(text, secret) for secret in (GERMAN, RUSSIAN, JAPANESE)] == [text] * 3
