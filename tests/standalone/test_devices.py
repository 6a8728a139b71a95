"""Without Kubernetes, the registry plays the claim controller."""

import grpc
import pytest

from berth.manifests.snapshot import read_snapshot
from berth.model.resource_claims import ResourceClaim
from tests.support.live_devices import API, gpu_claim, gpu_class, gpu_slice, pod_using, with_own_claims
from tests.support.objects import GPU, node_json, pod_json, resource
from tests.support.platform import Platform, bound, pods_of, refusal


def claims_of(client):
    objects = (obj for part in client.snapshot() for obj in read_snapshot(part.document.encode()).contents())
    return {obj.name: obj for obj in objects if isinstance(obj, ResourceClaim)}


def test_a_device_goes_from_a_claim_to_a_template_to_an_extended_resource_and_outlasts_each_worker(tmp_path):
    with Platform(tmp_path, "--workers", 1) as platform:
        client = platform.client

        def waits_and_then_follows(pod, before):
            name = pod["metadata"]["name"]
            platform.children()["worker"].kill()
            client.apply([pod])
            _, message = refusal(client, name)
            assert "cannot allocate all claims" in message
            client.delete("Pod", f"default/{before}")
            assert bound(client, 1) == {name: "a"}

        template = resource(API, "ResourceClaimTemplate", "one", spec={"spec": gpu_claim("one")["spec"]})
        client.apply(
            [node_json("a"), gpu_slice("a"), gpu_class(extendedResourceName=GPU), template, *with_own_claims("first")]
        )
        bound(client, 1)
        client.apply(with_own_claims("first"))
        assert [consumer.uid for consumer in claims_of(client)["first"].reserved_for] == [pods_of(client)["first"].uid]
        with pytest.raises(grpc.RpcError, match="is allocated, so its spec cannot change"):
            client.apply([gpu_claim("first", count=2)])
        client.delete("ResourceClaim", "default/first")
        assert claims_of(client)["first"].terminating

        waits_and_then_follows(pod_using("one", "templated", "resourceClaimTemplateName"), "first")
        waits_and_then_follows(pod_json("extended", extra={GPU: 1}), "templated")
        assert list(claims_of(client)) == [pods_of(client)["extended"].extended_resource_claim]
        client.apply([gpu_claim("last")])
        waits_and_then_follows(pod_using("last"), "extended")
        client.delete("Pod", "default/last")
        assert {name: claim.allocation for name, claim in claims_of(client).items()} == {"last": None}
