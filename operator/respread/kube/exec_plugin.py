"""Runs a kubeconfig's credential plugin, as EKS, GKE and AKS need."""

import base64
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import msgspec

from respread.kube.kubeconfig import Cluster, Exec, KubeconfigError


class Credential(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _Answer(msgspec.Struct):
    status: Credential


def credential(plugin: Exec, cluster: Cluster) -> Credential:
    name = f"the credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and bool(sys.stdin) and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise KubeconfigError(f"{name} needs a terminal on standard input")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _described(cluster)
    question = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = {variable.name: variable.value for variable in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(question).decode()
    try:
        # Standard error is left to the plugin, which may ask there for a login in a browser.
        done = subprocess.run(
            [plugin.command, *plugin.args],
            env=os.environ | environment,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=False,
        )
    except OSError as error:
        hint = " ".join(plugin.install_hint.split())
        raise KubeconfigError(f"cannot run {name}: {error.strerror}. {hint}".strip()) from None
    if done.returncode:
        raise KubeconfigError(f"{name} failed with exit code {done.returncode}")
    try:
        found = msgspec.yaml.decode(done.stdout, type=_Answer).status
    except (ValueError, msgspec.DecodeError):
        found = Credential()
    if not (found.token or (found.client_certificate_data and found.client_key_data)):
        raise KubeconfigError(f"{name} gave neither a token nor a client certificate")
    return found


def _described(cluster: Cluster) -> dict[str, Any]:
    authority = cluster.certificate_authority_data
    if not authority and cluster.certificate_authority:
        authority = base64.b64encode(Path(cluster.certificate_authority).read_bytes()).decode()
    extensions = {extension.name: extension.extension for extension in cluster.extensions}
    described = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {key: value for key, value in described.items() if value}
