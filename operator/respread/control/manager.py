"""Runs one replica: its caches and webhook always, and the controller while it leads."""

import asyncio
import contextlib
import gc
import itertools
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import msgspec
import structlog

from respread.control.context import Context, Event
from respread.control.controller import SpreadController
from respread.control.observability.metrics import Metrics
from respread.control.state.cluster_state import ClusterState
from respread.control.state.pause_cache import PauseCache
from respread.control.state.policy_cache import PolicyCache
from respread.control.state.record_cache import RecordCache
from respread.control.webhook.mutator import PodMutator
from respread.control.webhook.registration import WebhookRegistration
from respread.control.workqueue import RetryLaterError, retry_pause
from respread.kube.client import Api, ApiError
from respread.kube.decode.ours import settings_on
from respread.kube.leader_election import LeaderElector
from respread.kube.resources import webhook
from respread.kube.resources.history import HistoryStore
from respread.kube.resources.records import RecordStore
from respread.model import marks
from respread.model.objects import Workload
from respread.model.settings import Settings
from respread.planning.fleet import Fleet

log = structlog.get_logger()

STOPPING = "the operator is stopping"
SHUTDOWN_TIMEOUT = 15.0  # well within the pod's grace period
# While many workloads are changing, the changes to each within this time make one plan and status.
DEBOUNCE = 1.0


def tune_garbage_collection() -> None:
    """Keeps Python's collector off the loaded snapshot: walking it would stall the webhook."""
    gc.freeze()
    gc.set_threshold(5000)  # Few new objects are in cycles either.


@dataclass(frozen=True)
class Options:
    settings: Settings
    namespace: str
    identity: str
    listen: tuple[str, int]
    webhook_listen: tuple[str, int]
    webhook_url: str | None
    placeholder_image: str


class Manager:
    def __init__(
        self,
        api: Api,
        options: Options,
        publish: Callable[[Event], None],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.api = api
        self.options = options
        self._publish = publish
        self._clock = clock
        self.state = state = ClusterState(api)
        self.policy_cache = PolicyCache(api, state, options.namespace)
        self._pause_cache = PauseCache(api, state, options.namespace, clock)
        self.metrics = Metrics(
            state.watches,
            plans=lambda: self._controller.plans() if self._controller else (),
            leading=self._leads,
            paused=lambda: options.settings.paused or state.snapshot.pause is not None,
            in_flight=lambda: self._controller.in_flight if self._controller else 0,
        )
        self._controller: SpreadController | None = None
        self._in_contact = True
        self._campaigning: asyncio.Task[None] | None = None
        self._campaign_lock = asyncio.Lock()
        annotations = {marks.SETTINGS: msgspec.json.encode(options.settings).decode()}
        self.lease = LeaderElector(
            api, options.namespace, options.identity, annotations, self._on_contact
        )
        self._store = RecordStore(api, options.namespace)
        self.mutator = PodMutator(state.snapshot, self._store, options.settings, self._leads, clock)
        self.registration = None
        if options.settings.webhook:
            self.registration = WebhookRegistration(
                api, self.state, options.namespace, options.webhook_url, self._leads
            )

    def not_ready(self) -> list[str]:
        """Returns the reasons why this replica is not ready, if any."""
        causes = [
            f"{watch.kind}: {watch.error or 'not listed yet'}"
            for watch in self.state.watches
            if not watch.synced
        ]
        if not self._in_contact:
            causes.append("the Lease cannot be read or renewed")
        return causes

    def leader_has_no_webhook(self) -> bool:
        with contextlib.suppress(ValueError):
            published = settings_on(self.lease.last_seen)
            return published is not None and not published.webhook
        return False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.state.run())
            group.create_task(self.policy_cache.run())
            group.create_task(self._pause_cache.run())
            if self.registration:
                group.create_task(self.registration.run())
            await self.state.wait_for(self._synced)
            log.info("in step with the cluster")
            tune_garbage_collection()
            while True:
                async with self._campaign_lock:
                    self._campaigning = group.create_task(self._campaign())
                    await asyncio.wait([self._campaigning])

    @contextlib.asynccontextmanager
    async def campaign_suspended(self) -> AsyncIterator[None]:
        """Within this, the replica keeps watching, but neither leads nor tries to."""
        if self._campaigning:
            self._campaigning.cancel()
        async with self._campaign_lock:
            yield

    def deployment(self) -> Workload | None:
        """Returns the operator's own Deployment, unless that is being deleted."""
        found = self.state.snapshot.workloads.find(self.options.namespace, marks.OPERATOR)
        return found if found and not found.terminating else None

    async def resolve_moves(self, *, uninstalling: bool = False) -> None:
        if self._controller:
            deployment = None if uninstalling else self.deployment()
            handing_over = bool(deployment and deployment.replicas)
            try:
                async with asyncio.timeout(SHUTDOWN_TIMEOUT):
                    await self._controller.resolve_moves(STOPPING, handing_over=handing_over)
            except (TimeoutError, ApiError, RetryLaterError):
                log.warning("moves remain in flight; the next leader will resolve them")

    async def release_lease(self) -> None:
        """Lets another replica lead at once. Call it only after `run` has ended."""
        if self.lease.held:
            await self.lease.release()

    async def _campaign(self) -> None:
        while True:
            await self.lease.acquire(self._synced)
            log.info("leading", identity=self.options.identity)
            async with asyncio.TaskGroup() as term:
                leading = term.create_task(self._lead())
                await self.lease.keep()
                log.warning("no longer leading; campaigning again")
                leading.cancel()

    def _leads(self) -> bool:
        return self._controller is not None and self.lease.held

    def _synced(self) -> bool:
        return self.state.synced and self._pause_cache.synced and self.policy_cache.synced()

    def _on_contact(self, reached: bool) -> None:
        if reached and not self._in_contact:
            # Whatever cut us off may have left the watches' connections dead.
            self.state.reconnect()
        self._in_contact = reached

    def _post(self, event: Event) -> None:
        about = {"namespace": event.namespace, "policy": event.policy, "reason": event.reason}
        (log.warning if event.warning else log.info)(event.message, **{**about, **event.fields})
        self._publish(event)

    async def _unregister_webhook(self) -> None:
        """Removes an earlier run's registration, which would only delay new pods."""
        try:
            await webhook.unregister(self.api)
        except ApiError as error:
            log.warning("cannot remove the webhook's registration", cause=str(error))

    async def _lead(self) -> None:
        state, settings = self.state, self.options.settings
        records = RecordCache(self._store, state)
        try:
            for failures in itertools.count(1):
                try:
                    await records.load()
                    break
                except ApiError as error:
                    await asyncio.sleep(retry_pause("load records", error, failures))
            if self.registration is None:
                await self._unregister_webhook()
            await state.wait_for(self._synced)
            fleet = Fleet(state.snapshot, settings, gather=DEBOUNCE, queued=True)
            context = Context(
                self.api,
                state,
                records,
                fleet,
                settings,
                self.metrics,
                self._post,
                self._clock,
                refresh_pause=self._pause_cache.refresh,
            )
            self._controller = SpreadController(
                context,
                self.policy_cache,
                self.registration,
                self.options.placeholder_image,
                HistoryStore(self.api, self.options.namespace),
            )
            if self.registration:
                self.registration.resync()
            await self._controller.run()
        finally:
            self._controller = None
            records.unload()
