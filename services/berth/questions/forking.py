"""Work in a copy of this process, which can neither change it nor bring it down.

Only the thread that forks goes on in the copy. So the work may use nothing that belongs to the event loop, to gRPC or
to Redis, and the copy ends without running a finalizer.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

log = logging.getLogger(__name__)

_READ_BYTES = 2**16
_OUTPUT = 3  # the copy's only descriptor, besides the standard ones


def can_fork() -> bool:
    """macOS's own libraries do not stand a fork of a process that has threads. Nor does gRPC, if it tries to."""
    return sys.platform == "linux" and os.environ.get("GRPC_ENABLE_FORK_SUPPORT") == "0"


class Fork:
    def __init__(self, work: Callable[[], bytes], seconds: int) -> None:
        """Begins the work at once, at the lowest priority. After so many seconds it ends, even as an orphan.

        Raises OSError.
        """
        self._reading, writing = os.pipe()
        collects = gc.isenabled()
        try:
            gc.disable()  # already here, since libraries' hooks run first in the copy, and might set off a collection
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # that there are threads
                self._pid = os.fork()
            if not self._pid:
                _live_as_the_copy(work, writing, seconds)
        except OSError:
            os.close(self._reading)
            raise
        finally:
            os.close(writing)
            if collects:
                gc.enable()

    async def output(self) -> bytes | None:
        """None if the work failed. Await it once, and at once: it is what ends the copy, also when cancelled."""
        try:
            output = await _read_to_the_end(self._reading)
        finally:
            os.close(self._reading)
            os.kill(self._pid, signal.SIGKILL)
            # Giving back its memory takes it a while.
            ending = asyncio.get_running_loop().run_in_executor(None, os.waitpid, self._pid, 0)
        size, _, body = output.partition(b"\n")
        if size == b"%d" % len(body):
            return body
        _, status = await asyncio.shield(ending)
        log.error("a fork ended with %d before its work was done", os.waitstatus_to_exitcode(status))
        return None


async def _read_to_the_end(pipe: int) -> bytes:
    """Not through a transport: uvloop's closes a pipe twice, and by then its number may be a connection of gRPC's."""
    loop, parts, has_ended = asyncio.get_running_loop(), [], asyncio.Event()

    def read() -> None:
        parts.append(os.read(pipe, _READ_BYTES))
        if not parts[-1]:
            has_ended.set()

    loop.add_reader(pipe, read)
    try:
        await has_ended.wait()
    finally:
        loop.remove_reader(pipe)
    return b"".join(parts)


def _live_as_the_copy(work: Callable[[], bytes], writing: int, seconds: int) -> NoReturn:
    status = 1
    try:
        signal.set_wakeup_fd(-1)  # or a signal to the copy would reach the original's event loop
        for number in (signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(seconds)
        os.dup2(writing, _OUTPUT)
        # Or a port or a connection would outlive its owner. The limit can be a billion: too many to try each.
        os.closerange(_OUTPUT + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        os.nice(19)  # only now, or on a busy machine it would hold them for long
        # Another thread may have held the lock of a stream at the fork.
        sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, the copy goes first
        body = work()
        with contextlib.suppress(BrokenPipeError), open(_OUTPUT, "wb") as output:  # nobody reads an orphan's
            output.writelines([b"%d\n" % len(body), body])
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
