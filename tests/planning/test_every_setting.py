"""Planning does not fail on small, broken clusters with every optional setting turned on."""

import random

import pytest

from respread.model.marks import HOSTNAME, ZONE
from respread.model.reasons import Reason
from tests.planning.builders import Cluster, hard, plan_for, policy_plan_for, shape, zones
from tests.planning.test_pending import ANYWAY, IMPROVEMENTS, NEVER, NO_WORSE, waiting

CAPACITY = "karpenter.sh/capacity-type"
DOMAINS = {ZONE: ["a", "b", "c"], CAPACITY: ["spot", "on-demand"], HOSTNAME: []}


def random_constraint(rng, key):
    domains = DOMAINS[key]
    weights = {domain: rng.randrange(3) + (domain == domains[0]) for domain in domains}
    options = [{}, {"domains": domains}, {"weights": weights}] if domains else [{}]
    return {"topologyKey": key} | rng.choice(options)


def random_cluster(rng):
    cluster, layout = Cluster().with_settings(allow_binding=True), {None: rng.randrange(4)}
    for name in [f"n{index}" for index in range(rng.randrange(6))]:
        labels = rng.choice([{}, *({CAPACITY: kind} for kind in DOMAINS[CAPACITY])])
        cluster.with_node(name, rng.choice([*DOMAINS[ZONE], None]), labels)
        layout[name] = rng.randrange(4)
    spreads = tuple(
        hard(key, min_domains=rng.choice([None, 3]), honor_taints=rng.random() < 0.5)
        for key in rng.sample(list(DOMAINS), rng.randrange(3))
    )
    cluster.with_workload("web", layout, shape=shape(spreads=spreads))
    faults = [cluster.with_full, cluster.with_not_ready, cluster.with_cordoned, cluster.with_taint]
    for name in list(cluster.snapshot.nodes):
        if rng.random() < 0.6:
            rng.choice(faults)(name)
    keys = rng.sample(list(DOMAINS), rng.randrange(4))
    return cluster.with_policy(
        constraints=[random_constraint(rng, key) for key in keys],
        prewarm={"mode": rng.choice(["OnDemand", "Always"])},
        prevent={"scaleDown": True},
        pending={"whenSkewed": rng.choice([ANYWAY, NO_WORSE, IMPROVEMENTS])},
        rebalance={"evacuate": "Always"},
    )


def check(seed):
    for plan in policy_plan_for(random_cluster(random.Random(seed))).groups:
        assert plan.reason is not Reason.PLANNING_FAILED, (seed, plan.message)
        if any(measure.skew > measure.max_skew for measure in plan.measures):
            assert plan.moves or plan.blockers, (seed, plan.message)


@pytest.mark.parametrize("first", range(0, 2000, 500))
def test_each_group_gets_a_plan_and_skew_has_a_move_or_a_cause(first):
    for seed in range(first, first + 500):
        check(seed)


def test_an_empty_domain_of_weight_0_can_be_the_fullest():
    weighted = {"topologyKey": ZONE, "weights": {"a": 1, "b": 0, "c": 2}}
    cluster = zones((3, 3), 0, 1).with_not_ready("a1", "a2")
    cluster.changing_policy(constraints=[{"topologyKey": HOSTNAME}, weighted])
    assert plan_for(cluster).reason is Reason.DOMAIN_UNAVAILABLE


def test_pending_pods_get_placeholders_though_no_node_has_one_of_the_keys():
    cluster = zones(1, 1, shape=shape(spreads=(hard(ZONE, min_domains=3),)))
    constraints = [{"topologyKey": key, "domains": DOMAINS[key]} for key in (CAPACITY, ZONE)]
    cluster.changing_policy(constraints=constraints, prewarm={"mode": "OnDemand"})
    assert plan_for(waiting(cluster, 4, NEVER)).placeholders


def test_weights_show_no_skew_where_no_pod_is_counted():
    check(32551)


@pytest.mark.parametrize("protected", [0, 6])
def test_pods_in_no_domain_do_not_raise_the_shares(protected):
    cluster = zones(3, 1, 2, 6).with_taint("d1").with_protected("d1", protected)
    weighted = {"topologyKey": ZONE, "weights": {"a": 3, "b": 1, "c": 2}}
    plan = plan_for(cluster.changing_policy(constraints=[weighted]))
    assert (plan.moves, plan.measures[0].shares) == ((), {"a": 3, "b": 1, "c": 2})


def weighted_beside_a_hidden_zone(weights, *counts):
    cluster = zones(*counts, 2).with_taint("abcd"[len(counts)] + "1")
    return cluster.changing_policy(constraints=[{"topologyKey": ZONE, "weights": weights}])


def test_no_pod_leaves_a_hidden_zone_if_the_shares_that_it_raises_undo_the_gain():
    cluster = weighted_beside_a_hidden_zone({"a": 3, "b": 1, "c": 2}, 3, 0, 3).with_full("a1")
    plan = plan_for(cluster.with_protected("c1"))
    assert plan.moves == ()


def test_one_move_between_counted_zones_is_preferred_to_two_from_a_hidden_one():
    plan = plan_for(weighted_beside_a_hidden_zone({"a": 3, "b": 1}, 2, 2))
    assert [(move.source, move.target) for move in plan.moves] == [("b1", "a1")]


def test_pods_leave_a_hidden_zone_until_the_shares_that_they_raise_are_met():
    plan = plan_for(weighted_beside_a_hidden_zone({"a": 3, "b": 1}, 2, 2).with_protected("b1"))
    assert [(move.source, move.target) for move in plan.moves] == [("c1", "a1")] * 2
    assert plan.measures[0].skew_after == 1


def test_equal_weights_change_no_plan_beside_a_hidden_zone():
    cluster = zones((0, 2), (0, 3), 2, keys=(ZONE, HOSTNAME)).with_taint("c1").with_protected("b2")
    without = plan_for(cluster).moves
    equal = {"topologyKey": ZONE, "weights": {"a": 1, "b": 1}}
    cluster.changing_policy(constraints=[equal, {"topologyKey": HOSTNAME}])
    assert without
    assert plan_for(cluster).moves == without
