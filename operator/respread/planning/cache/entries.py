"""Plans one group around what more urgent groups have reserved, and builds its cache entry."""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from respread.model.group import Group, Member
from respread.model.keys import GroupKey
from respread.model.plan import GroupPlan, Order
from respread.model.policy import LabelSelector, Policy, Spec, Steering
from respread.model.records import Move, Record, Step
from respread.model.settings import Settings
from respread.planning import group_plan
from respread.planning.cache.capacity import CapacityNeeds, capacity_needs, node_mask
from respread.planning.cache.dependency_index import WIDE, Topic, is_active, limit_topics, topics_of
from respread.planning.cache.exposure import ExposureCounter
from respread.planning.cache.plan_queue import PlanKey
from respread.planning.cache.ranked_reservations import (
    FIRST_RANK,
    EarlierReservations,
    Rank,
    RankedReservations,
    ReservationReads,
    Tier,
)
from respread.planning.cache.recount import recounted
from respread.planning.cache.sharing import RoomSharer
from respread.planning.group_plan import Evaluation, FleetState
from respread.planning.moves.evacuees import may_evacuate
from respread.planning.moves.failed_targets import FailedTargets
from respread.planning.moves.slots import Slots, uses_slots
from respread.planning.prevention.costs import wanted_costs
from respread.planning.scheduler.reservations import Reservation
from respread.planning.scheduler.topology import Topology
from respread.planning.scheduler.view import View
from respread.planning.solver.group_state import GroupState
from respread.planning.solver.in_flight import with_moves_done
from respread.planning.summary import urgency
from respread.planning.workloads.budget_index import BudgetIndex
from respread.planning.workloads.groups import workloads_in
from respread.planning.workloads.platforms import spans_platforms
from respread.planning.workloads.protections import protections_of
from respread.planning.workloads.replacement import next_template
from respread.planning.workloads.workload_index import WorkloadIndex


class Entry(Struct, frozen=True, kw_only=True):
    """A group's plan as the cache stores it."""

    key: PlanKey  # of its first workload
    workloads: tuple[str, ...]
    rank: Rank  # of its next move
    last_rank: Rank  # reservations from this rank on cannot change the plan
    plan: GroupPlan
    urgency: tuple[int, int, str]  # kept, since a policy may have thousands of groups to sort
    gaining_since: float | None = None
    active: bool = True
    spans_platforms: bool = False  # readiness concerns it, even if it is not active
    wants_slot: bool = False  # its next move may start, or would if a slot were free
    reserved_at: tuple[Rank, ...] = ()
    layout_after: Mapping[str, int] | None = None  # under `colocate`
    capacity_needs: CapacityNeeds = CapacityNeeds()

    @property
    def only_reports(self) -> bool:
        """Whether no action and no other group's plan depends on it."""
        return not (self.plan.moves or self.plan.in_flight) and self.at_most_moves

    @property
    def at_most_moves(self) -> bool:
        """Whether it asks for nothing but moves, each of which starts from a new plan."""
        plan = self.plan
        acts = plan.placeholders or plan.bindings or plan.costs or plan.expired
        return not acts and self.layout_after is None


class PlanResult(Struct, frozen=True):
    """A plan that has not been stored, with what it was made from and what it depends on."""

    entry: Entry
    evaluation: Evaluation
    topics: set[Topic]
    reservations: Mapping[Rank, Sequence[Reservation]]
    order: Order | None = None

    def with_order(self) -> "PlanResult":
        """Adds the order for the next move, if it may start. Choosing its steering is costly."""
        if self.order or not (self.entry.plan.may_move and self.evaluation.next_move):
            return self
        return replace(self, order=group_plan.order_for(self.evaluation, self.evaluation.next_move))


