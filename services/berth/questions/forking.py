"""Work in a copy of this process, which can neither change it nor bring it down.

Only the thread that forks goes on in the copy. So the work may use nothing that belongs to the event loop, to gRPC or
to Redis, and the copy ends without running a finalizer.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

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
        loop, stream = asyncio.get_running_loop(), asyncio.StreamReader()
        try:
            pipe, _ = await loop.connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(stream), os.fdopen(self._reading, "rb", buffering=0)
            )
            with contextlib.closing(pipe):
                output = await stream.read()
        finally:
            os.kill(self._pid, signal.SIGKILL)
            loop.run_in_executor(None, os.waitpid, self._pid, 0)  # giving back its memory takes it a while
        size, _, body = output.partition(b"\n")
        return body if size == b"%d" % len(body) else None


def _live_as_the_copy(work: Callable[[], bytes], writing: int, seconds: int) -> NoReturn:
    try:
        os.nice(19)
        signal.set_wakeup_fd(-1)  # or a signal to the copy would reach the original's event loop
        for number in (signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(seconds)
        os.dup2(writing, _OUTPUT)
        # Or a port or a connection would outlive its owner. The limit can be a billion: too many to try each.
        os.closerange(_OUTPUT + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        # Another thread may have held the lock of a stream at the fork.
        sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, the copy goes first
        body = work()
        with contextlib.suppress(BrokenPipeError), open(_OUTPUT, "wb") as output:  # nobody reads an orphan's
            output.writelines([b"%d\n" % len(body), body])
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
