"""Placeholders give up the quota that a surge needs."""

import pytest
from msgspec.structs import replace

from respread.model import marks
from respread.model.objects import Owner
from respread.model.plan import PlannedMove
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.model.records import Step
from tests.planning.builders import NOW, plan_for, zones
from tests.planning.test_fleet import WEB, following
from tests.planning.test_quota_wait import clears
from tests.planning.test_strategy import strategy, with_quota
from tests.planning.warming import names, node_arrives, present, reconcile, wanted, warming

NEVER = [{"schedule": "0 0 29 2 *", "duration": "1m"}]


def counted(cluster, hard):
    """Gives it a quota whose status is up to date."""
    return with_quota(cluster, hard=hard, used=len(cluster.snapshot.pods.on(cluster.namespace)))


def full(mode="OnDemand"):
    """3/3/0 with a new node in zone c, and a quota that the placeholders fill."""
    cluster = node_arrives(reconcile(warming(zones(3, 3), mode)), "c1", room=2)
    for zone in "ab" if mode == "Always" else "":
        node_arrives(cluster, f"{zone}9")
    hard = 6 + len(present(cluster))
    return counted(cluster, hard), hard


def removed(cluster):
    return [pod for pod in present(cluster) if pod.name not in names(cluster)]


def with_anothers(cluster):
    owner = Owner(marks.KIND, "cart", "cart-uid", marks.API_VERSION)
    return cluster.with_pod("theirs", "a1", labels={marks.PLACEHOLDER_FOR: "cart"}, owner=owner)


@pytest.mark.parametrize("mode", ["OnDemand", "Always"])
@pytest.mark.parametrize("chosen", ["Auto", "Surge"])
def test_the_moves_own_placeholder_goes_first_and_is_not_made_again(mode, chosen):
    cluster, hard = full(mode)
    plan = plan_for(cluster.with_rebalance(strategy=chosen))
    (going,) = removed(cluster)
    assert (plan.reason, plan.may_move) == (Reason.PREWARMING, False)
    assert going.name == plan.moves[0].placeholder
    assert f"removing {going.name}" in plan.message

    assert not plan_for(reconcile(cluster)).may_move  # The quota's status still counts it.
    assert sorted(names(cluster)) == [pod.name for pod in present(cluster)]
    assert strategy(counted(cluster, hard)) is Strategy.SURGE
    assert sorted(names(cluster)) == [pod.name for pod in present(cluster)]


def test_they_keep_their_node_while_something_else_holds_the_move():
    cluster, _ = full()
    plan = following(cluster).group_plan(cluster.namespace, WEB)
    assert (plan.reason, len(plan.placeholders)) == (Reason.STABILIZING, 2)
    plan = plan_for(cluster.with_rebalance(windows=NEVER))
    assert (plan.reason, len(plan.placeholders)) == (Reason.OUTSIDE_WINDOW, 2)


def test_they_stay_if_the_move_would_evict_in_any_case():
    cluster, _ = full()
    assert strategy(cluster.changing_workload(max_surge=0)) is Strategy.EVICT
    assert not removed(cluster)


def test_they_stay_if_the_quota_would_be_full_without_them():
    cluster, _ = full()
    assert strategy(counted(cluster, 6)) is Strategy.EVICT
    assert not removed(cluster)


def test_as_many_go_as_the_surge_needs():
    cluster, _ = full()
    assert len(removed(counted(cluster, 7))) == 2
    assert not removed(counted(cluster, 9))


def test_none_goes_if_a_terminating_pod_will_free_the_quota():
    cluster, hard = full()
    assert not removed(counted(cluster.with_pod("job", "a1", terminating=True), hard + 1))
    assert plan_for(cluster).reason is Reason.WORKLOAD_BUSY


@pytest.mark.parametrize(("hard", "made"), [(5, 0), (6, 1), (7, 2), (8, 3)])
def test_new_ones_leave_room_for_a_planned_surge(hard, made):
    cluster = counted(warming(zones(4, 0), "Always"), hard)
    assert (strategy(cluster), wanted(cluster).total()) == (Strategy.SURGE, made)
    assert wanted(cluster.with_rebalance(strategy="Evict")).total() == 3


def test_the_last_of_the_quota_still_asks_for_a_node():
    assert wanted(counted(warming(zones(2, 1)), 4)) == {"c": 1}


def test_a_surge_waits_for_another_groups_placeholder_unless_that_is_there_to_stay():
    cluster = counted(with_anothers(zones(4, 0)), 5)
    plan = plan_for(cluster)
    assert (plan.reason, plan.may_move) == (Reason.WORKLOAD_BUSY, False)
    assert "waits for theirs to go" in plan.message
    standing = replace(cluster.pod("theirs"), safe_to_evict=True)
    assert strategy(cluster.put(standing)) is Strategy.EVICT


def test_a_group_that_waits_for_anothers_gives_up_its_own():
    """Or two groups could wait for each other for ever."""
    cluster, _ = full()
    plan = plan_for(counted(with_anothers(cluster), 7))
    assert (plan.reason, plan.placeholders) == (Reason.PREWARMING, ())


def test_none_is_made_from_when_any_surge_may_start_until_it_has_its_pod():
    cluster = zones(2, 0).with_rebalance(stabilization="0s")
    fleet, move = following(cluster), plan_for(cluster).moves[0]
    assert not fleet.races_a_surge(cluster.namespace, NOW)
    counted(cluster, 3)
    assert fleet.races_a_surge(cluster.namespace, NOW)
    cluster.starting(move, step=Step.STARTING)
    assert fleet.races_a_surge(cluster.namespace, NOW)
    cluster.with_record(moves=()).starting(move, step=Step.PLACING)
    assert not fleet.races_a_surge(cluster.namespace, NOW)


def test_none_is_made_until_the_quota_has_room_for_the_surge():
    cluster = with_quota(warming(zones(4, 0), "Always"), hard=6, used=6)
    assert not wanted(cluster)


def test_a_refusal_that_placeholders_caused_passes_if_a_plan_can_see_why():
    cluster, hard = full()
    assert clears(cluster, used=hard, hard=hard)
    assert not clears(counted(cluster, 6), used=hard, hard=6)
    assert not clears(with_quota(cluster, hard=hard, used=hard, scoped=True), used=hard, hard=hard)


def test_a_group_that_waits_for_a_colocated_ones_placeholder_lets_it_go_first():
    cluster = node_arrives(reconcile(warming(zones(2, 1))), "c1", room=4)
    cluster.with_workload("api", {"a1": 3})
    counted(cluster.changing_policy(selector={}, colocate={"topologyKey": marks.ZONE}), 7)
    assert plan_for(cluster, group="Deployment/api").reason is Reason.WORKLOAD_BUSY
    assert "removing" in plan_for(cluster, group=WEB).message


def test_they_go_while_the_slots_are_full_so_that_the_group_can_wait_in_line():
    cluster, hard = full()
    cluster.with_rebalance(stabilization="0s")
    cluster.settings = replace(cluster.settings, max_in_flight=1)
    carts = cluster.with_workload("cart", {"a1": 2}).pods("cart")
    move = PlannedMove(pod=carts[0].name, source="a1", target="b1")
    cluster.starting(move, Strategy.EVICT, Step.WARMING, policy="cart").remove(carts[0])
    assert len(removed(counted(cluster, hard + 2))) == 1
    fleet = following(counted(reconcile(cluster), hard + 2))
    assert fleet.group_plan(cluster.namespace, WEB).reason is Reason.RATE_LIMITED
    assert (cluster.namespace, WEB) in fleet.wanting_slots()
