"""The console says that its data is old, and since when, whichever link to the cluster is lost."""

import contextlib
from datetime import datetime

import psutil
from playwright.sync_api import expect

from tests.support.browser import TOKENS, column, expect_soon, now_in, opened_console, sign_in, skip_ahead, visit
from tests.support.kubeconfigs import write_kubeconfig
from tests.support.objects import node_json, pod_json, policy_json, taint
from tests.support.platform import written
from tests.support.programs import Redis, free_port
from tests.support.relay import Relay


@contextlib.contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def expect_old(page, problem, live_at):
    """`live_at` is a time after which the page was seen to be live."""
    expect_soon(page, "#stale", problem)
    since = datetime.fromisoformat(page.locator("#stale time").get_attribute("datetime")).timestamp()
    assert live_at - 10 < since < now_in(page)  # for some seconds, a delay does not count as old
    expect(page.locator("#pulse")).to_have_text("Not live")
    expect(column(page, "evictions", 3)).to_have_text(["b"])


def expect_live(page):
    began = now_in(page)
    expect_soon(page, "#pulse", "Live")
    return began


def test_old_data_is_called_old(cluster, tmp_path):
    stray = pod_json("stray", on="a", owner="stray", schedulerName="berth")
    cluster.create(node_json("a", taints=[taint("retiring")]), node_json("b"), stray)
    policy = written(tmp_path / "policy", policy_json({"RemovePodsViolatingNodeTaints": {}}))
    api_port = int(cluster.url.rpartition(":")[2])
    with Relay(api_port) as relay, Redis(tmp_path) as redis:
        server = {"server": f"https://127.0.0.1:{relay.port}", "insecure-skip-tls-verify": True}
        kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", server, {"token": cluster.token})
        flags = "--kubeconfig", kubeconfig, "--redis", redis.url, "--policy", policy
        with opened_console(tmp_path, *flags) as (platform, page):
            visit(page, "rebalance")
            sign_in(page, TOKENS["plan"])
            expect(column(page, "evictions")).to_have_text(["default/stray"])

            live_at = expect_live(page)
            with frozen(psutil.Process(redis.child.pid)):
                expect_old(page, "Redis does not answer", live_at)
                with frozen(platform.children()["gateway"]):
                    skip_ahead(page, 4)
                    expect_old(page, "The gateway does not answer", live_at)

            live_at = expect_live(page)
            relay.target = free_port()
            relay.hang_up()
            expect_old(page, "The watcher has lost the API server", live_at)
            redis.kill()
            expect_old(page, "Redis does not answer", live_at)
            platform.kill()
            expect_old(page, "The gateway does not answer", live_at)
