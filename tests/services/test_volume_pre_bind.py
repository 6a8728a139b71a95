"""VolumeBinding's PreBind step in a real binder, in virtual time."""

import subprocess
import sys
from asyncio import sleep

import msgspec
import pytest
from msgspec.structs import replace

from berth.cluster.replies import Reply
from berth.model.config import Config
from berth.model.pod import Allocation
from berth.model.storage import VOLUMES, Volume, VolumeClaim
from tests.support.binding import Rig
from tests.support.objects import pod

POD = replace(pod("p"), version="1")
DATA = VolumeClaim(name="data", namespace="default", version="1")
LOGS = VolumeClaim(name="logs", namespace="default", version="1")
DISK = Volume(name="disk", version="1")
PROVISION_DATA = Allocation(VOLUMES, DATA.key)
DISK_FOR_LOGS = Allocation(VOLUMES, LOGS.key, DISK.name)


def play(rig, allocations, *batches):
    """Assumes the pod, then shows the binder a batch of changes each second. Returns its node or why it has none."""

    async def main():
        rig.put(DATA, LOGS, DISK)
        rig.assume(POD, allocations=allocations)
        for batch in batches:
            await sleep(1)
            assert not rig.sent("bind")
            rig.put(*batch)
            rig.binder.follower.signal()
        await sleep(3)

    rig.run(main())
    refusal = rig.replica.refusals.get(POD.uid)
    return refusal.message if refusal else rig.replica.pods[POD.uid].node_name


def test_the_pod_is_bound_only_after_all_its_claims():
    rig, selected = Rig(), replace(DATA, version="2", selected_node="a")
    logs_bound = [replace(DISK, claim=LOGS.key), replace(LOGS, volume="disk", bound=True)]
    data_bound = [replace(selected, version="3", volume="made", bound=True)]
    assert play(rig, (PROVISION_DATA, DISK_FOR_LOGS), [selected], logs_bound, data_bound) == "a"
    assert [(write.pod.name, write.detail) for write in rig.sent("claim")] == [("data", "a"), ("logs", "disk")]


@pytest.mark.parametrize("allocations", [(PROVISION_DATA,), (DISK_FOR_LOGS, PROVISION_DATA)], ids=["alone", "second"])
def test_a_provisioner_that_sets_and_unsets_the_node_within_one_batch_ends_the_wait(allocations):
    batch = [replace(DATA, version="2", selected_node="a"), replace(DATA, version="3")]
    assert play(Rig(), allocations, batch) == "binding volumes: no volume was provisioned for claim default/data on a"


@pytest.mark.parametrize("status", [403, 502])
def test_an_error_with_an_empty_body_is_still_a_failure(status):
    rig = Rig(lambda verb, _: Reply.of(status, b"") if verb == "claim" else None)
    assert play(rig, (PROVISION_DATA,)) == "binding volumes: no reason was given"
    assert not rig.sent("bind")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (replace(DISK, claim="default/other"), "volume disk has gone to another claim"),
        (replace(LOGS, volume="other", bound=True), "claim default/logs was not bound as planned"),
    ],
)
def test_a_claim_that_goes_another_way_frees_the_node_at_once(change, why):
    assert play(Rig(), (DISK_FOR_LOGS,), [change]) == f"binding volumes: {why}"


def test_the_wait_has_the_profiles_timeout_even_if_pre_bind_is_disabled():
    profile = {
        "plugins": {"preBind": {"disabled": [{"name": "*"}]}},
        "pluginConfig": [{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 2}}],
    }
    rig = Rig(config=msgspec.convert({"profiles": [profile]}, Config))
    assert play(rig, (PROVISION_DATA,)) == "binding volumes: the claims were not bound in time"


def test_the_binder_loads_its_plugins_without_numpy():
    script = "import sys, berth.binder.binder as b; b.build_profiles(b.Config(), evaluating=False); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "berth.plugins.volume_pre_bind" in modules
    assert "numpy" not in modules
