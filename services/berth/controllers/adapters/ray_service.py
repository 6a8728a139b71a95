"""RayService: a RayCluster that is upgraded by starting a second one beside it."""

from __future__ import annotations

from msgspec import field
from msgspec.structs import replace

from berth.controllers.adapters.description import Adapter, Description, RollingUpdate, Update
from berth.controllers.adapters.ray_cluster import RayClusterSpec, UpgradeStrategy, describe_cluster
from berth.model.wire.base import Resource, Wire


class RayServiceSpec(Wire):
    ray_cluster_config: RayClusterSpec
    upgrade_strategy: UpgradeStrategy = field(default_factory=UpgradeStrategy)
    suspend: bool = False


class ActiveService(Wire):
    ray_cluster_name: str = ""


class RayServiceStatus(Wire):
    active_service_status: ActiveService = field(default_factory=ActiveService)


class RayServiceJson(Resource, kw_only=True):
    spec: RayServiceSpec
    status: RayServiceStatus = field(default_factory=RayServiceStatus)


def describe(written: RayServiceJson) -> Description:
    spec = written.spec
    name = written.status.active_service_status.ray_cluster_name or f"{written.metadata.name}-raycluster"
    cluster_spec = replace(spec.ray_cluster_config, suspend=True) if spec.suspend else spec.ray_cluster_config
    cluster = describe_cluster(name, written.metadata, cluster_spec)
    warnings = list(cluster.warnings)
    if spec.upgrade_strategy.type == "NewClusterWithIncrementalUpgrade":
        warnings.append("an upgrade is tried with both clusters whole, which is more than an incremental one needs")
    update = Update.ON_DELETE if spec.upgrade_strategy.type == "None" else RollingUpdate(max_surge=1, max_unavailable=0)
    return replace(cluster, update=update, warnings=warnings)


RAY_SERVICE = Adapter("ray.io/v1", "RayService", "rayservices", RayServiceJson, describe)
