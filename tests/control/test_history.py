"""How the endings of moves pace a group."""

from msgspec.structs import replace

from respread.control import history
from respread.control.history import Ending, Outcome
from respread.model.objects import Owner
from respread.model.plan import GroupPlan, PlannedMove
from respread.model.policy import Steering, Strategy
from respread.model.reasons import Reason
from respread.model.records import Move, Record

EMPTY = Record(namespace="shop", group="Deployment/web")
TIMEOUT = Ending(Outcome.TIMEOUT, "too slow")
COMPLETED = Ending(Outcome.COMPLETED)


def move_at(now):
    return Move(
        id=str(now),
        policy="web",
        pod="web-1",
        pod_uid="1",
        source="a",
        target="b",
        strategy=Strategy.SURGE,
        steering=Steering.NONE,
        owner=Owner("ReplicaSet", "web-x"),
        workload=Owner("Deployment", "web"),
        started=now,
    )


def plan(a, b):
    moves = (PlannedMove(pod="web-1", source="a", target="b"),) * ((a - b) // 2)
    layout = {"a": a, "b": b}
    return GroupPlan(name="web", reason=Reason.REBALANCING, message="", layout=layout, moves=moves)


def attempt(record, now, ending=COMPLETED, layout=(2, 0), revision="r1", began=True):
    """As the operator would: no move is made if a relapse calls for a back-off."""
    record = history.noting_relapse(record, plan(*layout), revision, now)
    if record.backoff and record.backoff.until > now:
        return record
    record = history.started(record, move_at(now), plan(*layout), revision)
    return history.ended(record, move_at(now), ending, now, began=began)


def waits(ending, rounds):
    record, now, found = EMPTY, 1.0, []
    for _ in range(rounds):
        record = attempt(record, now, ending)
        found.append(max(record.backoff.until - now, 0) if record.backoff else 0)
        now += found[-1] + 1
    return found


def test_back_off_doubles_from_30_seconds_up_to_an_hour():
    assert waits(TIMEOUT, 9) == [30, 60, 120, 240, 480, 960, 1920, 3600, 3600]


def test_an_interruption_costs_no_back_off_and_is_no_relapse():
    assert waits(Ending(Outcome.INTERRUPTED, "scaled"), 4) == [0, 0, 0, 0]


def test_a_passing_refusal_waits_briefly_and_longer_if_it_does_not_pass():
    refused = Ending(Outcome.REFUSED, "budget", pause=5)
    assert waits(refused, 8) == [5, 10, 20, 40, 80, 160, 300, 300]
    assert attempt(attempt(EMPTY, 1, refused), 1000, refused).backoff.until == 1005
    assert attempt(attempt(EMPTY, 1, refused), 10, TIMEOUT).backoff.until == 40


def test_a_repair_undone_again_and_again_waits_ever_longer():
    assert [wait for wait in waits(COMPLETED, 18) if wait] == [
        30,
        60,
        120,
        240,
        480,
        960,
        1920,
        3600,
    ]


def test_a_completed_move_clears_the_back_off():
    assert attempt(attempt(EMPTY, 1, TIMEOUT), 100).backoff is None


def test_the_moves_of_one_plan_are_no_relapse():
    record = EMPTY
    for moved in range(4):
        record = attempt(record, 1 + moved, layout=(8 - moved, moved))
    assert (record.repair.relapses, len(record.starts)) == (0, 4)


def test_skew_after_a_scale_or_much_later_is_a_new_fault():
    record = attempt(attempt(EMPTY, 1), 2)
    assert attempt(record, 3).backoff
    assert not attempt(record, 3, revision="r2").backoff
    assert not attempt(record, 3 + history.RELAPSE_WINDOW).backoff


def test_a_move_that_never_began_does_not_count_toward_the_rate():
    assert attempt(EMPTY, 1, Ending(Outcome.INTERRUPTED), began=False).starts == ()


def test_moves_that_fail_side_by_side_are_one_failure():
    record = replace(EMPTY, moves=(move_at(1), move_at(2)))
    for move in record.moves:
        record = history.ended(record, move, TIMEOUT, 10, began=True)
    assert (record.backoff.count, record.moves) == (1, ())


def test_a_record_is_spent_an_hour_after_its_last_hold():
    record = attempt(EMPTY, 1, TIMEOUT)
    assert not history.spent(record, 3630)
    assert history.spent(record, 3632)
