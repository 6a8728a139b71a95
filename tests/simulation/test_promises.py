from collections import Counter

from berth.model.pod import Pod
from tests.simulation.teams import TeamsWorld
from tests.simulation.tenants import TENANTS
from tests.simulation.world import World


def test_no_schedule_of_faults_breaks_a_promise(redis):
    covered = Counter()
    for seed in range(2 * len(TENANTS)):
        print(f"python -m tests.simulation.run --first {seed} --seeds 1")  # shown if it fails
        world = World(seed, redis.client).run()
        pods = [change.obj for change in world.api.history if isinstance(change.obj, Pod) and change.obj.node_name]
        covered += world.log_checks.reservations_seen
        covered += Counter(
            victims=len(world.cluster_checks.preemptions),
            mixed_batches=world.mixed_batches,
            bound_gangs=sum(bool(pod.gang) for pod in pods),
            bound_volumes=sum(bool(pod.claims) for pod in pods),
            bound_devices=sum(bool(pod.resource_claims) for pod in pods),
        )
    reservations = {"preemption", "gang", "scale-up", "rebalance"}
    assert set(covered) == {*reservations, "victims", "mixed_batches", "bound_gangs", "bound_volumes", "bound_devices"}


def test_a_seed_always_gives_the_same_run(redis):
    first, second = World(8, redis.client).run(), World(8, redis.client).run()
    assert first.api.history == second.api.history


def test_several_workers_keep_quotas_meet_guarantees_and_come_to_rest(redis):
    assert sum(TeamsWorld(seed, redis.client).run().reclaimed for seed in range(3))
