"""A typed client for a running berth. This module is public, and stays compatible.

with Client("127.0.0.1:7070") as berth:
    print(berth.why("shop/web-0").remedies)
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypedDict, Unpack

import grpc

from berth.model.limits import SETTINGS_SECONDS, WHAT_IF_SECONDS
from berth.v1 import binder_pb2, cluster_pb2, estimator_pb2, queue_pb2, rebalancer_pb2, worker_pb2
from berth.v1.binder_pb2_grpc import BinderServiceStub
from berth.v1.cluster_pb2_grpc import ClusterServiceStub
from berth.v1.estimator_pb2_grpc import EstimatorServiceStub
from berth.v1.questions_pb2 import Decision, Objects, Placement, ServerSettings, Subject, WhatIf
from berth.v1.queue_pb2_grpc import QueueServiceStub
from berth.v1.rebalancer_pb2_grpc import RebalancerServiceStub
from berth.v1.worker_pb2_grpc import WorkerServiceStub

__all__ = ["Client", "Manifests", "Scope", "WhatIf"]

Manifests = str | Iterable[Mapping[str, Any]]  # YAML or JSON text, or Kubernetes objects as dicts


class _Call(TypedDict):
    metadata: tuple[tuple[str, str], ...]
    timeout: float | None


def _objects(objects: Manifests) -> Objects:
    return Objects(manifests=objects if isinstance(objects, str) else json.dumps(list(objects)))


class Scope(TypedDict, total=False):
    """The commands' -n, -A and -l, which every question takes as keywords."""

    namespace: str
    all_namespaces: bool
    selector: str


def _subject(objects: Manifests, isolated: bool, scope: Scope) -> Subject:
    return Subject(objects=_objects(objects), isolated=isolated, **scope)


