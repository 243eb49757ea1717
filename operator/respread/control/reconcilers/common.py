"""Helpers that the placeholder, binding and deletion cost reconcilers share."""

from collections.abc import Callable

from respread.control.context import Context, Event
from respread.control.workqueue import RetryLaterError
from respread.model.objects import Pod
from respread.model.plan import GroupPlan, PolicyPlan
from respread.model.reasons import Reason

# Seconds to wait for our own write to come back, so that the next pass does not repeat it.
WATCH_DELAY = 2.0
OUT_OF_DATE = "the cached cluster state was out of date"


def known_plan(context: Context, namespace: str, policy: str) -> PolicyPlan | None:
    """Returns the policy's plan, or None if it is invalid, unplanned or paused: change nothing."""
    require_synced(context)
    plan = None if context.paused else context.fleet.plan(namespace, policy)
    unknown = plan and plan.reason in (Reason.INVALID_SPEC, Reason.PLANNING_FAILED)
    return None if unknown else plan


def latest_plan(context: Context, namespace: str, group: GroupPlan) -> GroupPlan | None:
    """Plans the group again, since a stored plan can be older than the snapshot."""
    context.fleet.replan(namespace, group.name, context.clock())
    return context.fleet.group_plan(namespace, group.name)


def interruption_check(context: Context, namespace: str) -> Callable[[], None]:
    """Returns a call that raises after a pause, a stop or a changed policy, to get a new pass."""
    policies = context.snapshot.policies
    before = dict(policies.on(namespace))

    def check() -> None:
        if context.paused or context.stopping or policies.on(namespace) != before:
            raise RetryLaterError("a pause, a stop or a changed policy interrupted it")

    return check


def require_synced(context: Context) -> None:
    """Raises while a watch is down, to get a retry: no new plan may come to prompt one."""
    if not context.state.synced:
        raise RetryLaterError(OUT_OF_DATE)


async def wait_changed(context: Context, pod: Pod) -> None:
    """Waits a little for a write to the pod to reach the snapshot."""
    await context.state.wait_for(lambda: context.snapshot.current(pod) != pod, WATCH_DELAY)


def post_event(
    context: Context, plan: PolicyPlan, reason: str, message: str, *, warning: bool = False
) -> None:
    context.post(Event(plan.namespace, plan.name, plan.uid, reason, message, warning))
