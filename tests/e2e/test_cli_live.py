"""`plan` and `status` against the real API server."""

import json
import signal
import subprocess
import sys

import pytest

from respread.cli.input.plan_input import SAVE
from respread.sandbox.builders import budget, deployment, policy
from respread.sandbox.install import install
from respread.sandbox.objects import HOST, ZONE
from respread.sandbox.waiting import wait_for
from tests.cli.saved import as_yaml, run, write

RBAC = "rbac.authorization.k8s.io"
CRD = "spreadpolicies.respread.io"


@pytest.fixture
def lopsided(cluster):
    cluster.add_zones("abc", age=3600)
    cluster.place(deployment("web"), {"a1": 3, "b1": 3})


def respread(cluster, *args, kubeconfig=None, **options):
    flags = ("--kubeconfig", kubeconfig or cluster.kubeconfig, "-n", cluster.namespace)
    return run(*flags, *args, **options)


def only_group(result):
    assert result.exit_code == 0, result.output
    (found,) = json.loads(result.stdout)["policies"]
    (group,) = found["groups"]
    return group


def only_line(result):
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    return line


def allow(cluster, *resources):
    """Lets the namespace's default account list these in all namespaces, and nothing else."""
    name, api = f"{cluster.namespace}-{'-'.join(resources)}", cluster.api
    common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name}}
    rule = {"apiGroups": ["", "respread.io"], "resources": resources, "verbs": ["list"]}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": cluster.namespace}],
    }
    api.create(common | {"kind": "ClusterRole", "rules": [rule]})
    api.create(common | {"kind": "ClusterRoleBinding", **binding})
    cluster.cleanup.callback(api.delete, "clusterroles", name)
    cluster.cleanup.callback(api.delete, "clusterrolebindings", name)
    user = f"--as=system:serviceaccount:{cluster.namespace}:default"
    asking = ("auth", "can-i", "list", resources[0], "-A", user)
    wait_for(lambda: not cluster.kubectl(*asking, check=False).returncode, "the right to hold")


def test_with_no_crd_plan_works_and_status_says_so(cluster, lopsided):
    if cluster.api.find("customresourcedefinitions", CRD):
        cluster.kubectl("delete", "crd", CRD)
        cluster.cleanup.callback(install, cluster.sandbox)
    assert "respread is not installed" in only_line(respread(cluster, "status"))

    audited = only_group(respread(cluster, "plan", "-o", "json"))
    assert [c["topologyKey"] for c in audited["constraints"]] == [ZONE, HOST]
    manifest = as_yaml([policy(constraints=[ZONE])])
    planned = only_group(respread(cluster, "plan", "-f", "-", "-o", "json", input=manifest))
    assert [c["domainsAfter"] for c in planned["constraints"]] == [{"a": 2, "b": 2, "c": 2}]
    assert len(planned["moves"]) == 2


def test_each_missing_right_is_named(cluster, installed, lopsided):
    cluster.apply(policy(constraints=[ZONE]))
    guest = cluster.sandbox.kubeconfig_for(cluster.namespace, "default")
    assert "cannot list resource" in only_line(respread(cluster, "status", kubeconfig=guest))
    assert "must list nodes" in only_line(respread(cluster, "plan", kubeconfig=guest))
    allow(cluster, "nodes")
    assert "pods of all namespaces" in only_line(respread(cluster, "plan", kubeconfig=guest))

    allow(cluster, "pods", "spreadpolicies")
    result = respread(cluster, "plan", "-o", "json", kubeconfig=guest)
    assert len(only_group(result)["moves"]) == 2
    assert "you may not list deployments" in result.stderr and "resourcequotas" in result.stderr
    assert "Operator: unknown" in respread(cluster, "status", kubeconfig=guest).stdout


def test_a_policy_from_a_file_replaces_the_stored_one(cluster, installed, lopsided):
    cluster.apply(policy(constraints=[ZONE]))
    lenient = as_yaml([policy(constraints=[{"topologyKey": ZONE, "maxSkew": 3}])])
    group = only_group(respread(cluster, "plan", "-f", "-", "-o", "json", input=lenient))
    assert (group["reason"], group["moves"]) == ("WithinMaxSkew", [])
    assert cluster.get("spreadpolicies", "web")["metadata"]["generation"] == 1


def test_watch_follows_changes_until_ctrl_c(cluster, installed):
    assert "no SpreadPolicy web in namespace" in only_line(respread(cluster, "status", "web"))
    cluster.apply(policy())
    command = [sys.executable, "-m", "respread", "status", "web", "-A", "-w", "-o", "json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=cluster.sandbox.env, **pipes) as watching:
        try:
            first = json.loads(watching.stdout.readline())
            cluster.patch("spreadpolicies", "web", {"spec": {"mode": "Observe"}})
            second = json.loads(watching.stdout.readline())
            watching.send_signal(signal.SIGINT)
            assert (watching.wait(60), watching.stderr.read()) == (130, b"")
        finally:
            watching.kill()
    assert [report["policies"][0]["mode"] for report in (first, second)] == ["Enforce", "Observe"]
    assert not first["policies"][0]["current"]


def test_a_saved_snapshot_gives_the_moves_that_observe_reports(cluster, operator, tmp_path):
    cluster.add_zones("abc", nodes=2, age=3600)
    cluster.place(deployment("web", requests={"cpu": "500m"}), {"a1": 4, "a2": 1, "b1": 4})
    cluster.apply(budget(max_unavailable=0))
    manifest = policy(constraints=[ZONE, HOST], mode="Observe")
    cluster.apply(manifest)
    cluster.wait_reason("web", "Observing")

    def moves(result):
        return [(move["pod"], move["from"], move["to"]) for move in only_group(result)["moves"]]

    def status():
        return respread(cluster, "status", "-o", "json")

    assert json.loads(status().stdout)["operator"]["state"] == "Leading"
    planned = moves(respread(cluster, "plan", "-o", "json"))
    assert len(planned) == 4
    # The first status may be from before the operator had seen every pod bound.
    wait_for(lambda: moves(status()) == planned, str(planned), describe=lambda: moves(status()))
    for form in ("json", "yaml"):
        dump = cluster.sandbox.kubectl(*SAVE.split()[1:-1], form).stdout
        files = ("-f", write(tmp_path, dump), "-f", write(tmp_path, as_yaml([manifest]), "p.yaml"))
        assert moves(run("plan", *files, "-n", cluster.namespace, "-o", "json")) == planned
