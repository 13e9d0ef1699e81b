"""A browser's session, beside another web server on the same loopback address."""

import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx2
import pytest

from browsers import IN_A_BROWSER, browsing, press
from dashboard import served
from hubs import Folder

pytestmark = [*IN_A_BROWSER, pytest.mark.usefixtures("keywords_only")]


class _Neighbour(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard.append((self.path, self.headers))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<h1>Another server</h1>")

    def log_message(self, *_):
        pass


@pytest.fixture
def neighbour():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Neighbour) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def local_site(home):
    with served(home) as server:
        yield SimpleNamespace(base=server.base, sign_in=lambda page: page.goto(server.url))


@contextmanager
def hub_site(root):
    def sign_in(page):
        page.goto(hub.url)
        page.get_by_label("Account token").fill(hub.first.token)
        press(page, "Sign in")

    root.mkdir(exist_ok=True)
    with Folder(root).init().served() as hub:
        yield SimpleNamespace(base=hub.url, sign_in=sign_in)


@pytest.fixture(params=[local_site, hub_site], ids=["serve", "hub"])
def site(request, home):
    with request.param(home) as site:
        yield site


def test_another_server_on_loopback_gets_nothing_that_it_can_replay(site, neighbour):
    with browsing(site.base, neighbour.url) as page:
        site.sign_in(page)
        page.get_by_role("link", name="New memory").click()
        page.get_by_label("Text").fill(f"The preview is [here]({neighbour.url}/linked).")
        press(page, "Remember")
        with page.expect_navigation():
            page.get_by_role("link", name="here", exact=True).first.click()
        assert page.inner_text("h1") == "Another server"
        for path in ("/", "/review", "/s/", f"/s/{'0' * 32}/", "/static/session.js"):
            page.goto(neighbour.url + path)
        assert page.evaluate("[document.cookie, localStorage.length]") == ["", 0]

        assert "/linked" in dict(neighbour.heard)
        for _, headers in neighbour.heard:
            replayed = {"Cookie": headers.get("Cookie", "")}
            answer = httpx2.get(f"{site.base}/review", headers=replayed, trust_env=False)
            assert (answer.status_code, headers["Cookie"]) == (401, None)
            assert site.base not in headers.get("Referer", "")

        # Nor does a cookie that it sets hide the session's own.
        page.evaluate(f"document.cookie = 'carnet-{urlsplit(site.base).port}=planted; path=/'")
        page.goto("/review")
        assert page.inner_text("h1") == "Review"


def test_a_bookmark_and_a_link_from_another_session_open_in_a_new_tab(site):
    with browsing(site.base) as page:
        site.sign_in(page)
        tab = page.context.new_page()
        for prefix in ("", f"/s/{'0' * 32}"):
            tab.goto(f"{prefix}/explore?q=a%26b#main")
            assert tab.get_by_label("Search").input_value() == "a&b"
            assert tab.url == f"{page.url}explore?q=a%26b#main"

        page.context.clear_cookies()
        tab.goto("/review")
        assert tab.inner_text("h1") == "Sign in"


def test_the_pages_work_without_scripts(site):
    with browsing(site.base) as page:
        page = page.context.browser.new_context(java_script_enabled=False).new_page()
        site.sign_in(page)
        page.get_by_role("link", name="New memory").click()
        page.get_by_label("Text").fill("We ship on Mondays")
        press(page, "Remember")
        assert "Saved." in page.inner_text("main")


def test_the_link_works_under_another_name_and_port_as_through_a_tunnel(home):
    with served(home) as server, forwarded(server.base) as near, browsing(near) as page:
        page.goto(server.url.replace(server.base, near))
        page.goto("/review")
        assert (page.inner_text("h1"), page.url.startswith(near)) == ("Review", True)


def test_a_hub_with_a_host_of_its_own_keeps_plain_addresses(tmp_path):
    browser = {"User-Agent": "Mozilla/5.0"}
    with Folder(tmp_path).init('url = "https://hub.example.com"').served() as hub:
        answer = hub.caller().ask(
            "POST", "/sign-in", None, browser, data={"token": hub.first.token}
        )
    assert answer.headers["location"] == "/"
    assert {"Path=/", "Secure", "HttpOnly"} <= set(answer.headers["set-cookie"].split("; "))


@contextmanager
def forwarded(url):
    """Another local port that passes bytes on to this one, which is all that `ssh -L` does."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Forward(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as far:
                threading.Thread(target=copy, args=(far, self.request), daemon=True).start()
                copy(self.request, far)

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()
