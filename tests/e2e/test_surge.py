"""The ways in which a surge can go wrong."""

import re

import pytest

from respread.sandbox.builders import budget, deployment, policy, rolling
from respread.sandbox.kubelets import READY_AFTER
from respread.sandbox.objects import HOST, ZONE, condition, node_of
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import (
    PREFERS_A,
    mid_surge,
    names,
    new_pods,
    preferring,
    quota,
    stored_record,
    wait_refused,
    wait_steps,
)
from tests.e2e.kit.outcomes import evictions, settle, steering_of_moves
from tests.e2e.kit.tripwire import Tripwire, nomination
from tests.e2e.kit.witness import wait_witness_moved
from tests.e2e.test_upstream_scheduler import let_the_scheduler_see_the_nodes


def backoff(cluster):
    return stored_record(cluster).get("backoff")


def test_a_replacement_that_never_turns_ready_is_undone(cluster, start_operator):
    operator = start_operator()
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=6, soft=ZONE), {"a1": 3, "b1": 3})
    originals, seen = names(cluster.pods()), cluster.record()
    cluster.hold_readiness()
    cluster.apply(policy(rebalance={"timeout": "5s"}))
    assert "Ready" in cluster.wait_reason("web", "BackingOff")["message"]
    cluster.wait_no_leftovers()
    operator.kill()
    until = backoff(cluster)["until"]
    operator.start()
    wait_witness_moved(cluster)
    # On a slow machine the back-off may have run out by now. No move began before that.
    assert all(start >= until for start in stored_record(cluster)["starts"][1:])
    cluster.apply(policy(mode="Observe"))
    settle(cluster, [3, 3, 0], reason="Observing")
    assert len(seen.created) <= len(stored_record(cluster)["starts"])
    assert (names(cluster.pods()), seen.dip) == (originals, 0)


def test_the_released_pod_belongs_to_the_deployment(cluster, operator):
    mid_surge(cluster)
    (old,) = cluster.list("pods", labels="respread.io/released")
    (owner,) = old["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["controller"]) == ("Deployment", True)
    assert "blockOwnerDeletion" not in owner
    assert old["metadata"]["labels"]["app"] == "web"


def test_the_old_pod_stays_for_min_ready_even_if_its_policy_goes(cluster, operator):
    seen, originals = mid_surge(cluster, minReady="1h")
    cluster.release_readiness()
    wait_for(lambda: seen.read().ready == 5, "the replacement to be Ready")
    wait_witness_moved(cluster)
    assert evictions(operator) == []
    cluster.delete("spreadpolicies", "web")
    wait_for(lambda: stored_record(cluster)["moves"][0]["stuck"], "both pods to be kept")
    assert (seen.read().ready, evictions(operator)) == (5, [])
    # The undo removes the pod, so it may never be seen to be not Ready.
    failing = {"metadata": {"annotations": {READY_AFTER: "never"}}}
    cluster.patch("pods", new_pods(cluster, originals)[0], failing)
    cluster.wait_no_leftovers()
    assert (names(cluster.pods()), seen.dip) == (originals, 0)


def test_min_ready_defaults_to_the_workloads(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, spec={"minReadySeconds": 2}), {"a1": 2})
    originals = names(cluster.pods())
    cluster.apply(policy())
    settle(cluster, [1, 1])
    (new,) = new_pods(cluster, originals)
    (eviction,) = evictions(operator)
    ready = condition(new, "Ready")["lastTransitionTime"]
    assert (eviction.time - eviction.time.fromisoformat(ready)).total_seconds() >= 2


def test_of_two_surges_only_that_with_a_ready_replacement_is_finished(cluster, operator):
    seen, originals = mid_surge(cluster, moves=2, minReady="5s")
    first, second = new_pods(cluster, originals)
    cluster.set_pod_ready(first, False)
    cluster.release_readiness()
    wait_for(lambda: seen.read().ready == 5, "the other replacement to be Ready")
    cluster.delete("spreadpolicies", "web")
    cluster.wait_no_leftovers()
    assert names(cluster.pods()) - originals == names([second])
    assert (len(cluster.pods()), len(evictions(operator)), seen.dip) == (4, 1, 0)


