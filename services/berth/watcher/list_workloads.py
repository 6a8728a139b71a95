"""Lists a cluster's workloads for a question. `berth.watcher.workloads` runs a large listing as a process of its own.

That reads the credentials and a namespace from standard input, and writes one Snapshot document on each line.
"""

from __future__ import annotations

import asyncio
import pickle
import sys
import time
from itertools import chain

from berth.cluster.client import ApiClient
from berth.cluster.credentials import Credentials
from berth.cluster.discovery import Discovery
from berth.cluster.extras import TOO_SLOW, ExtraResource, extra_resources, pages_of_extra
from berth.cluster.replies import ApiError
from berth.cluster.server_version import read_server_version
from berth.manifests.reader import Reader
from berth.manifests.saving import extras_to_save
from berth.manifests.snapshot import write_snapshot

ITEMS_IN_A_PART = 500

_PATIENCE_SECONDS = 20.0  # for one page


class TooMany(Exception):
    """Some kind has more objects than were wanted."""


async def documents_of_cluster(
    api: ApiClient, patience: float = _PATIENCE_SECONDS, namespace: str = "", most: int = sys.maxsize
) -> list[bytes]:
    """Raises a group of TooMany, before it decodes more than the `most` of a kind."""
    discovery = Discovery(api)
    async with asyncio.TaskGroup() as tasks:
        version = tasks.create_task(read_server_version(api))
        listings = [
            tasks.create_task(_documents_of(api, discovery, extra, patience, most))
            for extra in extra_resources(namespace)
        ]
    head = write_snapshot([], time.time(), server_version=version.result())
    return [head, *chain.from_iterable(listing.result() for listing in listings)]


async def _documents_of(
    api: ApiClient, discovery: Discovery, extra: ExtraResource, patience: float, most: int
) -> list[bytes]:
    """Each page is cut down as it comes, since this process shares the watcher's memory limit."""
    documents, pages = [], pages_of_extra(api, discovery, extra, min(ITEMS_IN_A_PART, most + 1))
    try:
        while page := await asyncio.wait_for(anext(pages, None), patience):
            if (most := most - len(page.items)) < 0:
                raise TooMany
            reader = Reader()
            reader.add_existing(page.items, page.api_version, extra.kind, "the cluster")
            documents.append(write_snapshot([], time.time(), extras_to_save(reader), warnings=reader.warnings))
    except ApiError as error:
        documents.append(write_snapshot([extra.outage(error.reply.summary)], time.time()))
    except TimeoutError:
        documents.append(write_snapshot([extra.outage(TOO_SLOW)], time.time()))
    return documents


async def _main() -> None:
    credentials: Credentials
    credentials, namespace = pickle.load(sys.stdin.buffer)
    async with ApiClient(lambda: credentials, read_only=True) as api:
        for document in await documents_of_cluster(api, namespace=namespace):
            sys.stdout.buffer.write(document + b"\n")


if __name__ == "__main__":
    asyncio.run(_main())
