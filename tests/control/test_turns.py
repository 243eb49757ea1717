"""The checks of several moves take turns, and a slow one holds up no other for long."""

import asyncio

import pytest

from respread.control.moves.turns import PARALLEL, TURN, Turns
from tests.control.virtual_time import elapsed, on_virtual_time


async def starts(turns, *durations):
    async def check(seconds):
        async with turns.next():
            began = elapsed()
            await asyncio.sleep(seconds)
        return began

    return await asyncio.gather(*map(check, durations))


def about(*times):
    return pytest.approx(times, abs=0.001)


@on_virtual_time
async def test_quick_checks_run_one_after_another():
    assert await starts(Turns(), 0.05, 0.02, 0.05) == about(0, 0.05, 0.07)


@on_virtual_time
async def test_a_slow_check_holds_up_the_next_for_one_turn_only():
    assert await starts(Turns(), 30, 0.05, 0.05) == about(0, TURN, TURN + 0.05)


@on_virtual_time
async def test_only_so_many_slow_checks_run_at_once():
    in_turn = (number * TURN for number in range(PARALLEL))
    assert await starts(Turns(), *[30] * (PARALLEL + 1)) == about(*in_turn, 30)


@on_virtual_time
async def test_a_check_that_fails_or_is_cancelled_gives_up_its_turn():
    turns = Turns()
    with pytest.raises(ZeroDivisionError):
        async with turns.next():
            raise ZeroDivisionError
    running, waiting = (asyncio.create_task(starts(turns, 30)) for _ in range(2))
    await asyncio.sleep(0.01)
    waiting.cancel()
    running.cancel()
    assert await starts(turns, 0) == about(0.01)
