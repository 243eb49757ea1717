"""Writes a policy's status when it has changed."""

import time

import msgspec

from respread.control.announcer import Announcer
from respread.control.context import Context
from respread.control.inbox import Inbox, Key, policy_path
from respread.control.status import status_of
from respread.kube.api import JSON_PATCH, ApiError


class Reporter:
    def __init__(self, context: Context, inbox: Inbox, announcer: Announcer) -> None:
        self._context = context
        self._inbox = inbox
        self._announcer = announcer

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
        self._inbox.writing[key] = status
        try:
            path = f"{policy_path(key)}/status"
            self._inbox.receive(await self._context.api.patch(path, patch, JSON_PATCH))
        except ApiError as error:
            if error.status == 404 or (error.status == 422 and not error.causes):
                return  # deleted, or made again: the watch will tell
            raise
        finally:
            del self._inbox.writing[key]
        self._announcer.announce(plan, previous, status)
