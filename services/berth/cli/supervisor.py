"""Runs the services as child processes.

They are forked, so their modules are imported once and their memory is shared. That is safe because this process never
uses gRPC, and has no threads.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NoReturn

from berth.model.errors import BadInput
from berth.rpc.services import SERVICES, module_of
from berth.rpc.settings import Settings

log = logging.getLogger(__name__)

_BAD_INPUT = 2
_STOP_SECONDS = 10
_STEADY_SECONDS = 5  # a child that dies sooner is restarted more and more slowly


@dataclass
class Child:
    name: str
    main: Callable[[], object]
    process: BaseProcess | None = None
    started: float = 0.0
    due: float = 0.0
    quick_deaths: int = 0

    def start(self) -> None:
        self.process = multiprocessing.get_context("fork").Process(target=self._run, name=self.name)
        self.process.start()
        self.started = time.monotonic()
        log.info("started", extra={"child": self.name, "pid": self.process.pid})

    def _run(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the supervisor, which stops us in order
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.exit(self.main())  # type: ignore[arg-type]


def supervise(settings: Settings, workers: int, data_dir: Path | None) -> int:
    """Returns the exit status."""
    stopping: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: stopping.append(number))
    with tempfile.TemporaryDirectory(prefix="berth-") as scratch:
        children: list[Child] = []
        try:
            if not settings.redis_url:
                children.append(Child("redis", _redis(Path(scratch), data_dir, durable=settings.standalone)))
                children[0].start()
                settings = replace(settings, redis_url=f"unix://{scratch}/redis", private_redis=True)
            children += _services(settings, workers, Path(scratch))
            return _watch_over(children, stopping)
        finally:
            _stop(children)


def _redis(scratch: Path, data_dir: Path | None, *, durable: bool) -> Callable[[], NoReturn]:
    if not (program := shutil.which("redis-server") or shutil.which("valkey-server")):
        raise BadInput("neither redis-server nor valkey-server is on PATH: install one (7 or later), or give --redis")
    try:
        (folder := data_dir or scratch).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(error.strerror or str(error), str(folder)) from None
    flags = {
        "port": 0,
        "unixsocket": scratch / "redis",
        "unixsocketperm": 700,
        "dir": folder,
        "save": "",
        "logfile": folder / "redis.log",
    }
    flags |= {"appendonly": "yes", "appendfsync": "always" if data_dir else "no"} if durable else {}
    command = [program, *(str(part) for name, value in flags.items() for part in (f"--{name}", value))]
    return partial(os.execv, program, command)


def _services(settings: Settings, workers: int, scratch: Path) -> list[Child]:
    """In the order in which they start, which is the reverse of that in which they stop."""
    gc.disable()
    from berth.rpc.process import run_service

    for name in SERVICES:
        importlib.import_module(module_of(name))
    gc.freeze()
    gc.enable()
    names = {
        f"{name}-{n}" if n else name: name
        for name in reversed(SERVICES)
        for n in range(workers if name == "worker" else 1)
    }
    peers = {
        service: "unix:" + ",".join(f"{scratch}/{label}" for label, name in names.items() if name == service)
        for service in SERVICES
    }
    metrics = {name: scratch / f"{name}.metrics" for name in names if name != "gateway"}
    lifeline, held = os.pipe()

    def main(label: str, name: str) -> int:
        os.close(held)
        own = replace(settings, peers=peers, sibling_metrics=metrics)
        if name != "gateway":
            own = replace(
                own,
                listen=f"unix:{scratch}/{label}",
                metrics_listen=f"unix:{metrics[label]}",
                sibling_metrics={},
            )
        return run_service(name, own, lifeline)

    return [Child(label, partial(main, label, name)) for label, name in names.items()]


def _watch_over(children: list[Child], stopping: list[int]) -> int:
    while not stopping:
        for child in children:
            if child.process and (code := child.process.exitcode) is not None:
                if code == _BAD_INPUT:
                    return code  # it has said what is wrong, and a restart would not mend that
                child.quick_deaths = child.quick_deaths + 1 if time.monotonic() < child.started + _STEADY_SECONDS else 0
                child.process.close()
                child.process, child.due = None, time.monotonic() + min(0.05 * 2 ** min(child.quick_deaths, 8), 5)
                log.warning("%s ended with %s; restarting it", child.name, code)
            if child.process is None and time.monotonic() >= child.due:
                child.start()
        wait([child.process.sentinel for child in children if child.process and child.name != "redis"], 0.2)
    return 0


def _stop(children: list[Child]) -> None:
    """First those that make work, together; then the binder, which finishes it; then the watcher and Redis."""
    last = [[child for child in children if child.name == name] for name in ("binder", "watcher", "redis")]
    for group in ([child for child in children if [child] not in last], *last):
        running = [child.process for child in group if child.process]
        for process in running:
            process.terminate()
        for process in running:
            process.join(_STOP_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                process.kill()
