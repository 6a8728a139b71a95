"""The platform without Kubernetes: pods go in over gRPC, through Redis and every service, and bindings come out."""

import json
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import grpc

from benchmarks.workloads import nodes, pods
from tests.support.objects import replicas_json
from tests.support.platform import BERTH, Platform
from tests.support.programs import eventually

_CALL = 1000  # pods in one Apply


def _cpu_seconds(platform):
    return {name: sum(child.cpu_times()[:2]) for name, child in platform.children().items()}


def bind_rate(folder, count, workers=1, hopeless=0, env=None, backlog=None, objects=(), berth=BERTH):
    """From the first Apply to the last binding."""
    backlog = backlog or pods("basic", count)
    calls = [json.dumps(list(islice(backlog, _CALL))) for _ in range(count // _CALL)]
    with Platform(folder, "--workers", workers, env=env, berth=berth) as platform:
        client = platform.client
        client.apply([*nodes(5000), *objects])
        client.apply(replicas_json(hopeless, "hopeless", cpu=1000))
        eventually(lambda: client.waiting(limit=1).counts["unschedulable"] == hopeless, 120)
        time.sleep(2)
        before = _cpu_seconds(platform)
        bindings, started = client.bindings(timeout=600), time.monotonic()
        threading.Thread(target=lambda: [client.apply(call) for call in calls]).start()
        assert sum(1 for _ in islice(bindings, count)) == count
        seconds = time.monotonic() - started
        cpu = {name: used - before[name] for name, used in _cpu_seconds(platform).items()}
        return {
            "binds_per_s": round(count / seconds),
            "cpu_s": round(sum(cpu.values()), 1),
            "cpu_us_per_pod": {name: round(1e6 * used / count) for name, used in cpu.items()},
            "conflicts": platform.metric("berth_commit_conflicts_total"),
            "commits": platform.metric("berth_commits_total"),
            "replanned_percent": round(100 * platform.metric("berth_replanned_placements_total") / count, 2),
        }


def throughput(folder):
    """With another berth's command in BERTH_BASELINE, the two take three turns, and the ratios are of medians."""
    for workers in (1, 2, 4):
        yield {"workers": workers, **bind_rate(folder, 100_000, workers)}
    if baseline := os.environ.get("BERTH_BASELINE"):
        runs = {"baseline": [], "this": []}
        for name, berth in [("baseline", [baseline]), ("this", BERTH)] * 3:
            runs[name].append(bind_rate(folder, 100_000, berth=berth))
            yield {"berth": name, **runs[name][-1]}
        yield {
            f"{figure}_ratio": round(_median(runs["this"], figure) / _median(runs["baseline"], figure), 2)
            for figure in ("binds_per_s", "cpu_s")
        }


def _median(runs, figure):
    return statistics.median(run[figure] for run in runs)


def overheads(folder):
    """The median of three runs of each, in turns, since a shared machine drifts."""
    sink = grpc.server(ThreadPoolExecutor(1))
    export = {"Export": grpc.unary_unary_rpc_method_handler(lambda *_: b"")}
    sink.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", export)]
    )
    tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{sink.add_insecure_port('127.0.0.1:0')}"}
    tracing |= {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}
    sink.start()
    cases = {"plain": {}, "10,000 hopeless pods": {"hopeless": 10_000}, "tracing 1%": {"env": tracing}}
    runs = [[bind_rate(folder, 30_000, **each)["binds_per_s"] for each in cases.values()] for _ in range(3)]
    rates = [statistics.median(each) for each in zip(*runs, strict=True)]
    for name, rate, run in zip(cases, rates, zip(*runs, strict=True), strict=True):
        yield {"case": name, "binds_per_s": rate, "slower_percent": round(100 * (1 - rate / rates[0]), 1), "runs": run}
    sink.stop(0)
