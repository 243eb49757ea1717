"""Repairs go on beside scaling, unready pods, outages, broken nodes and failing tenants."""

import itertools
import json
import time

import pytest

from respread.model.marks import PROTECT, SYSTEM_NAMESPACE
from respread.sandbox.builders import deployment, policy, rolling
from respread.sandbox.objects import HOST, ZONE, is_ready, node_of
from respread.sandbox.pod_faults import NeverReady
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import PREFERS_A, names, steps, stored_record, wait_steps, wait_told
from tests.e2e.kit.outcomes import settle
from tests.e2e.kit.tripwire import Tripwire, record_at


def test_a_workload_that_is_scaled_more_often_than_it_stabilizes_is_repaired(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=9, affinity=PREFERS_A, ready_after=2), {"a1": 5, "b1": 4})
    seen = cluster.record()
    cluster.apply(policy(constraints=[ZONE], rebalance={"stabilization": "5s"}))
    sizes, deadline = itertools.cycle((10, 9)), time.monotonic() + 60
    while cluster.spread()["c"] < 3:
        assert time.monotonic() < deadline, cluster.status()
        cluster.scale("web", next(sizes))
        time.sleep(1.5)  # the autoscaler's period
    cluster.scale("web", 9)
    settle(cluster, [3, 3, 3])
    assert seen.lowest_ready == 9


def test_no_pod_is_released_on_a_plan_from_before_a_scale(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2), {"a1": 2})
    tripwire = Tripwire(cluster)

    def scale(request):
        if record_at("Starting")(request):
            cluster.scale("web", 3)
            wait_for(lambda: len(cluster.pods()) == 3, "the scale's pod", 8)

    tripwire.intercept = scale
    cluster.apply(policy())
    wait_for(lambda: cluster.events("MoveAbandoned") or cluster.events("Moving"), "the move")
    assert any("was scaled" in each["message"] for each in cluster.events("MoveAbandoned"))
    settle(cluster, [2, 1])


def test_a_surge_goes_ahead_beside_as_many_unready_pods_as_the_deployment_allows(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=6, strategy=rolling(1, 2)), {"a1": 3, "b1": 3})
    one, *others = [pod for pod in cluster.pods() if node_of(pod) == "a1"]
    another = next(pod for pod in cluster.pods() if node_of(pod) == "b1")
    for pod in (one, another, others[0]):
        cluster.set_pod_ready(pod, False)
    cluster.apply(policy())
    wait_told(cluster, "3 of 6")
    assert "3 of 6" in cluster.wait_reason("web", "WorkloadBusy")["message"]
    seen = cluster.record()
    cluster.set_pod_ready(others[0], True)
    settle(cluster, [2, 2, 2])
    assert names(pod for pod in cluster.pods() if not is_ready(pod)) == names([one, another])
    assert (seen.moves, seen.lowest_ready) == (2, 3)


@pytest.mark.parametrize("protected", [True, False], ids=["the moved pod", "a sibling"])
def test_an_undo_keeps_every_original_when_one_is_not_ready(cluster, operator, protected):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=4), {"a1": 4})
    originals = names(cluster.pods())
    for pod in sorted(originals)[1:] if protected else ():
        cluster.patch("pods", pod, {"metadata": {"annotations": {PROTECT: "true"}}})
    cluster.set_pod_ready(min(originals), False)
    seen = cluster.record()
    cluster.hold_readiness()
    cluster.apply(policy())
    wait_steps(cluster, "Warming")
    cluster.delete("spreadpolicies", "web")
    cluster.wait_no_leftovers()
    assert (names(cluster.pods()), seen.dip) == (originals, 0)


def age_failure(cluster, seconds):
    """Bring the end of the back-off, and of the node's avoidance, nearer. No operator may run."""
    (stored,) = cluster.api.list("configmaps", labels=f"respread.io/namespace={cluster.namespace}")
    record = json.loads(stored["data"]["record"])
    for each in (record["backoff"], *record["failedTargets"]):
        each["until"] -= seconds
    patch = {"data": {"record": json.dumps(record)}}
    cluster.api.patch("configmaps", stored["metadata"]["name"], patch, SYSTEM_NAMESPACE)


