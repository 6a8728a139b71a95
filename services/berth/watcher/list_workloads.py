"""Lists a cluster's workloads for a question. `berth.watcher.workloads` runs it as a process of its own.

It reads the credentials from standard input, and writes one Snapshot document on each line.
"""

from __future__ import annotations

import asyncio
import pickle
import sys
import time
from collections.abc import Iterator

from berth.cluster.client import ApiClient
from berth.cluster.credentials import Credentials
from berth.cluster.discovery import Discovery
from berth.cluster.extras import TOO_SLOW, ExtraResource, Listed, extra_resources, list_extra
from berth.cluster.replies import ApiError
from berth.cluster.server_version import read_server_version
from berth.manifests.assembly import extras_to_save
from berth.manifests.reader import Reader
from berth.manifests.snapshot import write_snapshot
from berth.watcher.workloads import ITEMS_IN_A_PART

_PATIENCE_SECONDS = 20.0


async def documents_of_cluster(api: ApiClient, patience: float = _PATIENCE_SECONDS) -> list[bytes]:
    discovery = Discovery(api)

    async def fetch(extra: ExtraResource) -> Listed | str | None:
        """A text says why the kind could not be listed."""
        try:
            return await asyncio.wait_for(list_extra(api, discovery, extra), patience)
        except ApiError as error:
            return error.reply.summary
        except TimeoutError:
            return TOO_SLOW

    extras = extra_resources()
    version, outcomes = await asyncio.gather(read_server_version(api), asyncio.gather(*map(fetch, extras)))
    documents = [write_snapshot([], time.time(), server_version=version)]
    for extra, outcome in zip(extras, outcomes, strict=True):
        if isinstance(outcome, str):
            documents.append(write_snapshot([extra.outage(outcome)], time.time()))
        elif outcome:
            documents += _without_secrets(extra, outcome)
    return documents


def _without_secrets(extra: ExtraResource, listed: Listed) -> Iterator[bytes]:
    for start in range(0, len(listed.items), ITEMS_IN_A_PART):
        reader = Reader()
        reader.add_existing(
            listed.items[start : start + ITEMS_IN_A_PART], listed.api_version, extra.kind, "the cluster"
        )
        yield write_snapshot([], time.time(), extras_to_save(reader), warnings=reader.warnings)


async def _main() -> None:
    credentials: Credentials = pickle.load(sys.stdin.buffer)
    async with ApiClient(lambda: credentials, read_only=True) as api:
        for document in await documents_of_cluster(api):
            sys.stdout.buffer.write(document + b"\n")


if __name__ == "__main__":
    asyncio.run(_main())
