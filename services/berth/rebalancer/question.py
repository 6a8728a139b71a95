"""The entry of `rebalance`. It is quick to import: the planner is loaded only when the question is asked."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.questions.answers import RebalanceAnswer
from berth.questions.question import Call, Question
from berth.questions.requests import RebalanceRequest

if TYPE_CHECKING:
    from berth.questions.world import World


def _rebalance(world: World, request: RebalanceRequest) -> RebalanceAnswer:
    from berth.rebalancer.answer import rebalance

    return rebalance(world, request)


def _prepare_call(request: RebalanceRequest, call: Call) -> RebalanceRequest:
    return replace(request, served=call.served, other_schedulers=call.settings.other_schedulers)


REBALANCE = Question(
    name="rebalance",
    help="""Plan the evictions that the DeschedulerPolicy among the objects asks for, each with a better node.

    \b
    berth rebalance -f examples/cluster.yaml -f examples/policy.yaml
    """,
    request=RebalanceRequest,
    answer=RebalanceAnswer,
    answerer=_rebalance,
    served_file=attrgetter("policy"),
    prepare_call=_prepare_call,
)
