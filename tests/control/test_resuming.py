"""A new leader takes up a move before it has planned anything."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from respread.control.context import Context
from respread.control.journal import Journal
from respread.control.metrics import Metrics
from respread.control.moves.mover import Mover
from respread.control.picture import Picture
from respread.model.marks import HOSTNAME
from respread.model.plan import PlannedMove
from respread.model.policy import Strategy
from respread.model.records import Step
from respread.planning.fleet import Fleet
from tests.planning.builders import LONG_AGO, NAMESPACE, zones


class Unstored(Journal):
    async def flush(self, key):
        pass


async def resume(cluster):
    """Returns the Events. An eviction whose replacement is bound has no request left to make."""
    picture, events = Picture(None), []
    picture.snapshot = cluster.snapshot
    fleet = Fleet(cluster.snapshot, cluster.settings)
    picture.listeners.append(fleet.note)
    journal = Unstored(None, picture)
    context = Context(None, picture, journal, fleet, cluster.settings, Metrics(), events.append)
    (move,) = cluster.record().moves
    mover = Mover(context, (NAMESPACE, "Deployment/web"), move, resumed=True)
    running = asyncio.create_task(mover.run())
    await asyncio.sleep(0)
    while fleet.due(time.time()):
        fleet.step(time.time())
    await asyncio.wait_for(running, 10)
    return [event.reason for event in events]


@pytest.mark.parametrize("spec", [{}, {"colocate": {"topologyKey": HOSTNAME}}], ids=str)
@pytest.mark.parametrize(("node", "ending"), [("b2", "Moved"), ("a2", "MoveAbandoned")])
def test_a_landing_is_judged_on_its_merits(spec, node, ending):
    cluster = zones((2, 0), (0, 0)).changing_policy(**spec).with_settings(min_node_age=0)
    cluster.starting(
        PlannedMove(pod="web-001", source="a1", target="b1"),
        Strategy.EVICT,
        Step.PLACING,
        policy_uid=cluster.policy().uid,
        policy_generation=cluster.policy().generation,
        deadline=time.time() + 600,
    )
    cluster.put(replace(cluster.pod("web-001-new"), node=node, ready_since=LONG_AGO))
    assert asyncio.run(resume(cluster)) == [ending]
    assert bool(cluster.record().backoff) == (ending != "Moved")
