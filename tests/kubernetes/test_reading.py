"""How berth reads a real API server of which some part fails, hangs, throttles or changes."""

import asyncio
import sys

import pytest

from berth.cli.live_cluster import read_cluster
from berth.cluster.client import connect
from berth.estimator.providers.cluster_api import ClusterApi
from berth.manifests.reader import Reader
from berth.model.config import Config
from berth.model.errors import BadInput
from berth.store.store import Store, StoreFull
from berth.telemetry.trouble import stopping_scheduling
from berth.watcher.drift import DRIFT
from tests.support.api_proxy import HANG, MUTE
from tests.support.asking import answer
from tests.support.commands import answered
from tests.support.objects import OURS, gang, node_json, parse, pod_json, resource
from tests.support.platform import Platform
from tests.support.quick_watcher import QUICK
from tests.support.watcher_bench import soon

VOLCANO, CLUSTER_API = "scheduling.volcano.sh", "cluster.x-k8s.io"
POD_GROUPS, VOLCANO_QUEUES = f"podgroups.{VOLCANO}", f"queues.{VOLCANO}"


def pod_group(name, version="v1beta1"):
    return resource(f"{VOLCANO}/{version}", "PodGroup", name, spec={"minMember": 1})


def test_kinds_that_fail_at_the_start_are_out_from_the_first_moment_until_they_are_read(run, cluster, crds):
    crds.add(VOLCANO, "PodGroup", "v1beta1")
    cluster.create(node_json("a"))
    crds.create(pod_group("g"))

    async def scenario(bench):
        bench.faults |= {"/poddisruptionbudgets": 403, "/csinodes": 500, "/services": 429, f"/{VOLCANO}": HANG}
        async with bench.watching():
            tables = await bench.stored()
            assert (list(tables["Node"]), tables["PodGroup"]) == (["a"], {})
            assert {name: outage.why for name, outage in tables["Outage"].items() if name != "services"} == {
                "poddisruptionbudgets.policy": "403: out of order",
                "csinodes.storage.k8s.io": "500: out of order",
                POD_GROUPS: "the API server has not answered yet",
                VOLCANO_QUEUES: "the API server has not answered yet",
            }
            assert "services" in tables["Outage"]
            assert not stopping_scheduling()
            bench.faults.clear()
            assert "default/g" in (await bench.until("Outage"))["PodGroup"]

    run(scenario)


def test_a_watcher_that_cannot_resume_for_lack_of_memory_lists_again_in_a_new_epoch(run, cluster, monkeypatch):
    write, refusals = Store.write, []

    async def write_unless_refused(store, *arguments):
        if refusals:
            raise refusals.pop()
        await write(store, *arguments)

    async def scenario(bench):
        async with bench.watching():
            await bench.stored()
        cluster.create(node_json("a"))
        refusals.append(StoreFull("Redis is full"))
        async with bench.watching():
            await bench.until("Node", "a")
            cluster.create(node_json("b"))
            await bench.until("Node", "a", "b")
        assert not refusals

    monkeypatch.setattr(Store, "write", write_unless_refused)
    run(scenario)


def test_a_kind_that_fails_later_keeps_its_objects_even_across_a_restart(run, cluster, crds):
    crds.add(VOLCANO, "PodGroup", "v1beta1")
    crds.create(pod_group("old"))

    async def scenario(bench):
        async with bench.watching():
            await bench.until("Outage")
            bench.proxy.fail_now(f"{VOLCANO}/.*/podgroups", 500)
            await bench.until("Outage", POD_GROUPS)
        crds.create(pod_group("new"))
        cluster.create(node_json("a"))
        async with bench.watching():
            tables = await bench.until("Node", "a")
            assert POD_GROUPS in tables["Outage"]
            assert [key for key in tables["PodGroup"] if key.endswith(("old", "new"))] == ["default/old"]
            # To be listed is not enough: changes would go unseen.
            bench.faults.clear()
            bench.faults[f"{VOLCANO}/.*watch=1"] = 403
            bench.proxy.requests.clear()
            await soon(lambda: sum(VOLCANO in asked and "watch=1" in asked for asked in bench.proxy.requests) > 2)
            assert POD_GROUPS in (await bench.stored())["Outage"]
            bench.faults.clear()
            assert "default/new" in (await bench.until("Outage"))["PodGroup"]

    run(scenario)


