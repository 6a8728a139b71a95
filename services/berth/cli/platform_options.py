"""The flags of `up` and `serve`. Each can also be set as BERTH_NAME in the environment."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from berth.cli.options import Decorator, default_kubeconfig, parse_limits, stacked
from berth.manifests.settings_files import read_config
from berth.model.errors import BadInput
from berth.plugins.registry import build_profiles
from berth.rpc.settings import Settings

_PATH = click.Path(path_type=Path, resolve_path=True)


def setting(flag: str, help: str, **more: Any) -> Decorator:
    return click.option(flag, envvar="BERTH_" + flag[2:].upper().replace("-", "_"), help=help, **more)


platform_options = stacked(
    setting(
        "--kubeconfig",
        "The cluster to serve. Without it or --in-cluster, berth is standalone unless --context is given.",
        type=click.Path(path_type=Path),  # not resolved: a mounted Secret is renewed by moving a link
    ),
    setting("--context", "A context of --kubeconfig, or else of KUBECONFIG or ~/.kube/config.", default=""),
    setting("--in-cluster", "Serve the cluster that this pod runs in.", is_flag=True),
    setting("--config", "A KubeSchedulerConfiguration.", type=_PATH),
    setting("--node-selector", "Use only the nodes that this label selector matches.", default=""),
    setting("--take-over", "Allow a profile named default-scheduler. Stop kube-scheduler first.", is_flag=True),
    setting("--shadow", "Only read, and evaluate the binds of other schedulers.", is_flag=True),
    setting(
        "--redis", "redis://, rediss://, unix:// or redis+sentinel://HOST:PORT,.../MASTER", metavar="URL", default=""
    ),
    setting("--redis-password-file", "A file with the Redis password.", type=_PATH),
    setting(
        "--cluster-name", "Tells apart clusters that share a Redis, and berths that share a cluster.", default="default"
    ),
    setting(
        "--lease-namespace", "Where the Lease that remembers the epoch is.", default="kube-system", show_default=True
    ),
    setting("--node-groups", "NodeGroups: plan scale-ups, and reserve their capacity.", type=_PATH),
    setting(
        "--provider",
        "Add and remove nodes through this.",
        type=click.Choice(["", "cluster-api", "externalgrpc"]),
        default="",
        metavar="cluster-api|externalgrpc",
    ),
    setting("--provider-address", "Of the externalgrpc provider.", metavar="HOST:PORT", default=""),
    setting("--provider-tls", "A folder with its ca.crt, and berth's tls.crt and tls.key for it.", type=_PATH),
    setting(
        "--provision-seconds",
        "A group backs off if its ordered nodes take longer to join.",
        type=click.FloatRange(1),
        default=900.0,
        show_default=True,
    ),
    setting(
        "--scale-down",
        "Only plan; remove empty nodes; also move pods to empty more; also buy cheaper nodes for them.",
        type=click.Choice(["", "plan", "empty", "consolidate", "replace"]),
        default="",
        metavar="plan|empty|consolidate|replace",
    ),
    setting(
        "--scale-down-after-seconds",
        "How long a node must have been unneeded, and must have existed.",
        type=click.FloatRange(1),
        default=600.0,
        show_default=True,
    ),
    setting(
        "--scale-down-headroom",
        "The part of its CPU and memory that a node keeps free when pods move to it.",
        type=click.FloatRange(0, 1, max_open=True),
        default=0.1,
        show_default=True,
    ),
    setting("--limit", "The most that the cluster may grow to.", multiple=True, metavar="RESOURCE=AMOUNT"),
    setting("--policy", "A DeschedulerPolicy: plan evictions.", type=_PATH),
    setting("--pod-conditions", "Store bound pods' conditions, for PodLifeTime. --policy implies it.", is_flag=True),
    setting("--evict", "Carry out the policy's evictions.", is_flag=True),
    setting(
        "--balance-window-seconds",
        "In this time, a workload loses at most as many pods for balance as it has. 0: no limit.",
        type=click.FloatRange(0),
        default=3600.0,
        show_default=True,
    ),
    setting("--other-schedulers", "Let the policy move the pods of other schedulers too.", is_flag=True),
    setting("--metrics-source", "For TASPolicies and LoadAware: a Prometheus URL, or `kubernetes`.", default=""),
    setting(
        "--plan-seconds",
        "Between rounds of rebalancing, of scale-down and of metrics.",
        type=click.FloatRange(0.1),
        default=10.0,
        show_default=True,
    ),
    setting(
        "--reconcile-seconds",
        "Between comparisons of Redis with the cluster.",
        type=click.FloatRange(0.1),
        default=600.0,
        show_default=True,
    ),
    setting("--console", "Serve the console here.", metavar="HOST:PORT", default=""),
    setting("--metrics-listen", "Serve /metrics, /healthz and /readyz here.", metavar="HOST:PORT", default=""),
    setting("--tls", "A folder with the gateway's tls.crt and tls.key.", type=_PATH),
    setting("--tokens", "A file of lines `read|plan|admin TOKEN`.", type=_PATH),
    setting("--insecure", "Listen beyond loopback without TLS and tokens.", is_flag=True),
    setting("--log-level", "", type=click.Choice(["debug", "info", "warning", "error"]), default="info"),
)


def settings_from(flags: dict[str, Any], *, evaluating: bool = True) -> tuple[Settings, list[str]]:
    """The settings, checked as far as they can be before anything starts, and the configuration's warnings."""
    path, take_over = flags.pop("config"), flags.pop("take_over")
    config = read_config(path).confined_to(flags.pop("node_selector"))
    try:
        warnings = build_profiles(config, evaluating=evaluating).warnings
    except BadInput as error:
        raise error.within(str(path or "--node-selector")) from None
    redis_url, limits = flags.pop("redis"), parse_limits(flags.pop("limit"))
    if flags["context"] and not (flags["kubeconfig"] or flags["in_cluster"]):
        flags["kubeconfig"] = default_kubeconfig()
    settings = Settings(config=config, redis_url=redis_url, limits=limits, **flags)
    if conflict := next(_conflicts(settings, take_over), None):
        raise BadInput(conflict)
    return settings, warnings


