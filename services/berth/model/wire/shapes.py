"""A pod's shape, worked out once for all pods that are written alike."""

from __future__ import annotations

import msgspec

from berth.model.bulk import InternTable
from berth.model.selectors import Labels, Selector
from berth.model.shape import HostPort, Shape
from berth.model.wire.features import required_features
from berth.model.wire.pod_schema import PodSpec
from berth.model.wire.rules import Affinity, PodAffinity
from berth.model.wire.selectors import NodeAffinity

_shapes = InternTable[Shape]()  # each under itself, and under its spellings
intern_shape = _shapes.__getitem__
_encode = msgspec.msgpack.Encoder().encode


def shape_of(spec: PodSpec, namespace: str, labels: Labels) -> Shape:
    # Encoding the parts that matter is ten times cheaper than building and hashing a Shape.
    parts: list[object] = [spec.node_selector, spec.tolerations, spec.topology_spread_constraints, spec.host_network]
    parts.append(spec.affinity and (spec.affinity, namespace))
    for container in spec.containers:
        parts += container.image, container.ports
    for container in spec.init_containers:
        parts.append((container.image, container.ports, container.restart_policy))
    for volume in spec.volumes:
        parts.append(volume.image)
    parts.append(required_features(spec))
    spelling = _encode(parts)
    has_selectors = spec.affinity or spec.topology_spread_constraints
    if has_selectors and b"atchLabelKeys" in spelling:  # matchLabelKeys or mismatchLabelKeys
        spelling += _encode([(key, value) for key, value in labels.items() if key.encode() in spelling])
    return _shapes.get(spelling) or _shapes.add(spelling, intern_shape(_build(spec, namespace, labels)))


def _build(spec: PodSpec, namespace: str, labels: Labels) -> Shape:
    affinity = spec.affinity or Affinity()
    nodes = affinity.node_affinity or NodeAffinity()
    near, apart = affinity.pod_affinity or PodAffinity(), affinity.pod_anti_affinity or PodAffinity()
    containers = spec.init_containers + spec.containers
    images = [container.image for container in containers] + [
        volume.image.reference for volume in spec.volumes if volume.image
    ]
    return Shape(
        node_selector=Selector.of(spec.node_selector or {}),
        node_terms=nodes.terms(),
        node_preferences=nodes.preferences(),
        tolerations=tuple(toleration.toleration() for toleration in spec.tolerations),
        host_ports=_host_ports(spec),
        images=tuple(images),
        containers=len(containers),
        spread=tuple(constraint.rule(labels) for constraint in spec.topology_spread_constraints),
        affinity=near.terms(namespace, labels),
        anti_affinity=apart.terms(namespace, labels),
        pod_preferences=near.preferences(namespace, labels, 1) + apart.preferences(namespace, labels, -1),
        node_features=required_features(spec),
    )


def _host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    lasting = [*(container for container in spec.init_containers if container.sidecar), *spec.containers]
    ports = (
        HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0")
        for container in lasting
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    )
    return tuple(dict.fromkeys(ports))
