"""Tests which pod an undo leaves for the ReplicaSet to drop, whatever changes meanwhile."""

from asyncio import sleep

import pytest

from respread.control.moves.undo import LOWEST_COST
from respread.model.plan import PlannedMove
from respread.model.records import Step
from tests.control.leader import with_move
from tests.control.test_observed import add_pod
from tests.control.virtual_time import clock, on_virtual_time
from tests.planning.builders import NOW, zones

OLD, NEW = "web-001", "web-001-new"


@pytest.mark.parametrize(("ready_since", "evicted"), [(None, NEW), (NOW, OLD)])
@on_virtual_time
async def test_an_undo_evicts_no_replacement_that_turned_ready_as_its_cost_was_set(
    lead, ready_since, evicted
):
    leader = lead(with_move(zones(4, 0).with_budget(), step=Step.UNDOING))
    leader.before["set_cost"] = lambda: leader.change(NEW, ready_since=ready_since)
    await leader.execute(resumed=True)
    assert leader.only("evict") == [("evict", evicted)]


def undoing_beside_a_starting_pod(lead):
    """The ReplicaSet has two pods that are not Ready: the replacement, and web-002."""
    leader = lead(with_move(zones(4, 0), step=Step.UNDOING))
    leader.change("web-002", ready_since=None)
    return leader


@pytest.mark.parametrize("before", ["read_revision", "set_cost"])
@on_virtual_time
async def test_no_undo_goes_on_once_the_replacement_is_ready_though_another_pod_is_not(
    lead, before
):
    leader = undoing_beside_a_starting_pod(lead)
    leader.before[before] = lambda: leader.change(NEW, ready_since=clock())
    leader.execute(resumed=True)
    await sleep(10)
    assert leader.only("evict", "restore") == [("evict", OLD)]
    assert leader.cluster.pod(NEW).deletion_cost is None


@pytest.mark.parametrize(("recorded", "users"), [(None, 7), (3, 7), (3, None)])
@on_virtual_time
async def test_a_replacement_that_outlives_an_undo_keeps_its_users_latest_cost(
    lead, recorded, users
):
    leader = lead(with_move(zones(4, 0), step=Step.UNDOING, replacement_cost=recorded))
    leader.change(NEW, deletion_cost=users)
    leader.before["set_cost"] = lambda: leader.change(NEW, ready_since=clock())
    await leader.execute(resumed=True)
    assert leader.only("evict", "restore") == [("evict", OLD)]
    assert leader.cluster.pod(NEW).deletion_cost == users


@pytest.mark.parametrize("ready_since", [NOW, None])
@on_virtual_time
async def test_an_undo_leaves_the_lowest_cost_only_on_a_pod_that_is_not_ready(lead, ready_since):
    leader = undoing_beside_a_starting_pod(lead)
    cluster = leader.cluster.remove(leader.cluster.pod(NEW))
    add_pod(cluster, "next", node="a1", ready_since=ready_since)
    leader.before["set_cost"] = lambda: leader.change("next", ready_since=NOW)
    leader.execute(resumed=True)
    await sleep(1)
    assert leader.only("evict", "restore") == [("restore", OLD)]
    assert {p.name: p.deletion_cost for p in cluster.pods() if p.deletion_cost} == {
        "web-002": -(2**31)
    }


@pytest.mark.parametrize("recorded", [7, None])
@on_virtual_time
async def test_a_second_new_pod_that_outlives_an_undo_keeps_its_users_cost(lead, recorded):
    cluster = with_move(zones(4, 0), step=Step.UNDOING, replacement_cost=recorded)
    add_pod(cluster.remove(cluster.pod(NEW)), "next", node="a1", ready_since=None, deletion_cost=7)
    leader = lead(cluster)
    leader.before["set_cost"] = lambda: leader.change("next", ready_since=NOW)
    leader.execute(resumed=True)
    await sleep(10)
    assert cluster.pod("next").deletion_cost == 7


@on_virtual_time
async def test_an_undo_overwrites_no_users_cost_on_a_pod_from_before_the_move(lead):
    leader = undoing_beside_a_starting_pod(lead)
    leader.change("web-002", deletion_cost=7)
    add_pod(leader.cluster.remove(leader.cluster.pod(NEW)), "next", node="a1", ready_since=NOW)
    leader.execute(resumed=True)
    await sleep(1)
    assert leader.writes == [("restore", OLD)]


