"""What the pods and ReplicaSets of an owner that is not watched show of its state."""

import pytest
from msgspec.structs import replace

from respread.model import marks
from respread.model.plan import PlannedMove
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.planning.workloads.recognition import could_replace
from tests.planning.builders import NAMESPACE, NOW, owner, plan_for, zones
from tests.planning.test_fleet import following, settle
from tests.planning.test_strategy import under_argo


def argo(min_ready):
    return under_argo(zones(4, 0)).changing_workload("web-h1", "ReplicaSet", min_ready=min_ready)


@pytest.mark.parametrize(("ready_for", "moves"), [(59, False), (60, True)])
def test_an_eviction_waits_for_a_rollouts_min_ready_seconds(ready_for, moves):
    cluster = argo(60).changing_pods(count=1, ready_since=NOW - ready_for)
    assert plan_for(cluster).may_move is moves


@pytest.mark.parametrize(("rebalance", "wait"), [({}, 60), ({"minReady": "5s"}, 5)])
def test_a_rollouts_replacement_is_given_its_min_ready_seconds(rebalance, wait):
    fleet = following(argo(60).with_rebalance(**rebalance))
    assert fleet.order(NAMESPACE, "Rollout/web", NOW + 30).min_ready == wait


def kruise(kind="StatefulSet"):
    cluster = zones(6, 0, kind="StatefulSet").with_rebalance(allow=["CustomOwners"])
    cluster.remove(cluster.workload(kind="StatefulSet"))
    return cluster.changing_pods(owner=owner(kind, "web", "apps.kruise.io/v1beta1"))


@pytest.mark.parametrize(
    "cluster",
    [kruise, lambda: kruise("CloneSet"), lambda: zones(6, 0, kind="StatefulSet")],
    ids=["Kruise's StatefulSet", "CloneSet", "a StatefulSet that is rolled back"],
)
@pytest.mark.parametrize(
    ("last", "reason"), [("v1", Reason.REBALANCING), ("v2", Reason.WORKLOAD_BUSY)]
)
def test_pods_of_two_revisions_are_in_a_rollout(cluster, last, reason):
    cluster = cluster()
    for pod, revision in zip(cluster.pods(), [*["v1"] * 5, last], strict=True):
        cluster.put(replace(pod, labels={**pod.labels, marks.REVISION_HASH: revision}))
    assert plan_for(cluster).reason is reason


def test_no_pod_is_evicted_while_another_terminates_or_just_after():
    cluster, group = kruise(), "StatefulSet/web"
    fleet, drained = following(cluster), cluster.pods()[0]
    cluster.put(replace(drained, terminating=True))
    settle(fleet, NOW + 100)
    plan = fleet.group_plan(NAMESPACE, group)
    assert plan.reason is Reason.WORKLOAD_BUSY and drained.name in plan.message
    cluster.remove(drained)
    settle(fleet, NOW + 200)
    assert fleet.group_plan(NAMESPACE, group).reason is Reason.STABILIZING
    assert fleet.order(NAMESPACE, group, NOW + 200) is None
    assert fleet.order(NAMESPACE, group, NOW + 230)


def test_a_pod_that_terminates_on_a_dead_node_is_not_just_waited_for():
    cluster = kruise("CloneSet").with_node("c1", "c").with_not_ready("c1")
    plan = plan_for(cluster.changing_pods(count=1, node="c1", terminating=True))
    assert plan.reason is Reason.WORKLOAD_BUSY
    assert "repair or delete NotReady node c1" in plan.message


def test_the_old_pod_of_a_move_in_flight_holds_no_other_move():
    cluster = kruise("CloneSet").with_rebalance(strategy="Evict", maxConcurrent=2)
    assert plan_for(cluster.starting(plan_for(cluster).moves[0], Strategy.EVICT)).may_move


def test_a_rollouts_terminating_pod_has_been_replaced():
    cluster = argo(0)
    assert plan_for(
        cluster.put(replace(cluster.pods()[0], name="old", uid="old", terminating=True))
    ).may_move


@pytest.mark.parametrize(("kind", "moves"), [("StatefulSet", False), ("CloneSet", True)])
def test_a_custom_stateful_set_may_be_ordered_and_so_loses_one_pod_at_a_time(kind, moves):
    cluster = kruise(kind).with_rebalance(strategy="Evict", maxConcurrent=2)
    assert plan_for(cluster.starting(plan_for(cluster).moves[0], Strategy.EVICT)).may_move is moves


def strimzi():
    cluster = kruise("StrimziPodSet")
    return cluster.put(
        *(replace(p, labels={**p.labels, marks.POD_NAME: p.name}) for p in cluster.pods())
    )


@pytest.mark.parametrize(
    ("cluster", "any_name"), [(strimzi, False), (lambda: kruise("CloneSet"), True)]
)
def test_a_pod_that_is_labelled_with_its_name_replaces_only_one_of_that_name(cluster, any_name):
    cluster = cluster()
    old, sibling = cluster.pods()[:2]
    cluster.starting(PlannedMove(pod=old.name, source="a1", target="b1"), Strategy.EVICT)
    (move,) = cluster.record(str(old.owner)).moves
    assert (could_replace(old, move), could_replace(sibling, move)) == (True, any_name)


def test_the_replication_controllers_of_one_owner_are_in_a_rollout_while_two_have_replicas():
    cluster, kind = zones(4, 0, kind="ReplicationController"), "ReplicationController"
    parent, group = owner("DeploymentConfig", "web", "apps.openshift.io/v1"), f"{kind}/web"
    cluster.changing_workload(kind=kind, owner=parent)
    fleet = following(cluster.with_workload("web-2", {"a1": 1}, kind, owner=parent))
    assert fleet.group_plan(NAMESPACE, group).reason is Reason.WORKLOAD_BUSY
    cluster.changing_workload("web-2", kind, replicas=0)
    settle(fleet, NOW + 100)
    assert fleet.group_plan(NAMESPACE, group).reason is Reason.STABILIZING
