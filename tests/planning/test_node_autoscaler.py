"""Plans beside a node autoscaler: its soft taint and its drains."""

import pytest

from respread.model.marks import HOSTNAME, PROTECT, ZONE
from respread.model.reasons import Reason
from respread.model.selector import Selector
from respread.model.shape import Toleration
from respread.model.snapshot import Snapshot
from tests.planning.builders import NAMESPACE, NOW, after, hosts, plan_for, shape, zones
from tests.planning.test_fleet import WEB, following, settle

CANDIDATE = "DeletionCandidateOfClusterAutoscaler"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DRAINS = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"]


def softly_tainted(cluster, *nodes, key=CANDIDATE):
    for node in nodes:
        cluster.with_taint(node, key, "PreferNoSchedule")
    return cluster


def targets(cluster):
    return {move.target for move in plan_for(cluster).moves}


@pytest.mark.parametrize("key", [CANDIDATE, "spot", "node.kubernetes.io/memory-pressure", *DRAINS])
def test_a_zone_whose_nodes_all_have_a_soft_taint_is_filled(key):
    plan = plan_for(softly_tainted(zones(3, 3, (0, 0)), "c1", "c2", key=key))
    assert (after(plan), plan.may_move) == ((2, 2, 2), True)


def test_a_host_with_a_soft_taint_is_a_domain():
    assert after(plan_for(softly_tainted(hosts(3, 0, 0), "n3"))) == (1, 1, 1)


@pytest.mark.parametrize("keys", [(ZONE,), (ZONE, HOSTNAME)])
@pytest.mark.parametrize("size", [3, 40])
def test_a_node_with_a_soft_taint_is_the_last_choice_in_its_zone(size, keys):
    nodes = [f"b{number}" for number in range(1, size + 1)]
    for clean in nodes[:3]:
        cluster = zones((1, 1), (0,) * size, keys=keys)
        assert targets(softly_tainted(cluster, *set(nodes) - {clean})) == {clean}


def test_it_comes_after_a_node_that_has_pods_but_before_none():
    cluster = softly_tainted(zones(5, (1, 0)), "b2")
    assert targets(cluster) == {"b1"}
    assert targets(cluster.with_room("b1", 1)) == {"b1", "b2"}


def test_a_soft_taint_that_the_pods_tolerate_does_not_count():
    tolerant = shape(tolerations=(Toleration("spot", "Exists"),))
    assert targets(softly_tainted(zones(3, (1, 0), shape=tolerant), "b2", key="spot")) == {"b2"}


@pytest.mark.parametrize("strategy", ["Auto", "Surge", "Evict"])
@pytest.mark.parametrize("taint", DRAINS)
def test_no_move_starts_from_a_node_that_an_autoscaler_drains(taint, strategy):
    cluster = zones((4, 0), 0).with_taint("a1", taint).with_rebalance(strategy=strategy)
    plan = plan_for(cluster)
    assert (plan.moves, plan.reason) == ((), Reason.PODS_PROTECTED)
    assert "node a1, which an autoscaler is draining" in plan.message
    assert len(plan_for(cluster.changing_node("a1", taints=())).moves) == 2


def test_a_drain_is_known_under_a_cordon_and_by_the_nodes_deletion():
    cordoned = zones((4, 0), 0).with_cordoned("a1")
    assert plan_for(cordoned).moves
    assert not plan_for(cordoned.with_taint("a1", DRAINS[0])).moves
    assert not plan_for(zones((4, 0), 0).changing_node("a1", terminating=True)).moves


def test_pods_on_other_nodes_move_during_a_drain():
    plan = plan_for(zones((4, 2), 0).with_taint("a1", DRAINS[0]))
    assert [move.source for move in plan.moves] == ["a2", "a2"]


@pytest.mark.parametrize("taint", DRAINS)
@pytest.mark.parametrize(("counts", "node"), [((3, 1, 1), "b1"), (((1, 2), 1, 2), "a1")])
def test_a_move_waits_for_an_eviction_that_may_make_it_needless(taint, counts, node):
    plan = plan_for(zones(*counts).with_taint(node, taint))
    assert (len(plan.moves), plan.may_move, plan.reason) == (1, False, Reason.WORKLOAD_BUSY)
    assert f"from {node}, which may mend the skew" in plan.message


def test_it_does_not_wait_for_a_drain_that_is_held_or_is_not_enough():
    def draining(*counts):
        return zones(*counts).with_taint("b1", DRAINS[1])

    assert plan_for(draining(3, 1, 1).with_budget(max_unavailable=0)).may_move
    assert plan_for(draining(3, 1, 1).changing_pods(on="b1", protected_by=DO_NOT_DISRUPT)).may_move
    assert plan_for(draining(5, 1, 1)).may_move


