"""Tests which moves a scale-in ends, and what becomes of their old pods."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from respread.model import marks
from respread.model.plan import PlannedMove
from respread.model.records import Step
from tests.control.leader import with_move
from tests.control.virtual_time import on_virtual_time
from tests.planning.builders import NOW, zones
from tests.planning.test_stateful_sets import stateful


def scale(cluster, replicas):
    cluster.changing_workload(replicas=replicas)
    return cluster.changing_workload("web-h1", "ReplicaSet", replicas=replicas)


def siblings_eviction_begins(cluster):
    ours, sibling = cluster.record().moves
    cluster.with_record(moves=(ours, replace(sibling, step=Step.RETIRING)))


@pytest.mark.parametrize(("replicas", "start", "ended"), [(4, 0, False), (4, 1, True)])
@on_virtual_time
async def test_a_stateful_sets_move_ends_only_with_its_own_ordinal(lead, replicas, start, ended):
    leader = lead(cluster := stateful(5, 0)).start_planning()
    await sleep(2)
    cluster.changing_workload(kind="StatefulSet", replicas=replicas, first_ordinal=start)
    await sleep(0.05)
    assert leader.writes == [("evict", "web-0")]
    assert leader.reasons == (["Moving", "MoveAbandoned"] if ended else ["Moving"])


@pytest.mark.parametrize(
    ("change", "write"),
    [
        (lambda leader: None, "evict"),
        (lambda leader: leader.change("web-002", ready_since=None), "restore"),
        (lambda leader: leader.change("web-002", terminating=True), "restore"),
        (lambda leader: leader.change("web-003", ready_since=None), "restore"),
        (lambda leader: leader.change("web-002-new", terminating=True), "restore"),
        (lambda leader: leader.change("web-002-new", ready_since=NOW), "evict"),
        (lambda leader: leader.change("web-001", protected_by=marks.PROTECT), "restore"),
        (lambda leader: siblings_eviction_begins(leader.cluster), "restore"),
        (lambda leader: leader.before.update(save=lambda: scale(leader.cluster, 6)), "restore"),
    ],
)
@on_virtual_time
async def test_an_old_pod_is_surplus_only_if_other_surges_keep_enough_ready(lead, change, write):
    leader = lead(cluster := with_move(zones(6, 0), replicas=6))
    leader.execute()
    cluster.starting(PlannedMove(pod="web-002", source="a1", target="b1"))
    await sleep(1)
    change(leader)
    scale(cluster, 5).remove(cluster.pod("web-001-new"))
    await sleep(2)
    assert leader.only("evict", "restore") == [(write, "web-001")]


@on_virtual_time
async def test_a_new_leader_does_not_call_the_eviction_of_a_surplus_pod_a_move(lead):
    cluster = with_move(zones(6, 0), step=Step.RETIRING, replicas=6)
    leader = lead(scale(cluster, 5).remove(cluster.pod("web-001-new")))
    await leader.execute(resumed=True)
    assert (leader.only("evict"), leader.reasons) == ([("evict", "web-001")], ["MoveAbandoned"])


@pytest.mark.parametrize("owns_a_proxy", [False, True])
@on_virtual_time
async def test_a_surplus_pod_goes_back_for_a_scale_out_that_is_on_its_way(lead, owns_a_proxy):
    cluster = with_move(zones(6, 0), step=Step.WARMING, replicas=6)
    if owns_a_proxy:
        cluster.with_workload("proxy", {"b1": 1}, owner=cluster.workload().ref)
    scale(cluster, 5).remove(cluster.pod("web-001-new")).changing_workload(replicas=6)
    leader = lead(cluster)
    leader.execute(resumed=True)
    await sleep(2)
    scale(cluster, 6)
    await sleep(2)
    assert leader.only("evict", "restore") == [("restore", "web-001")]
