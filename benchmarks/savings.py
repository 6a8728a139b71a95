"""`berth savings` on clusters that have drifted, with 225 instance types in three zones. Each is timed whole."""

from random import Random

from benchmarks.commands import timed
from tests.support.savings import drifted, families


def savings(folder):
    catalogue = families(15)
    for seed, apps in enumerate([400, 400, 400, 4000]):
        objects = drifted(Random(seed), catalogue, apps)
        answer, _, cpu, memory = timed(folder, "savings", [*catalogue.objects("10%"), *objects])
        prices, steps = answer["pricePerHour"], answer["steps"]
        yield {
            "nodes": sum(written["kind"] == "Node" for written in objects),
            "pods": sum(written["kind"] == "Pod" for written in objects),
            **{name: round(prices[name] / prices["lowerBound"], 3) for name in ("now", "consolidated", "planned")},
            "steps": len(steps),
            "moves": sum(len(step["moves"]) for step in steps),
            "cpu_seconds": round(cpu, 1),
            "memory_mib": round(memory),
        }
