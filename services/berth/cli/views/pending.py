"""Pending pods by owner and reason, as `why` and `status` show them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from berth.cli.screen import Screen
from berth.cli.text import harmless
from berth.questions.answers import PendingPods

WIDTH = 100
_OWNER_WIDTH = 36
_AFTER_THE_COUNT = "nodes are available: "


def clipped(text: str, width: int = WIDTH) -> str:
    text = harmless(text)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def clipped_name(name: str, width: int) -> str:
    """Names that are long tend to differ at their end."""
    name, end = harmless(name), (width - 3) // 2
    return name if len(name) <= width else f"{name[: width - 3 - end]}...{name[-end:]}"


def count_pods(groups: Sequence[PendingPods]) -> int:
    return sum(len(group.pods) for group in groups)


def by_reason(groups: Sequence[PendingPods]) -> str:
    counts: Counter[str] = Counter()
    for group in groups:
        counts[group.reason] += len(group.pods)
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())


def show_pending(screen: Screen, groups: Sequence[PendingPods], shown: int) -> None:
    """With whole names and messages."""
    rows = [[group.owner, len(group.pods), group.reason, group.message] for group in _chosen(groups, shown)]
    screen.table(["owner", "pods", "reason", "because"], rows, shown)
    screen.more(len(groups) - shown, "rows")


def show_pending_briefly(screen: Screen, groups: Sequence[PendingPods], shown: int) -> None:
    """One line for each."""
    chosen = _chosen(groups, shown)
    owners = [clipped_name(group.owner, _OWNER_WIDTH) for group in chosen]
    owner_width = max(map(len, owners), default=0)
    count_width = max((len(f"{len(group.pods):,}") for group in chosen), default=0)
    for owner, group in zip(owners, chosen, strict=True):
        because = f"{group.reason}: {_gist(group)}"
        screen.line(clipped(f"  {owner:<{owner_width}}  {len(group.pods):>{count_width},}  {because}"))
    screen.line(f"  ... and {len(groups) - shown:,} more; `berth why` has more" if len(groups) > shown else "", "dim")


def _gist(group: PendingPods) -> str:
    return group.message.partition(_AFTER_THE_COUNT)[2] if group.message.startswith("0/") else group.message


def _chosen(groups: Sequence[PendingPods], shown: int) -> list[PendingPods]:
    """The largest, but each reason gets a row before any gets a second."""
    firsts = {group.reason: index for index, group in reversed(list(enumerate(groups)))}
    ranked = sorted(range(len(groups)), key=lambda index: firsts[groups[index].reason] != index)
    return [groups[index] for index in sorted(ranked[:shown])]
