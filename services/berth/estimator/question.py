"""The entry of `estimate`. It is quick to import: the solver is loaded only when the question is asked."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.questions.answers import EstimateAnswer
from berth.questions.question import Call, Question
from berth.questions.requests import EstimateRequest

if TYPE_CHECKING:
    from berth.questions.world import World


def _estimate(world: World, request: EstimateRequest) -> EstimateAnswer:
    from berth.estimator.answer import estimate

    return estimate(world, request)


def _prepare_call(request: EstimateRequest, call: Call) -> EstimateRequest:
    from berth.questions.size import check_outages

    check_outages(call.reader, request.lose_each, with_coming_nodes=True)
    return replace(request, limits={**call.settings.limits, **request.limits})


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
    served_file=attrgetter("node_groups"),
    prepare_call=_prepare_call,
)
