"""The questions that the workers answer. The estimator and the rebalancer each have theirs in `question.py`.

An answerer is imported only when its question is asked, to keep start-up short.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from berth.questions.answers import (
    CapacityAnswer,
    CheckAnswer,
    CompareAnswer,
    DoctorAnswer,
    ExplainAnswer,
    SimulateAnswer,
    StatusAnswer,
    WhyAnswer,
)
from berth.questions.gangs_answer import GangsAnswer
from berth.questions.narrowing import empty_scope_warnings, narrow_simulation
from berth.questions.node_answer import NodeAnswer
from berth.questions.question import Call, Question, never
from berth.questions.queues_answer import QueuesAnswer
from berth.questions.requests import (
    CapacityRequest,
    CheckRequest,
    CompareRequest,
    ExplainRequest,
    NodeRequest,
    Request,
    StatusRequest,
    WhatIfRequest,
    WhyRequest,
)
from berth.questions.scope import is_namespace

if TYPE_CHECKING:
    from berth.questions.world import World

W = TypeVar("W", bound=WhatIfRequest)


def _explain(world: World, request: ExplainRequest) -> ExplainAnswer:
    from berth.questions.explain import explain

    world.warnings += empty_scope_warnings(world)
    return explain(world, request)


def _prepare_explain(request: ExplainRequest, _: Call) -> ExplainRequest:
    return replace(request, in_a_call=True)


EXPLAIN = Question(
    name="explain",
    help="""Evaluate each pending pod, alone, against every node.

    \b
    berth explain -f examples/cluster.yaml
    berth explain --kubeconfig ~/.kube/config -f new-deployment.yaml -o json
    """,
    request=ExplainRequest,
    answer=ExplainAnswer,
    answerer=_explain,
    can_be_warm=True,
    holds_nominations=False,  # here pending pods do not see each other
    needs_workloads=never,
    prepare_call=_prepare_explain,
)


def _simulate(world: World, request: WhatIfRequest) -> SimulateAnswer:
    from berth.questions.simulate import simulate

    return narrow_simulation(world, simulate(world, request))


def _prepare_what_if(request: W, call: Call) -> W:
    from berth.questions.size import check_outages

    check_outages(call.reader, request.lose_each, with_coming_nodes=False)
    return request


SIMULATE = Question(
    name="simulate",
    help="""Place the pending pods in queue order, each seeing those before it.

    \b
    berth simulate -f examples/cluster.yaml
    berth simulate -f snapshot.json --drain node-7 --fail-on new-unschedulable
    berth simulate -f snapshot.json --lose-each topology.kubernetes.io/zone
    """,
    request=WhatIfRequest,
    answer=SimulateAnswer,
    answerer=_simulate,
    prepare_call=_prepare_what_if,
)


def _check(world: World, request: CheckRequest) -> CheckAnswer:
    from berth.questions.check import check

    return check(world, request)


CHECK = Question(
    name="check",
    help="""Say whether a change, a drain or a node upgrade would finish, with every pod running.

    The cluster comes from --kubeconfig, --server or the first -f, and every further -f is the change. The exit status
    is 0 for the verdict pass, and 1 for fail and unknown.

    \b
    berth check -f examples/gate/cluster.yaml -n shop -f examples/gate/release.yaml
    helm template shop chart | berth check --context production -n shop -f -
    berth check -f snapshot.json --roll pool=general --surge 1
    """,
    request=CheckRequest,
    answer=CheckAnswer,
    answerer=_check,
    has_markdown=True,
    prepare_call=_prepare_what_if,
)


def _why(world: World, request: WhyRequest) -> WhyAnswer:
    from berth.questions.why import why

    world.warnings += [] if request.pod else empty_scope_warnings(world)
    return why(world, request)


def _why_needs_workloads(request: WhyRequest) -> bool:
    from berth.questions.lookup import may_name_a_workload

    return may_name_a_workload(request.pod)


def _namespace_of_workload(request: WhyRequest) -> str:
    parts = request.pod.split("/")
    if len(parts) == 3:
        return parts[1] if is_namespace(parts[1]) else request.scope.default_namespace
    return "" if request.all_namespaces else request.scope.default_namespace


WHY = Question(
    name="why",
    help="""Say why a pod or a workload is pending and what would help, or why it is where it is. Without a name, list
    what is pending, by owner and reason.

    \b
    berth why -f examples/cluster.yaml
    berth why shop/report -f examples/cluster.yaml
    berth why deploy/web -n shop --server 127.0.0.1:7070
    kubectl berth why shop/web-0 --node node-7
    """,
    request=WhyRequest,
    answer=WhyAnswer,
    answerer=_why,
    can_be_warm=True,
    needs_workloads=_why_needs_workloads,
    workloads_in=_namespace_of_workload,
    settings_from="estimator",
)


def _status(world: World, request: StatusRequest) -> StatusAnswer:
    from berth.questions.status import status

    world.warnings += empty_scope_warnings(world)
    return status(world, request)


STATUS = Question(
    name="status",
    help="""Show on one screen what is requested and free by pool and zone, the largest pod that fits, what is pending,
    the nodes on their way, and what is paused or degraded.

    \b
    berth status -f examples/cluster.yaml
    berth status --server 127.0.0.1:7070 -o json
    """,
    request=StatusRequest,
    answer=StatusAnswer,
    answerer=_status,
    can_be_warm=True,
    needs_workloads=never,
    settings_from="estimator",
)


def _node(world: World, request: NodeRequest) -> NodeAnswer:
    from berth.questions.node import describe_node

    return describe_node(world, request)


NODE = Question(
    name="node",
    help="""Show one node: what is requested and free, its pods and reservations, and who holds each of its devices.

    \b
    berth node a1 -f examples/running.yaml
    berth node gpu-7 --server 127.0.0.1:7070 -o json
    """,
    request=NodeRequest,
    answer=NodeAnswer,
    answerer=_node,
    can_be_warm=True,
    needs_workloads=never,
    settings_from="estimator",
)


def _queues(world: World, _: Request) -> QueuesAnswer:
    from berth.questions.queues import queues

    world.warnings += empty_scope_warnings(world)
    return queues(world)


QUEUES = Question(
    name="queues",
    help="""Show the queues as a tree: what each is guaranteed, uses, borrows and waits for.

    \b
    berth queues -f examples/queues.yaml
    berth queues -n vision --server 127.0.0.1:7070
    """,
    request=Request,
    answer=QueuesAnswer,
    answerer=_queues,
    can_be_warm=True,
    holds_nominations=False,
    needs_workloads=never,
)


def _gangs(world: World, request: Request) -> GangsAnswer:
    from berth.questions.gangs import gangs

    world.warnings += empty_scope_warnings(world)
    return gangs(world, request)


GANGS = Question(
    name="gangs",
    help="""List the gangs: how many members each has and needs, and why it waits.

    \b
    berth gangs -f examples/cluster.yaml
    berth gangs -n training --server 127.0.0.1:7070
    """,
    request=Request,
    answer=GangsAnswer,
    answerer=_gangs,
    can_be_warm=True,
    needs_workloads=never,
    settings_from="estimator",
)


def _capacity(world: World, request: CapacityRequest) -> CapacityAnswer:
    from berth.questions.capacity import capacity

    return capacity(world, request)


CAPACITY = Question(
    name="capacity",
    help="""Say how many more replicas of a workload or pod fit, and what stops the next.

    \b
    berth capacity deployment/shop/web -f examples/cluster.yaml
    """,
    request=CapacityRequest,
    answer=CapacityAnswer,
    answerer=_capacity,
)


def _compare(world: World, request: CompareRequest) -> CompareAnswer:
    from berth.questions.compare import compare

    return compare(world, request)


COMPARE = Question(
    name="compare",
    help="""Place the running pods afresh under two scheduler configurations, and show the nodes used, the stranded
    resources and the spread, beside today's. With -n or -l, the other pods stay where they are.

    \b
    berth compare examples/spread.yaml examples/pack.yaml -f examples/running.yaml
    berth compare current.yaml proposed.yaml --kubeconfig ~/.kube/config -n batch
    """,
    request=CompareRequest,
    answer=CompareAnswer,
    answerer=_compare,
    needs_workloads=never,
    holds_nominations=False,
)


def _doctor(world: World, _: Request) -> DoctorAnswer:
    from berth.questions.doctor import doctor

    answer = doctor(world)
    answer.warnings += empty_scope_warnings(world)
    return answer


DOCTOR = Question(
    name="doctor",
    help="""List what berth does not support in a cluster and a configuration, and the permissions that the kubeconfig
    lacks.

    \b
    berth doctor --kubeconfig ~/.kube/config --config scheduler.yaml
    berth doctor -f examples/cluster.yaml
    """,
    request=Request,
    answer=DoctorAnswer,
    answerer=_doctor,
)
