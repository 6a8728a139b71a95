import grpc

from berth.rpc import transport
from tests.support.programs import certificate


def test_grpc_gets_a_new_certificate_configuration_only_after_a_renewal(tmp_path, monkeypatch):
    """One for each handshake ends in a segmentation fault when several peers connect at once, as in a rollout."""
    monkeypatch.setattr(grpc, "dynamic_ssl_server_credentials", lambda first, fetcher, **_: fetcher)
    before_a_handshake = transport._server_credentials(certificate(tmp_path), mutual=True)
    assert before_a_handshake() is None
    certificate(tmp_path)
    assert isinstance(before_a_handshake(), grpc.ServerCertificateConfiguration)
    assert before_a_handshake() is None
    (tmp_path / "tls.key").write_text("half written")
    assert before_a_handshake() is None
