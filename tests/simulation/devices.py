"""Devices in the simulation: what there is, the API server's and the controller's parts, and the checks."""

from collections import Counter

from msgspec.structs import replace

from berth.model import writes
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.model.resource_claims import CLAIM_FINALIZER, DEVICES, ResourceClaim, claim_use
from tests.simulation.checks import require_none
from tests.support.live_devices import gpu_claim, gpu_class, gpu_slice, shared_memory
from tests.support.objects import parse

_SHARED_NODE, _SHARES = "n2", 2  # its one device takes so many claims
_DEVICES_ON = {"n0": 2, "n1": 1, _SHARED_NODE: 1}
PUBLISHED = [
    parse(gpu_class()),
    *(
        parse(gpu_slice(node, count, **shared_memory(str(_SHARES), default="1") if node == _SHARED_NODE else {}))
        for node, count in _DEVICES_ON.items()
    ),
]
CLAIM = parse(gpu_claim("claim"))


def claims_of(pod, claims):
    return [claims[f"{pod.namespace}/{entry.claim}"] for entry in pod.resource_claims]


def node_of(result):
    """Every claim here has one device, of a pool that is named after its node."""
    return result.devices[0].pool


def _overbooked(results):
    """`results` are pairs of a claim's key and an allocation for it. A claim ends with only one."""
    users = Counter(device for _, device in {(key, result.devices[0].device_id) for key, result in results})
    return [device for device, count in users.items() if count > (_SHARES if device.pool == _SHARED_NODE else 1)]


def _used_by(allocations):
    return [
        (allocation.key, claim_use(allocation).result) for allocation in allocations if allocation.plugin == DEVICES
    ]


class ClaimServer:
    """The API server's part. As in Kubernetes, an announcement outlasts the allocation, and may count again."""

    def __init__(self, api):
        self._api, self._claims = api, api.tables[ResourceClaim]
        self._annotations = {}  # by the claim's key
        self.sent = []  # writes, any of which may be delivered again, at any time

    def put(self, claim, **fields):
        claim = replace(claim, **fields)
        is_announced = claim.allocation is None and CLAIM_FINALIZER in claim.finalizers
        self._api.put(replace(claim, allocating=self._annotations.get(claim.key) if is_announced else None))

    def can_land(self, write):
        return self._claims[write.claim.key].version == write.claim.version

    def land(self, write):
        claim = self._claims[write.claim.key]
        if isinstance(write, writes.ReserveClaim):
            if claim.allocation is None:
                return 422
            if write.consumer not in claim.reserved_for:
                self.put(claim, reserved_for=(*claim.reserved_for, write.consumer))
            return 200
        if not self.can_land(write):
            return 409
        if isinstance(write, writes.AnnounceAllocation):
            self._annotations[claim.key] = write.result
            self.put(claim, finalizers=(CLAIM_FINALIZER,))
        elif isinstance(write, writes.WithdrawAnnouncement):
            del self._annotations[claim.key]
            self.put(claim, finalizers=())
        elif isinstance(write, writes.AllocateClaim):
            self.put(claim, allocation=write.claim.allocating, reserved_for=(write.consumer,))
        elif isinstance(write, writes.ReleaseClaim):
            self.put(claim, reserved_for=write.remaining, allocation=None if write.deallocate else claim.allocation)
        else:
            self.put(claim)
        return 200

    def allocations(self):
        """Those that claims have, and those that may still land."""
        self.sent[:] = dict.fromkeys(filter(self.can_land, self.sent))
        on_their_way = [write.claim for write in self.sent if isinstance(write, writes.AllocateClaim)]
        landed = [(claim.key, claim.allocation) for claim in self._claims.values() if claim.allocation]
        return landed + [(claim.key, claim.allocating) for claim in on_their_way]


