"""The entries of `estimate` and `savings`. They are quick to import: the solver is loaded only when one is asked."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from berth.questions.answers import EstimateAnswer
from berth.questions.narrowing import narrow_estimate
from berth.questions.question import Call, Question
from berth.questions.requests import EstimateRequest, SavingsRequest
from berth.questions.savings_answer import SavingsAnswer

if TYPE_CHECKING:
    from berth.questions.server_settings import ServerSettings
    from berth.questions.world import World

R = TypeVar("R", EstimateRequest, SavingsRequest)


def _estimate(world: World, request: EstimateRequest) -> EstimateAnswer:
    from berth.estimator.estimating import estimate

    return narrow_estimate(world, estimate(world, request))


def _prepare_call(request: EstimateRequest, call: Call) -> EstimateRequest:
    from berth.questions.size import check_outages

    check_outages(call.reader, request.lose_each, with_coming_nodes=True)
    return request


def _with_settings(request: R, server: ServerSettings) -> R:
    return replace(request, limits={**server.limits, **request.limits})


ESTIMATE = Question(
    name="estimate",
    help="""Find the cheapest nodes to add so that the pending pods run.

    \b
    berth estimate -f examples/cluster.yaml
    berth estimate --kubeconfig ~/.kube/config --scale-down --limit cpu=2000
    """,
    request=EstimateRequest,
    answer=EstimateAnswer,
    answerer=_estimate,
    settings_from="estimator",
    with_settings=_with_settings,
    prepare_call=_prepare_call,
)


def _savings(world: World, request: SavingsRequest) -> SavingsAnswer:
    from berth.estimator.savings.answer import savings

    return savings(world, request)


SAVINGS = Question(
    name="savings",
    help="""Plan the way from today's nodes to the cheapest that run the same pods. Each step saves money by itself.

    \b
    berth savings -f examples/savings.yaml
    berth savings --kubeconfig ~/.kube/config -f instance-types.yaml --headroom 10% --max-moves 200
    """,
    request=SavingsRequest,
    answer=SavingsAnswer,
    answerer=_savings,
    settings_from="estimator",
    with_settings=_with_settings,
)
