import pytest
from msgspec.structs import replace

from respread.model import marks
from respread.model.marks import HOSTNAME, ZONE
from respread.model.reasons import Reason
from respread.model.records import Hold, Step
from tests.planning.builders import LONG_AGO, NOW, hard, hosts, plan_for, reasons, shape, zones
from tests.planning.test_pending import waiting
from tests.planning.warming import names, node_arrives, present, reconcile, wanted, warming

ONE_EACH = {"a": 1, "b": 1, "c": 1}


def warm(*counts, **workload):
    """Three zones, each with a placeholder on a node of its own."""
    cluster = reconcile(warming(zones(*counts, **workload), "Always"))
    for zone in "abc":
        node_arrives(cluster, f"{zone}9")
    return cluster


def test_every_declared_or_seen_zone_is_warm_even_with_no_replica():
    assert wanted(warming(zones(), "Always")) == ONE_EACH
    cluster = warming(zones(0, 0, keys=(ZONE, HOSTNAME)), "Always", domains="c")
    assert (wanted(cluster), plan_for(cluster).reason) == (ONE_EACH, Reason.NO_PODS)
    assert not wanted(warming(hosts(1, 1), "Always", domains=()))


def test_a_balanced_group_stays_balanced_whatever_its_placeholders_do():
    cluster = warming(zones(1, 1, 1), "Always")
    assert plan_for(cluster).reason is Reason.WITHIN_MAX_SKEW
    assert plan_for(cluster.changing_policy(mode="Observe")).reason is Reason.WITHIN_MAX_SKEW
    hold = Hold(count=1, until=NOW + 30, cause="exceeded quota")
    plan = plan_for(cluster.changing_policy(mode="Enforce").with_record(prewarm_backoff=hold))
    assert (plan.reason, reasons(plan)) == (Reason.WITHIN_MAX_SKEW, [Reason.PREWARM_FAILED])


def test_a_skewed_group_reports_the_node_that_it_waits_for():
    assert plan_for(warming(zones(3, 3), "Always")).reason is Reason.PREWARMING


def test_running_placeholders_stay():
    cluster = warm()
    assert names(cluster, NOW + 86_400) == names(cluster)
    assert set(names(cluster)) == {pod.name for pod in present(cluster)}


def test_one_is_made_again_after_use_under_a_name_that_is_free():
    cluster = warm(1, 1, 1)
    used = present(cluster)[0]
    cluster.put(replace(used, terminating=True))
    assert wanted(cluster) == ONE_EACH
    assert used.name not in names(cluster)


def test_none_is_made_again_while_a_replacement_heads_for_its_room():
    for step, expected in ((Step.PLACING, {"a": 1, "b": 1}), (Step.WARMING, ONE_EACH)):
        cluster = warm(2, 1)
        [move] = plan_for(cluster).moves
        cluster.starting(move, step=step, placeholder=move.placeholder)
        assert wanted(cluster.remove(cluster.pod(move.placeholder))) == expected


def test_a_scale_out_gets_the_room_that_it_needs():
    cluster = warm(0).changing_workload(replicas=3)
    # Zone a has room besides, so a soft constraint alone would send all three pods there.
    assert wanted(cluster) == wanted(reconcile(cluster)) == {"a": 1}
    assert wanted(cluster.with_revision("web", "h1", {"a1": 1, "b9": 1, "c9": 1})) == ONE_EACH


def test_a_scale_out_that_is_stuck_keeps_its_zones_warm():
    assert wanted(warm().changing_workload(replicas=3, paused=True)) == ONE_EACH
    assert wanted(warm(1).changing_workload(replicas=3)) == ONE_EACH
    cluster = warm().changing_workload(replicas=3)
    cluster.changing_workload("web-h1", "ReplicaSet", failure="exceeded quota")
    assert wanted(cluster.changing_workload(failure="exceeded quota")) == ONE_EACH


def outage_with_pending_pods(room, created=LONG_AGO):
    cluster = zones(2, 2, 0, shape=shape(spreads=(hard(ZONE),)))
    cluster.with_settings(allow_binding=True).with_room("a1", room).with_room("b1", room)
    for each in plan_for(reconcile(warming(cluster, "Always"))).placeholders:
        cluster.put(replace(cluster.pod(each.name), node=f"{each.domain}1", created=created))
    return waiting(cluster.with_not_ready("c1"), 2, "ScheduleAnyway")


@pytest.mark.parametrize(
    ("room", "allowed", "kept"), [(1, True, "c"), (2, True, "abc"), (1, False, "abc")]
)
def test_a_placeholder_gives_way_to_a_binding_that_needs_its_room(room, allowed, kept):
    cluster = outage_with_pending_pods(room).with_settings(allow_binding=allowed)
    assert sorted(wanted(cluster)) == sorted(wanted(reconcile(cluster))) == list(kept)
    if allowed:
        bindings = plan_for(cluster).bindings
        assert sorted(binding.node for binding in bindings) == ["a1", "b1"]
        cluster.put(*(replace(cluster.pod(b.pod), node=b.node) for b in bindings))
        assert wanted(cluster) == ONE_EACH


@pytest.mark.parametrize(("cpu", "kept"), [("1", "abc"), ("100m", "c")])
def test_a_waiting_placeholder_gives_way_only_if_it_could_take_a_bindings_room(cpu, kept):
    cluster = zones(2, 2, 0, shape=shape(spreads=(hard(ZONE),)))
    cluster.with_settings(allow_binding=True).with_room("a1", 2).with_room("b1", 2)
    reconcile(warming(cluster, "Always", resources={"cpu": cpu}))
    waiting(cluster.with_not_ready("c1"), 2, "ScheduleAnyway")
    assert (len(plan_for(cluster).bindings), sorted(wanted(cluster))) == (2, list(kept))


def test_a_placeholder_gives_way_neither_while_it_is_new_nor_to_another_placeholder():
    cluster = outage_with_pending_pods(1, created=NOW)
    later = plan_for(cluster).wake_at
    assert (wanted(cluster), wanted(cluster, later)) == (ONE_EACH, {"c": 1})
    [in_a] = [pod for pod in present(cluster) if pod.node == "a1"]
    labels = {**in_a.labels, marks.PLACEHOLDER_GROUP: "other"}
    cluster.with_pod("rival", None, labels=labels, shape=in_a.shape, owner=in_a.owner)
    assert wanted(cluster, later) == {"a": 1, "c": 1}
    assert plan_for(cluster, now=later).wake_at


def test_a_placeholder_stays_if_the_pod_can_be_bound_elsewhere():
    cluster = outage_with_pending_pods(1).with_node("b2", "b")
    cluster.remove(cluster.pods(on=None)[0]).changing_workload(replicas=5)
    assert [binding.node for binding in plan_for(cluster).bindings] == ["b2"]
    assert wanted(cluster) == ONE_EACH


def test_a_placeholder_gives_way_if_bindings_would_otherwise_all_go_to_one_zone():
    cluster = outage_with_pending_pods(1).with_room("b1", 10)
    assert sorted(wanted(cluster)) == sorted(wanted(reconcile(cluster))) == ["b", "c"]
    assert sorted(binding.node for binding in plan_for(cluster).bindings) == ["a1", "b1"]
