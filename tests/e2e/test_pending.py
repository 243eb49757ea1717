"""Binding pods that only their hard spread constraints keep Pending."""

import pytest

from tests.e2e.kit import HOST, ZONE, condition, deployment, policy, wait_for, wait_witness_moved
from tests.e2e.kit.moves import names
from tests.e2e.kit.outcomes import settle
from tests.e2e.kit.readers import group_status, plan_text, planned_group, pod_writes


def binding(when, after="0s", **spec):
    return policy(pending={"whenSkewed": when, "after": after}, **spec)


def refused(cluster):
    """The names of the pods that the scheduler has found no node for."""
    reasons = ((pod, condition(pod, "PodScheduled").get("reason")) for pod in cluster.pending())
    return names(pod for pod, reason in reasons if reason == "Unschedulable")


def add_pending(cluster, count):
    cluster.scale("web", len(cluster.pods("web")) + count)
    wait_for(lambda: len(refused(cluster)) == count, f"the scheduler to refuse {count} pods")


def outage(cluster, layout, pending, cpu=16, **options):
    """Zone c is down."""
    cluster.add_zones("abc", cpu=cpu)
    cluster.nodes.set_ready("c1", ready=False)
    cluster.place(deployment(hard=ZONE, **options), layout)
    add_pending(cluster, pending)


def wait_judged(cluster, pending):
    """Until status has seen these Pending pods under the current spec, and would bind none."""

    def judged():
        group = group_status(cluster)
        return group.get("pending") == pending and not group.get("bindings")

    cluster.wait_reason("web", "Serving", type="Ready")
    wait_for(judged, f"{pending} pods to be left Pending", describe=cluster.status)


def test_no_worse_fills_up_to_the_fullest_zone_and_then_nothing_is_bound(cluster, start_operator):
    operator = start_operator(full=True)
    outage(cluster, {"a1": 3, "b1": 2}, 4, spread={"minDomains": 3, "nodeTaintsPolicy": "Honor"})
    seen = cluster.record()
    cluster.apply(binding("ScheduleNoWorse"))
    cluster.wait_spread("web", {"a": 3, "b": 3, "c": 0})
    for when in ("ScheduleNoWorse", "ScheduleImprovements"):
        cluster.apply(binding(when))
        wait_judged(cluster, 3)
        wait_witness_moved(cluster)
        assert len(cluster.pending()) == 3, when
    assert [write.resource for write in pod_writes(operator)] == ["pods/binding"]
    assert seen.moves == 0


def test_schedule_anyway_runs_every_pod_until_the_zone_is_back(cluster, start_operator):
    operator = start_operator(full=True)
    outage(cluster, {"a1": 3, "b1": 3}, 3)
    waiting, during = refused(cluster), cluster.record()
    cluster.apply(binding("ScheduleAnyway"))
    settle(cluster, [5, 4, 0], reason="DomainUnavailable")
    cluster.wait_available()
    assert (during.moves, during.dip) == (0, 0)
    wait_for(lambda: len(cluster.events("Bound")) == 3, "an Event for each binding")
    told = {event["message"] for event in cluster.events("Bound")}
    assert told == {
        f"Deployment/web: {name} to {cluster.get('pods', name)['spec']['nodeName']}: "
        f"{ZONE}=c cannot take the pod"
        for name in waiting
    }
    assert operator.metric("respread_bindings_total") == 3

    after = cluster.record()
    cluster.nodes.set_ready("c1")
    settle(cluster, [3, 3, 3])
    assert (after.moves, after.dip) == (3, 0)


def test_bindings_wait_their_time_and_never_overfill_a_node(cluster, start_operator):
    operator = start_operator(full=True)
    outage(cluster, {"a1": 3, "b1": 3}, 4, cpu=4, requests={"cpu": "1"})
    cluster.apply(binding("ScheduleAnyway", after="1h"))
    wait_judged(cluster, 4)
    wait_witness_moved(cluster)
    assert pod_writes(operator) == []
    cluster.apply(binding("ScheduleAnyway"))
    wait_judged(cluster, 2)
    assert cluster.spread() == {"a": 4, "b": 4, "c": 0}


def test_improvements_places_a_pod_that_the_scheduler_refuses(cluster, start_operator):
    """Zone c is down, so no zone may gain a pod. One on b2 evens out the hosts, at no cost."""
    start_operator(full=True)
    cluster.add_zones({"a": 2, "b": 2, "c": 1})
    cluster.nodes.set_ready("c1", ready=False)
    web = deployment(hard=[ZONE, HOST])
    _, by_host = web["spec"]["template"]["spec"]["topologySpreadConstraints"]
    by_host["nodeTaintsPolicy"] = "Honor"
    cluster.place(web, {"a1": 2, "a2": 2, "b1": 2, "b2": 1})
    add_pending(cluster, 2)
    cluster.apply(binding("ScheduleImprovements"))
    wait_for(lambda: len(cluster.pending()) < 2, "the binding")
    wait_judged(cluster, 1)
    assert cluster.spread(key=HOST) == {"a1": 2, "a2": 2, "b1": 2, "b2": 2, "c1": 0}
    (event,) = wait_for(lambda: cluster.events("Bound"), "the binding's Event")
    assert f"{HOST} falls from 1 to 0" in event["message"]


def test_observe_status_and_plan_show_the_bindings_that_are_then_made(cluster, start_operator):
    operator = start_operator(full=True)
    outage(cluster, {"a1": 3, "b1": 3}, 3)
    cluster.apply(binding("ScheduleAnyway", mode="Observe"))
    cluster.wait_reason("web", "Observing")
    # The first plan may be from before the operator saw all three pods refused.
    wait_for(lambda: len(group_status(cluster).get("bindings", [])) == 3, "three bindings")
    shown = group_status(cluster)["bindings"]
    assert {each["pod"] for each in shown} == refused(cluster)
    assert planned_group(cluster)["bindings"] == shown
    assert "Pending pods to bind (3)" in plan_text(cluster)
    wait_witness_moved(cluster)
    assert pod_writes(operator) == []

    cluster.apply(binding("ScheduleAnyway"))
    cluster.wait_available()
    assert all(cluster.get("pods", b["pod"])["spec"]["nodeName"] == b["node"] for b in shown)


@pytest.mark.expects_forbidden
def test_the_flag_without_the_right_to_bind_is_reported(cluster, start_operator):
    start_operator("--allow-binding")
    outage(cluster, {"a1": 1, "b1": 1}, 1)
    cluster.apply(binding("ScheduleAnyway"))
    event, *_ = wait_for(lambda: cluster.events("BindingRefused"), "a warning")
    assert (event["type"], "pods/binding" in event["message"]) == ("Warning", True)


def test_binding_needs_the_administrators_leave(cluster, operator):
    outage(cluster, {"a1": 3, "b1": 3}, 3)
    cluster.apply(binding("ScheduleAnyway"))
    assert "--allow-binding" in cluster.wait_reason("web", "NotPermitted")["message"]
    wait_witness_moved(cluster)
    assert pod_writes(operator) == []
    assert len(cluster.pending()) == 3