@pytest.mark.parametrize("mark", [PROTECT, "descheduler.alpha.kubernetes.io/prefer-no-eviction"])
def test_a_mark_that_no_autoscaler_reads_holds_no_drain(mark):
    cluster = zones(3, 1, 1).with_taint("b1", DRAINS[1]).changing_pods(on="b1", protected_by=mark)
    plan = plan_for(cluster)
    assert (plan.may_move, plan.reason) == (False, Reason.WORKLOAD_BUSY)


@pytest.mark.parametrize("host_path", [False, True], ids=["its only protection", "one of two"])
def test_a_timed_mark_holds_a_drain_until_it_ends(host_path):
    cluster = zones(3, 1, 1).with_taint("b1", DRAINS[1]).with_rebalance(stabilization="0s")
    cluster.changing_pods(on="b1", shape=shape(host_path=host_path))
    cluster.changing_pods(on="b1", protected_by=DO_NOT_DISRUPT, protected_until=NOW + 60)
    fleet = following(cluster)
    assert fleet.group_plan(NAMESPACE, WEB).may_move
    settle(fleet, NOW + 60)
    assert fleet.group_plan(NAMESPACE, WEB).reason is Reason.WORKLOAD_BUSY


def test_an_evacuation_waits_for_no_autoscaler():
    cluster = zones(1, 1, 1).with_taint("b1", DRAINS[0]).with_cordoned("a1")
    assert plan_for(cluster.with_rebalance(evacuate="Always")).may_move


def in_mid_drain(unavailable=1):
    """A pod is left on b1, and the budget is spent on one that is starting on b2."""
    cluster = zones(4, (1, 2), 2, max_unavailable=2).with_taint("b1", DRAINS[1])
    cluster.with_budget(max_unavailable=unavailable).with_rebalance(stabilization="0s")
    return cluster.changing_pods(on="b2", count=1, ready_since=None, created=NOW - 40)


def test_a_drain_is_waited_for_while_its_last_replacement_starts_but_not_for_ever():
    fleet = following(in_mid_drain())
    plan = fleet.group_plan(NAMESPACE, WEB)
    assert (len(plan.moves), plan.may_move, plan.reason) == (1, False, Reason.WORKLOAD_BUSY)
    settle(fleet, NOW + 560)
    assert fleet.group_plan(NAMESPACE, WEB).may_move


def test_a_starting_pod_is_not_waited_for_if_the_budget_would_still_hold_the_drain():
    assert "may mend the skew" not in str(plan_for(in_mid_drain(unavailable=0)).blockers)


def test_nor_is_it_waited_for_under_a_budget_with_no_limit():
    cluster = in_mid_drain().with_budget(allowed=0, healthy=8, desired=0)
    assert "may mend the skew" not in str(plan_for(cluster).blockers)


def test_the_wait_goes_on_while_the_budget_has_yet_to_count_that_replacement():
    cluster = in_mid_drain().changing_pods(on="b2", ready_since=NOW)
    cluster.with_budget(max_unavailable=1, allowed=0, healthy=8, desired=8)
    assert plan_for(cluster).reason is Reason.WORKLOAD_BUSY


def test_the_wait_ends_when_another_workloads_starting_pod_goes():
    tier = {"tier": "front"}
    cluster = zones(4, (1, 1), 2, labels=tier).with_taint("b1", DRAINS[1])
    cluster.with_workload("api", {"c1": 1}, labels=tier).with_rebalance(stabilization="0s")
    cluster.changing_pods("api", ready_since=None, created=NOW - 40)
    # The pod was never healthy, so this status stays as it is when the pod goes.
    status = {"allowed": 0, "healthy": 8, "desired": 8}
    fleet = following(cluster.with_budget(selector=Selector.of(tier), min_available=8, **status))
    assert fleet.group_plan(NAMESPACE, WEB).reason is Reason.WORKLOAD_BUSY
    cluster.changing_pods("api", terminating=True)
    assert plan_for(cluster).may_move
    settle(fleet)
    assert fleet.group_plan(NAMESPACE, WEB).may_move


@pytest.mark.parametrize(
    "status", [{}, {"allowed": 0, "healthy": 1, "desired": 1}], ids=["no status", "spent"]
)
@pytest.mark.parametrize("cordoned", [False, True], ids=["autoscaler", "cordon"])
def test_a_budgets_pods_are_not_listed_for_each_pod_of_a_drain(monkeypatch, status, cordoned):
    select, calls = Snapshot.select, []
    monkeypatch.setattr(Snapshot, "select", lambda *args: calls.append(args) or select(*args))

    def listings(draining):
        cluster = zones(60, (draining, 30 - draining), 0).with_budget(max_unavailable=0, **status)
        cluster.with_cordoned("b1") if cordoned else cluster.with_taint("b1", DRAINS[1])
        calls.clear()
        assert plan_for(cluster).moves
        return len(calls)

    assert listings(20) == listings(2)
