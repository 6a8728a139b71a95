"""The console of a running berth in Chromium, with TLS and tokens."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from tests.support.platform import Platform
from tests.support.programs import certificate, eventually, free_port, program

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
]
TOKENS = {scope: f"{scope}-token-of-some-length" for scope in ("read", "plan", "admin")}
REVOCABLE = "a-token-that-one-test-revokes"


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program("chromium"), args=_OFFLINE) as browser,
    ):
        yield browser


class ServedConsole(Platform):
    def __init__(self, folder, *flags):
        tls, address, self.tokens = certificate(folder / "tls"), f"127.0.0.1:{free_port()}", folder / "tokens"
        self.url, self.authority = f"https://{address}/", tls / "ca.crt"
        self.allow([*TOKENS.items(), ("plan", REVOCABLE)])
        flags = "--console", address, "--tls", tls, "--tokens", self.tokens, *flags
        super().__init__(folder, *flags, token=TOKENS["admin"], authority=self.authority.read_bytes())

    def allow(self, tokens):
        """In one step, since a file that is half written refuses every token."""
        written = self.tokens.with_suffix(".new")
        written.write_text("".join(f"{scope} {token}\n" for scope, token in tokens))
        written.replace(self.tokens)

    @contextlib.contextmanager
    def page(self, browser):
        """It must raise no error, load nothing from elsewhere, and make no element of the cluster's text."""
        errors, requests = [], []
        with browser.new_context(viewport={"width": 1400, "height": 800}, ignore_https_errors=True) as context:
            page = context.new_page()
            page.on("pageerror", lambda error: errors.append(error.stack))
            page.on("request", lambda request: requests.append(request.url))
            try:
                page.goto(self.url)
                yield page
            finally:
                assert errors == []
            assert page.locator("img").count() == 0
            assert [url for url in requests if not url.startswith(self.url)] == []


@contextlib.contextmanager
def opened_console(folder, *flags):
    """The platform and a page. Chromium starts while the platform does."""
    platform = ServedConsole(folder, *flags)
    try:
        with chromium() as browser, platform, platform.page(browser) as page:
            yield platform, page
    finally:
        if platform.child.poll() is None:
            platform.kill()


def expect_soon(page, selector, text):
    """For what the page learns by polling. It polls at once when its tab is shown, which spares waiting a second."""
    script = """(selector) => {
        document.dispatchEvent(new Event("visibilitychange"));
        return document.querySelector(selector)?.textContent ?? "";
    }"""
    with contextlib.suppress(AssertionError):  # the next line says what the page has instead
        eventually(lambda: text in page.evaluate(script, selector), 60)
    expect(page.locator(selector)).to_contain_text(text)


def now_in(page):
    return page.evaluate("Date.now()") / 1000


def skip_ahead(page, seconds):
    page.clock.set_system_time(now_in(page) + seconds)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def visit(page, view):
    page.goto(f"{page.url.partition('#')[0]}#/{view}")


def column(page, table, number=1):
    return page.get_by_role("table", name=table).locator(f"td:nth-child({number})")
