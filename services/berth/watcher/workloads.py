"""The workloads, autoscalers, quotas and admission rules, for the questions that need them.

Scheduling needs none of them, so they are neither watched nor in the log. On Kubernetes they are listed for each
question. Standalone, those that were applied are kept in two notes, without their secrets.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import pickle
import sys
import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

import msgspec

from berth.cluster.client import ApiClient
from berth.manifests.extras import EXTRAS
from berth.manifests.snapshot import write_snapshot
from berth.model.errors import Unavailable
from berth.model.objects import group_of
from berth.store.store import Store
from berth.watcher.list_workloads import ITEMS_IN_A_PART, TooMany, documents_of_cluster

_LISTINGS_AT_ONCE = 2
_MOST_DECODED_HERE = 100  # of each kind
_NICENESS = 10  # any lower a priority, and a busy machine would make it give up on kinds that are fine
_ADMISSION_KINDS = ("PriorityClass", "RuntimeClass", "LimitRange")
# Apart, since every apply reads the first again, and would make the pods of any workload in it.
_ADMISSION_NOTE, _WORKLOADS_NOTE = "admission", "workloads"

_Notes = dict[str, dict[tuple[str, str], bytes]]  # by note, and by `_reference`


class ListedWorkloads:
    """A listing is a process of its own, at low priority, so that decoding it cannot delay a bind.

    But a small namespace is listed here, in less time than a process takes to start.
    """

    def __init__(self, api: ApiClient) -> None:
        self._api, self._turns = api, asyncio.Semaphore(_LISTINGS_AT_ONCE)

    async def documents(self, namespace: str = "") -> AsyncIterator[bytes]:
        async with self._turns:
            documents = await self._list_here(namespace) or await self._list_in_a_process(namespace)
        for document in documents:
            yield document

    async def _list_here(self, namespace: str) -> list[bytes] | None:
        try:
            if namespace:
                return await documents_of_cluster(self._api, namespace=namespace, most=_MOST_DECODED_HERE)
        except* TooMany:
            pass
        return None

    async def _list_in_a_process(self, namespace: str) -> list[bytes]:
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "berth.watcher.list_workloads", stdin=pipe, stdout=pipe
        )
        try:
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, child.pid, _NICENESS)
            output, _ = await child.communicate(pickle.dumps((self._api.credentials, namespace)))
        finally:
            if child.returncode is None:
                child.kill()
        if child.returncode:
            raise Unavailable("listing them failed; see the watcher's log")
        return output.splitlines()


class _Metadata(msgspec.Struct):
    name: str
    namespace: str = ""


class _Head(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    metadata: _Metadata


class AppliedWorkloads:
    """Any replica may ask for `documents`. The rest is for the leader, after `load`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.leads = False  # and so has the notes in memory
        self._notes: _Notes = {_ADMISSION_NOTE: {}, _WORKLOADS_NOTE: {}}
        self._unsaved: set[str] = set()
        self._saving = asyncio.Lock()

    async def documents(self, namespace: str = "") -> AsyncIterator[bytes]:
        notes = self._notes if self.leads else await self._read()
        items = [
            msgspec.Raw(item)
            for note in notes.values()
            for (_, key), item in note.items()
            if not namespace or key.startswith(f"{namespace}/") or "/" not in key
        ]
        for start in range(0, len(items), ITEMS_IN_A_PART):
            yield write_snapshot([], time.time(), items[start : start + ITEMS_IN_A_PART])

    async def load(self) -> None:
        self._notes, self.leads = await self._read(), True

    async def _read(self) -> _Notes:
        return {note: {_reference(item): item for item in map(bytes, await self._stored(note))} for note in self._notes}

    @property
    def admission(self) -> bytes:
        return self._text(_ADMISSION_NOTE)

    def put(self, extras: Iterable[Any]) -> None:
        for item in map(msgspec.json.encode, extras):
            reference = _reference(item)
            note = _note_for(reference[0])
            if self._notes[note].get(reference) != item:
                self._notes[note][reference] = item
                self._unsaved.add(note)

    def remove(self, kind: str, key: str) -> bool:
        if self._notes[_note_for(kind)].pop((kind, key), None) is None:
            return False
        self._unsaved.add(_note_for(kind))
        return True

    async def save(self) -> None:
        async with self._saving:  # or an earlier text could land after a later one
            while self._unsaved:
                note = self._unsaved.pop()
                try:
                    await self._store.set_note(note, self._text(note))
                except BaseException:
                    self._unsaved.add(note)
                    raise

    def _text(self, note: str) -> bytes:
        return b"[%b]" % b",".join(self._notes[note].values())

    async def _stored(self, note: str) -> list[msgspec.Raw]:
        return msgspec.json.decode(await self._store.note(note) or b"[]", type=list[msgspec.Raw])


def _note_for(kind: str) -> str:
    return _ADMISSION_NOTE if kind in _ADMISSION_KINDS else _WORKLOADS_NOTE


def _reference(item: bytes) -> tuple[str, str]:
    """The kind, as EXTRAS names it, and the key."""
    head = msgspec.json.decode(item, type=_Head)
    with_group = f"{head.kind}.{group_of(head.api_version)}"
    kind, metadata = with_group if with_group in EXTRAS else head.kind, head.metadata
    if kind in EXTRAS and not EXTRAS[kind].namespaced:
        return kind, metadata.name
    return kind, f"{metadata.namespace or 'default'}/{metadata.name}"
