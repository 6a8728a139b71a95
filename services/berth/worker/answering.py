"""Answers a question in a fork of the worker, which has the cluster in an engine already.

The fork is a snapshot that costs nothing until someone asks. What it works out is lost with it, so the worker does
once what every fork would otherwise do anew.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import logging
import time
import weakref
from functools import partial

from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
from berth.manifests.extras import EXTRAS
from berth.manifests.reader import Reader
from berth.model.errors import BadInput, Unavailable
from berth.model.limits import WHAT_IF_SECONDS
from berth.model.pod import Pod
from berth.model.wire.decoding import decode_strictly
from berth.questions.answer_call import Served, outcome_of, request_of
from berth.questions.calls import Job, failure, in_a_new_process
from berth.questions.forking import Fork, can_fork
from berth.questions.peers import FromPeers, from_peers
from berth.questions.warm import WarmCluster
from berth.store.engine_view import EngineView
from berth.worker.fork_pace import ForkPace

log = logging.getLogger(__name__)

_CATCH_UP_SECONDS = 10.0  # long, since a new process takes seconds too, and loads Redis and the machine
_TIDY_SECONDS = 1.0
_ANSWERERS = "explain", "gangs", "moving", "node", "queues", "status", "why"


def _prepare_for_all_forks() -> None:
    for module in _ANSWERERS:
        importlib.import_module(f"berth.questions.{module}")
    importlib.import_module("berth.engine.placement.pending_groups")
    for kind in ("Deployment", "StatefulSet", "Job"):
        decode_strictly(b"{}", EXTRAS[kind].schema)


def _index_volumes(engine: Engine, user: Pod) -> None:
    """The plugins index all volumes when they first meet a pod that has one, and keep up from then on."""
    with engine.cluster.what_if(), contextlib.suppress(PluginFailed):
        engine.cluster.remove_pod(user.uid)
        engine.evaluate(user.replacement(), time.time())


class Answering:
    def __init__(self, view: EngineView) -> None:
        self._view = view
        view.observer = self._cluster = WarmCluster()
        self._pace = ForkPace()
        self._indexed: weakref.WeakSet[Engine] = weakref.WeakSet()  # each epoch has a new engine

    async def run(self) -> None:
        _prepare_for_all_forks()
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            async with self._view.follower.lock:
                self.tidy()

    def tidy(self) -> None:
        """Keeps the engine's put-off work small, so that neither a question nor the next placement meets all of it."""
        engine, changes, user = self._view.engine, self._cluster.pod_changes, self._cluster.user_of_volumes
        engine.cluster.catch_up()
        if user and engine not in self._indexed and not self._pace.is_busy(changes):
            self._indexed.add(engine)
            _index_volumes(engine, user)
        self._pace.tick(changes)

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
        await asyncio.sleep(self._pace.wait_seconds(time.monotonic(), self._cluster.pod_changes))
        async with self._view.follower.lock:  # so no plan is on trial
            if not self._view.follower.current:
                return None
            self._view.engine.cluster.catch_up()
            started = time.thread_time()
            try:
                return Fork(partial(self.outcome, job, told, time.time()), WHAT_IF_SECONDS)
            except OSError as error:
                log.warning("cannot fork for a question, so a new process answers it: %s", error)
                return None
            finally:
                self._pace.forked(time.monotonic(), time.thread_time() - started)

    def outcome(self, job: Job, told: FromPeers, taken_at: float) -> bytes:
        """Only in a fork."""

        def read(reader: Reader) -> Served:
            loaded = self._cluster.hand_over(self._view.engine, reader, told.workloads_in)
            return Served(self._view.replica.position, taken_at, told, loaded)

        return outcome_of(job, read)
