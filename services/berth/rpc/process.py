"""The life of a service's process: telemetry, event loop, signals, exit status."""

from __future__ import annotations

import asyncio
import gc
import importlib
import logging
import os
import signal
import time
from collections.abc import Sequence

import uvloop

from berth.model.errors import BadInput
from berth.rpc.runtime import Run, Runtime, host
from berth.rpc.services import module_of
from berth.rpc.settings import Settings
from berth.telemetry import logs, tracing

log = logging.getLogger(__name__)

BAD_INPUT = 2

_COLLECT_SECONDS = 10.0
_COLLECTING_SHARE = 0.002  # of the time, at most


def run_service(name: str, settings: Settings, lifeline: int | None = None, warnings: Sequence[str] = ()) -> int:
    """Run until told to stop, and return the exit status.

    Under a supervisor, `lifeline` is a pipe that closes if it dies, and Ctrl-C is left to it: it stops us in order.
    """
    logs.configure(name, settings.log_level)
    tracing.configure(name)
    for warning in warnings:
        log.warning("%s", warning)
    try:
        run = importlib.import_module(module_of(name)).run
        gc.freeze()  # what was imported lasts, so no collection need look at it again
        uvloop.run(_main(name, run, settings, lifeline))
    except BadInput as error:
        log.error("%s", error)
        return BAD_INPUT
    except Exception:
        log.exception("stopped by an error")
        return 1
    finally:
        tracing.shutdown()
    return 0


async def _main(name: str, run: Run, settings: Settings, lifeline: int | None) -> None:
    runtime, loop = Runtime(name, settings), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, runtime.stopping.set)
    if lifeline is None:
        loop.add_signal_handler(signal.SIGINT, runtime.stopping.set)
    else:
        loop.add_reader(lifeline, os._exit, 1)
    collecting = asyncio.create_task(_keep_collecting())
    try:
        await host(run, runtime)
    finally:
        collecting.cancel()


async def _keep_collecting() -> None:
    """Python times its collections by counting containers. Pods are none, so a discarded engine would stay for days."""
    took = 0.0
    while True:
        await asyncio.sleep(max(_COLLECT_SECONDS, took / _COLLECTING_SHARE))
        began = time.thread_time()
        gc.collect()
        took = time.thread_time() - began
