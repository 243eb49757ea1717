"""Behaviour of Kubernetes that the design rests on, and that no other test shows by itself."""

import pytest

from respread.kube.decode import KINDS
from respread.sandbox.api import ApiError
from respread.sandbox.builders import deployment, pod
from respread.sandbox.objects import condition, node_of
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.scenes import names

COST = "controller.kubernetes.io/pod-deletion-cost"


def test_a_gate_can_be_added_only_at_creation(cluster):
    cluster.apply(pod("waiting"))
    with pytest.raises(ApiError, match="only deletion is allowed"):
        cluster.patch("pods", "waiting", {"spec": {"schedulingGates": [{"name": "a.io/late"}]}})


def test_a_replica_set_drops_by_readiness_and_then_by_cost(cluster):
    cluster.add_zones("a")
    cluster.place(deployment(replicas=3), {"a1": 3})
    unready, cheap, kept = cluster.pods()
    for each, cost in ((unready, "100"), (cheap, "-100")):
        cluster.patch("pods", each, {"metadata": {"annotations": {COST: cost}}})
    cluster.set_pod_ready(unready, False)
    wait_for(lambda: cluster.list("replicasets")[0]["status"]["readyReplicas"] == 2, "the count")
    for left in ([cheap, kept], [kept]):
        cluster.scale("web", len(left))
        wait_for(lambda left=left: len(cluster.pods()) == len(left), "the scale-in")
        assert names(cluster.pods()) == names(left)


@pytest.mark.parametrize(("request_", "total"), [("750m", 1000), ("751m", 1001)])
def test_overhead_counts_toward_a_pods_request(cluster, request_, total):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "vm"}
    overhead = {"podFixed": {"cpu": "250m"}}
    cluster.api.apply(runtime | {"metadata": {"name": "vm"}, "overhead": overhead})
    cluster.cleanup.callback(cluster.api.delete, "runtimeclasses", "vm")
    cluster.add_node("n1", cpu=1)
    cluster.apply(pod("boxed", requests={"cpu": request_}, pod_spec={"runtimeClassName": "vm"}))
    wait_for(lambda: condition(cluster.get("pods", "boxed"), "PodScheduled"), "the verdict")
    stored = cluster.get("pods", "boxed")
    assert dict(KINDS["Pod"].convert(stored).item.shape.requests)["cpu"] == total
    assert bool(node_of(stored)) == (total <= 1000)
