"""berth's operations on Redis. Each script under lua/ says what it guarantees."""

from __future__ import annotations

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth.model.errors import BadInput
from berth.model.kinds import KINDS, decode
from berth.model.objects import Object
from berth.model.reservation import Reservation
from berth.store.changes import Assumed, Change, Entry, Put, Refused, Released, decode_change, encode, key_of, put
from berth.store.link import RUN_ID, Link, Rejected, StoreDown
from berth.store.writes import Write, in_chunks
from berth.telemetry.trouble import Trouble

_TURN_POLL_SECONDS = 0.002
_ENTRIES_AT_ONCE = 64  # one may hold 500 pods, and Redis keeps a reply in memory until it is read
_FULL_SECONDS = 15.0  # after a refused write, Redis counts as full for this long, or until one succeeds
# A full Redis refuses these. The others free memory or need next to none, and are how berth gets out of that state.
_SCRIPTS_THAT_GROW = ("commit", "write", "swap_note")

Sleep = Callable[[float], Awaitable[None]]


class EpochOver(StoreDown):
    """What the caller knows is out of date: Redis is not what it was, or another replica has the caller's role."""


class StoreFull(StoreDown):
    """Redis is at its `maxmemory`, even without the log. The script wrote nothing."""


class Status(NamedTuple):
    epoch: str
    open: bool
    position: int


class Actor(NamedTuple):
    """Who writes. With a role, the write is refused unless the holder leads it."""

    holder: str
    role: str = ""


class Proposal(NamedTuple):
    """What one commit does, in this order."""

    ends: Sequence[str] = ()
    reservations: Sequence[Reservation] = ()
    assumptions: Sequence[Assumed] = ()
    refusals: Sequence[Refused] = ()


class CommitResult(NamedTuple):
    committed: bool
    entries: list[Entry]


def read_scripts() -> dict[str, str]:
    """A first line of `#!lua` also makes a replica refuse the script, even if it would only read."""
    sources = {file.name.removesuffix(".lua"): file.read_text() for file in (files("berth.store") / "lua").iterdir()}
    common, sources["delete"] = sources.pop("common"), sources["write"]
    return {
        name: f"#!lua{'' if name in _SCRIPTS_THAT_GROW else ' flags=allow-oom'}\n{common}{source}"
        for name, source in sources.items()
    }


