import random
from collections import Counter

import pytest

from respread.model.marks import HOSTNAME, ZONE
from tests.planning.builders import Cluster, hard, shape
from tests.planning.solving import solved

NODES = ("a1", "a2", "b1", "b2", "c1", "c2")


def app_of(layouts, key=HOSTNAME, keys=()):
    """Services with hard zone and host constraints, under one policy that colocates them."""
    cluster = Cluster()
    for node in NODES:
        cluster.with_node(node, node[0], {"power": node[1]})
    for name, layout in layouts.items():
        spreads = () if keys else (hard(ZONE, of=name), hard(HOSTNAME, of=name))
        counts = layout if isinstance(layout, dict) else dict(zip(NODES, layout, strict=True))
        cluster.with_workload(name, counts, shape=shape(spreads=spreads))
    return cluster.with_policy("app", keys, selector={}, colocate={"topologyKey": key})


def plans(cluster):
    groups = cluster.groups("app")
    layouts = [Counter(pod.node for pod in group.pods) for group in groups]
    for index, group in enumerate(groups):
        yield solved(cluster, group, siblings=layouts[:index] + layouts[index + 1 :], explain=False)


def within_limits(plan):
    return all(measure.skew <= measure.max_skew for measure in plan.measures)


def settle(cluster, choose=lambda waiting: waiting[0]):
    """Makes one move at a time until no group wants one, and gives their number."""
    for moves in range(60):
        waiting = [plan for plan in plans(cluster) if plan.moves]
        if not waiting:
            return moves
        plan = choose(waiting)
        within = [within_limits(plan) for plan in plans(cluster)]
        cluster.apply(plan.moves[0])
        assert all(within_limits(p) for p, was in zip(plans(cluster), within, strict=True) if was)
    pytest.fail("it does not settle")


def test_three_small_services_end_on_the_same_three_nodes():
    cluster = app_of(
        {"api": (1, 0, 1, 0, 0, 1), "cart": (0, 1, 1, 0, 1, 0), "pay": (1, 0, 0, 1, 1, 0)}
    )
    assert settle(cluster) == 3
    for name in ("api", "cart", "pay"):
        assert cluster.layout(name) == {"a1": 1, "b1": 1, "c1": 1}


def test_one_pod_a_node_leaves_nothing_to_gain():
    assert settle(app_of(dict.fromkeys(("api", "cart", "pay"), (1,) * 6))) == 0


def test_the_nodes_with_two_pods_are_the_same_for_all():
    cluster = app_of(
        {"api": (2, 1, 2, 1, 1, 2), "cart": (1, 2, 2, 1, 2, 1), "pay": (2, 1, 1, 2, 2, 1)}
    )
    assert settle(cluster) == 3
    assert cluster.layout("api") == cluster.layout("cart") == cluster.layout("pay")


def test_small_services_join_each_other_and_a_larger_one_stays():
    large = (1, 2, 2, 1, 1, 2)
    cluster = app_of({"api": large, "cart": (1, 0, 1, 0, 1, 0), "pay": (0, 1, 1, 0, 1, 0)})
    assert settle(cluster) == 1
    assert cluster.layout("cart") == cluster.layout("pay")
    assert cluster.layout("api") == dict(zip(NODES, large, strict=True))


def test_a_move_for_spread_also_colocates():
    cluster = app_of({"api": (0, 0, 0, 3, 0, 0), "cart": (0, 1, 0, 1, 1, 0)})
    assert sorted(move.target for move in next(plans(cluster)).moves) == ["a2", "c1"]


def test_colocation_is_not_worth_a_skew():
    cluster = app_of({"api": (1, 0, 1, 0, 1, 0), "cart": (3, 0, 0, 0, 0, 0)})
    assert settle(cluster.with_protected("a1", of="cart")) == 0


def test_groups_can_share_zones_instead_of_nodes():
    cluster = app_of({"api": {"a1": 1}, "cart": {"c2": 1}, "pay": {"c1": 1}}, key=ZONE)
    assert settle(cluster) == 1
    assert [node[0] for node in cluster.layout("api")] == ["c"]


@pytest.mark.parametrize(
    ("key", "keys"), [(HOSTNAME, ()), (ZONE, ()), (HOSTNAME, (ZONE,)), ("power", (ZONE, HOSTNAME))]
)
def test_it_settles_in_any_order_and_keeps_every_limit(key, keys):
    for seed in range(40):
        rng = random.Random(seed)
        layouts = {
            f"service{number}": Counter(rng.choices(NODES, k=rng.randint(1, 9)))
            for number in range(rng.randint(2, 4))
        }
        cluster = app_of(layouts, key, keys)
        if seed % 2:
            for group in cluster.groups("app"):
                cluster.apply(*solved(cluster, group).moves)
        before = [plan.objective[:-1] for plan in plans(cluster)]
        settle(cluster, rng.choice)
        assert all(p.objective[:-1] <= b for p, b in zip(plans(cluster), before, strict=True)), seed


@pytest.mark.parametrize("close", [Cluster.with_cordoned, Cluster.with_taint])
def test_no_pod_leaves_a_closed_zone_only_to_join_others(close):
    cluster = app_of({"api": (1, 0, 1, 0, 0, 1), "cart": (2, 0, 2, 0, 2, 0)}, keys=(ZONE,))
    assert settle(close(close(cluster, "c1"), "c2")) == 0


def test_a_group_with_pods_in_a_closed_zone_joins_others_elsewhere():
    cluster = app_of({"api": (0, 1, 1, 0, 0, 1), "cart": (2, 0, 2, 0, 2, 0)}, keys=(ZONE,))
    assert settle(cluster.with_cordoned("c1", "c2")) == 1
    assert cluster.layout("api") == {"a1": 1, "b1": 1, "c2": 1}


def test_a_pod_still_leaves_a_closed_zone_to_lower_the_skew():
    cluster = app_of({"api": (2, 0, 0, 0, 2, 0), "cart": (1, 0, 1, 0, 1, 0)}, keys=(ZONE,))
    cluster.with_cordoned("c1", "c2").with_protected("a1", of="api")
    assert [(move.source, move.target) for move in next(plans(cluster)).moves] == [("c1", "b1")]


@pytest.mark.parametrize("close", [Cluster.with_cordoned, Cluster.with_not_ready])
def test_joining_others_does_not_raise_the_skew_against_a_closed_zone(close):
    cluster = app_of({"api": {"a1": 2, "b1": 2}, "cart": {"a1": 3, "b1": 1}}, keys=(ZONE,))
    cluster.changing_policy("app", constraints=[{"topologyKey": ZONE, "maxSkew": 2}])
    plan = next(plans(close(cluster, "c1", "c2")))
    assert (plan.moves, plan.measures[0].skew_after) == ((), 2)
