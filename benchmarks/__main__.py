"""The figures of docs/performance.md, as JSON lines. On an idle machine: `make bench [ONLY="race scale"]`."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    asking,
    catalog,
    changes,
    clients,
    commands,
    devices,
    faults,
    gangs,
    gate,
    make_room,
    memory,
    planning,
    production,
    queues,
    race,
    savings,
    standalone,
)

BENCHMARKS = {
    "scale": commands.scale,
    "large": commands.large,
    "start": commands.start,
    "check": gate.check,
    "packing": commands.packing,
    "catalog": catalog.catalog,
    "savings": savings.savings,
    "rebalance": commands.rebalance,
    "make_room": make_room.make_room,
    "preemption": planning.preemption,
    "gang": planning.gang,
    "queues": queues.queues,
    "gang_topology": gangs.gang_topology,
    "changes": changes.changes,
    "throughput": standalone.throughput,
    "overheads": standalone.overheads,
    "memory": memory.memory,
    "churn": memory.churn,
    "large_platform": memory.large_platform,
    "asking": asking.asking,
    "poster": clients.poster,
    "link": clients.link,
    "kills": faults.kills,
    "shadow": race.shadow,
    "race": race.race,
    "distant": race.distant,
    "node_churn": race.node_churn,
    "production": production.production,
    "devices": devices.devices,
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"unknown: {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    # In memory where possible, which keeps the disk out of the figures.
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if Path("/dev/shm").is_dir() and not name.startswith("large") else None
    ) as folder:
        for figures in BENCHMARKS[name](Path(folder)):
            print(json.dumps({"benchmark": name, **figures}), flush=True)
