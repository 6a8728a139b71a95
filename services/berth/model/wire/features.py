"""The features that a node must declare in order to run a pod, inferred as kube-scheduler infers them.

The other features that nodes declare concern only changes to a running pod, or are checked for a device.
"""

from __future__ import annotations

from berth.model.wire.pod_schema import PodSpec

_ML_DSA_KEY_TYPES = ("MLDSA44", "MLDSA65", "MLDSA87")


def required_features(spec: PodSpec) -> tuple[str, ...]:
    features = []
    for container in spec.containers + spec.init_containers:
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                features.append("RestartAllContainersOnContainerExits")
        for mount in container.volume_mounts:
            if mount.bind_mount_options:
                features.append("VolumeBindMountOptions")
    for volume in spec.volumes:
        for source in volume.projected.sources if volume.projected else ():
            if source.pod_certificate and source.pod_certificate.key_type in _ML_DSA_KEY_TYPES:
                features.append("PodCertificateMLDSA")
    if spec.host_network and not spec.host_users:
        features.append("UserNamespacesHostNetworkSupport")
    return tuple(sorted(set(features))) if features else ()
