"""Tests which pod a move takes for its replacement, and what ends it early."""

import pytest
from msgspec.structs import replace

from respread.control.moves.observed import ObservedMove
from respread.model import marks
from respread.model.marks import HOSTNAME
from respread.model.plan import PlannedMove
from respread.model.policy import Strategy
from respread.model.records import Step
from respread.model.shape import Toleration
from tests.planning.builders import NAMESPACE, NOW, hard, plan_for, shape, zones

GROUP = "Deployment/web"


def begin(cluster, pod="web-001", group=GROUP, **options):
    planned = PlannedMove(pod=pod, source="a1", target="b1")
    cluster.starting(planned, policy_uid=cluster.policy().uid, **options)
    return ObservedMove(cluster.snapshot, NAMESPACE, group, cluster.record(group).moves[-1])


def tolerating_maintenance(timed):
    return shape(tolerations=(Toleration("maintenance", "Exists", "", "NoExecute", timed),))


def add_pod(cluster, name, at=NOW, **fields):
    like = cluster.pod("web-004")
    fields = {"node": None, "ready_since": None, **fields}
    cluster.put(replace(like, name=name, uid=f"uid-{name}", created=at, **fields))
    return cluster.pod(name)


def test_no_pod_from_before_the_move_is_its_replacement():
    cluster = zones(4, 0)
    observed = begin(cluster, step=Step.STARTING)
    assert observed.new_pod() is None
    same_second = add_pod(cluster, "new", at=observed.move.newest)
    assert observed.new_pod() == same_second


def test_the_replacement_of_a_parallel_move_is_not_taken():
    cluster = zones(4, 0)
    begin(cluster)
    observed = begin(cluster, "web-002", step=Step.STARTING, newest_uids=())
    assert observed.new_pod() is None


def test_of_two_new_pods_the_one_that_can_still_be_steered_is_taken():
    cluster = zones(4, 0)
    observed = begin(cluster, step=Step.STARTING)
    add_pod(cluster, "for-a-crashed-pod", node="a1")
    gated = add_pod(cluster, "gated", at=NOW + 1, gates=(marks.GATE,))
    assert observed.new_pod() == gated


def test_a_stateful_sets_replacement_has_the_old_name():
    cluster = zones(4, 0, kind="StatefulSet")
    observed = begin(cluster, group="StatefulSet/web", strategy=Strategy.EVICT, step=Step.STARTING)
    add_pod(cluster, "web-005")
    assert observed.new_pod() is None
    again = add_pod(cluster, "web-001")
    assert observed.new_pod() == again


def test_an_undo_spares_the_replacement_of_a_move_that_has_finished():
    cluster = zones(4, 0)
    observed = begin(cluster)
    add_pod(cluster, "of-a-finished-move", at=NOW + 1, node="b1", ready_since=NOW + 2)
    cluster.remove(observed.replacement)
    newest = add_pod(cluster, "newest", at=NOW + 5)
    assert observed.new_pod() == newest


def test_a_replacement_bound_elsewhere_because_the_target_was_lost_is_an_interruption():
    cluster = zones(4, 0)
    observed = begin(cluster, step=Step.PLACING)
    cluster.put(replace(observed.replacement, node="a1"))
    assert observed.interruption() is None
    cluster.with_cordoned("b1")
    assert "b1" in observed.interruption()


@pytest.mark.parametrize("strategy", [Strategy.SURGE, Strategy.EVICT])
def test_a_pod_protected_at_the_last_moment_stays(strategy):
    cluster = zones(4, 0)
    observed = begin(cluster, strategy=strategy, step=Step.STARTING)
    cluster.put(replace(observed.old, protected_by=marks.PROTECT))
    assert marks.PROTECT in observed.interruption()


def test_no_surge_whose_end_would_break_a_hard_constraint():
    # With the old pod still on its host, the scheduler would let a second pod onto b1.
    cluster = zones((1, 1, 1), 1, shape=shape(spreads=(hard(HOSTNAME),)))
    assert plan_for(cluster).moves == ()
    assert len(plan_for(zones((1, 1, 1), 1)).moves) == 1


@pytest.mark.parametrize(
    ("old", "new", "lost"), [(True, True, True), (False, True, False), (True, False, False)]
)
def test_a_taint_loses_the_target_only_if_the_next_plan_would_avoid_it_too(old, new, lost):
    cluster = zones(4, 0, shape=tolerating_maintenance(old))
    cluster.with_taint("b1", "maintenance", "NoExecute")
    cluster.starting(PlannedMove(pod="web-001", source="a1", target="b1"))
    cluster.put(replace(cluster.pod("web-001-new"), shape=tolerating_maintenance(new)))
    observed = ObservedMove(cluster.snapshot, NAMESPACE, "Deployment/web", *cluster.record().moves)
    assert bool(observed.lost_target()) is lost
