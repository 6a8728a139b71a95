"""The text of /metrics: this process's metrics, and under `berth up` those of its siblings too."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from prometheus_client import Metric, disable_created_metrics, generate_latest
from prometheus_client.parser import text_string_to_metric_families

disable_created_metrics()  # type: ignore[no-untyped-call]

_SCRAPE_SECONDS = 3


async def exposition(process: str, siblings: Mapping[str, Path]) -> bytes:
    if not siblings:
        return generate_latest()
    pages = await asyncio.gather(*map(_scrape, siblings.values()))
    return generate_latest(Merged({process: generate_latest(), **dict(zip(siblings, pages, strict=True))}))


class Merged:
    """Several processes' pages as one, told apart by the label `process`."""

    def __init__(self, pages: Mapping[str, bytes]) -> None:
        self._pages = pages

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for process, page in self._pages.items():
            for family in text_string_to_metric_families(page.decode()):
                samples = [sample._replace(labels={**sample.labels, "process": process}) for sample in family.samples]
                family.samples = []
                families.setdefault(family.name, family).samples += samples
        return families.values()


async def _scrape(socket: Path) -> bytes:
    return (await sibling_page(socket, "/metrics"))[1]


async def sibling_page(socket: Path, path: str) -> tuple[bool, bytes]:
    """Whether the sibling said OK, and its page. One that does not answer has none."""
    with contextlib.suppress(OSError):
        async with asyncio.timeout(_SCRAPE_SECONDS):
            reader, writer = await asyncio.open_unix_connection(socket)
            with contextlib.closing(writer):
                writer.write(f"GET {path} HTTP/1.1\r\n\r\n".encode())
                head, _, body = (await reader.read()).partition(b"\r\n\r\n")
                return head.startswith(b"HTTP/1.1 200"), body
    return False, b""
