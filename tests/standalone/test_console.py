"""The console, in a real Chromium, under TLS. tests/kubernetes/test_console.py takes its servers away."""

import base64
import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import REVOCABLE, TOKENS, column, expect_soon, opened_console, sign_in, skip_ahead, visit
from tests.support.commands import run_here
from tests.support.device_objects import class_json, gpu_node, running_with
from tests.support.objects import GPU, gang, group_json, node_json, pod_json, replicas_json
from tests.support.platform import pods_of
from tests.support.programs import eventually
from tests.support.queues import queue_json

MARKUP = "<img src=x onerror=alert(1)>"
NOWHERE = "nowhere"  # no view, so that nothing is fetched or drawn between the tests


def cluster():
    """400 nodes and 105 pending pods."""
    down = node_json("down", zone="b")
    down["status"]["conditions"][0]["status"] = "False"
    return [
        *(node_json(f"n{number}", zone="ab"[number % 2]) for number in range(395)),
        down,
        node_json("cordoned", zone="b", unschedulable=True),
        node_json("plugin", zone="b", extra={GPU: 8}),
        node_json(MARKUP, zone=MARKUP, labels={"note": MARKUP}),
        *gpu_node("sliced", 4, zone="b"),
        class_json(),
        *running_with("infer", "sliced", "gpu-0"),
        pod_json("filler", 4, on="n0"),
        pod_json("half", 2, on="n300"),
        pod_json("train", on="plugin", extra={GPU: 6}, labels={"berth.dev/queue": "vision"}),
        queue_json("research", 8),
        queue_json("vision", 4, parent="research"),
        queue_json("speech", 4, parent="research"),
        *replicas_json(102, "big", cpu=9),
        pod_json(MARKUP, 1000),
        *(pod_json(f"mpi-{number}", **gang("mpi", 3)) for number in range(2)),
    ]


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with opened_console(tmp_path_factory.mktemp("console")) as (platform, page):
        platform.client.apply(cluster())
        visit(page, NOWHERE)
        sign_in(page, TOKENS["plan"])
        yield platform, page


@pytest.fixture
def platform(console):
    return console[0]


@pytest.fixture
def page(console):
    """The tests share one tab, since opening one takes a second."""
    _, tab = console
    yield tab
    assert tab.locator("img").count() == 0
    visit(tab, NOWHERE)


@contextlib.contextmanager
def applied(platform, *objects):
    platform.client.apply(objects)
    try:
        yield
    finally:
        for obj in objects:
            key = "/".join(filter(None, (obj["metadata"].get("namespace"), obj["metadata"]["name"])))
            platform.client.delete(obj["kind"], key)


def test_tokens_are_refused_changed_and_revoked_on_the_way_to_a_nodes_pods_and_devices(platform, page):
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    visit(page, "node/sliced")
    sign_in(page, "a-token-that-is-wrong")
    expect(page.get_by_role("alert")).to_have_text("That token is not valid.")
    sign_in(page, f"“{TOKENS['read']}”")
    expect(page.get_by_role("alert")).to_contain_text("A token cannot contain “")
    sign_in(page, TOKENS["read"])
    expect(page.locator("main")).to_contain_text("This needs a token with the scope plan")
    page.get_by_role("button", name="Sign out (read)").click()
    sign_in(page, REVOCABLE)
    expect(column(page, "pods")).to_have_text(["default/infer"])
    expect(column(page, "devices", 4)).to_have_text(["Allocated", "Free", "Free", "Free"])
    expect(column(page, "devices", 5).first).to_have_text("default/infer")
    platform.allow(TOKENS.items())
    expect_soon(page, "[role=alert]", "Your token is no longer valid.")
    assert "infer" not in page.content()
    assert REVOCABLE not in page.evaluate("JSON.stringify(sessionStorage)")
    visit(page, NOWHERE)
    sign_in(page, TOKENS["plan"])


def test_nodes_are_sorted_and_searched_by_keyboard_and_the_url_keeps_that(page):
    visit(page, "nodes")
    names = column(page, "nodes")
    expect(page.get_by_role("button", name="and 300 more")).to_be_visible()
    page.get_by_role("button", name="CPU").press("Enter")
    expect(names.nth(1)).to_have_text("n300")
    expect(names.first).to_have_text("n0")
    page.keyboard.press("/")
    page.keyboard.type("GPU")
    expect(names).to_have_text(["plugin", "sliced"])
    page.reload()
    expect(column(page, "nodes", 7)).to_have_text(["75%6 of 8", "25%1 of 4"])
    assert page.url.endswith("#/nodes?sort=-cpu&search=GPU")
    visit(page, "nodes?sort=-state")
    expect(column(page, "nodes", 2).first).to_have_text("not ready")
    page.get_by_role("link", name="Cordoned 1").press("Enter")
    expect(column(page, "nodes", 2)).to_have_text(["cordoned"])


