"""Which move goes first, how it is made, and what holds that move in particular back."""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from respread.model.group import Member
from respread.model.plan import Measure, PlannedMove
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.model.records import Step
from respread.model.units import share
from respread.planning.moves.blockers import MoveBlocker, SurgeObstacle
from respread.planning.moves.budgets import refuses_eviction, refuses_surge
from respread.planning.moves.contention import contested_target
from respread.planning.moves.drains import drains_turn
from respread.planning.moves.guards import too_young
from respread.planning.moves.slots import limits_for
from respread.planning.moves.steering import SteeringChoice, choose_steering
from respread.planning.moves.strategy import choose_strategy
from respread.planning.scheduler import fit
from respread.planning.solver.group_state import GroupState, no_worse
from respread.planning.solver.in_flight import with_moves_done
from respread.planning.solver.solve import Solution
from respread.planning.workloads.platforms import kubelet_accepts
from respread.planning.workloads.replacement import successor

_MAX_ALTERNATIVES = 6
# These end by themselves, and soon.
_BRIEF = (Reason.STABILIZING, Reason.WORKLOAD_BUSY, Reason.PREWARMING)


class NextMove(Struct, frozen=True, kw_only=True):
    move: PlannedMove  # with its strategy
    steering: SteeringChoice
    obstacle: SurgeObstacle | None  # to a surge
    holds: tuple[MoveBlocker, ...]
    limits: list[str]  # the fields of `Slots` that apply to it
    avoided: tuple[MoveBlocker, ...] = ()  # those of the move whose place this one took

    @property
    def stuck(self) -> bool:
        slow = self.obstacle is not None and self.obstacle.slow
        return slow or any(held.reason not in _BRIEF for held in self.holds)

    @property
    def preference(self) -> int:
        """Ranks the move: 0 if blocked, 1 if it evicts for want of a place to surge, else 2."""
        if self.holds:
            return 0
        return 1 if self.obstacle and self.obstacle.placement else 2


def first_move(state: GroupState, solution: Solution) -> tuple[Solution, NextMove]:
    """Picks the move to make first. It may reorder the solution, but never makes it worse."""
    best = solution, _next_move(state, solution, solution.moves[0])
    first = best[1]
    if first.preference == 2 or not allows_another_move(state, solution, Strategy.SURGE):
        return best
    for move in islice(_alternatives(state, solution, first), _MAX_ALTERNATIVES):
        next_move = _next_move(state, solution, move)
        if next_move.preference > best[1].preference and _fits_in_the_end(state, move):
            rest = state.after(move)
            whole = replace(rest, moves=(move, *rest.moves))
            # The move that is stuck may never follow, so this one must pay by itself.
            pays = rest.objective < solution.objective or (
                rest.objective == solution.objective and not first.stuck
            )
            if pays and no_worse(whole, solution):
                best = _reordered(solution, whole), replace(next_move, avoided=first.holds)
                if next_move.preference == 2:
                    break
    return best


def allows_another_move(state: GroupState, solution: Solution, strategy: Strategy | None) -> bool:
    """Whether the group's own moves in flight leave room for one more."""
    moves, group = state.in_flight, state.group
    if not moves:
        return True
    rebalance = group.policy.spec.rebalance
    if len(moves) >= share(rebalance.max_concurrent, solution.pods, round_up=True):
        return False
    if any(move.step not in (Step.WARMING, Step.RETIRING) for move in moves):
        return False
    if any(record.moves and record.group != group.name for record in state.records):
        return False
    # It would make no second replacement until the first is available, and perhaps never.
    if any(map(_may_be_ordered, group.members)):
        return False
    # An eviction that was not asked for by name runs alone.
    evicting = Strategy.EVICT in (strategy, *(move.strategy for move in moves))
    return rebalance.strategy is Strategy.EVICT or not evicting


def _may_be_ordered(member: Member) -> bool:
    # OpenKruise's StatefulSet is not watched, and is OrderedReady by default too.
    return member.workload.ordered if member.workload else member.ref.kind == "StatefulSet"


