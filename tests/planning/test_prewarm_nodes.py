"""Prewarming through a node's life: it joins, is used, and may be taken back."""

import pytest
from msgspec.structs import replace

from respread.model import marks
from respread.model.marks import ZONE
from respread.model.reasons import Reason
from respread.model.records import Hold, Step
from respread.model.selector import Selector
from respread.model.shape import Taint
from tests.planning.builders import NOW, hard, owner, plan_for, shape, zones
from tests.planning.warming import names, node_arrives, present, reconcile, wanted, warming

NOT_READY = "node.kubernetes.io/not-ready"
DRAINING = "ToBeDeletedByClusterAutoscaler"
DAY = 86_400
# The states that a node passes through, each with whether placeholders are bound to it.
JOINING = [
    ({"ready": False, "taints": (Taint(NOT_READY, "NoSchedule"),)}, False),
    ({"taints": (Taint("node.cloudprovider.kubernetes.io/uninitialized", "NoSchedule"),)}, False),
    ({"taints": (Taint("node.cilium.io/agent-not-ready", "NoSchedule"),)}, False),
    ({"taints": (Taint(NOT_READY, "NoExecute"),)}, False),
    ({"taints": (Taint(NOT_READY, "NoExecute"),)}, True),
    ({"taints": (Taint("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"),)}, True),
    ({}, True),
]


def missing_zone():
    return warming(zones(3, 3))


def full_zone():
    return warming(zones(3, 3, 0).with_full("c1"))


def pending_for_a_missing_zone():
    cluster = warming(zones(1, 1, shape=shape(spreads=(hard(ZONE, min_domains=3),))))
    return cluster.with_revision("web", "h1", {None: 4})


def bind_placeholders(cluster, node):
    return cluster.put(*(replace(pod, node=node) for pod in present(cluster)))


@pytest.mark.parametrize("start", [missing_zone, full_zone])
def test_placeholders_hold_a_node_in_every_state_of_its_joining(start):
    cluster = reconcile(start())
    before = names(cluster)
    for fields, bound in JOINING:
        cluster.with_node("c9", "c", ready_since=NOW, **fields)
        assert names(bind_placeholders(cluster, "c9" if bound else None)) == before, fields


def test_those_made_for_pending_pods_stay_until_the_node_can_take_them():
    cluster = reconcile(pending_for_a_missing_zone())
    before = names(cluster)
    for fields, bound in JOINING[:5]:
        cluster.with_node("c9", "c", ready_since=NOW, **fields)
        assert names(bind_placeholders(cluster, "c9" if bound else None)) == before, fields


def test_they_let_go_of_a_node_that_is_cordoned():
    cluster = node_arrives(reconcile(missing_zone()), "c1", room=2)
    assert not wanted(cluster.with_cordoned("c1"))


def test_a_node_that_joins_late_gets_time_to_turn_ready_but_not_for_ever():
    cluster = reconcile(missing_zone())
    cluster.with_node("c1", "c", ready_since=NOW + 590).with_not_ready("c1")
    plan = plan_for(cluster, now=NOW + 600)
    assert (len(plan.placeholders), plan.expired, plan.wake_at) == (2, (), NOW + 1190)
    cluster.with_node("c2", "c", ready_since=NOW + 1180).with_not_ready("c2")
    assert len(plan_for(cluster, now=NOW + 1200).expired) == 2


def test_only_standing_placeholders_may_be_evicted_and_a_change_of_mode_keeps_their_names():
    on_demand = plan_for(missing_zone()).placeholders
    always = plan_for(warming(zones(3, 3), "Always")).placeholders
    assert {each.safe_to_evict for each in on_demand} == {False}
    assert {each.safe_to_evict for each in always} == {True}
    assert on_demand[0].name in {each.name for each in always}


@pytest.mark.parametrize("mode", ["OnDemand", "Always"])
def test_no_node_is_asked_for_while_moves_back_off(mode):
    hold = Hold(count=1, until=NOW + 30, cause="it never turned Ready")
    cluster = warming(zones(3, 3), mode).with_record(backoff=hold)
    plan = plan_for(cluster)
    assert (plan.placeholders, plan.reason, plan.wake_at) == ((), Reason.BACKING_OFF, NOW + 30)
    assert hold.cause in plan.message
    assert wanted(cluster, NOW + 30)["c"]


