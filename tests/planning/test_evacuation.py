"""`rebalance.evacuate`: which pods leave a cordoned node, where to, and why others stay."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from respread.model.marks import ARCH, HOSTNAME, ZONE
from respread.model.reasons import Reason
from respread.model.records import Hold, Step
from respread.model.shape import Toleration
from respread.planning.fleet import plan_all
from tests.planning.builders import (
    NAMESPACE,
    NOW,
    after,
    hard,
    hosts,
    plan_for,
    reasons,
    shape,
    term,
    zones,
)
from tests.planning.test_fleet import WEB, following, settle
from tests.planning.test_hpas import hpa, reading
from tests.planning.warming import node_arrives, reconcile, wanted
from tests.planning.weighing import BY_ZONE, CAPACITY, MOSTLY_SPOT, mixed, pods_by

TOLERANT = shape(tolerations=(Toleration("", "Exists"),))


def draining(cluster, node="a1", mode="WhenBlocked", **rebalance):
    """A budget that allows no eviction, and a cordon."""
    cluster.with_budget(max_unavailable=0).with_cordoned(node)
    return cluster.with_rebalance(evacuate=mode, **rebalance)


def single(**workload):
    return zones((1, 0), 0, **workload)


def routes(plan):
    return [(move.source, move.target) for move in plan.moves]


def test_a_replacement_is_steered_past_a_node_in_no_domain():
    cluster = draining(zones(1, 0))
    assert following(cluster).order(NAMESPACE, WEB, NOW).steering == "None"
    cluster.with_node("unlabelled")
    assert following(cluster).order(NAMESPACE, WEB, NOW).steering == "Nominate"


def test_a_single_replica_that_blocks_a_drain_surges():
    plan = plan_for(draining(single()))
    (move,) = plan.moves
    assert (plan.reason, plan.may_move) == (Reason.EVACUATING, True)
    assert (move.source, move.strategy) == ("a1", "Surge")
    assert "off cordoned node a1" in plan.message


@pytest.mark.parametrize(
    ("mode", "allowed", "moves"),
    [("Never", 0, 0), ("WhenBlocked", 0, 1), ("WhenBlocked", 1, 0), ("Always", 1, 1)],
)
def test_the_mode_says_which_pods_go(mode, allowed, moves):
    cluster = draining(single(), mode=mode).with_budget(max_unavailable=allowed)
    assert len(plan_for(cluster).moves) == moves


def test_with_it_off_the_advice_names_it_and_following_the_advice_works():
    cluster = draining(single(), mode="Never")
    plan = plan_for(cluster)
    assert plan.reason is Reason.WITHIN_MAX_SKEW
    assert "set spec.rebalance.evacuate to WhenBlocked" in plan.advice[0]
    assert "web-001" in plan.advice[0]
    assert plan_for(cluster.with_rebalance(evacuate="WhenBlocked")).may_move


def test_the_advice_does_not_promise_a_surge_that_cannot_be_made():
    (advice, *_) = plan_for(draining(single(max_surge=0), mode="Never")).advice
    assert "spec.rebalance.evacuate alone would not help" in advice
    assert "maxSurge" in advice


def test_a_budget_that_allows_the_eviction_gets_no_advice():
    cluster = draining(single(), mode="Never").with_budget(max_unavailable=1)
    assert not any("evacuate" in advice for advice in plan_for(cluster).advice)


@pytest.mark.parametrize("max_skew", [1, 3])
def test_pods_stay_in_their_zone_where_it_has_another_node(max_skew):
    cluster = zones((2, 0, 0), (1, 1), (1, 1))
    keys = [{"topologyKey": key, "maxSkew": max_skew} for key in (ZONE, HOSTNAME)]
    plan = plan_for(draining(cluster.changing_policy(constraints=keys)))
    assert sorted(routes(plan)) == [("a1", "a2"), ("a1", "a3")]


def test_a_whole_zone_is_shared_out_and_no_other_pod_moves():
    plan = plan_for(draining(zones(4, 5, 1)))
    assert routes(plan) == [("a1", "c1")] * 4
    assert after(plan) == (0, 5, 5)


def test_it_waits_for_no_pacing_young_node_or_relapse():
    closed = [{"schedule": "0 0 29 2 *", "duration": "1m"}]
    cluster = draining(hosts(1, 0), "n1", maxPerHour=1, windows=closed, stabilization="1h")
    relapse = Hold(count=1, until=NOW + 600, cause="undone", relapse=True)
    cluster.with_record(starts=(NOW,), backoff=relapse)
    cluster.with_settings(min_node_age=600).changing_node("n2", ready_since=NOW - 1)
    assert following(cluster).order(NAMESPACE, WEB, NOW).evacuation


@pytest.mark.parametrize(
    ("brake", "reason"),
    [
        (lambda c: c.changing_policy(mode="Hold"), Reason.HOLDING),
        (lambda c: c.changing_policy(mode="Observe"), Reason.OBSERVING),
        (lambda c: c.with_settings(paused=True), Reason.PAUSED),
        (lambda c: c.with_protected("a1"), Reason.PODS_PROTECTED),
        (lambda c: c.with_record(backoff=Hold(count=1, until=NOW + 9, cause="x")), "BackingOff"),
        (lambda c: c.with_budget("second", max_unavailable=1), Reason.DISRUPTION_BUDGET),
        (lambda c: c.with_full("a2", "b1"), Reason.NO_CAPACITY),
        (lambda c: c.with_cordoned("a2", "b1"), Reason.NO_CAPACITY),
        (lambda c: c.changing_pods(ready_since=None), Reason.WORKLOAD_BUSY),
        (lambda c: c.with_taint("a1", "ToBeDeletedByClusterAutoscaler"), Reason.PODS_PROTECTED),
    ],
)
def test_a_pod_that_may_not_go_stays_with_the_reason(brake, reason):
    plan = plan_for(brake(draining(single())))
    assert (plan.may_move, plan.reason) == (False, reason)


def test_it_needs_a_slot():
    cluster = draining(single()).with_workload("api", {"b1": 1}).with_settings(max_in_flight=1)
    other = replace(plan_for(cluster).moves[0], pod=cluster.pods("api")[0].name, source="b1")
    assert plan_for(cluster.starting(other)).reason is Reason.RATE_LIMITED


@pytest.mark.parametrize("strategy", ["Auto", "Surge", "Evict"])
@pytest.mark.parametrize("workload", [{"kind": "StatefulSet"}, {"max_surge": 0}])
def test_a_pod_that_cannot_surge_is_never_evicted(strategy, workload):
    cluster = zones((1, 0), 1, 1, **workload).with_cordoned("a1")
    plan = plan_for(cluster.with_rebalance(evacuate="Always", strategy=strategy))
    assert (plan.moves, plan.reason) == ((), Reason.SURGE_BLOCKED)
    assert "cordoned node a1" in plan.message
    assert "spec.rebalance.strategy" not in plan.message


def test_a_pod_whose_surge_would_raise_an_hpa_stays():
    cluster = draining(zones((1, 0), 1, 1)).put(hpa(reading("memory", 85)))
    plan = plan_for(cluster)
    assert (plan.moves, plan.reason) == ((), Reason.SURGE_BLOCKED)
    assert "HorizontalPodAutoscaler scaler" in plan.message
    assert plan_for(cluster.put(hpa(reading("memory", 50)))).may_move


def test_it_surges_under_strategy_evict():
    assert plan_for(draining(single(), strategy="Evict")).moves[0].strategy == "Surge"


def test_a_pod_that_stays_for_days_does_not_hold_up_rebalancing():
    plan = plan_for(draining(zones((1, 0), 5, 0)).with_protected("a1"))
    assert (plan.may_move, plan.reason) == (True, Reason.REBALANCING)
    assert Reason.PODS_PROTECTED in reasons(plan)


def test_a_node_that_is_not_ready_or_that_an_autoscaler_drains_is_left_alone():
    assert not plan_for(draining(single(), mode="Always").with_not_ready("a1")).moves
    cluster = draining(single(), mode="Always").with_budget(max_unavailable=1)
    plan = plan_for(cluster.with_taint("a1", "karpenter.sh/disrupted"))
    assert (plan.moves, plan.reason) == ((), Reason.WITHIN_MAX_SKEW)


def test_a_pod_that_tolerates_the_cordon_moves_only_by_nomination():
    cluster = draining(single(shape=TOLERANT)).with_settings(webhook=True)
    assert following(cluster).order(NAMESPACE, WEB, NOW).steering == "Nominate"
    assert plan_for(cluster.with_settings(webhook=False)).reason is Reason.STEERING_BLOCKED
    cluster.with_settings(webhook=True).with_rebalance(steering="None")
    assert plan_for(cluster).reason is Reason.STEERING_BLOCKED


def test_a_hard_constraint_that_counts_the_cordoned_zone_is_named():
    plan = plan_for(draining(zones(1, 1, 1, shape=shape(spreads=(hard(ZONE),)))))
    assert not plan.moves
    assert any("nodeTaintsPolicy: Honor" in blocker.message for blocker in plan.blockers)
    honouring = shape(spreads=(hard(ZONE, honor_taints=True),))
    assert plan_for(draining(zones(1, 1, 1, shape=honouring))).may_move


@pytest.mark.parametrize(
    ("fields", "remedy"),
    [
        ({}, "; remove minDomains and set nodeTaintsPolicy: Honor on its"),
        ({"honor_taints": True}, "; remove minDomains on its"),
    ],
)
def test_so_is_a_min_domains_that_the_cordon_leaves_unmet(fields, remedy):
    own = shape(spreads=(hard(ZONE, min_domains=3, **fields),))
    assert remedy in stays(plan_for(draining(zones(1, 1, 1, shape=own)))).message


@pytest.mark.parametrize("honors", [False, True])
def test_honor_is_not_advised_where_a_full_zone_holds_the_minimum(honors):
    own = shape(spreads=(hard(ZONE, honor_taints=honors),))
    message = stays(plan_for(draining(zones(2, 2, 1, shape=own)).with_full("c1"))).message
    assert message.endswith("; loosen that rule, or add a node that meets it.")


def test_a_domain_of_weight_zero_takes_no_pod():
    weighted = [{"topologyKey": ZONE, "weights": {"b": 0}}]
    cluster = draining(zones(1, 0).changing_policy(constraints=weighted))
    assert not plan_for(cluster).moves


def test_after_an_uncordon_the_move_in_flight_is_the_last():
    cluster = draining(zones((2, 0), 2), maxConcurrent=2)
    cluster.starting(plan_for(cluster).moves[0], evacuation=True)
    assert len(plan_for(cluster).moves) == 1
    plan = plan_for(cluster.changing_node("a1", unschedulable=False, taints=()))
    assert (plan.moves, plan.reason) == ((), Reason.EVACUATING)
    assert plan.message == "Finishing 1 move off node a1, whose cordon has ended."


def test_the_room_that_a_replacement_makes_in_the_budget_unblocks_no_other_pod():
    cluster = draining(zones((2, 0), 2))
    first = plan_for(cluster).moves[0]
    cluster.starting(first, step=Step.RETIRING, evacuation=True)
    cluster.put(replace(cluster.pod(f"{first.pod}-new"), ready_since=NOW))
    cluster.with_budget(max_unavailable=0, allowed=1, healthy=5, desired=4)
    assert len(plan_for(cluster).moves) == 1


def test_a_stored_plan_follows_the_budget():
    cluster = draining(single()).with_budget(min_available=0, allowed=1, healthy=1, desired=0)
    fleet = following(cluster)
    assert not fleet.group_plan(NAMESPACE, WEB).moves
    cluster.with_budget(min_available=1, allowed=0, healthy=1, desired=1)
    settle(fleet)
    assert fleet.group_plan(NAMESPACE, WEB).may_move


@pytest.mark.parametrize("keys", [(ZONE,), (HOSTNAME,)])
def test_on_demand_gets_a_node_for_pods_with_nowhere_to_go(keys):
    cluster = draining(zones(2, 2, keys=keys)).with_full("b1")
    assert not wanted(cluster)
    cluster.changing_policy(prewarm={"mode": "OnDemand"})
    assert wanted(cluster) == {"a": 2}
    assert plan_for(reconcile(cluster)).reason is Reason.PREWARMING
    plan = plan_for(node_arrives(cluster, "a2", room=2))
    assert routes(plan) == [("a1", "a2")] * 2
    assert {move.placeholder for move in plan.moves} == {each.name for each in plan.placeholders}
    assert not wanted(cluster.apply(*plan.moves))


def test_on_demand_asks_for_no_node_while_there_is_room():
    assert not wanted(draining(single()).changing_policy(prewarm={"mode": "OnDemand"}))


@pytest.mark.parametrize("seed", range(20))
def test_every_pod_leaves_once_for_a_node_that_is_not_cordoned(seed):
    rng = random.Random(seed)
    counts = [tuple(rng.randint(1, 3) for _ in range(rng.randint(1, 3))) for _ in range(3)]
    cluster = zones(*counts, keys=(ZONE, HOSTNAME))
    cordoned = rng.sample(sorted(cluster.snapshot.nodes), 2)
    draining(cluster, cordoned[0]).with_cordoned(cordoned[1])
    for _ in range(sum(cluster.layout()[node] for node in cordoned)):
        plan = plan_for(cluster)
        assert (plan.reason, plan.moves[0].source in cordoned) == (Reason.EVACUATING, True)
        cluster.apply(plan.moves[0])
    assert cluster.layout().keys().isdisjoint(cordoned)


@pytest.mark.parametrize("constraints", [(BY_ZONE, MOSTLY_SPOT), (MOSTLY_SPOT, BY_ZONE)])
def test_a_target_allows_for_the_pods_that_have_yet_to_leave(constraints):
    # The pod in c can only go from spot to on demand, so that in a should go the other way.
    cluster = mixed((1, 0, 0), (0, 2, 1), constraints)
    cluster.with_node("a-spare", "a", {CAPACITY: "on-demand"})
    draining(cluster, "a-on-demand").with_cordoned("c-spot")
    for _ in range(2):
        cluster.apply(plan_for(cluster).moves[0])
    assert cluster.layout() == {"a-spot": 1, "b-spot": 2, "c-on-demand": 1}


@pytest.mark.parametrize(("relapse", "placeholders"), [(True, {"a": 2}), (False, {})])
def test_placeholders_wait_for_the_back_off_of_a_failure_but_not_of_a_relapse(
    relapse, placeholders
):
    cluster = draining(zones(2, 2)).with_full("b1").changing_policy(prewarm={"mode": "OnDemand"})
    cluster.with_record(backoff=Hold(count=1, until=NOW + 600, cause="x", relapse=relapse))
    assert wanted(cluster) == placeholders


def test_a_relapse_still_delays_the_placeholders_that_only_the_spread_needs():
    cluster = draining(zones((1, 0), 5, 0)).with_full("c1")
    cluster.changing_policy(prewarm={"mode": "OnDemand"}).with_rebalance(evacuate="Never")
    assert wanted(cluster)
    cluster.with_record(backoff=Hold(count=1, until=NOW + 600, cause="x", relapse=True))
    assert not wanted(cluster.with_rebalance(evacuate="WhenBlocked"))


def stays(plan):
    return next(blocker for blocker in plan.blockers if "stays on cordoned" in blocker.message)


def test_a_weight_of_zero_is_named_where_it_closes_the_only_room():
    cluster = draining(zones((1, 0), 0)).with_full("a2")
    cluster.changing_policy(constraints=[{"topologyKey": ZONE, "weights": {"b": 0}}])
    blocker = stays(plan_for(cluster))
    assert blocker.reason is Reason.CONSTRAINTS_CONFLICT
    assert "node b1" in blocker.message
    assert "weight 0" in blocker.message
    assert stays(plan_for(cluster.with_full("b1"))).reason is Reason.NO_CAPACITY
    cluster.with_room("b1", 1).changing_policy(constraints=[{"topologyKey": ZONE}])
    assert plan_for(cluster).may_move


def test_a_missing_label_is_named_where_it_hides_the_only_room():
    cluster = draining(zones(1, 1)).with_full("b1").with_node("new")
    message = stays(plan_for(cluster)).message
    assert "node new" in message
    assert ZONE in message
    assert routes(plan_for(cluster.with_node("new", "a"))) == [("a1", "new")]


def test_the_architecture_is_named_where_it_closes_the_only_room():
    cluster = zones(1, 1).with_full("b1").with_node("a2", "a", {ARCH: "arm64"})
    for name in ("a1", "b1"):
        cluster.changing_node(name, labels={**cluster.snapshot.nodes[name].labels, ARCH: "amd64"})
    draining(cluster)
    assert "OtherArchitectures" in plan_for(cluster).message
    assert routes(plan_for(cluster.with_rebalance(allow=["OtherArchitectures"]))) == [("a1", "a2")]


@pytest.mark.parametrize("allows", [True, False])
def test_a_budget_that_always_allows_unhealthy_pods_is_not_blamed(allows):
    cluster = zones((1, 0), 1, 1).with_cordoned("a1").changing_pods(on="a1", ready_since=None)
    plan = plan_for(cluster.with_budget(max_unavailable=0, always_allows_unhealthy=allows))
    assert any("blocks a drain" in each for each in plan.advice) is not allows


def test_on_demand_is_not_advised_where_it_is_set():
    cluster = draining(zones(1, 1)).with_full("b1")
    assert "OnDemand" in stays(plan_for(cluster)).message
    cluster.changing_policy(prewarm={"mode": "OnDemand"})
    assert "OnDemand" not in stays(plan_for(cluster)).message


def test_an_evacuation_keeps_the_shares():
    cluster = mixed((2, 2, 2), (5, 5, 4)).with_node("new-spot", "a", {CAPACITY: "spot"})
    plan = plan_for(draining(cluster, "a-spot"))
    assert [move.source for move in plan.moves] == ["a-spot"] * 5
    assert plan_for(cluster.apply(*plan.moves)).reason is Reason.WITHIN_MAX_SKEW
    assert pods_by(cluster, CAPACITY) == {"spot": 14, "on-demand": 6}


def test_the_node_that_is_being_drained_goes_first_when_a_whole_pool_is_cordoned():
    cluster = zones((1, 1, 0), (1, 0)).with_workload("other", {"a1": 2, "a2": 2, "b1": 2})
    fleet = following(draining(cluster).with_cordoned("a2", "b1"))
    assert fleet.group_plan(NAMESPACE, WEB).moves[0].source == "a1"
    cluster.changing_pods("other", on="b1", terminating=True)
    settle(fleet)
    assert fleet.group_plan(NAMESPACE, WEB).moves[0].source == "b1"


@pytest.mark.parametrize("nodes", [3, 40])
def test_a_pod_goes_to_a_new_node_which_an_upgrade_is_done_with(nodes):
    for newest in (f"a{number}" for number in (2, nodes)):
        cluster = draining(zones((1,) + (0,) * (nodes - 1)))
        cluster.changing_node(newest, created=NOW - 60, ready_since=NOW - 30)
        assert routes(plan_for(cluster)) == [("a1", newest)]


@pytest.mark.parametrize("age", [3600, 60 * 86400])
def test_workloads_do_not_pile_onto_a_node_for_being_a_little_newer_or_having_restarted(age):
    cluster = zones((1,) + (0,) * 9, (0,) * 10, (0,) * 10).with_cordoned("a1")
    cluster.changing_policy(selector={}, rebalance={"evacuate": "Always"})
    for number in range(40):
        cluster.with_workload(f"w{number}", {"a1": 1})
    for number, node in enumerate(sorted(cluster.snapshot.nodes)):
        cluster.changing_node(node, created=NOW - age + number, ready_since=NOW - age + number)
    cluster.changing_node("b7", ready_since=NOW - 30)
    plans = plan_all(cluster.snapshot, cluster.settings, NOW)
    targets = Counter(move.target for p in plans for group in p.groups for move in group.moves)
    assert targets.total() == 41
    assert max(targets.values()) <= 10 and "b7" not in targets


def test_a_node_that_waits_for_its_own_reboot_is_the_last_choice():
    limits = [{"topologyKey": ZONE}, {"topologyKey": HOSTNAME, "maxSkew": 3}]
    cluster = draining(zones((1, 0, 1), 2, 2).changing_policy(constraints=limits))
    cluster.with_taint("a2", "weave.works/kured-node-reboot", "PreferNoSchedule")
    assert routes(plan_for(cluster)) == [("a1", "a3")]


def test_a_pod_that_repels_its_own_replacement_is_not_said_to_need_a_node():
    cluster = draining(zones((1, 0), 1, 1, shape=shape(anti_affinity=(term(ZONE),))))
    assert "its own anti-affinity keeps its replacement off node a2" in plan_for(cluster).message


def test_a_budget_that_requires_no_pod_still_holds_the_only_one_while_it_is_not_ready():
    cluster = draining(single()).with_budget(max_unavailable=1).changing_pods(ready_since=None)
    assert plan_for(cluster).reason is Reason.WORKLOAD_BUSY


def test_evacuation_is_not_advised_under_a_budget_that_no_surge_satisfies():
    [advice] = plan_for(single().with_budget(min_available=2).with_cordoned("a1")).advice
    assert "alone would not help: PodDisruptionBudget web requires 2" in advice


def test_the_budget_that_holds_up_an_autoscalers_drain_is_named():
    plan = plan_for(draining(single()).with_taint("a1", "karpenter.sh/disrupted"))
    assert "loosen PodDisruptionBudget web, which holds it up" in plan.message
