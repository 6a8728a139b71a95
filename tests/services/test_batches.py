"""The binder with a cluster that takes many binds in one request, in virtual time."""

import asyncio

from msgspec.structs import replace

from berth.model.controls import BINDS, Controls
from tests.support.binding import DENIED, Rig
from tests.support.objects import pod


class BatchRig(Rig):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.batch_sizes = []

    async def bind_all(self, binds):
        sent = [self.bind(pod, node, version, "") for pod, node, version, _ in binds]
        self.batch_sizes.append(len(sent))
        return await asyncio.gather(*sent)


def pods(count):
    sample = pod("web")
    return [replace(sample, name=f"web-{number}", uid=str(number), version="1") for number in range(count)]


def test_each_pod_is_bound_once_in_batches_of_a_bounded_size():
    rig = BatchRig()

    async def main():
        rig.assume(*pods(1100))
        await asyncio.sleep(2)
        assert (rig.batch_sizes, len(rig.writes), rig.replica.assumptions) == ([1024, 76], 1100, {})

    rig.run(main())


def test_a_bind_that_fails_in_a_batch_is_settled_by_itself():
    _, denied, changed = three = pods(3)
    rig = BatchRig(lambda verb, pod: DENIED if verb == "bind" and pod.uid == denied.uid else None)

    async def main():
        rig.assume(*three)
        rig.put(replace(changed, version="2"))
        await asyncio.sleep(2)
        assert [pod.node_name for pod in rig.replica.pods.values()] == ["a", "", "a"]
        assert (list(rig.replica.refusals), [write.pod for write in rig.sent("fence")]) == ([denied.uid], [denied])

    rig.run(main())


def test_a_batch_waits_while_binds_are_paused_and_a_caller_joins_it_afterwards():
    rig = BatchRig(lambda verb, pod: 2)

    async def main():
        rig.put(Controls(paused=(BINDS,)))
        await asyncio.sleep(1)
        rig.assume(*pods(2))
        await asyncio.sleep(1)
        assert rig.writes == []
        rig.put(Controls(paused=()))
        await asyncio.sleep(1)
        assert await rig.binder.binding.bind_now("0") == "bound"
        await asyncio.sleep(1)
        assert rig.batch_sizes == [2]

    rig.run(main())
