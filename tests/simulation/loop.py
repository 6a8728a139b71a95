"""An asyncio event loop on simulated time, on which several processes run.

Time jumps to the next callback, so waiting costs nothing, and the order of callbacks follows from the seed alone.
Each callback belongs to the process that set it up. While a process computes or is paused, its callbacks wait and
the others go on. A callback outside any process belongs to the world, which never stands still.
"""

import asyncio
import contextlib
import contextvars
import heapq
import itertools
import math
import time
from unittest import mock

# In the year 2096, so that the real Redis lets no key expire by itself.
START = 4_000_000_000.0

_PROCESS = contextvars.ContextVar("process", default=None)
current_process = _PROCESS.get


class Process:
    def __init__(self, name):
        self.name, self.role = name, name.partition("-")[0]
        self.busy_until = 0.0
        self.died_at = math.inf
        self.task = None
        self.after_each_step = None

    @property
    def alive(self):
        return self.died_at == math.inf

    def kill(self, now):
        """Its tasks unwind, but nothing that they send gets out."""
        self.died_at, self.busy_until, self.after_each_step = now, 0.0, None
        self.task.cancel()


class _Task(asyncio.Task):
    """asyncio keeps tasks in sets, whose order would otherwise follow their addresses in memory."""

    def __init__(self, coroutine, serial, **options):
        self._serial = serial
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._serial


class _Callback:
    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function, self.arguments, self.context = function, arguments, context

    def cancel(self):
        self.function = None


class Loop(asyncio.AbstractEventLoop):
    def __init__(self):
        self._now = START
        self._due = []  # a heap of (time, serial, callback)
        self._serial = itertools.count()
        self._tasks = set()
        self._failure = None

    def time(self):
        """A process that has been computing is ahead of the rest."""
        process = current_process()
        return max(self._now, process.busy_until) if process else self._now

    def compute(self, seconds):
        """The running process spends this long without yielding."""
        current_process().busy_until = self.time() + seconds

    def pause(self, process, seconds):
        process.busy_until = max(process.busy_until, self._now + seconds)

    def spawn(self, coroutine, process=None):
        """A task of the process, or else of the world. If it raises, so does `run`."""
        task = self.create_task(coroutine, context=_context_of(process))
        task.add_done_callback(self._note_failure, context=_context_of(None))
        return task

    def call_outside(self, delay, function, *arguments):
        """It happens whatever becomes of the calling process."""
        return self.call_later(delay, function, *arguments, context=_context_of(None))

    def run(self, coroutine):
        """Run it to its end, and then cancel every other task."""
        with self._in_charge():
            main = self.spawn(coroutine)
            try:
                while not (main.done() or self._failure):
                    self._step()
                if self._failure:
                    raise self._failure
                return main.result()
            finally:
                self._wind_up()

    def _step(self):
        when, serial, callback = heapq.heappop(self._due)
        if callback.function is None:
            return
        process = callback.context.get(_PROCESS)
        if process and process.busy_until > when:
            heapq.heappush(self._due, (process.busy_until, serial, callback))
            return
        self._now = when
        callback.context.run(callback.function, *callback.arguments)
        if process and process.after_each_step:
            process.after_each_step()

    def _note_failure(self, task):
        if not task.cancelled() and task.exception():
            self._failure = self._failure or task.exception()

    def _wind_up(self):
        while self._tasks:
            for task in list(self._tasks):
                task.cancel()
            until = self._now + 1
            while self._tasks and self._now < until:
                with contextlib.suppress(AssertionError):  # the run has its verdict already
                    self._step()

    @contextlib.contextmanager
    def _in_charge(self):
        asyncio._set_running_loop(self)
        try:
            with mock.patch.multiple(time, time=self.time, monotonic=self.time, perf_counter=self.time):
                yield
        finally:
            asyncio._set_running_loop(None)

    # What asyncio asks of a loop.

    def call_at(self, when, callback, *args, context=None):
        handle = _Callback(callback, args, contextvars.copy_context() if context is None else context)
        heapq.heappush(self._due, (max(when, self._now), next(self._serial), handle))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_soon(self, callback, *args, context=None):
        return self.call_at(self._now, callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        task = _Task(coro, next(self._serial), loop=self, name=name, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def call_exception_handler(self, context):
        """Only the garbage collector calls this, at no fixed point, so it must not bear on the run."""

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def is_running(self):
        return True


def _context_of(process):
    context = contextvars.Context()
    context.run(_PROCESS.set, process)
    return context
