"""Input as people have it."""

import json
import subprocess
import sys

import pytest
import yaml

from berth.manifests.assembly import assemble
from berth.model.errors import BadInput
from tests.support.asking import read
from tests.support.objects import container, node_json, pod_json, resource
from tests.support.platform import cli

NODE, POD = node_json("a", labels={"since": "2024-01-01", "on": "x"}), pod_json("p", "500m")
YAML = yaml.safe_dump_all([NODE, POD])


def untyped(written):
    return {
        "apiVersion": "v1",
        "kind": f"{written['kind']}List",
        "items": [{k: v for k, v in written.items() if k not in ("kind", "apiVersion")}],
    }


LOGS = "==== START logs for container x of pod y ====\n{oops\n==== END logs for container x of pod y ===="
EXTRA = "kind: ConfigMap\napiVersion: v1\ndata: {on: '{{ x }}'}"
VARIANTS = {
    "yaml": YAML.encode(),
    "list": json.dumps({"apiVersion": "v1", "kind": "List", "items": [NODE, POD]}).encode(),
    "dump": f"{json.dumps(untyped(NODE))}\n{LOGS}\n{json.dumps(untyped(POD), indent=2)}".encode(),
    "json documents": f"{json.dumps(NODE)}\n---\n{json.dumps(POD)}".encode(),
    "helm": f"---\n# Source: x/empty.yaml\n---\n{YAML}---\n{EXTRA}\n---\n".encode(),
    "mark and crlf": YAML.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": YAML.encode("utf-16"),
    "utf-16 without a mark": YAML.encode("utf-16-le"),
    "numbers and dates": YAML.replace("500m", "0.5")
    .replace("'4'", "4")
    .replace("'2024-01-01'", "2024-01-01")
    .replace("'on'", "on")
    .encode(),
    "anchors": YAML.replace("  name: p\n", "  name: &n p\n  <<: {generateName: *n}\n").encode(),
    "nulls": json.dumps(
        [NODE, POD | {"status": None, "spec": POD["spec"] | {"affinity": None, "volumes": None}}]
    ).encode(),
    "replaced": json.dumps([node_json("a", 1), pod_json("p", 9), NODE, POD]).encode(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_gives_the_clean_result(name):
    assert assemble(read(VARIANTS[name])) == assemble(read([NODE, POD]))


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefghij", "bcdefghijk", strict=True)
)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            pod_json("p", nodeselector={}),
            'input: Pod default/p: spec: unknown field "nodeselector"; did you mean "nodeSelector"',
        ),
        ([POD, pod_json("p", containers=[container(resource={})])], r'spec.containers\[0\]: unknown field "resource"'),
        (
            pod_json("p", memory="1GB"),
            r'input: Pod default/p: spec.containers\[0\].resources.requests.memory: "1GB" is not a quantity',
        ),
        (node_json("a", "four"), 'input: Node a: status.allocatable: cpu: "four"'),
        (pod_json("p", extra={"gpu": 1}), 'unknown resource "gpu"'),
        (
            pod_json("p", topologySpreadConstraints=[{"topologyKey": "z", "maxSkew": 0}]),
            r"topologySpreadConstraints\[0\].maxSkew",
        ),
        (POD | {"kind": "pod"}, 'unknown kind "pod"; did you mean "Pod"'),
        (POD | {"apiVersion": "apps/v1"}, 'apiVersion: expected v1, got "apps/v1"'),
        (POD | {"kind": "\uff30od"}, "cannot be a kind"),
        ({"replicaCount": 1}, 'it has no "kind"'),
        (
            b"kind: Pod\nmetadata:\n  name: {{ .Values.name }}\n",
            "line 3: {{ .Values.name }} is a template that was not rendered",
        ),
        (b"kind: Pod\n\tmetadata: x", "line 2: not valid YAML.*not tabs"),
        (b'{"kind": "Pod",', "not valid JSON"),
        (b"just words", "not a Kubernetes object"),
        (b"\x1f\x8b\x08\xff", "compressed"),
        (BOMB.encode(), "aliases expand"),
        (b"a: &a [*a]", "inside its own anchor"),
        (b"a: " + b"[" * 5000, "nest"),
        (b"[" * 100_000, "nested"),
        (resource("berth.dev/v1", "Snapshot", "s", format=2), "format 2.*upgrade"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input_is_named(data, message):
    with pytest.raises(BadInput, match=message):
        assemble(read(data))


def test_an_empty_file_warns():
    assert assemble(read(b"")).warnings == ["input is empty"]


def test_a_field_from_a_newer_kubernetes_only_warns():
    assert "spec.quantumLink is unknown" in assemble(read(pod_json("p", quantumLink=True))).warnings[0]


def test_the_command_reads_folders_and_standard_input_and_exits_with_2(tmp_path):
    def simulate(text):
        command = [sys.executable, "-m", "berth", "simulate", "-f", tmp_path, "-f", "-", "-o", "yaml"]
        return subprocess.run(command, input=text, capture_output=True, text=True, check=False)

    (tmp_path / "node.yml").write_text(json.dumps(NODE))
    (tmp_path / "README.md").write_text("{not yaml")
    assert yaml.safe_load(simulate(json.dumps(POD)).stdout)["placements"] == [{"pod": "default/p", "node": "a"}]
    failed = simulate(json.dumps(pod_json("\x1b[31m", "x")))
    assert (failed.returncode, failed.stdout) == (2, "")
    assert failed.stderr.startswith("berth: standard input: Pod default/\\x1b[31m: spec.containers[0]")


@pytest.mark.parametrize(
    "differently",
    [
        lambda name: {},
        lambda name: {"labels": {"copy": name}},
        lambda name: {"labels": {"first": "a", name: "a"}},
        lambda name: {"metadata": {"uid": "the same"}},
        lambda name: {"namespace": name},
        lambda name: {"labels": {"name": name}},
        lambda name: {"labels": {'a"name': name}},
        lambda name: {"containers": [container(name, {})]},
        lambda name: {"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]},
    ],
)
@pytest.mark.parametrize("sort_keys", [False, True])
def test_pods_that_are_written_alike_are_what_each_would_be_alone(differently, sort_keys):
    pods = [pod_json(name, **differently(name)) for name in ("a", "b", "main", "é", "?", "Pod", "c")]
    together = assemble(read(json.dumps(pods, sort_keys=sort_keys).encode())).pods
    assert together == [assemble(read(pod)).pods[0] for pod in pods]


def test_replicas_share_what_was_parsed_for_the_first():
    first, other, second = assemble(read([pod_json("a"), pod_json("b", "2"), pod_json("c")])).pods
    assert (second.key, second.uid) == ("default/c", "default/c")
    assert first.labels is second.labels is not other.labels


@pytest.mark.parametrize("name", ["p", "?"])
def test_a_pod_that_comes_again_with_another_containers_name_is_still_one_pod(name):
    pods = [{"spec": {"containers": [{"name": inner}]}, "metadata": {"name": name}} for inner in ("p", "q")]
    given = assemble(read({"apiVersion": "v1", "kind": "PodList", "items": pods}))
    assert [pod.name for pod in given.pods] == [name]


@pytest.mark.parametrize("depth", [700, 20_000])
def test_a_field_that_is_nested_too_deeply_is_bad_input(depth):
    text = json.dumps([pod_json("p", nodeSelector="DEEP")]).replace('"DEEP"', "[" * depth + "]" * depth)
    refused = cli("simulate", "-f", "-", input=text)
    assert refused.returncode == 2
    assert "nested too deeply" in refused.stderr


def test_a_misspelling_in_a_file_is_found_even_if_a_clusters_pod_has_it_too():
    reader = read()
    reader.read(json.dumps([pod_json("a", nodeselector={})]).encode(), "the cluster", existing=True)
    reader.read(json.dumps([pod_json("b", nodeselector={})]).encode(), "a file")
    with pytest.raises(BadInput, match='a file: Pod default/b: spec: unknown field "nodeselector"'):
        assemble(reader)


def test_a_clusters_pod_whose_spec_is_no_object_is_left_out():
    reader = read()
    reader.read(json.dumps([POD | {"spec": "x"}, pod_json("q")]).encode(), "the cluster", existing=True)
    given = assemble(reader)
    assert [pod.name for pod in given.pods] == ["q"]
    assert given.warnings == ["left out Pod default/p: spec: Expected `object`, got `str`"]
