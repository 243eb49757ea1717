"""A pass of many writes takes time, and its plan can be overtaken before it ends."""

import pytest

from respread.control.reconcilers.deletion_costs import reconcile_deletion_costs
from respread.control.reconcilers.placeholders import PlaceholderReconciler
from respread.control.workqueue import RetryLaterError
from respread.model.pause import Pause
from tests.control.leader import WEB
from tests.control.virtual_time import on_virtual_time
from tests.planning.builders import zones
from tests.planning.warming import present, reconcile, warming

INTERRUPTIONS = pytest.mark.parametrize(
    "interrupt",
    [
        lambda leader: leader.cluster.put(Pause()),
        lambda leader: leader.cluster.changing_policy(mode="Observe"),
        lambda leader: leader.cluster.remove(leader.cluster.policy()),
        lambda leader: setattr(leader.context, "stopping", "the operator is stopping"),
    ],
    ids=["a pause", "Observe", "a deleted policy", "a stop"],
)


def lacking_zone_c(lead):
    """Two pods should go to a zone that has no node."""
    return lead(warming(zones(3, 3)))


async def run_a_pass(leader):
    reconciler = PlaceholderReconciler(leader.context, "pause", leader.queue.store)
    await reconciler.reconcile(WEB.namespace, "web", [])


async def placeholders_made(leader):
    leader.plan_all()
    await run_a_pass(leader)
    return len(leader.only("create"))


@on_virtual_time
async def test_one_pass_makes_every_placeholder(lead):
    assert await placeholders_made(lacking_zone_c(lead)) == 2


@INTERRUPTIONS
@on_virtual_time
async def test_no_placeholder_is_made_after(lead, interrupt):
    leader = lacking_zone_c(lead)
    leader.before["create"] = lambda: interrupt(leader)
    with pytest.raises(RetryLaterError):
        await placeholders_made(leader)
    assert len(leader.writes) == 1


@on_virtual_time
async def test_no_placeholder_is_made_once_room_has_come_that_no_plan_has_seen(lead):
    leader = lacking_zone_c(lead)
    leader.before["create"] = lambda: leader.cluster.with_node("c1", "c")
    assert await placeholders_made(leader) == 1


@on_virtual_time
async def test_no_placeholder_is_deleted_by_a_plan_that_is_older_than_it(lead):
    leader = lacking_zone_c(lead)
    cluster = leader.cluster
    waiting = present(reconcile(cluster))
    # The nodes' watch shows the new node, still NotReady, before the pods' shows who asked for it.
    cluster.remove(*waiting).with_node("c1", "c", ready=False)
    leader.plan_all()
    assert leader.context.fleet.group_plan(*WEB).placeholders == ()
    for pod in waiting:
        cluster.put(pod)
    await run_a_pass(leader)
    assert leader.writes == []


@pytest.mark.parametrize(("skew_returns", "deleted"), [(False, 2), (True, 1)])
@on_virtual_time
async def test_placeholders_are_deleted_while_the_latest_plan_lacks_them(
    lead, skew_returns, deleted
):
    leader = lacking_zone_c(lead)
    reconcile(leader.cluster).changing_pods(on="a1", count=2, node="c1").with_node("c1", "c")
    leader.cluster.changing_pods(on="b1", count=1, node="a1")
    cluster = leader.cluster.with_full("c1")
    leader.plan_all()
    if skew_returns:
        leader.before["delete"] = lambda: cluster.changing_pods(on="c1", node="a1").with_full("c1")
    await run_a_pass(leader)
    assert len(leader.only("delete")) == deleted


@INTERRUPTIONS
@on_virtual_time
async def test_no_deletion_cost_is_written_after(lead, interrupt):
    leader = lead(zones(4, 2).changing_policy(prevent={"scaleDown": True}))
    leader.before["set_cost"] = lambda: interrupt(leader)
    leader.plan_all()
    with pytest.raises(RetryLaterError):  # Else nothing might prompt the next pass.
        await reconcile_deletion_costs(leader.context, WEB.namespace)
    assert len(leader.writes) == 1
