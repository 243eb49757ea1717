"""Writes a policy's status when it has changed, and an Event for each new blocker."""

import time

import msgspec

from respread.control.context import Context, Event
from respread.control.inbox import Inbox, Key, policy_path
from respread.control.status import status_of
from respread.kube.api import JSON_PATCH, ApiError
from respread.model.plan import PolicyPlan
from respread.model.reasons import Reason
from respread.model.status import Status
from respread.planning.summary import about

# Events for one change of status, worst group first. A policy may have thousands of groups.
MAX_NEWS = 10
# States that come and go in the ordinary course of things.
_UNREMARKABLE = {
    Reason.REBALANCING,
    Reason.PREWARMING,
    Reason.OBSERVING,
    Reason.PAUSED,
    Reason.WORKLOAD_BUSY,
    Reason.OUTSIDE_WINDOW,
    Reason.STABILIZING,
    Reason.WITHIN_MAX_SKEW,
    Reason.SHADOWED,
}


class Reporter:
    def __init__(self, context: Context, inbox: Inbox) -> None:
        self._context = context
        self._inbox = inbox

    async def report(self, key: Key) -> None:
        plan = self._context.fleet.plan(*key)
        if plan is None:
            return
        previous = self._inbox.status(key)
        status = status_of(plan, previous, time.time())
        if status == previous:
            return
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": plan.uid},
            {"op": "add", "path": "/status", "value": msgspec.to_builtins(status)},
        ]
        try:
            stored = await self._context.api.patch(f"{policy_path(key)}/status", patch, JSON_PATCH)
        except ApiError as error:
            if error.status == 404 or (error.status == 422 and not error.causes):
                return  # deleted, or made again: the watch will tell
            raise
        self._inbox.receive(stored)
        self._announce(plan, previous, status)

    def _announce(self, plan: PolicyPlan, previous: Status | None, status: Status) -> None:
        before = {group.name: group.reason for group in (previous.groups if previous else ())}
        news = [
            (Reason(group.reason), about(group.name, group.message))
            for group in status.groups
            if before.get(group.name) != group.reason
        ]
        if not status.groups:
            news.append((plan.reason, plan.message))
        for reason, message in news[:MAX_NEWS]:
            if reason is not Reason.NO_PODS:
                warning = reason not in _UNREMARKABLE
                self._context.post(
                    Event(plan.namespace, plan.name, plan.uid, reason.value, message, warning)
                )
