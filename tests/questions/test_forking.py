"""A fork's work cannot harm the process that it was copied from."""

import asyncio
import os
import signal
import socket
import sys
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


@pytest.mark.parametrize("work", [lambda: 1 / 0, lambda: os.kill(os.getpid(), signal.SIGKILL)], ids=["raises", "dies"])
def test_a_crash_gives_no_output(work):
    assert output_of(work) is None


def test_one_that_nobody_waits_for_is_ended_and_leaves_no_zombie():
    before = set(psutil.Process().children())
    with pytest.raises(TimeoutError):
        output_of(lambda: time.sleep(60), patience=0.05)
    eventually(lambda: set(psutil.Process().children()) <= before, 10)


def test_a_runaway_ends_by_itself():
    assert output_of(lambda: time.sleep(60) or b"done", seconds=1) is None
