"""Runs the placeholder, binding and deletion cost reconcilers over a namespace."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from respread.control.context import Context
from respread.control.reconcilers.bindings import reconcile_bindings
from respread.control.reconcilers.deletion_costs import reconcile_deletion_costs
from respread.control.reconcilers.placeholders import PlaceholderReconciler
from respread.control.state.policy_cache import PolicyCache
from respread.control.workqueue import RetryLaterError, Tasks, WorkQueue
from respread.kube.client import ApiError
from respread.model.keys import GroupKey
from respread.model.objects import Pod
from respread.model.pause import Pause
from respread.model.plan import PolicyPlan
from respread.model.records import Record
from respread.model.snapshot import Change

# Seconds until a placeholder that waits for a replacement to be bound is tried again.
PUT_OFF_FOR = 1.0


def _is_managed(pod: Pod) -> bool:
    """Returns whether the pod is a placeholder, or has a deletion cost that we set."""
    return not pod.terminating and (pod.placeholder or pod.cost_marked)


class NamespaceReconciler:
    def __init__(
        self,
        context: Context,
        policies: PolicyCache,
        tasks: Tasks,
        image: str,
        store: Callable[[GroupKey], None],
    ) -> None:
        self._context = context
        self._policies = policies
        self._tasks = tasks
        self._put_off: set[str] = set()
        self._placeholders = PlaceholderReconciler(context, image, store)
        self._queue = WorkQueue("reconcile a namespace", self._reconcile, tasks, interval=0.05)
        # The namespaces that may have managed pods, with or without a policy.
        self._managed = {pod.namespace for pod in context.snapshot.pods.every() if _is_managed(pod)}

    def catch_up(self) -> None:
        for namespace in self._managed:
            self._queue.add(namespace)

    def note(self, change: Change) -> None:
        match change.new:
            case Pod() as pod if _is_managed(pod):
                self._managed.add(pod.namespace)
                self._queue.add(pod.namespace)
            case None if isinstance(change.old, Pause):
                self.catch_up()
            case Record() as record if record.namespace in self._managed:
                self._queue.add(record.namespace)  # a move may have used a deleted policy's pod

    def note_plan(self, namespace: str, plan: PolicyPlan | None) -> None:
        if namespace in self._managed or any(
            g.placeholders or g.expired or g.requested_nodes or g.costs or g.bindings
            for g in (plan.groups if plan else ())
        ):
            self._queue.add(namespace)

    async def _reconcile(self, namespace: str) -> None:
        """Runs each reconciler for each policy, and only then raises the first failure."""
        context, state = self._context, self._context.state
        await state.wait_for(lambda: state.synced and self._policies.synced(namespace))
        if context.paused or context.stopping:
            return
        here = context.snapshot.pods.on(namespace).values()
        finished = [pod for pod in here if pod.finished and pod.placeholder]
        placeholders = partial(self._reconcile_placeholders, finished=finished)
        failures: list[Exception] = []
        for name in list(context.snapshot.policies.on(namespace)):
            for reconcile in (placeholders, partial(reconcile_bindings, context)):
                try:
                    await reconcile(namespace, name)
                except (ApiError, RetryLaterError) as error:
                    failures.append(error)
        try:
            await self._placeholders.delete_uncovered(namespace)
        except (ApiError, RetryLaterError) as error:
            failures.append(error)
        await reconcile_deletion_costs(context, namespace)
        if failures:
            raise failures[0]

    async def _reconcile_placeholders(
        self, namespace: str, policy: str, finished: Sequence[Pod]
    ) -> None:
        put_off = await self._placeholders.reconcile(namespace, policy, finished)
        if put_off and namespace not in self._put_off:
            self._put_off.add(namespace)
            self._tasks.spawn(self._add_later(namespace))

    async def _add_later(self, namespace: str) -> None:
        await asyncio.sleep(PUT_OFF_FOR)
        self._put_off.remove(namespace)
        self._queue.add(namespace)
