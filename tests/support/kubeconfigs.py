"""Kubeconfigs, and a chain of certificates to go with them."""

import json
import subprocess

EXEC_VERSION = "client.authentication.k8s.io/v1"


def write_kubeconfig(path, cluster, user=None, name="x", current=None):
    """The cluster, the user and the context all have this name."""
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name if current is None else current,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user or {}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def exec_user(script):
    """A user whose plugin is this shell script."""
    return {"exec": {"apiVersion": EXEC_VERSION, "interactiveMode": "Never", "command": "sh", "args": ["-c", script]}}


def exec_credential(**status):
    return json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status})


def certificate_chain(folder, server_name):
    """root.crt signs intermediate.crt, which signs tls.crt. other.crt signs nothing. Each has its .key."""

    def issue(name, issuer, extension):
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt", "-addext", extension]
        command += ["-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key"] if issuer else []
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    for name, issuer in (("root", None), ("other", None), ("intermediate", "root")):
        issue(name, issuer, "keyUsage=keyCertSign")
    issue("tls", "intermediate", f"subjectAltName=IP:127.0.0.1,DNS:{server_name}")
    return folder