class GroupPlanner:
    """Plans a group against the reservations and all groups' records. Planning stores nothing."""

    def __init__(
        self, workloads: WorkloadIndex, budgets: BudgetIndex, settings: Settings, stable: bool
    ) -> None:
        self._workload_index, self._budget_index = workloads, budgets
        self._settings, self._stable = settings, stable
        self.topology = Topology(workloads.snapshot)
        self.reservations = RankedReservations()
        self._failed_targets = FailedTargets()
        self.busy_records: dict[GroupKey, Record] = {}  # those that use slots
        self.slots, self.cordoning = Slots.left_by((), settings), False
        self.in_flight: list[Move] = []

    def update_record(self, key: GroupKey, record: Record | None) -> bool:
        """Updates the limits that all groups share. True if the nodes they avoid have changed."""
        self.busy_records.pop(key, None)
        if record and uses_slots(record):
            self.busy_records[key] = record
        self.slots = Slots.left_by(self.busy_records.values(), self._settings)
        self.in_flight = [move for each in self.busy_records.values() for move in each.moves]
        self.cordoning = any(
            move.steering is Steering.CORDON and move.step in (Step.STARTING, Step.PLACING)
            for move in self.in_flight
        )
        return self._failed_targets.update(key, record)

    def plan(
        self, group: Group, old: Entry | None, siblings: list[Entry], now: float, *, no_slot: bool
    ) -> PlanResult:
        """Plans the group. If it is stuck, plans it again from the room that others leave."""
        tier = Tier.MOVING if group.policy.enforcing else Tier.OBSERVING
        snapshot, reads = self._workload_index.snapshot, ReservationReads()
        all_reserved = View(snapshot, self.topology, self.reservations.total)
        exposure = ExposureCounter(all_reserved, group)
        rank = Rank(tier, exposure.now, group.namespace, group.name, group.policy.name)
        attempts = []
        if may_evacuate(self.topology, group):
            # Whether it has an evacuation to make depends on the room that it would get for one.
            urgent = rank._replace(exposure=rank.exposure._replace(can_wait=False))
            attempts.append(self._evaluate_at(urgent, group, siblings, reads, now))
            rank = urgent if attempts[0].state.evacuating else rank
        if not attempts or (rank.exposure.can_wait and (reads.saw_later or siblings)):
            attempts.append(self._evaluate_at(rank, group, siblings, reads, now))
        if tier is Tier.MOVING and attempts[-1].stuck:
            rank = rank._replace(tier=Tier.HELD)
            if reads.saw_later or siblings:
                attempts.append(self._evaluate_at(rank, group, siblings, reads, now))
        colocates = group.policy.spec.colocate and not group.shadowed_by
        share = RoomSharer(
            # Siblings plan for each other's whole plans, so each takes its room at one rank.
            None if colocates else exposure,
            reads,
            view_at=partial(self._view_at, reads=reads),
            evaluate_at=lambda at: self._evaluate_at(at, group, siblings, reads, now),
            all_reserved=all_reserved,
        ).share(attempts.pop(), rank)
        attempts += share.evaluations
        final = attempts[-1]
        ahead = (each for each in siblings if _goes_first(each, rank) and group.policy.enforcing)
        # A plan that began before we started has had its wait.
        begun = float("-inf") if final.state.in_flight else None
        fleet = FleetState(
            gaining_since=old.gaining_since if old else begun,
            stable=self._stable,
            slots=self.slots._replace(moves=0) if no_slot else self.slots,
            cordoning=self.cordoning,
            in_flight=self.in_flight,
            behind=min((each.plan.name for each in ahead), default=None),
        )
        plan = group_plan.assemble(final, fleet)
        # What made the first attempt stuck may end with time, too.
        times = (plan.wake_at, *(held.until for each in attempts[:-1] for held in each.holds))
        wake_at = min((t for t in times if t and t > now), default=None)
        # No move depends on deletion costs, so they are not worked out for every attempt.
        costs = {} if group.shadowed_by else wanted_costs(final.state.view, group)
        plan = replace(plan, wake_at=wake_at, costs=costs)
        topics = set(limit_topics(final, fleet.slots, cordoning=self.cordoning))
        topics.update(*(topics_of(each, plan, reads) for each in attempts))
        active, workloads = is_active(final, plan), tuple(workloads_in(group))
        looked_at = node_mask(reads.nodes) if WIDE in topics else 0
        entry = Entry(
            key=PlanKey(group.namespace, workloads[0], group.policy.name),
            workloads=workloads,
            rank=rank,
            last_rank=share.last_rank,
            plan=plan,
            urgency=urgency(plan),
            gaining_since=group_plan.gaining_since(final, fleet),
            active=active,
            spans_platforms=not active and spans_platforms(snapshot, group),
            wants_slot=plan.may_move or _lacks_only_a_slot(final, fleet),
            reserved_at=tuple(share.reservations),
            layout_after=final.solution.layout_after if colocates else None,
            capacity_needs=capacity_needs(attempts, looked_at) if active else CapacityNeeds(),
        )
        return PlanResult(entry, final, topics, share.reservations)

    def recount(self, group: Group, old: Entry) -> Entry | None:
        """Updates the entry of a group that was not active. Returns None if it needs a plan."""
        snapshot, schedulers = self._workload_index.snapshot, self._settings.scheduler_names
        plan = recounted(View(snapshot, self.topology, schedulers=schedulers), group, old.plan)
        if plan is None:
            return None
        return replace(old, plan=plan, spans_platforms=spans_platforms(snapshot, group))

    def _view_at(self, rank: Rank, reads: ReservationReads) -> View:
        earlier = EarlierReservations(self.reservations, rank, reads)
        snapshot, schedulers = self._workload_index.snapshot, self._settings.scheduler_names
        return View(snapshot, self.topology, earlier, schedulers=schedulers)

    def _evaluate_at(
        self, rank: Rank, group: Group, siblings: list[Entry], reads: ReservationReads, now: float
    ) -> Evaluation:
        snapshot, namespace = self._workload_index.snapshot, group.namespace
        found = (snapshot.records.find(namespace, str(member.ref)) for member in group.members)
        records = [record for record in found if record]
        state = GroupState(
            group=group,
            view=self._view_at(rank, reads),
            bare_view=self._view_at(FIRST_RANK, reads),
            budget_index=self._budget_index,
            settings=self._settings,
            now=now,
            records=records,
            failed_targets=self._failed_targets.for_group(records, now),
            movable=protections_of(snapshot, group, now, self._settings.scheduler_names),
            siblings=[
                each.layout_after or {} if _goes_first(each, rank) else each.plan.layout
                for each in siblings
            ],
        )
        pods_of = {
            str(member.ref): self._workload_index.pods(namespace, workload)
            for member, workload in zip(group.members, workloads_in(group), strict=True)
        }
        return group_plan.evaluate(state, pods_of)


