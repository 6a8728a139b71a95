"""What every service is told at start. The command line fills it from flags and BERTH_* variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from berth.model.config import Config


@dataclass(frozen=True, kw_only=True)
class Settings:
    # Where the state lives. The URL may hold a password, so it stays out of repr.
    redis_url: str = field(default="", repr=False)
    redis_password_file: Path | None = None
    cluster_name: str = "default"
    private_redis: bool = False  # it ends with this run

    # Which cluster. With neither, berth is standalone.
    kubeconfig: Path | None = None  # one file, or a list in the form of KUBECONFIG
    context: str = ""  # empty for the kubeconfig's current-context
    in_cluster: bool = False
    lease_namespace: str = "kube-system"

    # What to schedule, and how.
    config: Config = field(default_factory=Config)
    shadow: bool = False
    node_groups: Path | None = None
    provider: str = ""
    provider_address: str = ""
    provider_tls: Path | None = None
    provision_seconds: float = 900.0
    scale_down: str = ""
    scale_down_after_seconds: float = 600.0
    scale_down_headroom: float = 0.1
    limits: Mapping[str, str] = field(default_factory=dict)
    policy: Path | None = None
    pod_conditions: bool = False
    evict: bool = False
    balance_window_seconds: float = 3600.0
    other_schedulers: bool = False
    metrics_source: str = ""
    plan_seconds: float = 10.0
    reconcile_seconds: float = 600.0

    # Addresses are HOST:PORT or unix:PATH.
    listen: str = "127.0.0.1:0"
    metrics_listen: str = ""
    console: str = ""
    peers: Mapping[str, str] = field(default_factory=dict)
    # Under `berth up`, the sockets of the other processes, whose metrics the gateway shows with its own.
    sibling_metrics: Mapping[str, Path] = field(default_factory=dict)

    # Who may call. `tls` and `peer_tls` are folders laid out like a kubernetes.io/tls Secret.
    tls: Path | None = None
    peer_tls: Path | None = None
    tokens: Path | None = None
    insecure: bool = False

    log_level: str = "info"

    @property
    def standalone(self) -> bool:
        return self.kubeconfig is None and not self.in_cluster