def test_our_own_surge_is_no_busy_workload(cluster, operator):
    web = deployment(replicas=4, soft=ZONE, strategy=rolling(1, 0))
    seen, _ = mid_surge(cluster, web, moves=2)
    wait_for(
        lambda: condition(cluster.get("deployments", "web"), "Available")["status"] == "False",
        "the Deployment to miss its pods",
    )
    cluster.release_readiness()
    settle(cluster, [2, 2])
    assert (seen.moves, seen.dip) == (2, 0)


@pytest.mark.parametrize("scope", [{}, {"scopes": ["NotTerminating"]}], ids=["plain", "scoped"])
@pytest.mark.parametrize("unavailable", [0, 1])
def test_a_full_quota_means_evict_or_nothing(cluster, operator, scope, unavailable):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, strategy=rolling(1, unavailable)), {"a1": 2})
    quota(cluster, 2, **scope)
    seen = cluster.record()
    cluster.apply(policy())
    if unavailable:
        settle(cluster, [1, 1])
    else:
        assert "cap" in settle(cluster, [2, 0], reason="SurgeBlocked")["message"]
    wait_witness_moved(cluster)
    assert seen.moves == unavailable
    assert not cluster.events("MoveUndone")


@pytest.mark.parametrize("restart", [False, True], ids=["watched", "across a restart"])
def test_a_quota_that_fills_after_the_dry_run(cluster, start_operator, restart):
    operator = start_operator()
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, strategy=rolling(1, 0)), {"a1": 2})
    originals = names(cluster.pods())
    cluster.sandbox.controller_manager.freeze()
    cluster.apply(policy())
    wait_for(lambda: cluster.list("pods", labels="respread.io/released"), "the release")
    if restart:
        operator.kill()
    hard = {"hard": {"pods": "2"}}
    cluster.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cap"}, "spec": hard}
    )
    cluster.patch(
        "resourcequotas", "cap", {"status": hard | {"used": {"pods": "2"}}}, subresource="status"
    )
    wait_refused(cluster, "exceeded quota")
    cluster.sandbox.controller_manager.thaw()
    if restart:
        wait_for(lambda: "ReplicaFailure" in str(cluster.list("replicasets")), "the refusal")
        operator.start()
    settle(cluster, [2, 0], reason="SurgeBlocked")
    assert names(cluster.pods()) == originals
    wait_for(lambda: any("quota" in e["message"] for e in cluster.events("MoveUndone")), "the undo")


def test_no_pod_is_evicted_whose_replacement_would_be_refused(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, pod_spec={"hostPID": True}), {"a1": 2})
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    cluster.api.patch("namespaces", cluster.namespace, {"metadata": {"labels": labels}})
    wait_refused(cluster, "PodSecurity", pod_spec={"hostPID": True})
    cluster.apply(policy(rebalance={"strategy": "Evict"}))
    assert "PodSecurity" in cluster.wait_reason("web", "BackingOff")["message"]
    assert evictions(operator) == []


def test_a_host_move_inside_the_fullest_zone_does_not_surge(cluster, operator):
    cluster.add_zones({"a": 2, "b": 1})
    web = deployment(replicas=3, hard=ZONE, soft=HOST, strategy=rolling(1, 1))
    cluster.place(web, {"a1": 2, "b1": 1})
    seen = cluster.record()
    cluster.apply(policy())
    settle(cluster, [1, 1, 1], key=HOST)
    assert seen.moves == 1
    assert steering_of_moves(operator)[0].startswith("Evict")


def test_a_service_that_selects_on_the_hash_rules_out_a_surge(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, strategy=rolling(1, 0)), {"a1": 2})
    spec = {"selector": cluster.pods()[0]["metadata"]["labels"], "ports": [{"port": 80}]}
    cluster.apply(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "pinned"}, "spec": spec}
    )
    cluster.apply(policy())
    assert "pinned" in cluster.wait_reason("web", "SurgeBlocked")["message"]


