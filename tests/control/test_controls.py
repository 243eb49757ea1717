"""Tests how a pause and a holding policy stop a move, and how ended moves reach the history."""

from asyncio import sleep
from itertools import pairwise

import pytest
from msgspec.structs import replace

from respread.control.reconcilers.archive import BATCH, PERIOD, REWRITE_TIME, HistoryArchiver
from respread.control.reconcilers.common import known_plan
from respread.control.state.pause_cache import PauseCache
from respread.control.webhook.mutator import PodMutator
from respread.kube.client import ApiError
from respread.kube.resources import pause as stored_pause
from respread.model.pause import Pause
from respread.model.policy import Strategy
from respread.model.records import Step
from tests.cli.test_controls import MOVE
from tests.control.leader import with_move
from tests.control.virtual_time import clock, on_virtual_time
from tests.planning.builders import NAMESPACE, NOW, zones

OLD, NEW = "web-001", "web-001-new"


@pytest.mark.parametrize("strategy", [Strategy.SURGE, Strategy.EVICT])
@on_virtual_time
async def test_a_move_reads_the_pause_after_it_stores_its_record_and_before_it_acts(lead, strategy):
    leader = lead(with_move(zones(4, 0), strategy, Step.STARTING))

    async def refresh():
        assert leader.log == [("save", (Step.STARTING,))]
        leader.cluster.put(Pause())

    leader.context.refresh_pause = refresh
    await leader.execute()
    assert leader.writes == []
    (ended,) = leader.cluster.record().ended
    assert (ended.cause, ended.undone) == ("the operator is paused", False)


@on_virtual_time
async def test_no_move_starts_while_the_pause_cannot_be_read(lead):
    leader = lead(zones(4, 0))

    async def refresh():
        raise ApiError(503, "etcd is down")

    leader.context.refresh_pause = refresh
    leader.start_planning()
    await sleep(10)
    assert leader.context.fleet.group_plan(NAMESPACE, "Deployment/web").may_move
    assert leader.log == []
    await sleep(20)
    assert "etcd is down" in leader.stored["Deployment/web"].backoff.cause
    assert leader.writes == []


@pytest.mark.parametrize(
    "brake",
    [
        lambda c: c.put(Pause()),
        lambda c: c.with_policy("all", selector={}, mode="Hold", priority=1),
    ],
    ids=["pause", "hold"],
)
@pytest.mark.parametrize(("ready_since", "write"), [(NOW, "evict"), (None, "restore")])
@on_virtual_time
async def test_a_brake_undoes_a_surge_only_if_it_is_not_ready(lead, brake, ready_since, write):
    leader = lead(with_move(zones(4, 0), min_ready=5))
    leader.change(NEW, ready_since=ready_since)
    leader.execute()
    await sleep(1)
    brake(leader.cluster)
    await sleep(10)
    assert leader.only("evict", "restore") == [(write, OLD)]


@pytest.mark.parametrize(
    "brake", [lambda c: c.put(Pause()), lambda c: c.with_settings(paused=True)], ids=["set", "flag"]
)
@pytest.mark.parametrize(("step", "changed"), [(Step.STARTING, True), (Step.WARMING, False)])
@on_virtual_time
async def test_a_paused_webhook_changes_only_a_pod_that_a_move_waits_for(brake, step, changed):
    cluster = zones(4, 0).changing_policy(prevent={"injectConstraints": "DoNotSchedule"})
    brake(with_move(cluster, Strategy.EVICT, step, deadline=float("inf")))
    old = cluster.pod("web-002")
    owner = {"apiVersion": "apps/v1", "kind": old.owner.kind, "name": old.owner.name}
    owner |= {"uid": old.owner.uid, "controller": True}
    metadata = {"namespace": NAMESPACE, "labels": dict(old.labels), "ownerReferences": [owner]}
    mutator = PodMutator(cluster.snapshot, None, cluster.settings, lambda: True, clock)
    added = await mutator.additions({"metadata": metadata, "spec": {}})
    assert set(added) == ({"schedulingGates", "topologySpreadConstraints"} if changed else set())


@on_virtual_time
async def test_a_holding_policy_that_is_outranked_stops_no_move(lead):
    leader = lead(with_move(zones(4, 0)).with_policy("all", selector={}, mode="Hold"))
    leader.execute()
    await sleep(10)
    leader.change(NEW, ready_since=clock())
    await sleep(10)
    assert leader.reasons == ["Moved"]


