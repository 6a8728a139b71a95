"""Answers a question in a fork of the worker, which has the cluster in an engine already.

The fork is a snapshot that costs nothing until someone asks. What the worker pays for it is the fork itself, and then
one fault for each page that it writes. So a worker that is busy rests between forks.
"""

from __future__ import annotations

import asyncio
import importlib
import time
from functools import partial

from berth.manifests.extras import EXTRAS
from berth.manifests.reader import Reader
from berth.model.errors import BadInput, Unavailable
from berth.model.limits import WHAT_IF_SECONDS
from berth.model.wire.decoding import decode_strictly
from berth.questions.answer_call import Served, outcome_of, request_of
from berth.questions.calls import Job, failure, in_a_new_process
from berth.questions.forking import Fork, can_fork
from berth.questions.peers import FromPeers, from_peers
from berth.questions.warm import WarmCluster
from berth.store.engine_view import EngineView

_CATCH_UP_SECONDS = 2.0
_BUSY_CHANGES_PER_SECOND = 1000
_REST_PER_FORK = 100  # times as long as it took. With the faults that follow, it costs about five times as much.
_TIDY_SECONDS = 1.0
_ANSWERERS = "explain", "gangs", "moving", "node", "queues", "status", "why"


def _prepare_for_all_forks() -> None:
    """What each would otherwise do anew."""
    for module in _ANSWERERS:
        importlib.import_module(f"berth.questions.{module}")
    for kind in ("Deployment", "StatefulSet", "Job"):
        decode_strictly(b"{}", EXTRAS[kind].schema)


def rest_seconds(fork_seconds: float, since: float, pod_changes: int) -> float:
    """Before the next fork. The last one was so long ago, and so many pods have changed since."""
    is_busy = pod_changes > _BUSY_CHANGES_PER_SECOND * since
    return max(0.0, _REST_PER_FORK * fork_seconds - since) if is_busy else 0.0


class Answering:
    def __init__(self, view: EngineView) -> None:
        self._view = view
        view.observer = self._cluster = WarmCluster()
        self._turn = asyncio.Lock()
        self._forked_at, self._fork_seconds, self._changes_at_fork = 0.0, 0.0, 0

    async def run(self) -> None:
        """Keeps the engine's put-off work small, so that neither a question nor the next placement meets all of it."""
        _prepare_for_all_forks()
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            async with self._view.follower.lock:
                self._view.engine.cluster.catch_up()

    async def answer(self, job: Job) -> bytes | None:
        """In a new process if the question needs another cluster than the worker's, or that is not current."""
        if can_fork() and job.question.can_be_warm and job.is_served and not job.brings_objects:
            try:
                told, is_current = await asyncio.gather(from_peers(job, request_of(job)), self._catch_up())
            except (BadInput, Unavailable) as error:
                return failure(error)
            if is_current and (fork := await self._fork(job, told)):
                return await fork.output()
        return await in_a_new_process(job)

    async def _catch_up(self) -> bool:
        """With all that was logged before the call."""
        follower = self._view.follower
        status = await follower.store.status()
        if not (status.open and follower.current and follower.replica.epoch == status.epoch):
            return False
        try:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await follower.until(lambda: follower.replica.position >= status.position)
        except TimeoutError:
            return False
        return True

    async def _fork(self, job: Job, told: FromPeers) -> Fork | None:
        async with self._turn:
            since, changes = time.monotonic() - self._forked_at, self._cluster.pod_changes - self._changes_at_fork
            await asyncio.sleep(rest_seconds(self._fork_seconds, since, changes))
            async with self._view.follower.lock:  # so no plan is on trial
                if not self._view.follower.current:
                    return None
                self._view.engine.cluster.catch_up()
                started = time.thread_time()
                try:
                    return Fork(partial(self.outcome, job, told, time.time()), WHAT_IF_SECONDS)
                except OSError:
                    return None
                finally:
                    self._forked_at, self._fork_seconds = time.monotonic(), time.thread_time() - started
                    self._changes_at_fork = self._cluster.pod_changes

    def outcome(self, job: Job, told: FromPeers, taken_at: float) -> bytes:
        """Only in a fork."""

        def read(reader: Reader) -> Served:
            loaded = self._cluster.hand_over(self._view.engine, reader, told.workloads_in)
            return Served(self._view.replica.position, taken_at, told, loaded)

        return outcome_of(job, read)
