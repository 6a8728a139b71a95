import asyncio
from pathlib import Path

import pytest
import yaml

from berth.rpc.settings import Settings
from berth.store.opening import open_store
from tests.support.api_proxy import ApiProxy
from tests.support.control_plane import ControlPlane
from tests.support.live_devices import GATES
from tests.support.programs import eventually
from tests.support.relay import Relay
from tests.support.statuses import path_of
from tests.support.watcher_bench import CRDS, Bench, Definitions


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster"), GATES.split()) as cluster:
        yield cluster


@pytest.fixture
def cluster(control_plane):
    control_plane.clear()
    return control_plane


@pytest.fixture
def crds(cluster):
    definitions = Definitions(cluster)
    yield definitions
    for name in definitions.names:
        definitions.remove(name)


@pytest.fixture
def run(cluster, redis, tmp_path, monkeypatch):
    monkeypatch.setattr("berth.cluster.discovery._HEAD_START_SECONDS", 0.2)

    async def main(scenario, **settings):
        async with ApiProxy(cluster) as proxy:
            with Relay(proxy.port) as relay:
                settings = Settings(redis_url=redis.url, kubeconfig=proxy.kubeconfig(tmp_path, relay.port), **settings)
                async with open_store(settings) as store:
                    await scenario(Bench(proxy, relay, store, settings))

    return lambda scenario, **settings: asyncio.run(main(scenario, **settings))


@pytest.fixture
def queue_crd(cluster):
    """The chart's. The chart's own tests leave it behind too."""
    definition = yaml.safe_load((Path(__file__).parents[2] / "deploy/chart/crds/queues.yaml").read_text())
    cluster.request("POST", CRDS, definition)
    eventually(lambda: cluster.request("GET", "/apis/berth.dev/v1/queues").status == 200)
    yield definition
    cluster.call("PATCH", path_of(definition), {"spec": definition["spec"]})
