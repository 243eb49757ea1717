"""Stores the groups' plans, and queues those that must be made again."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from respread.model.group import Group
from respread.model.keys import GroupKey, PolicyKey
from respread.model.policy import Policy
from respread.planning.cache.capacity import (
    CapacityChanges,
    CapacityCheck,
    CapacityNeeds,
    covering,
    node_mask,
)
from respread.planning.cache.dependency_index import (
    FAILED_TARGETS,
    WIDE,
    DependencyIndex,
    inactive_selectors,
    inactive_topics,
    repelled_by,
    selectors_of,
)
from respread.planning.cache.entries import Entry, GroupPlanner, PlanResult, room_in_flight
from respread.planning.cache.exposure import Exposure
from respread.planning.cache.plan_queue import PlanKey, PlanQueue
from respread.planning.cache.postponements import Postponements
from respread.planning.cache.ranked_reservations import FIRST_RANK, Rank, Tier
from respread.planning.cache.settled import SettledGroup
from respread.planning.cache.waiting_groups import WaitingGroups
from respread.planning.scheduler.reservations import Reservation
from respread.planning.summary import failed_group, urgency
from respread.planning.workloads.groups import group_around, workloads_in
from respread.planning.workloads.workload_index import WorkloadIndex

# Each group under `colocate` depends on all the others, so their number must have a bound.
MAX_COLOCATED = 64
_RETRY_AFTER_FAILURE = 60.0


class PlanCache:
    """Owns the plans, their reservations and the queue. Others only read its attributes."""

    def __init__(
        self, workload_index: WorkloadIndex, planner: GroupPlanner, *, queued: bool
    ) -> None:
        self._workload_index, self._snapshot = workload_index, workload_index.snapshot
        self._planner, self._queued = planner, queued
        self.dependencies, self.queue = DependencyIndex(), PlanQueue()
        self.capacity = CapacityChanges()
        self.changed: set[PolicyKey] = set()  # since `take_changed`
        self.unplanned: dict[PolicyKey, set[str]] = {}  # workloads, since the policy changed
        self._entries: dict[PolicyKey, dict[str, Entry]] = {}  # by each of the group's workloads
        self.waiting = WaitingGroups()
        self._last_rank = FIRST_RANK  # that any plan has had
        # By node, the most that any plan which read it needs: most changes are ruled out at once.
        self._needs_on: dict[str, CapacityNeeds] = {}
        self.postponements = Postponements()
        self._settled: dict[PlanKey, SettledGroup] = {}  # while only their own pods change
        self._timers: list[tuple[float, PlanKey]] = []

    def entry(self, key: PlanKey) -> Entry | None:
        return self._entries.get(key.policy_key, {}).get(key.workload)

    def entries(self, policy: PolicyKey) -> list[Entry]:
        held = self._entries.get(policy, {})
        return [entry for workload, entry in held.items() if workload == entry.key.workload]

    def size(self, policy: PolicyKey) -> int:
        return len(self._entries.get(policy, ()))

    def colocates(self, key: PlanKey) -> bool:
        policy = self._snapshot.policies.find(*key.policy_key)
        return isinstance(policy, Policy) and policy.spec.colocate is not None

    def colocated(self, key: PlanKey) -> list[Entry]:
        """Returns the groups to co-locate with, if this one is among the first by name."""
        if not self.colocates(key):
            return []
        others = [e for e in self.entries(key.policy_key) if e.key != key]
        firsts = heapq.nsmallest(MAX_COLOCATED, others, key=lambda entry: entry.key)
        if len(firsts) == MAX_COLOCATED and firsts.pop().key < key:
            return []
        return [entry for entry in firsts if entry.layout_after is not None]

    def mark_unplanned(self, key: PlanKey) -> None:
        self.unplanned.setdefault(key.policy_key, set()).add(key.workload)

    def mark_changed(self, policies: Iterable[PolicyKey]) -> None:
        self.changed.update(policies)

    def take_changed(self, due: Callable[[PolicyKey], bool]) -> set[PolicyKey]:
        taken = set(filter(due, self.changed))
        self.changed -= taken
        return taken

    def update_record(self, key: GroupKey) -> None:
        """Applies a changed record. Its moves hold room and slots even if their policy is gone."""
        record = self._snapshot.records.find(*key)
        if self._planner.update_record(key, record):
            self.enqueue(self.dependencies.in_topic(FAILED_TARGETS))
        room = room_in_flight(self._workload_index, record) if record and record.moves else ()
        self._reserve({Rank(Tier.IN_FLIGHT, Exposure(), *key, ""): room})

    def update_moves(self, workloads: Collection[GroupKey]) -> None:
        """Updates the reservations of the moves in flight of workloads whose pods have changed."""
        for key, record in list(self._planner.busy_records.items()):
            if any((key.namespace, str(move.workload)) in workloads for move in record.moves):
                self.update_record(key)

    def has_backlog(self, now: float) -> bool:
        """Whether the queue has a plan that cannot wait.

        Then none waits, since that one could find room taken by an outdated reservation.
        """
        if not (self.queue and (postponed := self.postponements.at(now))):
            return bool(self.queue)
        return bool(self.unplanned) or not all(
            key[:2] in postponed and (entry := self.entry(key)) and entry.at_most_moves
            for key in self.queue
        )

    def pop(self, now: float, *, fair: bool, limits_first: bool) -> PlanKey | None:
        """Takes the next group to plan."""
        backlog = self.has_backlog(now)
        if (limits_first or not backlog) and (key := self.outdated_by_limits()):
            return key
        return self.queue.pop(fair=fair) if backlog else None

    def unsettle(self, key: PlanKey) -> None:
        """Notes that more than the group's own pods may have changed."""
        self._settled.pop(key, None)

    def enqueue(
        self, keys: Iterable[PlanKey], *, urgent: bool = False, only_pods: bool = False
    ) -> None:
        for key in keys:
            if not only_pods:
                self.unsettle(key)
            entry = self.entry(key)
            rank = entry.rank if entry else Rank(Tier.MOVING, Exposure(), *key)
            self.queue.add(key, rank, urgent=urgent or bool(entry and entry.plan.in_flight))

    def enqueue_all(self) -> None:
        self._needs_on.clear()
        keys = [entry.key for policy in self._entries for entry in self.entries(policy)]
        self.enqueue(keys)
        self.waiting.note_node_change(keys)

    def next_wake(self) -> float | None:
        while self._timers:
            moment, key = self._timers[0]
            if (entry := self.entry(key)) and entry.plan.wake_at == moment:
                return moment
            heapq.heappop(self._timers)
        return None

    def enqueue_due(self, now: float) -> None:
        while (moment := self.next_wake()) is not None and moment <= now:
            self.enqueue([heapq.heappop(self._timers)[1]])

    def outdated_by_limits(self) -> PlanKey | None:
        """Returns one plan made before an operator-wide limit was reached or freed.

        These are taken one at a time: the next move to start often puts the old state back.
        """
        limits = self._planner.slots.reached()
        if self._slots_go_to_others():
            del limits["moves"]
        slots = (("slots", limit, not reached) for limit, reached in limits.items())
        for topic in (*slots, ("cordoning", not self._planner.cordoning)):
            for key in self.dependencies.in_topic(topic):
                return key
        return None

    def _slots_go_to_others(self, than: GroupKey | None = None) -> bool:
        """Whether slots are free, and each is about to be taken by a group that waits already."""
        return self._queued and 0 < self._planner.slots.moves <= self.waiting.others(than)

    def _reserve(self, by_rank: Mapping[Rank, Iterable[Reservation]]) -> None:
        """Replaces reservations of one group. Call `enqueue_by_capacity` afterwards."""
        changed: list[Reservation] = []
        ranks = []
        for rank, reservations in by_rank.items():
            withdrawn, made = self._planner.reservations.set(rank, reservations)
            for held in withdrawn:
                self.capacity.add(held.node, held.pod, rank)
            for held in made:
                self.capacity.add(held.node, None, rank)
            if withdrawn or made:
                changed += (*withdrawn, *made)
                ranks.append(rank)
        if changed:
            self._enqueue_by_affinity(changed, min(ranks))

    def _enqueue_by_affinity(self, changed: list[Reservation], rank: Rank) -> None:
        """Queues other plans after `rank` whose rules match these pods, or that they repel."""
        keys: set[PlanKey] = set()
        last = None
        for held in changed:
            if last != (last := (held.pod.labels, held.pod.shape)):
                keys.update(self.dependencies.selecting(held.pod))
                keys.update(*map(self.dependencies.in_topic, repelled_by(held.pod)))
        later = (e for e in map(self.entry, keys) if e and e.active and e.last_rank > rank)
        self.enqueue(entry.key for entry in later if entry.rank[2:] != rank[2:])

    def enqueue_by_capacity(self, planned: PlanKey | None = None) -> None:
        """Queues the plans that changes of room may alter, but for the one just `planned`."""
        capacity, since, nodes = self.capacity, self.capacity.since, self._snapshot.nodes
        # As in a first pass, where each reservation is made after all the plans that there are.
        if since is not None and since >= self._last_rank:
            capacity.freed.clear()
        if not capacity:
            return
        check = CapacityCheck(self._snapshot, self._planner.topology, self._planner.reservations)

        def concerned(keys: Iterable[PlanKey]) -> Iterator[Entry]:
            for key in keys:
                entry = self._entries[key.policy_key][key.workload]
                after = since is None or entry.last_rank > since
                if after and key != planned and key not in self.queue:
                    yield entry

        changed = [(nodes[name], freed) for name, freed in capacity.freed.items() if name in nodes]
        for node, freed in changed:
            needs = self._needs_on.get(node.name)
            if needs is None or not check.was_tight(node, freed, needs):
                continue
            for entry in concerned(self.dependencies.in_topic(node.name)):
                if check.was_tight(node, freed, entry.capacity_needs):
                    self.enqueue([entry.key])
        opened = [(node, freed, node_mask([node.name])) for node, freed in changed if freed]
        for entry in concerned(self.dependencies.in_topic(WIDE) if opened else ()):
            wants = entry.capacity_needs
            if any(
                wants.looked_at & mask
                and check.was_tight(node, freed, wants)
                and check.is_open(node, wants, entry.rank)
                for node, freed, mask in opened
            ):
                self.enqueue([entry.key])
        capacity.freed.clear()

    def group(self, key: PlanKey) -> Group | None:
        policy = self._snapshot.policies.find(*key.policy_key)
        valid = policy if isinstance(policy, Policy) else None
        return group_around(self._workload_index, valid, key.workload) if valid else None

    def compute(
        self, group: Group, now: float, newer: Iterable[Entry] = (), *, picked: bool = True
    ) -> PlanResult:
        """Plans a group and stores nothing. `newer` entries stand in for its siblings' own.

        A group that the queue has not `picked` is shown no slot that others are about to take.
        """
        key = PlanKey(group.namespace, next(iter(workloads_in(group))), group.policy.name)
        updated = {entry.key: entry for entry in newer}
        siblings = [] if group.shadowed_by else [updated.get(e.key, e) for e in self.colocated(key)]
        old = self.entry(key)
        picked = picked or bool(old and old.plan.may_move)
        no_slot = not picked and self._slots_go_to_others(GroupKey(group.namespace, group.name))
        return self._planner.plan(group, old, siblings, now, no_slot=no_slot)

    def recount(self, key: PlanKey, now: float) -> bool:
        """Does less than `replan`, if the group's makeup is known. Says whether it did."""
        settled, old = self._settled.get(key), self.entry(key)
        if settled is None or old is None:
            return False
        group = None
        try:
            if (group := settled.now(self._workload_index)) is None:
                return False
            if (new := self._planner.recount(group, settled.inactive)) is None:
                new = self._store(self.compute(group, now, picked=False)).entry
            elif old.active:
                self._replace(key, new)
                self.dependencies.update(key, inactive_topics(group), inactive_selectors(group))
            else:
                self._entries[key.policy_key][key.workload] = new
                if new.plan != old.plan:
                    self.changed.add(key.policy_key)
            self._settled[key] = settled if new.active else settled._replace(inactive=new)
        except Exception as error:
            self.fail(key, group, error, now)
        self.enqueue_by_capacity(planned=key)
        return True

    def replan(self, key: PlanKey, now: float, *, picked: bool = False) -> PlanResult | None:
        """Plans the workload's group and stores the plan, or drops it if the group is gone."""
        self.queue.discard(key)
        group = None
        try:
            if group := self.group(key):
                result = self._store(self.compute(group, now, picked=picked))
                entry, index = result.entry, self._workload_index
                if not entry.active and (settled := SettledGroup.of(index, group, entry)):
                    self._settled[entry.key] = settled
                return result
        except Exception as error:
            self.fail(key, group, error, now)
        else:
            self._replace(key, None)
        finally:
            self.enqueue_by_capacity(planned=key)
        return None

    def _store(self, result: PlanResult) -> PlanResult:
        entry, final = result.entry, result.evaluation
        self._replace(entry.key, entry)
        self.dependencies.update(entry.key, result.topics, selectors_of(final, active=entry.active))
        needs = CapacityNeeds(most=entry.capacity_needs.most, spare=entry.capacity_needs.spare)
        for topic in result.topics:
            if isinstance(topic, str):
                self._needs_on[topic] = covering(self._needs_on.get(topic), needs)
        self._reserve(result.reservations)
        return result

    def fail(self, key: PlanKey, group: Group | None, error: Exception, now: float) -> None:
        workloads = tuple(workloads_in(group)) if group else (key.workload,)
        key = key._replace(workload=workloads[0])
        name = group.name if group else key.workload
        plan = failed_group(name, error, now + _RETRY_AFTER_FAILURE)
        rank = Rank(Tier.HELD, Exposure(), *key)
        entry = Entry(
            key=key,
            workloads=workloads,
            rank=rank,
            last_rank=rank,
            plan=plan,
            urgency=urgency(plan),
        )
        self._replace(key, entry)

    def _replace(self, key: PlanKey, new: Entry | None) -> None:
        if new:
            self._last_rank = max(self._last_rank, new.last_rank)
        policy = key.policy_key
        held = self._entries.setdefault(policy, {})
        workloads = new.workloads if new else (key.workload,)
        olds = list({held[each].key: held[each] for each in workloads if each in held}.values())
        for old in olds:
            for workload in old.workloads:
                del held[workload]
            self.dependencies.update(old.key, (), ())
            self.unsettle(old.key)
            self.waiting.discard(old)
        if new:
            self.waiting.add(new)
        for workload in workloads:
            self.queue.discard(key._replace(workload=workload))
            if new:
                held[workload] = new
        if not held:
            del self._entries[policy]
        for old in olds:
            self.enqueue(key._replace(workload=w) for w in old.workloads if w not in workloads)
            kept = new.reserved_at if new else ()
            self._reserve({rank: () for rank in old.reserved_at if rank not in kept})
            if new and old.key != new.key and old.reserved_at:
                self.enqueue([new.key])  # It was planned as if that room were another group's.
        siblings = []
        if _as_siblings(olds) != _as_siblings([new] if new else []):
            firsts = sorted(entry.key for entry in self.entries(policy))[: MAX_COLOCATED + 1]
            siblings = [other for other in firsts if other != key]
            self.enqueue(siblings)
        if (unplanned := self.unplanned.get(policy)) is not None:
            unplanned.difference_update(workloads)
            # One that was planned before its siblings could seem balanced when it is not.
            unplanned.update(other.workload for other in siblings)
            if not unplanned:
                del self.unplanned[policy]
                self.changed.add(policy)
        if [old.plan for old in olds] != ([new.plan] if new else []):
            self.changed.add(policy)
        if new and new.plan.wake_at is not None:
            self._set_timer(new.plan.wake_at, key)

    def _set_timer(self, moment: float, key: PlanKey) -> None:
        heapq.heappush(self._timers, (moment, key))
        size = len(self._timers)
        # A group that is planned often leaves many timers that are stale or duplicates.
        if size >= 1024 and not size & (size - 1):
            valid = {c for c in self._timers if (e := self.entry(c[1])) and e.plan.wake_at == c[0]}
            if len(valid) <= size // 2:
                self._timers = sorted(valid)


def _as_siblings(entries: Iterable[Entry]) -> list[tuple[object, ...]]:
    """Returns the parts of these plans that other groups under `colocate` depend on."""
    return [
        (e.rank, e.plan.layout, e.layout_after, bool(e.plan.moves))
        for e in entries
        if e.layout_after is not None
    ]
