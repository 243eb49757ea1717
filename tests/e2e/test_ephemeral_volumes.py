"""Each new pod gets a generic ephemeral volume of its own, wherever it lands."""

import contextlib

import pytest

from respread.model.marks import HOSTNAME, ZONE
from respread.sandbox.builders import deployment, policy, stateful_set
from respread.sandbox.nodes import node
from respread.sandbox.waiting import wait_for
from tests.e2e.faults import said, wait_said
from tests.e2e.kit.moves import preferring
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.risk_cases import volume
from tests.e2e.test_controls import succeeds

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
WAITING = "waiting for ephemeral claims"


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


@contextlib.contextmanager
def old_claims_kept(cluster):
    def set_finalizers(finalizers):
        for claim in ("web-0-scratch", "web-1-scratch"):
            cluster.patch("persistentvolumeclaims", claim, {"metadata": {"finalizers": finalizers}})

    set_finalizers(["example.com/slow"])
    try:
        yield
    finally:
        set_finalizers(None)


def gated(cluster):
    return sum("schedulingGates" in pod["spec"] for pod in cluster.pods())


def unschedulable(cluster):
    conditions = (each for pod in cluster.pods() for each in pod["status"].get("conditions", []))
    return any(each.get("reason") == "Unschedulable" for each in conditions)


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
    two_on_one_node(cluster, stateful_set)
    with old_claims_kept(cluster):
        cluster.apply(POLICY)
        wait_said(operator, WAITING)
        assert gated(cluster) == 1
    assert_moved_once(cluster, operator)


def test_a_paused_move_waits_for_the_claim_too(cluster, operator):
    two_on_one_node(cluster, stateful_set)
    with old_claims_kept(cluster):
        cluster.hold_termination()
        cluster.apply(POLICY)
        wait_for(lambda: evictions(operator), "the eviction")
        succeeds(cluster, "pause")
        wait_for(lambda: operator.metric("respread_paused") == 1, "the operator to know")
        cluster.release_termination()
        wait_for(lambda: said(operator, WAITING) or unschedulable(cluster), "the replacement")
    cluster.wait_spread("web", [1, 1, 1, 1, 0], HOSTNAME, timeout=30)
    settle(cluster, [2, 2])
    assert len(evictions(operator)) == 1


def test_a_claim_that_never_comes_leaves_no_pod_gated(cluster, operator):
    two_on_one_node(cluster, stateful_set)
    with old_claims_kept(cluster):
        cluster.apply(POLICY)
        wait_said(operator, WAITING)
        wait_for(lambda: unschedulable(cluster), "the scheduler to try it", 30)
        assert gated(cluster) == 0
