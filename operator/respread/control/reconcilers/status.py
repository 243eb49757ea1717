"""Writes each policy's status: at once, unless only the counts of balanced groups have changed."""

import asyncio
from typing import NamedTuple

import msgspec

from respread.control.context import Context
from respread.control.reconcilers.cluster_status import (
    NamespaceSummary,
    cluster_status_of,
    summarize,
)
from respread.control.reconcilers.events import EventReconciler
from respread.control.reconcilers.policy_status import outline, status_of, without_counts
from respread.control.state.policy_cache import PolicyCache, policy_path
from respread.control.workqueue import Tasks, WorkQueue
from respread.kube.client import JSON_PATCH, ApiError
from respread.model.keys import PolicyKey, is_cluster_policy
from respread.model.plan import PolicyPlan
from respread.model.status import Status

# Changes to a policy's status within this time go out as one write.
WRITE_INTERVAL = 0.25
# For a cluster policy, or a status that lists this many groups: each costs the API server more.
LARGE_WRITE_INTERVAL = 1.0
LARGE_STATUS = 10
# With this many groups some change is always due, and each write stores about 50 KB in etcd.
MANY_GROUPS = 1000
MANY_GROUPS_WRITE_INTERVAL = 3.0
# Counts may lag by 30 s, planning and the write included. Most changes undo themselves by then.
COUNTS_DELAY = 25.0
# Counts caught while a pod is being replaced would stay wrong until a second write.
PENDING_DELAY = 2.5


class _Verified(NamedTuple):
    """A stored status that this leader has found correct. Only its counts may be left to lag."""

    status: Status
    outline: object  # of the plan that it was compared with


class StatusReconciler:
    def __init__(
        self, context: Context, policies: PolicyCache, tasks: Tasks, events: EventReconciler
    ) -> None:
        self._context = context
        self._policies = policies
        self._tasks = tasks
        self._events = events
        # A cluster policy's write is slow and may pause, so it takes no other policy's turn.
        self._queue, self._cluster_queue = (
            WorkQueue("write a status", self._reconcile, tasks, interval=self._interval)
            for _ in range(2)
        )
        self._verified: dict[PolicyKey, _Verified] = {}
        self._delayed: set[PolicyKey] = set()
        # By cluster policy, then by namespace. Most plans stay the same from one write to the next.
        self._summaries: dict[str, dict[str, NamespaceSummary]] = {}

    def add(self, key: PolicyKey) -> None:
        if is_cluster_policy(key.name):
            self._cluster_queue.add(key._replace(namespace=""))
        elif self._only_counts_differ(key):
            self._delay(key)
        else:
            self._queue.add(key)

    def _only_counts_differ(self, key: PolicyKey) -> bool:
        """A quick test for the commonest change. A wrong no costs only building the status."""
        verified = self._verified.get(key)
        if not (verified and verified.outline and verified.status == self._policies.status(key)):
            return False
        plan = self._context.fleet.plan(*key)
        return plan is not None and outline(plan) == verified.outline

    def _wanted(self, key: PolicyKey, stored: Status | None) -> tuple[PolicyPlan, Status] | None:
        """Returns the policy's plan and status, unless it is gone or not yet planned."""
        fleet, now = self._context.fleet, self._context.clock()
        if key.namespace:
            plan = fleet.plan(*key)
            return (plan, status_of(plan, stored, now)) if plan else None
        cluster_policies = self._policies.cluster_policies
        if (policy := cluster_policies.find(key.name)) is None:
            self._summaries.pop(key.name, None)
            return None
        namespaces = cluster_policies.namespaces(key.name)
        plans = [plan for each in namespaces if (plan := fleet.plan(each, key.name))]
        if len(plans) < len(namespaces):
            return None
        known = self._summaries.get(key.name, {})
        self._summaries[key.name] = summaries = {
            plan.namespace: summarize(plan, known.get(plan.namespace)) for plan in plans
        }
        return cluster_status_of(policy, summaries.values(), stored, now)

    async def _reconcile(self, key: PolicyKey) -> None:
        verified, stored = self._verified.pop(key, None), self._policies.status(key)
        if (wanted := self._wanted(key, stored)) is None:
            return
        plan, status = wanted
        trusted = verified and verified.status == stored
        if stored and status == stored:
            status = stored  # One copy is enough to keep.
        elif stored and trusted and without_counts(stored) == without_counts(status):
            self._delay(key)
            status = stored
        elif await self._write(key, plan.uid, status):
            self._events.reconcile(plan, stored, status)
            if (written := self._policies.status(key)) and written == status:
                status = written
        self._verified[key] = _Verified(status, outline(plan) if key.namespace else None)
        if not key.namespace and status != stored and status.omitted_groups >= MANY_GROUPS:
            await asyncio.sleep(MANY_GROUPS_WRITE_INTERVAL - LARGE_WRITE_INTERVAL)

    def _interval(self, key: PolicyKey) -> float:
        stored = self._policies.status(key)
        large = not key.namespace or (stored and len(stored.groups) >= LARGE_STATUS)
        return LARGE_WRITE_INTERVAL if large else WRITE_INTERVAL

    def _delay(self, key: PolicyKey) -> None:
        if key not in self._delayed:
            self._delayed.add(key)
            self._tasks.spawn(self._write_counts_later(key))

    async def _write_counts_later(self, key: PolicyKey) -> None:
        await asyncio.sleep(COUNTS_DELAY)
        plan = self._context.fleet.plan(*key)
        if plan and any(group.pending for group in plan.groups):
            await asyncio.sleep(PENDING_DELAY)
        self._delayed.remove(key)
        self._verified.pop(key, None)
        self.add(key)

    async def _write(self, key: PolicyKey, uid: str, status: Status) -> bool:
        """Stores the status. Returns False if the policy has been deleted or made again."""
        path = f"{policy_path(key)}/status"
        test = {"op": "test", "path": "/metadata/uid", "value": uid}
        patch = msgspec.json.encode([test, {"op": "add", "path": "/status", "value": status}])
        try:
            self._policies.receive(await self._context.api.patch(path, patch, JSON_PATCH))
        except ApiError as error:
            if error.status == 404 or (error.status == 422 and not error.causes):
                return False
            raise
        return True
