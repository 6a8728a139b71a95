"""Exec plugins, OIDC and the like, through the `kubernetes` package. It takes a second to import, so only they do."""

from __future__ import annotations

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from kubernetes.client import Configuration
from kubernetes.config import ConfigException, kube_config

from berth.cluster.credentials import Credentials
from berth.model.errors import BadInput

_WITHOUT_EXPIRY_SECONDS = 600.0


def with_plugin(static: Credentials, kubeconfig: Path) -> Credentials:
    loaded = Configuration()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            merged = kube_config.KubeConfigMerger(str(kubeconfig))
            loader = kube_config.KubeConfigLoader(merged.config, config_base_path=None, temp_file_path=scratch)
            loader.load_and_set(loaded)
            certificate, key = (
                Path(each).read_bytes() if each else b"" for each in (loaded.cert_file, loaded.key_file)
            )
        except (ConfigException, OSError) as error:
            raise BadInput(str(error), "user") from None
    authorization = getattr(loader, "token", "")
    if not authorization and not certificate:
        raise BadInput("the credential plugin gave neither a token nor a certificate", "user")
    expiry = getattr(loader, "expiry", None)
    good_for = max(1.0, 0.8 * (expiry.timestamp() - time.time())) if expiry else _WITHOUT_EXPIRY_SECONDS
    return replace(static, authorization=authorization, certificate=certificate, key=key, good_for=good_for)
