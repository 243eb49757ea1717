"""Builds a group's plan from the solver's result, its next move and all that blocks it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as with_fields

from msgspec import Struct
from msgspec.structs import replace

from respread.model.group import Group
from respread.model.keys import is_cluster_policy
from respread.model.objects import Pod
from respread.model.plan import Blocker, GroupPlan, Order
from respread.model.policy import Mode, Steering, Strategy
from respread.model.reasons import Reason
from respread.model.records import Move
from respread.model.units import seconds, timestamp
from respread.planning.desired_state import DesiredState, desired_state
from respread.planning.moves import busy, guards, slots
from respread.planning.moves.advice import move_advice
from respread.planning.moves.avoidance import avoiding_failed_targets
from respread.planning.moves.blockers import MoveBlocker, sentence, some
from respread.planning.moves.contention import closed_target
from respread.planning.moves.drains import awaited_evictions, ends_of_marks, without_draining_pods
from respread.planning.moves.evacuees import Drain, drain_of, may_mend_the_skew, with_drain
from respread.planning.moves.methods import METHODS, Method
from respread.planning.moves.next_move import NextMove, allows_another_move, first_move
from respread.planning.moves.placeholder_quota import leaving_quota_for, to_remove_before
from respread.planning.moves.steering import choose_steering
from respread.planning.moves.windows import window_state
from respread.planning.solver.group_state import GroupState
from respread.planning.solver.solve import Solution
from respread.planning.summary import headline, with_members
from respread.planning.unschedulable import pending_pods
from respread.planning.workloads.platforms import awaits_proof
from respread.planning.workloads.protections import Protection

_DEFAULT_TIMEOUT = 600.0
_WAIT_FOR_PLATFORM = 600.0  # as long as a Deployment gives a pod to turn Ready, by default
_WAIT_FOR_DRAIN = 600.0  # bounded, since a cordon can be meant to stay


class FleetState(Struct, frozen=True, kw_only=True):
    """What a plan depends on outside the snapshot, such as the free `--max-in-flight` slots."""

    gaining_since: float | None  # None: the last plan had nothing to gain
    stable: bool  # skew counts as having lasted long enough
    slots: slots.Slots
    cordoning: bool
    in_flight: Sequence[Move]  # of all groups
    behind: str | None = None  # a sibling under `colocate` whose moves come first

    def with_a_slot(self) -> "FleetState":
        return replace(self, slots=self.slots._replace(moves=1))


class Evaluation(Struct, frozen=True, kw_only=True):
    """A group's moves, and all that holds them back for reasons of the group's own."""

    state: GroupState
    solution: Solution
    desired: DesiredState
    method: Method | None = None  # the reason for its moves
    next_move: NextMove | None = None
    holds: tuple[MoveBlocker, ...] = ()
    in_rollout: bool = False
    avoided: MoveBlocker | None = None  # a node that a better plan would use, or this one does
    stuck: bool = False  # held by something that may last
    drain: Drain = Drain()


def evaluate(state: GroupState, pods_of: Mapping[str, Sequence[Pod]]) -> Evaluation:
    """Finds the group's moves and blockers. `pods_of` includes pods that are not selected."""
    group = state.group
    if group.shadowed_by:
        theirs = Protection(f"belongs to policy {group.shadowed_by}", "change that policy")
        state = with_fields(state, movable={pod.name: theirs for pod in group.pods})
        return Evaluation(state=state, solution=state.solve(explain=False), desired=DesiredState())
    state = without_draining_pods(state)
    drain = drain_of(state)
    state = with_fields(state, evacuees=drain.evacuees) if drain.evacuees else state
    solution = state.solve()
    for method in METHODS:
        if proposal := method.propose(state, solution):
            break
    else:
        solution = with_drain(state, solution, drain)
        desired = desired_state(state, solution)
        return Evaluation(state=state, solution=solution, desired=desired, drain=drain)
    state = proposal[0]
    if state.may_evict != method.may_evict:
        state = with_fields(state, may_evict=method.may_evict)
    solution = with_drain(state, proposal[1], drain)
    state, solution, limit, hold = avoiding_failed_targets(state, solution)
    solution, next_move = first_move(state, solution)
    rollouts = [busy.rollout(state, m, pods_of[str(m.ref)]) for m in group.members]
    steady = [m for m, rollout in zip(group.members, rollouts, strict=True) if not rollout]
    surge = next_move.move.strategy is Strategy.SURGE
    holds = [
        *guards.read_only(state),
        *filter(None, rollouts),
        *filter(None, (busy.shortage(state, m, pods_of[str(m.ref)], surge=surge) for m in steady)),
        *filter(None, [awaited_evictions(state, len(solution.moves))]),
        *guards.backoff(state.records, state.now, paced=method.paced),
        *(guards.pacing(group, state.records, state.now) if method.paced else ()),
        *([hold] if hold else ()),
    ]
    # Our own moves use up budgets and room for a while, which is expected.
    stuck = not state.in_flight and bool(holds or next_move.stuck)
    if not state.in_flight:
        holds += next_move.holds
    desired = desired_state(state, solution)
    if surge and desired.placeholders and (not next_move.obstacle or next_move.obstacle.passing):
        fewer = leaving_quota_for(state, next_move.move, desired.placeholders)
        desired = replace(desired, placeholders=fewer)
    return Evaluation(
        state=state,
        solution=solution,
        desired=desired,
        method=method,
        next_move=next_move,
        holds=tuple(holds),
        in_rollout=any(rollouts),
        avoided=limit or hold,
        stuck=stuck,
        drain=drain,
    )


