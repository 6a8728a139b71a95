"""Configurations that pack GPUs, for tests and benchmarks."""

from tests.support.asking import config_json

LEAST_FRAGMENTATION = config_json(
    {"plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "LeastFragmentation"}]}}}
)


def most_allocated(gpu):
    """kube-scheduler's way to pack: the fullest node first, with most weight on its GPUs."""
    resources = [{"name": "cpu"}, {"name": "memory"}, {"name": gpu, "weight": 5}]
    strategy = {"type": "MostAllocated", "resources": resources}
    return config_json({"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}]})