class Client:
    """Each method is one RPC, described in protos/berth/v1, and raises `grpc.RpcError`.

    A question is about the served cluster with `objects` added, or with `isolated` about the objects alone.
    """

    def __init__(self, address: str, *, token: str = "", authority: bytes | None = None, tls: bool = False) -> None:
        """`authority` is a PEM certificate to trust; `tls` without it trusts the system's."""
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
        ]
        if tls or authority:
            self.channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(authority), options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self._call = _Call(
            metadata=(("authorization", f"Bearer {token}"),) if token else (), timeout=WHAT_IF_SECONDS + 10
        )
        self._quick_call = _Call(metadata=self._call["metadata"], timeout=SETTINGS_SECONDS)
        self._worker, self._cluster = WorkerServiceStub(self.channel), ClusterServiceStub(self.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def explain(
        self, objects: Manifests = "", *, isolated: bool = False, **scope: Unpack[Scope]
    ) -> worker_pb2.ExplainResponse:
        return self._worker.Explain(worker_pb2.ExplainRequest(subject=_subject(objects, isolated, scope)), **self._call)

    def simulate(
        self, objects: Manifests = "", *, isolated: bool = False, what_if: WhatIf | None = None, **scope: Unpack[Scope]
    ) -> worker_pb2.SimulateResponse:
        return self._worker.Simulate(
            worker_pb2.SimulateRequest(subject=_subject(objects, isolated, scope), what_if=what_if), **self._call
        )

    def check(
        self,
        change: Manifests = "",
        *,
        cluster: Manifests | None = None,
        what_if: WhatIf | None = None,
        **scope: Unpack[Scope],
    ) -> worker_pb2.CheckResponse:
        """Against the served cluster, unless another is given."""
        subject = _subject(cluster or "", cluster is not None, scope)
        subject.change.CopyFrom(_subject(change, False, {}).objects)
        return self._worker.Check(worker_pb2.CheckRequest(subject=subject, what_if=what_if), **self._call)

    def why(
        self, pod: str = "", objects: Manifests = "", *, isolated: bool = False, node: str = "", **scope: Unpack[Scope]
    ) -> worker_pb2.WhyResponse:
        return self._worker.Why(
            worker_pb2.WhyRequest(subject=_subject(objects, isolated, scope), pod=pod, node=node), **self._call
        )

    def status(
        self, objects: Manifests = "", *, isolated: bool = False, **scope: Unpack[Scope]
    ) -> worker_pb2.StatusResponse:
        return self._worker.Status(worker_pb2.StatusRequest(subject=_subject(objects, isolated, scope)), **self._call)

    def node(
        self, name: str, objects: Manifests = "", *, isolated: bool = False, **scope: Unpack[Scope]
    ) -> worker_pb2.NodeResponse:
        request = worker_pb2.NodeRequest(subject=_subject(objects, isolated, scope), name=name)
        return self._worker.Node(request, **self._call)

    def queues(
        self, objects: Manifests = "", *, isolated: bool = False, **scope: Unpack[Scope]
    ) -> worker_pb2.QueuesResponse:
        return self._worker.Queues(worker_pb2.QueuesRequest(subject=_subject(objects, isolated, scope)), **self._call)

    def gangs(
        self, objects: Manifests = "", *, isolated: bool = False, **scope: Unpack[Scope]
    ) -> worker_pb2.GangsResponse:
        return self._worker.Gangs(worker_pb2.GangsRequest(subject=_subject(objects, isolated, scope)), **self._call)

    def capacity(
        self, of: str, objects: Manifests = "", *, isolated: bool = False, **scope: Unpack[Scope]
    ) -> worker_pb2.CapacityResponse:
        return self._worker.Capacity(
            worker_pb2.CapacityRequest(subject=_subject(objects, isolated, scope), pod=of), **self._call
        )

    def compare(
        self, first: str, second: str, objects: Manifests = "", *, isolated: bool = False, **scope: Unpack[Scope]
    ) -> worker_pb2.CompareResponse:
        """`first` and `second` are the texts of two KubeSchedulerConfigurations."""
        request = worker_pb2.CompareRequest(
            subject=_subject(objects, isolated, scope),
            first=worker_pb2.ConfigFile(text=first),
            second=worker_pb2.ConfigFile(text=second),
        )
        return self._worker.Compare(request, **self._call)

    def doctor(
        self, objects: Manifests = "", *, isolated: bool = False, **scope: Unpack[Scope]
    ) -> worker_pb2.DoctorResponse:
        return self._worker.Doctor(worker_pb2.DoctorRequest(subject=_subject(objects, isolated, scope)), **self._call)

    def estimate(
        self,
        objects: Manifests = "",
        *,
        isolated: bool = False,
        what_if: WhatIf | None = None,
        scale_down: bool = False,
        **scope: Unpack[Scope],
    ) -> estimator_pb2.EstimateResponse:
        request = estimator_pb2.EstimateRequest(
            subject=_subject(objects, isolated, scope), what_if=what_if, scale_down=scale_down
        )
        return EstimatorServiceStub(self.channel).Estimate(request, **self._call)

    def savings(
        self, objects: Manifests = "", *, isolated: bool = False, max_moves: int | None = None, headroom: str = ""
    ) -> estimator_pb2.SavingsResponse:
        """`headroom` is as on the command line: "10%" or "0.1"."""
        request = estimator_pb2.SavingsRequest(
            subject=_subject(objects, isolated, {}), max_moves=max_moves, headroom=headroom
        )
        return EstimatorServiceStub(self.channel).Savings(request, **self._call)

    def rebalance(
        self, objects: Manifests = "", *, isolated: bool = False, **scope: Unpack[Scope]
    ) -> rebalancer_pb2.RebalanceResponse:
        request = rebalancer_pb2.RebalanceRequest(subject=_subject(objects, isolated, scope))
        return RebalancerServiceStub(self.channel).Rebalance(request, **self._call)

    def ask(self, request: worker_pb2.AskRequest) -> worker_pb2.AskResponse:
        return self._worker.Ask(request, **self._call)

    def troubles(self) -> list[worker_pb2.Cause]:
        return list(self._worker.GetTroubles(worker_pb2.GetTroublesRequest(), **self._call).troubles)

    def decision(self, uid: str) -> Decision:
        return self._worker.GetDecision(worker_pb2.GetDecisionRequest(uid=uid), **self._call).decision

    def shadow_report(self) -> worker_pb2.GetShadowReportResponse:
        return self._worker.GetShadowReport(worker_pb2.GetShadowReportRequest(), **self._call)

    def waiting(self, namespace: str = "", limit: int = 0) -> queue_pb2.ListWaitingResponse:
        return QueueServiceStub(self.channel).ListWaiting(
            queue_pb2.ListWaitingRequest(namespace=namespace, limit=limit), **self._call
        )

    def assumptions(self) -> binder_pb2.ListAssumptionsResponse:
        return BinderServiceStub(self.channel).ListAssumptions(binder_pb2.ListAssumptionsRequest(), **self._call)

    def bindings(self, *, existing: bool = False, timeout: float | None = None) -> Iterator[Placement]:
        """Every binding made after this call has returned, without end."""
        request = binder_pb2.WatchBindingsRequest(send_existing=existing)
        stream = BinderServiceStub(self.channel).WatchBindings(
            request, metadata=self._call["metadata"], timeout=timeout
        )
        first = next(stream)
        return (binding for part in ([first], stream) for response in part for binding in response.bindings)

    def snapshot(self) -> Iterator[cluster_pb2.GetSnapshotResponse]:
        return self._cluster.GetSnapshot(cluster_pb2.GetSnapshotRequest(), **self._call)

    def workloads(self) -> Iterator[cluster_pb2.GetWorkloadsResponse]:
        return self._cluster.GetWorkloads(cluster_pb2.GetWorkloadsRequest(), **self._call)

    def estimator_settings(self) -> ServerSettings:
        request = estimator_pb2.GetEstimatorSettingsRequest()
        return EstimatorServiceStub(self.channel).GetEstimatorSettings(request, **self._quick_call).settings

    def rebalancer_settings(self) -> ServerSettings:
        request = rebalancer_pb2.GetRebalancerSettingsRequest()
        return RebalancerServiceStub(self.channel).GetRebalancerSettings(request, **self._quick_call).settings

    def apply(self, objects: Manifests) -> cluster_pb2.ApplyResponse:
        return self._cluster.Apply(cluster_pb2.ApplyRequest(objects=_objects(objects)), **self._call)

    def delete(self, kind: str, *keys: str) -> int:
        references = [cluster_pb2.Reference(kind=kind, key=key) for key in keys]
        return self._cluster.Delete(cluster_pb2.DeleteRequest(objects=references), **self._call).deleted

    def pause(self, *actions: str) -> list[str]:
        """Returns all that is now paused."""
        return list(self._cluster.Pause(cluster_pb2.PauseRequest(pause=actions), **self._call).paused)

    def resume(self, *actions: str) -> list[str]:
        return list(self._cluster.Pause(cluster_pb2.PauseRequest(resume=actions), **self._call).paused)
