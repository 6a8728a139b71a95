"""The real Redis, on simulated time and behind the simulated network."""

import asyncio
import hashlib
from pathlib import Path

import hiredis
import redis

from berth.store.link import StoreDown, translated
from tests.simulation.network import resolve

CLUSTER = "simulation"
_PREFIX = f"berth:{{{CLUSTER}}}:"
_CLOCK = Path(__file__).with_name("clock.lua").read_text()


class RedisServer:
    def __init__(self, client, loop):
        self._client, self._loop = client, loop
        self.on_new_head = None  # called whenever the log grows, or the store opens or closes
        self._connection = client.connection_pool.get_connection()
        self._run_id = 1
        self._scripts = {}  # by the digest of berth's script: that of the same with the clock before it
        self._backup = {}
        self._blocked = []  # a future for each reader that waits for the log to grow
        self._head = None
        self._keys = None
        self._ask("FLUSHDB")

    def close(self):
        self._client.connection_pool.release(self._connection)

    def execute(self, *command):
        """The reply, or the error that a link would raise."""
        try:
            if command[0] in ("EVAL", "EVALSHA"):
                return self._run_script(*command)
            if command[0] == "HSCAN":
                return self._scan(*command[1:])
            if command[0] != "XREAD":
                self._keys = None
            return self._ask(*command)
        except redis.RedisError as error:
            return translated(error)

    def _scan(self, key, *arguments):
        """Sorted, since Redis's own order differs from one start to the next."""
        if self._keys is None:  # a replica scans the table of every kind, and most are empty
            self._keys = set(self._ask("KEYS", "*"))
        cursor, rows = self._ask("HSCAN", key, *arguments) if key.encode() in self._keys else (0, {})
        return cursor, dict(sorted(rows.items()))

    def _run_script(self, verb, script, *arguments):
        digest = self._load(script) if verb == "EVAL" else script
        if digest not in self._scripts:
            raise redis.exceptions.NoScriptError
        now = int(self._loop.time() * 1000)
        self._send(
            ("EVALSHA", self._scripts[digest], *arguments, now, self._run_id),
            ("HMGET", f"{_PREFIX}meta", "epoch", "open", "instance", "position"),
        )
        try:
            return self._client.parse_response(self._connection, "EVALSHA")
        finally:
            self._keys = None
            self._note_head(*self._connection.read_response())

    def _load(self, script):
        first_line, _, rest = script.partition("\n")
        timed = f"{first_line}\n{_CLOCK}{rest}" if first_line.startswith("#!") else _CLOCK + script
        digest = hashlib.sha1(script.encode()).hexdigest()
        self._scripts[digest] = self._client.script_load(timed)
        return digest

    def _note_head(self, epoch, is_open, instance, position):
        trusted = is_open == b"1" and instance == str(self._run_id).encode()
        head = (epoch.decode(), int(position)) if trusted else None
        if head != self._head:
            self._head = head
            self._wake_readers()
            self.on_new_head(head)

    def _send(self, *commands):
        self._connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))], check_health=False)

    def _ask(self, *command):
        self._send(command)
        return self._client.parse_response(self._connection, command[0])

    def has_nothing_after(self, position):
        return self._head is not None and self._head[1] <= position

    async def log_grows(self, seconds):
        self._blocked.append(grown := self._loop.create_future())
        self._loop.call_later(seconds, resolve, grown)
        await grown

    def _wake_readers(self):
        blocked, self._blocked = self._blocked, []
        for reader in blocked:
            resolve(reader)

    def end_turn(self):
        self._ask("DEL", f"{_PREFIX}turn")

    def back_up(self):
        keys = self._ask("KEYS", "*")
        self._backup = {key: (max(0, self._ask("PEXPIRETIME", key)), self._client.dump(key)) for key in keys}

    def lose(self):
        """It comes back as another instance, empty or with the last backup."""
        self._ask("FLUSHDB")
        for key, (expires, value) in self._backup.items():
            self._ask("RESTORE", key, expires, value, "ABSTTL")
        self._run_id += 1
        self._keys = None
        self._note_head(None, None, None, None)


class Link:
    """A service's link to Redis. It can be slow, and lose a request or its reply."""

    def __init__(self, server, network):
        self._server, self._network = server, network

    async def call(self, *command):
        if self._network.chance(0.005):
            await asyncio.sleep(self._network.delay())
            raise StoreDown("the request was lost")
        if command[0] == "XREAD":
            reply = await self._read_log(*command)
        elif command[0] == "HSCAN" and not self._network.chance(0.2):
            reply = self._server.execute(*command)  # or else a replica would take seconds to load
        else:
            reply = await self._network.request(lambda: self._server.execute(*command))
        if self._network.chance(0.005):
            raise StoreDown("the reply was lost")
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def _read_log(self, *command):
        """Redis must never block, so the waiting is done here."""
        position = int(command[-1].partition("-")[0])
        if "BLOCK" in command:
            at = command.index("BLOCK")
            seconds, command = command[at + 1] / 1000, command[:at] + command[at + 2 :]
            if self._server.has_nothing_after(position):
                await self._server.log_grows(seconds)
        return await self._network.request(
            lambda: [] if self._server.has_nothing_after(position) else self._server.execute(*command)
        )

    async def close(self):
        pass


class DirectLink:
    """For the checks: at once, and without faults."""

    def __init__(self, server):
        self._server = server

    async def call(self, *command):
        if isinstance(reply := self._server.execute(*command), Exception):
            raise reply
        return reply


def at_once(coroutine):
    """The result of a coroutine that uses only a DirectLink, and so never waits."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("it waited")
