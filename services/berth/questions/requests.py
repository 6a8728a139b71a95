"""What each question may be given, besides the objects.

A field that is marked with `Flag` or `Argument` is on the question's command line. A field of the RPC's request
message fills the field of the same name.
"""

from typing import Annotated, NamedTuple

from berth.model.quantity import Quantity
from berth.model.strict import Strict
from berth.questions.scope import Scope


class Flag(NamedTuple):
    help: str
    metavar: str | None = None
    name: str | None = None  # if it is not the field's
    short: str | None = None


class Argument(NamedTuple):
    required: bool
    metavar: str | None = None
    names_an_object: bool = False  # so `deploy web` may stand for `deploy/web`


_Limits = Annotated[
    dict[str, Quantity], Flag("The most that the whole cluster may have.", "RESOURCE=AMOUNT", name="--limit")
]
_Price = Annotated[str, Flag("Hourly rates for nodes with no listed price.", "cpu=X,memory=X,gpu=X")]


class Request(Strict, frozen=True):
    at: float = 0.0  # the time to answer for; 0: now
    call_extenders: bool = False
    namespace: Annotated[
        str, Flag("Report on this namespace. It is also that of names and objects that lack one.", "NAME", short="-n")
    ] = ""
    all_namespaces: Annotated[bool, Flag("Report on every namespace, even with -n.", short="-A")] = False
    selector: Annotated[str, Flag("Report on the pods with these labels.", "SELECTOR", short="-l")] = ""
    context_namespace: str = ""  # of the kubeconfig's context, if the cluster comes from one
    served: bool = False  # the cluster is a running berth's, so a pod of another scheduler is really that one's

    @property
    def scope(self) -> Scope:
        """Made anew at each use, so keep it outside a loop."""
        return Scope.of(self.namespace, self.all_namespaces, self.selector, self.context_namespace)


class ExplainRequest(Request, frozen=True):
    in_a_call: bool = False  # over gRPC, where answers must be smaller


class WhyRequest(Request, frozen=True):
    pod: Annotated[str, Argument(required=False, metavar="[POD | NAMESPACE/POD | KIND/NAME]", names_an_object=True)] = (
        ""
    )
    node: Annotated[str, Flag("Say what keeps the pod off this node, or how it scores there.")] = ""


class StatusRequest(Request, frozen=True):
    pass


class NodeRequest(Request, frozen=True):
    name: Annotated[str, Argument(required=True, metavar="NAME")] = ""


class CapacityRequest(Request, frozen=True):
    pod: Annotated[
        str, Argument(required=False, metavar="[KIND/NAMESPACE/NAME | NAMESPACE/POD]", names_an_object=True)
    ] = ""


class WhatIfRequest(Request, frozen=True):
    """What to do to the cluster before answering."""

    drain: Annotated[tuple[str, ...], Flag("Cordon the nodes and evict their pods.", "NODE|SELECTOR")] = ()
    lose: Annotated[tuple[str, ...], Flag("Let the nodes with this label fail first.", "LABEL=VALUE")] = ()
    lose_each: Annotated[str, Flag("Answer once more for the loss of each value of the label.", "LABEL")] = ""
    roll: Annotated[str, Flag("Replace the matching nodes one after another, as an upgrade does.", "SELECTOR")] = ""
    surge: Annotated[int, Flag("With --roll: so many new nodes join ahead.", "N")] = 0


class CheckRequest(WhatIfRequest, frozen=True):
    pass


class EstimateRequest(WhatIfRequest, frozen=True):
    scale_down: Annotated[bool, Flag("Also list the nodes that can be drained.")] = False
    limits: _Limits = {}
    prefer_priority: Annotated[bool, Flag("Use groups of higher spec.priority first, whatever they cost.")] = False
    solver_seconds: Annotated[float, Flag("The time budget; by default it grows with the backlog.")] = 0.0
    price: _Price = ""


class SavingsRequest(Request, frozen=True):
    max_moves: Annotated[int | None, Flag("Move at most so many pods.", "N")] = None
    headroom: Annotated[str, Flag("The CPU and memory to leave free on a node that gets pods.", "PERCENT")] = ""
    price: _Price = ""
    limits: _Limits = {}


class RebalanceRequest(Request, frozen=True):
    # These are a running berth's: see ServerSettings.
    other_schedulers: bool = False
    balance_window_seconds: float = 0.0
    recent_evictions: dict[str, int] = {}
    unbound: tuple[str, ...] = ()


class ConfigFile(Strict, frozen=True):
    name: str = ""  # for the answer and for errors
    text: str = ""  # a KubeSchedulerConfiguration, in YAML or JSON


class CompareRequest(Request, frozen=True):
    first: ConfigFile = ConfigFile()
    second: ConfigFile = ConfigFile()
