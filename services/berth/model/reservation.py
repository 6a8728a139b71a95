"""Room and other things that are promised to a pod before it runs."""

from __future__ import annotations

from typing import Literal

from berth.model.objects import Object, Value
from berth.model.pod import Pod

Purpose = Literal["preemption", "gang", "scale-up", "rebalance"]


class Reservation(Object, frozen=True, kw_only=True):
    """Room on a node that only `pod` may use, until it expires or a pod of higher priority needs it.

    Its name is the pod's UID. A rebalancer's reservation is for the pod's *replacement*: any pending pod of the same
    owner may use it.
    """

    pod: Pod
    node: str
    purpose: Purpose
    expires: float
    victims: tuple[Pod, ...] = ()  # to be preempted for it


class Hold(Value, frozen=True):
    """Something besides room that a placement takes, such as a volume. It travels with the assumption to the binder."""

    plugin: str
    key: str
    value: str = ""
