import os
from collections import defaultdict

import pytest

from tests.support.programs import Redis


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis(shared_redis):
    shared_redis.client.flushall()
    return shared_redis


def pytest_configure():
    # Or a command without a source would read the developer's cluster, or the one that the tests run in.
    os.environ["KUBECONFIG"] = os.path.join(os.path.dirname(__file__), "no-kubeconfig")
    os.environ.pop("KUBERNETES_SERVICE_HOST", None)
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # as the command sets it, for the tests that fork


def pytest_collection_modifyitems(config, items):
    """For several workers, spread each folder's files over the whole run, so that some compute while others wait."""
    if not hasattr(config, "workerinput"):
        return
    folders = defaultdict(list)
    for path in sorted({item.path for item in items}):
        folders[path.parent].append(path)
    progress = {path: index / len(paths) for paths in folders.values() for index, path in enumerate(paths)}
    items.sort(key=lambda item: progress[item.path])
