"""Which pods their volumes keep in place, although the scheduler would place them elsewhere."""

import pytest
from msgspec.structs import replace

from respread.model.marks import HOSTNAME
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from tests.decode.wire_objects import decoded
from tests.planning.builders import LONG_AGO, NAMESPACE, plan_for, shape, zones
from tests.planning.test_fleet import following, settle
from tests.planning.test_pending import outage


def allowing(cluster, *more):
    return cluster.with_rebalance(allow=["PersistentVolumes", *more])


def mount(cluster, pod, claim, mode="ReadWriteOnce", **volume):
    cluster.put(
        decoded("PersistentVolume", volume, name=claim),
        decoded("PersistentVolumeClaim", {"volumeName": claim, "accessModes": [mode]}, name=claim),
        replace(pod, claims=(claim,)),
    )


def test_a_host_path_behind_a_claim_needs_to_be_allowed():
    cluster = zones(2, 0, kind="StatefulSet")
    for pod in cluster.pods():
        mount(cluster, pod, f"data-{pod.name}", hostPath={"path": "/mnt"})
    plan = plan_for(allowing(cluster))
    assert (plan.reason, "HostPath to spec" in plan.message) == (Reason.PODS_PROTECTED, True)
    assert plan_for(allowing(cluster, "HostPath")).may_move


@pytest.mark.parametrize(("mode", "moves"), [("ReadWriteOnce", False), ("ReadWriteMany", True)])
def test_replicas_that_share_a_claim_move_only_if_two_nodes_can_mount_it(mode, moves):
    cluster = allowing(zones((4, 0), keys=(HOSTNAME,)))
    for pod in cluster.pods():
        mount(cluster, pod, "shared", mode)
    plan = plan_for(cluster)
    assert (plan.may_move, plan.reason is Reason.PODS_PROTECTED) == (moves, not moves)


def test_a_claim_pins_its_pod_for_as_long_as_another_workload_mounts_it():
    cluster = allowing(zones((2, 0), keys=(HOSTNAME,), kind="StatefulSet"))
    cluster.with_workload("backup", {"a1": 2})
    for pod, other in zip(cluster.pods(), cluster.pods("backup"), strict=True):
        mount(cluster, pod, f"data-{pod.name}")
        cluster.put(replace(other, claims=(f"data-{pod.name}",)))
    fleet = following(cluster)
    assert "with backup-" in fleet.group_plan(NAMESPACE, "StatefulSet/web").message
    cluster.remove(cluster.pods("backup")[1])
    settle(fleet)
    moves = fleet.group_plan(NAMESPACE, "StatefulSet/web").moves
    assert [move.pod for move in moves] == [cluster.pods()[1].name]


def test_a_pod_stays_once_its_volume_is_being_deleted():
    cluster = allowing(zones(2, 0, kind="StatefulSet"))
    for pod in cluster.pods():
        mount(cluster, pod, f"data-{pod.name}")
    fleet = following(cluster, one_shot=True)
    assert fleet.group_plan(NAMESPACE, "StatefulSet/web").may_move
    for pod in cluster.pods():
        deleted = {"name": f"data-{pod.name}", "deletionTimestamp": "2025-01-01T00:00:00Z"}
        cluster.put(decoded("PersistentVolume", {}, **deleted))
    settle(fleet)
    plan = fleet.group_plan(NAMESPACE, "StatefulSet/web")
    assert (plan.may_move, plan.reason) == (False, Reason.PODS_PROTECTED)


def test_the_remedy_for_an_ephemeral_volume_is_not_only_to_move_its_data():
    cluster = allowing(zones(2, 0, shape=shape(ephemeral_volumes=True)))
    for pod in cluster.pods():
        cluster.with_volume(pod.name, "a", claim=f"{pod.name}-scratch")
    assert "delete the pod" in plan_for(cluster).message


def test_a_claim_that_is_in_use_on_several_nodes_pins_no_pod_whatever_its_access_mode():
    cluster = allowing(zones(4, 1, 1))
    for pod in cluster.pods():
        mount(cluster, pod, "shared", nfs={"server": "files", "path": "/"})
    assert plan_for(cluster).may_move


def test_a_plan_follows_the_readiness_of_another_user_of_the_claim():
    cluster = allowing(zones(3, 0, 0)).with_workload("reader", {"b1": 1})
    for pod in cluster.pods() + cluster.pods("reader"):
        mount(cluster, pod, "shared")
    fleet = following(cluster)
    for ready_since, moves in ((None, 0), (LONG_AGO, 2)):
        cluster.changing_pods("reader", ready_since=ready_since)
        settle(fleet)
        assert len(fleet.group_plan(NAMESPACE, "Deployment/web").moves) == moves


@pytest.mark.parametrize(("terminating", "moves"), [(False, False), (True, True)])
def test_a_pod_stays_while_one_on_another_node_waits_to_take_its_disk(terminating, moves):
    cluster = allowing(zones((2, 0, 0), keys=(HOSTNAME,), kind="StatefulSet"))
    cluster.with_workload("backup", {"a3": 2})
    cluster.changing_pods("backup", ready_since=None, terminating=terminating)
    for pod, other in zip(cluster.pods(), cluster.pods("backup"), strict=True):
        mount(cluster, pod, f"data-{pod.name}")
        cluster.put(replace(other, claims=(f"data-{pod.name}",)))
    plan = plan_for(cluster)
    assert (plan.may_move, "with backup-" in plan.message) == (moves, not moves)


def test_the_message_names_the_claim_that_keeps_a_pending_pod_from_being_bound():
    cluster = outage((1, 0), 1, 1, "ScheduleAnyway").with_full("a1")
    for pod in cluster.pods(on="a1") + cluster.pods(on=None):
        mount(cluster, pod, "shared")
    plan = plan_for(cluster.with_settings(allow_binding=True))
    assert (plan.reason, plan.bindings) == (Reason.PODS_PENDING, ())
    assert "shares PersistentVolumeClaim shared, which only one node can mount" in plan.message


def test_an_exclusive_ephemeral_volume_does_not_bar_the_replacement():
    cluster = allowing(zones(2, 0, shape=shape(ephemeral_volumes=True)))
    for pod in cluster.pods():
        mount(cluster, pod, f"{pod.name}-scratch", mode="ReadWriteOncePod")
    plan = plan_for(cluster)
    assert (plan.may_move, plan.moves[0].strategy) == (True, Strategy.SURGE)
