"""`berth compare`, for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from berth.cli.screen import Screen, plural
from berth.cli.views.dispatch import view
from berth.cli.views.parts import show_unschedulable
from berth.model.pod import CPU
from berth.model.quantity import amount
from berth.questions.answers import CompareAnswer, Layout


@view.register(CompareAnswer)
def _compare(answer: CompareAnswer, screen: Screen) -> None:
    layouts = answer.layouts
    staying = f"; {answer.staying} stay where they are" if answer.staying else ""
    screen.heading(
        f"{plural(answer.pods, 'running pod')} placed afresh{staying}",
        good=not any(layout.left_out for layout in layouts),
    )
    names = [PurePath(layout.name).name for layout in layouts]
    if len(set(names)) < len(names):
        names = [layout.name for layout in layouts]
    rows = list(_rows(layouts))
    screen.table(["", *names], rows, len(rows))
    screen.line("Stranded: free on a used node that is too full for the median pod that asks for it.", "dim")
    for name, layout in zip(names, layouts, strict=True):
        if len(layout.profiles) > 1:
            by_profile = ", ".join(f"{profile} {pods}" for profile, pods in layout.profiles.items())
            screen.line(f"Pods by profile under {name}: {by_profile}")
        if layout.left_out:
            screen.line(f"Left out under {name}:")
            show_unschedulable(screen, layout.left_out)


def _rows(layouts: Sequence[Layout]) -> Iterator[list[str]]:
    yield ["nodes used", *(str(layout.nodes_used) for layout in layouts)]
    yield ["pods left out", *(str(len(layout.left_out)) for layout in layouts)]
    for entries in zip(*(layout.resources for layout in layouts), strict=True):
        resource = entries[0].resource
        yield [f"{resource} free on used nodes", *(_rounded(resource, entry.free) for entry in entries)]
        yield [
            f"{resource} stranded",
            *(f"{_rounded(resource, entry.stranded)} ({entry.stranded_share:.0%})" for entry in entries),
        ]
    for spreads in zip(*(layout.spread for layout in layouts), strict=True):
        if any(spread.workloads for spread in spreads):
            over = spreads[0].over
            yield [f"workloads on one {over}", *(f"{spread.in_one} of {spread.workloads}" for spread in spreads)]
            yield [f"share on the fullest {over}", *(f"{spread.largest_share:.0%}" for spread in spreads)]


def _rounded(resource: str, quantity: str) -> str:
    """In one unit across the row, so that the columns can be compared."""
    units = amount(resource, quantity)
    if resource == CPU:
        return f"{units / 1000:,.1f}"
    is_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    return f"{units / 2**30:,.1f}Gi" if is_bytes else f"{units:,}"
