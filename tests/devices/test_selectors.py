import subprocess
import sys

import pytest

from berth.plugins.devices.selectors import Selector
from tests.support.device_objects import ATTRIBUTES as GPU
from tests.support.device_objects import DRIVER, device, slice_json
from tests.support.objects import parse

MEMORY = f'device.capacity["{DRIVER}"].memory'
TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"


def gpu(**attributes):
    attributes = {"model": "A100", "index": 3, "ecc": True, "release": {"version": "1.10.0-rc.2"}, **attributes}
    return parse(slice_json("a", [device("gpu-0", {"memory": "40Gi"}, **attributes)])).devices[0]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f'{MEMORY} == quantity("40960Mi")', True),
        (f'{MEMORY}.isGreaterThan(quantity("43G"))', False),
        (f'{MEMORY}.sub(quantity("41Gi")).sign() == -1 && {MEMORY}.add(1).asInteger() == 42949672961', True),
        ('quantity("1500m").isInteger() || isQuantity("1 Gi") || quantity("-1").asApproximateFloat() > -1.0', False),
        (f'{GPU}.release.isGreaterThan(semver("1.9.0")) && {GPU}.release.isLessThan(semver("1.10.0"))', True),
        (f'{GPU}.release.isLessThan(semver("1.10.0-rc.10")) && {GPU}.release.minor() == 10', True),
        ('semver("v1.2", true) == semver("1.2.0+build") && !isSemver("1.2")', True),
        (f'{GPU}.release == "1.10.0-rc.2"', False),
        (f"cel.bind(gpu, {GPU}, gpu.ecc && gpu.?absent.orValue(4) > gpu.index)", True),
        (f'{GPU}.model.lowerAscii().matches("^a[0-9]+$") && sets.contains([1, 3], [{GPU}.index])', True),
        (f"[1, {GPU}.index].max() == 3 && {GPU}.exists(name, name.startsWith('ec'))", True),
        ("device.attributes.exists(domain, device.attributes[domain].exists(name, name == 'ecc'))", True),
        ("device.allowMultipleAllocations", False),
        ('has(device.attributes["other.io"].model)', False),
        ('"other.io" in device.attributes && device.attributes["other.io"].model == "A100"', False),
        (f'{GPU}.absent || !has(device.capacity["other.io"].memory)', True),
        (f"{GPU}.absent", "CEL runtime error: no such key: absent"),
        (f"{GPU}.model > 1", "CEL runtime error: no such overload"),
        (f'{GPU}.release.compareTo(quantity("1")) > 0', "CEL runtime error: no such overload"),
        (f"{GPU}.index", "CEL runtime error: the result is of type int, not bool"),
        ("1 + 1", "CEL compile error: must evaluate to bool, not int"),
        ("", "CEL compile error: the selector has no CEL expression"),
    ],
)
def test_expressions(expression, expected):
    assert Selector(expression).matches(DRIVER, gpu()) == expected


@pytest.mark.parametrize(
    "expression",
    [
        f'{MEMORY} >= quantity("100Gi")',
        f'semver("1.9.0") < {GPU}.release',
        f"{MEMORY} > {MEMORY}",
        f'cel.bind(least, quantity("5Gi"), {MEMORY}.add(1) <= least)',
    ],
)
def test_quantities_and_versions_have_no_ordering_operators(expression):
    assert "for quantities or versions: use compareTo" in Selector(expression).matches(DRIVER, gpu())


def test_a_syntax_error_says_where():
    assert Selector("device.driver ==").matches(DRIVER, gpu()).startswith("CEL compile error: 1:17: Syntax error")


@pytest.mark.parametrize(
    "expression",
    [
        "".join(f"{TEN}.all({name}, " for name in "abcdefg") + "true" + ")" * 7,
        '["ab"]' + ".map(text, text + text)" * 28 + ".size() > 0",
        '"aaaaaaaaaa"' + '.replace("a", "aaaaaaaaaa")' * 9 + ' == ""',
        "lists.range(900000).distinct().size() > 0",
    ],
    ids=["nested loops", "doubling", "replacing", "a long range"],
)
def test_a_costly_expression_is_refused_before_it_runs(expression):
    assert "too complex" in Selector(expression).matches(DRIVER, gpu())


def test_devices_that_differ_only_in_what_it_does_not_read_share_one_evaluation():
    first, second = gpu(uuid="one"), gpu(uuid="two")
    by_model = Selector(f'{GPU}.model == "A100"')
    assert by_model.inputs(DRIVER, first) == by_model.inputs(DRIVER, second)
    for expression in (f'{GPU}["uu" + "id"] == "one"', f'{GPU}.exists(name, {GPU}[name] == "one")'):
        selector = Selector(expression)
        assert (selector.matches(DRIVER, first), selector.matches(DRIVER, second)) == (True, False)


def test_the_library_is_loaded_only_for_a_selector():
    code = "import sys; from berth.plugins.registry import build_engine; build_engine(); print(sorted(sys.modules))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "berth.plugins.dynamic_resources" in loaded
    assert "cel_expr_python" not in loaded
