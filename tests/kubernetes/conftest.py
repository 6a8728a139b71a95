import pytest

from tests.support.control_plane import ControlPlane
from tests.support.live_devices import GATES


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster"), GATES.split()) as cluster:
        yield cluster


@pytest.fixture
def cluster(control_plane):
    control_plane.clear()
    return control_plane
