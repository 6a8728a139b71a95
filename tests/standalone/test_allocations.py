"""Allocations outlast the bind without Kubernetes too."""

from tests.support.allocating import install_plugins
from tests.support.objects import node_json, pod_json
from tests.support.platform import Platform, bound, cli, refusal


def test_a_device_stays_taken_in_a_new_worker_and_in_a_snapshot_until_its_pod_has_gone(tmp_path, monkeypatch):
    config, env = install_plugins(tmp_path, "OneDevice")
    with Platform(tmp_path, "--config", config, "--workers", 1, env=env) as platform:
        client = platform.client
        client.apply([node_json("a"), pod_json("first")])
        bound(client, 1)
        client.apply([pod_json("first", labels={"applied": "again"}), pod_json("second")])
        assert "the device is taken" in refusal(client, "second")[1]
        client.delete("Pod", "default/second")

        platform.children()["worker"].kill()
        client.apply([pod_json("third")])
        (snapshot,) = client.snapshot()
        assert "the device is taken" in refusal(client, "third")[1]

        client.delete("Pod", "default/first")
        assert bound(client, 1) == {"third": "a"}

    (tmp_path / "snapshot.json").write_text(snapshot.document)
    monkeypatch.setenv("PYTHONPATH", env["PYTHONPATH"])
    answer = cli("why", "default/third", "-f", tmp_path / "snapshot.json", "--config", config)
    assert "the device is taken" in answer.stdout, answer.stderr
