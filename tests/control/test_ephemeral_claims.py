"""How long a replacement stays gated for an ephemeral claim that does not come."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from respread.kube.client import ApiError
from respread.model import marks
from respread.model.pause import Pause
from respread.model.policy import Steering, Strategy
from respread.model.records import Step
from tests.control.leader import with_move
from tests.control.virtual_time import on_virtual_time
from tests.planning.builders import zones

NEW = "web-001-new"


def waiting(lead, strategy=Strategy.EVICT):
    leader = lead(with_move(zones(4, 0), strategy, Step.PLACING, steering=Steering.NOMINATE))
    shape = replace(leader.cluster.pod(NEW).shape, ephemeral_volumes=True)
    leader.change(NEW, node=None, gates=(marks.GATE,), shape=shape, claims=(f"{NEW}-scratch",))
    return leader


@pytest.mark.parametrize(
    ("strategy", "handing_over", "after", "lifted"),
    [
        (Strategy.EVICT, True, 0, 10),
        (Strategy.EVICT, True, 2, 10),
        (Strategy.EVICT, False, 0, 0),
        (Strategy.EVICT, False, 2, 2),
        (Strategy.SURGE, True, 2, 2),
    ],
)
@on_virtual_time
async def test_a_stop_waits_only_for_an_eviction_in_a_rollout(
    lead, strategy, handing_over, after, lifted
):
    leader = waiting(lead, strategy)
    leader.execute()
    if after:
        await sleep(after)
    leader.context.stopping, leader.context.handing_over = "stopping", handing_over
    leader.context.state.notify()
    await sleep(30)
    assert leader.times["lift_gate"] == [pytest.approx(lifted, abs=1)]


@pytest.mark.parametrize("paused", [False, True])
@on_virtual_time
async def test_a_retry_does_not_wait_again(lead, paused):
    leader = waiting(lead)
    if paused:
        leader.cluster.put(Pause())
    leader.refusals["lift_gate"] = ApiError(500, "etcd is down")
    leader.execute()
    await sleep(30)
    first, second, *_ = leader.times["lift_gate"]
    assert (first, second) == (pytest.approx(10), pytest.approx(10, abs=2))
