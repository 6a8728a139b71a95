"""The node labels that TASPolicies ask for. A label follows a metric only once that has held for a while."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from berth.model.node import Node
from berth.model.telemetry import VIOLATING, Metric, TelemetryPolicy

SAMPLES_TO_SET, SAMPLES_TO_CLEAR = 3, 6
_OWN_PREFIX = "telemetry.aware.scheduling."

Changes = dict[str, str | None]


class Labelling:
    def __init__(self) -> None:
        self._streaks: dict[tuple[str, str, str | None], int] = {}  # how many samples in a row have asked for a change
        self._policy_names: set[str] = set()

    def changes(
        self, nodes: Iterable[Node], policies: Iterable[TelemetryPolicy], metrics: Mapping[str, Metric], now: float
    ) -> dict[str, Changes]:
        """Call once for each sample."""
        policies, streaks, due = list(policies), {}, dict[str, Changes]()
        earlier, self._policy_names = self._policy_names, {policy.name for policy in policies}
        for node in nodes:
            wanted, measured = _wanted(node, policies, metrics, now)
            ours = (
                label
                for label, value in node.labels.items()
                if label.startswith(_OWN_PREFIX) or (value == VIOLATING and label in earlier | self._policy_names)
            )
            for key in {*ours, *wanted}:
                if (value := wanted.get(key)) != node.labels.get(key):
                    streak = streaks[node.name, key, value] = self._streaks.get((node.name, key, value), 0) + 1
                    if streak >= _samples_needed(value, is_measured=key in measured):
                        due.setdefault(node.name, {})[key] = value
        self._streaks = streaks
        return due


def _samples_needed(value: str | None, *, is_measured: bool) -> int:
    """A label that no fresh metric stands behind goes at once, since it may drive evictions."""
    if value is not None:
        return SAMPLES_TO_SET
    return SAMPLES_TO_CLEAR if is_measured else 1


def _wanted(
    node: Node, policies: list[TelemetryPolicy], metrics: Mapping[str, Metric], now: float
) -> tuple[dict[str, str], set[str]]:
    """The labels that the node should have, and the keys for which there are fresh values."""
    wanted, measured = dict[str, str](), set[str]()
    for policy in policies:
        if any(rule.value_on(node.name, metrics, now) is not None for rule in policy.deschedule.rules):
            measured.add(policy.name)
        if policy.deschedule.met(node.name, metrics, now):
            wanted[policy.name] = VIOLATING
        values = [
            (value, rule)
            for rule in policy.labeling.rules
            if (value := rule.value_on(node.name, metrics, now)) is not None
        ]
        # Of several rules for one key, that with the most extreme value comes last, and wins.
        for value, rule in sorted(values, key=lambda entry: -entry[0] if entry[1].operator == "LessThan" else entry[0]):
            for key, _, text in (label.partition("=") for label in rule.labels):
                measured.add(key := f"{_OWN_PREFIX}{policy.name}/{key}")
                if rule.accepts(value) and policy.labeling.met(node.name, metrics, now):
                    wanted[key] = text
    return wanted, measured
