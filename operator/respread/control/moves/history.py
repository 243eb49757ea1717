"""Pure updates to a group's `Record`: moves that start and end, and the back-off they cause.

A relapse is skew that returns soon after a move removed it. For the log that `respread history`
prints, see `model/history.py`.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from respread.model.history import EndedMove
from respread.model.plan import GroupPlan
from respread.model.policy import Steering, Strategy
from respread.model.records import Hold, Move, Outcome, Record, Repair, Shortfall, TargetFailure

HOUR = 3600.0
FIRST_BACKOFF = 30.0
LONGEST_PAUSE = 300.0
QUOTA_PAUSE = 5.0
# Skew that returns later than this is taken for a new fault, not for our repair undone.
RELAPSE_WINDOW = 1800.0
LONGEST_AVOIDANCE = 2 * HOUR
MAX_NODES_REMEMBERED = 16
# Keeps a record small enough to store while writes to the history are refused.
MAX_UNARCHIVED = 200
# As `Repair.moves_left`: no plan is longer, so the next skew cannot count as a relapse.
_NO_RELAPSE = 2**31


class MoveResult(NamedTuple):
    outcome: Outcome
    cause: str = ""
    pause: float | None = None  # a temporary refusal: wait at least this long, and count no failure
    no_room_to_surge: bool = False
    failed_on: str | None = None  # the node that rejected the replacement, or did not run it

    @property
    def failure(self) -> str:
        """Return the cause if it counts as a failure, and else an empty string."""
        excused = self.outcome is Outcome.INTERRUPTED or self.pause or self.no_room_to_surge
        return "" if excused else self.cause[:500]


def longer(hold: Hold | None, cause: str, now: float, limit: float = HOUR) -> Hold:
    """Return the next, doubled back-off. One that ended long ago is forgotten."""
    count = hold.count + 1 if hold and now < hold.until + HOUR else 1
    return Hold(count=count, until=now + _backoff(count, limit), cause=cause[:500])


def _backoff(count: int, limit: float = HOUR) -> float:
    return float(min(FIRST_BACKOFF * 2 ** min(count - 1, 16), limit))


def _fingerprint(layout: Mapping[str, int]) -> str:
    occupied = sorted((node, count) for node, count in layout.items() if count)
    return hashlib.sha256(repr(occupied).encode()).hexdigest()[:16]


def _recent(record: Record, revision: str, now: float) -> Repair | None:
    repair = record.repair
    if repair is None or repair.revision != revision:
        return None
    # Time spent backing off is not time in which the repair held.
    since = max(repair.at, record.backoff.until if record.backoff else 0)
    return repair if now < since + RELAPSE_WINDOW else None


def noting_relapse(record: Record, plan: GroupPlan, revision: str, now: float) -> Record:
    """Back off if the pods have been moved back since our last move, for a second time."""
    repair = _recent(record, revision, now)
    layout = _fingerprint(plan.layout)
    if repair is None or record.moves:
        return record
    if repair.layout == layout or len(plan.moves) <= repair.moves_left:
        return record
    relapses = repair.relapses + 1
    repair = replace(repair, at=now, layout=layout, moves_left=len(plan.moves), relapses=relapses)
    if relapses == 1:
        return replace(record, repair=repair)
    cause = (
        f"something has undone its repair {relapses} times; look for a descheduler, an "
        "autoscaler's consolidation, or repeated rollouts"
    )
    hold = Hold(count=relapses - 1, until=now + _backoff(relapses - 1), cause=cause, relapse=True)
    return replace(record, repair=repair, backoff=hold)


def noting_outage(record: Record, node: str, now: float) -> Record:
    """Note that an outage or a drain is taking the group's pods from the node."""
    repair = record.repair
    if repair is None or not _recent(record, repair.revision, now):
        return record
    absent = tuple(dict.fromkeys((*repair.absent_nodes, node)))[:MAX_NODES_REMEMBERED]
    return replace(record, repair=replace(repair, moves_left=_NO_RELAPSE, absent_nodes=absent))


def noting_return(record: Record, node: str) -> Record:
    """Note that the node is back. If the group lost pods there, that can show more skew."""
    repair = record.repair
    if repair is None or node not in repair.absent_nodes:
        return record
    absent = tuple(other for other in repair.absent_nodes if other != node)
    return replace(record, repair=replace(repair, moves_left=_NO_RELAPSE, absent_nodes=absent))


def started(record: Record, move: Move, plan: GroupPlan, revision: str) -> Record:
    if move.evacuation:
        # It repairs nothing, and leaves maxPerHour to the moves that follow the drain.
        unknown = record.repair and replace(record.repair, moves_left=_NO_RELAPSE)
        return replace(record, moves=(*record.moves, move), repair=unknown)
    layout = Counter(plan.layout)
    layout.update({move.source: -1, move.target: 1})
    earlier = _recent(record, revision, move.started)
    repair = Repair(
        at=move.started,
        revision=revision,
        layout=_fingerprint(layout),
        moves_left=len(plan.moves) - 1,
        relapses=earlier.relapses if earlier else 0,
        absent_nodes=earlier.absent_nodes if earlier else (),
    )
    starts = (*(at for at in record.starts if at > move.started - HOUR), move.started)
    return replace(record, moves=(*record.moves, move), starts=starts, repair=repair)