def test_the_second_try_avoids_the_node_where_the_first_failed(cluster, start_operator):
    operator = start_operator()
    cluster.add_zones({"a": 1, "b": 1, "c": 3})
    cluster.place(deployment(replicas=3), {"a1": 2, "b1": 1})
    seen = cluster.record()
    cluster.apply(policy(mode="Observe", constraints=[ZONE]))
    cluster.wait_reason("web", "Observing")
    broken = cluster.status()["groups"][0]["moves"][0]["to"]
    cluster.sandbox.kubelets.inject(NeverReady(), node=broken)
    cluster.apply(policy(constraints=[ZONE], rebalance={"timeout": "5s"}))
    cluster.wait_reason("web", "BackingOff")
    cluster.wait_no_leftovers()
    assert operator.stop() == 0
    age_failure(cluster, 25)
    operator.start()
    settle(cluster, [1, 1, 1])
    assert cluster.spread(key=HOST)[broken] == 0
    assert (len(seen.created), seen.dip) == (2, 0)


def test_a_failed_eviction_warns_others_off_its_node_and_counts_until_the_pod_is_back(
    cluster, start_operator
):
    start_operator("--max-in-flight", "1")
    cluster.add_zones("ab")
    for app in ("web", "api"):
        cluster.place(deployment(app, 2), {"a1": 2})
    cluster.sandbox.kubelets.inject(NeverReady(), node="b1")
    evict = {"strategy": "Evict", "steering": "Nominate"}
    cluster.apply(policy(constraints=[ZONE], rebalance={**evict, "timeout": "5s"}))
    wait_for(lambda: cluster.events("MoveAbandoned"), "the eviction to fail")
    seen = cluster.record("api")
    cluster.apply(policy("api", constraints=[ZONE], rebalance=evict))
    assert "b1" in cluster.wait_reason("api", "BackingOff", 20)["message"]
    cluster.add_node("b2", "b")
    assert "short of a pod" in cluster.wait_reason("api", "RateLimited")["message"]
    assert seen.moves == 0
    cluster.sandbox.kubelets.clear_faults()
    settle(cluster, [1, 1], app="api")
    assert cluster.spread("api", HOST) == {"a1": 1, "b1": 0, "b2": 1}


def test_a_workload_whose_moves_never_end_leaves_slots_for_the_others(cluster, start_operator):
    start_operator("--max-in-flight", "4")
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=10), {"a1": 10})
    cluster.place(deployment("api", 2), {"a1": 2})
    cluster.sandbox.kubelets.inject(NeverReady(), name_prefix="web-")
    cluster.apply(policy(rebalance={"maxConcurrent": 10, "timeout": "24h"}))
    wait_for(lambda: steps(cluster).count("Warming") >= 2, "two moves")
    cluster.apply(policy("api"))
    cluster.wait_spread("api", [1, 1], timeout=30)
    cluster.wait_reason("api", "WithinMaxSkew", 30)
    assert cluster.spread("api") == {"a": 1, "b": 1}
    wait_steps(cluster, "Warming", "Warming")


def lose_zone_b(cluster):
    cluster.nodes.set_ready("b1", ready=False)
    evict_from_b(cluster)
    cluster.nodes.set_ready("b1")


def drain_b(cluster):
    cluster.nodes.cordon("b1")
    evict_from_b(cluster)
    cluster.nodes.cordon("b1", cordoned=False)


def consolidate_b(cluster):
    cluster.nodes.taint("b1", "ToBeDeletedByClusterAutoscaler")
    drain_b(cluster)
    cluster.nodes.untaint("b1", "ToBeDeletedByClusterAutoscaler")


def evict_from_b(cluster):
    (pod,) = [pod for pod in cluster.pods() if node_of(pod) == "b1"]
    cluster.delete("pods", pod, grace=0)
    cluster.wait_spread("web", {"a": 2, "b": 0})


def repaired_once(cluster):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, affinity=PREFERS_A), {"a1": 2})
    cluster.apply(policy(constraints=[ZONE]))
    settle(cluster, [1, 1])


@pytest.mark.parametrize("disturb", [lose_zone_b, drain_b])
def test_skew_from_an_outage_or_a_drain_is_no_relapse(cluster, operator, disturb):
    repaired_once(cluster)
    for _ in range(3):
        disturb(cluster)
        settle(cluster, [1, 1])
        assert stored_record(cluster)["repair"]["relapses"] == 0


def test_skew_from_an_autoscalers_drain_is_a_relapse(cluster, operator):
    repaired_once(cluster)
    consolidate_b(cluster)
    settle(cluster, [1, 1])
    consolidate_b(cluster)
    assert "undone its repair 2 times" in cluster.wait_reason("web", "BackingOff")["message"]
