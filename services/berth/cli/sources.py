"""Where a command's objects come from: a cluster or a running berth, and then files."""

from __future__ import annotations

import gc
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from berth.cli.options import Connection, Decorator, connection_options, default_kubeconfig, stacked
from berth.model.errors import BadInput

if TYPE_CHECKING:
    from berth.manifests.reader import Reader
    from berth.model.config import Config
    from berth.questions.server_settings import ServerSettings, SettingsOwner

source_options: Decorator = stacked(
    click.option(
        "-f",
        "--filename",
        "files",
        multiple=True,
        type=click.Path(path_type=Path, allow_dash=True),
        help="Objects: a file, a folder or -. Repeatable.",
    ),
    click.option("-R", "--recursive", is_flag=True, expose_value=False, hidden=True),  # as folders always are read
    click.option(
        "--kubeconfig",
        type=click.Path(path_type=Path),
        help="Read the objects of this cluster. Without any source, it is the one that kubectl would use.",
    ),
    click.option("--context", default="", help="A context of --kubeconfig, or else of KUBECONFIG or ~/.kube/config."),
    connection_options(required=False),
    click.option("--config", type=click.Path(path_type=Path), help="A KubeSchedulerConfiguration."),
)


class Cluster(NamedTuple):
    kubeconfig: Path | None  # None: the cluster that this pod runs in
    context: str = ""


class Gathered(NamedTuple):
    reader: Reader
    config: Config
    context_namespace: str
    server_settings: ServerSettings | None


class Sources(NamedTuple):
    cluster: Cluster | None
    server: Connection | None
    files: tuple[Path, ...]
    config: Path | None

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> Sources:
        """Takes those of `source_options` out of the flags."""
        kubeconfig, context, files = flags.pop("kubeconfig"), flags.pop("context"), flags.pop("files")
        server = Connection.from_flags(flags)
        if server and (kubeconfig or context):
            raise BadInput(f"give {'--context' if context else '--kubeconfig'} or --server, not both")
        cluster = None
        if kubeconfig or context:
            cluster = Cluster(kubeconfig or default_kubeconfig(), context)
        elif not (files or server):
            cluster = _cluster_of_kubectl()
        return cls(cluster, server, files, flags.pop("config"))

    def gather(
        self, namespace: str = "", *, needs_workloads: bool = True, settings_from: SettingsOwner | None = None
    ) -> Gathered:
        """The cluster or the server, or else the first file, is what there is. The other files are the change."""
        gc.disable()  # nearly all that is made from here on lives until the end
        from berth.manifests.reader import Reader  # a question that the server answers does without
        from berth.manifests.settings_files import read_config

        reader, config = Reader(namespace), read_config(self.config)
        context_namespace, server_settings = "", None
        if self.cluster:
            from berth.cli.live_cluster import read_cluster

            context_namespace = read_cluster(reader, self.cluster.kubeconfig, context=self.cluster.context)
            reader.namespace = namespace or context_namespace or reader.namespace
        elif self.server:
            from berth.cli.served_cluster import read_server, read_server_settings

            served = read_server(reader, self.server, with_workloads=needs_workloads or bool(self.files))
            config = config if self.config else served
            if settings_from:
                server_settings = read_server_settings(self.server, settings_from)
                server_settings.add_to(reader)
        if self.cluster or self.server:
            reader.begin_change()
        for file in self.files:
            reader.read_path(file)
            reader.begin_change()
        return Gathered(reader, config, context_namespace, server_settings)


def _cluster_of_kubectl() -> Cluster:
    from berth.cluster.credential_sources import in_a_pod

    kubeconfig = default_kubeconfig()
    if any(os.path.exists(file) for file in (str(kubeconfig), *str(kubeconfig).split(os.pathsep))):
        return Cluster(kubeconfig)
    if in_a_pod():
        return Cluster(None)
    if os.environ.get("KUBECONFIG"):
        looked = f"KUBECONFIG names no file that exists ({kubeconfig})"
    else:
        looked = f"KUBECONFIG is not set, {kubeconfig} does not exist, and this is not a pod"
    raise BadInput(f"found no cluster: {looked}; give the objects with -f, --kubeconfig or --server")
