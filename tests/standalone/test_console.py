"""The console, in a real Chromium."""

from playwright.sync_api import expect

from tests.support.browser import page
from tests.support.objects import group_json, node_json, pod_json, policy_json, taint
from tests.support.platform import Platform, bound, written
from tests.support.programs import free_port

MARKUP = "<img src=x onerror=document.title='run'>"
TOKEN = "a-token-of-some-length"


def test_it_shows_5000_nodes_and_markup_stays_text(tmp_path):
    (tmp_path / "tokens").write_text(f"admin {TOKEN}")
    address, policy = (
        f"127.0.0.1:{free_port()}",
        written(tmp_path / "policy", policy_json({"RemovePodsViolatingNodeTaints": {}})),
    )
    flags = ["--console", address, "--tokens", tmp_path / "tokens", "--policy", policy]
    with Platform(tmp_path, *flags, token=TOKEN) as platform, page() as browser:
        nodes = [node_json(f"n{i}", zone=["a", "b", MARKUP][i % 3]) for i in range(4999)]
        stray = [node_json(MARKUP, zone=MARKUP, taints=[taint(MARKUP)]), pod_json("stray", on=MARKUP, owner="x")]
        platform.client.apply([*nodes, *stray, group_json(MARKUP, 16), pod_json("web"), pod_json(MARKUP, 9)])
        bound(platform.client, 2)
        requests = []
        browser.on("request", lambda request: requests.append(request.url))
        browser.goto(f"http://{address}")
        expect(browser.locator("#notice")).to_contain_text("give a valid token")
        browser.fill("#token", TOKEN)
        browser.click("#sign-in button")
        expect(browser.locator("#figures")).to_contain_text("5,000")
        expect(browser.locator("#zones h3").first).to_have_text(f"{MARKUP} (1667)")
        browser.locator("#zones canvas").first.hover(position={"x": 2, "y": 2})
        expect(browser.locator("#hover")).to_contain_text(f"{MARKUP}: CPU 2%")
        expect(browser.locator("#reasons")).to_contain_text("4999 Insufficient cpu")
        browser.click("#reasons button")
        expect(browser.locator("#pod")).to_contain_text("5 less CPU fits")
        browser.fill("#pod-name", "default/web")
        browser.click("#find button")
        expect(browser.locator("#pod")).to_contain_text("As recorded")
        assert browser.locator("#pod .bar").count() > 6
        for plan in ("estimate", "rebalance"):
            browser.click(f"#ask-{plan}")
            expect(browser.locator(f"#{plan} table").first).to_contain_text(MARKUP)
        assert (browser.locator("img").count(), browser.title()) == (0, "berth")
        assert all(amount.startswith(f"http://{address}/") for amount in requests)
