"""The order of inherited rules, where the default ones yield, and which workloads are pooled."""

import random

import pytest

from respread.model.marks import HOSTNAME, REGION, ZONE
from respread.model.reasons import Reason
from respread.model.selector import NodeTerm, Selector
from respread.model.shape import PodTerm
from tests.planning.builders import (
    Cluster,
    after,
    app,
    hard,
    hosts,
    owner,
    plan_for,
    policy_plan_for,
    shape,
    soft,
    zones,
)
from tests.planning.solving import route, solved

SPOT = {"capacity": "spot"}
PREFERS_SPOT = shape(preferred_nodes=((100, NodeTerm(Selector.of(SPOT))),))


def with_spot(cluster, *names):
    for name in names:
        cluster.changing_node(name, labels={**cluster.snapshot.nodes[name].labels, **SPOT})
    return cluster


@pytest.mark.parametrize(
    ("written", "ranked"),
    [
        ((soft(HOSTNAME), soft("x"), soft(ZONE), soft(REGION)), [REGION, ZONE, "x", HOSTNAME]),
        ((soft("rack"), soft("power"), soft("spot")), ["rack", "power", "spot"]),
        ((soft(ZONE), hard(HOSTNAME), hard("x")), ["x", HOSTNAME, ZONE]),
        ((soft(ZONE), hard("x"), hard(ZONE, 3)), [ZONE, "x"]),
    ],
)
def test_inherited_rules_rank_by_hardness_then_by_key_then_as_written(written, ranked):
    rules = zones(1, 1, keys=(), shape=shape(spreads=written)).group().rules
    assert [rule.topology_key for rule in rules] == ranked


def test_even_zones_are_not_given_up_for_a_key_with_fewer_domains():
    cluster = zones(4, 4, 4, keys=(), shape=shape(spreads=(soft("capacity"), soft(ZONE))))
    with_spot(cluster, "b1", "c1").with_node("a1", "a", {"capacity": "fixed"})
    plan = plan_for(cluster)
    assert (plan.moves, plan.reason) == ((), Reason.CONSTRAINTS_CONFLICT)


def test_the_default_host_rule_leaves_pods_on_the_nodes_they_prefer():
    cluster = with_spot(zones((2, 0), (2, 0), keys=(), shape=PREFERS_SPOT), "a1", "b1")
    plan = plan_for(cluster)
    assert (plan.moves, plan.reason, plan.advice) == ((), Reason.WITHIN_MAX_SKEW, ())
    assert (plan.measures[1].skew, plan.measures[1].max_skew) == (2, 2)
    assert "prefer" in plan.message
    assert (
        len(plan_for(cluster.changing_policy(constraints=[{"topologyKey": HOSTNAME}])).moves) == 2
    )


@pytest.mark.parametrize(
    ("counts", "spot", "expected"),
    [
        ((4, 0, 0), ("n1", "n2"), (2, 2, 0)),
        ((0, 4, 0), ("n1",), (1, 2, 1)),
        ((3, 0, 0), (), (1, 1, 1)),
    ],
)
def test_it_still_spreads_over_nodes_that_are_preferred_as_much_or_more(counts, spot, expected):
    plan = plan_for(with_spot(hosts(*counts, keys=(), shape=PREFERS_SPOT), *spot))
    assert sorted(after(plan)) == sorted(expected) and after(plan)[0] >= expected[0]


@pytest.mark.parametrize(
    ("full", "reason"), [(0, Reason.WITHIN_MAX_SKEW), (30, Reason.NO_CAPACITY)]
)
def test_a_large_group_is_judged_as_a_small_one_is(full, reason):
    cluster = Cluster().with_policy()
    for number in range(120):
        cluster.with_node(f"n{number}", "abc"[number % 3], SPOT if number < 30 + full else {})
    cluster.with_workload("web", {f"n{number}": 4 for number in range(30)}, shape=PREFERS_SPOT)
    plan = plan_for(cluster.with_full(*(f"n{30 + number}" for number in range(full))))
    assert (plan.moves, plan.reason) == ((), reason)


def test_in_a_large_cluster_it_finds_the_few_preferred_nodes():
    cluster = with_spot(hosts(6, *[0] * 60, keys=(), shape=PREFERS_SPOT), "n1", "n30", "n50")
    assert sorted(route(plan_for(cluster))) == [("n1", "n30")] * 2 + [("n1", "n50")] * 2


def test_a_preferred_node_that_is_full_is_reported():
    cluster = with_spot(hosts(4, 0, 0, keys=(), shape=PREFERS_SPOT), "n1", "n2").with_full("n2")
    assert (plan_for(cluster).moves, plan_for(cluster).reason) == ((), Reason.NO_CAPACITY)


def test_the_default_zone_rule_overrides_a_preference_and_takes_the_best_nodes():
    cluster = with_spot(zones((6, 0), (0, 0), 0, keys=(), shape=PREFERS_SPOT), "a1", "b2")
    assert sorted(route(plan_for(cluster))) == [("a1", "b2")] * 2 + [("a1", "c1")] * 2


@pytest.mark.parametrize(
    ("weight", "toward", "moves"), [(50, "cache", 0), (50, "web", 0), (-50, "web", 1)]
)
def test_preferred_pod_affinities_count_as_preferences(weight, toward, moves):
    wishes = shape(preferred_pods=((weight, PodTerm(HOSTNAME, app(toward))),))
    cluster = hosts(2, 0, keys=(), shape=wishes).with_workload("cache", {"n1": 1})
    assert len(plan_for(cluster).moves) == moves


