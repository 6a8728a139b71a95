import contextlib

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
]


@contextlib.contextmanager
def page():
    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program("chromium"), args=_OFFLINE) as browser,
    ):
        yield browser.new_page(viewport={"width": 1400, "height": 900})
