"""A real Chromium, for the tests of pages."""

import importlib.util
import os
import re
import shutil
from contextlib import contextmanager

import pytest

from upstreams import installed

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
AVAILABLE = CHROMIUM and importlib.util.find_spec("playwright")

IN_A_BROWSER = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (AVAILABLE or os.environ.get("REQUIRE_BROWSER")),
        reason="left out: the browser tests need Chromium, and `pip install -e '.[browser]'`",
    ),
]


@contextmanager
def browsing(base, *also_allowed):
    """A test fails if a page runs a dialog, breaks its policy or asks another host."""
    from playwright.sync_api import sync_playwright

    faults, allowed = [], (base, *also_allowed)
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)
        page = browser.new_context(
            base_url=base, permissions=["clipboard-read", "clipboard-write"]
        ).new_page()
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(allowed) or faults.append(sent.url))
        yield page
        browser.close()
    assert faults == []


def plain(url):
    """An address without the secret prefix of the browser's session."""
    return re.sub(r"/s/[0-9a-f]{32}", "", url)


def in_session(page, path):
    """A page's address under that prefix, where it is answered at once."""
    return page.evaluate("localStorage.prefix") + plain(path)


def press(page, name, within=None):
    with page.expect_navigation():
        (within or page).get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name).first.click()


def said(page):
    """The message at the top of the page."""
    return page.locator(".notice").first.inner_text()


def write_in(page, form, text, button):
    page.click(f"#{form} summary")
    page.fill(f"#{form} [name=text]", text)
    press(page, button)


def serious_faults(page, paths):
    return sorted({fault for path in paths for fault in faults_of(page, path)})


def faults_of(page, path=None):
    """What axe-core finds there, or on the open page, in both themes and with all unfolded."""
    if path:
        page.goto(path)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    page.evaluate("document.querySelector('[type=checkbox][name=id]')?.click()")
    page.evaluate((installed("axe-core") / "axe.min.js").read_text())
    found = []
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        found += [
            (path or page.url, theme, fault["id"], fault["nodes"][0]["html"][:200])
            for fault in page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
            if fault["impact"] in ("serious", "critical")
        ]
    return found
