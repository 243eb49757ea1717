"""Credentials that change under a running operator."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from respread.kube import client, credentials
from respread.sandbox import Sandbox
from respread.sandbox.api import Api
from respread.sandbox.audit import SYSTEM_NAMESPACE
from tests.e2e.faults import assert_works, refusal, wait_unready
from tests.e2e.kit import wait_for


def revocable_token(cluster, name):
    """It is valid as long as the Secret of that name exists."""
    secret = {"apiVersion": "v1", "kind": "Secret"}
    cluster.api.apply(secret | {"metadata": {"name": name}}, SYSTEM_NAMESPACE)
    cluster.cleanup.callback(cluster.api.delete, "secrets", name, SYSTEM_NAMESPACE)
    path = cluster.api.path("serviceaccounts", "respread", SYSTEM_NAMESPACE, "token")
    request = {"spec": {"boundObjectRef": secret | {"name": name}}}
    return cluster.api.request("POST", path, request)["status"]["token"]


def test_a_rotated_token_is_read_again(cluster, installed, start_operator, proxy, tmp_path):
    sandbox = cluster.sandbox
    token_file, answer_file = tmp_path / "token", tmp_path / "answer"
    version = {"apiVersion": "client.authentication.k8s.io/v1"}

    def hand_out(token):
        token_file.write_text(token + "\n")
        answer = version | {"kind": "ExecCredential", "status": {"token": token}}
        answer_file.write_text(json.dumps(answer))

    def start(identity, user):
        path = sandbox.kubeconfig_for(SYSTEM_NAMESPACE, "respread", proxy.url)
        config = yaml.safe_load(path.read_text())
        config["users"][0]["user"] = user
        path.write_text(yaml.safe_dump(config))
        return start_operator(identity=identity, env={"KUBECONFIG": str(path)})

    hand_out(old := revocable_token(cluster, "old-token"))
    # Slower than a request for the Lease may be, as cloud plugins can be.
    script = f"if [ -e {tmp_path}/slow ]; then sleep 3; fi; cat {answer_file} > /dev/stdout"
    plugin = version | {"command": "sh", "args": ["-c", script], "interactiveMode": "Never"}
    by_file = start("file", {"tokenFile": str(token_file)})
    by_plugin = start("plugin", {"exec": plugin})
    cluster.add_zones("ab")

    cluster.api.delete("secrets", "old-token", SYSTEM_NAMESPACE)
    with contextlib.closing(Api(sandbox.server, sandbox.ca, old)) as stale:
        refused = wait_for(lambda: refusal(stale.request, "GET", "/api"), "the old token to fail")
    assert refused.status == 401
    proxy.cut()  # An open watch outlives its token.
    proxy.restore()
    for operator in (by_file, by_plugin):
        wait_unready(operator, "Unauthorized")
    (tmp_path / "slow").touch()
    hand_out(revocable_token(cluster, "new-token"))
    by_file.wait_ready()
    by_plugin.wait_ready()
    assert_works(cluster, "one")
    leader = by_file if by_file.leading else by_plugin
    assert leader.stop() == 0
    assert_works(cluster, "two")


def write_certificate(path, key, name, seconds):
    """Writes a certificate that "CN=authority" signed, with its key. All share one key."""
    now = datetime.now(UTC)
    names = map(x509.Name.from_rfc4514_string, ("CN=authority", name))
    certificate = (
        x509.CertificateBuilder(*names, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(seconds=seconds))
        .add_extension(x509.BasicConstraints(name == "CN=authority", None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate.public_bytes(pem) + private)


def test_a_connection_does_not_outlive_its_client_certificate(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    authority, pair = tmp_path / "ca.pem", tmp_path / "client.pem"
    write_certificate(authority, key, "CN=authority", 3600)

    async def wait_known_as(api, name):
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        while True:
            with client.tolerating(401):
                reviews = [await api.send("POST", path, {}, bulk=bulk) for bulk in (False, True)]
                if all(each["status"]["userInfo"]["username"] == name for each in reviews):
                    return
            await asyncio.sleep(0.1)

    async def renew(kubeconfig):
        write_certificate(pair, key, "CN=old", 10)
        async with client.Api.connect(str(kubeconfig), None, "test") as api, asyncio.timeout(60):
            await wait_known_as(api, "old")
            write_certificate(pair, key, "CN=new", 3600)
            await wait_known_as(api, "new")

    with Sandbox(api_server_flags=[f"--client-ca-file={authority}"]) as sandbox:
        config = yaml.safe_load(sandbox.kubeconfig.read_text())
        config["users"][0]["user"] = {"client-certificate": str(pair), "client-key": str(pair)}
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        asyncio.run(renew(tmp_path / "config"))


def test_a_new_certificate_authority_is_trusted_with_no_restart(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "MAX_AGE", 0.0)
    authority = tmp_path / "ca.pem"
    write_certificate(authority, ec.generate_private_key(ec.SECP256R1()), "CN=authority", 3600)
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    cluster = {"server": sandbox.server, "certificate-authority": str(authority)}
    config["clusters"][0]["cluster"] = cluster
    (kubeconfig := tmp_path / "config").write_text(yaml.safe_dump(config))

    async def rotate():
        async with client.Api.connect(str(kubeconfig), None, "test") as api, asyncio.timeout(20):
            with pytest.raises(client.ApiError, match="CERTIFICATE_VERIFY_FAILED"):
                await api.send("GET", "/api")
            authority.write_bytes(sandbox.ca.read_bytes())
            while True:
                with client.tolerating(0):
                    return await api.send("GET", "/api")
                await asyncio.sleep(0.1)

    assert asyncio.run(rotate())["kind"] == "APIVersions"