def _lacks_only_a_slot(evaluation: Evaluation, fleet: FleetState) -> bool:
    if fleet.slots.moves > 0 or evaluation.holds or not evaluation.next_move:
        return False
    return group_plan.assemble(evaluation, fleet.with_a_slot()).may_move


def _goes_first(sibling: Entry, rank: Rank) -> bool:
    """Whether the sibling moves first. If both moved at once, they would only change places."""
    return bool(sibling.plan.moves) and sibling.rank < rank and sibling.rank.tier is not Tier.HELD


def room_in_flight(workload_index: WorkloadIndex, record: Record) -> tuple[Reservation, ...]:
    """Returns the reservations of a record's moves, whose policy may be gone."""
    namespace, ref = record.namespace, record.moves[0].workload
    workloads = sorted({str(move.workload) for move in record.moves})
    pods = tuple(pod for workload in workloads for pod in workload_index.pods(namespace, workload))
    member = Member(ref=ref, workload=workload_index.snapshot.workload(namespace, ref), pods=pods)
    group = Group(
        name=record.group,
        policy=Policy(namespace=namespace, name="", spec=Spec(selector=LabelSelector())),
        members=(member,),
        rules=(),
        template=next_template(workload_index.snapshot, member),
    )
    return with_moves_done(View(workload_index.snapshot), group).reservations
