"""The externalgrpc client, with providers that say little and fail late."""

import asyncio
import shutil

import grpc
import pytest

from berth.cluster.replies import RequestOutcome
from berth.estimator.providers import externalgrpc_pb2 as pb
from berth.estimator.providers.external_grpc import ExternalGrpc
from berth.estimator.providers.provider import ProviderDown
from berth.rpc.transport import provider_channel
from tests.support.cloud import CREATING, Cloud, Group
from tests.support.objects import node
from tests.support.programs import certificate

DONE, REFUSED, DEFERRED, UNKNOWN = RequestOutcome
NODES = [node(f"a-{number}", providerID=f"cloud://a-{number}") for number in range(3)]


class Silent(Cloud):
    """An instance that it deletes stays listed as it was, as under a lifecycle hook."""

    error = None

    def NodeGroupDeleteNodes(self, request, context):
        self.groups[request.id].target_size -= len(request.nodes)
        if self.error:
            context.abort(self.error, "timed out waiting for the operation")
        return pb.Empty()


def run(cloud, test, tls=None):
    async def main():
        async with provider_channel(cloud.address, tls) as channel:
            (found,) = await ExternalGrpc(channel).groups([], NODES)
            return await test(lambda: ExternalGrpc(channel), found.group)

    with cloud:
        cloud.add("a", 3)
        return asyncio.run(main())


@pytest.mark.parametrize(
    ("error", "outcome"), [(None, DONE), (grpc.StatusCode.UNKNOWN, UNKNOWN), (grpc.StatusCode.UNAVAILABLE, UNKNOWN)]
)
def test_a_deletion_that_the_provider_does_not_show_is_neither_repeated_nor_taken_for_undone(error, outcome):
    async def test(start, group):
        first = start()
        assert (await first.remove(group, NODES[0])).outcome is outcome
        for provider in (first, start()):
            await provider.remove(group, NODES[0])
            assert (await provider.withdraw(group, NODES[0])).outcome is REFUSED
        assert (await start().groups([], NODES))[0].is_changing

    cloud = Silent({"a": Group()})
    cloud.error = error
    run(cloud, test)
    assert cloud.groups["a"].target_size == 2


def test_nodes_go_side_by_side_down_to_the_minimum_size():
    async def test(start, group):
        provider = start()
        assert [(await provider.remove(group, member)).outcome for member in NODES] == [DONE, DONE, REFUSED]
        assert (await provider.withdraw(group, NODES[2])).ok

    run(Silent({"a": Group(min_size=1)}), test)


@pytest.mark.parametrize("new", [CREATING, None])
def test_orders_are_cancelled_only_down_to_the_minimum_size(new):
    async def test(start, group):
        for _ in range(2):
            assert (await start().cancel(group, [], only_failed=False)).ok

    run(cloud := Cloud({"a": Group(min_size=2, new=new)}), test)
    assert cloud.groups["a"].target_size == 2


def test_with_tls_each_side_must_know_the_other(tmp_path):
    async def size(start, group):
        return group.target_size

    server, client = certificate(tmp_path / "server"), certificate(tmp_path / "client")
    shutil.copy(server / "tls.crt", client / "ca.crt")
    with pytest.raises(ProviderDown):
        run(Cloud({"a": Group()}, tls=server), size, client)
    shutil.copy(client / "tls.crt", server / "ca.crt")
    assert run(Cloud({"a": Group()}, tls=server), size, client) == 3
    shutil.copy(client / "tls.crt", client / "ca.crt")
    with pytest.raises(ProviderDown):
        run(Cloud({"a": Group()}, tls=server), size, client)
