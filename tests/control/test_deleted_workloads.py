"""The leader keeps nothing for a workload that has been deleted."""

import asyncio
from types import SimpleNamespace

from respread.control.moves.preflight import Preflight
from respread.control.moves.replacement_dry_runs import DryRunResult
from respread.model.keys import GroupKey
from tests.control.leader import WEB
from tests.control.virtual_time import clock, on_virtual_time
from tests.planning.builders import NAMESPACE, zones
from tests.planning.test_hpas import STEADY, mid_surge, recorded, scale_to_seven


def keeps(holder, key):
    """Whether any of its maps has the key."""
    return any(key in each for each in vars(holder).values() if hasattr(each, "keys"))


@on_virtual_time
async def test_a_records_writes_take_turns_and_leave_no_lock(lead):
    leader = lead(zones(2, 2).with_record(WEB.group, starts=(1.0,)))
    cache, save = leader.context.record_cache, leader.save

    async def slow_save(record):
        await asyncio.sleep(1)
        await save(record)

    leader.save = slow_save
    saving = asyncio.create_task(cache.flush(WEB))
    await asyncio.sleep(0.5)
    cache.forget(WEB)
    await asyncio.gather(cache.flush(WEB), saving)
    assert [verb for verb, _ in leader.log] == ["save", "forget"]
    assert not keeps(cache, WEB)


@on_virtual_time
async def test_overturned_plans_are_counted_only_for_groups_that_exist(lead):
    leader = lead(zones(4, 0))
    leader.plan_all()
    order = leader.context.fleet.order(*WEB, clock())

    async def revising(workload, pod):
        return DryRunResult(revised=True)

    preflight = Preflight(leader.context, None, SimpleNamespace(run=revising), leader.queue.store)
    leader.cluster.with_cordoned("b1")
    for key in (deleted := GroupKey(NAMESPACE, "Deployment/preview"), WEB):
        assert not await preflight.passes(key, order)
    assert (keeps(preflight, deleted), keeps(preflight, WEB)) == (False, True)


def test_a_scale_up_that_no_hpa_has_explained_goes_with_its_workload():
    cluster = mid_surge(STEADY)
    recorder = recorded(cluster)
    scale_to_seven(cluster)
    assert keeps(recorder, WEB)
    cluster.remove(cluster.workload())
    assert not keeps(recorder, WEB)
