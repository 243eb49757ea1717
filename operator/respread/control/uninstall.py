"""Runs the cleanup from inside a replica when its install is being deleted.

Each tool gives the operator a different last moment in which it still has its rights:

- `kubectl delete -k` deletes the namespace and the account first, and waits for nothing between
  two objects. The webhook delays that first deletion: `before_deletion`.
- Argo CD deletes the Deployment's sync wave first, and waits for its pods: `at_exit`.
- Helm removes the webhook first, so the chart runs `respread cleanup` as a hook of its own.

None of them holds anything with a finalizer, so an operator that is down cannot block an uninstall.
"""

import asyncio

import structlog

from respread.control.cleanup import CleanupError, cleanup
from respread.control.manager import Manager
from respread.kube.client import ApiError
from respread.kube.leader_election import DURATION
from respread.kube.resources.webhook import UNINSTALL_TIMEOUT

log = structlog.get_logger()

ANSWER_WITHIN = UNINSTALL_TIMEOUT - 2.0


class Uninstaller:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._requested = asyncio.Event()
        # The result of the cleanup that a deletion has asked for: what it left, or None.
        self._result: asyncio.Future[str | None] | None = None
        self._installed = False

    async def run(self) -> None:
        manager = self._manager
        await manager.state.wait_for(lambda: manager.state.synced)
        self._installed = manager.deployment() is not None
        while await self._requested.wait():
            assert self._result is not None
            await manager.resolve_moves(uninstalling=True)
            async with manager.campaign_suspended():
                self._result.set_result(await self._clean_up(take_over=True))
                # The rights go meanwhile. If the deletion fails instead, work starts again.
                await asyncio.sleep(DURATION)
            self._result = None
            self._requested.clear()

    async def before_deletion(self) -> str | None:
        """Clean up while the API server holds a deletion. Return a warning if anything is left."""
        if self._result is None:
            self._result = asyncio.get_running_loop().create_future()
            self._requested.set()
        try:
            left = await asyncio.wait_for(asyncio.shield(self._result), ANSWER_WITHIN)
        except TimeoutError:
            left = "it did not end in time"
        return left and f"run `respread cleanup`, as the operator's own is incomplete: {left}"

    async def at_exit(self) -> None:
        """Clean up if the Deployment is being deleted, which a restart or a scale does not do."""
        if self._installed and self._manager.deployment() is None and self._result is None:
            async with self._manager.campaign_suspended():
                await self._clean_up(take_over=False)

    async def _clean_up(self, *, take_over: bool) -> str | None:
        manager, options = self._manager, self._manager.options
        log.info("respread is being removed; cleaning up")
        try:
            await cleanup(
                manager.api,
                options.namespace,
                options.identity,
                log.info,
                take_over=take_over,
                watched=manager.state,
            )
        except (ApiError, CleanupError) as error:
            log.warning("this replica did not complete the cleanup", cause=str(error))
            return str(error)
        return None