def words(text):
    return set(re.findall(r"[a-z0-9]+", re.sub(r"(?<=\d),(?=\d{3})", "", text.lower())))


@pytest.mark.parametrize(("pod", "reason"), [("default/mpi-0", "needs 3 members"), (f"default/{MARKUP}", "asks for 1")])
def test_a_pod_has_all_that_berth_why_prints(platform, page, tmp_path, pod, reason):
    page.get_by_label("Why? A pod or workload").fill(pod)
    page.get_by_label("Why? A pod or workload").press("Enter")
    (tmp_path / "token").write_text(TOKENS["plan"])  # so that a worker answers both, and breaks ties alike
    flags = "--server", platform.address, "--ca-file", platform.authority, "--token-file", tmp_path / "token"
    printed = run_here("why", pod, *flags).stdout
    assert reason in printed
    expect(page.locator(".why")).to_contain_text(reason)
    assert words(printed) - words(page.locator("main").inner_text()) == {"now"}, "an answer has its age instead"


def test_an_open_answer_has_its_age_and_follows_the_pod(platform, page):
    with applied(platform, pod_json("late", nodeSelector={"comes": "later"})):
        visit(page, "why/default/late")
        expect(page.locator(".why h2")).to_contain_text("default/late is pending")
        expect(page.locator(".age")).to_contain_text(re.compile(r"As of \d+ s ago"))
        with applied(platform, node_json("new", labels={"comes": "later"})):
            eventually(lambda: pods_of(platform.client)["late"].node_name)
            skip_ahead(page, 60)  # the longest that an answer rests
            expect_soon(page, ".why h2", "default/late is on new")


def test_every_pending_pod_is_reached_and_the_last_of_six_clicks_is_answered_in_view(page):
    page.set_viewport_size({"width": 1100, "height": 500})
    visit(page, "pending")
    page.get_by_role("button", name="and 67 more").click()
    pods = page.locator("#reasons a")
    expect(pods).to_have_count(105)

    def with_other_counts(route):
        route.fulfill(content_type="application/json", body=listed.replace(" nodes are available", " are left"))

    with page.expect_response("**/pending*") as response:
        skip_ahead(page, 60)
    listed = response.value.text()
    page.route("**/pending*", with_other_counts)  # as when nodes come and go
    expect_soon(page, "#reasons", "are left")
    expect(pods).to_have_count(105)
    page.unroute("**/pending*")
    for number in range(94, 100):
        pods.get_by_text(f"default/big-{number}").click()
    assert page.evaluate("scrollY") > 500
    expect(page.locator(".why h2")).to_contain_text("default/big-99 is pending")
    expect(page.locator(".why h2")).to_be_in_viewport()
    page.get_by_label("Search pods and reasons").fill("members")
    expect(pods).to_have_text(["default/mpi-0", "default/mpi-1"])
    page.set_viewport_size({"width": 1400, "height": 800})


def test_a_busy_server_is_asked_again_and_a_gang_shows_its_members(page):
    busy = {"code": "RESOURCE_EXHAUSTED", "message": "not now", "reason": "Busy"}
    page.route("**/api/v1/gangs", lambda route: route.fulfill(status=429, json=busy), times=1)
    visit(page, "gangs")
    expect(column(page, "gangs", 5)).to_contain_text("needs 3 members")
    page.get_by_role("link", name="default/mpi").click()
    expect(column(page, "members")).to_have_text(["default/mpi-0", "default/mpi-1"])


def test_plans_say_what_to_do_next_and_which_pods_cannot_run(platform, page):
    visit(page, "rebalance")
    expect(page.locator(".empty")).to_contain_text("give it to the rebalancer with --policy")
    visit(page, "scale-up")
    expect(page.locator(".empty")).to_contain_text("--node-groups")
    with applied(platform, group_json("large", 64, "256Gi")):
        expect_soon(page, ".age", "the cluster has changed since")
        page.get_by_role("button", name="Ask again").click()
        expect(column(page, "groups", 2)).to_have_text(["15"])  # seven pods each
    expect(page.locator(".empty")).to_have_count(0)
    expect(page.locator(".cause", has_text=MARKUP)).to_contain_text("Group large: Insufficient cpu")
    expect(page.locator(".cause", has_text="default/mpi-1")).to_contain_text("needs 3 members")


