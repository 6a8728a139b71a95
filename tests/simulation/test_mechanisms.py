"""Each test takes one mechanism out of berth, and requires the simulation to find the fault."""

import re

import pytest
from msgspec.structs import replace

from berth.binder.claim_upkeep import ClaimUpkeep
from berth.cluster import work_queue
from berth.engine.framework.timeslice import Timeslice
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement import unfenced
from berth.model.resource_claims import ResourceClaim
from berth.plugins.storage_index import Volumes
from berth.queue.costs import Costs
from berth.store import store
from berth.store.engine_view import EngineView
from tests.simulation import tenants
from tests.simulation.checks import BrokenPromise
from tests.simulation.port import Origin, Port
from tests.simulation.world import World


@pytest.fixture
def finds(redis):
    def run_until_broken(problem, tenant=tenants.none, storm_only=True):
        for seed in range(60):
            try:
                World(seed, redis.client, tenant).run(storm_only)
            except BrokenPromise as broken:
                if re.search(problem, str(broken)):
                    return
        pytest.fail(f"no seed found: {problem}")

    return run_until_broken


def test_it_finds_the_fault_when_a_failed_bind_is_not_fenced(finds, monkeypatch):
    monkeypatch.setattr(Port, "fence", Port.look)
    finds("can still land")


def test_it_finds_the_fault_when_a_new_epoch_does_not_fence(finds, monkeypatch):
    async def no_pods(origin):
        return []

    monkeypatch.setattr(Origin, "bindable_pods", no_pods)
    finds("can still land")


def test_it_finds_the_fault_when_the_commit_ignores_the_position(finds, monkeypatch):
    scripts = store.read_scripts()
    blind = scripts | {"commit": scripts["commit"].replace("state.fit > seen", "false")}
    monkeypatch.setattr(store, "read_scripts", lambda: blind)
    finds("overbooked|shares a|does not select|node has gone")


def test_it_finds_the_fault_when_a_volume_that_is_held_is_offered_again(finds, monkeypatch):
    monkeypatch.setattr(Volumes, "resident_moved", lambda *arguments: None)
    finds("given twice")


def test_it_finds_the_fault_when_an_announced_allocation_holds_no_device(finds, monkeypatch):
    changed = EngineView.object_changed

    def without_announcements(view, old, new):
        changed(view, old, replace(new, allocating=None) if isinstance(new, ResourceClaim) else new)

    monkeypatch.setattr(EngineView, "object_changed", without_announcements)
    finds("device .* is given twice")


def test_it_finds_the_fault_when_nobody_frees_the_devices_of_failed_binds(finds, monkeypatch):
    monkeypatch.setattr(ClaimUpkeep, "review", lambda upkeep: None)
    finds("holds a device for no pod", storm_only=False)


def test_it_finds_the_fault_when_all_writes_wait_in_one_line(finds, monkeypatch):
    add = work_queue.WorkQueue.add
    monkeypatch.setattr(work_queue.WorkQueue, "add", lambda queue, key, *_: add(queue, key, "everyone"))
    monkeypatch.setattr(work_queue, "SLOW_SECONDS", 3600)
    finds("is not bound within", tenants.slow_writes, storm_only=False)


def test_it_finds_the_fault_when_planning_has_no_time_slice(finds, monkeypatch):
    begin = Timeslice.__init__
    monkeypatch.setattr(Timeslice, "__init__", lambda timeslice, clock, _, *rest: begin(timeslice, clock, 3600, *rest))
    finds("is not bound within", tenants.costly_pods, storm_only=False)


def test_it_finds_the_fault_when_cheap_pods_get_no_turn_of_their_own(finds, monkeypatch):
    monkeypatch.setattr(Costs, "is_fair_turn", lambda costs, now: False)
    finds("is not bound within", tenants.costly_pods, storm_only=False)


def test_it_finds_the_fault_when_a_gang_does_not_spare_its_own_members(finds, monkeypatch):
    monkeypatch.setattr(VictimPolicy, "spares", lambda policy, pod: False)
    # A victim may now be a member that has no node, and looking that up would fail before the fault could show.
    monkeypatch.setattr("berth.engine.placement.nominations._nodes_of", lambda victims, cluster: {})
    finds("of its own gang", tenants.gang_at_odds_with_itself)


def test_it_finds_the_fault_when_no_room_is_held_for_an_unfenced_pod(finds, monkeypatch):
    monkeypatch.setattr(unfenced, "_nodes_with_capacity", lambda cluster, profiles, pod: [])
    finds("can still land|overbooked", tenants.pod_that_cannot_be_fenced)
