"""Lines and tables on a terminal. Whatever it is given stays text: no markup, no control characters."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from berth.cli.text import harmless

_WIDTH_OF_A_PIPE = 160


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def few(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, width=None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE)

    def line(self, text: str, style: str = "") -> None:
        if text:
            self._console.print(Text(harmless(text), style), soft_wrap=True)

    def heading(self, text: str, *, good: bool) -> None:
        self.line(text, "bold green" if good else "bold red")

    def more(self, count: int, what: str) -> None:
        self.line(f"... and {count} more {what}; -o json has all" if count > 0 else "", "dim")

    def table(self, columns: Sequence[str], rows: Sequence[Sequence[object]], shown: int = 12) -> None:
        if not rows:
            return
        table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
        for name, first in zip(columns, rows[0], strict=True):
            table.add_column(
                Text(harmless(name)), justify="right" if isinstance(first, int) else "left", overflow="fold"
            )
        for row in rows[:shown]:
            table.add_row(*(Text(harmless(str(cell))) for cell in row))
        self._console.print(table)
        self.more(len(rows) - shown, "rows")
