"""A cloud on loopback that speaks externalgrpc, and a kubelet for its nodes."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc

from berth.estimator.providers import externalgrpc_pb2 as pb
from berth.estimator.providers import externalgrpc_pb2_grpc as rpc
from tests.support.control_plane import PODS
from tests.support.objects import node_json

Status = pb.Instance.Status
RUNNING, CREATING, DELETING = (Status(state=state) for state in ("RUNNING", "CREATING", "DELETING"))
OUT_OF_STOCK = Status(state="CREATING", error=pb.Instance.Error(code="STOCKOUT", message="none is left"))


@dataclass
class Group:
    cpu: int = 4
    price: float = 1.0
    new: Status | None = field(default_factory=lambda: RUNNING)  # what an ordered machine becomes; None: not even that
    refusal: grpc.StatusCode | None = None  # of orders
    min_size: int = 0
    target_size: int = 0
    instances: dict = field(default_factory=dict)


class Cloud(rpc.CloudProviderServicer):
    """`join` gets the Node of each machine that runs, and `leave` the name of each that is deleted."""

    def __init__(self, groups, join=lambda _: None, leave=lambda _: None, tls=None):
        self.groups, self.join, self.leave, self._tls = groups, join, leave, tls
        self.calls, self._numbers = [], itertools.count()  # the calls that change something

    def __enter__(self):
        self._server = grpc.server(ThreadPoolExecutor(4))
        rpc.add_CloudProviderServicer_to_server(self, self._server)
        if self._tls:
            key, own, authority = ((self._tls / name).read_bytes() for name in ("tls.key", "tls.crt", "ca.crt"))
            credentials = grpc.ssl_server_credentials([(key, own)], authority, require_client_auth=True)
            self.address = f"127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', credentials)}"
        else:
            self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()

    def add(self, name, count=1):
        group = self.groups[name]
        group.target_size += count
        for _ in range(count if group.new else 0):
            node = f"{name}-{next(self._numbers)}"
            group.instances[f"cloud://{node}"] = group.new
            if group.new == RUNNING:
                self.join(node_json(node, group.cpu, labels={"pool": name}, providerID=f"cloud://{node}"))

    def Refresh(self, request, context):
        return pb.Empty()

    def NodeGroups(self, request, context):
        listed = [pb.NodeGroup(id=name, min_size=group.min_size, max_size=10) for name, group in self.groups.items()]
        return pb.NodeGroupsResponse(node_groups=listed)

    def NodeGroupTargetSize(self, request, context):
        return pb.NodeGroupTargetSizeResponse(target_size=self.groups[request.id].target_size)

    def NodeGroupNodes(self, request, context):
        instances = list(self.groups[request.id].instances.items())
        return pb.NodeGroupNodesResponse(instances=[pb.Instance(id=key, status=status) for key, status in instances])

    def NodeGroupTemplateNodeInfo(self, request, context):
        room = {"cpu": str(self.groups[request.id].cpu), "memory": "16Gi", "pods": "110"}
        status = {"allocatable": {name: {"text": amount} for name, amount in room.items()}}
        node = pb.Node(metadata={"labels": {"pool": request.id}}, status=status)
        return pb.NodeGroupTemplateNodeInfoResponse(node_bytes=node)

    def PricingNodePrice(self, request, context):
        hours = (request.end_timestamp.seconds - request.start_timestamp.seconds) / 3600
        return pb.PricingNodePriceResponse(price=self.groups[request.node.labels["pool"]].price * hours)

    def NodeGroupIncreaseSize(self, request, context):
        self.calls.append(("increase", request.id, request.delta))
        if refusal := self.groups[request.id].refusal:
            context.abort(refusal, "the quota is used up")
        self.add(request.id, request.delta)
        return pb.Empty()

    def NodeGroupDecreaseTargetSize(self, request, context):
        self.calls.append(("decrease", request.id, request.delta))
        self.groups[request.id].target_size += request.delta
        return pb.Empty()

    def NodeGroupDeleteNodes(self, request, context):
        """Like some real ones, it lowers the target size even for a machine that has gone."""
        self.calls.append(("delete", request.id, len(request.nodes)))
        group = self.groups[request.id]
        for node in request.nodes:
            group.target_size -= 1
            if group.instances.get(node.provider_id) == RUNNING:
                group.instances[node.provider_id] = DELETING
                self.leave(node.name)
            group.instances.pop(node.provider_id, None)
        return pb.Empty()


class Kubelet(contextlib.AbstractContextManager):
    """Makes bound pods ready while `starts_pods` is set, and ends the terminating ones."""

    def __init__(self, cluster, on_look=lambda pods: None):
        self._cluster, self._on_look = cluster, on_look
        self.starts_pods, self._stopped = True, False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __exit__(self, *_):
        self._stopped = True
        self._thread.join()

    def _run(self):
        running = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
        while not self._stopped:
            self._on_look(pods := self._cluster.items(PODS))
            for pod in pods:
                path = f"{PODS}/{pod['metadata']['name']}"
                if "deletionTimestamp" in pod["metadata"]:
                    self._cluster.request("DELETE", path, {"gracePeriodSeconds": 0})
                elif self.starts_pods and "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending":
                    self._cluster.request("PATCH", f"{path}/status", running)
            time.sleep(0.1)
