"""Kubeconfigs, through the `kubernetes` package. It is slow to import, so import this only to read one.

The package parses and merges the files, picks the context, and signs in. It is never given a way to save a file.
Where it differs from kubectl, the difference is made up for here. Its own messages about a file quote whole entries,
tokens and all, so those are never passed on.
"""

from __future__ import annotations

import base64
import json
import os
import ssl
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from berth.cluster.credential_plugins import with_exec_plugin
from berth.cluster.credentials import Credentials, secret_file
from berth.model.errors import BadInput, suggestion
from berth.model.files import file_error, read_file

ConfigNode = Any  # the package's: a part of a kubeconfig (`value`), and the file that it is from (`path`)

_IMPERSONATION = {"as", "as-uid", "as-groups", "as-user-extra"}
_AUTH_PROVIDER_SECONDS = 240.0  # the package renews a token only in its last five minutes


def from_kubeconfig(kubeconfig: Path, context: str = "") -> Credentials:
    """`kubeconfig` is one file, or a list in the form of KUBECONFIG. Without `context`, the current one counts."""
    merged = _merge(_existing_files(kubeconfig))
    try:
        return _credentials(merged, context or merged.safe_get("current-context"))
    except BadInput as error:
        raise error.within(str(kubeconfig)) from None
    except (ConfigException, AttributeError, KeyError, TypeError, ValueError):
        raise BadInput("not a kubeconfig: a field has the wrong type or is not base64", str(kubeconfig)) from None


def _existing_files(kubeconfig: Path) -> list[Path]:
    if os.pathsep not in str(kubeconfig) or os.path.exists(kubeconfig):
        return [kubeconfig]
    files = [Path(name) for name in str(kubeconfig).split(os.pathsep) if os.path.exists(name)]
    if not files:
        raise BadInput("none of these files exists", str(kubeconfig))
    return files


def _merge(files: list[Path]) -> ConfigNode:
    merger = KubeConfigMerger("")
    for file in files:
        try:
            _load(merger, file)
        except ConfigException:
            continue  # the file is empty, which kubectl allows
        except OSError as error:
            raise file_error(error, file) from None
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)  # the error's own text would quote the line
            raise BadInput("not YAML or JSON" + (f" at line {mark.line + 1}" if mark else ""), str(file)) from None
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise BadInput(
                "not a kubeconfig: expected lists of named clusters, contexts and users", str(file)
            ) from None
    if merger.config is None:
        raise BadInput("not a kubeconfig: it is empty", str(files[0]))
    # The package takes the last file's current-context, and kubectl the first that is set.
    current = (document.get("current-context") for document in merger.config_files.values())
    merger.config.value["current-context"] = next(filter(None, current), "")
    return merger.config


def _load(merger: KubeConfigMerger, file: Path) -> None:
    try:
        merger.load_config(str(file))
    except yaml.YAMLError as not_yaml:
        # PyYAML refuses JSON that is indented with tabs.
        try:
            compact = json.dumps(json.loads(read_file(file)))
        except ValueError:
            raise not_yaml from None
        with secret_file(compact.encode()) as copy:
            merger.load_config(copy)
        merger.config_files[str(file)] = merger.config_files.pop(copy)
        for entry in (*merger.config.value["clusters"], *merger.config.value["users"]):
            if entry.path == copy:
                entry.path = str(file)


def _credentials(merged: ConfigNode, context_name: str) -> Credentials:
    if not context_name:
        raise BadInput("not a kubeconfig with a current-context; set one, or give --context")
    context = _named(merged, "context", context_name)
    cluster = _named(merged, "cluster", context.safe_get("cluster") or "")
    server = cluster.safe_get("server") or ""
    if not server.startswith(("https://", "http://")):
        raise BadInput(f'expected an http:// or https:// URL, got "{server}"', "server")
    anonymous = Credentials(
        server.rstrip("/"),
        authority=_take_pem(cluster, "certificate-authority"),
        verify=not cluster.safe_get("insecure-skip-tls-verify"),
        server_name=str(cluster.safe_get("tls-server-name") or ""),
        proxy=str(cluster.safe_get("proxy-url") or ""),
        namespace=str(context.safe_get("namespace") or ""),
    )
    if "user" not in context:
        return anonymous
    user = _named(merged, "user", context["user"])
    if impersonation := sorted(_IMPERSONATION & user.value.keys()):
        raise BadInput("berth does not support impersonation", "user", impersonation[0])
    # The loader would only log a plugin's failure, and go on as nobody.
    plugin = user["exec"] if user.safe_get("exec") else None
    user.value.pop("exec", None)
    credentials = replace(
        anonymous, certificate=_take_pem(user, "client-certificate"), key=_take_pem(user, "client-key")
    )
    credentials = _signed_in(credentials, KubeConfigLoader(merged, context_name, config_base_path=None), user)
    return with_exec_plugin(credentials, plugin, cluster) if plugin and not credentials.authorization else credentials


def _named(merged: ConfigNode, kind: str, name: str) -> ConfigNode:
    """Without its empty fields, which to kubectl are not set."""
    entries = merged[f"{kind}s"]
    entry = entries.get_with_name(name, safe=True)
    if entry is None:
        known = [str(other["name"]) for other in entries.value]
        raise BadInput(f'there is no {kind} named "{name}"{suggestion(str(name), known)}')
    entry.value[kind] = {field: value for field, value in (entry.safe_get(kind) or {}).items() if value}
    return entry[kind]


def _take_pem(section: ConfigNode, field: str) -> bytes:
    """The field's data or file. It is taken out, since the loader would write the data to a temporary file."""
    data, file = section.value.pop(f"{field}-data", None), section.value.pop(field, None)
    if data:
        return base64.b64decode(data)
    return read_file(Path(section.path).parent / file) if file else b""


def _signed_in(credentials: Credentials, loader: KubeConfigLoader, user: ConfigNode) -> Credentials:
    """With the user's auth-provider, token file, token or password."""
    if "tokenFile" in user:
        user.value.pop("token", None)  # the file wins, as in kubectl
    provider = user.safe_get("auth-provider")
    if provider and provider.get("name") == "oidc" and provider.get("config"):
        # Without an authority, the package would believe whoever answers in the issuer's name.
        system = ssl.get_default_verify_paths().cafile
        provider["config"]["idp-certificate-authority"] = provider["config"].get("idp-certificate-authority") or system
    try:
        loader.load_and_set(Configuration())
    except Exception as error:
        if provider:  # whose HTTP and OAuth libraries raise errors of their own
            reason = "a field is missing or wrong" if "Invalid kube-config" in str(error) else str(error)
            raise BadInput(reason, "user", "auth-provider") from None
        if isinstance(error, OSError):
            raise file_error(error, error.filename) from None
        raise
    scheme, _, secret = getattr(loader, "token", "").partition(" ")
    authorization = f"{scheme} {secret.strip()}" if secret.strip() else ""
    if not provider:
        return replace(credentials, authorization=authorization)
    if not (authorization or credentials.certificate):
        raise BadInput(f'"{provider.get("name")}" gave no token', "user", "auth-provider")
    return replace(credentials, authorization=authorization, good_for=_AUTH_PROVIDER_SECONDS)
