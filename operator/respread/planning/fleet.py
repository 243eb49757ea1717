"""Plans every policy, and keeps the plans current by planning again only what a change touches.

The commands are `note`, which marks what has changed, `step`, which plans the next group that the
marks concern, and `replan`. All else changes no plan and no reservation.
"""

from contextlib import suppress
from functools import partial
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from respread.model.keys import GroupKey, PolicyKey
from respread.model.plan import GroupPlan, Order, Placeholder, PolicyPlan
from respread.model.policy import Policy, Strategy
from respread.model.reasons import Reason
from respread.model.records import Move, Record
from respread.model.settings import Settings
from respread.model.snapshot import Change, Snapshot
from respread.planning.cache.debouncer import Debouncer
from respread.planning.cache.dirty_set import DirtySet
from respread.planning.cache.entries import Entry, GroupPlanner, PlanResult
from respread.planning.cache.plan_cache import PlanCache
from respread.planning.cache.plan_queue import PlanKey
from respread.planning.cache.ranked_reservations import Rank
from respread.planning.moves.contention import races_a_move, surge_is_starting
from respread.planning.scheduler.topology import deleting_taint, unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.group_state import no_worse
from respread.planning.solver.like_nodes import landed_like_target
from respread.planning.summary import policy_plan
from respread.planning.workloads.budget_index import BudgetIndex
from respread.planning.workloads.workload_index import Selection, WorkloadIndex

_MATCHED_IN_A_STEP = 200
_GROUPS_READ_A_STEP = 100
_REUSED_FOR = 0.1  # seconds: a move's checks take less, unless the API server is slow


def plan_all(snapshot: Snapshot, settings: Settings, now: float) -> list[PolicyPlan]:
    """Plans every policy once, sorted by namespace and name. Skew counts as already stable."""
    fleet = Fleet(snapshot, settings, one_shot=True)
    while fleet.due(now):
        fleet.step(now)
    keys = sorted((policy.namespace, policy.name) for policy in snapshot.policies.every())
    return [plan for key in keys if (plan := fleet.plan(*key))]


def _may_still_move(result: PlanResult, now: float) -> bool:
    """Whether the plan lets a move start, and time alone has not outdated it."""
    plan, made = result.entry.plan, result.evaluation.state.now
    return plan.may_move and made <= now < min(made + _REUSED_FOR, plan.wake_at or float("inf"))


