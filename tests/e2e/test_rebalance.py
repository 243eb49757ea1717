"""The main job on default settings: the fewest moves, and no loss of capacity."""

import pytest

from respread.sandbox.builders import budget, deployment, policy, rolling, stateful_set
from respread.sandbox.objects import HOST, ZONE
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import PREFERS_A, wait_steps
from tests.e2e.kit.outcomes import evictions, settle, steering_of_moves

RACK = "example.com/rack"
CAPACITY = "example.com/capacity-type"


def test_a_zone_that_is_back_takes_its_share(cluster, operator):
    cluster.add_zones("abc", nodes=2)
    cluster.place(deployment(replicas=12, soft=ZONE), {"a1": 3, "a2": 3, "b1": 3, "b2": 3})
    seen = cluster.record()
    # Until the operator has seen the pods bound, it finds no skew.
    cluster.apply(policy(mode="Observe"))
    cluster.wait_reason("web", "Observing")
    cluster.apply(policy())
    cluster.kubectl("wait", "--for=condition=Balanced", "spread/web", "--timeout=60s")
    assert cluster.spread() == {"a": 4, "b": 4, "c": 4}
    assert (seen.moves, seen.dip) == (4, 0)
    cluster.wait_no_leftovers()
    wait_for(lambda: len(cluster.events("Moved")) == 4, "an Event for each move")
    assert cluster.get("deployments", "web")["metadata"]["generation"] == 1


def test_more_replicas_than_nodes_with_an_empty_dir(cluster, operator):
    cluster.add_zones("a", nodes=3)
    scratch = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
    cluster.place(deployment(replicas=4, hard=HOST, pod_spec=scratch), {"a1": 3, "a2": 1})
    seen = cluster.record()
    cluster.apply(policy())
    settle(cluster, {"a1": 2, "a2": 1, "a3": 1}, key=HOST)
    assert (seen.moves, seen.dip) == (1, 0)


def test_pods_with_no_constraint_follow_the_defaults(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=3), {"a1": 3})
    seen = cluster.record()
    cluster.apply(policy())
    settle(cluster, [1, 1, 1])
    assert (seen.moves, seen.dip) == (2, 0)


@pytest.mark.parametrize("limit", [{"max_unavailable": 0}, {"min_available": "100%"}])
def test_a_surge_passes_a_budget_that_allows_no_disruption(cluster, operator, limit):
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=6, soft=ZONE), {"a1": 4, "b1": 2})
    seen = cluster.record()
    cluster.apply(budget(**limit), policy())
    settle(cluster, [2, 2, 2])
    assert (seen.moves, seen.dip) == (2, 0)


def test_steering_beats_a_strong_preference(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=6, soft=ZONE, affinity=PREFERS_A), {"a1": 6})
    seen = cluster.record()
    cluster.apply(policy())
    settle(cluster, [2, 2, 2])
    assert (seen.moves, seen.dip) == (4, 0)
    assert set(steering_of_moves(operator)) == {"Surge, steering Nominate"}
    assert not any(
        "affinity" in pod["spec"] and pod["spec"]["affinity"] != PREFERS_A for pod in cluster.pods()
    )


@pytest.mark.parametrize("at_once", [1, "100%"])
def test_an_empty_rack_is_filled_under_two_hard_constraints(cluster, operator, at_once):
    racks = {"p": (6, 6, 5, 4), "q": (6, 5, 5, 5), "r": (0, 0, 0, 0), "s": (6, 6, 5, 5)}
    layout = {}
    for rack, counts in racks.items():
        for number, count in enumerate(counts):
            cluster.add_node(f"{rack}{number}", labels={RACK: rack})
            layout[f"{rack}{number}"] = count
    web = deployment(replicas=64, hard=[RACK, HOST], ready_after=0 if at_once == 1 else 1)
    cluster.place(web, layout)
    seen = cluster.record()
    cluster.apply(policy(rebalance={"maxConcurrent": at_once}))
    settle(cluster, [4] * 16, key=HOST)
    assert (seen.moves, seen.dip) == (16, 0)
    assert (seen.read().most_pods > 65) == (at_once != 1)


