"""A fork's work cannot harm the process that it was copied from."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
import sys
import threading
import time

import psutil
import pytest

from berth.questions.forking import Fork
from tests.support.programs import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def output_of(work, seconds=60, patience=60):
    async def run():
        return await asyncio.wait_for(Fork(work, seconds).output(), patience)

    return asyncio.run(run())


def test_it_sees_the_state_and_cannot_change_it():
    state = [b"x" * 1_000_000]
    assert output_of(state.pop) == state[0]


def test_it_runs_at_the_lowest_priority_and_holds_no_socket():
    def work():
        return b"%d %d" % (os.nice(0), len(psutil.Process().net_connections("all")))

    with socket.create_server(("127.0.0.1", 0)):
        assert output_of(work) == b"19 0"


def test_no_garbage_is_collected_in_it_from_its_first_moment(monkeypatch):
    fork, collects = os.fork, []
    monkeypatch.setattr("os.fork", lambda: collects.append(gc.isenabled()) or fork())
    monkeypatch.setattr("os.nice", lambda _: 0)
    gc.enable()
    assert (output_of(lambda: b"%d" % gc.isenabled()), collects, gc.isenabled()) == (b"0", [False], True)


def test_it_can_print_though_another_thread_was_printing(monkeypatch, capfd):
    monkeypatch.setattr("os.nice", lambda _: 0)
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as drain, open(writing, "w") as stream, contextlib.redirect_stderr(stream):
        printing = threading.Thread(target=stream.write, args=["x" * 1_000_000], daemon=True)
        printing.start()
        drain.read(1)  # so the thread has the stream's lock, and waits for room in the pipe
        output = output_of(lambda: print("said", file=sys.stderr, flush=True) or b"done", seconds=10)
        left = 999_999
        while left:
            left -= len(drain.read(left))
        printing.join()
    assert (output, capfd.readouterr().err) == (b"done", "said\n")


@pytest.mark.parametrize("work", [lambda: 1 / 0, lambda: os.kill(os.getpid(), signal.SIGKILL)], ids=["raises", "dies"])
def test_a_crash_gives_no_output(work):
    assert output_of(work) is None


def test_one_that_nobody_waits_for_is_ended_and_leaves_no_zombie():
    before = set(psutil.Process().children())
    with pytest.raises(TimeoutError):
        output_of(lambda: time.sleep(60), patience=0.05)
    eventually(lambda: set(psutil.Process().children()) <= before, 10)


def test_an_orphan_ends_without_a_word(monkeypatch, capfd):
    monkeypatch.setattr("os.nice", lambda _: 0)
    fork = Fork(lambda: b"x" * 1_000_000, 60)
    os.close(fork._reading)  # as the original's death does
    assert (os.waitpid(fork._pid, 0)[1], capfd.readouterr().err) == (0, "")


def test_a_runaway_ends_by_itself():
    assert output_of(lambda: time.sleep(60) or b"done", seconds=1) is None
