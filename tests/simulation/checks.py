"""What a check raises, and the check of a worker's engine."""

from berth.model.reservation import Reservation


class BrokenPromise(AssertionError):
    pass


def require_none(problems):
    for problem in problems:
        raise BrokenPromise(problem)


def check_engine(view):
    """Between plans, a worker's engine has exactly the reservations that the log had at the worker's position."""
    if view.follower.current and not view.follower.lock.locked():
        in_engine, in_log = view.engine.cluster.reservations, view.replica.of(Reservation)
        if in_engine != in_log:
            differing = sorted(name for name in {*in_engine, *in_log} if in_engine.get(name) != in_log.get(name))
            raise BrokenPromise(f"a worker's engine and the log differ on the reservations {differing}")