def test_under_the_defaults_a_node_with_no_zone_is_still_a_host():
    assert sorted(after(plan_for(hosts(6, 0, 0, keys=()).with_node("n3", "a")), 1)) == [2, 2, 2]
    assert after(plan_for(zones(6, keys=()).with_node("n1").with_node("n2")), 1) == (2, 2, 2)
    assert after(plan_for(zones(3, 3, keys=()).with_node("bare")), 1) == (2, 2, 2)


def test_no_node_takes_a_pod_for_its_zone_only_to_give_one_to_a_node_with_none():
    cluster = zones((4, 1), 3, keys=()).with_node("x")
    plan = plan_for(cluster)
    assert [(move.source, move.target) for move in plan.moves] == [("a1", "x")]
    assert not plan_for(cluster.apply(*plan.moves)).moves


@pytest.mark.parametrize(
    ("counts", "bare", "fewest"),
    [(((0, 0), 15, (15, 15)), 15, 16), (((0,) * 6, (37, 30)), 33, 40)],
)
def test_no_node_gives_a_pod_for_its_zone_only_to_take_one_from_a_node_with_none(
    counts, bare, fewest
):
    cluster = zones(*counts, bare, keys=())
    cluster.with_node(max(cluster.snapshot.nodes))  # The last node loses its zone.
    for left in range(fewest, 0, -1):
        moves = solved(cluster).moves
        assert len(moves) == left
        assert {move.source for move in moves}.isdisjoint(move.target for move in moves)
        cluster.apply(moves[0])
    plan = plan_for(cluster)
    assert not plan.moves and plan.measures[0].skew <= 1


def test_a_node_does_not_give_a_small_pod_for_its_zone_only_to_take_a_large_one():
    cluster = zones(2, (0, 0), 4, keys=()).with_node("c1")
    cluster.changing_pods(on="a1", shape=shape(50))
    assert sorted(route(solved(cluster))) == [("c1", "b1"), ("c1", "b2")]


def test_a_small_pod_makes_way_where_the_large_one_does_not_fit():
    cluster = zones(2, 0, 4, keys=()).with_node("c1").with_room("b1", 1)
    cluster.changing_pods(on="c1", shape=shape(200))
    assert route(solved(cluster))[:2] == [("a1", "b1"), ("c1", "a1")]


def test_a_zone_comes_before_a_node_with_none():
    assert route(plan_for(zones(2, 0, keys=()).with_node("a0"))) == [("a1", "b1")]


@pytest.mark.parametrize("seed", [*range(60), 955, 1154])
def test_the_default_rules_settle_and_only_zones_override_a_preference(seed):
    rng, cluster = random.Random(seed), Cluster().with_policy()
    layout = {f"n{number}": rng.choice((0, 0, 1, 2, 5)) for number in range(rng.randint(2, 6))}
    for name in layout:
        cluster.with_node(name, rng.choice(("a", "a", "b", "b", None)), rng.choice((SPOT, {})))
    cluster.with_workload("web", layout, shape=PREFERS_SPOT)
    planned = len(plan_for(cluster).moves)
    for made in range(planned + 1):
        plan = plan_for(cluster)
        assert plan.reason is not Reason.PLANNING_FAILED, plan.message
        if not plan.moves:
            return
        move, first = plan.moves[0], plan.measures[0]
        source, target = (cluster.snapshot.nodes[n].labels for n in (move.source, move.target))
        if "capacity" in source and "capacity" not in target:
            assert first.topology_key == ZONE and first.skew > 1, made
            assert source.get(ZONE) != target.get(ZONE)
        cluster.apply(move)
    pytest.fail(f"still moving after the {planned} moves that were planned")


def three_apps(selector):
    fields = {"shape": shape(spreads=(hard(ZONE, selector=selector),)), "labels": {"tier": "x"}}
    cluster = zones(3, 0, 0, keys=(), **fields).changing_policy(selector={})
    return cluster.with_workload("api", {"b1": 3}, **fields).with_workload(
        "db", {"c1": 3}, **fields
    )


def test_an_empty_selector_pools_nothing():
    groups = policy_plan_for(three_apps(Selector())).groups
    assert [(len(group.workloads), after(group)) for group in groups] == [(1, (1, 1, 1))] * 3


def test_a_pooled_group_names_its_members_and_those_that_sit_in_one_zone():
    cluster = three_apps(Selector.of({"tier": "x"}))
    plan = plan_for(cluster)
    assert "pools Deployment/api, Deployment/db, Deployment/web" in plan.message
    assert plan.advice[0].count("is wholly in") == 3
    assert plan.advice[0].endswith("to its own workload.")  # no policy can undo a hard constraint
    cluster.changing_pods("web", count=1, node="b1").changing_pods("api", count=1, node="a1")
    assert plan_for(cluster).advice[0].startswith("Deployment/db is wholly in zone c:")


def test_an_idle_revision_is_quiet():
    fields = {"shape": shape(spreads=(soft(ZONE, selector=Selector.of({"tier": "x"})),))}
    fields["labels"] = {"tier": "x"}
    cluster = zones(3, 0, keys=(), **fields).with_workload("old", {}, **fields)
    plan = plan_for(cluster.changing_policy(selector={}), group="Deployment/old")
    assert (plan.reason, plan.blockers, plan.advice) == (Reason.NO_PODS, (), ())


@pytest.mark.parametrize("counts", [(2, 0), (1, 1)])
def test_a_custom_kind_is_named_with_its_api_group_and_keeps_its_key(counts):
    cluster = zones(*counts, kind="StatefulSet")
    cluster.remove(cluster.workload(kind="StatefulSet"))
    plan = plan_for(cluster.changing_pods(owner=owner("StatefulSet", "web", "apps.kruise.io/v1")))
    assert plan.name == "StatefulSet/web"
    assert plan.message.count("StatefulSet.apps.kruise.io/web") == 1