def gaining_since(evaluation: Evaluation, fleet: FleetState) -> float | None:
    """Returns when the group began to have moves, from which stabilization is counted."""
    if evaluation.in_rollout or not _paced(evaluation):
        return None
    if not evaluation.solution.moves:
        # A move in flight can stand in the way of the rest of its own plan, and another group's
        # can for a moment hide the room that a placeholder holds.
        held = any(each.node for each in evaluation.desired.placeholders)
        skewed = any(m.skew_after > m.max_skew for m in evaluation.solution.measures)
        paused = (evaluation.state.in_flight or held) and skewed
        return fleet.gaining_since if paused else None
    return evaluation.state.now if fleet.gaining_since is None else fleet.gaining_since


def _paced(evaluation: Evaluation) -> bool:
    return evaluation.method is None or evaluation.method.paced


def _reason_while_moving(evaluation: Evaluation) -> Reason:
    if any(move.evacuation for move in evaluation.state.in_flight):
        return Reason.EVACUATING
    return evaluation.method.reason if evaluation.method else Reason.REBALANCING


def _to_take_over(policy: str, holder: str) -> str:
    # No priority lifts a cluster policy above a namespaced one.
    if is_cluster_policy(policy) and not is_cluster_policy(holder):
        return f"Policy {holder} governs it; to take over, delete that or set its mode to Observe."
    return f"Policy {holder} governs it; to take over, raise spec.priority."


