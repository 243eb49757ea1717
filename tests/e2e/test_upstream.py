"""Behaviour of Kubernetes that the design rests on, and that no other test shows by itself."""

import pytest

from respread.kube.decode import KINDS
from respread.sandbox.api import ApiError
from respread.sandbox.builders import budget, deployment, pod, rolling
from respread.sandbox.objects import ZONE, condition, node_of
from respread.sandbox.waiting import wait_for
from tests.e2e.faults import refusal
from tests.e2e.kit.moves import names, new_pods, quota
from tests.e2e.test_upstream_scheduler import let_the_scheduler_see_the_nodes

COST = "controller.kubernetes.io/pod-deletion-cost"


def set_cost(cluster, pod, cost):
    cluster.patch("pods", pod, {"metadata": {"annotations": {COST: str(cost)}}})


def wait_ready_counts(cluster, *expected):
    """Once the ReplicaSets have counted a change, they have seen every earlier one to a pod."""

    def counts():
        return sorted(rs["status"].get("readyReplicas", 0) for rs in cluster.list("replicasets"))

    wait_for(lambda: counts() == sorted(expected), f"{expected} Ready pods", describe=counts)


def test_a_gate_can_be_added_only_at_creation(cluster):
    cluster.apply(pod("waiting"))
    with pytest.raises(ApiError, match="only deletion is allowed"):
        cluster.patch("pods", "waiting", {"spec": {"schedulingGates": [{"name": "a.io/late"}]}})


def test_a_replica_set_drops_by_readiness_and_then_by_cost(cluster):
    cluster.add_zones("a")
    cluster.place(deployment(replicas=3), {"a1": 3})
    unready, cheap, kept = cluster.pods()
    set_cost(cluster, unready, 100)
    set_cost(cluster, cheap, -100)
    cluster.set_pod_ready(unready, False)
    wait_ready_counts(cluster, 2)
    for left in ([cheap, kept], [kept]):
        cluster.scale("web", len(left))
        wait_for(lambda left=left: len(cluster.pods()) == len(left), "the scale-in")
        assert names(cluster.pods()) == names(left)


def test_a_replica_set_drops_an_unbound_pod_whatever_its_cost(cluster):
    cluster.add_zones("a", pods=1)
    cluster.place(deployment(), {"a1": 1})
    (bound,) = cluster.pods()
    cluster.scale("web", 2)
    (unbound,) = wait_for(cluster.pending, "a pod with no room")
    set_cost(cluster, unbound, 100)
    set_cost(cluster, bound, -100)
    cluster.set_pod_ready(bound, False)  # Readiness must not be what saves it.
    wait_ready_counts(cluster, 0)
    cluster.scale("web", 1)
    wait_for(lambda: len(cluster.pods()) == 1, "the scale-in")
    assert names(cluster.pods()) == names([bound])


def test_a_scale_in_empties_the_fullest_node_whatever_its_zone(cluster):
    cluster.add_zones({"a": 3, "b": 1})
    cluster.place(deployment(hard=ZONE), {"a1": 1, "a2": 1, "a3": 1, "b1": 2})
    wait_ready_counts(cluster, 5)
    cluster.scale("web", 3)
    wait_for(lambda: len(cluster.pods()) == 3, "the scale-in")
    assert cluster.spread() == {"a": 3, "b": 0}


def test_a_cost_ranks_only_within_its_replica_set(cluster):
    cluster.add_zones("a")
    cluster.place(deployment(strategy=rolling(2, 0)), {"a1": 4})
    old = names(cluster.pods())
    cluster.hold_readiness()
    cluster.patch(
        "deployments", "web", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}}
    )
    wait_for(lambda: len(new_pods(cluster, old)) == 2, "the rollout to begin")
    paused = cluster.patch("deployments", "web", {"spec": {"paused": True}})["metadata"]
    wait_for(
        lambda: (
            cluster.get("deployments", "web")["status"]["observedGeneration"]
            == paused["generation"]
        ),
        "the pause",
    )
    for each in new_pods(cluster, old):
        set_cost(cluster, each, -100)
    cluster.release_readiness()
    wait_ready_counts(cluster, 4, 2)
    cluster.scale("web", 1)  # With the surge that leaves three, shared in proportion.
    wait_for(lambda: len(cluster.pods()) == 3, "the scale-in")
    assert len(new_pods(cluster, old)) == 1


def test_a_dry_run_meets_the_quota_and_uses_none_of_it(cluster):
    path = cluster.api.path("pods", namespace=cluster.namespace)

    def dry_run(cpu):
        trial = pod("trial", requests={"cpu": cpu})
        return refusal(cluster.api.request, "POST", path, trial, query={"dryRun": "All"})

    quota(cluster, 0, hard={"requests.cpu": "1"})
    wait_for(lambda: "exceeded quota" in str(dry_run("2")), "admission to know the quota")
    cluster.sandbox.controller_manager.freeze()  # It would correct a wrong count.
    assert (dry_run("1"), dry_run("1")) == (None, None)
    assert cluster.get("resourcequotas", "cap")["status"]["used"] == {"requests.cpu": "0"}


@pytest.mark.parametrize(("request_", "total"), [("750m", 1000), ("751m", 1001)])
def test_overhead_counts_toward_a_pods_request(cluster, request_, total):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "vm"}
    overhead = {"podFixed": {"cpu": "250m"}}
    cluster.api.apply(runtime | {"metadata": {"name": "vm"}, "overhead": overhead})
    cluster.cleanup.callback(cluster.api.delete, "runtimeclasses", "vm")
    cluster.add_node("n1", cpu=1)
    let_the_scheduler_see_the_nodes(cluster)
    cluster.apply(pod("boxed", requests={"cpu": request_}, pod_spec={"runtimeClassName": "vm"}))
    wait_for(lambda: condition(cluster.get("pods", "boxed"), "PodScheduled"), "the verdict")
    stored = cluster.get("pods", "boxed")
    assert dict(KINDS["Pod"].convert(stored).item.shape.requests)["cpu"] == total
    assert bool(node_of(stored)) == (total <= 1000)


def test_a_budget_with_no_limit_allows_no_eviction(cluster):
    def status():
        return cluster.get("poddisruptionbudgets", "web")["status"]

    cluster.add_zones("a")
    cluster.place(deployment(), {"a1": 3})
    cluster.apply(budget())
    wait_for(lambda: status()["currentHealthy"] == 3, "the budget's count", describe=status)
    assert (status()["disruptionsAllowed"], status()["desiredHealthy"]) == (0, 0)
    name = cluster.pods()[0]["metadata"]["name"]
    path = cluster.api.path("pods", name, cluster.namespace, "eviction")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    assert "disruption budget" in str(refusal(cluster.api.request, "POST", path, eviction))