def _next_move(state: GroupState, solution: Solution, move: PlannedMove) -> NextMove:
    snapshot, pod = state.snapshot, state.pod(move.pod)
    strategy, refused, obstacle = choose_strategy(state, move)
    steering = choose_steering(state, solution, move, strategy, final=False)
    budgets = state.budget_index.budgets(pod)
    if strategy is Strategy.SURGE:
        budget = refuses_surge(snapshot, pod, budgets, expected_health_change(state))
    else:
        budget = refuses_eviction(snapshot, pod, budgets) or drains_turn(state, pod, budgets)
    # A drain often follows a new node at once, and its own evictions would not wait either.
    target = snapshot.nodes[move.target]
    young = None if state.evacuating else too_young(target, state.settings, state.now)
    rival = contested_target(state, move)
    return NextMove(
        move=replace(move, strategy=strategy),
        steering=steering,
        obstacle=obstacle,
        limits=limits_for(state.records, state.member_of(pod).ref, strategy),
        holds=tuple(filter(None, (refused, steering.held, budget, young, rival))),
    )


def expected_health_change(state: GroupState) -> int:
    """Returns the change in healthy pods once each move in flight has ended with one."""
    return sum(
        1 - sum(pod is not None and pod.live and pod.ready for pod in (flight.old, flight.new))
        for flight in state.flights
    )


def _alternatives(state: GroupState, solution: Solution, first: NextMove) -> Iterator[PlannedMove]:
    """Yields other first moves to try: later moves, then other pods for the same target."""
    snapshot = state.snapshot
    by_place = bool(first.steering.held or (first.obstacle and first.obstacle.placement))
    busy = {pod.name for f in state.flights for pod in (f.old, f.new) if pod}

    def kind(move: PlannedMove) -> tuple[object, ...]:
        pod = state.pod(move.pod)
        young = too_young(snapshot.nodes[move.target], state.settings, state.now)
        place = (move.source, move.target) if by_place else ()
        budgets = [budget.name for budget in state.budget_index.budgets(pod)]
        return pod.owner, bool(pod.claims), bool(young), *budgets, *place

    moves = list(solution.moves[1:])
    if first.stuck or by_place:
        moves += [
            replace(first.move, pod=pod.name, source=pod.node)
            for pod in state.group.pods
            if pod.live and pod.node and pod.node != first.move.target
            if not (state.movable.get(pod.name) or pod.released or pod.name in busy)
            if pod.name in state.evacuees or not state.evacuating
            if pod.node in snapshot.nodes and snapshot.nodes[pod.node].ready
        ]
    seen = {kind(first.move)}
    for move in moves:
        if (key := kind(move)) not in seen and state.pod(move.pod).node == move.source:
            seen.add(key)
            yield move


def _fits_in_the_end(state: GroupState, move: PlannedMove) -> bool:
    pod = state.pod(move.pod)
    view = with_moves_done(state.view, state.group, state.in_flight).view
    view.remove(pod)
    if move.placeholder:
        view.remove(state.pod(move.placeholder))
    new, target = successor(state.snapshot, pod), state.snapshot.nodes[move.target]
    return fit.fits(view, new, target) and kubelet_accepts(target, new.shape)


def _reordered(solution: Solution, whole: Solution) -> Solution:
    return replace(
        solution,
        moves=whole.moves,
        objectives=(),
        measures=tuple(map(_ending_as, solution.measures, whole.measures)),
        layout_after=whole.layout_after,
        reservations=whole.reservations,
    )


def _ending_as(now: Measure, end: Measure) -> Measure:
    names = sorted({*now.domains, *(name for name, pods in end.domains_after.items() if pods)})
    return replace(
        now,
        skew_after=end.skew_after,
        domains={name: now.domains.get(name, 0) for name in names},
        domains_after={name: end.domains_after.get(name, 0) for name in names},
        unlisted_empty=now.unlisted_empty - (len(names) - len(now.domains)),
    )