def assemble(evaluation: Evaluation, fleet: FleetState) -> GroupPlan:
    """Builds the plan from an evaluation, with the blockers that come from outside the group."""
    state, solution, next_move = evaluation.state, evaluation.solution, evaluation.next_move
    group, settings = state.group, state.settings
    measured = GroupPlan(
        name=group.name,
        workloads=tuple(member.ref for member in group.members),
        reason=Reason.SHADOWED,
        message=_to_take_over(group.policy.name, group.shadowed_by) if group.shadowed_by else "",
        pods=solution.pods,
        pending=solution.pending,
        measures=solution.measures,
        layout=solution.layout,
        shadowed_by=group.shadowed_by,
    )
    if group.shadowed_by:
        return measured

    desired = evaluation.desired
    read_only = list(guards.read_only(state))
    holds = [*evaluation.holds, *_fleet_blockers(evaluation, fleet)] if next_move else []
    may_move = bool(
        next_move
        and not (holds or next_move.holds)
        and allows_another_move(state, solution, next_move.move.strategy)
    )
    if going := _placeholders_to_remove(evaluation, fleet):
        cause = f"the next surge needs the quota that placeholders use; removing {some(going)}"
        may_move, holds = False, [MoveBlocker(Reason.PREWARMING, cause)]
        kept = tuple(each for each in desired.placeholders if each.name not in going)
        desired = replace(desired, placeholders=kept)
    needed = solution.blockers or solution.pending  # `Always` makes them in any case
    would_prewarm = needed and any(not each.exists for each in desired.placeholders)
    if not next_move and (desired.bindings or would_prewarm):
        holds = read_only
    holding = [Blocker(held.reason, held.message) for held in holds]
    if desired.bindings and not settings.allow_binding:
        holding += desired.unpermitted[:1]
    plan = replace(
        measured,
        reason=_reason_while_moving(evaluation),
        in_flight=state.in_flight,
        may_move=may_move,
        may_bind=not read_only and settings.allow_binding,
        may_write=not read_only,
    )
    summary = headline(plan, group, solution, desired, holding, state)
    advice = [*solution.advice, *(move_advice(state, next_move.move) if next_move else ())]
    due = bool(desired.bindings)
    if solution.pending and (pending := pending_pods(state.bare_view, group, binding_due=due)):
        waiting = Blocker(Reason.PODS_PENDING, pending.message)
        skewed = any(each.skew > each.max_skew for each in solution.measures)
        # Any one group that is Holding silences the skew alert of its whole policy.
        alerts = skewed and group.policy.spec.mode is not Mode.HOLD
        if summary.reason.balanced:
            summary = waiting
            holding.append(waiting)
        elif not (alerts or (due and plan.may_bind)):
            holding.append(waiting)  # With no skew to alert on, only this tells of the pods.
        elif pending.bindable:
            advice.insert(0, pending.message)
    if evaluation.avoided:
        holding.append(Blocker(evaluation.avoided.reason, evaluation.avoided.message))
    blockers = dict.fromkeys(
        Blocker(blocker.reason, sentence(blocker.message))
        for blocker in (*holding, *desired.unpermitted, *solution.blockers, *desired.blockers)
    )
    times = (*(held.until for held in holds), *_requeue_times(evaluation))
    return replace(
        plan,
        reason=summary.reason,
        message=message_for(group, summary.message),
        moves=(next_move.move, *solution.moves[1:]) if next_move else (),
        blockers=tuple(sorted(blockers, key=lambda blocker: blocker.reason.rank)),
        advice=tuple(advice),
        placeholders=desired.placeholders,
        expired=desired.expired,
        requested_nodes=desired.requested_nodes,
        bindings=desired.bindings,
        wake_at=min((t for t in times if t and t > state.now), default=None),
    )


def message_for(group: Group, summary: str) -> str:
    message = with_members(sentence(summary), group)
    if group.enforced_by is None:
        return message
    return (
        f"{message} Policy {group.enforced_by} enforces this group; to keep its pods still, set"
        " spec.mode to Hold, with a priority that wins."
    )


def order_for(evaluation: Evaluation, next_move: NextMove) -> Order:
    """Returns the next move with all that the executor needs: steering, timeout and `minReady`."""
    state, move = evaluation.state, next_move.move
    pod, policy = state.pod(move.pod), state.group.policy
    member = state.member_of(pod)
    strategy = move.strategy or Strategy.EVICT
    choice = next_move.steering
    if choice.steering is Steering.AUTO:
        choice = choose_steering(state, evaluation.solution, move, strategy, final=True)
    deadline = member.workload.progress_deadline if member.workload else None
    timeout = policy.spec.rebalance.timeout
    return Order(
        policy=policy.name,
        move=move,
        pod=pod,
        workload=member.ref,
        strategy=strategy,
        steering=choice.steering,
        close=choice.close,
        timeout=seconds(timeout) if timeout else deadline or _DEFAULT_TIMEOUT,
        min_ready=busy.min_ready(state, member),
        evacuation=state.evacuating,
    )


