"""`berth savings`, for people."""

from __future__ import annotations

from collections import Counter

from berth.cli.screen import Screen, few, plural
from berth.cli.views.dispatch import view
from berth.questions.savings_answer import HOURS_IN_A_MONTH, NodeToAdd, SavingsAnswer

_ROWS_SHOWN = 15


@view.register(SavingsAnswer)
def _savings(answer: SavingsAnswer, screen: Screen) -> None:
    prices, steps = answer.price_per_hour, answer.steps
    screen.heading(
        f"Now {_hourly(prices.now)} an hour ({_monthly(prices.now)} a month); "
        f"consolidated {_hourly(prices.consolidated)} ({_monthly(prices.consolidated)}); "
        f"with other types {_hourly(prices.planned)} ({_monthly(prices.planned)})",
        good=True,
    )
    bound = f"No plan is below {_hourly(prices.lower_bound)} an hour."
    if steps:
        saving, moves = prices.now - prices.planned, sum(len(step.moves) for step in steps)
        work = f"{plural(len(steps), 'step')} and {plural(moves, 'move')}"
        screen.line(f"{work} save {_monthly(saving)} a month ({saving / prices.now:.0%}). {bound}")
    else:
        screen.line(f"No step saves anything. {bound}")
    rows = [
        [number, _added(step.add), len(step.moves), few(step.remove), _monthly(step.saving_per_hour)]
        for number, step in enumerate(steps, 1)
    ]
    screen.table(["step", "add", "moves", "remove", "saves a month"], rows, _ROWS_SHOWN)
    # A node that takes pods needs no attention, so those that something holds come first, and of them the dearest.
    kept = sorted(answer.kept, key=lambda kept: (kept.why.startswith("it takes "), -kept.price_per_hour))
    screen.table(
        ["stays", "a month", "why"],
        [[node.node, _monthly(node.price_per_hour), node.why] for node in kept],
        _ROWS_SHOWN,
    )


def _hourly(price: float) -> str:
    return f"{price:,.2f}" if price >= 1 or not price else f"{price:.3f}"


def _monthly(price_per_hour: float) -> str:
    price = price_per_hour * HOURS_IN_A_MONTH
    return f"{price:,.0f}" if price >= 10 or not price else f"{price:.2f}"


def _added(nodes: list[NodeToAdd]) -> str:
    kinds = Counter(map(_kind, nodes))
    return few([f"{count} x {kind}" if count > 1 else kind for kind, count in kinds.items()]) or "-"


def _kind(node: NodeToAdd) -> str:
    if not node.instance_type:
        return node.group
    capacity_type = "" if node.capacity_type == "on-demand" else f" ({node.capacity_type})"
    return f"{node.instance_type}{capacity_type}" + (f" in {node.zone}" if node.zone else "")