@pytest.mark.parametrize("at_once", [1, 3])
@pytest.mark.parametrize("kind", ["soft", "hard"])
def test_zones_and_capacity_types_that_cross_both_end_even(cluster, operator, kind, at_once):
    for name in ("a-fixed", "a-spot", "b-fixed", "c-spot"):
        cluster.add_node(name, name[0], labels={CAPACITY: name[2:]})
    web = deployment(replicas=6, strategy=rolling(3, 0), **{kind: [CAPACITY, ZONE]})
    cluster.place(web, {"a-spot": 2, "b-fixed": 4})
    seen = cluster.record()
    cluster.apply(policy(constraints=[CAPACITY, ZONE], rebalance={"maxConcurrent": at_once}))
    settle(cluster, {"a-fixed": 1, "a-spot": 1, "b-fixed": 2, "c-spot": 2}, key=HOST)
    assert (seen.moves, seen.dip) == (3, 0)


@pytest.mark.parametrize(
    "workload",
    [
        stateful_set("web", 6, soft=ZONE, affinity=PREFERS_A),
        deployment("web", 6, soft=ZONE, affinity=PREFERS_A, strategy=rolling(0, 1)),
    ],
    ids=["StatefulSet", "Deployment"],
)
def test_what_cannot_surge_is_steered_one_pod_at_a_time(cluster, operator, workload):
    cluster.add_zones("abc")
    cluster.place(workload, {"a1": 6})
    seen = cluster.record()
    cluster.apply(policy(rebalance={"maxConcurrent": 3}))
    settle(cluster, [2, 2, 2])
    assert (seen.moves, seen.dip) == (4, 1)
    assert set(steering_of_moves(operator)) == {"Evict, steering Nominate"}


def test_an_eviction_waits_for_the_last_replacement(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=3), {"a1": 3})
    seen = cluster.record()
    cluster.hold_readiness()
    cluster.apply(policy(rebalance={"strategy": "Evict"}))
    wait_steps(cluster, "Warming")
    assert len(evictions(operator)) == 1
    cluster.release_readiness()
    settle(cluster, [1, 1, 1])
    assert (seen.moves, seen.dip, seen.most_not_ready) == (2, 1, 1)


def test_the_room_that_there_is_gets_used(cluster, operator):
    cluster.add_node("a1", "a")
    cluster.add_node("b1", "b", cpu="1")
    cluster.place(deployment(replicas=6, hard=ZONE, requests={"cpu": "600m"}), {"a1": 6})
    seen = cluster.record()
    cluster.apply(policy())
    condition = settle(cluster, {"a": 5, "b": 1}, reason="NoCapacity")
    assert "b" in condition["message"]
    assert (seen.moves, cluster.pending()) == (1, [])
    wait_for(lambda: cluster.events("NoCapacity"), "an Event for the blocker")


def test_cordon_steering_leaves_the_administrators_cordons(cluster, start_operator):
    operator = start_operator(full=True, webhook=False)
    cluster.add_zones({"a": 2, "b": 2, "c": 1})
    cluster.place(deployment(replicas=6, soft=ZONE, affinity=PREFERS_A), {"a1": 3, "a2": 3})
    cluster.nodes.cordon("a1", "b2")
    seen = cluster.record()
    cluster.apply(policy(rebalance={"steering": "Cordon"}))
    settle(cluster, [2, 2, 2])
    assert (seen.moves, seen.dip) == (4, 0)
    assert set(steering_of_moves(operator)) == {"Surge, steering Cordon"}
    nodes = cluster.api.list("nodes")
    assert {n["metadata"]["name"] for n in nodes if n["spec"].get("unschedulable")} == {"a1", "b2"}


def test_deployments_that_count_each_other_move_as_one_under_one_budget(cluster, operator):
    cluster.add_zones("ab")
    for track in ("blue", "green"):
        web = deployment("web", soft=ZONE, labels={"track": track})
        web["metadata"]["name"] = track
        web["spec"]["selector"]["matchLabels"]["track"] = track
        cluster.place(web, {"a1": 3})
    seen = cluster.record()
    cluster.apply(budget(max_unavailable=0), policy(rebalance={"maxConcurrent": 3}))
    settle(cluster, [3, 3])
    assert (len(cluster.status()["groups"]), seen.moves, seen.dip) == (1, 3, 0)
