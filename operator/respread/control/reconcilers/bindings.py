"""Binds Pending pods to the nodes that their plans name."""

from respread.control.context import Context
from respread.control.reconcilers.common import (
    OUT_OF_DATE,
    known_plan,
    latest_plan,
    post_event,
    wait_changed,
)
from respread.control.state.live_check import LiveCheck
from respread.control.workqueue import RetryLaterError
from respread.kube.client import ApiError
from respread.kube.resources import pods
from respread.model.plan import GroupPlan, PolicyPlan
from respread.model.selector import Selector


async def reconcile_bindings(context: Context, namespace: str, policy: str) -> None:
    """Binds one pod of each group. Each binding leads to a new plan, and so to the next."""
    if (plan := known_plan(context, namespace, policy)) is None:
        return
    refusal = None
    for group in plan.groups:
        if group.may_bind and group.bindings:
            try:
                with context.state.batcher.suspended():
                    await _bind_first(context, plan, group)
            except ApiError as error:
                if error.retryable:
                    raise
                text = f"{group.name}: {group.bindings[0].pod} stays Pending: {error}"
                post_event(context, plan, "BindingRefused", text, warning=True)
                refusal = error
    if refusal:
        raise refusal


async def _bind_first(context: Context, plan: PolicyPlan, group: GroupPlan) -> None:
    namespace, binding = plan.namespace, group.bindings[0]
    pod = context.snapshot.pods.find(namespace, binding.pod)
    if pod is None or pod.node:
        return
    live_check = LiveCheck(context.api, context.state)
    live_check.policy(namespace, plan.name)
    live_check.node(binding.node)
    live_check.pods_on(binding.node)
    live_check.pods(namespace, Selector.of(pod.labels))
    if not await live_check.holds():
        raise RetryLaterError(OUT_OF_DATE)
    await context.refresh_pause()
    latest = latest_plan(context, namespace, group)
    if not (latest and latest.may_bind and latest.bindings[:1] == (binding,)):
        return
    if await pods.bind(context.api, pod, binding.node):
        context.metrics.bindings.inc()
        text = f"{group.name}: {pod.name} to {binding.node}: {binding.why}"
        post_event(context, plan, "Bound", text)
        await wait_changed(context, pod)
