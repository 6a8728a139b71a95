"""The entry of `estimate`. It is quick to import: the solver is loaded only when the question is asked."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.questions.answers import EstimateAnswer
from berth.questions.narrowing import narrow_estimate
from berth.questions.question import Call, Question
from berth.questions.requests import EstimateRequest

if TYPE_CHECKING:
    from berth.questions.server_settings import ServerSettings
    from berth.questions.world import World


def _estimate(world: World, request: EstimateRequest) -> EstimateAnswer:
    from berth.estimator.estimating import estimate

    return narrow_estimate(world, estimate(world, request))


def _prepare_call(request: EstimateRequest, call: Call) -> EstimateRequest:
    from berth.questions.size import check_outages

    check_outages(call.reader, request.lose_each, with_coming_nodes=True)
    return request


def _with_settings(request: EstimateRequest, server: ServerSettings) -> EstimateRequest:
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
