"""How many requests to keep in flight: a fixed few at the API server, plus those that are on their way.

No constant will do. Sixteen binds keep a local server busy, and with four times as many it closes other clients'
watches as too slow; twice as many are enough if it is short of CPU. Across an ocean, sixteen leave it idle.

So the limit moves as the window of FAST TCP does. The quickest recent round trip shows the *distance*. What a request
takes beyond that, it spends at the server. By Little's law, that part of its time is also the part of all requests that
are at the server, and each answer moves the limit toward the point where those are the fixed few.

There is one distance for all namespaces. One namespace's slow webhook passes for distance only until another namespace
gets a quick answer.
"""

from __future__ import annotations

import math

_MOST_TIMES_LEAST = 12  # bounds the connections, and what a webhook that begins to hang can catch
_SERVICE_SECONDS = 0.005  # an idle server works this long on a write, which is not distance
_JITTER_PART, _MOST_JITTER_SECONDS = 0.15, 0.015  # a little more than the distance is no sign of a queue
_NEAR_SECONDS = 0.02  # a nearer server has most of the requests in flight at any time, so they need no pacing
_PACE_GAIN = 1.15  # a little faster than answers come, so that the limit is what holds requests back
_LONGEST_DISTANCE = 0.75  # no network takes longer: that is a webhook, or a server in trouble
_REMEASURE_SECONDS = 5.0
_REMEASURE_ROUND_TRIPS = 100  # if those take longer, since a measurement costs a few
_SAFE_PART = 0.75  # of the number in flight that brought a 429
_CAUTION_SECONDS = 60.0  # for which the limit then stays that low, since each 429 stops the writes for a second or two
_PROBE_SECONDS = 2.0  # after that, it may have grown by n * n when n of these have passed


class ConcurrencyLimit:
    """It does no I/O and has no clock. Until it is told of answers, it stays at `least`."""

    def __init__(self, least: int) -> None:
        self.value = self.least = least
        self.distance = 0.0  # in seconds, there and back
        self.replicas = 1  # they share the few at the server, since each takes the others' queue for distance
        self._exact = float(least)
        self._quickest = math.inf  # of the round trips since `_measured_at`
        self._measured_at = -math.inf
        self._remeasuring_since: float | None = -math.inf
        self._safe, self._probe_at = math.inf, -math.inf
        self._round_trip = 0.0  # a moving average
        self._next_start = -math.inf

    def pause_before_start(self, now: float) -> float:
        """Spreads requests over the round trip. In clumps, they would queue at a server that is idle between them."""
        if self.distance < _NEAR_SECONDS or self.value <= self.least:
            return 0.0
        start = max(self._next_start, now)
        self._next_start = start + self._round_trip / self.value / _PACE_GAIN
        return start - now

    def measure(self, seconds: float, now: float) -> None:
        """Take note of the round trip of a request that succeeded."""
        if self._remeasuring_since is not None and now - seconds >= self._remeasuring_since:
            self._quickest, self._measured_at, self._remeasuring_since = math.inf, now, None
        if seconds < self._quickest:
            self._quickest = seconds
            self._move_to(max(0.0, seconds - _SERVICE_SECONDS) if seconds <= _LONGEST_DISTANCE else 0.0)
        good_for = max(_REMEASURE_SECONDS, _REMEASURE_ROUND_TRIPS * self.distance)
        if self._remeasuring_since is None and now - self._measured_at > good_for:
            # The distance may have grown. Our own queue must drain first, or it would pass for distance, ever more so.
            self._remeasuring_since = max(now, self._next_start)
            self.value = max(self.value // 4, math.ceil(self.least / 2))

    def adjust(self, seconds: float, now: float) -> None:
        """Over a limit's worth of answers, these steps add up to the wanted number at the server less the actual."""
        self._round_trip += (seconds - self._round_trip) / self.least
        wanted_part = self.least / self.replicas / self._exact
        jitter = min(_JITTER_PART * self.distance, _MOST_JITTER_SECONDS)
        actual_part = 1 - (self.distance + jitter) / seconds
        self._set(min(self._exact + wanted_part - actual_part, self._ceiling(now)))

    def overdue(self) -> None:
        """A request is so late that its answer will not be waited for."""
        self._set(self._exact - 1)

    def overloaded(self, in_flight: int, now: float) -> None:
        """Flow control turned away a request that began as one of so many."""
        self._safe = min(_SAFE_PART * in_flight, self._ceiling(now))
        self._probe_at = now + _CAUTION_SECONDS
        self._set(self.least)

    def give_up_unused(self, in_flight: int) -> None:
        """Places that stand empty prove nothing, and a burst would fill them all in one instant."""
        if self._exact > in_flight + self.least:
            self._set(in_flight + self.least)
        if not in_flight:
            self.value = self.least  # there is no queue left to drain

    def _ceiling(self, now: float) -> float:
        return max(self._safe, self.least) + (max(0.0, now - self._probe_at) / _PROBE_SECONDS) ** 2

    def _move_to(self, distance: float) -> None:
        on_their_way = self._exact - self.least
        if distance < self.distance:
            on_their_way *= distance / self.distance
        self.distance = distance
        self._set(self.least + on_their_way)

    def _set(self, limit: float) -> None:
        self._exact = min(max(limit, self.least), _MOST_TIMES_LEAST * self.least)
        self.value = int(self._exact if self._remeasuring_since is None else min(self._exact, self.value))
