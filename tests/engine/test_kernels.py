"""Each compiled kernel agrees with its plain twin."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest

from berth.engine.kernels import compiled, plain
from berth.engine.state.topology import Topology
from berth.engine.state.usage import FIRST_LINES, SCORED_CPU, SCORED_MEMORY
from berth.model.pod import CPU, MEMORY, PODS, Requests
from tests.support.asking import ask
from tests.support.worlds import random_nodes, random_pods

TWINS = compiled, plain
SIZES = [0, 1, 7, 513, 1500]
GPU = "example.com/gpu"
LINES = {name: line for line, name in enumerate((*FIRST_LINES, GPU))}
CURVE = bytes(abs(70 - percent) for percent in range(101))


def agree(one, other):
    assert np.asarray(one).tolist() == np.asarray(other).tolist()


def ledgers(allocatable):
    return [twin.Ledger(LINES, allocatable, np.zeros_like(allocatable)) for twin in TWINS]


def room_of(nodes, rng, unit, steps):
    """With few steps, many scores are whole numbers, and that is where an estimate could round the wrong way."""
    allocatable = rng.integers(0, steps + 1, (len(LINES), nodes)) * float(unit)
    allocatable[0], allocatable[LINES[PODS]] = 0, rng.integers(0, 4, nodes)
    allocatable[[LINES[SCORED_CPU], LINES[SCORED_MEMORY]]] = allocatable[[LINES[CPU], LINES[MEMORY]]]
    return allocatable


def some_demand(rng, most, unit, defaults):
    names = [
        name for name, chance in ((CPU, 0.9), (GPU, 0.3), (MEMORY, 0.9), ("rare/one", 0.2)) if rng.random() < chance
    ]
    requests = {name: int(rng.integers(1, most + 1)) * unit for name in names}
    return Requests(tuple(requests.items()), requests.get(CPU, defaults), requests.get(MEMORY, defaults))


@pytest.mark.parametrize("nodes", SIZES)
@pytest.mark.parametrize(("unit", "steps"), [(1, 10), (50, 200), (1, 4000), (2**26, 500), (1, 2**42), (2**30, 2**15)])
@pytest.mark.parametrize("defaults", [0, 3])
def test_columns_follow_pods_that_come_and_go(nodes, unit, steps, defaults):
    rng = np.random.default_rng([nodes, steps])
    books = ledgers(room_of(nodes, rng, unit, steps))
    usual = (SCORED_CPU, 1, True), (SCORED_MEMORY, 1, True)
    weighed = (
        (SCORED_CPU, 7, True),
        (MEMORY, 100, True),
        (GPU, 3, False),
        ("rare/one", 2, False),
        ("unoffered", 5, True),
    )
    rules = [("fit",), ("balance", ((CPU, 1, True), (MEMORY, 1, True))), ("balance", weighed), ("most", weighed[2:3])]
    rules += [("balance", ((CPU, 1, True), ("rare/other", 1, False))), ("least", (("rare/other", 1, False),))]
    rules += [(rule, resources, CURVE) for rule in ("least", "most", "curve") for resources in (usual, weighed)]
    columns = [[twin.RequestColumns(*rule) for twin in TWINS] for rule in rules]
    demands, charged = [some_demand(rng, max(steps // 4, 1), unit, defaults) for _ in range(4)], []
    for changes in (0, 0, 3, 3, 200, 1, 0, 5):
        for _ in range(changes if nodes else 0):
            leaves = bool(charged) and rng.random() < 0.3
            demand, row = charged.pop() if leaves else (demands[rng.integers(4)], int(rng.integers(nodes)))
            charged += [] if leaves else [(demand, row)]
            assert all(each.charge(demand, row, -1 if leaves else 1) for each in books)
        agree(*(each.used for each in books))
        for demand in demands:
            for pair in columns:
                agree(*(twin.get(demand, ledger) for twin, ledger in zip(pair, books, strict=True)))


def test_a_balance_that_is_nearly_a_whole_number_rounds_as_in_double_precision():
    rng, nodes = np.random.default_rng(0), 20_000
    allocatable = rng.integers(2**30, 2**40, (len(LINES), nodes)).astype(float)
    shares = np.zeros_like(allocatable) + rng.uniform(0, 0.5, nodes)
    shares[LINES[CPU]] += rng.integers(0, 26, nodes) / 50 + rng.uniform(0, 4e-6, nodes) - 2e-6
    used, demand = np.abs(shares * allocatable).round(), Requests(((CPU, 1), (MEMORY, 1)), 1, 1)
    rule = "balance", ((CPU, 1, True), (MEMORY, 1, True))
    agree(*(twin.RequestColumns(*rule).get(demand, twin.Ledger(LINES, allocatable, used)) for twin in TWINS))


@pytest.mark.parametrize("twin", TWINS)
def test_a_block_of_roomy_nodes_is_looked_at_again_when_one_fills(twin):
    allocatable = np.full((len(LINES), 600), 100.0)
    ledger = twin.Ledger(LINES, allocatable, np.zeros_like(allocatable))
    full = []
    for sign in (1, 1, -1):
        ledger.charge(Requests(((CPU, 45),), 45), 550, sign)
        full.append(np.flatnonzero(~twin.RequestColumns("fit").get(Requests(((CPU, 11),)), ledger)).tolist())
    assert full == [[], [550], []]


@pytest.mark.parametrize("twin", TWINS)
def test_the_ledger_says_what_changed_and_when_it_is_no_longer_exact(twin):
    ledger = twin.Ledger(LINES, np.ones((len(LINES), 5)), np.zeros((len(LINES), 5)))
    for row in (4, 2, 1, 2):
        ledger.charge(Requests(), row, 1)
    assert [ledger.changed_since(mark) for mark in (0, 1, 4)] == [{1, 2, 4}, {1, 2}, set()]
    assert [ledger.charge(Requests(((MEMORY, 2**52),)), 0, sign) for sign in (1, 1, -1, -1)] == [
        True,
        False,
        False,
        True,
    ]


def test_a_column_that_is_older_than_the_journal_is_made_anew():
    allocatable = np.full((len(LINES), 3), 100.0)
    ledger, fits = compiled.Ledger(LINES, allocatable, np.zeros_like(allocatable)), compiled.RequestColumns("fit")
    assert [fits.get(Requests(), ledger).all() for _ in range(2)] == [True, True]
    ledger.charge(Requests(), 0, 100)
    for _ in range(plain.JOURNAL):
        ledger.charge(Requests(), 1, 0)
    assert ledger.changed_since(0) is None
    assert ledger.changed_since(1) == {1}
    assert fits.get(Requests(), ledger).tolist() == [False, True, True]


def topologies(nodes, rng):
    hosts = Topology.of([f"host-{row}" for row in range(nodes)])
    coarse = [
        Topology.of([rng.choice([None, *map(str, range(width))]) for _ in range(nodes)]) for width in (3, 40, 300)
    ]
    some = np.array([rng.random() < 0.8 for _ in range(nodes)], np.bool_)
    return [hosts, hosts.counting_only(some), Topology.of(["one"] * nodes), *coarse, coarse[0].counting_only(some)]


def counted(topology, pods, rng):
    pair, rows = [twin.Counts(topology) for twin in TWINS], []
    for _ in range(pods if len(topology.ids) else 0):
        leaves = bool(rows) and rng.random() < 0.3
        row = rows.pop(rng.randrange(len(rows))) if leaves else rng.randrange(len(topology.ids))
        rows += [] if leaves else [row]
        for each in pair:
            each.add(row, -1 if leaves else 1)
    return pair


@pytest.mark.parametrize("limit", [-1, 0, 1])
def test_the_hosts_within_a_limit_follow_the_pods(limit):
    rng, names = random.Random(limit), [f"n{row}" for row in range(40)]
    pair = counted(Topology.of(names), 30, rng)
    for turn in range(200):
        row = rng.randrange(len(names))
        pods = -1 if pair[1].at(row) and rng.random() < 0.6 else 1
        for counts in pair:
            counts.add(row, pods)
            if turn == 150:
                counts.load({"n0": 2}, {"n0": 0})
        agree(*(counts.at_most(limit) for counts in pair))


def test_loading_counts_replaces_them_and_skips_unknown_nodes():
    for twin in TWINS:
        counts = twin.Counts(Topology.of(["a", "a", "b", None]))
        counts.add(2, 5)
        counts.load({"first": 1, "second": 2, "gone": 7}, {"first": 0, "second": 1})
        assert (counts.by_node().tolist(), counts.most(), counts.fewest()) == ([3, 3, 0, 0], 3, 0)


@pytest.mark.parametrize("nodes", SIZES)
@pytest.mark.parametrize("pods", [0, 4, 60, 2000])
def test_counts(nodes, pods):
    rng = random.Random(nodes + pods)
    masks = [np.array([rng.random() < share for _ in range(nodes)], np.bool_) for share in (0, 0.01, 0.5, 1)]
    for topology in topologies(nodes, rng):
        pair = counted(topology, pods, rng)
        for node in pair if nodes else ():
            node.copy().add(0, 1)  # which leaves the original alone
        for twin, other in (pair, [twin.copy() for twin in pair]):
            assert (bool(twin), twin.most(), twin.fewest()) == (bool(other), other.most(), other.fewest())
            assert [twin.at(row) for row in range(nodes)] == [other.at(row) for row in range(nodes)]
            assert list(map(twin.domains_among, masks)) == list(map(other.domains_among, masks))
            agree(twin.by_node(), other.by_node())
            for limit in (-1, 0, 2):
                agree(twin.at_most(limit), other.at_most(limit))


@pytest.mark.parametrize("nodes", SIZES)
@pytest.mark.parametrize("share", [0, 0.02, 0.7, 1])
def test_scores_from_counts(nodes, share):
    rng = random.Random(nodes)
    among, choices = np.array([rng.random() < share for _ in range(nodes)], np.bool_), topologies(nodes, rng)
    for _ in range(25):
        pairs = [counted(rng.choice(choices), rng.choice([0, 5, 30, 900]), rng) for _ in range(rng.randint(1, 3))]
        base = rng.choice([0.0, 6.0, 4.0 * choices[3].labelled])
        for name, weights in (("normalize", (-100, 1, 50)), ("normalize_reversed", np.log([3, 5, 1502]))):
            weights = rng.choices(list(weights), k=len(pairs))
            weighted_counts = [
                [(pair[side], weight) for pair, weight in zip(pairs, weights, strict=True)] for side in (0, 1)
            ]
            agree(
                *(getattr(twin, name)(counts, base, among) for twin, counts in zip(TWINS, weighted_counts, strict=True))
            )


@pytest.mark.parametrize("nodes", SIZES)
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_the_choice(nodes, share):
    rng = np.random.default_rng(nodes)
    among, masks, raw = rng.random(nodes) < share, list(rng.random((3, nodes)) < 0.8), rng.uniform(-9, 50, nodes)
    agree(*(twin.all_of(masks) for twin in TWINS))
    agree(*(twin.count(among) for twin in TWINS))
    agree(*(twin.highest(raw, among) for twin in TWINS))
    for top in (2, 101):  # with ties, and with hardly any
        weighted = [(rng.integers(0, top, nodes, np.uint8), weight, None) for weight in (1, 3, 2, 10_000)]
        unweighted = [(scores, 1, None) for scores, _, _ in weighted]
        for some in ([], weighted[:2], weighted[:3], weighted, unweighted[:2], unweighted):
            agree(*(twin.best(among, some) for twin in TWINS))


def test_compiled_kernels_refuse_what_does_not_match():
    mask, matrix = np.zeros(4, np.bool_), np.zeros((len(LINES), 4))
    counts = compiled.Counts(Topology.of(["a", "b", "a"]))
    with pytest.raises(IndexError, match="no such row"):
        compiled.Ledger(LINES, matrix, matrix).charge(Requests(), 4, 1)
    with pytest.raises(IndexError, match="no such line"):
        compiled.Ledger({CPU: 9}, matrix, matrix).charge(Requests(((CPU, 1),)), 0, 1)
    with pytest.raises(IndexError, match="no such row"):
        counts.add(3, 1)
    with pytest.raises(ValueError, match="same nodes"):
        compiled.normalize([(counts, 1)], 0.0, mask)
    for wrong in (np.zeros(3, np.uint8), np.zeros(4), np.zeros(8, np.uint8)[::2], [0] * 4):
        with pytest.raises(ValueError, match="wrong type or length"):
            compiled.best(mask, [(wrong, 1, None)])


WITHOUT_COMPILED = """import sys
sys.modules["berth.engine.kernels.compiled"] = None
from berth.engine.kernels import COMPILED
from berth.cli import main
assert not COMPILED
main()"""


def ask_without_compiled(verb, objects):
    command = [sys.executable, "-c", WITHOUT_COMPILED, verb, "-f", "-", "-o", "json"]
    return json.loads(subprocess.check_output(command, input=json.dumps(objects).encode()))


def test_a_stale_build_is_not_used_and_the_warning_says_what_to_do():
    script = WITHOUT_COMPILED.replace("= None", "= type(sys)('compiled')").removesuffix("main()")
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert "were built from other sources" in said
    assert "Install berth again" in said


def test_an_installation_without_a_compiler_gives_the_same_answers_and_says_that_it_is_slow():
    rng = random.Random(1)
    objects = [*random_nodes(rng, 30), *random_pods(rng, 25, 6)]
    for verb in ("explain", "simulate"):
        assert ask_without_compiled(verb, objects) == json.loads(json.dumps(ask(verb, objects)))
    assert ask("doctor", [])["findings"] == []
    assert "without a C compiler" in ask_without_compiled("doctor", [])["findings"][0]["problem"]
