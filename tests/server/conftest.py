import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.server import start_server

expect.set_options(timeout=60_000)


@pytest.fixture
def client(photo_model):
    """An HTTP client of a server for `photo_model`."""
    with start_server(photo_model) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    """A real Chromium: $CHROMIUM, or one on the PATH."""
    paths = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if not (path := os.environ.get("CHROMIUM") or next(paths, None)):
        pytest.skip("requires Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser):
    """A function that opens a page for the server of an HTTP client. A script error fails."""
    contexts, errors = [], []

    def open_page(client, **options):
        contexts.append(browser.new_context(base_url=str(client.base_url), **options))
        contexts[-1].set_default_timeout(60_000)
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def page(client, open_page):
    return open_page(client)
