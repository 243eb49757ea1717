"""Credentials that change under a running operator."""

import contextlib
import json

import yaml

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
