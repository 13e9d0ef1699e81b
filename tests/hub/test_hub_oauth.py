"""OAuth for assistants that are known by a metadata document, which a real HTTPS server holds."""

import base64
import hashlib
import html
import json
import re
import secrets
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from browsers import IN_A_BROWSER, browsing, press
from hubs import Folder
from upstreams import FOLDER, installed

pytestmark = pytest.mark.slow

VERIFIER = "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest())[:43].decode()
CALLBACK = "http://127.0.0.1:1/callback"


class _Documents(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard.append(self.path)
        status, headers, body = self.server.documents[self.path]
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            for _ in range(100 if "Dripping" in headers else 0):
                self.wfile.write(b" ")
                time.sleep(0.2)
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Publisher(ThreadingHTTPServer):
    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), _Documents)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url, self.documents, self.heard = f"https://127.0.0.1:{self.server_port}", {}, []

    def publish(self, url=None, *, status=200, headers=None, body=None, **changes):
        url = url or f"{self.url}/{secrets.token_hex(4)}.json"
        document = {"client_id": url, "client_name": "Helper <b>"}
        document["redirect_uris"] = ["http://127.0.0.1/callback", "https://127.0.0.1:1/back"]
        answer = status, headers or {}, body or json.dumps(document | changes)
        self.documents[urlsplit(url).path] = answer
        return url

    def fetches(self, url):
        return self.heard.count(urlsplit(url).path)


@contextmanager
def publishing(certificate):
    with Publisher(certificate) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    file = tmp_path_factory.mktemp("tls") / "loopback.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=loopback"
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    files = ["-out", file, "-keyout", file.with_suffix(".key")]
    subprocess.run([*command.split(), "-addext", names, *files], check=True, capture_output=True)
    return file


@pytest.fixture(scope="module")
def publisher(certificate):
    with publishing(certificate) as server:
        yield server


@pytest.fixture(scope="module")
def hub(tmp_path_factory, certificate, publisher):
    folder = Folder(tmp_path_factory.mktemp("hub"), SSL_CERT_FILE=str(certificate))
    with folder.init(f'private_origins = ["{publisher.url}"]').served() as running:
        yield running
    assert "ERROR" not in folder.log.read_text()


def authorize(hub, id, headers=None, **more):
    asked = {"client_id": id, "redirect_uri": CALLBACK, "response_type": "code", "state": "s"}
    asked |= {"code_challenge": CHALLENGE} | more
    return hub.caller().ask("GET", "/authorize", headers=headers, params=asked)


def query_of(redirect):
    return dict(parse_qsl(urlsplit(redirect.headers["location"]).query))


def answered(hub, id, choice="allow", **more):
    page = urlsplit(authorize(hub, id, **more).headers["location"]).path
    return query_of(hub.first.browser().post(page, **{choice: ""}))


def token(hub, id, **form):
    return hub.caller().ask("POST", "/token", data={"client_id": id} | form).json()


def connected(hub, id, **more):
    form = {"code": answered(hub, id, **more)["code"], "code_verifier": VERIFIER}
    return token(hub, id, grant_type="authorization_code", redirect_uri=CALLBACK, **form)


