"""How much of a production GPU cluster gets used: `python -m benchmarks.gpu_trace PATH`.

The experiment and the data are from Weng et al., "Beware of Fragmentation", USENIX ATC 2023. PATH is the folder
`data/csv` of github.com/hkust-adsl/kubernetes-scheduler-simulator. Tasks that ask for 130% of the GPUs arrive in random
order, and none leaves.
"""

import argparse
import csv
import json
import random
import statistics
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import timed
from tests.support.asking import config_json
from tests.support.objects import GPU, node_affinity, node_json, pod_json, resource
from tests.support.packing import LEAST_FRAGMENTATION, most_allocated

TRACES = "default", "gpushare100", "gpuspec33", "multigpu50", "cpu250"
POLICIES = {"LeastFragmentation": LEAST_FRAGMENTATION, "MostAllocated": most_allocated(GPU), "default": config_json()}
NODE_LIST = "openb_node_list_gpu_node.csv"

_DEMAND = 1.3
_WHOLE = 1000  # the trace counts shares of a GPU in thousandths
_API, _DRIVER = "resource.k8s.io/v1", "gpu.example.com"


class Machine(NamedTuple):
    name: str
    cpu: int
    memory: int
    gpus: int
    model: str


class Task(NamedTuple):
    cpu: int
    memory: int
    gpus: int
    share: int  # of each of its GPUs
    models: tuple[str, ...]  # empty: any


def _rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _task_list(data, trace):
    return data / f"openb_pod_list_{trace}.csv"


def read_machines(data):
    return [
        Machine(row["sn"], int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]), row["model"])
        for row in _rows(data / NODE_LIST)
    ]


def read_tasks(data, trace):
    tasks = []
    for row in _rows(_task_list(data, trace)):
        models = tuple(sorted(set(row["gpu_spec"].split("|")))) if row.get("gpu_spec") else ()
        sizes = (int(row[column]) for column in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"))
        tasks.append(Task(*sizes, models))
    return tasks


def arrivals(tasks, capacity, rng):
    """The trace's tasks in random order and then random repeats, by pod name, until they ask for enough."""
    waiting, arrived, left = rng.sample(tasks, len(tasks)), {}, _DEMAND * capacity
    while True:
        task = waiting.pop() if waiting else rng.choice(tasks)
        left -= task.gpus * task.share
        if left < 0:
            return arrived
        arrived[f"task-{len(arrived)}"] = task


def _node(machine, **fields):
    return node_json(machine.name, f"{machine.cpu}m", f"{machine.memory}Mi", pods=1000, **fields)


def _pod(name, task, **fields):
    return pod_json(name, f"{task.cpu}m", f"{task.memory}Mi", **fields)


def with_extended_resource(machines, tasks):
    for machine in machines:
        yield _node(machine, labels={"model": machine.model}, extra={GPU: machine.gpus})
    for name, task in tasks.items():
        rules = {"affinity": node_affinity("model", *task.models)} if task.models else {}
        yield _pod(name, task, extra={GPU: task.gpus}, **rules)


def with_devices(machines, tasks):
    yield resource(_API, "DeviceClass", "gpu", spec={"selectors": [_cel(f'device.driver == "{_DRIVER}"')]})
    for machine in machines:
        yield _node(machine)
        yield _slice(machine)
    for name, task in tasks.items():
        if task.gpus:
            yield _claim(name, task)
            yield _pod(name, task, resourceClaims=[{"name": "gpu", "resourceClaimName": name}])
        else:
            yield _pod(name, task)


def _cel(expression):
    return {"cel": {"expression": expression}}


def _slice(machine):
    gpu = {
        "attributes": {"model": {"string": machine.model}},
        "capacity": {"share": {"value": str(_WHOLE)}},
        "allowMultipleAllocations": True,
    }
    spec = {
        "driver": _DRIVER,
        "nodeName": machine.name,
        "pool": {"name": machine.name, "generation": 1, "resourceSliceCount": 1},
        "devices": [gpu | {"name": f"gpu-{index}"} for index in range(machine.gpus)],
    }
    return resource(_API, "ResourceSlice", machine.name, spec=spec)


def _claim(name, task):
    exactly = {"deviceClassName": "gpu", "count": task.gpus, "capacity": {"requests": {"share": str(task.share)}}}
    if task.models:
        exactly["selectors"] = [_cel(f'device.attributes["{_DRIVER}"].model in {json.dumps(task.models)}')]
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
    return resource(_API, "ResourceClaim", name, "default", spec=spec)


def gpus_used(machines, tasks, placements):
    """In thousandths. A figure from an overbooked cluster would mean nothing, so that is checked."""
    cpu, memory, by_node, by_device = Counter(), Counter(), Counter(), Counter()
    for placement in placements:
        task, node = tasks[placement["pod"].partition("/")[2]], placement["node"]
        cpu[node] += task.cpu
        memory[node] += task.memory
        by_node[node] += task.gpus * task.share
        for device in placement.get("devices", ()):
            by_device[device["pool"], device["device"]] += task.share
    for machine in machines:
        assert cpu[machine.name] <= machine.cpu, machine
        assert memory[machine.name] <= machine.memory, machine
        assert by_node[machine.name] <= machine.gpus * _WHOLE, machine
    assert max(by_device.values(), default=0) <= _WHOLE
    return by_node.total()


def measure(data, trace, policy, whole, seeds, folder):
    machines, tasks = read_machines(data), read_tasks(data, trace)
    if whole:
        tasks = [task._replace(share=_WHOLE) for task in tasks]
    capacity = _WHOLE * sum(machine.gpus for machine in machines)
    (folder / "config.json").write_text(json.dumps(POLICIES[policy]))
    percentages, cpu_seconds = [], []
    for seed in range(seeds):
        rng = random.Random(seed)
        arrived = arrivals(tasks, capacity, rng)
        objects = (with_extended_resource if whole else with_devices)(rng.sample(machines, len(machines)), arrived)
        answer, _, cpu, _ = timed(folder, "simulate", objects, flags=("--config", folder / "config.json"))
        percentages.append(100 * gpus_used(machines, arrived, answer["placements"]) / capacity)
        cpu_seconds.append(cpu)
    return {"used_percent": round(statistics.mean(percentages), 2), "cpu_s": round(max(cpu_seconds), 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="PATH")
    parser.add_argument("--traces", nargs="+", default=TRACES)
    parser.add_argument("--policies", nargs="+", default=list(POLICIES), choices=POLICIES)
    parser.add_argument("--seeds", type=int, default=3, help="how many runs to take the mean of")
    parser.add_argument("--whole", action="store_true", help="round shares up, and offer GPUs as an extended resource")
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    for path in (args.data / NODE_LIST, *(_task_list(args.data, trace) for trace in args.traces)):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    with tempfile.TemporaryDirectory() as folder:
        for trace in args.traces:
            for policy in args.policies:
                figures = measure(args.data, trace, policy, args.whole, args.seeds, Path(folder))
                print(json.dumps({"benchmark": "gpu_trace", "trace": trace, "policy": policy, **figures}), flush=True)


if __name__ == "__main__":
    main()
