"""A surge starts only if the workload's HPA would not answer it with a replica."""

import pytest
from msgspec.structs import replace

from respread.control.moves import history
from respread.control.moves.observed import ObservedMove
from respread.control.moves.scale_up_recorder import ScaleUpRecorder
from respread.control.state.record_cache import RecordCache
from respread.model.hpa import HPA_KIND, Hpa, Metric
from respread.model.objects import UnreadableKind
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.planning.fleet import Fleet
from tests.planning.builders import NAMESPACE, NOW, hosts, owner, plan_for, shape
from tests.planning.test_fleet import following, settle

UNREADABLE = UnreadableKind(name=HPA_KIND)


def reading(name, current, source="Resource", target_type="Utilization", target=100):
    return Metric(source=source, name=name, target_type=target_type, target=target, current=current)


def hpa(*metrics, **fields):
    defaults = {"workload": "Deployment/web", "max_replicas": 50}
    return Hpa(namespace=NAMESPACE, name="scaler", metrics=metrics, **defaults | fields)


def autoscaled(scaler, pods=3):
    return hosts(pods, 0, 0, max_unavailable=0).put(scaler)


def surges(cluster):
    plan = plan_for(cluster)
    return plan.may_move and plan.moves[0].strategy is Strategy.SURGE


@pytest.mark.parametrize(
    "scaler",
    [
        hpa(reading("memory", 85)),
        hpa(reading("memory", 76, "ContainerResource", "AverageValue")),
        hpa(reading("latency", 85, "External", "Value")),
        hpa(reading("hits", 85, "Object", "Value")),
        hpa(reading("cpu", 20), reading("disk", None), reading("memory", 85)),
        hpa(reading("memory", 95), tolerance_down=0.01),
        # Only the tolerance keeps it at 3, and the extra pod takes the average out of that.
        hpa(reading("cpu", 108)),
    ],
)
def test_a_surge_that_would_raise_the_recommendation_is_blocked(scaler):
    plan = plan_for(autoscaled(scaler))
    assert plan.reason is Reason.SURGE_BLOCKED
    assert "HorizontalPodAutoscaler scaler" in plan.message
    assert f"target for {scaler.metrics[-1].name}" in plan.message


@pytest.mark.parametrize(
    "scaler",
    [
        *(hpa(reading("cpu", percent)) for percent in (0, 50, 85, 95, 100)),
        *(hpa(reading("memory", percent)) for percent in (50, 75, 90, 110)),
        hpa(reading("memory", 85, target=120)),
        hpa(reading("requests", 85, "Pods", "AverageValue")),
        hpa(reading("queue", 85, "External", "AverageValue")),
        hpa(reading("memory", None)),
        hpa(reading("memory", 85), max_replicas=3),
        hpa(reading("memory", 85), scales_up=False),
        hpa(reading("memory", 85), tolerance_down=0.2),
        hpa(reading("memory", 85), workload="Deployment/other"),
        hpa(reading("cpu", 140), current_replicas=2),
    ],
)
def test_any_other_surge_goes_ahead(scaler):
    assert surges(autoscaled(scaler))


def test_a_workload_that_can_spare_a_pod_is_evicted_instead():
    plan = plan_for(hosts(3, 0, 0).put(hpa(reading("memory", 85))))
    assert (plan.may_move, plan.moves[0].strategy) == (True, Strategy.EVICT)
    assert "HorizontalPodAutoscaler scaler" in plan.advice[-1]


QUEUE = reading("queue", 85, "External", "Value")


@pytest.mark.parametrize("strategy", ["Auto", "Surge"])
@pytest.mark.parametrize("max_surge", [0, 1])
def test_nothing_is_evicted_instead_if_the_hpa_would_count_the_terminating_pod(strategy, max_surge):
    cluster = hosts(3, 0, 0, max_surge=max_surge).put(hpa(QUEUE))
    plan = plan_for(cluster.with_rebalance(strategy=strategy))
    assert (plan.may_move, plan.reason) == (False, Reason.SURGE_BLOCKED)
    assert "strategy: Evict" in plan.message
    assert plan_for(cluster.with_rebalance(strategy="Evict")).may_move


def test_a_stateful_set_is_evicted_as_its_new_pod_waits_for_the_old_one():
    cluster = hosts(3, 0, 0, kind="StatefulSet").put(hpa(QUEUE, workload="StatefulSet/web"))
    assert plan_for(cluster).may_move