@on_virtual_time
async def test_no_plan_made_in_a_pause_is_acted_on_after_it(lead):
    """Such a plan wants no placeholder and no cost, so acting on it would remove them all."""
    leader = lead(zones(2, 2).put(Pause())).start_planning()
    await sleep(1)
    assert known_plan(leader.context, NAMESPACE, "web") is None
    leader.cluster.remove(Pause())
    assert known_plan(leader.context, NAMESPACE, "web") is None
    await sleep(1)
    assert known_plan(leader.context, NAMESPACE, "web").groups[0].may_write


@on_virtual_time
async def test_only_a_lasting_refusal_to_show_the_pause_counts_as_one(lead, monkeypatch):
    leader, refusals = lead(zones(2, 2)), []

    async def read(api, namespace):
        if refusals:
            raise refusals[0]

    monkeypatch.setattr(stored_pause, "read", read)
    cache = PauseCache(None, leader.context.state, "respread-system", clock)
    leader.tasks.spawn(cache.run())
    await sleep(1)
    refusals.append(ApiError(403, "forbidden"))
    cache.end_list()
    await sleep(30)
    assert not leader.context.paused
    await sleep(40)
    assert "cannot be read: forbidden" in leader.cluster.snapshot.pause.reason
    refusals.clear()
    await sleep(2)
    assert not leader.context.paused


class Archive:
    """Stands in for the history's store, and notes what was stored when it was called."""

    def __init__(self, leader, moves):
        self.leader, self.added, self.error = leader, [], None
        self.archiver = HistoryArchiver(leader.context, leader.tasks, self, leader.queue.store)
        leader.context.state.listeners.append(self.archiver.note)
        leader.cluster.listeners.append(self.archiver.note)
        self.archiver.catch_up()
        self.end(*range(moves))

    def end(self, *ids):
        cluster = self.leader.cluster
        ended = (replace(MOVE, id=str(each)) for each in ids)
        cluster.with_record(ended=(*cluster.record().ended, *ended))

    async def add(self, moves, now):
        assert set(moves) <= set(self.leader.stored["Deployment/web"].ended)
        await sleep(1)
        if self.error:
            raise self.error
        self.added += moves


@on_virtual_time
async def test_a_few_ended_moves_cost_no_write_until_the_hour_is_up(lead):
    archive = Archive(leader := lead(zones(2, 2)), BATCH - 1)
    await sleep(PERIOD - 5)
    assert (archive.added, leader.log) == ([], [])
    await sleep(10)
    assert (len(archive.added), leader.stored["Deployment/web"].ended) == (BATCH - 1, ())


@on_virtual_time
async def test_moves_leave_their_record_only_once_the_history_has_them(lead):
    archive = Archive(leader := lead(zones(2, 2)), BATCH)
    archive.error = ApiError(503, "etcd is down")
    await sleep(20)
    assert len(leader.stored["Deployment/web"].ended) == BATCH
    archive.error = None
    await sleep(20)
    assert (len(archive.added), leader.stored["Deployment/web"].ended) == (BATCH, ())


@on_virtual_time
async def test_a_move_that_ends_while_the_history_is_written_is_kept(lead):
    archive = Archive(leader := lead(zones(2, 2)), BATCH)
    await sleep(0.5)
    archive.end("late")
    await sleep(20)
    everywhere = [*archive.added, *leader.stored["Deployment/web"].ended]
    assert len(everywhere) == len(set(everywhere)) == BATCH + 1


@on_virtual_time
async def test_the_records_of_a_batch_are_not_stored_all_at_once(lead):
    archive = Archive(leader := lead(zones(2, 2)), 1)
    archive.add = lambda moves, now: sleep(1)
    for number in range(BATCH - 1):
        leader.cluster.with_record(f"Deployment/{number}", ended=(replace(MOVE, id=f"m{number}"),))
    await sleep(20)
    rewritten = leader.times["save"][BATCH:]
    assert [record.ended for record in leader.stored.values()] == [()] * BATCH
    assert [b - a for a, b in pairwise(rewritten)] == pytest.approx(
        [REWRITE_TIME / BATCH] * (BATCH - 1), abs=0.001
    )


@on_virtual_time
async def test_moves_that_leave_a_record_for_the_history_cause_no_plan(lead):
    leader = lead(zones(2, 2).with_record(ended=(MOVE,)))
    fleet = leader.context.fleet
    while fleet.due(NOW):
        fleet.step(NOW)
    leader.cluster.with_record(ended=())
    assert not fleet.due(NOW)
    leader.cluster.with_record(ended=(MOVE,), starts=(NOW,))
    assert fleet.due(NOW)