def _conflicts(settings: Settings, take_over: bool) -> Iterator[str]:
    writes_to_a_cluster = not (settings.shadow or settings.standalone)
    if "default-scheduler" in settings.config.scheduler_names and writes_to_a_cluster and not take_over:
        yield "a profile is named default-scheduler: stop kube-scheduler, then give --take-over"
    if settings.in_cluster and settings.kubeconfig:
        yield "give --kubeconfig or --in-cluster, not both"
    if settings.in_cluster and settings.context:
        yield "give --context or --in-cluster, not both"
    if settings.standalone and (settings.shadow or settings.provider or settings.metrics_source == "kubernetes"):
        yield "--shadow, --provider and --metrics-source kubernetes need a cluster: give --kubeconfig"
    if settings.shadow and (settings.evict or settings.provider):
        yield "--shadow only reads, so it cannot go with --evict or --provider"
    if settings.scale_down and not writes_to_a_cluster:
        yield "--scale-down needs a cluster, and cannot go with --shadow"
    if settings.scale_down in ("empty", "replace") and not settings.provider:
        yield f"--scale-down {settings.scale_down} needs a --provider"
    if settings.provider == "externalgrpc" and not settings.provider_address:
        yield "--provider externalgrpc needs --provider-address"
    if settings.provider != "externalgrpc" and (settings.provider_address or settings.provider_tls):
        yield "--provider-address and --provider-tls are for --provider externalgrpc"
    is_url = settings.metrics_source.startswith(("http://", "https://"))
    if settings.metrics_source not in ("", "kubernetes") and not is_url:
        yield "--metrics-source must be `kubernetes` or an http:// or https:// URL"
