"""Moves to one node wait for each other only while one could spoil another's nomination."""

import asyncio

import pytest
from msgspec.structs import replace

from respread.control.state.target_locks import PATIENCE, Use
from tests.control.leader import with_move
from tests.control.virtual_time import elapsed, on_virtual_time
from tests.planning.builders import zones

REPLACING, SCHEDULING = Use.REPLACING_PLACEHOLDER, Use.SCHEDULING


@pytest.mark.parametrize(
    ("first", "seconds", "second", "node", "begins"),
    [
        (REPLACING, 1, SCHEDULING, "b1", 1),
        (SCHEDULING, 1, REPLACING, "b1", 1),
        (REPLACING, 1, REPLACING, "b1", 0),
        (SCHEDULING, 1, SCHEDULING, "b1", 0),
        (REPLACING, 1, SCHEDULING, "a1", 0),
        (REPLACING, 600, SCHEDULING, "b1", PATIENCE),
    ],
)
@on_virtual_time
async def test_when_the_second_move_goes_on(lead, first, seconds, second, node, begins):
    cluster = with_move(zones(4, 0))
    locks, (some_move,) = lead(cluster).context.target_locks, cluster.record().moves

    async def hold(node, use, seconds):
        move = replace(some_move, id=str(seconds), target=node)
        await locks.acquire(move, use)
        began = elapsed()
        await asyncio.sleep(seconds)
        locks.release(move)
        return began

    times = await asyncio.gather(hold("b1", first, seconds), hold(node, second, 0))
    assert times == pytest.approx([0, begins], abs=0.01)
