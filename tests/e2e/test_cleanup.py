"""Marks that no move accounts for, stored records, and `respread cleanup`."""

import json
import subprocess

import pytest

from respread.kube.resources.records import name_of
from respread.sandbox.builders import deployment, pod, policy
from respread.sandbox.objects import ZONE, node_of
from respread.sandbox.runner import RESPREAD
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.cluster import OUR_TAINT
from tests.e2e.kit.moves import mid_surge, names
from tests.e2e.kit.outcomes import settle

SYSTEM = "respread-system"


def cleanup(cluster, *flags):
    command = [*RESPREAD, "cleanup", "--kubeconfig", str(cluster.kubeconfig), *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def records(cluster):
    return cluster.api.list("configmaps", SYSTEM, labels="respread.io/record")


def test_cleanup_removes_every_mark_but_not_under_a_running_operator(cluster, start_operator):
    operator = start_operator(full=True)
    seen, originals = mid_surge(cluster)
    cluster.place(deployment("api", 2), {"a1": 1, "b1": 1}, wait=False)
    cluster.apply(policy("api", prevent={"scaleDown": True}, prewarm={"mode": "Always"}))
    for mark in ("deletion-cost", "placeholder-for"):
        wait_for(lambda mark=mark: mark in str(cluster.leftovers()), mark)
    refused = cleanup(cluster)
    assert refused.returncode == 1
    assert "--replicas=0" in refused.stderr
    operator.kill()
    cluster.api.patch("leases", "respread", {"spec": {"leaseDurationSeconds": 1}}, SYSTEM)
    cluster.nodes.taint("a1", {"key": OUR_TAINT, "value": "lost", "effect": "NoSchedule"})

    cluster.apply(pod("stray", "a1", labels={"respread.io/released": "lost"}))
    partly = cleanup(cluster)
    assert partly.returncode == 1
    assert "stray: nothing can take it back; delete it by hand" in partly.stdout
    assert "remove the cause and run it again" in partly.stderr
    cluster.delete("pods", "stray", grace=0)

    done = cleanup(cluster)
    assert done.returncode == 0, done.stderr
    cluster.wait_no_leftovers()
    assert (names(cluster.pods("web")), seen.dip, records(cluster)) == (originals, 0, [])
    assert not cluster.api.get("mutatingwebhookconfigurations", "respread").get("webhooks")
    assert len(cluster.list("spreadpolicies")) == 2


@pytest.mark.parametrize("namespace", ["absent", "default"])
def test_cleanup_changes_nothing_if_the_operator_is_in_another_namespace(
    cluster, operator, namespace
):
    mid_surge(cluster)
    before = names(cluster.pods("web")), cluster.leftovers()
    refused = cleanup(cluster, "--operator-namespace", namespace)
    assert (names(cluster.pods("web")), cluster.leftovers()) == before, refused.stdout
    assert refused.returncode == 1
    assert f"--operator-namespace {SYSTEM}" in refused.stderr
    assert cluster.api.find("leases", "respread", namespace) is None


def test_start_up_removes_marks_whose_records_are_lost(cluster, start_operator):
    operator = start_operator(full=True)
    seen, originals = mid_surge(cluster)
    operator.kill()
    cluster.delete("spreadpolicies", "web")
    cluster.api.delete_all("configmaps", SYSTEM, labels="respread.io/record")
    cluster.nodes.taint("a1", {"key": OUR_TAINT, "value": "lost", "effect": "NoSchedule"})
    cluster.nodes.taint("a1", {"key": "theirs", "effect": "PreferNoSchedule"})
    gates = [{"name": "respread.io/steering"}, {"name": "example.com/theirs"}]
    cluster.apply(pod("gated", pod_spec={"schedulingGates": gates}))
    operator.start()
    cluster.wait_no_leftovers()
    wait_for(lambda: names(cluster.pods("web")) == originals, "the replacement to go")
    assert seen.dip == 0
    assert [taint["key"] for taint in cluster.api.get("nodes", "a1")["spec"]["taints"]] == [
        "theirs"
    ]
    gated = cluster.get("pods", "gated")
    assert (gated["spec"]["schedulingGates"], node_of(gated)) == (gates[1:], "")


def test_a_record_of_a_later_format_holds_its_group_and_is_left_as_it_is(cluster, start_operator):
    operator = start_operator(wait=False)
    operator.kill()
    cluster.add_zones("ab")
    for app in ("web", "api"):
        cluster.place(deployment(app, 2, soft=ZONE), {"a1": 2})
    metadata = {
        "name": name_of(cluster.namespace, "Deployment/web"),
        "labels": {"respread.io/record": "true", "respread.io/namespace": cluster.namespace},
        "annotations": {"respread.io/group": "Deployment/web"},
    }
    data = {"record": json.dumps({"format": 99})}
    later = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    cluster.api.apply(later, SYSTEM)
    cluster.apply(policy("web"), policy("api"))
    operator.start()
    settle(cluster, [1, 1], app="api")
    assert metadata["name"] in settle(cluster, [2, 0], reason="BackingOff")["message"]
    assert cluster.api.get("configmaps", metadata["name"], SYSTEM)["data"] == data

    assert "delete ConfigMap" in cluster.wait_reason("web", "BackingOff")["message"]
    cluster.api.delete("configmaps", metadata["name"], SYSTEM)
    operator.stop()
    operator.start()
    settle(cluster, [1, 1])