def test_savings_takes_its_options_from_a_form_and_shows_each_step(platform, page):
    with applied(platform, group_json("spare", price=0.5), node_json("idle", labels={"pool": "spare"})):
        visit(page, "savings?maxMoves=some")
        expect(page.get_by_role("alert")).to_contain_text("maxMoves")
        page.get_by_label("Most pods to move").fill("0")
        page.keyboard.press("Enter")
        expect(page.get_by_role("table", name="steps").locator("td")).to_have_text(["1", "", "idle", "365"])
    expect(page.locator(".tile").first).to_contain_text("Saving365")
    expect(page.locator(".warnings")).to_contain_text("priced by their size")
    assert page.url.endswith("#/savings?maxMoves=0")


def test_queues_are_a_tree_which_a_search_keeps(page):
    visit(page, "queues?search=vision")
    expect(column(page, "queues")).to_have_text(["research", "vision"])
    expect(column(page, "queues", 8)).to_have_text(["\N{EN DASH}", "2"])  # borrowed
    assert [branch.locator("i").count() for branch in column(page, "queues").all()] == [0, 1]


def contrasts(page, grid, *cells):
    """How far the first cells of a heat map are from the background in brightness, on the screen."""
    picture = base64.b64encode(grid.screenshot()).decode()
    script = """async (grid, [picture, cells]) => {
        const image = Object.assign(new Image(), { src: `data:image/png;base64,${picture}` });
        await image.decode();
        const pen = new OffscreenCanvas(image.width, image.height).getContext("2d");
        pen.drawImage(image, 0, 0);
        const side = (10 * image.width) / grid.viewBox.baseVal.width;
        const brightness = (x, y) => pen.getImageData(x, y, 1, 1).data.slice(0, 3).reduce((sum, part) => sum + part, 0);
        pen.fillStyle = getComputedStyle(grid.closest(".card")).backgroundColor;
        pen.fillRect(0, 0, 1, 1);
        const background = brightness(0, 0);
        return cells.map((cell) => Math.abs(brightness((cell + 0.5) * side, side / 2) - background));
    }"""
    return grid.evaluate(script, [picture, cells])


def test_status_shows_full_nodes_in_both_themes(page):
    visit(page, "")
    zone = page.locator(".zone", has_text="198 nodes").locator("svg")  # n0 is full, and the next is empty
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        full, empty = contrasts(page, zone, 0, 1)
        assert full > 5 * empty > 0
    expect(page.locator(".heat .cordoned, .heat .down")).to_have_count(2)
    zone.hover(position={"x": 3, "y": 3})
    expect(page.locator("#pointed")).to_contain_text("n0: CPU 100%")
    expect(column(page, "pools", 3).last).to_have_text("201 1 cordoned1 not ready")
    expect(column(page, "pending", 2).first).to_have_text("102")


def test_5000_nodes_are_drawn_searched_and_opened_by_keyboard_whatever_their_names(page):
    idle = {"pool": "", "states": [], "cpu": [0, 4], "memory": [0, 2**34], "pods": [0, 110], "gpus": [0, 0]}
    nodes = [idle | {"name": f"n{number}", "zone": "a"} for number in range(4998)]
    nodes += [idle | {"name": "x" * 253, "zone": ""}, idle | {"name": "lost", "zone": "", "states": ["unreachable"]}]
    with (
        page.route("**/api/console/nodes", lambda route: route.fulfill(json=nodes)),
        page.route("**/api/v1/*", lambda route: route.abort()),
    ):
        visit(page, "")
        expect(page.locator(".zone h3")).to_have_text(["No zone2 nodes", "a4,998 nodes"])
        page.get_by_text("No zone").press("Enter")
        expect(page.locator("td:first-child")).to_have_text(["x" * 253, "lost"])
        expect(page.get_by_role("button", name="Pods")).to_be_in_viewport()
        page.keyboard.press("Tab")  # to the view's first control, not the header's
        page.keyboard.type("down")
        expect(page.locator("td:first-child")).to_have_text(["lost"])
        visit(page, "nodes?search=ready")
        expect(page.locator("button.more")).to_have_text("and 4,899 more")
        visit(page, NOWHERE)