@pytest.mark.parametrize(
    ("asked", "followed", "write"), [(3, 3, "evict"), (6, 6, "restore"), (6, 3, "evict")]
)
@on_virtual_time
async def test_a_pod_that_a_scale_in_made_surplus_is_kept_if_that_is_being_reversed(
    lead, asked, followed, write
):
    cluster = with_move(zones(4, 0), step=Step.UNDOING)
    replica_set = cluster.record().moves[0].owner.name
    cluster.remove(cluster.pod(NEW)).changing_workload(replicas=asked)
    leader = lead(cluster.changing_workload(replica_set, "ReplicaSet", replicas=3))
    leader.execute(resumed=True)
    await sleep(2)
    cluster.changing_workload(replica_set, "ReplicaSet", replicas=followed)
    await sleep(10)
    assert leader.only("evict", "restore") == [(write, OLD)]


def succeed(cluster, name=NEW, by="next", **fields):
    """Have the ReplicaSet make a pod in the place of one that was deleted."""
    add_pod(cluster.remove(cluster.pod(name)), by, node="a1", **fields)


@on_virtual_time
async def test_a_successor_that_the_last_read_shows_gets_the_lowest_cost_first(lead):
    leader = lead(cluster := with_move(zones(4, 0), step=Step.UNDOING))
    leader.before["set_cost"] = lambda: leader.before.update(read_revision=lambda: succeed(cluster))
    leader.execute(resumed=True)
    await sleep(1)
    assert leader.writes == [("set_cost", NEW), ("set_cost", "next"), ("restore", OLD)]


@pytest.mark.parametrize("dropped_at_once", [True, False])
@on_virtual_time
async def test_a_later_successor_gets_the_lowest_cost_if_the_replica_set_is_slow(
    lead, dropped_at_once
):
    leader = lead(cluster := with_move(zones(4, 0), step=Step.UNDOING))
    leader.before["restore"] = lambda: succeed(cluster)
    leader.execute(resumed=True)
    await sleep(0.05)
    if dropped_at_once:
        cluster.remove(cluster.pod("next"))
    await sleep(20)
    later = [] if dropped_at_once else [("set_cost", "next")]
    assert leader.writes == [("set_cost", NEW), ("restore", OLD), *later]


@on_virtual_time
async def test_the_successor_of_an_evicted_replacement_gets_the_lowest_cost_too(lead):
    leader = lead(cluster := with_move(zones(4, 0).with_budget(), step=Step.UNDOING))
    leader.before["restore"] = lambda: succeed(cluster)
    leader.execute(resumed=True)
    await sleep(1)
    assert leader.only("evict", "restore") == [("evict", NEW), ("restore", OLD)]
    assert cluster.pod("next").deletion_cost == LOWEST_COST


@on_virtual_time
async def test_no_pod_goes_back_beside_the_ready_successor_of_a_terminating_replacement(lead):
    leader = lead(cluster := with_move(zones(4, 0).with_budget(), step=Step.UNDOING))

    def replace_it():
        leader.change(NEW, terminating=True)
        add_pod(cluster, "next", node="a1", ready_since=clock())

    leader.before["set_cost"] = replace_it
    leader.execute(resumed=True)
    await sleep(20)
    assert leader.only("evict", "restore") == [("evict", OLD)]


@on_virtual_time
async def test_a_slow_replica_set_gets_no_second_pod_with_the_lowest_cost(lead):
    leader = undoing_beside_a_starting_pod(lead)
    leader.before["restore"] = lambda: leader.change(NEW, ready_since=clock())
    leader.execute(resumed=True)
    await sleep(20)
    assert leader.writes == [("set_cost", NEW), ("restore", OLD)]


@pytest.mark.parametrize("budget", [False, True])
@on_virtual_time
async def test_no_pod_goes_back_on_a_read_from_before_a_stall(lead, budget):
    cluster = zones(4, 0).with_budget() if budget else zones(4, 0)
    leader = lead(with_move(cluster, step=Step.UNDOING))

    async def stall():
        await sleep(3)
        succeed(cluster, ready_since=clock())

    leader.stalls["restore"] = stall
    leader.execute(resumed=True)
    await sleep(20)
    assert (leader.only("restore"), leader.only("evict")[-1]) == ([], ("evict", OLD))


