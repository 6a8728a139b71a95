"""A watcher's timing for tests. Run as a script, this is `berth` with that timing."""

from unittest import mock

from berth.cli import main
from berth.watcher.feed import Timing

QUICK = Timing(watch=1, overdue=0.5, holds=0.1, optional_patience=1, discovery=0.2, longest_retry=0.2)

if __name__ == "__main__":
    with mock.patch("berth.watcher.kubernetes.Timing", return_value=QUICK):
        main()
