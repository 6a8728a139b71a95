import pytest

from tests.simulation.outside import ApiServer, Origin, pause
from tests.simulation.world import SCRIPTS, BrokenPromise, World


def run_seeds(redis, seeds, scripts=SCRIPTS):
    for seed in seeds:
        World(seed, redis.client, scripts).run()


def test_no_schedule_of_faults_breaks_a_promise(redis):
    worlds = [World(seed, redis.client) for seed in range(30)]
    for world in worlds:
        world.run()
    assert all(any(pod.node_name for pod in world.api.pods.values()) for world in worlds)


def test_a_seed_always_gives_the_same_run(redis):
    first, second = World(7, redis.client), World(7, redis.client)
    first.run()
    second.run()
    assert first.api.history == second.api.history


def test_it_finds_the_fault_when_a_failed_bind_is_not_fenced(redis, monkeypatch):
    monkeypatch.setattr(ApiServer, "fence", ApiServer.look)
    with pytest.raises(BrokenPromise, match="can still land"):
        run_seeds(redis, range(200))


def test_it_finds_the_fault_when_a_new_epoch_does_not_fence(redis, monkeypatch):
    monkeypatch.setattr(Origin, "fence_pending_pods", pause)
    with pytest.raises(BrokenPromise, match="can still land"):
        run_seeds(redis, range(200))


def test_it_finds_the_fault_when_the_commit_ignores_the_position(redis):
    blind = SCRIPTS | {"commit": SCRIPTS["commit"].replace("state.fit > seen", "false")}
    with pytest.raises(BrokenPromise, match=r"overbooked|shares a|does not select|node has gone"):
        run_seeds(redis, range(200), blind)
