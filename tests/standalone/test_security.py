import queue

import grpc
import pytest

from berth.client import Client
from berth.gateway.access import SCOPES
from berth.gateway.proxy import DESCRIPTORS
from berth.v1.access_pb2 import SCOPE_INTERNAL, scope
from tests.support.asking import config_json
from tests.support.objects import container, node_json, pod_json
from tests.support.platform import BERTH, Platform, bound, cli, written
from tests.support.programs import Process, Redis, certificate, eventually, free_port

TOKENS = {name: f"{name}-token-of-some-length" for name in SCOPES}


def code(call):
    try:
        call()
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_every_method_declares_a_scope():
    scopes = {
        method.name: method.GetOptions().Extensions[scope]
        for service in DESCRIPTORS.values()
        for method in service.methods
    }
    assert all(scopes.values())
    assert {name for name, declared in scopes.items() if declared == SCOPE_INTERNAL} == {"Lease", "Bind", "Write"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["up", "--listen", "0.0.0.0:7070"], "needs --tls and --tokens, or an explicit --insecure"),
        (["serve", "queue", "--listen", "0.0.0.0:7070", "--redis", "unix:///nowhere"], "needs --peer-tls"),
        (["up", "--shadow"], "need a cluster"),
        (["up", "--node-selector", "a=("], "not a label selector"),
    ],
)
def test_unsafe_starts_are_refused(words, message):
    refused = cli(*words, timeout=60)
    assert refused.returncode == 2
    assert message in refused.stderr


def test_serving_default_scheduler_needs_take_over(tmp_path):
    config = written(tmp_path / "config", config_json({"schedulerName": "default-scheduler"}))
    assert "--take-over" in cli("up", "--kubeconfig", tmp_path / "none", "--config", config, timeout=60).stderr


def test_tokens_have_scopes_and_can_be_revoked(tmp_path):
    tls, tokens = certificate(tmp_path / "tls"), tmp_path / "tokens"
    tokens.write_text("".join(f"{name} {token}\n" for name, token in TOKENS.items()))
    authority = (tls / "ca.crt").read_bytes()
    with Platform(tmp_path, "--tls", tls, "--tokens", tokens, token=TOKENS["admin"], authority=authority) as platform:

        def codes(token):
            with Client(platform.address, token=token, authority=authority) as client:
                return [code(entry) for entry in (client.waiting, client.doctor, client.pause)]

        assert codes("") == codes("wrong") == ["UNAUTHENTICATED"] * 3
        assert codes(TOKENS["read"]) == ["OK", "PERMISSION_DENIED", "PERMISSION_DENIED"]
        assert codes(TOKENS["plan"]) == ["OK", "OK", "PERMISSION_DENIED"]
        with Client(platform.address, token=TOKENS["admin"]) as plain:
            assert code(plain.waiting) == "UNAVAILABLE"
        with grpc.secure_channel(platform.address, grpc.ssl_channel_credentials(authority)) as channel:
            never, list_waiting = queue.Queue(), channel.stream_unary("/berth.v1.QueueService/ListWaiting")
            assert code(lambda: list_waiting(iter(never.get, None), 10)) == "UNAUTHENTICATED"  # before any body is read
            never.put(None)
        tokens.write_text(f"read {TOKENS['read']}\n")
        eventually(lambda: code(platform.client.waiting) == "UNAUTHENTICATED")


def test_a_service_answers_only_peers_with_a_certificate(tmp_path, redis):
    ours, theirs, address = certificate(tmp_path / "ours"), certificate(tmp_path / "theirs"), f"127.0.0.1:{free_port()}"

    def call(identity):
        pair = [(identity / name).read_bytes() for name in ("tls.key", "tls.crt")] if identity else []
        with grpc.secure_channel(
            address, grpc.ssl_channel_credentials((ours / "ca.crt").read_bytes(), *pair)
        ) as channel:
            return code(lambda: channel.unary_unary("/berth.v1.QueueService/ListWaiting")(b"", timeout=5))

    with Process(
        [*BERTH, "serve", "queue", "--listen", address, "--redis", redis.url, "--peer-tls", ours], tmp_path / "log"
    ):
        eventually(lambda: call(ours) == "OK")
        assert call(None) == call(theirs) == "UNAVAILABLE"


def test_redis_over_tls_with_an_acl_user_and_no_secret_in_it_or_in_the_logs(tmp_path):
    tls, port = certificate(tmp_path / "tls"), free_port()
    config = f"""
        tls-port {port}\ntls-cert-file {tls}/tls.crt\ntls-key-file {tls}/tls.key\ntls-auth-clients no\nappendonly yes
        user berth on >redis-password ~berth:* +@read +@write +@scripting +@connection +info +time"""
    (tmp_path / "password").write_text("redis-password\n")
    flags = ["--redis", f"rediss://berth@localhost:{port}?ssl_ca_certs={tls}/ca.crt", "--log-level", "debug"]
    with Redis(tmp_path, config=config) as redis:
        with Platform(tmp_path, *flags, "--redis-password-file", tmp_path / "password") as platform:
            secretive = container(env=[{"name": "KEY", "value": "hunter2"}], args=["hunter2"])
            platform.client.apply(
                [node_json("a"), pod_json("secretive", containers=[secretive], annotations={"note": "hunter2"})]
            )
            bound(platform.client, 1)
        everything = b"".join(path.read_bytes() for path in (platform.log, *redis.log.parent.glob("appendonlydir/*")))
        assert [word in everything for word in (b"secretive", b"hunter2", b"redis-password")] == [True, False, False]
        refused = cli("up", "--listen", f"127.0.0.1:{free_port()}", *flags, timeout=60)
        assert refused.returncode == 2
        assert "Redis refused the user" in refused.stderr
