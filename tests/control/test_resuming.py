"""Tests that a deposed leader lets go of a move, and a new one resumes it before it plans."""

import asyncio

import pytest

from respread.kube.client import ApiError
from respread.kube.resources import pods
from respread.model.marks import GATE, HOSTNAME
from respread.model.policy import Strategy
from respread.model.records import Step
from tests.control.leader import with_move
from tests.control.virtual_time import on_virtual_time
from tests.planning.builders import LONG_AGO, zones


@pytest.mark.parametrize("spec", [{}, {"colocate": {"topologyKey": HOSTNAME}}], ids=str)
@pytest.mark.parametrize(("node", "result"), [("b2", "Moved"), ("a2", "MoveAbandoned")])
@on_virtual_time
async def test_a_replacement_off_its_target_is_accepted_if_it_is_as_good(lead, spec, node, result):
    cluster = zones((2, 0), (0, 0)).changing_policy(**spec).with_settings(min_node_age=0)
    leader = lead(with_move(cluster, Strategy.EVICT, Step.PLACING))
    leader.change("web-001-new", node=node, ready_since=LONG_AGO)
    running = leader.execute(resumed=True)
    await asyncio.sleep(0)
    leader.plan_all()
    await asyncio.wait_for(running, 10)
    assert leader.reasons == [result]
    assert bool(cluster.record().backoff) == (result != "Moved")


@on_virtual_time
async def test_a_lost_lease_ends_a_move_whose_last_write_is_then_fenced(lead, monkeypatch):
    cluster = with_move(zones(4, 0), Strategy.EVICT, Step.PLACING)
    leader = lead(cluster.remove(cluster.policy()))
    leader.change("web-001-new", gates=(GATE,))
    monkeypatch.setattr(pods, "nominate", lambda *_: asyncio.sleep(4))
    leader.queue.resume(cluster.record())
    await asyncio.sleep(1)
    leader.refusals["lift_gate"] = ApiError(0, "this replica does not hold the Lease")
    await asyncio.wait_for(leader.tasks.cancel(), 600)
    assert len(leader.times["lift_gate"]) == 1