def record(cluster, now=NOW):
    """Stores what the plan says of the requested nodes, which must settle at once."""
    if (update := plan_for(cluster, now=now).requested_nodes) is not None:
        cluster.with_record(cluster.group().name, requested_nodes=update)
    assert plan_for(cluster, now=now).requested_nodes is None
    return cluster


def buy(cluster, *nodes, now=NOW):
    """The nodes come for the placeholders, and the pods move there."""
    for each in plan_for(reconcile(cluster, now), now=now).placeholders:
        if each.domain != "c":
            cluster.put(replace(cluster.pod(each.name), node=f"{each.domain}1"))
    for node in nodes:
        node_arrives(cluster, node, room=2 // len(nodes), ready_since=now)
    record(cluster, now)
    return record(cluster.apply(*plan_for(cluster, now=now).moves), now)


def take_back(cluster, *nodes, now=NOW, gone=True):
    """The autoscaler drains the nodes, and their pods land in zones a and b."""
    pods = [pod for node in nodes for pod in cluster.pods(on=node)]
    for node in nodes:
        record(cluster.with_taint(node, DRAINING), now)
    cluster.remove(*(pod for pod in present(cluster) if pod.node in nodes))
    for pod, node in zip(pods, ("a1", "b1"), strict=False):
        record(cluster.put(replace(pod, node=node)), now)
    if gone:
        cluster.remove(*(cluster.snapshot.nodes[node] for node in nodes))
    return record(cluster, now)


def twice_taken_back(cluster):
    return take_back(buy(take_back(buy(cluster, "c1"), "c1"), "c2"), "c2")


@pytest.mark.parametrize("gone", [True, False])
@pytest.mark.parametrize("mode", ["OnDemand", "Always"])
def test_the_second_node_that_is_taken_back_is_the_last(mode, gone):
    cluster = take_back(buy(warming(zones(3, 3), mode), "c1"), "c1", gone=gone)
    assert wanted(cluster)["c"]
    take_back(buy(cluster, "c2"), "c2", gone=gone)
    for now in (NOW, NOW + 30 * DAY):
        plan = plan_for(reconcile(record(cluster, now), now), now=now)
        assert (wanted(cluster, now)["c"], plan.reason) == (0, Reason.PREWARM_FAILED)
        assert "(c1, c2); give the pods a DoNotSchedule constraint" in plan.message


def test_a_change_of_the_policy_or_the_template_lifts_the_stop_and_a_scale_does_not():
    assert wanted(twice_taken_back(missing_zone()).changing_policy(priority=1))
    cluster = twice_taken_back(missing_zone())
    assert not wanted(cluster.remove(cluster.pods()[0]).changing_workload(replicas=5))
    assert wanted(cluster.changing_pods(labels={"app": "web", marks.TEMPLATE_HASH: "h2"}))


def test_the_stop_outlasts_a_time_with_no_pods():
    cluster = twice_taken_back(missing_zone())
    pods = cluster.pods()
    assert not wanted(record(cluster.remove(*pods)).put(*pods))


def test_nodes_that_were_asked_for_together_count_once():
    cluster = take_back(buy(missing_zone(), "c1", "c2"), "c1", "c2")
    assert wanted(cluster) == {"c": 2}


def test_a_node_that_served_for_a_day_does_not_count():
    cluster = missing_zone()
    for day in range(3):
        buy(cluster, f"c{day}", now=NOW + day * DAY)
        take_back(cluster, f"c{day}", now=NOW + (day + 1) * DAY)
    assert wanted(cluster, NOW + 3 * DAY) == {"c": 2}


def test_a_node_that_was_there_before_does_not_count():
    cluster = warming(zones(3, 3, 0), "Always")
    bind_placeholders(reconcile(cluster), "c1")
    assert plan_for(cluster).requested_nodes is None


def test_standing_placeholders_go_on_when_their_nodes_are_merged_at_no_loss():
    cluster = warming(zones(1, 1, 1), "Always")
    for node in ("c2", "c3", "c4"):
        record(node_arrives(reconcile(cluster), node, ready_since=NOW))
        assert node in cluster.record().requested_nodes.joined
        take_back(cluster, node)
    assert wanted(cluster)["c"] == 1


def test_a_node_is_recorded_though_a_move_has_already_deleted_its_placeholder():
    cluster = node_arrives(reconcile(warming(zones(2, 1))), "c1", ready_since=NOW)
    [move] = plan_for(cluster).moves
    cluster.starting(move, step=Step.WARMING, placeholder=move.placeholder)
    assert plan_for(cluster.remove(*present(cluster))).requested_nodes.joined == {"c1": NOW}


def test_turning_prewarming_off_clears_the_record():
    cluster = record(warming(twice_taken_back(missing_zone()), "Never"))
    assert not cluster.record().requested_nodes.taken_back


def stopped_under_a_custom_owner(revision):
    cluster, labels = missing_zone(), {"app": "web", **revision}
    replica_set = cluster.workload("web-h1", "ReplicaSet")
    cluster.remove(cluster.workload()).changing_workload(
        "web-h1",
        "ReplicaSet",
        owner=owner("Rollout", "web", "argoproj.io/v1alpha1"),
        selector=Selector.of(labels),
        template=replace(replica_set.template, labels=labels),
    )
    cluster.changing_pods(labels=labels).with_rebalance(allow=["CustomOwners"])
    return twice_taken_back(cluster)


def test_a_stop_whose_digest_was_made_from_a_rollouts_pod_still_holds():
    cluster = stopped_under_a_custom_owner({marks.ROLLOUT_HASH: "h1"})
    name, digest = cluster.group().name, repr((cluster.pods()[0].shape.requests, []))
    stored = cluster.record(name).requested_nodes
    cluster.with_record(
        name, requested_nodes=replace(stored, template=marks.group_digest(repr([digest])))
    )
    assert not wanted(cluster)
    assert record(cluster).record(name).requested_nodes == stored


@pytest.mark.parametrize("revision", [{marks.ROLLOUT_HASH: "h1"}, {}])
def test_under_a_custom_owner_new_requests_from_a_vpa_do_not_lift_the_stop(revision):
    cluster = stopped_under_a_custom_owner(revision)
    assert not wanted(cluster.changing_pods(shape=shape(cpu=90)))
    assert wanted(cluster.changing_pods(labels={"app": "web", marks.ROLLOUT_HASH: "h2"}))


def test_a_node_that_went_after_a_scale_in_does_not_count_at_the_next_scale_out():
    def scaled(replicas):
        cluster.changing_workload(replicas=replicas)
        return cluster.changing_workload("web-h1", "ReplicaSet", replicas=replicas)

    cluster = missing_zone()
    pods = cluster.pods()
    for node in ("c1", "c2", "c3"):
        buy(cluster, node)
        cluster.remove(*cluster.pods(), *present(cluster)).put(pods[0])
        record(scaled(1).remove(cluster.snapshot.nodes[node]))
        record(scaled(6).put(*pods))
        assert (cluster.record().requested_nodes.taken_back, wanted(cluster)) == ((), {"c": 2})


def test_placeholders_at_their_cap_on_a_cordoned_node_are_not_said_to_hold_room():
    cluster = reconcile(warming(zones(15, 15, 0).with_full("c1")))
    plan = plan_for(node_arrives(cluster, "c2", room=10).with_cordoned("c2"))
    assert (plan.reason, len(plan.placeholders)) == (Reason.PREWARMING, 10)
    assert "take no pods (c2 is cordoned), and the group may have no more than 10" in plan.message
    assert plan_for(cluster.changing_node("c2", unschedulable=False, taints=())).may_move


def test_nor_are_those_on_a_node_that_is_still_joining():
    cluster = node_arrives(reconcile(missing_zone()), "c1", room=2, ready_since=NOW)
    plan = plan_for(cluster.with_not_ready("c1"))
    assert plan.reason is Reason.PREWARMING
    assert "take no pods (c1 is NotReady); wait for a node that is joining" in plan.message
