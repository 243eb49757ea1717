"""When rebalancing waits for a drain that could mend the skew with no move."""

import pytest

from respread.model.marks import HOSTNAME, ZONE
from respread.model.reasons import Reason
from respread.model.selector import Selector
from tests.planning.builders import NAMESPACE, NOW, plan_for, zones
from tests.planning.test_evacuation import routes
from tests.planning.test_fleet import WEB, following, settle


@pytest.mark.parametrize(
    ("layout", "waits"),
    [([(1, 0, 2), (1, 0, 2), (2, 1, 0)], True), ([(0, 0, 4), (0, 0, 4), (1, 1, 1)], False)],
)
def test_a_pod_that_may_stay_is_not_moved_soon_if_a_drain_could_mend_the_skew(layout, waits):
    cluster = zones(*layout, keys=(ZONE, HOSTNAME)).with_cordoned("a1", "b1", "c1")
    fleet = following(cluster.with_rebalance(stabilization="0s"))
    plan = fleet.group_plan(NAMESPACE, WEB)
    assert set(routes(plan)) == {("a3", "a2"), ("b3", "b2")}
    assert (plan.may_move, "may mend the skew" in plan.message) == (not waits, waits)
    settle(fleet, NOW + 600)
    assert fleet.group_plan(NAMESPACE, WEB).may_move


@pytest.mark.parametrize("unavailable", [0, 1])
def test_a_drain_is_waited_for_unless_a_budget_holds_it_for_good(unavailable):
    cluster = zones((1, 0, 2), (1, 0, 2), (2, 1, 0), keys=(ZONE, HOSTNAME))
    # Its status has yet to count a pod that has just turned Ready.
    status = {"allowed": 0, "healthy": 9 - unavailable, "desired": 9 - unavailable}
    cluster.with_cordoned("a1", "b1", "c1").with_budget(max_unavailable=unavailable, **status)
    plan = following(cluster.with_rebalance(stabilization="0s")).group_plan(NAMESPACE, WEB)
    assert plan.may_move is (unavailable == 0)


def test_a_group_that_is_wholly_in_one_zone_waits_for_no_drain():
    cluster = zones((1, 1), (0, 0)).with_cordoned("a2").changing_pods(on="a2", protected_by="a")
    plan = following(cluster.with_rebalance(stabilization="0s")).group_plan(NAMESPACE, WEB)
    assert plan.may_move and plan.moves[0].source == "a1"


TIER = {"tier": "front"}


def cordoned_in_a_tier():
    cluster = zones((1, 0, 2), (1, 0, 2), (2, 1, 0), keys=(ZONE, HOSTNAME), labels=TIER)
    return cluster.with_cordoned("a1", "b1", "c1").with_rebalance(stabilization="0s")


def test_the_wait_goes_on_while_a_shared_budgets_status_is_older_than_a_scale_in():
    cluster = cordoned_in_a_tier().with_workload("api", {"c3": 4}, labels=TIER)
    status = {"allowed": 1, "healthy": 13, "desired": 12}
    cluster.with_budget(selector=Selector.of(TIER), max_unavailable=1, **status)
    cluster.changing_workload("api", replicas=3)
    assert "may mend the skew" in following(cluster).group_plan(NAMESPACE, WEB).message


def test_a_pod_with_no_owner_counts_toward_min_available():
    cluster = cordoned_in_a_tier().with_pod("debug", "c3", labels=TIER)
    cluster.with_budget(selector=Selector.of(TIER), min_available=9)
    assert "may mend the skew" in following(cluster).group_plan(NAMESPACE, WEB).message


def just_recovered(unavailable=1, strategy="Evict"):
    """The budget has room again, since a pod has turned Ready."""
    cluster = zones((8, 0), 1, 0).with_budget(max_unavailable=unavailable)
    cluster.with_rebalance(stabilization="0s", strategy=strategy)
    return cluster.changing_pods(on="a1", count=1, ready_since=NOW - 1)


@pytest.mark.parametrize("by", ["a cordon", "an autoscaler"])
def test_an_eviction_leaves_a_budget_that_has_just_recovered_to_a_drain(by):
    cluster = just_recovered()
    if by == "a cordon":
        cluster.with_cordoned("b1")
    else:
        cluster.with_taint("b1", "karpenter.sh/disrupted")
    fleet = following(cluster)
    plan = fleet.group_plan(NAMESPACE, WEB)
    assert (plan.may_move, plan.reason) == (False, Reason.STABILIZING)
    assert "A drain of b1" in plan.message
    settle(fleet, NOW + 30)
    assert fleet.group_plan(NAMESPACE, WEB).may_move


def test_each_pod_that_turns_ready_renews_that_wait_and_status_says_so():
    cluster = just_recovered().with_cordoned("b1")
    fleet = following(cluster)
    for now in range(int(NOW), int(NOW) + 3600, 25):
        cluster.changing_pods(on="a1", count=1, ready_since=now)
        settle(fleet, now + 24)
        plan = fleet.group_plan(NAMESPACE, WEB)
        assert (plan.may_move, plan.reason) == (False, Reason.STABILIZING)
        assert "A drain of b1 may be waiting for PodDisruptionBudget web" in plan.message
    settle(fleet, now + 30)
    assert fleet.group_plan(NAMESPACE, WEB).may_move


def test_that_drain_may_be_after_another_workloads_pod():
    cluster = zones(4, 0, 0, labels=TIER).with_workload("api", {"b1": 1}, labels=TIER)
    cluster.with_budget(selector=Selector.of(TIER), max_unavailable=1).with_cordoned("b1")
    cluster.with_rebalance(strategy="Evict").changing_pods(count=1, ready_since=NOW - 1)
    assert plan_for(cluster).reason is Reason.STABILIZING


@pytest.mark.parametrize(
    ("fields", "cordoned"),
    [({"unavailable": 2}, "b1"), ({"strategy": "Surge"}, "b1"), ({}, "a1"), ({}, "c1")],
    ids=["room for both", "a surge", "the drain's own pod", "no pod there"],
)
def test_a_move_that_takes_nothing_from_a_drain_does_not_wait(fields, cordoned):
    assert plan_for(just_recovered(**fields).with_cordoned(cordoned)).may_move
