"""Unequal shares, and a maxSkew that is a percentage."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from respread.model.marks import HOSTNAME, ZONE
from respread.model.policy import Steering
from respread.model.reasons import Reason
from respread.model.records import Step
from respread.planning.fleet import Fleet
from tests.planning.builders import NOW, after, hard, plan_for, reasons, shape, zones
from tests.planning.scaling import kept_first, write_costs
from tests.planning.solving import solved
from tests.planning.test_costs import add_replica
from tests.planning.test_inject import HARD, injected, keys
from tests.planning.test_pending import ANYWAY, nodes, outage
from tests.planning.warming import wanted
from tests.planning.weighing import BY_ZONE, CAPACITY, MOSTLY_SPOT, mixed, pods_by, scorer

BY_HOST = {"topologyKey": HOSTNAME}
ORDERS = [(BY_ZONE, MOSTLY_SPOT), (MOSTLY_SPOT, BY_ZONE)]
SPOT_NODES = ("a-spot", "b-spot", "c-spot")
SCALE_DOWN = {"scaleDown": True}


def by_zone(cluster, **fields):
    return cluster.changing_policy(constraints=[BY_ZONE | fields])


@pytest.mark.parametrize(
    ("counts", "fields", "skew", "shares"),
    [
        ((14, 6), {"weights": {"a": 70, "b": 30}}, 0, (14, 6)),
        ((13, 7), {"weights": {"a": 70, "b": 30}}, 2, (14, 6)),
        ((3, 2), {"weights": {"a": 70, "b": 30}}, 1, (3.5, 1.5)),
        ((4, 2, 2), {"weights": {"a": 2}}, 0, (4, 2, 2)),
        ((5, 1, 1), {"weights": {"a": 5, "b": 5, "c": 5}}, 4, (2.33, 2.33, 2.33)),
        ((3, 3), {"weights": {"c": 1}}, 3, (2, 2, 2)),
        ((3, 3), {"weights": {"a": 1, "c": 0}}, 0, (3, 3)),
        ((4, 2), {"weights": {"a": 2}, "minDomains": 3}, 3, (3, 1.5)),
        ((0, 0), {"weights": {"a": 2}}, 0, (0, 0)),
        ((2, 1), {"weights": {"a": 2**31 - 1, "b": 2**30}}, 1, (2, 1)),
    ],
)
def test_skew_is_measured_from_each_domains_share(counts, fields, skew, shares):
    (measure,) = solved(by_zone(zones(*counts), **fields)).measures
    assert (measure.skew, tuple(measure.shares.values())) == (skew, shares)


@pytest.mark.parametrize("constraints", ORDERS)
def test_twenty_pods_on_demand_end_14_to_6_in_14_moves_with_the_zones_even_throughout(constraints):
    cluster, made = mixed((7, 7, 6), constraints=constraints), 0
    while moves := plan_for(cluster).moves:
        assert len(moves) == 14 - made
        cluster.apply(moves[0])
        made += 1
        assert sorted(pods_by(cluster, ZONE).values()) == [6, 7, 7]
    assert (made, pods_by(cluster, CAPACITY)) == (14, {"spot": 14, "on-demand": 6})
    assert [cluster.layout()[f"{zone}-on-demand"] for zone in "abc"] == [2, 2, 2]
    assert plan_for(cluster).reason is Reason.WITHIN_MAX_SKEW


def test_a_large_group_with_a_wide_limit_takes_the_fewest_moves():
    cluster = by_zone(zones((100,) * 6, (0,) * 6, (0,) * 6), maxSkew="10%")
    plan = solved(cluster)
    assert (plan.measures[0].max_skew, len(plan.moves), after(plan)) == (60, 360, (240, 180, 180))
    wide = [BY_ZONE | {"maxSkew": "10%"}, MOSTLY_SPOT | {"maxSkew": "10%"}]
    plan = solved(mixed((100, 100, 100), constraints=wide))
    assert (len(plan.moves), after(plan, 1)) == (195, (105, 195))


@pytest.mark.parametrize(("pods", "limit"), [(0, 1), (1, 1), (10, 1), (11, 2), (30, 3), (31, 4)])
def test_a_percentage_is_of_the_groups_pods_rounded_up(pods, limit):
    assert solved(by_zone(zones(pods, 0), maxSkew="10%")).measures[0].max_skew == limit


def test_pending_pods_change_neither_a_limit_nor_a_share():
    cluster = by_zone(zones(7, 3), maxSkew="10%", weights={"a": 7, "b": 3})
    before = solved(cluster).measures
    assert solved(cluster.with_revision("web", "h1", {None: 15})).measures == before


@pytest.mark.parametrize("step", [Step.STARTING, Step.PLACING, Step.WARMING])
def test_the_extra_pod_of_a_surge_changes_neither_a_limit_nor_a_share(step):
    cluster = by_zone(zones(0, 10), maxSkew="10%", weights={"a": 7, "b": 3})
    first = solved(cluster)
    during = solved(cluster.starting(first.moves[0], step=step))
    (measure,) = during.measures
    assert (measure.max_skew, measure.shares, len(during.moves)) == (1, {"a": 7, "b": 3}, 6)


def test_a_domain_of_weight_zero_is_emptied():
    plan = solved(by_zone(zones(2, 2, 2), weights={"a": 1, "c": 0}))
    assert (after(plan), len(plan.moves), plan.blockers) == ((3, 3, 0), 2, ())


def test_a_domain_of_weight_zero_gets_no_pod_even_when_another_is_gone():
    plan = plan_for(by_zone(zones(6, (), 0), weights={"a": 1, "b": 1, "c": 0}))
    assert (plan.moves, reasons(plan)) == ((), [Reason.DOMAIN_MISSING])


def test_a_domain_of_weight_zero_may_be_down_or_gone():
    cluster = by_zone(zones(3, 3, 0), weights={"a": 1, "c": 0, "d": 0}).with_not_ready("c1")
    assert plan_for(cluster).reason is Reason.WITHIN_MAX_SKEW


def test_status_names_the_weight_of_zero_that_keeps_a_zone_empty():
    spot_only = MOSTLY_SPOT | {"weights": {"spot": 1, "on-demand": 0}}
    plan = plan_for(mixed((0, 0, 0), (3, 3), constraints=[BY_ZONE, spot_only]))
    assert (plan.moves, plan.reason) == ((), Reason.CONSTRAINTS_CONFLICT)
    assert f"node c-on-demand, whose {CAPACITY} has the weight 0" in plan.message


@pytest.mark.parametrize("constraints", ORDERS)
@pytest.mark.parametrize(
    ("lose", "reason"),
    [
        (lambda c: c.remove(*map(c.snapshot.nodes.get, SPOT_NODES)), Reason.DOMAIN_MISSING),
        (lambda c: c.with_not_ready(*SPOT_NODES), Reason.DOMAIN_UNAVAILABLE),
        (lambda c: c.with_cordoned(*SPOT_NODES), Reason.DOMAIN_UNAVAILABLE),
        (lambda c: c.with_full(*SPOT_NODES), Reason.NO_CAPACITY),
    ],
)
def test_without_room_on_spot_nothing_moves_and_status_says_why(constraints, lose, reason):
    plan = plan_for(lose(mixed((7, 7, 6), constraints=constraints)))
    assert (plan.moves, reasons(plan)) == ((), [reason])
    assert f"{CAPACITY} domain spot" in plan.message
    assert reason is Reason.NO_CAPACITY or "share there is 14 of 20 pods" in plan.message


def test_advice_names_the_taint_that_keeps_the_pods_off_spot_unless_it_weighs_nothing():
    cluster = mixed((2, 2, 2))
    for name in SPOT_NODES:
        cluster.with_taint(name, "example.com/spot")
    plan = plan_for(cluster)
    assert (plan.moves, plan.reason) == ((), Reason.DOMAIN_MISSING)
    assert any("example.com/spot" in advice for advice in plan.advice)
    no_spot = MOSTLY_SPOT | {"weights": {"spot": 0, "on-demand": 1}}
    plan = plan_for(cluster.changing_policy(constraints=[BY_ZONE, no_spot]))
    assert (plan.reason, plan.advice) == (Reason.WITHIN_MAX_SKEW, ())


def test_the_share_of_a_lost_domain_is_split_so_that_the_reported_skew_is_least():
    plan = solved(by_zone(zones((), 14, 6), weights={"a": 70, "b": 20, "c": 10}))
    assert (after(plan), plan.measures[0].skew, plan.measures[0].skew_after) == (
        (0, 11, 9),
        24,
        21,
    )


def test_the_order_of_constraints_decides_when_spot_is_in_one_zone_only():
    zones_first, spot_first = (plan_for(mixed((7, 7, 6), (0,), order)) for order in ORDERS)
    assert (after(zones_first, 1), after(spot_first, 0)) == ((13, 7), (6, 14))
    assert reasons(zones_first) == reasons(spot_first) == [Reason.CONSTRAINTS_CONFLICT]


def test_the_pods_own_hard_constraint_binds_the_shares():
    cluster = zones(5, 5, shape=shape(spreads=(hard(ZONE, 2),)))
    plan = plan_for(by_zone(cluster, weights={"a": 9, "b": 1}))
    assert (after(plan), reasons(plan)) == ((6, 4), [Reason.CONSTRAINTS_CONFLICT])


def test_a_replacement_is_steered_as_the_scheduler_knows_no_weights():
    cluster = mixed((7, 7, 6)).with_settings(webhook=True).with_rebalance(stabilization="0s")
    fleet = Fleet(cluster.snapshot, cluster.settings)
    while fleet.step(NOW):
        pass
    order = fleet.order("shop", "Deployment/web", NOW)
    assert order.steering is Steering.NOMINATE and order.move.target in SPOT_NODES


@pytest.mark.parametrize("constraints", ORDERS)
def test_prewarming_asks_for_the_share_of_a_missing_or_full_domain(constraints):
    on_demand = {"prewarm": {"mode": "OnDemand"}}
    missing = mixed((4, 3, 3), (), constraints).changing_policy(**on_demand)
    assert wanted(missing) == {"spot": 7}
    full = mixed((2, 1, 1), (2, 2, 2), constraints).with_full(*SPOT_NODES)
    assert wanted(full.changing_policy(**on_demand)) == {"spot": 1}


def test_prewarming_asks_for_nothing_within_a_percentage():
    cluster = zones(4, 4, 2).with_full("c1").changing_policy(prewarm={"mode": "OnDemand"})
    assert wanted(by_zone(cluster, maxSkew="10%")) == {"c": 1}
    assert wanted(by_zone(cluster, maxSkew="20%")) == {}


@pytest.mark.parametrize("mode", ["OnDemand", "Always"])
def test_no_placeholder_goes_to_a_domain_of_weight_zero(mode):
    cluster = by_zone(zones(6, (), 0), weights={"a": 1, "b": 1, "c": 0}, domains=["c"])
    assert wanted(cluster.changing_policy(prewarm={"mode": mode})).keys() - {"a"} == {"b"}
    spot_only = MOSTLY_SPOT | {"weights": {"spot": 1, "on-demand": 0}}
    cluster = mixed((0, 0, 0), (3, 3, 0), [BY_ZONE, spot_only]).with_full("c-spot")
    placeholders = plan_for(cluster.changing_policy(prewarm={"mode": mode})).placeholders
    assert {each.domain for each in placeholders} == set("c" if mode == "OnDemand" else "abc")
    assert not any(p.shape.node_selector.matches({CAPACITY: "on-demand"}) for p in placeholders)


def test_pending_pods_are_bound_by_share_and_never_where_the_weight_is_zero():
    cluster = by_zone(outage(2, 2, 4, ANYWAY), weights={"a": 5, "b": 1, "c": 2})
    assert Counter(nodes(cluster)) == {"a1": 4}
    cluster = by_zone(outage(2, 2, 2, ANYWAY), weights={"a": 0, "b": 1})
    assert nodes(cluster) == ["b1", "b1"]
    assert nodes(cluster.with_full("b1")) == []


def test_a_weighted_constraint_is_never_injected_and_a_percentage_becomes_a_number():
    cluster = mixed((7, 7, 7), constraints=[BY_ZONE | {"maxSkew": "10%"}, MOSTLY_SPOT])
    found = injected(cluster.changing_policy(prevent=HARD))
    assert (keys(found), found[0]["maxSkew"]) == ([ZONE], 3)


def sizes_past_a_limit(cluster):
    score, order = scorer(cluster), [pod.node for pod in kept_first(cluster, random.Random(0))]
    limits = [rule.for_pods for rule in cluster.group().rules]
    return [
        size
        for size in range(1, len(order) + 1)
        if score(Counter(order[:size])) != tuple(limit(size).max_skew for limit in limits)
    ]


@pytest.mark.parametrize("constraints", ORDERS)
@pytest.mark.parametrize(
    ("on_demand", "spot"),
    [
        ((2, 2, 2), (5, 5, 4)),
        ((6, 0, 0), (1, 7, 6)),
        ((3, 3, 0), (4, 3, 7)),
        ((10,) * 3, (23,) * 3),
    ],
)
def test_scaling_in_by_any_amount_keeps_the_shares_and_the_zones(constraints, on_demand, spot):
    cluster = mixed(on_demand, spot, constraints).changing_policy(prevent=SCALE_DOWN)
    write_costs(cluster)
    assert sizes_past_a_limit(cluster) == []
    assert write_costs(cluster) == 0


def test_scaling_in_keeps_weighted_zones_and_hosts_and_a_percentage_at_every_size():
    constraints = [BY_ZONE | {"weights": {"a": 2}}, BY_HOST]
    cluster = zones((4, 4), 4).changing_policy(constraints=constraints, prevent=SCALE_DOWN)
    write_costs(cluster)
    assert sizes_past_a_limit(cluster) == []
    cluster = by_zone(zones(12, 10, 8), maxSkew="15%").changing_policy(prevent=SCALE_DOWN)
    write_costs(cluster)
    assert sizes_past_a_limit(cluster) == []


def test_a_pod_that_is_replaced_or_added_rewrites_few_costs():
    rng = random.Random(1)
    cluster = mixed((6, 6, 6), (14, 14, 14)).changing_policy(prevent=SCALE_DOWN)
    write_costs(cluster)
    for _ in range(5):
        gone = rng.choice(cluster.pods())
        cluster.remove(gone).put(
            replace(gone, name=f"{gone.name}x", uid=f"{gone.uid}x", deletion_cost=None)
        )
        assert write_costs(cluster) <= 5
        add_replica(cluster, rng.choice(SPOT_NODES), rng)
        assert write_costs(cluster) <= 10


def test_the_share_is_of_all_pods_where_no_node_has_the_weighted_label():
    weighted = {"topologyKey": "capacity", "weights": {"spot": 2, "on-demand": 1}}
    plan = plan_for(zones(2, 2, 2).changing_policy(constraints=[{"topologyKey": ZONE}, weighted]))
    assert "The share there is 6 of 6 pods." in plan.message
