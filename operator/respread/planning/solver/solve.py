"""Plans one group: measures it, finds the fewest moves, and explains the skew that remains."""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from respread.model import marks
from respread.model.group import Group
from respread.model.plan import Blocker, Measure, PlannedMove
from respread.model.records import Move
from respread.planning.scheduler.reservations import Reservation
from respread.planning.scheduler.view import View
from respread.planning.solver.advice.collect import CUT_SHORT, advice_for
from respread.planning.solver.closed_nodes import keeping_costs, staying_under_colocate
from respread.planning.solver.default_host import improve_with_defaults, only_preferences_remain
from respread.planning.solver.explain import BlockerAnalysis, Obstacle
from respread.planning.solver.in_flight import ProjectedGroup, with_moves_done
from respread.planning.solver.search import improve
from respread.planning.solver.search_state import SearchMove, SearchState
from respread.planning.solver.skew import Objective, SkewCounter
from respread.planning.solver.uncounted import with_hidden_trouble
from respread.planning.workloads.protections import Protection

__all__ = ["Objective", "Solution", "solve"]


class Solution(Struct, frozen=True, kw_only=True):
    """The solver's result: a group's moves, its skew before and after, and why any remains."""

    measures: tuple[Measure, ...]
    layout: Mapping[str, int]  # pods by node, with moves in flight done
    layout_after: Mapping[str, int]
    moves: tuple[PlannedMove, ...]
    objective: Objective
    objective_after: Objective
    blockers: tuple[Blocker, ...]  # why skew would remain after the moves, by precedence
    advice: tuple[str, ...]
    reservations: tuple[Reservation, ...]  # for planned moves and those in flight
    pods: int  # that count
    pending: int
    wants_room: bool  # freed room, or another pod's going, might give a better plan
    uncounted: int = 0  # of `pods`, those that end on a node that is in no domain
    yielded: bool = False  # the default host rule's limit was raised, for the pods' preferences
    objectives: tuple[Objective, ...] = ()  # after each move; empty where they are not known


def solve(
    view: View,
    group: Group,
    movable: Mapping[str, Protection | None],
    now: float,
    *,
    min_node_age: float = 0.0,
    siblings: Sequence[Mapping[str, int]] = (),
    in_flight: Sequence[Move] | None = None,
    explain: bool = True,
    excluded: frozenset[str] = frozenset(),
) -> Solution:
    """Finds the fewest moves for a group. Moves in flight are applied to a copy of `view`.

    `movable` has the protection, if any, of each pod by name. `siblings` are the layouts of
    the policy's other groups, for `colocate`. `in_flight` stands in for the record's moves, to
    judge another landing. Without `explain` there are no blockers and no advice. No move goes to
    an `excluded` node.
    """
    attempt = partial(
        _solve, view, group, movable, now - min_node_age, siblings, in_flight, explain, excluded
    )
    best, staying = attempt(frozenset())
    while staying:
        other, staying = attempt(staying)
        best = min(best, other, key=_spread_then_moves)
    return best


def _solve(
    view: View,
    group: Group,
    movable: Mapping[str, Protection | None],
    ready_by: float,
    siblings: Sequence[Mapping[str, int]],
    in_flight: Sequence[Move] | None,
    explain: bool,
    excluded: frozenset[str],
    staying: frozenset[str],
) -> tuple[Solution, frozenset[str]]:
    """Plans with no move from a node in `staying`. Also returns such nodes for a next try."""
    planned = with_moves_done(view, group, in_flight)
    counter = SkewCounter(planned.view, group, planned.pods, siblings)
    objective, layout, before = counter.objective(), counter.nodes(), counter.readings()
    steps: list[SearchMove] = []
    held: dict[str, Obstacle] = {}
    crowded, thorough, yielded = False, True, False
    if not counter.content:
        held = _held(planned, movable)
        by_default = any(r.default and r.topology_key == marks.HOSTNAME for r in group.rules)
        untouched = planned.view.copy() if by_default else None
        movers = [pod for pod in planned.pods if pod.uid not in held and pod.node not in staying]
        search = SearchState(counter, group, movers)
        search.excluded, search.keeping_costs = excluded, keeping_costs(search)
        if untouched:
            thorough = improve_with_defaults(search, untouched, planned.pods, ready_by)
            yielded = only_preferences_remain(search, planned.pods)
        else:
            thorough = improve(search, ready_by)
        steps, crowded = search.steps, search.crowded
    measures = counter.measures(before)
    if yielded:
        host = measures[-1]
        measures = (*measures[:-1], replace(host, max_skew=host.skew_after))
    blockers: tuple[Blocker, ...] = ()
    if explain and any(measure.skew_after > measure.max_skew for measure in measures):
        pods = [planned.view.current(pod) or pod for pod in planned.pods]
        # A plan that was cut short goes on later, so its end is not where the group is stuck.
        analysis = BlockerAnalysis(counter, group, pods, held, movable)
        blockers = analysis.blockers(measures, stuck=thorough or not steps)
    if explain:
        blockers = with_hidden_trouble(counter, blockers)
    advice = advice_for(counter, group, measures) if explain else ()
    if explain and steps and not (thorough or counter.content):
        advice = (CUT_SHORT, *advice)
    planned.view.followers.clear()  # They refer to the view, and would wait for the collector.
    # A placeholder holds the room for its own move.
    reserved = (
        Reservation(step.replacement, step.target) for step in steps if not step.placeholder
    )
    solution = Solution(
        measures=measures,
        layout=layout,
        layout_after=counter.nodes() if steps else layout,
        moves=tuple(map(planned_move, steps)),
        objective=objective,
        objective_after=counter.objective(),
        blockers=blockers,
        advice=advice,
        reservations=(*planned.reservations, *reserved),
        pods=len(planned.pods),
        pending=len(planned.pending),
        wants_room=(crowded or yielded or bool(steps)) and not counter.content,
        uncounted=sum(counter.uncounted().values()) if advice else 0,
        yielded=yielded,
        objectives=tuple([step.objective for step in steps]),
    )
    return solution, staying_under_colocate(counter, layout, steps, measures)


def _spread_then_moves(solution: Solution) -> tuple[Objective, list[int], int]:
    reported = [max(measure.skew_after, measure.max_skew) for measure in solution.measures]
    return solution.objective_after[:-1], reported, len(solution.moves)


def _held(planned: ProjectedGroup, movable: Mapping[str, Protection | None]) -> dict[str, Obstacle]:
    """What keeps each pod that cannot move, by uid."""
    held = {}
    nodes = planned.view.snapshot.nodes
    for pod in planned.pods:
        node = nodes.get(pod.node or "")
        if pod.uid in planned.pinned or marks.RELEASED in pod.labels:
            held[pod.uid] = Obstacle.IN_FLIGHT
        elif movable.get(pod.name) is not None:
            held[pod.uid] = Obstacle.PROTECTION
        elif node is not None and not node.ready:
            held[pod.uid] = Obstacle.NOT_READY
    return held


def planned_move(step: SearchMove) -> PlannedMove:
    placeholder = step.placeholder.name if step.placeholder else None
    return PlannedMove(
        pod=step.pod.name, source=step.source, target=step.target, placeholder=placeholder
    )
