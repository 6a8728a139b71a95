"""The fault simulation at length: `make simulation`."""

import argparse
import contextlib
import itertools
import math
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import redis

from tests.simulation.checks import BrokenPromise
from tests.simulation.world import World
from tests.support.programs import Redis


def run_share(url, seeds, deadline):
    """One job's seeds, on a Redis of its own. Returns how many ran, and how many of those failed."""
    client, ran, failed = redis.Redis.from_url(url, protocol=2), 0, 0
    for seed in itertools.takewhile(lambda _: time.time() < deadline, seeds):
        world = World(seed, client)
        ran += 1
        try:
            world.run()
        except Exception as error:
            failed += 1
            problem = error if isinstance(error, BrokenPromise) else traceback.format_exc()
            print(f"seed {seed} ({world.tenant.__name__}): {problem}\n  after {' '.join(world.story)}", flush=True)
    return ran, failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, help="how many to run (default: 1000, or as many as fit in --minutes)")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no seed after this long")
    parser.add_argument("--jobs", type=int, default=1, help="processes, each with its own Redis")
    args = parser.parse_args()
    if args.jobs < 1 or args.minutes <= 0 or (args.seeds is not None and args.seeds < 1):
        parser.error("--seeds, --minutes and --jobs must be positive")
    count = args.seeds or (1000 if args.minutes == math.inf else 10**9)
    shares = [range(args.first + job, args.first + count, args.jobs) for job in range(args.jobs)]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = [stack.enter_context(Redis(folder)).url for _ in shares]
        pool = stack.enter_context(ProcessPoolExecutor(args.jobs))
        deadline = time.time() + 60 * args.minutes
        results = list(pool.map(run_share, urls, shares, itertools.repeat(deadline)))
    ran, failed = map(sum, zip(*results, strict=True))
    print(f"{ran} seeds ran, and {failed} of them broke a promise")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
