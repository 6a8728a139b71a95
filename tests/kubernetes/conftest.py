import asyncio

import pytest

from berth.rpc.settings import Settings
from berth.store.opening import open_store
from tests.support.api_proxy import ApiProxy
from tests.support.control_plane import ControlPlane
from tests.support.crds import Definitions
from tests.support.live_devices import GATES
from tests.support.relay import Relay
from tests.support.watcher_bench import Bench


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
    definitions.remove_all()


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
