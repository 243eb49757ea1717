"""The leader's loop: it plans what has changed, and hands each new plan to those that act on it."""

import asyncio
import contextlib
from collections.abc import Iterator

from respread.control.context import Context
from respread.control.moves.queue import MoveQueue
from respread.control.moves.scale_up_recorder import ScaleUpRecorder
from respread.control.reconcilers.archive import HistoryArchiver
from respread.control.reconcilers.events import EventReconciler
from respread.control.reconcilers.gc import GarbageCollector
from respread.control.reconcilers.namespaces import NamespaceReconciler
from respread.control.reconcilers.outages import OutageTracker
from respread.control.reconcilers.shortfalls import ShortfallTracker
from respread.control.reconcilers.status import StatusReconciler
from respread.control.state.policy_cache import PolicyCache
from respread.control.webhook.registration import WebhookRegistration
from respread.control.workqueue import RetryLaterError, Tasks, WorkQueue, yield_to_other_tasks
from respread.kube.resources.history import HistoryStore
from respread.model.keys import GroupKey, PolicyKey
from respread.model.objects import Workload
from respread.model.plan import PolicyPlan
from respread.model.policy import InvalidPolicy, Policy
from respread.model.records import Record
from respread.model.snapshot import Change

# While nothing moves, changes within this time are planned together, which costs less CPU.
PLANNING_INTERVAL = 0.2
PLANNING_SLICE = 0.002


class SpreadController:
    """Runs planning, moves and the reconcilers, for as long as this replica holds the Lease."""

    def __init__(
        self,
        context: Context,
        policies: PolicyCache,
        registration: WebhookRegistration | None,
        placeholder_image: str,
        history: HistoryStore,
    ) -> None:
        self._context = context
        self._policies = policies
        self._policy_changed = asyncio.Event()
        self._tasks = tasks = Tasks()
        self._moves = MoveQueue(context, tasks, registration, policies.synced)
        store = self._moves.store
        self._namespaces = NamespaceReconciler(context, policies, tasks, placeholder_image, store)
        self._events = EventReconciler(context.snapshot, context.post)
        self._statuses = StatusReconciler(context, policies, tasks, self._events)
        self._gc = GarbageCollector(context)
        self._mark_queue = WorkQueue("remove a mark", self._gc.reconcile, tasks)
        self._prune_queue = WorkQueue("remove unused records", self._prune_records, tasks)
        self._archiver = HistoryArchiver(context, tasks, history, store)
        self._trackers = (
            self._archiver,
            OutageTracker(context, store),
            ScaleUpRecorder(context.snapshot, context.record_cache, store),
            ShortfallTracker(context, store),
            self._namespaces,
        )

    @property
    def in_flight(self) -> int:
        return self._moves.in_flight

    def plans(self) -> Iterator[PolicyPlan]:
        for policy in self._context.snapshot.policies.every():
            if plan := self._context.fleet.plan(policy.namespace, policy.name):
                yield plan

    async def run(self) -> None:
        """Takes over what the last leader left, then plans until it is cancelled."""
        context = self._context
        context.state.listeners.append(self._on_change)
        self._policies.status_listeners.append(self._statuses.add)
        try:
            for record in list(context.snapshot.records.every()):
                self._moves.resume(record)
            for tracker in self._trackers:
                tracker.catch_up()
            for name in self._policies.cluster_policies.names():
                self._statuses.add(PolicyKey("", name))
            self._prune_queue.add(None)
            self._queue_marks()
            await self._loop()
        finally:
            context.state.listeners.remove(self._on_change)
            self._policies.status_listeners.remove(self._statuses.add)
            await self._tasks.cancel()
            self._events.close()

    async def resolve_moves(self, why: str, *, handing_over: bool) -> None:
        """Finishes or undoes the moves that need not be left, and stores the records."""
        context = self._context
        keys = [GroupKey(r.namespace, r.group) for r in context.snapshot.records.every()]
        context.stopping, context.handing_over = why, handing_over
        context.state.notify()
        await context.state.wait_for(lambda: not self.in_flight)
        await asyncio.gather(
            *map(context.record_cache.flush, keys), *map(self._gc.reconcile, self._gc.marked())
        )

    async def _loop(self) -> None:
        context, state = self._context, self._context.state
        just_planned = False
        while True:
            await state.wait_for(lambda: state.synced)
            planned = self._plan_a_slice()
            self._moves.dispatch()
            if planned:
                await yield_to_other_tasks()
            elif just_planned and self._moves.idle:
                await self._gather_changes()
            else:
                wake = context.fleet.next_wake()
                await state.notified(None if wake is None else max(wake - context.clock(), 0.005))
            just_planned = planned

    async def _gather_changes(self) -> None:
        """Waits for `PLANNING_INTERVAL`, or until a policy changes: its user is waiting."""
        self._policy_changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PLANNING_INTERVAL):
                await self._policy_changed.wait()

    def _plan_a_slice(self) -> bool:
        """Plans for up to `PLANNING_SLICE`. Returns whether there was anything to plan."""
        context, loop = self._context, asyncio.get_running_loop()
        end, planned = loop.time() + PLANNING_SLICE, False
        while (not planned or loop.time() < end) and context.fleet.due(now := context.clock()):
            with context.metrics.plan_seconds.time():
                changed = context.fleet.step(now)
            for key in changed:
                self._on_plan(PolicyKey(*key))
            planned = True
        return planned

    def _on_plan(self, key: PolicyKey) -> None:
        plan = self._context.fleet.plan(*key)
        self._statuses.add(key)
        for group in plan.groups if plan else ():
            self._moves.note_plan(key.namespace, group)
        self._namespaces.note_plan(key.namespace, plan)

    def _on_change(self, change: Change) -> None:
        self._context.fleet.note(change)
        for tracker in self._trackers:
            tracker.note(change)
        if key := self._gc.note(change.new):
            self._mark_queue.add(key)
        match change:
            case (Workload() as workload, None):
                self._prune_queue.add(workload.namespace)
            case (_, Policy() | InvalidPolicy()):
                self._policy_changed.set()
            case (_, Record() as record):
                self._prune_queue.add(record.namespace)  # its last move may outlive the workload
                self._queue_marks()

    def _queue_marks(self) -> None:
        for key in self._gc.marked():
            self._mark_queue.add(key)

    async def _prune_records(self, namespace: str | None) -> None:
        await self._context.state.wait_for(lambda: self._context.state.synced)
        useless = self._gc.useless_records(namespace)
        for record in useless:
            if not record.ended:
                self._context.record_cache.forget(key := GroupKey(record.namespace, record.group))
                self._moves.store(key)
        if any(record.ended for record in useless):
            self._archiver.request()
            raise RetryLaterError("their moves are not in the history yet")