@on_virtual_time
async def test_the_old_pod_goes_back_though_every_read_is_slow(lead):
    leader = lead(with_move(zones(4, 0), step=Step.UNDOING))

    async def stall():
        await sleep(3)
        leader.stalls["restore"] = stall

    leader.stalls["restore"] = stall
    leader.execute(resumed=True)
    await sleep(20)
    assert leader.times["restore"] == pytest.approx([9], abs=0.1)


@on_virtual_time
async def test_the_old_pod_goes_back_though_every_new_pod_is_deleted(lead):
    leader = lead(cluster := with_move(zones(4, 0), step=Step.UNDOING))

    def delete_after_its_cost(name):
        def delete():
            succeed(cluster, name, by=f"{name}x")
            delete_after_its_cost(f"{name}x")

        leader.before["set_cost"] = lambda: leader.before.update(read_revision=delete)

    delete_after_its_cost(NEW)
    leader.execute(resumed=True)
    await sleep(0.1)
    assert [verb for verb, _ in leader.writes] == ["set_cost"] * 3 + ["restore"]


@on_virtual_time
async def test_a_successor_that_is_made_only_after_the_give_back_gets_the_lowest_cost(lead):
    leader = lead(cluster := with_move(zones(4, 0).with_budget(), step=Step.UNDOING))
    leader.execute(resumed=True)
    await sleep(0.05)
    add_pod(cluster, "next", node="a1")
    await sleep(1)
    assert leader.writes[-2:] == [("restore", OLD), ("set_cost", "next")]


@on_virtual_time
async def test_a_cost_that_a_user_sets_on_the_replacement_meanwhile_stays(lead):
    leader = undoing_beside_a_starting_pod(lead)
    leader.before["restore"] = lambda: leader.change(NEW, deletion_cost=7, cost_is_ours=False)
    leader.execute(resumed=True)
    await sleep(20)
    assert leader.cluster.pod(NEW).deletion_cost == 7


@pytest.mark.parametrize("beside", ["another move", "a watch that trails"])
@on_virtual_time
async def test_a_successor_that_is_kept_gets_its_users_cost_back(lead, beside):
    cluster = with_move(zones(6, 0), step=Step.UNDOING, replacement_cost=7)
    leader = lead(cluster)
    leader.change(NEW, deletion_cost=7)
    leader.change("web-002", ready_since=None, node=None)
    leader.before["restore"] = lambda: succeed(cluster, deletion_cost=7)
    move = leader.execute(resumed=True)
    await sleep(1)
    if beside == "another move":
        cluster.starting(PlannedMove(pod="web-005", source="a1", target="b1"))
    else:
        leader.change("next", deletion_cost=7, cost_is_ours=False, cost_marked=False)
    cluster.remove(cluster.pod("web-002"))
    await move
    assert leader.writes[-2:] == [("set_cost", "next"), ("clear_cost", "next")]
    assert cluster.pod("next").deletion_cost == 7


@on_virtual_time
async def test_a_pod_that_turned_ready_in_a_stall_loses_the_lowest_cost(lead):
    leader = lead(cluster := with_move(zones(4, 0), step=Step.UNDOING))
    succeed(cluster)

    async def stall():
        await sleep(3)
        leader.change("next", ready_since=clock())
        leader.change("web-002", ready_since=None)

    leader.stalls["restore"] = stall
    leader.execute(resumed=True)
    await sleep(4)
    assert [pod.name for pod in cluster.pods() if pod.deletion_cost] == ["web-002"]


@on_virtual_time
async def test_a_stall_is_noticed_though_successors_have_made_the_undo_start_over(lead):
    leader = lead(cluster := with_move(zones(4, 0), step=Step.UNDOING))

    def at_the_last_read(change):
        leader.before["set_cost"] = lambda: leader.before.update(read_revision=change)

    def twice():
        succeed(cluster)
        at_the_last_read(lambda: succeed(cluster, "next", by="third"))

    async def stall():
        await sleep(30)
        leader.change("third", ready_since=clock())

    at_the_last_read(twice)
    leader.stalls["restore"] = stall
    leader.execute(resumed=True)
    await sleep(40)
    assert leader.only("evict", "restore") == [("evict", OLD)]
