"""Each compiled kernel agrees with its plain twin."""

from array import array

import numpy as np
import pytest

from berth.engine import compiled_kernels, plain_kernels

SIZES = [0, 1, 7, 513, 1500]


def both(name, out, *arguments):
    results = [
        (getattr(twin, name)(copy, *arguments), copy)
        for twin in (compiled_kernels, plain_kernels)
        for copy in [out.copy()]
    ]
    assert results[0][1].tolist() == results[1][1].tolist()


@pytest.mark.parametrize("nodes", SIZES)
@pytest.mark.parametrize("name", ["fit", "least_allocated", "most_allocated", "balance"])
def test_resource_kernels(name, nodes):
    rng = np.random.default_rng(nodes)
    for scale in (10, 4000, 2**41):
        room = rng.integers(0, scale, (4, nodes)) * (rng.random((4, nodes)) > 0.1).astype(float)
        used = np.floor(room * rng.uniform(0, 1.2, room.shape))
        for count in (1, 2, 3, 4):
            asks = tuple((line, int(rng.integers(0, scale // 3)), int(rng.integers(1, 100))) for line in range(count))
            for rows in (None, array("i", rng.permutation(nodes)[:5].tolist())):
                both(name, np.zeros(nodes, np.bool_ if name == "fit" else np.uint8), room, used, asks, rows)


@pytest.mark.parametrize("nodes", SIZES[1:])
def test_domain_kernels(nodes):
    rng = np.random.default_rng(nodes)
    for ids, width in ((rng.integers(0, 9, nodes, np.int32), 9), (None, nodes + 1)):
        domains = array("i", (rng.permutation(width - 1)[:5] + 1).tolist())
        counts = array("i", rng.integers(1, 4, len(domains)).tolist())
        for number in (-1, 0, 2):
            both("at_most", np.zeros(nodes, np.bool_), ids, width, domains, counts, number)
            both("add_counts", rng.random(nodes), ids, width, domains, counts, number * 1.37)
    ids, among = rng.integers(0, 40, nodes, np.int32), rng.random(nodes) < 0.1
    both("mark_domains", np.ones(40, np.bool_), ids, among, len(set(ids.tolist())))
    both("by_domain", np.zeros(nodes, np.uint8), rng.integers(0, 101, 40, np.uint8), ids)


@pytest.mark.parametrize("nodes", SIZES)
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_score_kernels(nodes, share):
    rng = np.random.default_rng(nodes)
    among, out = rng.random(nodes) < share, np.zeros(nodes, np.uint8)
    for raw in (
        np.zeros(nodes),
        rng.uniform(0, 50, nodes),
        rng.integers(0, 4, nodes) / 2,
        2.0 + (rng.random(nodes) < 0.004),
    ):
        both("invert", out, raw, among)
        both("stretch", out, np.floor(raw) - 9, among)
        assert compiled_kernels.highest(raw, among) == plain_kernels.highest(raw, among)
    weighted = [(rng.integers(0, 101, nodes, np.uint8), weight) for weight in (1, 3, 10_000)]
    for some in ([], weighted[:2], weighted):
        assert compiled_kernels.best(among, some) == plain_kernels.best(among, some)


def test_compiled_kernels_refuse_arrays_that_do_not_match():
    out, matrix = np.zeros(4, np.bool_), np.zeros((2, 4))
    with pytest.raises(IndexError):
        compiled_kernels.fit(out, matrix, matrix, ((2, 1, 1),), None)
    with pytest.raises(IndexError):
        compiled_kernels.fit(out, matrix, matrix, ((0, 1, 1),), array("i", [4]))
    with pytest.raises(ValueError, match="wrong type or length"):
        compiled_kernels.best(out, [(np.zeros(3, np.uint8), 1)])
