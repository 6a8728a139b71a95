"""What -n, -A and -l mean. They narrow what an answer reports, never what counts for fit."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from berth.model.errors import BadInput
from berth.model.selectors import Labels, Selector, parse_selector

if TYPE_CHECKING:
    from berth.model.pod import Pod

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def is_namespace(name: str) -> bool:
    return bool(_NAMESPACE.fullmatch(name))


class Scope(NamedTuple):
    default_namespace: str = "default"  # of names and objects that lack one
    only_namespace: str = ""  # the one to report on; empty: all
    selector: Selector = Selector()

    @classmethod
    def of(cls, namespace: str, all_namespaces: bool = False, selector: str = "", context_namespace: str = "") -> Scope:
        if namespace and not is_namespace(namespace):
            raise BadInput(f'"{namespace}" cannot be the name of a namespace', "--namespace")
        try:
            labels = parse_selector(selector)
        except BadInput as error:
            raise error.within("--selector") from None
        return cls(namespace or context_namespace or "default", "" if all_namespaces else namespace, labels)

    @property
    def narrows(self) -> bool:
        return bool(self.only_namespace or self.selector.requirements)

    def includes(self, pod: Pod) -> bool:
        return self.matches(pod.namespace, pod.labels)

    def matches(self, namespace: str, labels: Labels) -> bool:
        """For a workload, give the labels of its pods."""
        return self.only_namespace in ("", namespace) and self.selector.matches(labels)

    def key(self, name: str) -> str:
        """NAMESPACE/NAME, from that or from NAME."""
        return name if "/" in name else f"{self.default_namespace}/{name}"
