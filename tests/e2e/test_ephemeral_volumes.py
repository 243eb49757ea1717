"""Each new pod gets a generic ephemeral volume of its own, wherever it lands."""

import pytest

from respread.model.marks import HOSTNAME, ZONE
from respread.sandbox.builders import deployment, policy, stateful_set
from respread.sandbox.nodes import node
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


def spare_volumes(zones):
    for number, zone in enumerate(zones):
        disk, _ = volume(f"spare-{number}", zone, "ReadWriteOnce")
        disk["spec"]["storageClassName"] = "scratch"
        yield disk


@pytest.mark.parametrize("build", [deployment, stateful_set])
def test_a_replacement_is_kept_out_of_a_zone_that_the_old_volume_did_not_reach(
    cluster, operator, build
):
    web = build("web", replicas=2, hard=HOSTNAME, affinity=PREFERS_B, pod_spec=SCRATCH)
    cluster.add_zones("a")
    cluster.apply(STORAGE_CLASS, *spare_volumes("aaaabbbb"), web)
    cluster.wait_available(kind=web["kind"])
    cluster.add_zones("b", nodes=2)
    cluster.scale("web", 4, web["kind"])
    cluster.wait_spread("web", [2, 2])
    cluster.wait_available(kind=web["kind"])
    cluster.nodes.add([node("a2", "a"), node("b3", "b")])
    cluster.apply(policy(constraints=[ZONE, HOSTNAME], rebalance={"allow": ["PersistentVolumes"]}))
    cluster.wait_spread("web", [1, 1, 1, 1, 0], HOSTNAME, timeout=30)
    settle(cluster, [2, 2])
    assert (len(evictions(operator)), cluster.events("MoveAbandoned")) == (1, [])
