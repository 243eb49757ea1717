"""`rebalance.evacuate`, against the real `kubectl drain`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from respread.sandbox.follower import Follower
from tests.cli.saved import run
from tests.e2e.kit import (
    HOST,
    ZONE,
    NodeGroup,
    budget,
    deployment,
    name_of,
    node_of,
    policy,
    stateful_set,
    wait_for,
    wait_witness_moved,
)
from tests.e2e.kit.moves import names, stored_record, wait_steps
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.kit.readers import group_status, plan_text
from tests.e2e.test_cluster_policy import cluster_policy, cover


def evacuating(app="web", mode="WhenBlocked", **spec):
    """A policy under which nothing but an evacuation moves a pod."""
    return policy(app, rebalance={"evacuate": mode, "stabilization": "1h"}, **spec)


def drain(cluster, node, seconds=120, check=True):
    return cluster.kubectl("drain", node, f"--timeout={seconds}s", check=check)


def start_drain(cluster, node):
    return cluster.cleanup.enter_context(ThreadPoolExecutor()).submit(drain, cluster, node)


def strictly_budgeted(cluster, workload, layout):
    cluster.place(workload, layout)
    app = name_of(workload)
    cluster.apply(budget(app, min_available=sum(layout.values())))
    wait_for(
        lambda: cluster.get("poddisruptionbudgets", app)["status"]["currentHealthy"], "a count"
    )
    return cluster.record(app)


def mid_evacuation(cluster, pods=1, mode="WhenBlocked"):
    """The pods are on cordoned a1. The first is released, and its replacement is not Ready."""
    cluster.add_zones("a", nodes=2)
    seen = strictly_budgeted(cluster, deployment(), {"a1": pods})
    cluster.hold_readiness()
    cluster.apply(evacuating(mode=mode, constraints=[ZONE]))
    cluster.nodes.cordon("a1")
    wait_steps(cluster, "Warming")
    return seen


def history(cluster):
    """Waits for the history to have a move, and returns all that it has."""

    def moves():
        flags = ("--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace)
        return json.loads(run(*flags, "history", "-o", "json").stdout)["moves"]

    return wait_for(moves, "a move in the history")


def test_a_single_replica_blocks_a_drain_until_the_advice_is_followed(cluster, operator):
    cluster.add_zones("ab")
    seen = strictly_budgeted(cluster, deployment(), {"a1": 1})
    cluster.apply(policy())
    cluster.wait_reason("web", "WithinMaxSkew")
    assert "disruption budget" in drain(cluster, "a1", 2, check=False).stderr
    advised = "set spec.rebalance.evacuate to WhenBlocked"
    wait_for(lambda: advised in str(group_status(cluster).get("advice")), "the advice")

    counted = operator.metric("respread_evacuations_total", outcome="completed")
    cluster.hold_readiness()
    draining = start_drain(cluster, "a1")
    cluster.apply(evacuating())
    assert "off cordoned node a1" in cluster.wait_reason("web", "Evacuating")["message"]
    wait_for(lambda: "Evacuating" in plan_text(cluster), "plan to show the move in flight")
    cluster.release_readiness()
    draining.result()
    settle(cluster, {"a": 0, "b": 1})
    assert (seen.moves, seen.dip, len(seen.created)) == (1, 0, 1)
    assert operator.metric("respread_evacuations_total", outcome="completed") == counted + 1
    (move,) = history(cluster)
    assert (move["outcome"], move["cause"]) == ("completed", "node a1 was cordoned")
    wait_for(lambda: cluster.events("Evacuating"), "the Event")
    assert {event["type"] for event in cluster.events("Evacuating")} == {"Normal"}


def test_six_nodes_are_drained_in_turn_and_the_pods_end_as_spread_as_they_began(cluster, operator):
    nodes = cluster.add_zones("abc", nodes=2)
    web = deployment(hard=ZONE, soft=HOST)
    cluster.place(web, dict.fromkeys(nodes, 1))
    cluster.apply(budget(max_unavailable=0))
    tolerant = deployment("solo", pod_spec={"tolerations": [{"operator": "Exists"}]})
    seen = [cluster.record(), strictly_budgeted(cluster, tolerant, {"a1": 1})]
    cluster.apply(evacuating(), evacuating("solo"))
    landings = {}

    def see(uid, pod):
        if pod and node_of(pod):
            landings.setdefault(uid, node_of(pod))

    follower = Follower(cluster.api, "pods", see, cluster.namespace)
    follower.start()
    cluster.cleanup.callback(follower.stop)
    for node in nodes:
        follower.catch_up()
        earlier = set(landings)
        drain(cluster, node)
        follower.catch_up()
        assert node not in {landings[uid] for uid in landings.keys() - earlier}
        assert node not in map(node_of, cluster.pods())
        assert cluster.spread() == {"a": 2, "b": 2, "c": 2}
        cluster.nodes.cordon(node, cordoned=False)
    assert not stored_record(cluster).get("backoff")

    cluster.apply(policy(rebalance={"evacuate": "WhenBlocked"}))
    settle(cluster, [1] * 6, key=HOST)
    assert [each.dip for each in seen] == [0, 0]


def test_pods_that_cannot_go_stay_with_the_reason_and_on_demand_gets_a_node(cluster, operator):
    cluster.add_node("a1", "a", cpu=1)
    cluster.add_node("b1", "b", cpu="500m")
    seen = strictly_budgeted(cluster, deployment(requests={"cpu": "1"}), {"a1": 1})
    database = strictly_budgeted(cluster, stateful_set(), {"a1": 1})
    autoscaler = cluster.autoscale(NodeGroup("a", cpu=1), NodeGroup("b", cpu=1), delay=0.5)
    cluster.apply(evacuating(), evacuating("db", "Always"))
    cluster.nodes.cordon("a1")
    assert "cordoned node a1" in cluster.wait_reason("web", "NoCapacity")["message"]
    assert "not a Deployment" in cluster.wait_reason("db", "SurgeBlocked")["message"]
    assert (seen.created, evictions(operator)) == ([], [])

    cluster.apply(evacuating(prewarm={"mode": "OnDemand"}))
    cluster.kubectl("drain", "a1", "--pod-selector=app=web", "--timeout=120s")
    settle(cluster, {"a": 1, "b": 0})
    assert (seen.moves, seen.dip, autoscaler.added) == (1, 0, ["a-auto1"])
    assert (database.created, database.removed) == ([], [])


@pytest.mark.parametrize("event", ["drain", "deletion"])
def test_losing_the_released_pod_in_mid_move_leaves_nothing_behind(cluster, operator, event):
    seen = mid_evacuation(cluster, mode="Always")
    if event == "drain":
        cluster.delete("poddisruptionbudgets", "web")
        drain(cluster, "a1")
    else:
        cluster.nodes.remove("a1")
    cluster.release_readiness()
    settle(cluster, [1])
    assert (seen.moves, seen.created) == (1, list(names(cluster.pods())))
    assert [move["outcome"] for move in history(cluster)] == ["completed"]


def test_after_an_uncordon_the_move_ends_and_no_other_starts(cluster, operator):
    seen = mid_evacuation(cluster, pods=2)
    cluster.nodes.cordon("a1", cordoned=False)
    wait_for(lambda: not group_status(cluster).get("moves"), "the second move to be dropped")
    cluster.release_readiness()
    settle(cluster, {"a1": 1, "a2": 1}, key=HOST)
    wait_witness_moved(cluster)
    assert (seen.moves, seen.dip, len(seen.created)) == (1, 0, 1)


def test_a_scale_does_not_end_an_evacuation_that_gains_no_skew(cluster, operator):
    seen = mid_evacuation(cluster)
    cluster.scale("web", 2)
    cluster.wait_spread("web", {"a1": 1, "a2": 2}, HOST)
    wait_witness_moved(cluster)
    cluster.release_readiness()
    settle(cluster, {"a1": 0, "a2": 2}, key=HOST)
    assert (seen.dip, len(seen.created)) == (0, 2)
    assert [move["outcome"] for move in history(cluster)] == ["completed"]


def test_a_drain_ends_although_the_operator_is_killed_in_mid_move(cluster, start_operator):
    operator = start_operator()
    seen = mid_evacuation(cluster, pods=2)
    draining = start_drain(cluster, "a1")
    operator.kill()
    cluster.release_readiness()
    wait_for(lambda: seen.moves, "the drain to spend the replacement")
    operator.start()
    draining.result()
    settle(cluster, {"a1": 0, "a2": 2}, key=HOST)
    assert (seen.moves, seen.dip, len(seen.created)) == (2, 0, 2)


def test_a_cluster_policy_ends_a_drain(cluster, operator):
    cluster.add_zones("ab")
    seen = strictly_budgeted(cluster, deployment(), {"a1": 1})
    cover(cluster)
    cluster.api.apply(cluster_policy(rebalance={"evacuate": "WhenBlocked", "stabilization": "1h"}))
    drain(cluster, "a1")
    cluster.wait_no_leftovers()
    assert (cluster.spread()["b"], seen.moves, seen.dip) == (1, 1, 0)
    assert history(cluster)[0]["policy"] == "ClusterSpreadPolicy/all"


def test_a_waiting_drain_gets_the_budget_before_the_next_eviction(cluster, operator):
    cluster.add_zones("abc", nodes=2)
    cluster.place(deployment(), {"a1": 8, "b1": 1})
    cluster.apply(budget(max_unavailable=1))
    cluster.hold_readiness()
    cluster.apply(policy(constraints=[ZONE], rebalance={"strategy": "Evict"}))
    wait_steps(cluster, "Warming")
    assert "disruption budget" in drain(cluster, "b1", 2, check=False).stderr
    cluster.release_readiness()
    wait_for(lambda: cluster.events("Moved"), "the first move to end")
    wait_witness_moved(cluster)
    assert len(evictions(operator)) == 1
    drain(cluster, "b1")
    settle(cluster, {"a": 3, "b": 3, "c": 3})