def test_a_crd_may_come_later_change_its_version_and_go(run, cluster, crds):
    async def scenario(bench):
        async with bench.watching():
            await bench.until("Outage")
            await asyncio.to_thread(crds.add, CLUSTER_API, "MachineDeployment", "v1", "v1beta7")
            crds.create(resource(f"{CLUSTER_API}/v1", "MachineDeployment", "one"))
            await bench.until("NodeGroup", "default/one")
            crds.serve_only(name, "v1beta7")
            await soon(lambda: any("v1beta7/machinedeployments" in asked for asked in bench.proxy.requests))
            crds.create(resource(f"{CLUSTER_API}/v1beta7", "MachineDeployment", "two"))
            await bench.until("NodeGroup", "default/one", "default/two")
            await asyncio.to_thread(crds.remove, name)
            await bench.until("NodeGroup")
            await bench.until("Outage")

    crds.remove(name := f"machinedeployments.{CLUSTER_API}")
    run(scenario)


def test_without_its_conversion_webhook_a_kind_is_read_and_scaled_in_the_stored_version(run, cluster, crds):
    crds.add(CLUSTER_API, "MachineDeployment", "v1beta2", "v1beta1", broken_webhook=True)
    made = crds.create(resource(f"{CLUSTER_API}/v1beta1", "MachineDeployment", "md", spec={"replicas": 1}))

    async def scenario(bench):
        async with bench.watching(), connect(bench.kubeconfig) as api:
            await bench.until("NodeGroup", "default/md")
            assert (await ClusterApi(api).grow(parse(made), 3)).ok
            assert not (await ClusterApi(api).grow(parse(made), 4)).ok
            await bench.until("Outage")
        reader = Reader()
        await asyncio.to_thread(read_cluster, reader, bench.kubeconfig)
        assert reader.found["NodeGroup"]["default/md"].written.spec.replicas == 3

    run(scenario)


def test_who_is_in_a_queue_outlasts_redis_and_the_queues_together(run, cluster, crds, redis):
    crds.add("berth.dev", "Queue", "v1", scope="Cluster")
    crds.create(resource("berth.dev/v1", "Queue", "q", spec={"namespaces": ["team"], "quota": {"cpu": 1}}))
    lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/berth-default"

    async def scenario(bench):
        bench.faults["GET /apis$"] = 503  # without discovery, the known versions are tried
        async with bench.watching():
            await bench.until("FairQueue", "q")
            await soon(lambda: "team" in cluster.call("GET", lease)["metadata"]["annotations"].values())
        redis.client.flushall()
        bench.faults["/queues"] = 500
        async with bench.watching():
            assert (await bench.stored())["Outage"]["queues.berth.dev"].namespaces == ("team",)

    run(scenario)


def test_a_kind_that_hangs_in_the_comparison_is_out_and_the_others_are_still_mended(run, cluster, redis):
    cluster.create(node_json("a"))

    async def scenario(bench):
        async with bench.watching(optional_patience=0.3):
            await bench.until("Outage")
            bench.faults[r"/csidrivers\?limit"] = HANG
            await bench.until("Outage", "csidrivers.storage.k8s.io")
            before = DRIFT.labels("Node")._value.get()
            redis.client.hdel("berth:{default}:objects:Node", "a")
            await bench.until("Node", "a")
            assert DRIFT.labels("Node")._value.get() == before + 1

    run(scenario, reconcile_seconds=0.2)


