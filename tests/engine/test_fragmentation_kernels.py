"""The compiled fragmentation kernels agree with their plain twins, and both give what the measure says."""

import numpy as np
import pytest

from berth.engine.kernels import compiled, plain
from berth.engine.kernels.plain_fragmentation import NO_MATCH, Candidate, Mix, Supply

GPU = 2**17


def singles(values):
    return np.array(values, np.float32)


def ids(values):
    return np.array(values, np.int32)


def random_problem(rng, nodes, types, kinds, asks):
    """With few values to choose from, many nodes are in one state, and many choices tie."""

    def shares(*shape):
        return singles(rng.choice([GPU // 10, GPU // 3, GPU // 2, GPU, NO_MATCH], shape))

    first = ids([0, *np.cumsum(rng.choice([0, 1, 1, 2, 8], nodes))])
    free = singles(rng.choice([0, GPU // 7, GPU // 2, GPU, GPU], first[-1]))
    spare = rng.choice([-1.0, 9000, 2**37], (2, nodes), p=[0.1, 0.3, 0.6])
    supply = Supply(spare, first, free, ids(rng.integers(0, kinds, first[-1])), kinds)
    mix = Mix(
        weights=singles(rng.dirichlet(np.ones(types)) * 256),
        eligible=rng.random((nodes, types)) < 0.95,
        per_unit=singles(rng.choice([1 / 700, 1 / 4000, 1 / 9000, NO_MATCH], (2, types))),
        shares=shares(kinds, types),
        counts=singles(rng.choice([1, 1, 2, 8], types)),
    )
    pod = Candidate(
        rng.choice([0.0, 4000], 2),
        shares(asks, kinds),
        ids(rng.choice([0, 1, 1, 3], (asks, nodes))),
        rng.random(asks) < 0.5,
    )
    return supply, mix, pod


@pytest.mark.parametrize("seed", range(40))
def test_the_twins_agree_to_the_last_bit(seed):
    rng = np.random.default_rng(seed)
    nodes, types, kinds = rng.choice([1, 30, 300]), rng.choice([1, 7, 70]), int(rng.integers(1, 4))
    problem = random_problem(rng, nodes, types, kinds, asks=seed % 4)
    among = rng.random(nodes) < 0.9

    assert compiled.fragmentation_costs(*problem, among).tolist() == plain.fragmentation_costs(*problem, among).tolist()
    for row in range(min(nodes, 12)):
        assert compiled.least_fragmenting(*problem, row).tolist() == plain.least_fragmenting(*problem, row).tolist()


def halves_problem():
    """A node has 8 CPUs, and 0.5, 0.8 and 1 of its GPUs. Pods want half a GPU and 4 CPUs; this one 0.3 and 4."""
    supply = Supply(np.array([[8.0]]), ids([0, 3]), singles([500, 800, 1000]), ids([0, 0, 0]), 1)
    mix = Mix(singles([1]), np.array([[True]]), singles([[1 / 4]]), singles([[500]]), singles([1]))
    return supply, mix, Candidate(np.array([4.0]), singles([[300]]), ids([[1]]), np.array([True]))


@pytest.mark.parametrize("twin", [compiled, plain])
def test_a_cost_worked_out_by_hand(twin):
    before = 0.75 * 2300 + 0.25 * 1000  # all is reachable, and the CPUs would hold two halves
    after = 0.75 * 2000 + 0.25 * 500

    assert twin.fragmentation_costs(*halves_problem(), np.array([True])) == pytest.approx([before - after], abs=0.1)
    assert twin.least_fragmenting(*halves_problem(), 0).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "wrong", [{"first": ids([0, 4])}, {"kind": ids([0, 1, 0])}, {"kind": ids([0, -1, 0])}, {"spare": np.zeros((1, 2))}]
)
def test_tables_that_do_not_belong_together_are_refused(wrong):
    supply, mix, pod = halves_problem()
    with pytest.raises(ValueError, match=r"belong together|wrong type or length"):
        compiled.fragmentation_costs(supply._replace(**wrong), mix, pod, np.array([True]))
