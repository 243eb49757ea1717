"""A replacement gets a deletion cost only where a scale-in would go by it."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from respread.control.moves.concurrent_scaling import COST_TRIES
from respread.kube.client import ApiError
from respread.model import marks
from respread.model.plan import PlannedMove
from tests.control.leader import with_move
from tests.control.test_executor import BUDGET, NEW, OLD
from tests.control.test_observed import add_pod
from tests.control.virtual_time import clock, on_virtual_time
from tests.planning.builders import zones


def warming(**fields):
    return with_move(zones(4, 0), replicas=4, **fields)


@on_virtual_time
async def test_the_only_pod_that_is_not_ready_gets_none(lead):
    leader = lead(warming())
    move = leader.execute()
    await sleep(10)
    leader.change(NEW, ready_since=clock())
    await move
    assert leader.writes == [("evict", OLD)]


@on_virtual_time
async def test_it_has_one_from_the_start_if_it_must_stay_ready_for_a_while(lead):
    leader = lead(warming(min_ready=10))
    leader.execute()
    await sleep(1)
    assert leader.writes == [("set_cost", NEW)]


@pytest.mark.parametrize(
    "change",
    [
        lambda cluster: cluster.put(replace(cluster.pod("web-002"), ready_since=None)),
        lambda cluster: cluster.changing_workload(replicas=5),
    ],
    ids=["another pod is not Ready", "a scale-out"],
)
@on_virtual_time
async def test_it_gets_one_as_soon_as_it_may_be_compared_with_another_pod(lead, change):
    leader = lead(warming())
    leader.change("web-004", deletion_cost=7, cost_is_ours=True)
    move = leader.execute()
    await sleep(10)
    assert leader.writes == []
    change(leader.cluster)
    await sleep(0.01)
    assert leader.cluster.pod(NEW).deletion_cost == 8
    leader.change(NEW, ready_since=clock())
    await move
    assert leader.writes == [("set_cost", NEW), ("evict", OLD), ("clear_cost", NEW)]


@on_virtual_time
async def test_pods_that_no_cost_would_be_compared_with_do_not_count(lead):
    cluster = warming()
    leader = lead(cluster)
    leader.execute()
    await sleep(1)
    add_pod(cluster, "unbound")
    add_pod(cluster, "leaving", node="a1", terminating=True)
    cluster.starting(PlannedMove(pod="web-002", source="a1", target="b1"))
    await sleep(1)
    assert leader.writes == []


@pytest.mark.parametrize("obstacle", ["budget", "admission", "protection"])
@on_virtual_time
async def test_a_ready_one_gets_one_if_the_old_pod_has_to_stay(lead, obstacle):
    leader = lead(warming())
    move = leader.execute()
    await sleep(1)
    leader.change(NEW, ready_since=clock())
    if obstacle == "budget":
        leader.refusals["evict"] = BUDGET
    elif obstacle == "admission":
        leader.refusals["evict"] = ApiError(403, "denied by a rule")
    else:
        leader.change(OLD, protected_by=marks.PROTECT)
    await sleep(0.01)
    assert leader.writes == [("set_cost", NEW)]
    leader.refusals.clear()
    leader.change(OLD, protected_by=None)
    await move
    assert leader.writes == [("set_cost", NEW), ("evict", OLD), ("clear_cost", NEW)]


@on_virtual_time
async def test_a_write_that_fails_is_tried_again(lead):
    leader = lead(warming(min_ready=10))
    leader.refusals["set_cost"] = ApiError(503, "etcd is down")
    leader.execute()
    await sleep(0.1)
    leader.refusals.clear()
    await sleep(5)
    assert leader.writes == [("set_cost", NEW)]


@on_virtual_time
async def test_a_write_that_keeps_failing_does_not_hold_the_move_up(lead):
    leader = lead(warming(min_ready=10))
    leader.refusals["set_cost"] = ApiError(503, "etcd is down")
    leader.change(NEW, ready_since=clock())
    await leader.execute()
    assert len(leader.times["set_cost"]) == COST_TRIES
    assert leader.times["evict"] == pytest.approx([11], abs=0.1)


@on_virtual_time
async def test_a_users_cost_is_left_alone(lead):
    leader = lead(warming())
    leader.change(NEW, deletion_cost=3)
    leader.change("web-002", ready_since=None)
    move = leader.execute()
    await sleep(10)
    assert (leader.writes, move.done()) == ([], False)


@pytest.mark.parametrize(("theirs", "ours"), [(100, 1), (1, 0), (0, 1), (-5, 1)])
@on_virtual_time
async def test_it_ranks_below_a_ready_pod_that_a_user_wants_kept(lead, theirs, ours):
    leader = lead(warming(min_ready=10))
    leader.change("web-004", deletion_cost=theirs)
    leader.execute()
    await sleep(1)
    assert leader.cluster.pod(NEW).deletion_cost == ours
