"""Finding the pod or the workload that a question names, in the ways that kubectl would."""

from __future__ import annotations

import bisect
from collections.abc import Iterable

from berth.manifests.extras import EXTRAS
from berth.manifests.references import SHORT_NAMES
from berth.model.errors import BadInput, NotFound, suggestion
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.questions.pod_directory import PodDirectory
from berth.questions.requests import Request
from berth.questions.workloads import BUILT_IN_KINDS, WorkloadName, Workloads
from berth.questions.world import World

_FORMS = "POD, NAMESPACE/POD, KIND/NAME or KIND/NAMESPACE/NAME"
_REACH = 1000  # names on each side of a misspelt one; comparing with all of a large cluster would take seconds


def find(world: World, workloads: Workloads, name: str, request: Request) -> Pod | WorkloadName:
    try:
        found = _find(world, workloads, name, request)
    except NotFound as error:
        unread = [outage.problem for outage in world.cluster.objects(Outage).values()]
        raise NotFound(f"{error} ({'; '.join(unread)})" if unread else str(error)) from None
    if request.scope.only_namespace not in ("", found.namespace):
        raise BadInput(f'"{name}" is not in the namespace {request.namespace}', "--namespace")
    return found


def _find(world: World, workloads: Workloads, name: str, request: Request) -> Pod | WorkloadName:
    """`job/x` is the pod x of the namespace job if there is one, unless -n says which namespace is meant."""
    parts = name.split("/")
    if len(parts) > 3 or not all(parts):
        raise BadInput(f'"{name}" is none of {_FORMS}')
    if request.selector:
        raise BadInput("give a name or --selector, not both")
    pods = world.pods
    pod = pods.get(name)
    if len(parts) == 1:
        return _find_pod(pods, workloads, "", name, request)
    if len(parts) == 2 and pod and request.namespace in ("", parts[0]):
        if (kind := _kind_named(parts[0], map(str.lower, BUILT_IN_KINDS))) and (
            namesake := WorkloadName(kind, request.scope.default_namespace, parts[1])
        ) in workloads.in_namespace(namesake.namespace):
            world.warnings.append(f"{name} was taken as NAMESPACE/POD; for the workload, ask about {namesake}")
        return pod
    kinds = {"pod", *workloads.kinds()}
    kind = _kind_named(parts[0], kinds)
    if not kind and len(parts) == 3:
        raise NotFound(f'there is no workload of the kind "{parts[0]}"{suggestion(parts[0], kinds)}')
    if not kind and pod:
        return pod
    if not kind:
        hint = _nearest_pod(name, pods) or suggestion(parts[0], kinds, cutoff=0.7)
        raise NotFound(f'there is no pod "{name}"{hint}')
    namespace = parts[1] if len(parts) == 3 else ""
    if kind == "pod":
        return _find_pod(pods, workloads, namespace, parts[-1], request)
    return _find_workload(workloads, kind, namespace, parts[-1], request)


def may_name_a_workload(name: str) -> bool:
    """As far as can be told before the objects are read."""
    parts = name.split("/")
    kinds = [kind.partition(".")[0].lower() for kind in (*BUILT_IN_KINDS, *EXTRAS)]
    return len(parts) > 2 or (len(parts) == 2 and bool(_kind_named(parts[0], kinds)))


def _kind_named(word: str, kinds: Iterable[str]) -> str:
    """`deploy`, `Deployments` and `deployment.apps` all name one kind. Empty if the word names none of these."""
    word = word.lower().partition(".")[0]
    in_full = SHORT_NAMES.get(word, "").lower().partition(".")[0]
    return next((kind for kind in kinds if kind in (word, word.removesuffix("s"), in_full)), "")


def _find_pod(pods: PodDirectory, workloads: Workloads, namespace: str, name: str, request: Request) -> Pod:
    key = f"{namespace or request.scope.default_namespace}/{name}"
    everywhere = request.all_namespaces and not namespace
    if not everywhere and (pod := pods.get(key)):
        return pod
    named = {pod.key: pod for pod in pods.named(name)}
    namesakes = sorted(named)
    if everywhere and namesakes:
        return named[_only(namesakes)]
    namesakes += [] if namesakes else sorted(map(str, workloads.named(name)))
    hint = f'; did you mean "{namesakes[0]}"?' if namesakes else _nearest_pod(key, pods)
    raise NotFound(f'there is no pod "{name if everywhere else key}"{hint}')


def _find_workload(workloads: Workloads, kind: str, namespace: str, name: str, request: Request) -> WorkloadName:
    wanted = WorkloadName(kind, namespace or request.scope.default_namespace, name)
    everywhere = request.all_namespaces and not namespace
    neighbours = workloads.in_namespace(wanted.namespace)
    if wanted in neighbours and not everywhere:
        return wanted
    namesakes = {str(workload): workload for workload in workloads.named(name)}
    of_kind = [key for key, workload in namesakes.items() if workload.kind == kind]
    if everywhere and of_kind:
        return namesakes[_only(of_kind)]
    if namesakes:
        hint = f'; did you mean "{(of_kind or list(namesakes))[0]}"?'
    else:
        others = [workload.name for workload in neighbours if workload.kind == kind]
        hint = _nearest(name, others)
    raise NotFound(f'there is no workload "{wanted}" among the objects, and no pod of it{hint}')


def _only(keys: list[str]) -> str:
    if len(keys) > 1:
        raise BadInput(f"{len(keys)} namespaces have that name in them: say which, as in {keys[0]} or {keys[1]}")
    return keys[0]


def _nearest(name: str, known: Iterable[str]) -> str:
    ordered = sorted(known)
    at = bisect.bisect(ordered, name)
    return suggestion(name, ordered[max(0, at - _REACH) : at + _REACH])


def _nearest_pod(key: str, pods: PodDirectory) -> str:
    """A namespace in common is not enough, though it would make any two short names look alike."""
    keys = pods.keys_around(key, _REACH)
    has_a_like_name = suggestion(key.partition("/")[2], (other.partition("/")[2] for other in keys))
    return suggestion(key, keys) if has_a_like_name else ""


def find_sample(world: World, name: str, request: Request) -> tuple[str, Pod]:
    """A full name, and a pod like its next. Without a name: the one workload or pending pod that there is."""
    samples = world.input.samples
    if not name:
        scope = request.scope
        choices = {key: pod for key, pod in samples.items() if scope.includes(pod)}
        choices = choices or {pod.key: pod for pod in world.pending if scope.includes(pod)}
        if len(choices) != 1:
            raise BadInput(f"say which of {len(choices)} workloads or pending pods, as in deployment/default/web")
        return next(iter(choices.items()))
    workloads = Workloads(world)
    found = find(world, workloads, name, request)
    if isinstance(found, Pod):
        return found.key, found
    if str(found) in samples:
        return str(found), samples[str(found)]
    pods = workloads.pods_of(found)
    if found.kind == "daemonset" or not pods:
        problem = (
            "has one pod for each node, not replicas" if found.kind == "daemonset" else "has no template or pod here"
        )
        raise BadInput(f"{found} {problem}")
    return str(found), max(pods, key=lambda pod: (pod.created, pod.name))
