"""What the services report of themselves. Only the gateway can reach them all, so it answers GetTroubles itself.

Every service answers a health check. Under `berth up` the gateway also has their metrics, and so their causes.
"""

from __future__ import annotations

import asyncio

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from berth.rpc.runtime import Runtime
from berth.telemetry.exposition import sibling_page
from berth.v1.worker_pb2 import Cause, GetTroublesResponse, StatusResponse

_PATIENCE_SECONDS = 3
_REASONS = {"berth_cannot_schedule": "CannotSchedule", "berth_degraded": "Degraded"}
# Prefixes of causes. The answers work these out from the cluster itself, so they would be said twice.
_SHOWN_BY_THE_OBJECTS = "paused", "unreadable_", "waiting_gang"


async def get_troubles(runtime: Runtime) -> bytes:
    return GetTroublesResponse(troubles=await find_troubles(runtime)).SerializeToString()


async def status_with_troubles(status: bytes, runtime: Runtime) -> bytes:
    if not StatusResponse.FromString(status).HasField("snapshot"):
        return status  # it is not about the served cluster
    # Protobuf messages that are joined decode as one, with their repeated fields in order.
    return StatusResponse(degraded=await find_troubles(runtime)).SerializeToString() + status


async def find_troubles(runtime: Runtime) -> list[Cause]:
    """The gravest first."""
    reports = await asyncio.gather(
        *(_health(service, runtime) for service in runtime.settings.peers if service != runtime.name),
        *(_causes(process, runtime) for process in runtime.settings.sibling_metrics),
    )
    by_message = {cause.message: cause for report in reports for cause in report}
    return sorted(by_message.values(), key=lambda cause: cause.reason == "Degraded")


async def _health(service: str, runtime: Runtime) -> list[Cause]:
    check = health_pb2_grpc.HealthStub(runtime.channel(service)).Check  # type: ignore[attr-defined]
    try:
        reply = await check(health_pb2.HealthCheckRequest(), timeout=_PATIENCE_SECONDS, wait_for_ready=True)
    except grpc.aio.AioRpcError:
        return [Cause(reason="ServiceDown", message=f"the {service} does not answer")]
    if reply.status == health_pb2.HealthCheckResponse.SERVING:
        return []
    return [Cause(reason="ServiceNotReady", message=f"the {service} is not ready")]


async def _causes(process: str, runtime: Runtime) -> list[Cause]:
    siblings, service = runtime.settings.sibling_metrics, process.partition("-")[0]
    answers, page = await sibling_page(siblings[process], "/metrics")
    if not answers and f"{service}-1" in siblings:  # another replica may have passed the health check
        return [Cause(reason="Degraded", message=f'the process "{process}" does not answer')]
    lines = "\n".join(line for line in page.decode().splitlines() if line.startswith(tuple(_REASONS)))
    causes = []
    for family in text_string_to_metric_families(lines):
        for sample in family.samples:
            if sample.name in _REASONS and not (cause := sample.labels["cause"]).startswith(_SHOWN_BY_THE_OBJECTS):
                effect = ", which stops scheduling" if _REASONS[sample.name] == "CannotSchedule" else ""
                message = f"the {service} reports {cause}{effect}; its log has more"
                causes.append(Cause(reason=_REASONS[sample.name], message=message))
    return causes