class TestInABrowser:
    pytestmark = IN_A_BROWSER

    def test_the_typescript_sdk_connects_by_its_document_and_renews(self, hub, publisher):
        installed("@modelcontextprotocol/sdk")
        hub.first.remember("The heron nests in March.")
        command = ["node", FOLDER / "assistant.mjs", f"{hub.url}/mcp", id := publisher.publish()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as assistant:
            try:
                asked = dict(parse_qsl(urlsplit(url := assistant.stdout.readline().strip()).query))
                assert asked["scope"] == "memory"
                with browsing(hub.url, asked["redirect_uri"].removesuffix("callback")) as page:
                    page.goto(url)
                    page.get_by_label("Account token").fill(hub.first.token)
                    press(page, "Sign in")
                    assert page.inner_text("h1") == "Connect Helper <b>?"
                    assert "published by 127.0.0.1" in page.inner_text("main")
                    assert "your own computer" in page.inner_text("main")
                    press(page, "Allow")
                said = json.loads(assistant.communicate(timeout=60)[0])
            finally:
                assistant.kill()
        assert (said["id"], said["answer"]["iss"]) == (id, hub.url)
        assert ["nests in March" in text for text in said["recalled"]] == [True, True]


def test_every_answer_names_the_issuer_of_the_metadata(hub, publisher):
    about, id = (
        hub.caller().ok("GET", "/.well-known/oauth-authorization-server"),
        publisher.publish(),
    )
    assert about["authorization_response_iss_parameter_supported"] is True
    answers = [
        answered(hub, id),
        answered(hub, id, "deny"),
        query_of(authorize(hub, id, scope="admin")),
        query_of(authorize(hub, id, response_type="token")),
    ]
    assert [(answer.get("error"), answer["iss"], answer["state"]) for answer in answers] == [
        (error, about["issuer"], "s")
        for error in (None, "access_denied", "invalid_scope", "unsupported_response_type")
    ]


def test_a_browser_is_told_of_a_faulty_request_and_not_sent_to_a_stranger(hub, publisher):
    browser, id, site = {"Accept": "text/html"}, publisher.publish(), "https://127.0.0.1:1/back"
    page = authorize(hub, id, browser, scope="admin", redirect_uri=site)
    assert (page.status_code, "(invalid_scope)" in page.text) == (400, True)
    back = html.unescape(re.search(r'href="(https[^"]+)"', page.text)[1])
    assert back == authorize(hub, id, scope="admin", redirect_uri=site).headers["location"]
    assert query_of(authorize(hub, id, browser, scope="admin"))["error"] == "invalid_scope"
    for page in (
        authorize(hub, "unknown", browser),
        authorize(hub, id, browser, redirect_uri=f"{site}/unlisted"),
    ):
        assert (page.status_code, "and connect it again.</p>" in page.text) == (400, True)
        assert site not in page.text


def test_only_the_port_of_a_loopback_redirect_is_free(hub, publisher):
    uris = ["http://localhost:7/callback", "http://[::1]/callback", "https://127.0.0.1:1/back"]
    registered = hub.caller().ok("POST", "/register", {"redirect_uris": uris})["client_id"]
    for id in (registered, publisher.publish(redirect_uris=uris)):
        for uri, status in [
            ("http://localhost:50123/callback", 302),
            ("http://[::1]:50123/callback", 302),
            ("https://127.0.0.1:1/back", 302),
            ("https://127.0.0.1:2/back", 400),
            ("http://127.0.0.1:7/callback", 400),
            ("http://localhost:7/other", 400),
            ("http://localhost:8/callback?more", 400),
        ]:
            assert authorize(hub, id, redirect_uri=uri).status_code == status, uri


def test_offline_access_is_offered_and_renewing_needs_no_document(hub, publisher):
    server, resource = (
        hub.caller().ok("GET", f"/.well-known/oauth-{name}")
        for name in ("authorization-server", "protected-resource/mcp")
    )
    assert server["scopes_supported"] == ["memory", "offline_access"]
    assert resource["scopes_supported"] == ["memory"]
    id = publisher.publish(headers={"Cache-Control": "no-store"})
    renewal = {"refresh_token": connected(hub, id, scope="offline_access")["refresh_token"]}
    publisher.publish(id, status=503)
    renewed = token(hub, id, grant_type="refresh_token", scope="offline_access", **renewal)
    assert hub.caller(renewed["access_token"]).post_tool("recall", query="a").status_code == 200

    brief = publisher.publish(grant_types=["authorization_code"])
    assert connected(hub, brief).keys() == {"access_token", "expires_in", "token_type"}


def test_a_client_that_prefers_a_key_may_do_without(hub, publisher):
    id = publisher.publish(
        token_endpoint_auth_method="private_key_jwt",
        token_endpoint_auth_methods_supported=["none", "private_key_jwt"],
    )
    assert connected(hub, id)["access_token"].startswith("carnet_")


def test_a_document_is_kept_for_as_long_as_its_host_says(hub, publisher):
    for caching, fetches, status in [("max-age=600", 1, 302), ("no-cache", 2, 400)]:
        id = publisher.publish(headers={"Cache-Control": caching})
        assert authorize(hub, id).status_code == 302
        publisher.publish(id, redirect_uris=["http://127.0.0.1/moved"])
        assert (authorize(hub, id).status_code, publisher.fetches(id)) == (status, fetches)


def test_a_faulty_document_is_refused_with_the_reason(hub, publisher):
    elsewhere = publisher.publish()
    for reason, document in [
        ("not its own URL", {"client_id": elsewhere}),
        ("needs a client_name", {"client_name": None}),
        ("neither https nor", {"redirect_uris": ["javascript:alert(1)"]}),
        ("hold no secret", {"client_secret": "shared"}),
        ("method none", {"token_endpoint_auth_method": "private_key_jwt"}),
        ("in JSON", {"body": "[" * 5000}),
        ("over 8 KB", {"padding": "x" * 9000}),
        ("status 302", {"status": 302, "headers": {"Location": elsewhere}}),
        ("over 5 seconds", {"headers": {"Dripping": "yes"}}),
    ]:
        answer = authorize(hub, publisher.publish(**document))
        assert (answer.status_code, answer.json()["error"]) == (400, "invalid_client")
        assert reason in answer.json()["error_description"]
    assert publisher.fetches(elsewhere) == 0
    page = authorize(hub, publisher.publish(status=404), {"Accept": "text/html"})
    assert (page.status_code, "(status 404).</p>" in page.text) == (400, True)


def test_nothing_is_fetched_from_an_odd_or_unlisted_private_address(hub, publisher, certificate):
    base, heard = publisher.url, len(publisher.heard)
    plain, with_user = base.replace("https", "http"), base.replace("//", "//user@")
    for id in (base, f"{base}/", f"{base}/a/../b", f"{base}/a#b", f"{plain}/a", f"{with_user}/a"):
        assert authorize(hub, id).json()["error"] == "invalid_client", id
    with publishing(certificate) as unlisted:
        by_name = publisher.publish(f"{base.replace('127.0.0.1', 'localhost')}/named.json")
        for id in (unlisted.publish(), by_name):
            assert "not on the public internet" in authorize(hub, id).text
    assert (unlisted.heard, len(publisher.heard)) == ([], heard)
