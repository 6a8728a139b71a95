"""A cluster and a change to it, read as `berth check` reads them."""

import json

from berth.manifests.assembly import assemble
from berth.manifests.reader import Reader
from berth.manifests.saving import extras_to_save
from berth.manifests.snapshot import write_snapshot
from tests.support.asking import NOW


def read_change(cluster, change):
    """`cluster` is a list of objects, or a snapshot."""
    reader = Reader()
    reader.read(cluster if isinstance(cluster, bytes) else json.dumps(cluster).encode(), "cluster")
    reader.begin_change()
    if change:
        reader.read(json.dumps(change).encode(), "change")
    return reader


def snapshot_of(objects):
    """What `berth snapshot` prints for a live cluster that has these objects."""
    reader = Reader()
    reader.read(json.dumps(objects).encode(), "cluster", existing=True)
    extras, given = extras_to_save(reader), assemble(reader)
    return write_snapshot([*given.objects, *given.pods, *given.made], NOW, extras)
