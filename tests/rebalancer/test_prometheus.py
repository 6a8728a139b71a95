"""Node metrics from a real Prometheus, whose samples are a minute apart, as they are by default."""

import asyncio
import time

import aiohttp
import pytest

from berth.model.errors import Unavailable
from berth.model.telemetry import CPU_IN_USE, MEMORY_IN_USE
from berth.rebalancer.prometheus import Prometheus
from tests.support.platform import written
from tests.support.programs import Process, eventually, free_port, program
from tests.support.web import serving

NODES = "kubelet", "cadvisor", "by-name", "by-address", "by-uname", "silent"
EXPORTERS = "by-name", "10.0.0.1:9100", "[fd00::2]:9100"

# Each series with its value, and how much that rises in a second.
SERIES = {
    'node_cpu_usage_seconds_total{node="kubelet"}': (1000, 1),
    'node_memory_working_set_bytes{node="kubelet"}': (100, 0),
    **{f'container_cpu_usage_seconds_total{{id="/",node="{node}"}}': (1000, 2) for node in NODES[:2]},
    **{f'container_memory_working_set_bytes{{id="/",node="{node}"}}': (200, 0) for node in NODES[:2]},
    'container_cpu_usage_seconds_total{id="/kubepods",node="by-name"}': (1000, 9),
    **{
        f'node_cpu_seconds_total{{instance="{instance}",cpu="{cpu}",mode="{mode}"}}': (1000, share)
        for instance in EXPORTERS
        for cpu in range(8)
        for mode, share in (("idle", 0.5), ("user", 0.25), ("system", 0.125), ("iowait", 0.125))
    },
    **{f'node_memory_MemTotal_bytes{{instance="{instance}"}}': (1000, 0) for instance in EXPORTERS},
    **{f'node_memory_MemAvailable_bytes{{instance="{instance}"}}': (700, 0) for instance in EXPORTERS},
    'kube_node_info{node="by-address",internal_ip="10.0.0.1",instance="10.9.9.9:8080"}': (1, 0),
    'node_uname_info{nodename="by-uname",instance="[fd00::2]:9100"}': (1, 0),
    'heat{node="0",instance="by-name"}': (60, 0),
    'heat{node="1",instance="by-name"}': (50, 0),
    'heat{instance="10.0.0.1:9100"}': (40, 0),
    'heat{instance="10.9.9.9:8080"}': (30, 0),
}
STALE = {'heat{node="silent"}': (90, 0), 'container_cpu_usage_seconds_total{id="/",node="silent"}': (1000, 1)}


def read(url, metric):
    async def main():
        async with aiohttp.ClientSession() as session:
            return await Prometheus(url, session, lambda: NODES).read(metric)

    return asyncio.run(main())


def test_samples_count_for_two_minutes_whichever_exporter_they_are_from(tmp_path):
    scrapes = []

    def page(*_):
        """Each scrape is dated a minute after the one before, until the last is 65 s old."""
        scrapes.append(time.time())
        step = min(len(scrapes), 5) - 1
        when = int((scrapes[0] - 305 + 60 * step) * 1000)
        series = SERIES | (STALE if step < 4 else {})
        lines = [f"{name} {value + rise * 60 * step} {when}" for name, (value, rise) in series.items()]
        return "\n".join(
            [*lines, f'heat{{node="kubelet"}} +Inf {when}', f'scrapes{{node="kubelet"}} {len(scrapes)}', ""]
        )

    address = f"127.0.0.1:{free_port()}"
    with serving(page) as exporter:
        scrape = {"job_name": "nodes", "scrape_interval": "200ms", "honor_labels": True}
        scrape["static_configs"] = [{"targets": [exporter.removeprefix("http://")]}]
        flags = [f"--config.file={written(tmp_path / 'config', {'scrape_configs': [scrape]})}"]
        flags += [f"--storage.tsdb.path={tmp_path / 'tsdb'}", f"--web.listen-address={address}"]
        with Process([program("prometheus"), *flags], tmp_path / "prometheus.log"):
            url = f"http://{address}"
            eventually(lambda: read(url, "scrapes").get("kubelet", 0) > 5, 45, Unavailable)
            assert read(url, "heat") == {"by-name": 60, "by-address": 40}
            of_exporters = dict.fromkeys(NODES[2:5], 300)
            assert read(url, MEMORY_IN_USE) == {"kubelet": 100, "cadvisor": 200} | of_exporters
            cores = {"kubelet": 1, "cadvisor": 2} | dict.fromkeys(NODES[2:5], 3)
            assert read(url, CPU_IN_USE) == pytest.approx(cores)
            assert read(url, "absent") == {}


@pytest.mark.parametrize("reply", [503, "<html>", {"data": {"result": [{"metric": {}, "value": [1, "hot"]}]}}])
def test_a_reply_that_is_no_answer_is_an_outage(reply):
    with serving(lambda *_: reply) as url, pytest.raises(Unavailable, match="Prometheus"):
        read(url, "heat")