class Fleet:
    """Keeps every plan current. Call `note` for each change to the snapshot before all else."""

    def __init__(
        self,
        snapshot: Snapshot,
        settings: Settings,
        *,
        one_shot: bool = False,
        gather: float = 0.0,
        queued: bool = False,
    ) -> None:
        """`queued` says that a queue hands each free slot to one of `wanting_slots`."""
        self._snapshot, self._one_shot = snapshot, one_shot
        index, budgets = WorkloadIndex(snapshot), BudgetIndex(snapshot)
        self._workload_index = index
        self._planner = GroupPlanner(index, budgets, settings, stable=one_shot)
        self._cache = PlanCache(index, self._planner, queued=queued)
        self._changes = DirtySet(index, budgets, self._cache.dependencies, self._cache.capacity)
        self._selections: dict[GroupKey, Selection] = {}
        # By namespace: the policies that have changed, and the workloads yet to be matched to them.
        self._changed_policies: dict[str, set[str]] = {}
        self._unmatched: dict[str, dict[str, None]] = {}
        self._touched: dict[GroupKey, None] = {}  # changed workloads, yet to be matched
        self._debouncer = Debouncer(gather)
        self._plans: dict[PolicyKey, PolicyPlan] = {}
        # The last `replan`, which spares the next query its work. Emptied by any other command.
        self._replanned: dict[tuple[PlanKey, float], PlanResult | None] = {}
        self._latest: PlanResult | None = None  # the last plan made, until anything changes
        self._started, self._steps = False, 0
        for policy in snapshot.policies.every():
            self._changes.note(Change(None, policy))
        for record in snapshot.records.every():
            self._cache.update_record(GroupKey(record.namespace, record.group))

    @property
    def free_slots(self) -> int:
        """How many more moves `--max-in-flight` allows."""
        return self._planner.slots.moves

    def wanting_slots(self) -> dict[GroupKey, Rank]:
        """Returns the groups whose next move needs nothing but a slot, each with its rank."""
        entries = self._cache.waiting.in_line().items()
        return {key: e.rank for key, e in entries if not self._awaits_plans(e.key.policy_key)}

    def note(self, change: Change) -> None:
        """Marks what the change touches. A record's slots and reservations apply at once."""
        old, new = change
        if isinstance(new, Record) and old and replace(old, ended=new.ended) == new:
            return  # No plan reads the log of ended moves.
        self._replanned.clear()
        self._latest = None
        self._changes.note(change)
        if isinstance(record := new or old, Record):
            self._cache.update_record(key := GroupKey(record.namespace, record.group))
            if record.moves:
                self._cache.waiting.note_move(key)

    def postpone(self, key: GroupKey, now: float) -> None:
        """Lets the group's plan lag for a moment, while its next move is checked or placed."""
        self._cache.postponements.add(key, now)

    def end_postponement(self, key: GroupKey) -> None:
        self._cache.postponements.discard(key)

    def due(self, now: float) -> bool:
        """Whether `step` has work to do."""
        cache = self._cache
        if self._changes or self._touched or self._unmatched or cache.changed:
            return True
        if cache.has_backlog(now) or cache.outdated_by_limits() or self._debouncer.due(now):
            return True
        moments = (cache.next_wake(), cache.postponements.next_end)
        return any(moment is not None and moment <= now for moment in moments)

    def next_wake(self) -> float | None:
        cache = self._cache
        requeue_times = (
            cache.next_wake(),
            cache.postponements.next_end,
            self._debouncer.next_release,
        )
        return min((t for t in requeue_times if t is not None), default=None)

    def step(self, now: float) -> set[PolicyKey]:
        """Does a little work. Returns the policies whose plan may have changed or is gone."""
        cache = self._cache
        self._catch_up(now)
        self._touched.update(dict.fromkeys(self._debouncer.release(now)))
        self._match_touched(_MATCHED_IN_A_STEP)
        cache.enqueue_due(now)
        cache.postponements.expire(now)
        self._steps += 1
        # A free slot should not wait for the backlog.
        limits_first = self.free_slots > 0 and self._steps % 2 == 1
        # Groups are not planned out of order just because others are yet to be matched.
        if self._unmatched and (not self._started or self._steps % 2 or not cache.queue):
            self._latest = None
            self._match_some()
        elif key := cache.pop(now, fair=not self._one_shot, limits_first=limits_first):
            self._started = True
            self._latest = None if cache.recount(key, now) else cache.replan(key, now)
        changed = cache.take_changed(partial(self._should_report, now=now))
        for policy in changed:
            self._plans.pop(policy, None)
        return changed

    def replan(self, namespace: str, group: str, now: float, *, reuse: bool = False) -> None:
        """Plans the group now, ahead of the queue, and stores its plan and reservations.

        With `reuse`, the last plan will do if it is this group's, new, and nothing has changed.
        """
        result, self._latest = self._latest if reuse else None, None
        self._catch_up(now)
        if (key := self._plannable(namespace, group)) is None:
            return
        if self._cache.colocates(key):
            self._match_touched(len(self._touched))
            # A sibling's stale layout could draw this group to where the sibling no longer is.
            for entry in self._cache.colocated(key):
                if entry.key in self._cache.queue:
                    self._cache.replan(entry.key, now)
            result = None
        if result is None or result.entry.key != key or not _may_still_move(result, now):
            result = self._cache.replan(key, now, picked=True)
        try:
            self._replanned[key, now] = self._latest = result.with_order() if result else None
        except Exception as error:
            self._cache.fail(key, result.evaluation.state.group if result else None, error, now)

    def plan(self, namespace: str, policy: str) -> PolicyPlan | None:
        """Returns the policy's plan, or None until all its groups are planned for this spec."""
        key = PolicyKey(namespace, policy)
        found = self._snapshot.policies.find(namespace, policy)
        if found is None or self._awaits_plans(key):
            return None
        if key not in self._plans or key in self._cache.changed:
            entries = sorted(self._cache.entries(key), key=attrgetter("urgency"))
            self._plans[key] = policy_plan(found, tuple(entry.plan for entry in entries))
        return self._plans[key]

    def governing_policy(self, namespace: str, workload: str) -> str | None:
        """Names the policy that governs the workload, valid or not."""
        return self._workload_index.selection(namespace, workload).holder

    def group_plan(self, namespace: str, group: str) -> GroupPlan | None:
        """Returns the group's stored plan under the policy that governs it."""
        key = self._governing_key(namespace, group)
        entry = self._cache.entry(key) if key else None
        return entry.plan if entry and not entry.plan.shadowed_by else None

    def fresh_plan(self, namespace: str, group: str, now: float) -> GroupPlan | None:
        """Returns the plan for the snapshot as it is, which the stored plan may lag behind."""
        if (result := self._preview(namespace, group, now)) is None:
            stored = self.group_plan(namespace, group)
            failed = stored and stored.reason is Reason.PLANNING_FAILED
            return stored if failed or not self._plannable(namespace, group) else None
        return None if result.entry.plan.shadowed_by else result.entry.plan

    def order(self, namespace: str, group: str, now: float) -> Order | None:
        """Returns the group's next move on the snapshot as it is, if nothing blocks it."""
        with suppress(Exception):  # `replan` reports it, as PlanningFailed.
            result = self._preview(namespace, group, now)
            return result.with_order().order if result else None
        return None

    def as_good(self, move: Move, namespace: str, group: str, node: str, now: float) -> bool:
        """Whether a replacement on `node` leaves the group as well off as on the move's target."""
        if node == move.target:
            return True
        result = self._preview(namespace, group, now)
        if result is None or node == move.source or node not in self._snapshot.nodes:
            return False
        new = self._snapshot.pods.find(namespace, move.replacement or "")
        host = self._snapshot.nodes[node]
        if unavailable(host) or (new and deleting_taint(new, host)):
            return False
        landed = result.evaluation.state.solve_with_replacement_on
        return no_worse(landed(move, node), landed(move, move.target))

    def landed_like_target(self, move: Move, namespace: str, group: str) -> bool:
        """Whether it is plain, with no plan, that the bound replacement's node is `as_good`."""
        key = self._governing_key(namespace, group)
        found = self._cache.group(key) if key else None
        view = View(self._snapshot, self._planner.topology)
        return found is not None and landed_like_target(view, found, move)

    def still_gains(self, move: Move, namespace: str, group: str, now: float) -> bool:
        """Whether finishing a move in flight leaves the group better off than undoing it."""
        result = self._preview(namespace, group, now)
        if result is None or move.source not in self._snapshot.nodes:
            return True
        landed = result.evaluation.state.solve_with_replacement_on
        return not no_worse(landed(move, move.source), landed(move, move.target))

    def races_a_move(self, placeholder: Placeholder, now: float) -> bool:
        """Whether a new placeholder could be given room that any group's move is about to need."""
        planner = self._planner
        reserved = View(self._snapshot, planner.topology, planner.reservations.total)
        return races_a_move(placeholder, reserved, planner.in_flight, now)

    def races_a_surge(self, namespace: str, now: float) -> bool:
        """Whether a new placeholder could take quota that any group's surge is about to need.

        Its size is no guide, since a LimitRange or a webhook may add to it.
        """
        if namespace not in self._snapshot.quotas:
            return False
        waiting = self._cache.waiting.in_line().items()
        plans = (entry.plan for key, entry in waiting if key.namespace == namespace)
        return surge_is_starting(self._snapshot, namespace, now) or any(
            plan.may_move and plan.moves[0].strategy is Strategy.SURGE for plan in plans
        )

    def _should_report(self, policy: PolicyKey, now: float) -> bool:
        """Whether to report a changed policy in this step. Large ones are reported in batches."""
        cache = self._cache
        period = cache.size(policy) // _GROUPS_READ_A_STEP + 1
        return self._steps % period == 0 or not (
            cache.has_backlog(now) or cache.outdated_by_limits()
        )

    def _governing_key(self, namespace: str, group: str) -> PlanKey | None:
        holder = self.governing_policy(namespace, group)
        valid = holder and isinstance(self._snapshot.policies.find(namespace, holder), Policy)
        return PlanKey(namespace, group, holder) if holder and valid else None

    def _plannable(self, namespace: str, group: str) -> PlanKey | None:
        """Returns the group's key, unless it depends on siblings that have no plan yet."""
        key = self._governing_key(namespace, group)
        waits = key and self._cache.colocates(key) and self._awaits_plans(key.policy_key)
        return None if waits else key

    def _preview(self, namespace: str, group: str, now: float) -> PlanResult | None:
        """Plans the group, and its siblings that may be stale, and stores nothing."""
        cache = self._cache
        if (key := self._plannable(namespace, group)) is None:
            return None
        if (key, now) in self._replanned:
            return self._replanned[key, now]
        dirty = self._changes or self._touched
        stale = [each.key for each in cache.colocated(key) if dirty or each.key in cache.queue]
        with suppress(Exception):  # `step` and `replan` report it, as PlanningFailed.
            newer = [cache.compute(g, now).entry for g in map(cache.group, stale) if g]
            return cache.compute(found, now, newer) if (found := cache.group(key)) else None
        return None

    def _catch_up(self, now: float) -> None:
        """Queues the groups that the noted changes concern."""
        changes, cache = self._changes, self._cache
        self._replanned.clear()
        if not changes:
            return
        for namespace, name in changes.policies:
            self._changed_policies.setdefault(namespace, set()).add(name)
        for namespace in sorted({namespace for namespace, _ in changes.policies}):
            self._unmatched[namespace] = dict.fromkeys(self._workload_index.workloads(namespace))
        cache.update_moves(changes.workloads)
        if changes.nodes:
            cache.enqueue_all()
        self._enqueue_workloads(now)
        for topic in changes.topics:
            cache.enqueue(cache.dependencies.in_topic(topic))
        cache.enqueue_by_capacity()
        changes.clear()

    def _enqueue_workloads(self, now: float) -> None:
        """Queues the groups of changed workloads, except those that the debouncer delays."""
        changes, cache = self._changes, self._cache
        for name in changes.edited:
            for policy in self._selections.get(name, Selection()).policies:
                cache.unsettle(PlanKey(*name, policy))
        for key in changes.keys:
            cache.unsettle(key)
        waiting = {name for name in changes.workloads if self._may_wait(name, now)}
        self._touched.update(dict.fromkeys(changes.workloads - waiting))
        for name in changes.readiness:
            entries = filter(None, self._entries_of(name))
            keys = [entry.key for entry in entries if entry.active or entry.spans_platforms]
            if keys and self._may_wait(name, now):
                waiting.add(name)
            else:
                cache.enqueue(keys, urgent=True, only_pods=True)
        watching = filter(None, map(cache.entry, changes.if_active))
        counting = filter(None, map(cache.entry, changes.counting))
        concerned = (
            *changes.keys,
            *(entry.key for entry in watching if entry.active),
            *(entry.key for entry in counting if entry.plan.blockers),
        )
        due = (key for key in concerned if (key.namespace, key.workload) not in waiting)
        cache.enqueue(due, only_pods=True)

    def _entries_of(self, name: GroupKey) -> list[Entry | None]:
        policies = self._selections.get(name, Selection()).policies
        return [self._cache.entry(PlanKey(*name, policy)) for policy in policies]

    def _may_wait(self, name: GroupKey, now: float) -> bool:
        """Whether to delay planning the workload. Only plans that lead to no action may wait."""
        entries = self._entries_of(name)
        idle = entries and all(entry and entry.only_reports for entry in entries)
        return bool(idle) and name not in self._changes.records and self._debouncer.holds(name, now)

    def _match_touched(self, most: int) -> None:
        for key in list(islice(self._touched, most)):
            del self._touched[key]
            self._match(*key, touched=True)

    def _match_some(self) -> None:
        budget = _MATCHED_IN_A_STEP
        while self._unmatched and budget > 0:
            namespace = next(iter(self._unmatched))
            workloads = self._unmatched.pop(namespace)
            for workload in list(islice(workloads, budget)):
                del workloads[workload]
                self._match(namespace, workload, touched=False)
                budget -= 1
            if workloads:
                self._unmatched[namespace] = workloads
                continue
            names = self._changed_policies.pop(namespace, ())
            self._cache.mark_changed(PolicyKey(namespace, name) for name in names)

    def _match(self, namespace: str, workload: str, *, touched: bool) -> None:
        """Matches the workload to the policies that select it, and queues the affected groups."""
        key = GroupKey(namespace, workload)
        before = self._selections.pop(key, Selection())
        after = self._workload_index.selection(namespace, workload)
        if after.policies:
            self._selections[key] = after
        changed = self._changed_policies.get(namespace, ())
        record = self._planner.busy_records.get(key)
        urgent = self._started or bool(record and record.moves)
        # An observing policy's plan says whether the holder enforces.
        all_stale = before != after or after.holder in changed
        for policy in before.policies | after.policies:
            stale = all_stale or policy in changed
            if stale or touched:
                self._cache.enqueue([PlanKey(*key, policy)], urgent=urgent, only_pods=not stale)
            if policy in changed:
                self._cache.mark_unplanned(PlanKey(*key, policy))

    def _awaits_plans(self, policy: PolicyKey) -> bool:
        unmatched = policy.name in self._changed_policies.get(policy.namespace, ())
        return unmatched or policy in self._changes.policies or policy in self._cache.unplanned
