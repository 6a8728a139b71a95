"""What lies between the processes: seeded delays and, during the storm, bad luck."""

import asyncio
import random

from tests.simulation.loop import current_process


class Network:
    def __init__(self, loop, seed):
        self.loop, self.random = loop, random.Random(seed)
        self.stormy = True

    def chance(self, odds):
        """Whether something goes wrong. After the storm nothing does."""
        return self.stormy and self.random.random() < odds

    def delay(self):
        return self.random.uniform(0.05, 0.8) if self.chance(0.02) else self.random.uniform(0.001, 0.02)

    def send(self, deliver, *arguments):
        """Once sent, it arrives even if the sender is paused or dies."""
        sender, sent_at = current_process(), self.loop.time()
        if sender and not sender.alive:
            raise asyncio.CancelledError

        def arrive():
            if not sender or sent_at <= sender.died_at:  # or else it died while it was still computing
                deliver(*arguments)

        self.loop.call_outside(self.delay(), arrive)

    async def request(self, serve):
        """What `serve` returns at the other end."""
        reply = self.loop.create_future()
        self.send(lambda: self.send(resolve, reply, serve()))
        return await reply


def resolve(future, result=None):
    if not future.done():
        future.set_result(result)
