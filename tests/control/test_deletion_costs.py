"""Tests which pods get a deletion cost, and which policy is told if one is refused."""

import pytest

from respread.control.reconcilers.deletion_costs import reconcile_deletion_costs
from respread.kube.client import ApiError
from respread.model.records import Step
from tests.control.leader import WEB, with_move
from tests.control.virtual_time import on_virtual_time
from tests.planning.builders import ZONE, zones

SCALE_DOWN = {"scaleDown": True}


async def reconcile(leader):
    leader.plan_all()
    await reconcile_deletion_costs(leader.context, WEB.namespace)


@pytest.mark.parametrize(("step", "is_written"), [(Step.WARMING, True), (Step.UNDOING, False)])
@on_virtual_time
async def test_no_cost_is_written_while_an_undo_picks_the_pod_to_drop(lead, step, is_written):
    leader = lead(with_move(zones(4, 0).changing_policy(prevent=SCALE_DOWN), step=step))
    await reconcile(leader)
    assert (("set_cost", "web-002") in leader.writes) == is_written


@on_virtual_time
async def test_our_cost_is_taken_off_a_pod_that_has_failed(lead):
    leader = lead(zones(2, 2).changing_policy(prevent=SCALE_DOWN))
    await reconcile(leader)
    leader.change("web-002", finished=True, ready_since=None)
    assert leader.cluster.pod("web-002").cost_marked
    await reconcile(leader)
    assert not leader.cluster.pod("web-002").cost_marked


@on_virtual_time
async def test_a_refused_cost_is_told_only_to_the_pods_policy(lead):
    cluster = zones(2, 2).changing_policy(prevent=SCALE_DOWN)
    for name in ("api", "worker"):
        cluster.with_policy(name, keys=[ZONE])
    leader = lead(cluster)
    leader.refusals["set_cost"] = ApiError(403, "denied")
    with pytest.raises(ApiError):
        await reconcile(leader)
    assert [(event.reason, event.policy) for event in leader.events] == [("WriteRefused", "web")]
