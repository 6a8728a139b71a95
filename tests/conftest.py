import os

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
    os.environ.pop("KUBECONFIG", None)  # or a command without a source would read the developer's cluster