def test_an_eviction_waits_for_an_earlier_pod_that_the_hpa_still_counts():
    cluster = hosts(6, 0, 0, max_surge=0).put(hpa(LATENCY))
    assert plan_for(cluster).may_move
    plan = plan_for(with_a_draining_pod(cluster))
    assert (plan.may_move, plan.reason) == (False, Reason.WORKLOAD_BUSY)


@pytest.mark.parametrize(
    "scaler",
    [
        hpa(replace(QUEUE, current=150)),
        hpa(replace(QUEUE, current=None), synced=False, created=NOW),
    ],
    ids=["scaling up", "new"],
)
def test_an_eviction_that_the_hpa_would_count_waits_as_a_surge_does(scaler):
    plan = plan_for(hosts(3, 0, 0, max_surge=0).put(scaler))
    assert (plan.may_move, plan.reason) == (False, Reason.WORKLOAD_BUSY)


@pytest.mark.parametrize(
    ("scaler", "grace"),
    [
        (hpa(QUEUE), 0),
        (hpa(QUEUE, max_replicas=3), 30),
        (hpa(QUEUE, scales_up=False), 30),
        (hpa(reading("memory", 150)), 30),
    ],
    ids=["no grace period", "at its maximum", "scale-up disabled", "no Value metric"],
)
def test_an_eviction_that_cannot_raise_the_hpa_goes_ahead(scaler, grace):
    cluster = hosts(3, 0, 0, max_surge=0, shape=shape(grace_seconds=grace)).put(scaler)
    assert plan_for(cluster).may_move


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet"])
def test_the_remedy_for_a_counted_eviction_is_the_hpas_target(kind):
    cluster = hosts(3, 0, 0, kind=kind, max_surge=0).put(hpa(QUEUE, workload=f"{kind}/web"))
    assert "; raise that HPA's target for queue, or" in plan_for(cluster).message
    cluster.put(hpa(replace(QUEUE, target=200), workload=f"{kind}/web"))
    assert plan_for(cluster).may_move


def test_a_reading_that_frees_only_an_eviction_wakes_the_plan():
    cluster = hosts(3, 0, 0).put(hpa(reading("memory", 85), QUEUE))
    fleet = following(cluster, one_shot=True)
    assert not fleet.group_plan(NAMESPACE, "Deployment/web").may_move
    cluster.put(hpa(reading("memory", 85), replace(QUEUE, current=50)))
    settle(fleet)
    assert fleet.group_plan(NAMESPACE, "Deployment/web").may_move


def test_nothing_is_evicted_while_the_hpa_is_scaling_up():
    plan = plan_for(hosts(3, 0, 0).put(hpa(reading("memory", 150))))
    assert (plan.may_move, plan.reason) == (False, Reason.WORKLOAD_BUSY)


def test_a_new_hpa_is_given_a_minute_for_its_first_reading():
    cluster = autoscaled(hpa(reading("memory", None), synced=False, created=NOW - 10))
    plan = plan_for(cluster)
    assert (plan.reason, plan.wake_at) == (Reason.WORKLOAD_BUSY, NOW + 50)
    assert plan_for(cluster, now=NOW + 50).may_move


@pytest.mark.parametrize(("percent", "side_by_side"), [(70, True), (80, False)])
def test_surges_in_flight_count_as_extra_pods(percent, side_by_side):
    cluster = hosts(6, 0, 0, max_surge=3).put(hpa(reading("memory", percent)))
    assert surges(cluster.with_rebalance(maxConcurrent=2))
    cluster.starting(plan_for(cluster).moves[0])
    assert plan_for(cluster).may_move is side_by_side


def test_a_reading_wakes_a_plan_only_if_it_changes_the_answer():
    cluster = autoscaled(hpa(reading("memory", 85)))
    fleet = Fleet(cluster.snapshot, cluster.settings, one_shot=True)
    cluster.listeners.append(fleet.note)

    def plan():
        settle(fleet)
        return fleet.group_plan(NAMESPACE, "Deployment/web")

    assert plan().reason is Reason.SURGE_BLOCKED
    cluster.put(hpa(reading("memory", 84)))
    assert not fleet.due(NOW)
    cluster.put(hpa(reading("memory", 60)))
    assert plan().may_move
    cluster.remove(hpa()).put(UNREADABLE)
    assert "HorizontalPodAutoscalers may not be read" in plan().advice[-1]


