"""Stand-ins for Kubernetes' own controllers: the kubelet, the workloads' controllers and the volume controller."""

from msgspec.structs import replace

from berth.model.pod import Pod
from berth.model.storage import Volume, VolumeClaim
from tests.simulation.workloads import NETWORK
from tests.support.objects import local_volume_json, parse


class Controllers:
    def __init__(self, world):
        self._world, self._api = world, world.api
        world.api.observers.append(self._observe)

    def _soon(self, longest, act, obj):
        self._world.loop.call_outside(self._world.network.random.uniform(0.05, longest), act, obj)

    def _observe(self, old, new):
        if isinstance(old, Pod):
            self._pod_changed(old, new)
        elif isinstance(new, Volume) and new.claim and not (old and old.claim):
            self._soon(1, self._bind_claim, new)
        elif isinstance(new, VolumeClaim) and new.selected_node and not old.selected_node:
            self._soon(2, self._provision, new)

    def _pod_changed(self, old, new):
        begins_to_go = not old.terminating and (new is None or new.terminating)
        if new and begins_to_go:
            self._soon(3, self._finish_deletion, new)
        if old.owner and old.owner.kind == "StatefulSet":
            if new is None:
                self._soon(0.5, lambda pod: self._world.workloads.create(pod, name=pod.name), old)
        elif old.owner and begins_to_go:
            self._soon(0.5, self._world.workloads.create, old)

    def _finish_deletion(self, pod):
        if self._api.current(pod):
            self._api.delete(pod)

    def _bind_claim(self, volume):
        claim = self._api.claims[volume.claim]
        if not claim.bound:
            self._api.put(replace(claim, volume=volume.name, bound=True))
        elif claim.volume != volume.name:
            self._api.put(replace(volume, claim="", claim_uid=""))

    def _provision(self, claim):
        if self._world.network.chance(0.3):  # it cannot serve that node
            self._api.put(replace(self._api.claims[claim.key], selected_node=""))
        else:
            volume = parse(local_volume_json(self._world.new_name("made"), NETWORK, claim.selected_node))
            self._api.put(replace(volume, claim=claim.key, claim_uid=claim.uid, available=False))