def _placeholders_to_remove(evaluation: Evaluation, fleet: FleetState) -> list[str]:
    """Names those that must give their quota to the next move, once it is due."""
    state, next_move = evaluation.state, evaluation.next_move
    if not next_move or next_move.move.strategy is not Strategy.SURGE:
        return []
    if evaluation.holds or next_move.holds:
        return []
    if not (going := to_remove_before(state, next_move.move)):
        return []
    # A full --max-in-flight is not waited for: the group joins that line only once they have gone.
    due = allows_another_move(state, evaluation.solution, Strategy.SURGE)
    return going if due and not any(_fleet_blockers(evaluation, fleet.with_a_slot())) else []


def _fleet_blockers(evaluation: Evaluation, fleet: FleetState) -> Iterator[MoveBlocker]:
    state, next_move = evaluation.state, evaluation.next_move
    # While the group's own moves use up maxConcurrent, it is not waiting for a slot.
    if next_move and allows_another_move(state, evaluation.solution, next_move.move.strategy):
        yield from slots.refusals(fleet.slots, next_move.limits, state.records, state.settings)
        if fleet.cordoning and next_move.steering.steering is Steering.CORDON:
            cause = "another move has nodes closed, and only one may at a time"
            yield MoveBlocker(Reason.RATE_LIMITED, f"{cause}; wait, or steer by Nominate")
        else:
            close = next_move.steering.close
            yield from closed_target(next_move.move, close, fleet.in_flight, state.now)
    if fleet.behind and _paced(evaluation):
        cause = "groups that are brought together move one after another"
        yield MoveBlocker(Reason.RATE_LIMITED, f"{cause}; wait for {fleet.behind}")
    since = gaining_since(evaluation, fleet)
    if since is not None and not fleet.stable:
        until = since + seconds(state.group.policy.spec.rebalance.stabilization)
        if until > state.now:
            cause = f"the skew must last until {timestamp(until)}"
            remedy = "wait, or shorten spec.rebalance.stabilization"
            yield MoveBlocker(Reason.STABILIZING, f"{cause}; {remedy}", until)
        until = since + _WAIT_FOR_PLATFORM
        if until > state.now and awaits_proof(state.snapshot, state.group):
            cause = (
                "a pod that is not Ready is on an OS or architecture that would count if it were,"
                f" so the skew must last until {timestamp(until)}"
            )
            yield MoveBlocker(Reason.STABILIZING, f"{cause}; wait, or get that pod Ready", until)
        until = since + _WAIT_FOR_DRAIN
        if until > state.now and may_mend_the_skew(state, evaluation.solution):
            cause = (
                "a drain of the cordoned nodes may mend the skew with no move, so the skew must"
                f" last until {timestamp(until)}"
            )
            yield MoveBlocker(Reason.STABILIZING, f"{cause}; wait, or drain them", until)


def _requeue_times(evaluation: Evaluation) -> Iterator[float | None]:
    state = evaluation.state
    yield from (each.until for each in state.movable.values() if each)
    yield from evaluation.desired.requeue_times
    yield from (held.until for held in evaluation.drain.blockers)
    if next_move := evaluation.next_move:
        yield from (held.until for held in (*next_move.holds, *next_move.avoided))
        yield from ends_of_marks(state)
        yield guards.next_node_old_enough(state.view.topology, state.settings, state.now)
        for target in state.failed_targets.values():
            yield from (target.until, target.forgotten_at)
        for record in state.records:
            yield from (h.until for h in (record.surge_refused, record.webhook_unreached) if h)
        yield window_state(state.group.policy.spec.rebalance.windows, state.now)[1]
