"""Each kind has a watch of its own, and any of them may trail the others."""

import asyncio

import pytest
from msgspec.structs import replace

from respread.control.cleanup import remove_all
from respread.control.moves import executor
from respread.control.reconcilers.shortfalls import is_over
from respread.kube.client import ApiError
from respread.kube.refusals import Refusal
from respread.kube.resources import pods
from respread.model import marks
from respread.model.policy import Strategy
from respread.model.records import Step
from tests.control.leader import with_move
from tests.control.test_executor import NEW, OLD
from tests.control.test_observed import add_pod
from tests.control.virtual_time import clock, on_virtual_time
from tests.planning.builders import NAMESPACE, zones


def later(seconds, change):
    asyncio.get_running_loop().call_later(seconds, change)


async def under_way(leader):
    leader.plan_all()
    move = leader.execute()
    await asyncio.sleep(1)
    return move


def assert_blameless(leader, cause):
    record = leader.cluster.record()
    assert cause in leader.events[-1].message
    assert (record.backoff, record.failed_targets) == (None, ())


@pytest.mark.parametrize("kinds", [["ReplicaSet"], ["Deployment"], ["ReplicaSet", "Deployment"]])
@on_virtual_time
async def test_no_move_starts_while_an_owner_is_unknown(lead, kinds):
    cluster = zones(4, 0)
    owners = [each for each in cluster.snapshot.workloads.every() if each.ref.kind in kinds]
    leader = lead(cluster.remove(*owners)).start_planning()
    await asyncio.sleep(5)
    assert leader.log == []
    for each in owners:
        cluster.put(each)
    await asyncio.sleep(3)
    assert [verb for verb, _ in leader.writes] == ["release"]


@on_virtual_time
async def test_a_miss_is_put_down_to_a_cordon_that_shows_later(lead):
    cluster = with_move(zones(4, 0), Strategy.EVICT, Step.PLACING)
    leader = lead(cluster)
    move = await under_way(leader)
    leader.before["live_check"] = lambda: cluster.with_cordoned("b1")
    leader.change(NEW, node="a1")
    await move
    assert_blameless(leader, "node b1 is cordoned")


@on_virtual_time
async def test_a_deleted_replacement_is_put_down_to_a_scale_in_that_shows_later(lead):
    cluster = with_move(zones(4, 0), replicas=4)
    leader = lead(cluster)
    move = await under_way(leader)
    leader.before["live_check"] = lambda: cluster.changing_workload(replicas=3)
    cluster.changing_workload(cluster.pod(NEW).owner.name, "ReplicaSet", replicas=3)
    cluster.remove(cluster.pod(NEW))
    await move
    assert_blameless(leader, "was scaled in")


@on_virtual_time
async def test_a_resumed_move_goes_on_with_a_replacement_that_shows_later(lead):
    cluster = with_move(zones(4, 0))
    new = cluster.pod(NEW)
    leader = lead(cluster.remove(new))
    later(0.1, lambda: cluster.put(new))
    later(5, lambda: leader.change(NEW, ready_since=clock()))
    await leader.execute(resumed=True)
    assert (leader.only("evict", "restore"), leader.reasons) == ([("evict", OLD)], ["Moved"])


@on_virtual_time
async def test_a_shortfall_lasts_while_the_evicted_pod_still_shows_as_ready(lead):
    cluster = with_move(zones(4, 0), Strategy.EVICT)
    before = zones(4, 0).snapshot
    leader = lead(cluster)
    leader.context.stopping = "the operator is stopping"
    await leader.execute(resumed=True)
    (shortfall,) = cluster.record().shortfalls
    assert not is_over(before, NAMESPACE, shortfall)


@on_virtual_time
async def test_a_cleanup_removes_marks_that_show_after_it_began(lead):
    cluster = zones(2, 2)
    leader = lead(cluster)
    later(0.5, lambda: add_pod(cluster, NEW, gates=(marks.GATE,), unschedulable_since=None))
    later(0.5, lambda: leader.change(OLD, deletion_cost=3, cost_is_ours=True, cost_marked=True))
    await remove_all(leader.context, print)
    assert leader.writes == [("lift_gate", NEW), ("clear_cost", OLD)]


@pytest.mark.parametrize("landed", [True, False])
@pytest.mark.parametrize("answer", ["none", "500", "to the last leader"])
@on_virtual_time
async def test_an_eviction_in_doubt_is_judged_by_a_direct_read(lead, monkeypatch, answer, landed):
    leader = lead(cluster := with_move(zones(4, 0), Strategy.EVICT, Step.STARTING))

    async def evict(api, pod):
        if answer == "none":
            raise ApiError(0, "the connection was reset")
        error = ApiError(500, "etcdserver: request timed out")
        return pods.Eviction(Refusal.DENIED, str(error), error=error)

    async def live_pod(api, namespace, name, uid):
        return replace(cluster.pod(name), terminating=landed)

    monkeypatch.setattr(pods, "evict", evict)
    monkeypatch.setattr(executor, "live_pod", live_pod)
    leader.execute(resumed=answer == "to the last leader")
    await asyncio.sleep(3)
    assert ("MoveAbandoned" in leader.reasons) is not landed
    if landed:
        leader.change(OLD, terminating=True)
        add_pod(cluster, NEW, gates=(marks.GATE,), unschedulable_since=None)
        await asyncio.sleep(1)
        assert leader.writes == [("nominate", NEW), ("lift_gate", NEW)]
