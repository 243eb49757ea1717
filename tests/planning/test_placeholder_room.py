"""A move onto a placeholder, while other pods compete for the same node."""

import pytest

from respread.model.plan import PlannedMove
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.model.records import Step
from respread.planning.fleet import Fleet
from tests.planning.builders import NOW, plan_for, shape, zones
from tests.planning.warming import node_arrives, present, reconcile, wanted, warming


def held(room, strategy="Auto"):
    """3/3/0, with two placeholders on c1."""
    cluster = warming(zones(3, 3)).changing_policy(rebalance={"strategy": strategy})
    return node_arrives(reconcile(cluster), "c1", room=room)


def another_groups_move(cluster, step, **fields):
    cluster.with_workload("cart", {"a1": 2})
    move = PlannedMove(pod=cluster.pods("cart")[0].name, source="a1", target="c1")
    return cluster.starting(move, step=step, policy="cart", **fields)


def next_move(cluster):
    fleet = Fleet(cluster.snapshot, cluster.settings, one_shot=True)
    order = fleet.order(cluster.namespace, "Deployment/web", NOW)
    return order and (order.move.target, order.strategy)


@pytest.mark.parametrize("step", [Step.STARTING, Step.PLACING])
def test_a_move_surges_while_another_groups_takes_its_placeholders_room(step):
    cluster = held(room=3).with_pod("held", "c1", shape=shape())
    another_groups_move(cluster, step, placeholder="held")
    assert next_move(cluster) == ("c1", Strategy.SURGE)


def test_a_move_surges_beside_room_that_a_stalled_move_has_reserved_and_lost():
    cluster = another_groups_move(held(room=2), Step.PLACING, started=NOW - 120)
    assert next_move(cluster) == ("c1", Strategy.SURGE)


@pytest.mark.parametrize("strategy", ["Auto", "Surge"])
@pytest.mark.parametrize("where", [{"node": None, "nominated": "c1"}, {"node": "c1"}])
def test_a_move_waits_while_another_pod_claims_its_placeholders_room(strategy, where):
    cluster = held(room=2, strategy=strategy).with_pod("rival", **where, shape=shape())
    plan = plan_for(cluster)
    assert (next_move(cluster), plan.reason) == (None, Reason.PREWARMING)
    assert "node c1 is short of" in plan.message

    cluster.remove(present(cluster)[1])  # as when the scheduler preempts it
    assert next_move(cluster) == ("c1", Strategy.SURGE)


def test_no_second_node_is_asked_for_while_a_closed_one_is_too_new_to_use():
    cluster = reconcile(warming(zones(3, 3, 0)).with_full("c1"))
    node_arrives(cluster, "c2", room=2, ready_since=NOW).with_cordoned("c2")
    old_enough = NOW + cluster.settings.min_node_age
    assert wanted(cluster) == {"c": 2}
    assert plan_for(cluster).wake_at == old_enough
    assert wanted(cluster, old_enough) == {"c": 4}
    assert wanted(cluster.with_taint("c2", "ToBeDeletedByClusterAutoscaler")) == {"c": 4}