class Store:
    def __init__(
        self, link: Link, cluster: str, scripts: Mapping[str, str] | None = None, sleep: Sleep = asyncio.sleep
    ) -> None:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?", cluster):
            raise BadInput(f'"{cluster}" must be at most 50 lowercase letters, digits and dashes', "--cluster-name")
        self.link, self.sleep, self._cluster = link, sleep, cluster
        self._prefix = f"berth:{{{cluster}}}:"
        self._scripts = scripts or read_scripts()
        self._digests = {name: hashlib.sha1(text.encode()).hexdigest() for name, text in self._scripts.items()}
        self._run_id: object = ""  # RUN_ID, once a script has been refused INFO
        # At the start, a wrong login or setting ends the process. Once Redis has worked, it is trouble that may pass.
        self._has_been_let_in = self._has_written = False
        self._unavailable, self._full = Trouble(stops_scheduling=True), Trouble(stops_scheduling=True)

    def twin(self) -> Store:
        """The same store, for another event loop."""
        twin = Store(self.link.twin(), self._cluster, self._scripts)
        twin._has_been_let_in = self._has_been_let_in
        return twin

    async def aclose(self) -> None:
        self._unavailable.clear()
        self._full.clear()
        await self.link.close()

    async def status(self) -> Status:
        epoch, is_open, position = await self._run("status")
        return Status(epoch.decode(), bool(is_open), position)

    async def claim(self, mode: str) -> None:
        if (owner := (await self._run("claim", mode)).decode()) != mode:
            raise BadInput(
                f"it holds the state of a {owner} berth, and this is a {mode} one: use another --cluster-name", "Redis"
            )

    async def lead(self, actor: Actor, seconds: float) -> bool:
        return bool(await self._run("lead", actor.role, actor.holder, int(seconds * 1000)))

    async def attend(self, actor: Actor, seconds: float) -> list[str]:
        return sorted(
            member.decode() for member in await self._run("attend", actor.role, actor.holder, int(seconds * 1000))
        )

    async def begin_epoch(self, actor: Actor, epoch: str, *, keep_objects: bool) -> None:
        memory = await self._call("INFO", "memory")
        if memory.get("maxmemory") and memory.get("maxmemory_policy", "noeviction") != "noeviction":
            error = BadInput("it may evict keys: set maxmemory-policy to noeviction", "Redis")
            raise self._told(StoreDown(str(error))) if self._has_written else error
        record = [*(f"objects:{kind}" for kind in KINDS), "pending", "refusals", "decisions", "notes"]
        await self._run("begin_epoch", actor.holder, epoch, *(() if keep_objects else record))

    async def set_open(self, actor: Actor, epoch: str, is_open: bool) -> bool:
        return bool(await self._run("set_open", actor.holder, epoch, int(is_open)))

    async def write(self, actor: Actor, epoch: str, writes: Iterable[Write]) -> None:
        writes = list(writes)
        script = "delete" if all(write[0] == "gone" for write in writes) else "write"
        arguments = in_chunks(writes)
        while not await self._run(script, epoch, actor.role, actor.holder, *arguments):
            await self.sleep(_TURN_POLL_SECONDS)

    async def commit(
        self, actor: Actor, epoch: str, seen: int, proposal: Proposal, turn_seconds: float = 0
    ) -> CommitResult:
        """After a conflict, the actor has the log to itself for `turn_seconds`, or until it commits."""
        steps = in_chunks(
            [("end", "", name, b"", "", 0) for name in proposal.ends]
            + [("reserve", "", held.name, put(held), "", 0) for held in proposal.reservations]
            + [("assume", "", assumed.uid, encode(assumed), assumed.ticket, 0) for assumed in proposal.assumptions]
            + [("refuse", "", refusal.uid, encode(refusal), "", 0) for refusal in proposal.refusals]
        )
        while True:
            outcome, found = await self._run(
                "commit", epoch, actor.role, actor.holder, seen, int(turn_seconds * 1000), *steps
            )
            if outcome != b"busy":
                return CommitResult(outcome == b"committed", [_entry(id_, *fields[1::2]) for id_, fields in found])
            await self.sleep(_TURN_POLL_SECONDS)

    async def rearm(self, epoch: str, assumption: Assumed, version: str) -> Assumed | None:
        """The assumption with a newer version of its pod, or None if someone else has moved it on."""
        newer = replace(assumption, version=version)
        done = await self._run("settle", epoch, assumption.uid, assumption.ticket, newer.ticket, encode(newer), "")
        return newer if done else None

    async def release(self, epoch: str, assumption: Assumed, refusal: Refused) -> bool:
        changes = encode(Released(assumption.uid)), encode(refusal)
        return bool(await self._run("settle", epoch, assumption.uid, assumption.ticket, "", *changes))

    async def entries_after(self, position: int, wait_seconds: float = 0) -> list[Entry]:
        wait = ("BLOCK", int(wait_seconds * 1000)) if wait_seconds else ()
        found = await self._call(
            "XREAD", "COUNT", _ENTRIES_AT_ONCE, *wait, "STREAMS", f"{self._prefix}log", f"{position}-0"
        )
        return [_entry(id_, *fields.values()) for id_, fields in found[0][1]] if found else []

    async def scan(self, table: str) -> AsyncIterator[list[Change]]:
        """A table's rows, a few at a time, so that Redis is never held up. They may change meanwhile."""
        cursor = 0
        while True:
            cursor, rows = await self._call("HSCAN", self._prefix + table, cursor, "COUNT", 2000)
            yield list(map(decode_change, rows.values()))
            if not cursor:
                return

    async def scan_objects(self, kind: str) -> AsyncIterator[dict[str, Object]]:
        """Like `scan`, but decoded, and by key."""
        async for rows in self.scan(f"objects:{kind}"):
            objects = (decode(kind, row.body) for row in rows if isinstance(row, Put))
            yield {key_of(obj): obj for obj in objects}

    async def decision(self, uid: str) -> Assumed | None:
        found = await self._call("HGET", f"{self._prefix}decisions", uid)
        return change if found and isinstance(change := decode_change(found), Assumed) else None

    async def note(self, name: str) -> bytes:
        """Notes are small documents that one service leaves for others, outside the log."""
        return await self._call("HGET", f"{self._prefix}notes", name) or b""

    async def set_note(self, name: str, text: bytes) -> None:
        await self._call("HSET", f"{self._prefix}notes", name, text)

    async def swap_note(self, actor: Actor, name: str, expected: bytes, text: bytes) -> bool:
        return bool(await self._run("swap_note", actor.role, actor.holder, name, expected, text))

    async def _call(self, *command: object) -> Any:
        try:
            return await self._send(*command)
        except (Rejected, StoreDown) as error:
            raise self._told(error) from None

    async def _send(self, *command: object) -> Any:
        try:
            return await self.link.call(*command)
        except BadInput as error:
            if self._has_been_let_in:
                raise StoreDown(str(error)) from None
            raise

    async def _run(self, script: str, *arguments: object) -> Any:
        """Each refusal that is met here comes before the script's first write, so it is safe to try again."""
        command = "EVALSHA", self._digests[script]
        while True:
            try:
                reply = await self._send(*command, 1, f"{self._prefix}meta", *arguments, self._run_id)
            except (Rejected, StoreDown) as error:
                word = str(error).partition(" ")[0]
                if word == "NOSCRIPT":
                    command = "EVAL", self._scripts[script]
                elif word == "NOINFO":
                    self._run_id = RUN_ID
                elif not (word == "OOM" and script in _SCRIPTS_THAT_GROW and await self._run("shrink")):
                    raise self._told(error) from None
            else:
                self._has_been_let_in = True
                self._unavailable.clear()
                if script in _SCRIPTS_THAT_GROW:
                    self._has_written = True
                    self._full.clear()
                return reply

    def _told(self, error: Rejected | StoreDown) -> Exception:
        """What the failure means to the caller. If it is Redis's own, the operator hears of it too."""
        meaning = _meaning(error) if isinstance(error, Rejected) else error
        if isinstance(meaning, StoreFull):
            self._full.report("store_full", str(meaning), _FULL_SECONDS)
        elif type(meaning) is StoreDown:
            self._unavailable.report("store_unavailable", str(meaning))
        return meaning


def _entry(id_: bytes, epoch: bytes, wake: bytes, changes: bytes) -> Entry:
    return Entry(int(id_[:-2]), epoch.decode(), int(wake), changes)


def _meaning(error: Rejected) -> Exception:
    word, _, rest = str(error).partition(" script:")[0].partition(" ")
    if word == "NEWER":
        return BadInput(
            f"it holds layout {rest}, which a newer berth wrote: upgrade, or use another --cluster-name", "Redis"
        )
    if word == "OOM":
        return StoreFull("Redis is full: raise its maxmemory")
    return EpochOver(rest) if word == "OVER" else StoreDown(f"Redis: {error}")
