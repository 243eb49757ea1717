"""Tests which marks and records the garbage collector removes, and which it leaves to a move."""

import asyncio
import contextlib

import pytest

from respread.control.reconcilers.gc import GarbageCollector
from respread.control.workqueue import RetryLaterError
from respread.model import marks
from respread.model.objects import Owner
from respread.model.records import Record, Step
from tests.control.leader import WEB, with_move
from tests.control.test_observed import add_pod
from tests.control.virtual_time import on_virtual_time
from tests.planning.builders import NOW, zones

OLD, NEW = "web-001", "web-001-new"


async def collect(leader):
    """Reconcile every marked object, and return the writes."""
    gc = GarbageCollector(leader.context)
    for key in sorted(gc.marked()):
        await gc.reconcile(key)
    return leader.writes


def released_with_no_record():
    return with_move(zones(4, 0)).with_record(moves=())


@on_virtual_time
async def test_only_the_replacement_keeps_its_gate(lead):
    cluster = with_move(zones(4, 0), step=Step.STARTING)
    add_pod(cluster, "first", gates=(marks.GATE,))
    add_pod(cluster, "second", at=NOW + 1, gates=(marks.GATE,))
    add_pod(cluster, "gated-by-another", gates=("example.com/queue",))
    assert await collect(lead(cluster)) == [("lift_gate", "second")]


@on_virtual_time
async def test_only_a_taint_of_no_move_is_removed(lead):
    cluster = with_move(zones(4, 0), closed=("a1",))
    cluster.changing_node("a1", closed_by=cluster.record().moves[0].id)
    cluster.changing_node("b1", closed_by="ended")
    assert await collect(lead(cluster)) == [("reopen", "b1")]


@pytest.mark.parametrize(("ready_since", "write"), [(None, "restore"), (NOW, "evict")])
@on_virtual_time
async def test_a_stray_released_pod_goes_back_unless_a_ready_pod_would_go(lead, ready_since, write):
    leader = lead(released_with_no_record())
    leader.change(NEW, ready_since=ready_since)
    assert await collect(leader) == [(write, OLD)]


@on_virtual_time
async def test_no_stray_pod_goes_back_on_a_read_from_before_a_stall(lead):
    leader = lead(released_with_no_record())

    async def stall():
        await asyncio.sleep(3)
        leader.change(NEW, ready_since=NOW)

    leader.stalls["restore"] = stall
    assert await collect(leader) == [("evict", OLD)]


@on_virtual_time
async def test_a_protected_stray_pod_is_not_evicted(lead):
    leader = lead(released_with_no_record())
    leader.change(NEW, ready_since=NOW)
    leader.change(OLD, protected_by=marks.PROTECT)
    with pytest.raises(RetryLaterError, match=marks.PROTECT):
        await collect(leader)
    assert leader.writes == []


@pytest.mark.parametrize(("until", "writes"), [(NOW - 60, [("evict", OLD)]), (NOW + 3600, [])])
@on_virtual_time
async def test_a_timed_mark_keeps_a_stray_pod_only_until_it_ends(lead, until, writes):
    leader = lead(released_with_no_record())
    leader.change(NEW, ready_since=NOW)
    leader.change(OLD, protected_by="karpenter.sh/do-not-disrupt", protected_until=until)
    with contextlib.suppress(RetryLaterError):
        await collect(leader)
    assert leader.writes == writes


@pytest.mark.parametrize("change", ["given back", "moved again", "protected", "ReplicaSet deleted"])
@on_virtual_time
async def test_a_stray_pod_is_not_evicted_on_what_the_cache_showed(lead, change):
    cluster = with_move(zones(4, 0))
    moves, owner = cluster.record().moves, cluster.pod(NEW).owner
    leader = lead(cluster.with_record(moves=()))
    leader.change(NEW, ready_since=NOW)
    leader.before["read_revision"] = {
        "given back": lambda: leader.change(OLD, owner=owner, labels=cluster.pod(NEW).labels),
        "moved again": lambda: cluster.with_record(moves=moves),
        "protected": lambda: leader.change(OLD, protected_by=marks.PROTECT),
        "ReplicaSet deleted": lambda: cluster.remove(cluster.workload(owner.name, "ReplicaSet")),
    }[change]
    with contextlib.suppress(RetryLaterError):
        await collect(leader)
    assert (leader.writes, leader.before) == ([], {})


@on_virtual_time
async def test_a_released_pod_stays_while_an_unreadable_record_may_account_for_it(lead):
    leader = lead(released_with_no_record())
    leader.context.record_cache.unreadable.add(WEB)
    assert await collect(leader) == []


@on_virtual_time
async def test_a_record_is_spent_an_hour_after_its_last_move_and_removed_only_at_start_up(lead):
    cluster = zones(2, 2).with_record(starts=(NOW,))
    gc = GarbageCollector(lead(cluster).context)
    await asyncio.sleep(3599)
    assert gc.useless_records() == []
    await asyncio.sleep(2)
    assert (gc.useless_records(), gc.useless_records(WEB.namespace)) == ([cluster.record()], [])


@on_virtual_time
async def test_a_deleted_workloads_record_is_useless_once_its_moves_have_ended(lead):
    cluster = with_move(zones(4, 0))
    gc = GarbageCollector(lead(cluster.remove(cluster.workload())).context)
    assert gc.useless_records(WEB.namespace) == []
    cluster.with_record(moves=())
    assert gc.useless_records(WEB.namespace) == [cluster.record()]


@pytest.mark.parametrize("owns", ["pods", "a ReplicaSet"])
@pytest.mark.parametrize(("api_version", "kept"), [("apps.kruise.io/v1", True), ("apps/v1", False)])
@on_virtual_time
async def test_a_custom_owner_with_a_built_in_kinds_name_keeps_its_record(
    lead, owns, api_version, kept
):
    cluster, owner = zones(4, 0), Owner("StatefulSet", "web", "1", api_version)
    if owns == "pods":
        cluster.changing_pods(owner=owner)
    else:
        cluster.changing_workload(cluster.pod(OLD).owner.name, "ReplicaSet", owner=owner)
    cluster.put(record := Record(namespace=WEB.namespace, group=str(owner), starts=(NOW,)))
    gc = GarbageCollector(lead(cluster).context)
    assert gc.useless_records(WEB.namespace) == ([] if kept else [record])