def ended(record: Record, move: Move, result: MoveResult, now: float, *, began: bool) -> Record:
    """Record the end of a move. `began`: the old pod was released or evicted, so it counts."""
    record = replace(record, moves=tuple(other for other in record.moves if other.id != move.id))
    hold = record.backoff
    if result.outcome is Outcome.COMPLETED:
        return replace(
            record,
            backoff=hold if hold and hold.until > now else None,
            prewarm_backoff=None if move.placeholder else record.prewarm_backoff,
            failed_targets=tuple(f for f in record.failed_targets if f.node != move.target),
        )
    record = _with_failed_target(record, move, result, now)
    if began and move.strategy is Strategy.EVICT:
        # This move's replacement does not make up for one that a move beside it never got.
        others = (
            each
            for each in record.shortfalls
            if each.workload != move.workload or (each.unreplaced and move.replacement)
        )
        shortfall = Shortfall(
            workload=move.workload,
            newest=move.newest,
            newest_uids=move.newest_uids,
            pod_uid=move.pod_uid,
            unreplaced=move.replacement is None,
        )
        record = replace(record, shortfalls=(*others, shortfall))
    if not began:
        record = replace(record, starts=tuple(at for at in record.starts if at != move.started))
    if record.repair:
        # The layout that we expected never came about, so it can show no relapse.
        record = replace(record, repair=replace(record.repair, moves_left=_NO_RELAPSE))
    if result.no_room_to_surge:
        return refusing_surges(record, result.cause, now, passing=result.pause is not None)
    # An evacuation ignores a relapse's back-off, so its failure needs one of its own.
    waiting = hold and hold.until > now and not (hold.relapse and move.evacuation)
    if result.outcome is Outcome.INTERRUPTED or waiting:
        return record  # moves that fail side by side are one failure
    if result.pause is not None:
        return replace(record, backoff=_paused(hold, result.pause, result.cause, now))
    return replace(record, backoff=longer(hold, result.cause, now))


def refusing_surges(record: Record, cause: str, now: float, *, passing: bool) -> Record:
    """Note that a quota refused an extra pod. If that is `passing`, the surge is tried again."""
    if passing:
        hold = Hold(count=0, until=now + QUOTA_PAUSE, cause=cause[:500], pause=QUOTA_PAUSE)
    else:
        hold = longer(record.surge_refused, cause, now, 600)
    return replace(record, surge_refused=hold)


def with_ended_move(
    record: Record, move: Move, result: MoveResult, now: float, *, undone: bool
) -> Record:
    """Add the move to those that wait to be copied to the history."""
    cordon = f"node {move.source} was cordoned" if move.evacuation else ""
    entry = EndedMove(
        id=move.id,
        namespace=record.namespace,
        group=record.group,
        policy=move.policy,
        pod=move.pod,
        replacement=move.replacement,
        source=move.source,
        target=move.target,
        strategy=move.strategy.value,
        outcome=result.outcome.value,
        undone=undone,
        cause="; ".join(filter(None, (result.cause[:300], cordon))),
        started=round(move.started, 3),
        ended=round(now, 3),
    )
    return replace(record, ended=(*record.ended, entry)[-MAX_UNARCHIVED:])


def _with_failed_target(record: Record, move: Move, result: MoveResult, now: float) -> Record:
    """Have the group avoid the node that is to blame for the result, if one is."""
    # A nominated pod lands elsewhere only if the scheduler refused the target.
    refused = result.outcome is Outcome.MISSED and move.steering is Steering.NOMINATE
    node = result.failed_on or (move.target if refused else None)
    if node is None or not result.failure:
        return record
    known = {each.node: each for each in record.failed_targets if now < each.until + HOUR}
    earlier = known.pop(node, None)
    count = earlier.count if earlier else 0
    if earlier is None or earlier.at <= move.started:  # Failures side by side count once.
        count += 1
    # It soon outlasts the back-off, so that the group's other moves get their turn.
    wait = min(FIRST_BACKOFF * 4 ** min(count - 1, 8), LONGEST_AVOIDANCE)
    evicted = bool(result.failed_on) and move.strategy is Strategy.EVICT
    failure = TargetFailure(
        node=node,
        count=count,
        at=now,
        until=now + wait,
        cause=result.cause[:300],
        evicted=evicted or bool(earlier and earlier.evicted),
    )
    return replace(record, failed_targets=(*known.values(), failure)[-MAX_NODES_REMEMBERED:])


def pausing(record: Record, least: float, cause: str, now: float) -> Record:
    """Pause the group's moves and count no failure, unless it is backing off already."""
    if record.backoff and record.backoff.until > now:
        return record
    return replace(record, backoff=_paused(record.backoff, least, cause, now))


def _paused(hold: Hold | None, least: float, cause: str, now: float) -> Hold:
    """Return a pause after a temporary refusal. It doubles, since each try costs writes."""
    last = hold.pause if hold and now < hold.until + LONGEST_PAUSE else 0.0
    pause = min(max(least, 2 * last), LONGEST_PAUSE)
    return Hold(count=hold.count if hold else 0, until=now + pause, cause=cause[:500], pause=pause)


def spent(record: Record, now: float) -> bool:
    """Say whether the record is too old to affect any decision, so that it can be deleted."""
    if record.scale_ups:
        return False
    holds = (record.backoff, record.prewarm_backoff, record.surge_refused, record.webhook_unreached)
    times = [*record.starts, *(hold.until for hold in holds if hold)]
    times += [failure.until for failure in record.failed_targets]
    lasting = record.moves or record.shortfalls or record.requested_nodes
    return not lasting and all(at + HOUR < now for at in times)
