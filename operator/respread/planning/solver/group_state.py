"""Holds the inputs for planning one group, and solves it under what-if moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from respread.model.group import Group, Member
from respread.model.objects import Pod
from respread.model.plan import PlannedMove
from respread.model.policy import Steering, Strategy
from respread.model.records import Hold, Move, Record
from respread.model.settings import Settings
from respread.model.snapshot import Snapshot
from respread.planning.scheduler.view import View
from respread.planning.solver.evacuation import evacuate
from respread.planning.solver.in_flight import InFlightMove, flights
from respread.planning.solver.solve import Solution, solve
from respread.planning.workloads.budget_index import BudgetIndex
from respread.planning.workloads.protections import Protection

# A replacement that no pod is, so that the move counts on its target.
_NOT_YET_MADE = "-"
REMEMBERED_FOR = 3600.0  # how long a failed target stays the last choice after its time is up


class FailedTarget(NamedTuple):
    node: str
    until: float
    why: str

    @property
    def forgotten_at(self) -> float:
        return self.until + REMEMBERED_FOR


@dataclass(frozen=True, kw_only=True)
class GroupState:
    """All the inputs for planning one group at one moment."""

    group: Group
    view: View  # with the room that is reserved before this group's turn
    bare_view: View  # with no reservations, of which the scheduler knows nothing
    budget_index: BudgetIndex
    settings: Settings
    now: float
    records: Sequence[Record]  # more than one only where groups have merged
    movable: Mapping[str, Protection | None]
    siblings: Sequence[Mapping[str, int]] = ()
    failed_targets: Mapping[str, FailedTarget] = field(default_factory=dict)  # by node
    excluded: frozenset[str] = frozenset()  # nodes to which no move is planned
    may_evict: bool = True  # False: moves must surge, whatever the policy's strategy
    evacuees: frozenset[str] = frozenset()  # the pods that should leave their cordoned nodes
    evacuating: bool = False  # True: it solves to the moves of those pods, and to no others

    @property
    def snapshot(self) -> Snapshot:
        return self.view.snapshot

    @cached_property
    def in_flight(self) -> tuple[Move, ...]:
        return tuple(move for record in self.records for move in record.moves)

    @cached_property
    def flights(self) -> list[InFlightMove]:
        return flights(self.snapshot, self.group, self.in_flight)

    def holding(self, holds: Sequence[Hold | None]) -> Hold | None:
        return next((hold for hold in holds if hold and hold.until > self.now), None)

    def pod(self, name: str) -> Pod:
        return self.snapshot.pods[self.group.namespace][name]

    def member_of(self, pod: Pod) -> Member:
        *others, last = self.group.members
        return next((member for member in others if pod in member.pods), last)

    def solve(self, *, explain: bool = True) -> Solution:
        return self._solve(self.view, self.group, self.in_flight, explain=explain)

    def after(self, move: PlannedMove) -> Solution:
        """The plan that would remain once this move had started."""
        pod = self.pod(move.pod)
        workload = self.member_of(pod).ref
        started = Move(
            id="",
            policy=self.group.policy.name,
            pod=pod.name,
            pod_uid=pod.uid,
            source=move.source,
            target=move.target,
            strategy=Strategy.EVICT,
            steering=Steering.NONE,
            owner=pod.owner or workload,
            workload=workload,
            placeholder=move.placeholder,
            replacement=_NOT_YET_MADE,
        )
        return self._solve(self.view, self.group, (*self.in_flight, started), explain=False)

    def solve_with_replacement_on(self, move: Move, node: str) -> Solution:
        """The plan that would remain with the replacement of a move in flight on `node`."""
        others = [other for other in self.in_flight if other.id != move.id]
        *rest, flight = flights(self.snapshot, self.group, [*others, move])
        view, group = self.view.copy(), self.group
        if flight.new:
            view.remove(flight.new)
            members = (
                replace(member, pods=tuple(p for p in member.pods if p.uid != flight.new.uid))
                for member in group.members
            )
            group = replace(group, members=tuple(members))
        # Named, so that no other move takes this one's replacement for its own.
        others = [replace(f.move, replacement=f.new.name if f.new else _NOT_YET_MADE) for f in rest]
        landed = replace(move, target=node, replacement=_NOT_YET_MADE)
        return self._solve(view, group, [*others, landed], explain=False)

    def _solve(self, view: View, group: Group, moves: Sequence[Move], *, explain: bool) -> Solution:
        if self.evacuating:
            return evacuate(
                view,
                group,
                self.evacuees,
                self.now - self.settings.min_node_age,
                siblings=self.siblings,
                in_flight=moves,
                explain=explain,
                excluded=self.excluded,
            )
        return solve(
            view,
            group,
            self.movable,
            self.now,
            min_node_age=self.settings.min_node_age,
            siblings=self.siblings,
            in_flight=moves,
            explain=explain,
            excluded=self.excluded,
        )


def no_worse(one: Solution, other: Solution) -> bool:
    """Whether a plan ends as well as another, in no more moves."""
    return (one.objective_after, len(one.moves)) <= (other.objective_after, len(other.moves))
