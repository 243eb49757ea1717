"""A plan holds the operator's one event loop, so the search must count all that it does."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from respread.model.reasons import Reason
from respread.planning.solver import crossed, domain_tree, exact, move_order
from respread.planning.solver.bands import MAX_BANDS
from tests.planning.builders import HOSTNAME, ZONE, Cluster, hard, shape
from tests.planning.solving import solved

CAPACITY = "capacity"


def conflicting(pods_per_node, *constraints):
    """Pods that must stay even over the zones, under a policy whose weights ask otherwise."""
    cluster, nodes = Cluster(), [f"{zone}{number}" for zone in "abc" for number in range(4)]
    for name in nodes:
        cluster.with_node(name, name[0], labels={CAPACITY: "spot" if name[1] < "2" else "fixed"})
    cluster.with_workload(
        "web", dict.fromkeys(nodes, pods_per_node), shape=shape(spreads=(hard(ZONE),))
    )
    weighted = {"topologyKey": ZONE, "maxSkew": "10%", "weights": {"a": 1, "b": 2, "c": 7}}
    return cluster.with_policy(constraints=[weighted, *constraints])


@pytest.mark.parametrize(
    "case",
    [(40,), (3, {"topologyKey": CAPACITY}, {"topologyKey": HOSTNAME})],
    ids=["many slots on few nodes", "many small flows"],
)
def test_costly_detours_to_a_goal_that_the_scheduler_refuses_end_early(monkeypatch, case):
    goals, best_goal = [], move_order.best_goal
    monkeypatch.setattr(move_order, "best_goal", lambda *args: goals.append(1) or best_goal(*args))
    plan = solved(conflicting(*case))
    assert [blocker.reason for blocker in plan.blockers] == [Reason.CONSTRAINTS_CONFLICT]
    assert 0 < len(goals) <= 24  # of the 72 moves that could be tried


def test_a_small_group_is_given_the_work_that_its_detours_need():
    cluster = Cluster()
    for name in ("a0", "a1", "b0", "b1", "b2"):
        cluster.with_node(name, name[0], labels={CAPACITY: "spot" if name == "a1" else "fixed"})
    layout = {"a0": 7, "a1": 1, "b0": 1, "b2": 3}
    cluster.with_workload("web", layout, shape=shape(spreads=(hard(HOSTNAME, 3),)))
    cluster.with_room("b0", 0).with_room("b2", 1).with_policy(
        constraints=[
            {"topologyKey": ZONE, "weights": {"a": 1, "b": 2}},
            {"topologyKey": CAPACITY, "weights": {"fixed": 1, "spot": 4}},
        ]
    )
    assert [measure.skew_after for measure in solved(cluster).measures] == [0, 12]


def test_slots_grow_with_pods_and_nodes_and_not_with_their_product(monkeypatch):
    cluster, nodes = Cluster(), [f"{zone}{number}" for zone in "abc" for number in range(50)]
    for name in nodes:
        cluster.with_node(name, name[0], cpu=10**6)
    cluster.with_workload("web", dict.fromkeys(nodes[:100], 6))
    cluster.with_policy(constraints=[{"topologyKey": ZONE}])
    made, slot = [], domain_tree.Slot
    monkeypatch.setattr(domain_tree, "Slot", lambda *fields: made.append(1) or slot(*fields))
    assert len(solved(cluster).moves) == 200
    assert len(made) < 3 * (600 + 10 * len(nodes))


def test_sets_of_bands_share_slots_and_only_the_chosen_need_a_cheapest_flow(monkeypatch):
    cluster = Cluster()
    for number in range(30):
        labels = {CAPACITY: "spot" if number % 2 else "fixed"}
        cluster.with_node(f"n{number}", "abc"[number % 3], labels=labels, cpu=10**6)
    cluster.with_workload("web", {f"n{number}": 15 for number in range(30) if number % 3})
    weighted = {"topologyKey": CAPACITY, "maxSkew": "10%", "weights": {"spot": 3, "fixed": 1}}
    cluster.with_policy(constraints=[weighted, {"topologyKey": ZONE}])
    calls = Counter()
    for name in ("has_flow", "cheapest_flow", "_main_cost"):
        monkeypatch.setattr(crossed, name, counting(calls, getattr(crossed, name)))
    monkeypatch.setattr(exact, "best_goal", counting(calls, exact.best_goal))
    assert len(solved(cluster).moves) == 100
    goals, cells, pods = calls["best_goal"], 6, 300
    assert 0 < calls["cheapest_flow"] <= goals * (MAX_BANDS + 4)
    assert 0 < calls["has_flow"] <= goals * 8 * MAX_BANDS
    assert 0 < calls["_main_cost"] <= goals * cells * pods


def counting(calls, function):
    return lambda *args: calls.update([function.__name__]) or function(*args)


@pytest.mark.parametrize("seed", range(10))
def test_a_move_that_worsens_a_later_rule_does_not_end_the_search_for_a_harmless_one(seed):
    # For each node, its capacity type, and its small and large pods. Hosts cannot get better.
    zones = {
        "a": "xLLLsLLL zLsLLsLL ysLLsL ysssLs",
        "b": "z x xL y zsLL xs -sssLL yL x xL z x xssLL xLL ys x xs xL zLs zLLs yLs x yL z yLL"
        " yLL y zsLL",
    }
    cluster, spreads, rng = Cluster(), (hard(CAPACITY),), random.Random(seed)
    nodes = {f"{z}{n}": each for z, row in zones.items() for n, each in enumerate(row.split())}
    for name, (kind, *_) in nodes.items():
        cluster.with_node(name, name[0], {} if kind == "-" else {CAPACITY: kind})
    layout = {name: len(sizes) for name, (_, *sizes) in nodes.items()}
    cluster.with_cordoned("b0", "b1", "b2").with_workload("web", layout)
    for name, (_, *sizes) in nodes.items():
        for pod, size in zip(cluster.pods(on=name), sizes, strict=True):
            sized = shape(50 if size == "s" else 100, spreads=spreads)
            cluster.remove(pod).put(replace(pod, name=f"web-{rng.getrandbits(32):x}", shape=sized))
    limits = {ZONE: 2, HOSTNAME: 2, CAPACITY: 1}
    cluster.with_policy(constraints=[{"topologyKey": k, "maxSkew": n} for k, n in limits.items()])
    plan = solved(cluster)
    assert ([measure.skew_after for measure in plan.measures], len(plan.moves)) == ([1, 7, 1], 3)
