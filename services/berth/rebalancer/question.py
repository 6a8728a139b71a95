"""The entry of `rebalance`. It is quick to import: the planner is loaded only when the question is asked."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.questions.answers import RebalanceAnswer
from berth.questions.narrowing import narrow_rebalance
from berth.questions.question import Question
from berth.questions.requests import RebalanceRequest

if TYPE_CHECKING:
    from berth.questions.server_settings import ServerSettings
    from berth.questions.world import World


def _rebalance(world: World, request: RebalanceRequest) -> RebalanceAnswer:
    from berth.rebalancer.answer import rebalance

    return narrow_rebalance(world, rebalance(world, request))


def _with_settings(request: RebalanceRequest, server: ServerSettings) -> RebalanceRequest:
    return replace(
        request,
        other_schedulers=server.other_schedulers,
        balance_window_seconds=server.balance_window_seconds,
        recent_evictions=server.recent_evictions,
        unbound=server.unbound,
    )


REBALANCE = Question(
    name="rebalance",
    help="""Plan the evictions that the DeschedulerPolicy among the objects asks for, each with a better node.

    \b
    berth rebalance -f examples/scattered.yaml -f examples/policy.yaml
    """,
    request=RebalanceRequest,
    answer=RebalanceAnswer,
    answerer=_rebalance,
    settings_from="rebalancer",
    with_settings=_with_settings,
)
