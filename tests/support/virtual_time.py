"""An event loop whose clock jumps to the next timer, so that waiting costs nothing."""

import asyncio
import selectors


class _Selector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def now():
    return asyncio.get_running_loop().time()


def run(main, *background):
    """The result of `main`. It fails if one of the `background` coroutines does."""

    async def together():
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in background]
            result = await main
            for task in tasks:
                task.cancel()
        return result

    loop = _Loop()
    try:
        return loop.run_until_complete(together())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        loop.close()