def test_watches_that_go_silent_are_cut_or_tell_nothing_are_made_up_for_and_are_no_trouble(run, cluster, caplog):
    async def scenario(bench):
        async with bench.watching():
            await bench.until("Outage")
            bench.relay.go_silent()
            cluster.create(node_json("a"))
            await bench.until("Node", "a")
            await asyncio.sleep(2 * QUICK.holds)
            bench.relay.hang_up()
            cluster.create(node_json("b"))
            await bench.until("Node", "a", "b")
            await asyncio.sleep(2 * QUICK.holds)
            bench.proxy.requests.clear()
            bench.proxy.fail_now("/nodes.*watch=1", MUTE)
            await soon(lambda: any("/nodes?watch=1" in asked for asked in bench.proxy.requests))
            cluster.create(node_json("c"))
            await bench.until("Node", "a", "b", "c")

    run(scenario)
    assert "cannot schedule" not in caplog.text


def test_it_says_when_the_lease_or_an_essential_kind_fails_and_when_that_ends(run, caplog, monkeypatch):
    def told(words):
        return any(trouble.cause == "api_server" and words in trouble.message for trouble in stopping_scheduling())

    async def scenario(bench):
        monkeypatch.setattr("berth.watcher.kubernetes._RETRY_SECONDS", 0.1)
        bench.faults |= {"PATCH .*/leases": 403, "/nodes": 500}
        async with bench.watching():
            await soon(lambda: told("cannot write /apis/coordination.k8s.io"))
            del bench.faults["PATCH .*/leases"]
            await soon(lambda: told("nodes cannot be read: 500") and not told("cannot write"))
            bench.faults.clear()
            await soon(lambda: not stopping_scheduling())
            bench.proxy.retry_after = "0"
            bench.proxy.fail_now("/pods", 429)
            await soon(lambda: told("pods cannot be read: 429"))
        assert not stopping_scheduling()

    run(scenario)
    assert caplog.text.count("cannot schedule: nodes cannot be read") == 1


def test_a_question_through_a_kubeconfig_needs_only_pods_and_nodes(run, cluster, crds):
    crds.add(VOLCANO, "PodGroup", "v1beta1")
    member = pod_json("member", annotations={"scheduling.k8s.io/group-name": "g"})
    cluster.create(node_json("a"), pod_json("plain"), member)

    async def scenario(bench):
        bench.faults |= {f"/{VOLCANO}/": HANG, "/limitranges": 500, "/csinodes": 429, "/telemetry.intel.com": 403}
        await asyncio.to_thread(read_cluster, reader := Reader(), bench.kubeconfig, 1)
        simulated = answer("simulate", reader, Config())
        assert [placement["pod"] for placement in simulated["placements"]] == ["default/plain"]
        unread = [warning.split()[0] for warning in simulated["warnings"] if "cannot be read" in warning]
        assert unread == [POD_GROUPS, "csinodes.storage.k8s.io", VOLCANO_QUEUES, "limitranges"]
        bench.faults["/nodes"] = 500
        with pytest.raises(BadInput, match="cannot read /api/v1/nodes: 500"):
            await asyncio.to_thread(read_cluster, Reader(), bench.kubeconfig)

    run(scenario)


def test_a_gang_waits_for_its_broken_api_and_says_why_while_others_are_bound(cluster, crds, tmp_path):
    crds.add(VOLCANO, "PodGroup", "v1beta1", "v1", broken_webhook=True)
    crds.create(pod_group("g", "v1"))
    crds.serve_only(POD_GROUPS, "v1beta1")
    member = pod_json("member", annotations={"scheduling.k8s.io/group-name": "g"}, **OURS)
    cluster.create(node_json("a"), member, pod_json("plain", **OURS), pod_json("other-api", **gang("h", 1), **OURS))
    quick = [sys.executable, "-m", "tests.support.quick_watcher"]
    with Platform(tmp_path, "--kubeconfig", cluster.kubeconfig, berth=quick) as platform:
        assert sorted(cluster.bound(2)) == ["other-api", "plain"]
        reason, message = cluster.condition("member")
        assert (reason, message.split(",")[0]) == ("WaitingForKind", f"its gang needs {POD_GROUPS}")
        assert platform.metric('berth_degraded{cause="unreadable_podgroups"') == 1
        doctor = answered("doctor", "--server", platform.address)
        assert any(warning.startswith(f"{POD_GROUPS} cannot be read") for warning in doctor["warnings"])
        crds.serve_only(POD_GROUPS, "v1")
        assert "member" in cluster.bound(3)
