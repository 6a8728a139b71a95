"""`berth status`, for people: at most 40 lines of 100 columns, whatever the size of the cluster."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from berth.cli.screen import Screen
from berth.cli.views.dispatch import SHOW_THEIR_OWN_WARNINGS, view
from berth.cli.views.pending import WIDTH, by_reason, clipped, clipped_name, count_pods, show_pending_briefly
from berth.questions.answers import Amounts, ComingNodes, LargestPod, NodeUsage, StatusAnswer

_USAGE_ROWS = 13  # beside the header and the total
_ZONE_ROWS = 4
_LARGEST_LINES = 3
_PENDING_ROWS = 6
_TROUBLE_LINES = 4
_WARNING_LINES = 2
_ZONE_WIDTH, _NODE_WIDTH = 18, 40
_NONE = "(none)"

SHOW_THEIR_OWN_WARNINGS.add(StatusAnswer)


@view.register(StatusAnswer)
def _status(answer: StatusAnswer, screen: Screen) -> None:
    total, pending = answer.total, count_pods(answer.pending)
    states = ", ".join(f"{count:,} {state}" for state, count in _commonest(total.unavailable))
    heading = f"{_counted(total.nodes, 'node')}, {_counted(answer.bound, 'pod')} on them, {pending:,} pending"
    screen.heading(heading, good=not (pending or answer.paused or answer.degraded))
    if states:
        screen.line(clipped(f"Nodes that take no pods: {states}"), "yellow")
    if answer.paused:
        screen.line(clipped(f"Paused: {', '.join(answer.paused)}; `berth resume` ends that"), "bold yellow")
    troubles = [cause.message for cause in answer.degraded]
    _show_some(screen, "Degraded: ", troubles, _TROUBLE_LINES, "red")
    if total.nodes:
        _show_usage(screen, answer)
        _show_largest(screen, answer.largest)
    if answer.coming:
        screen.line(clipped(_coming(answer.coming)))
    if pending:
        screen.line(clipped(f"Pending: {by_reason(answer.pending)}"), "bold")
        show_pending_briefly(screen, answer.pending, _PENDING_ROWS)
    warnings = [warning for warning in answer.warnings if not warning.startswith(tuple(troubles))]
    _show_some(screen, "warning: ", warnings, _WARNING_LINES, "yellow")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _commonest(counts: dict[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))


def _show_some(screen: Screen, prefix: str, lines: Sequence[str], most: int, style: str) -> None:
    for line in lines[:most]:
        screen.line(clipped(prefix + line), style)
    screen.more(len(lines) - most, "like these")


def _show_usage(screen: Screen, answer: StatusAnswer) -> None:
    with_gpus = bool(answer.total.gpus.allocatable)
    header = ["pool", "zone", "nodes", "CPU req", "free", "memory req", "free", *(["GPU req", "free"] * with_gpus)]
    rows = [header, *(_cells(usage, with_gpus) for usage in _rows(answer))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[1] = min(widths[1], _ZONE_WIDTH)
    widths[0] = min(widths[0], max(8, WIDTH - sum(widths[1:]) - 2 * len(widths)))
    for row in rows:
        names = [clipped_name(cell, width).ljust(width) for cell, width in zip(row[:2], widths, strict=False)]
        numbers = [cell.rjust(width) for cell, width in zip(row[2:], widths[2:], strict=True)]
        screen.line("  " + "  ".join([*names, *numbers]), "dim" if row is header else "")


def _rows(answer: StatusAnswer) -> list[NodeUsage]:
    """Each pool in each zone if there is space for that; or else the largest pools, and the zones."""
    total = _added([answer.total], "all", "all")
    if len(answer.pools) <= _USAGE_ROWS:
        rows = [_added([usage], usage.pool or _NONE, usage.zone or _NONE) for usage in answer.pools]
        zones = [_added([usage], "all", usage.zone or _NONE) for usage in answer.zones]
        zones_add_something = 1 < len(zones) < len(rows) and len(rows) + len(zones) <= _USAGE_ROWS
        return [*rows, *(zones if zones_add_something else []), *([total] if len(rows) > 1 else [])]
    by_pool: defaultdict[str, list[NodeUsage]] = defaultdict(list)
    for usage in answer.pools:
        by_pool[usage.pool].append(usage)
    pools = [
        _added(parts, name or _NONE, (parts[0].zone or _NONE) if len(parts) == 1 else f"{len(parts)} zones")
        for name, parts in by_pool.items()
    ]
    zones = [_added([usage], "all", usage.zone or _NONE) for usage in answer.zones if len(answer.zones) > 1]
    zones, other_zones = _largest(zones, _ZONE_ROWS)
    zones += [_added(other_zones, "all", f"{len(other_zones):,} others")] if other_zones else []
    pools, other_pools = _largest(pools, _USAGE_ROWS - len(zones))
    pools += [_added(other_pools, f"{len(other_pools):,} others", "")] if other_pools else []
    return [*pools, *zones, total]


def _largest(rows: list[NodeUsage], most: int) -> tuple[list[NodeUsage], list[NodeUsage]]:
    """Those to show, by their CPUs but with a third of the places for GPUs, and the rest, which will take one row."""
    if len(rows) <= most:
        return rows, []
    by_gpus = sorted((row for row in rows if row.gpus.allocatable), key=lambda row: -row.gpus.allocatable)
    first = {(row.pool, row.zone) for row in by_gpus[: most // 3]}
    ranked = sorted(rows, key=lambda row: ((row.pool, row.zone) not in first, -row.cpu.allocatable))
    return ranked[: most - 1], ranked[most - 1 :]


def _added(parts: Sequence[NodeUsage], pool: str, zone: str) -> NodeUsage:
    return NodeUsage(
        pool=pool,
        zone=zone,
        nodes=sum(part.nodes for part in parts),
        unavailable=sum((Counter(part.unavailable) for part in parts), Counter[str]()),
        cpu=_sum(part.cpu for part in parts),
        memory=_sum(part.memory for part in parts),
        gpus=_sum(part.gpus for part in parts),
        extended={},
    )


def _sum(parts: Iterable[Amounts]) -> Amounts:
    columns = zip(*((part.allocatable, part.requested, part.free) for part in parts), strict=True)
    return Amounts(*map(math.fsum, columns))


def _cells(usage: NodeUsage, with_gpus: bool) -> list[str]:
    available = usage.nodes - sum(usage.unavailable.values())
    cells = [usage.pool, usage.zone, f"{usage.nodes}" if available == usage.nodes else f"{available}/{usage.nodes}"]
    cells += [f"{_number(usage.cpu.requested)} {_percent(usage.cpu)}", _number(usage.cpu.free)]
    cells += [f"{_bytes(usage.memory.requested)} {_percent(usage.memory)}", _bytes(usage.memory.free)]
    if with_gpus:
        cells += [_number(usage.gpus.requested), _number(usage.gpus.free)] if usage.gpus.allocatable else ["-", "-"]
    return cells


def _percent(amounts: Amounts) -> str:
    return f"{amounts.requested / amounts.allocatable:>4.0%}" if amounts.allocatable else "   -"


def _number(amount: float) -> str:
    """Rounded down, so that what is said to be free is."""
    digits = 0 if amount >= 100 else 1 if amount >= 1 else 3
    text = f"{math.floor(round(amount * 10**digits, 6)) / 10**digits:.{digits}f}"
    return text.rstrip("0").rstrip(".") if digits else text


def _bytes(amount: float) -> str:
    for power, suffix in ((5, "Pi"), (4, "Ti"), (3, "Gi"), (2, "Mi"), (1, "Ki")):
        if amount >= 1024**power:
            return _number(amount / 1024**power) + suffix
    return _number(amount)


def _show_largest(screen: Screen, largest: Sequence[LargestPod]) -> None:
    if not largest:
        screen.line("No further pod fits.", "red")
        return
    lines: dict[str, None] = {}
    for pod in largest:
        gpus = f"{_number(pod.gpus)} {pod.by}, " if pod.gpus else ""
        tolerating = f", tolerating {', '.join(pod.tolerates)}" if pod.tolerates else ""
        size = f"{gpus}{_number(pod.cpu)} CPU and {_bytes(pod.memory)}"
        lines[f"{size} on {clipped_name(pod.node, _NODE_WIDTH)}{tolerating}"] = None
    screen.line("The largest pods that fit:" if len(lines) > 1 else "The largest pod that fits:", "bold")
    for line in list(lines)[:_LARGEST_LINES]:
        screen.line(clipped(f"  {line}"))


def _coming(coming: Sequence[ComingNodes]) -> str:
    ordered, starting = sum(pool.ordered for pool in coming), sum(len(pool.starting) for pool in coming)
    states = ", ".join(f"{count:,} {state}" for count, state in ((ordered, "ordered"), (starting, "starting")) if count)
    counts = {pool.pool or _NONE: pool.ordered + len(pool.starting) for pool in coming}
    return f"Nodes on their way: {states} ({', '.join(f'{count:,} in {pool}' for pool, count in _commonest(counts))})"
