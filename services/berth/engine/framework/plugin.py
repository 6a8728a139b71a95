"""The extension points. A plugin inherits from each one that it serves.

Nothing here needs NumPy at run time, so the queue and the binder can load their plugins without it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from berth.model.decision import ClusterEvent
from berth.model.node import Node
from berth.model.outage import Outage
from berth.model.pod import Allocation, Pod
from berth.model.shape import Shape
from berth.model.strict import Strict

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from berth.engine.arrays import Floats, Mask
    from berth.engine.framework.verdict import Verdict
    from berth.engine.kernels.recipe import FilterFormula, ScoreFormula
    from berth.engine.state.cluster import Cluster
    from berth.engine.state.nodes import Nodes


STRANDED_CLAIMS = "stranded claims"  # in a cycle's state: the keys of those that the pod would be better off without


class Cycle:
    """One attempt to place one pod. `state` is for what a plugin's earlier step tells its later ones."""

    __slots__ = "cluster", "finished_since", "nodes", "now", "passed_so_far", "pod", "score_plugins", "state"

    def __init__(self, pod: Pod, cluster: Cluster, now: float) -> None:
        self.pod = pod
        self.cluster = cluster
        self.nodes = cluster.nodes
        self.now = now
        self.finished_since = now - pod.count_finished if pod.count_finished else None
        self.state: dict[str, Any] = {}
        self.passed_so_far: Sequence[Mask] = ()  # the nodes that each earlier filter has passed
        self.score_plugins: Sequence[Plugin] = ()


class FilterError(Exception):
    """A fault of the pod's own objects, in kube-scheduler's words, which fails it on every node."""


class PluginFailed(Exception):
    def __init__(self, plugin: str, error: Exception) -> None:
        self.plugin, self.is_the_pods_fault = plugin, isinstance(error, FilterError)
        if self.is_the_pods_fault:
            super().__init__(f'running "{plugin}" filter plugin: {error}')
        else:
            super().__init__(f"plugin {plugin} failed: {type(error).__name__}: {error}")


class Plugin(ABC):  # noqa: B024 - the extension points have the abstract methods
    Args: ClassVar[type[Strict]] = Strict  # the fields of its `pluginConfig`
    wakes_on: ClassVar[ClusterEvent] = (
        ClusterEvent.ANYTHING
    )  # what, besides a change to a node, can help a pod that it rejected
    # What berth's own plugins declare, so that the engine can save work without knowing what they are about.
    reads: ClassVar[tuple[str, ...] | None] = None  # the fields of the pod that its verdict depends on; None: any
    only_for: ClassVar[tuple[str, ...]] = ()  # it has no say on a pod with all of these fields empty,
    only_for_labels: ClassVar[tuple[str, ...]] = ()  # and none of these labels
    owners_in_formulas: ClassVar[tuple[str, ...]] = ()  # the kinds of owner that its formulas tell apart
    checks_capacity: ClassVar[bool] = (
        False  # its filter asks only whether the node has enough left, whatever its labels
    )

    def __init__(self, args: Any) -> None:
        self.args = args
        self.name = type(self).__name__

    def labels_read(self, pod: Pod, cluster: Cluster) -> Iterable[str]:
        """The keys of the pod's labels that its verdict depends on, beside `only_for_labels`."""
        return ()

    def labels_in_formulas(self, cluster: Cluster) -> Iterable[str]:
        """The keys of the labels that its formulas depend on, beside those by which pods are counted."""
        return ()

    def requests_checked(self, cycle: Cycle) -> Sequence[tuple[str, int]]:
        """The resources, with their amounts, without which its filter rejects a node."""
        return ()

    def most_on_each_node(self, cycle: Cycle) -> Floats | None:
        """No more pods like this one would pass its filter on each node. None if it cannot tell."""
        return None

    def need_for(self, outage: Outage, pod: Pod, cluster: Cluster) -> str:
        """If its verdict may depend on a kind that cannot be read: the start of a reason, such as "its rules need"."""
        return ""

    def beyond_preemption(self, cycle: Cycle, below: int) -> Mask | None:
        """Nodes that its filter would reject even without their pods below this priority. Any may be left out."""
        return None


class PreEnqueue(Plugin):
    @abstractmethod
    def pre_enqueue(self, pod: Pod) -> str | None:
        """A reason to leave the pod alone until it changes, or None."""