def recorded(cluster):
    recorder = ScaleUpRecorder(cluster.snapshot, RecordCache(None, cluster), lambda key: None)
    cluster.listeners.append(recorder.note)
    return recorder


def mid_surge(*items):
    cluster = hosts(6, 0, 0, max_unavailable=0).put(*items)
    return cluster.starting(plan_for(cluster).moves[0], replicas=6)


def scale_to_seven(cluster):
    template = cluster.workload("web-h1", "ReplicaSet")
    cluster.changing_workload(replicas=7).changing_workload("web-h1", "ReplicaSet", replicas=7)
    return cluster.with_pod("web-7", "n1", owner=template.ref, labels=template.template.labels)


STEADY = hpa(reading("cpu", 88), current_replicas=6, desired_replicas=6)
RAISED = replace(STEADY, desired_replicas=7)


@pytest.mark.parametrize("status_comes_late", [False, True])
def test_a_scale_up_that_only_the_extra_pod_explains_is_remembered(status_comes_late):
    cluster = mid_surge(STEADY)
    recorded(cluster)
    scale_to_seven(cluster)
    if status_comes_late:
        cluster.finishing()
    cluster.put(RAISED, replace(RAISED, current_replicas=7)).finishing()
    assert "scaler scaled it from 6 to 7" in plan_for(cluster).message
    assert not history.spent(cluster.record(), NOW + 10**7)
    assert surges(cluster.put(hpa(reading("cpu", 88, target=120))))


def test_pods_of_others_that_the_hpa_counts_do_not_clear_a_surge_of_blame():
    cluster = mid_surge(STEADY).with_pod("canary", "n1", labels={"app": "web"})
    recorded(cluster)
    scale_to_seven(cluster).put(replace(RAISED, metrics=(reading("cpu", 80),)))
    assert [each.after for each in cluster.record().scale_ups] == [7]


LATENCY = reading("latency", 80, "External", "Value")


def with_a_draining_pod(cluster):
    like = cluster.pods()[0]
    return cluster.put(replace(like, name="draining", uid="draining", terminating=True))


@pytest.mark.parametrize(("metric", "blamed"), [(LATENCY, True), (reading("memory", 80), False)])
def test_a_terminating_pod_that_the_hpa_counts_does_not_clear_a_surge_of_blame(metric, blamed):
    cluster = with_a_draining_pod(mid_surge(STEADY))
    recorded(cluster)
    scale_to_seven(cluster).put(replace(RAISED, metrics=(metric,)))
    assert bool(cluster.record().scale_ups) is blamed


@pytest.mark.parametrize("end", ["it goes", "it turns unready", "the reading falls"])
def test_a_surge_waits_for_a_terminating_pod_that_the_hpa_counts(end):
    cluster = with_a_draining_pod(hosts(6, 0, 0).put(hpa(LATENCY)))
    fleet = following(cluster, one_shot=True)
    plan = fleet.group_plan(NAMESPACE, "Deployment/web")
    assert (plan.may_move, plan.reason) == (False, Reason.WORKLOAD_BUSY)
    if end == "it goes":
        cluster.remove(cluster.pod("draining"))
    elif end == "it turns unready":
        cluster.put(replace(cluster.pod("draining"), ready_since=None))
    else:
        cluster.put(hpa(replace(LATENCY, current=70)))
    settle(fleet)
    plan = fleet.group_plan(NAMESPACE, "Deployment/web")
    assert (plan.may_move, plan.moves[0].strategy) == (True, Strategy.SURGE)


@pytest.mark.parametrize(
    "metrics",
    [
        [reading("memory", 80)],
        [reading("memory", 80), replace(LATENCY, current=10)],
        [replace(LATENCY, target_type="AverageValue")],
    ],
)
def test_a_terminating_pod_counts_for_no_other_metric(metrics):
    assert surges(with_a_draining_pod(hosts(6, 0, 0).put(hpa(*metrics))))


