"""What a running berth adds to a question, besides its snapshot: its workloads, and its services' settings.

The CLI with --server and the process that answers a call both take them in here, which is why they agree.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec

from berth.manifests.reader import Reader
from berth.manifests.snapshot import write_snapshot
from berth.model.outage import Outage

SettingsOwner = Literal["estimator", "rebalancer"]

_ORIGIN = "the server"
_CONTENTS: dict[SettingsOwner, str] = {"estimator": "node groups and limits", "rebalancer": "policy and limits"}


class ServerSettings(msgspec.Struct, frozen=True, rename="camel"):
    """The message of this name says what each field is."""

    documents: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    limits: dict[str, str] = {}
    other_schedulers: bool = False
    balance_window_seconds: float = 0.0
    recent_evictions: dict[str, int] = {}
    unbound: tuple[str, ...] = ()

    @classmethod
    def of_file(cls, path: Path | None) -> ServerSettings:
        """The file may hold any objects, so they leave the server only as a snapshot would have them."""
        if path is None:
            return cls()
        from berth.manifests.assembly import assemble  # which bring the engine
        from berth.manifests.saving import extras_to_save

        (reader := Reader()).read_path(path)
        extras, given = extras_to_save(reader), assemble(reader)
        documents = [write_snapshot([*given.objects, *given.pods, *given.made], 0.0, extras)]
        documents += [msgspec.json.encode(_without_providers(policy)) for _, policy in reader.policies]
        return cls(tuple(document.decode() for document in documents), tuple(given.warnings))

    @classmethod
    def unknown(cls, owner: SettingsOwner, why: str) -> ServerSettings:
        return cls(warnings=(f"the server's {_CONTENTS[owner]} are not taken into account: {why}",))

    def add_to(self, reader: Reader) -> None:
        add_served(reader, self.documents)
        reader.warnings += self.warnings


def add_served(reader: Reader, documents: Iterable[str]) -> None:
    """The time of the cluster's snapshot stays the time of the answer."""
    taken_at = reader.taken_at
    for document in documents:
        reader.read(document.encode(), _ORIGIN, existing=True)
    reader.taken_at = taken_at


def note_unknown_workloads(reader: Reader, why: str) -> None:
    reader.add_model(iter([Outage(name="workloads", kind="Deployment", why=why)]), _ORIGIN)


def _without_providers(policy: dict[str, Any]) -> dict[str, Any]:
    """berth only warns of metricsProviders, and their addresses may hold a password."""
    return policy | {"metricsProviders": [{}]} if policy.get("metricsProviders") else policy
