"""Teams that share nodes with eight GPUs each."""

from berth.model.pod import Pod
from tests.support.asking import engine_with
from tests.support.objects import GPU, gang, node_json, parse, replicas_json, resource


def hosts(names, **fields):
    return [node_json(name, 64, "512Gi", extra={GPU: 8}, **fields) for name in names]


def queue_json(name, gpus=None, **spec):
    """`gpus` is its guarantee."""
    guaranteed = {} if gpus is None else {"guaranteed": {GPU: gpus}}
    return resource("berth.dev/v1", "Queue", name, spec=guaranteed | spec)


def jobs(queue, count, gpus=1, *, app=None, labels=None, **fields):
    """Pods APP-0, APP-1, ... in the queue. The first few run on the nodes in `on`."""
    labels = {"berth.dev/queue": queue, **(labels or {})}
    return replicas_json(count, app or queue, labels=labels, extra={GPU: gpus} if gpus else None, **fields)


def in_gang(name, size):
    """Keywords for `jobs`."""
    return {"app": name, **gang(name, size)}


def load(*written):
    """An engine, and the pending pods."""
    objects = [parse(obj) if isinstance(obj, dict) else obj for obj in written]
    return engine_with(*objects), [obj for obj in objects if isinstance(obj, Pod) and obj.pending]
