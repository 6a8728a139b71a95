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
from unittest.mock import Mock, call

import psutil
import pytest
import uvloop

from berth.questions.forking import Fork
from tests.support.programs import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture(autouse=True)
def at_normal_priority(monkeypatch):
    """Or on a busy machine a fork would hardly run."""
    monkeypatch.setattr("os.nice", lambda _: 0)


def output_of(work, seconds=60, patience=60):
    async def run():
        return await asyncio.wait_for(Fork(work, seconds).output(), patience)

    return uvloop.run(run())


def test_it_sees_the_state_and_cannot_change_it():
    state = [b"x" * 1_000_000]
    assert output_of(state.pop) == state[0]


def test_it_runs_at_the_lowest_priority_and_holds_no_socket(monkeypatch):
    monkeypatch.undo()

    def work():
        return b"%d %d" % (os.nice(0), len(psutil.Process().net_connections("all")))

    with socket.create_server(("127.0.0.1", 0)):
        assert output_of(work) == b"19 0"


def test_no_garbage_is_collected_in_it_from_its_first_moment(monkeypatch):
    fork, collects = os.fork, []
    monkeypatch.setattr("os.fork", lambda: collects.append(gc.isenabled()) or fork())
    gc.enable()
    assert (output_of(lambda: b"%d" % gc.isenabled()), collects, gc.isenabled()) == (b"0", [False], True)


def test_it_can_print_though_another_thread_was_printing(capfd):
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


def test_its_pipe_is_closed_once_and_not_left_to_a_transport(monkeypatch):
    """uvloop's would close it twice, and the second time the number may be another thread's connection."""
    fork = Fork(lambda: b"done", 60)
    monkeypatch.setattr("os.close", close := Mock(wraps=os.close))
    assert uvloop.run(fork.output()) == b"done"
    assert close.call_args_list.count(call(fork._reading)) == 1


@pytest.mark.parametrize(
    ("work", "status"),
    [(lambda: 1 / 0, 1), (lambda: os.kill(os.getpid(), signal.SIGKILL), -9)],
    ids=["raises", "dies"],
)
def test_a_crash_gives_no_output_and_is_logged(work, status, caplog):
    assert output_of(work) is None
    assert caplog.messages == [f"a fork ended with {status} before its work was done"]


def test_one_that_nobody_waits_for_is_ended_and_leaves_no_zombie():
    before = set(psutil.Process().children())
    with pytest.raises(TimeoutError):
        output_of(lambda: time.sleep(60), patience=0.05)
    eventually(lambda: set(psutil.Process().children()) <= before, 10)


def test_an_orphan_ends_without_a_word(capfd):
    fork = Fork(lambda: b"x" * 1_000_000, 60)
    os.close(fork._reading)  # as the original's death does
    assert (os.waitpid(fork._pid, 0)[1], capfd.readouterr().err) == (0, "")


def test_a_runaway_ends_by_itself():
    assert output_of(lambda: time.sleep(60) or b"done", seconds=1) is None
