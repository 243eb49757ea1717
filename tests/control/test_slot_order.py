"""Tests which waiting group gets a free slot."""

from asyncio import sleep

import pytest

from respread.control.moves.queue import PATIENCE, MoveQueue
from respread.model.marks import ZONE
from tests.control.virtual_time import clock, on_virtual_time
from tests.planning.builders import NAMESPACE, shape, zones


def with_others(cluster, **others):
    for name, (layout, priority) in others.items():
        cluster.with_workload(name, layout, shape=shape(priority=priority))
        cluster.with_policy(name, keys=(ZONE,))
    return cluster.with_settings(max_in_flight=1)


def released(leader):
    return [pod.partition("-")[0] for _, pod in leader.only("release")]


@on_virtual_time
async def test_slots_go_by_exposure_then_priority_then_skew(lead):
    cluster = with_others(
        zones(2, 0),
        api=({"a1": 5, "b1": 3}, 0),
        cache=({"a1": 5, "b1": 1}, 0),
        db=({"a1": 5, "b1": 3}, 10),
    )
    leader = lead(cluster).start_planning()
    for _ in range(4):
        await sleep(1)
        cluster.remove(cluster.policy(released(leader)[-1]))
    assert released(leader) == ["web", "db", "cache", "api"]


@on_virtual_time
async def test_a_more_exposed_group_that_turns_up_during_the_checks_gets_the_slot(lead):
    cluster = with_others(zones(3, 1))
    leader = lead(cluster)

    def turn_up():
        with_others(cluster, yaml=({"a1": 2}, 0))
        while leader.context.fleet.due(now := leader.context.clock()):
            leader.context.fleet.step(now)

    leader.before["live_check"] = turn_up
    leader.start_planning()
    await sleep(1)
    assert released(leader) == ["yaml"]


@on_virtual_time
async def test_a_group_whose_checks_keep_failing_lets_others_go_first(lead, monkeypatch):
    async def confirm(self, namespace, order):
        await sleep(0.5)
        return order.workload.name != "web"

    monkeypatch.setattr(MoveQueue, "_confirm", confirm)
    leader = lead(with_others(zones(2, 0), api=({"a1": 3, "b1": 1}, 0))).start_planning()
    await sleep(PATIENCE - 1)
    assert released(leader) == []
    await sleep(5)
    assert released(leader) == ["api"]


@on_virtual_time
async def test_groups_that_get_slots_at_once_are_checked_in_turn(lead):
    cluster = with_others(zones(2, 0), api=({"a1": 5, "b1": 1}, 0), db=({"a1": 5, "b1": 3}, 0))
    leader = lead(cluster.with_settings(max_in_flight=3)).start_planning()
    await sleep(1)
    assert released(leader) == ["web", "api", "db"]
    assert leader.times["release"] == pytest.approx([0.1, 0.2, 0.3], abs=0.01)


def reasons(leader, *names):
    return [leader.context.fleet.plan(NAMESPACE, name).reason for name in names]


@on_virtual_time
async def test_a_group_that_waits_for_a_slot_says_so(lead):
    leader = lead(with_others(zones(2, 0), api=({"a1": 3, "b1": 1}, 0))).start_planning()
    await sleep(1)
    assert reasons(leader, "web", "api") == ["Rebalancing", "RateLimited"]


@on_virtual_time
async def test_a_slot_that_goes_to_another_group_does_not_show_as_free(lead):
    cluster = with_others(zones(2, 0), api=({"a1": 5, "b1": 1}, 0), db=({"a1": 5, "b1": 3}, 0))
    leader, seen = lead(cluster).start_planning(), []
    await sleep(1)
    leader.before["live_check"] = lambda: seen.extend(reasons(leader, "db"))
    cluster.remove(cluster.policy("web"))
    await sleep(1)
    assert (released(leader), seen) == (["web", "api"], ["RateLimited"])


@on_virtual_time
async def test_a_group_whose_checks_keep_failing_says_why_and_moves_once_they_pass(lead):
    leader = lead(zones(2, 0))
    leader.cache_is_current = False
    leader.start_planning()
    await sleep(PATIENCE + 0.5)
    seen = []
    for _ in range(30):
        await sleep(1)
        seen += reasons(leader, "web")
    assert seen.count("BackingOff") >= 28
    backoff = leader.stored["Deployment/web"].backoff
    assert backoff.count == 0
    assert "cache" in backoff.cause
    leader.cache_is_current = True
    await sleep(backoff.until - clock() + 1)
    assert released(leader) == ["web"]
