"""Tests what a back-off says of the placeholder that caused it."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from respread.kube.resources import placeholders
from respread.model.marks import HOSTNAME
from tests.control.test_interrupted_passes import run_a_pass
from tests.control.virtual_time import on_virtual_time
from tests.planning.builders import NOW, hard, shape, zones
from tests.planning.warming import present, reconcile, warming


@pytest.mark.parametrize(("node", "cause"), [(None, "out of stock"), ("a2", "got node a2")])
@on_virtual_time
async def test_only_an_unbound_placeholder_is_blamed_on_the_stock(lead, monkeypatch, node, cause):
    # Only a new node would do: on any other, the replacement would break its own constraint.
    cluster = zones((1, 2), (2, 2), shape=shape(spreads=(hard(HOSTNAME),)))
    warming(cluster, domains="ab").with_cordoned("a1").with_rebalance(evacuate="Always")
    [placeholder] = present(reconcile(cluster, now=NOW - 600))
    leader = lead(cluster.put(replace(placeholder, node=node)))
    monkeypatch.setattr(placeholders, "autoscaler_event", lambda *_: sleep(0))
    leader.plan_all()
    await run_a_pass(leader)
    await sleep(1)
    assert cause in cluster.record().prewarm_backoff.cause