def test_a_high_priority_pod_preempts_no_bystander(cluster, operator):
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    cluster.api.apply(high | {"metadata": {"name": "high"}})
    cluster.add_zones("ab", cpu=2)
    cluster.place(deployment("bystander", 2, requests={"cpu": "1"}), {"b1": 2})
    web = deployment(replicas=2, requests={"cpu": "1"}, pod_spec={"priorityClassName": "high"})
    cluster.place(web, {"a1": 2})
    bystanders = cluster.record("bystander")
    cluster.apply(policy())
    settle(cluster, [2, 0], reason="NoCapacity")
    assert bystanders.moves == 0


def test_a_replacement_that_lands_elsewhere_is_undone(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, affinity=PREFERS_A), {"a1": 2})
    originals = names(cluster.pods())
    tripwire = Tripwire(cluster)
    tripwire.cut_after(cluster.namespace, nomination)
    cluster.hold_readiness()
    cluster.apply(policy())
    wait_for(lambda: tripwire.tripped, "the nomination")
    (gated,) = new_pods(cluster, originals)
    assert (gated["status"]["nominatedNodeName"], node_of(gated)) == ("b1", "")
    cluster.nodes.taint("b1", {"key": "dedicated", "effect": "NoSchedule"})
    let_the_scheduler_see_the_nodes(cluster.within(cluster.add_namespace()))
    tripwire.lift()
    (undone,) = wait_for(lambda: cluster.events("MoveUndone"), "the undo")
    assert "landed on a1, not on b1" in undone["message"]
    cluster.wait_no_leftovers()
    assert (names(cluster.pods()), evictions(operator)) == (originals, [])


def test_an_unsteered_miss_is_tried_once(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, affinity=PREFERS_A, soft=ZONE), {"a1": 2})
    cluster.nodes.taint("b1", {"key": "shy", "effect": "PreferNoSchedule"})
    originals, seen = names(cluster.pods()), cluster.record()
    cluster.hold_readiness()
    cluster.apply(policy(rebalance={"steering": "None"}))
    assert "landed on a1" in settle(cluster, [2, 0], reason="BackingOff")["message"]
    assert (names(cluster.pods()), len(seen.created), seen.dip) == (originals, 1, 0)


@pytest.mark.parametrize("state", ["cordoned", "draining", "NotReady"])
def test_a_replacement_that_lands_on_an_unavailable_node_is_undone(cluster, operator, state):
    cluster.add_zones({"a": 1, "b": 2})
    if state == "cordoned":
        cluster.nodes.cordon("b2")
    elif state == "draining":
        cluster.nodes.taint("b2", "ToBeDeletedByClusterAutoscaler")
    else:
        cluster.nodes.set_ready("b2", ready=False)
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    cluster.place(deployment(affinity=preferring(HOST, "b2"), pod_spec=tolerant), {"a1": 2})
    originals = names(cluster.pods())
    cluster.hold_readiness()
    cluster.apply(policy(constraints=[ZONE], rebalance={"steering": "None"}))
    assert "landed on b2" in settle(cluster, [2, 0], reason="BackingOff")["message"]
    assert (names(cluster.pods()), evictions(operator)) == (originals, [])


def test_a_repair_that_keeps_being_undone_stops(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, affinity=PREFERS_A), {"a1": 2})
    cluster.nodes.taint("b1", {"key": "shy", "effect": "PreferNoSchedule"})
    cluster.apply(policy())
    for _ in range(2):
        settle(cluster, [1, 1])
        (moved,) = [pod for pod in cluster.pods() if node_of(pod) == "b1"]
        cluster.delete("pods", moved)
        wait_for(lambda pod=moved: not cluster.find("pods", pod), "the pod to go")
    message = settle(cluster, [2, 0], reason="BackingOff")["message"]
    assert re.search("undone.*2 times", message)
    assert len(evictions(operator)) == 2
    assert wait_for(lambda: backoff(cluster), "the back-off to be stored")["count"] == 1


def test_a_budget_that_tightens_holds_the_old_pod(cluster, operator):
    seen, _ = mid_surge(cluster)
    cluster.apply(budget(min_available=5))
    cluster.release_readiness()
    wait_steps(cluster, "Retiring")
    wait_for(lambda: len(evictions(operator)) > 1, "a second try")
    assert seen.moves == 0
    cluster.delete("poddisruptionbudgets", "web")
    settle(cluster, [2, 2])
    assert (seen.moves, seen.dip) == (2, 0)
