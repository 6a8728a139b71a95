"""The fault simulation at length: `make simulation`."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.simulation.world import BrokenPromise, World
from tests.support.programs import Redis


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    args, broken = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder, Redis(Path(folder)) as redis:
        for seed in range(args.first, args.first + args.seeds):
            world = World(seed, redis.client)
            try:
                world.run()
            except BrokenPromise as error:
                broken += 1
                print(f"seed {seed}: {error}, after {' '.join(world.story)}", flush=True)
    print(f"{broken} of {args.seeds} seeds broke a promise")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