def test_a_scale_up_between_two_leaders_is_remembered():
    cluster = scale_to_seven(mid_surge(STEADY)).put(RAISED)
    recorded(cluster).catch_up()
    assert plan_for(cluster.finishing()).reason is Reason.SURGE_BLOCKED


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([], []),
        ([STEADY], [replace(STEADY, current_replicas=7, desired_replicas=7)]),
        ([STEADY], [replace(RAISED, metrics=(reading("cpu", 115),))]),
        ([STEADY], [replace(RAISED, min_replicas=7)]),
        ([STEADY], [replace(RAISED, metrics=(reading("cpu", 110), reading("memory", 95)))]),
        ([STEADY], [replace(RAISED, metrics=(reading("cpu", 107),))]),
        ([STEADY], [replace(RAISED, metrics=(reading("cpu", 40),))]),
    ],
    ids=[
        "no HPA",
        "by hand",
        "more load",
        "a higher minimum",
        "load at the edge of the tolerance",
        "a cluster with a lower tolerance",
        "an earlier peak",
    ],
)
def test_a_scale_up_with_another_cause_is_not_blamed_on_the_surge(before, after):
    cluster = mid_surge(*before)
    recorded(cluster)
    scale_to_seven(cluster).put(*after)
    assert cluster.record().scale_ups == ()


def test_with_no_right_to_read_hpas_any_scale_up_in_a_surge_is_remembered():
    cluster = mid_surge(UNREADABLE)
    recorded(cluster)
    plan = plan_for(scale_to_seven(cluster).finishing())
    assert plan.reason is Reason.SURGE_BLOCKED
    assert "list and watch horizontalpodautoscalers" in plan.message
    assert surges(cluster.remove(UNREADABLE))


@pytest.mark.parametrize(("ready_since", "ends"), [(None, True), (NOW, False)])
def test_a_blamed_surge_ends_unless_its_replacement_is_ready(ready_since, ends):
    cluster = mid_surge(STEADY)
    recorded(cluster)
    move = replace(cluster.record().moves[0], policy_uid=cluster.policy().uid)
    cluster.put(replace(cluster.pod(move.replacement), ready_since=ready_since))
    scene = ObservedMove(scale_to_seven(cluster).snapshot, NAMESPACE, "Deployment/web", move)
    assert scene.interruption() is None
    cluster.put(RAISED)
    assert bool(scene.interruption()) is ends


COLLECTOR = owner("OpenTelemetryCollector", "otel", "opentelemetry.io/v1beta1")


@pytest.mark.parametrize(("replicas", "blocked"), [(3, True), (1, False)])
def test_an_hpa_on_the_owner_counts_for_the_deployment_that_it_scales(replicas, blocked):
    cluster = under_the_owners_hpa(replicas).with_workload("allocator", {"n1": 1}, owner=COLLECTOR)
    assert surges(cluster) is not blocked


def test_a_scale_up_through_the_owner_is_remembered_for_the_deployment():
    cluster = mid_surge(replace(STEADY, workload=COLLECTOR.qualified))
    recorded(cluster.changing_workload(owner=COLLECTOR))
    scale_to_seven(cluster).put(replace(RAISED, workload=COLLECTOR.qualified))
    assert [each.workload for each in cluster.record().scale_ups] == ["Deployment/web"]


def under_the_owners_hpa(replicas):
    cluster = hosts(3, 0, 0, max_unavailable=0, owner=COLLECTOR)
    counts = {"current_replicas": replicas, "desired_replicas": replicas}
    return cluster.put(hpa(reading("memory", 85), workload=COLLECTOR.qualified, **counts))


def test_an_hpa_that_scales_the_owners_stateful_set_leaves_its_deployment_free_to_surge():
    cluster = under_the_owners_hpa(4)
    assert surges(cluster.with_workload("agent", {"n1": 4}, kind="StatefulSet", owner=COLLECTOR))


@pytest.mark.parametrize("other", ["allocator", "worker"])
def test_an_hpa_counts_for_neither_of_two_deployments_until_their_sizes_differ(other):
    cluster = under_the_owners_hpa(3).with_workload(other, {"n1": 3}, owner=COLLECTOR)
    assert surges(cluster)
    fleet = following(cluster)
    cluster.changing_workload(other, replicas=1)
    settle(fleet)
    assert fleet.group_plan(NAMESPACE, "Deployment/web").reason is Reason.SURGE_BLOCKED


def test_an_hpa_that_is_scaling_something_else_counts_for_no_deployment():
    assert surges(under_the_owners_hpa(9))
    cluster = under_the_owners_hpa(3).with_workload("agent", {"n1": 4}, owner=COLLECTOR)
    counts = {"current_replicas": 4, "desired_replicas": 3}
    assert surges(cluster.put(hpa(reading("memory", 85), workload=COLLECTOR.qualified, **counts)))
