"""Tests what `respread cleanup` removes, in which order, and what it reports as left."""

import pytest

from respread.control.cleanup import CleanupError, remove_all
from respread.kube.client import ApiError
from respread.model import marks
from tests.control.leader import with_move
from tests.control.virtual_time import elapsed, on_virtual_time
from tests.planning.builders import NOW, zones

OLD, NEW = "web-001", "web-001-new"


def mid_surge(lead, **move):
    """Return a stopping leader whose surge has a Ready replacement."""
    leader = lead(with_move(zones(4, 0), **move))
    leader.change(NEW, ready_since=NOW)
    leader.context.stopping = "respread is being removed"
    return leader


@on_virtual_time
async def test_moves_end_first_then_marks_go_and_records_go_last(lead):
    leader, said = mid_surge(lead, min_ready=30), []
    leader.cluster.changing_node("a1", closed_by="ended")
    await remove_all(leader.context, said.append)
    assert leader.only("evict", "restore", "reopen", "forget") == [
        ("evict", OLD),
        ("reopen", "a1"),
        ("forget", "Deployment/web"),
    ]
    assert leader.times["evict"] == pytest.approx([31], abs=0.1)
    assert said[0].startswith("Resolved 1 moves.")


@on_virtual_time
async def test_a_move_that_cannot_end_keeps_both_pods_and_its_record(lead):
    leader, said = mid_surge(lead), []
    leader.refusals["evict"] = ApiError(429, "no disruption allowed", ("DisruptionBudget",))
    with pytest.raises(CleanupError, match=f"the move of shop/{OLD}"):
        await remove_all(leader.context, said.append)
    assert leader.writes == [("set_cost", NEW)]
    assert leader.stored["Deployment/web"].moves
    assert "no disruption allowed" in said[-1]
    assert elapsed() < 5


@on_virtual_time
async def test_a_refused_write_is_reported_and_stops_no_other(lead):
    leader, said = lead(zones(2, 2).changing_node("a1", closed_by="ended")), []
    leader.change(OLD, gates=(marks.GATE,))
    leader.refusals["reopen"] = ApiError(403, "nodes is forbidden")
    with pytest.raises(CleanupError, match="cannot resolve node a1;"):
        await remove_all(leader.context, said.append)
    assert leader.writes == [("lift_gate", OLD)]
    assert said[-1] == "Left node a1: nodes is forbidden"