class ClaimController:
    """Takes deleted pods off their claims. It deallocates a claim that has none left, and then lifts its finalizer."""

    def __init__(self, world):
        self._world, self._api, self._server = world, world.api, world.claim_server
        world.api.observers.append(self._observe)

    def _observe(self, old, new):
        if isinstance(old, Pod) and new is None:
            for claim in claims_of(old, self._api.tables[ResourceClaim]):
                self._soon(self._unreserve, claim.key)
        elif isinstance(new, ResourceClaim) and new.reserved_for:
            self._soon(self._unreserve, new.key)

    def _soon(self, act, key):
        self._world.loop.call_outside(self._world.network.random.uniform(0.05, 1), act, key)

    def _unreserve(self, key):
        claim, uids = self._api.tables[ResourceClaim][key], {pod.uid for pod in self._api.pods.values()}
        remaining = tuple(consumer for consumer in claim.reserved_for if consumer.uid in uids)
        if remaining != claim.reserved_for:
            self._server.put(claim, reserved_for=remaining, allocation=claim.allocation if remaining else None)
            self._soon(self._lift_finalizer, self._api.tables[ResourceClaim][key])

    def _lift_finalizer(self, seen):
        if seen.allocation is None and self._api.tables[ResourceClaim][seen.key] is seen:
            self._server.put(seen, finalizers=())


class DeviceChecks:
    """Promise 1, for devices."""

    def __init__(self, world):
        self._world, self._api, self._server = world, world.api, world.claim_server
        self._claims = world.api.tables[ResourceClaim]
        world.api.observers.append(self._observe)

    def _observe(self, old, new):
        if isinstance(new, ResourceClaim):
            self.check_writes()
        if isinstance(new, ResourceClaim) or (isinstance(new, Pod) and new.resource_claims):
            require_none(self._pods_without_their_devices())

    def check_writes(self):
        require_none(f"device {device} is given twice" for device in _overbooked(self._server.allocations()))

    def _pods_without_their_devices(self):
        for pod in self._api.bound_pods():
            for claim in claims_of(pod, self._claims):
                is_reserved = any(consumer.uid == pod.uid for consumer in claim.reserved_for)
                if not (is_reserved and claim.finalizers and node_of(claim.allocation) == pod.node_name):
                    yield f"{pod.name} is bound to {pod.node_name} without the device of {claim.key}"

    def bad_assumption(self, log, new):
        """On the log at the moment of the commit."""
        planned = _used_by(new.allocations)
        if len(planned) < len(log.pods[new.uid].resource_claims):
            yield f"{new.uid} is placed with no device"
        held = [pair for assumption in log.assumptions.values() for pair in _used_by(assumption.allocations)]
        held += [(claim.key, claim.allocation) for claim in log.of(ResourceClaim).values() if claim.allocation]
        for key, result in planned:
            if node_of(result) != new.node:
                yield f"{new.uid} cannot reach the device of {key} from {new.node}"
            if result.devices[0].device_id in _overbooked([*held, (key, result)]):
                yield f"device {result.devices[0].device_id} is given twice, in the log"

    def has_device(self, pod, node):
        """Whether the pod's claim could be used on the node, whatever is promised to other pods."""
        log = self._world.log_checks.log
        promises = (*log.assumptions.values(), *log.of(Reservation).values())
        held = [pair for promise in promises for pair in _used_by(promise.allocations)] + self._server.allocations()
        for claim in claims_of(pod, self._claims):
            if own := [result for key, result in held if key == claim.key]:
                return all(node_of(result) == node.name for result in own)
            users = len({key for key, result in held if node_of(result) == node.name})
            return users < (_SHARES if node.name == _SHARED_NODE else _DEVICES_ON.get(node.name, 0))
        return True

    def idle_devices(self):
        """At rest, a claim holds a device only for a pod that is bound."""
        bound = {claim.key for pod in self._api.bound_pods() for claim in claims_of(pod, self._claims)}
        for claim in self._claims.values():
            if (claim.allocation or claim.allocating) and claim.key not in bound:
                yield f"{claim.key} holds a device for no pod"