class QueueSort(Plugin):
    @abstractmethod
    def sort_key(self, pod: Pod) -> Any:
        """Lower goes first."""

    def in_order(self, pods: Sequence[Pod]) -> list[Pod]:
        return sorted(pods, key=self.sort_key)


class PreFilter(Plugin):
    @abstractmethod
    def pre_filter(self, cycle: Cycle) -> str | None:
        """A reason why the pod can run nowhere, or None."""


class Filter(Plugin):
    @abstractmethod
    def filter(self, cycle: Cycle) -> Verdict:
        """Evaluate all nodes at once."""

    def filters_shape(self, shape: Shape) -> bool:
        """False if it passes every pod of this shape everywhere, so that it need not be asked."""
        return True

    def filter_formulas(self, cycle: Cycle) -> Sequence[FilterFormula] | None:
        """Its filter for all like pods, as `framework.recipes` defines them. None if it must be called for each."""
        return None


class ShapeFilter(Plugin):
    reads = ("shape",)

    @abstractmethod
    def filter(self, shape: Shape, nodes: Nodes) -> Verdict:
        """Evaluate all nodes at once. The verdict is reused for each pod of the shape, until a node changes."""


class NodeFilter(Plugin):
    @abstractmethod
    def filter(self, pod: Pod, node: Node, cycle: Cycle) -> str | None:
        """Why the pod must not run on the node, or None."""


class PreScore(Plugin):
    @abstractmethod
    def pre_score(self, cycle: Cycle, feasible: Mask) -> None: ...


class NormalizeScore(Plugin):
    @abstractmethod
    def normalize(self, cycle: Cycle, scores: Floats, feasible: Mask) -> ArrayLike:
        """Bring the feasible nodes' scores between 0 and 100."""


class Score(Plugin):
    @abstractmethod
    def score(self, cycle: Cycle, feasible: Mask) -> ArrayLike | None:
        """A score from 0 to 100 for each node, one number for all, or None for no opinion."""

    def scores_shape(self, shape: Shape) -> bool:
        """False if it has no opinion on any pod of this shape, so that it need not be asked."""
        return True

    def score_formulas(self, cycle: Cycle) -> Sequence[ScoreFormula] | None:
        """Like `Filter.filter_formulas`: one formula, or none for no opinion."""
        return None


class ShapeScore(Plugin):
    @abstractmethod
    def score(self, shape: Shape, nodes: Nodes) -> Floats | int | None:
        """Like `Score.score`, but reused for each pod of the shape until a node changes."""

    def scale(self, scores: Floats, highest: float) -> Floats:
        """Bring the scores between 0 and 100, given the highest among the feasible nodes."""
        return scores


class NodeScore(Plugin):
    @abstractmethod
    def score(self, pod: Pod, node: Node, cycle: Cycle) -> float:
        """From 0 to 100. It is asked only about feasible nodes."""


class ChoosesDevices(Plugin):
    """A score plugin that also has a say in which of the chosen node's devices the pod gets."""

    @abstractmethod
    def device_order(self, cycle: Cycle, node: str) -> Sequence[int]:
        """Slots of the device inventory, to be tried before the others. It is only an order: any may be passed over."""


class Reserve(Plugin):
    @abstractmethod
    def reserve(self, cycle: Cycle, node: str) -> Iterable[Allocation]:
        """What else the placement takes. It is in `cluster.allocations` for as long as the pod is on the node."""

    def adopt(self, cycle: Cycle, node: str) -> Iterable[Allocation]:
        """What a pod has that is bound with no record of it. No filter has run in this cycle."""
        return self.reserve(cycle, node)


class Permit(Plugin):
    @abstractmethod
    def permit(self, cycle: Cycle, node: str) -> str | None:
        """A reason not to place the pod yet, or None. The pod is tried again later, and takes no capacity meanwhile."""


class PreBind(Plugin):
    @abstractmethod
    async def pre_bind(self, pod: Pod, node: str, holds: tuple[Allocation, ...]) -> None:
        """Runs in the binder, and may do I/O. It may run twice. If it raises, the pod is planned again."""


class Bind(Plugin):
    @abstractmethod
    async def bind(self, pod: Pod, node: str) -> bool:
        """Whether it bound the pod. It must give the pod's UID and version as preconditions."""


class PostBind(Plugin):
    @abstractmethod
    async def post_bind(self, pod: Pod, node: str) -> None: ...
