"""Each new pod gets a generic ephemeral volume of its own, wherever it lands."""

import pytest

from respread.model.marks import HOSTNAME, ZONE
from respread.sandbox.builders import deployment, policy, stateful_set
from respread.sandbox.nodes import node
from tests.e2e.faults import wait_said
from tests.e2e.kit.moves import preferring
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.risk_cases import volume

STORAGE_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "scratch"},
    "provisioner": "kubernetes.io/no-provisioner",
    "volumeBindingMode": "WaitForFirstConsumer",
}
CLAIM = {
    "accessModes": ["ReadWriteOnce"],
    "storageClassName": "scratch",
    "resources": {"requests": {"storage": "1Gi"}},
}
SCRATCH = {"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}}}]}
PREFERS_B = preferring(ZONE, "b")
POLICY = policy(constraints=[ZONE, HOSTNAME], rebalance={"allow": ["PersistentVolumes"]})


def spare_volumes(zones):
    for number, zone in enumerate(zones):
        disk, _ = volume(f"spare-{number}", zone, "ReadWriteOnce")
        disk["spec"]["storageClassName"] = "scratch"
        yield disk


def two_on_one_node(cluster, build):
    web = build("web", replicas=2, hard=HOSTNAME, affinity=PREFERS_B, pod_spec=SCRATCH)
    cluster.add_zones("a")
    cluster.apply(STORAGE_CLASS, *spare_volumes("aaaabbbb"), web)
    cluster.wait_available(kind=web["kind"])
    cluster.add_zones("b", nodes=2)
    cluster.scale("web", 4, web["kind"])
    cluster.wait_spread("web", [2, 2])
    cluster.wait_available(kind=web["kind"])
    cluster.nodes.add([node("a2", "a"), node("b3", "b")])


def assert_moved_once(cluster, operator):
    cluster.wait_spread("web", [1, 1, 1, 1, 0], HOSTNAME, timeout=30)
    settle(cluster, [2, 2])
    assert (len(evictions(operator)), cluster.events("MoveAbandoned")) == (1, [])


@pytest.mark.parametrize("build", [deployment, stateful_set])
def test_a_replacement_is_kept_out_of_a_zone_that_the_old_volume_did_not_reach(
    cluster, operator, build
):
    two_on_one_node(cluster, build)
    cluster.apply(POLICY)
    assert_moved_once(cluster, operator)


def test_a_replacement_stays_gated_until_the_old_claim_has_made_way(cluster, operator):
    def set_finalizers(finalizers):
        for claim in ("web-0-scratch", "web-1-scratch"):
            cluster.patch("persistentvolumeclaims", claim, {"metadata": {"finalizers": finalizers}})

    two_on_one_node(cluster, stateful_set)
    set_finalizers(["example.com/slow"])
    try:
        cluster.apply(POLICY)
        wait_said(operator, "waiting for ephemeral claims")
        assert sum("schedulingGates" in pod["spec"] for pod in cluster.pods()) == 1
    finally:
        set_finalizers(None)
    assert_moved_once(cluster, operator)
