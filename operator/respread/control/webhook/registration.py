"""Keeps the webhook's certificate current on every replica, and its registration on the leader."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import urlsplit

import structlog

from respread.control.state.cluster_state import ClusterState
from respread.control.workqueue import retry_pause
from respread.kube.client import Api, ApiError
from respread.kube.refusals import lasting
from respread.kube.resources import certificate, webhook
from respread.kube.resources.certificate import Certificate
from respread.model import marks
from respread.model.policy import Inject, InvalidPolicy, Policy, Steering
from respread.model.snapshot import Change

log = structlog.get_logger()

# We may read the Secret and the configuration by name, but not watch them.
RESYNC_PERIOD = 60.0
# API servers take a moment to follow a new configuration.
PROPAGATION = 3.0
# Any pod can send a wrong token, so all callers share one read of the Secret in this time.
REREAD_PERIOD = 1.0


class WebhookRegistration:
    def __init__(
        self,
        api: Api,
        state: ClusterState,
        namespace: str,
        url: str | None,
        leading: Callable[[], bool],
    ) -> None:
        self._api = api
        self._policies = state.snapshot.policies
        self._workloads = state.snapshot.workloads
        self._namespace = namespace
        self._url = url
        self._host = (url and urlsplit(url).hostname) or f"{webhook.SERVICE}.{namespace}.svc"
        self._leading = leading
        self._registered: set[str] | None = None
        self._due = asyncio.Event()
        self._lock = asyncio.Lock()
        self._reread_lock = asyncio.Lock()
        self._reread_at = 0.0
        self._reread: Certificate | None = None
        self._inherited, self._inherited_until = b"", 0.0
        self._taken_over = False  # a registration has succeeded since this replica began to lead
        self.certificate: Certificate | None = None
        state.listeners.append(self._note)

    def resync(self) -> None:
        self._registered = None
        self._due.set()

    async def run(self) -> None:
        failures = 0
        while True:
            self._due.clear()
            try:
                await self._reconcile()
                failures, pause = 0, RESYNC_PERIOD if self.certificate else 1.0
            except Exception as error:
                failures += 1
                pause = retry_pause("set up the webhook", error, failures)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._due.wait()

    async def problem_in(self, namespace: str) -> str | None:
        """Returns why a pod made there now would not pass through the webhook."""
        if await webhook.reached(self._api, namespace):
            return None
        try:
            await self._reconcile()
        except ApiError as error:
            if error.retryable:
                raise
            return f"the webhook cannot be registered: {error}"
        loop = asyncio.get_running_loop()
        deadline, pause = loop.time() + PROPAGATION, 0.02
        while loop.time() < deadline:
            await asyncio.sleep(pause := pause * 2)
            if await webhook.reached(self._api, namespace):
                return None
        return f"the API server did not reach the webhook at {self._url or self._host}"

    async def accepts(self, token: str) -> bool:
        """Whether it is the uninstall token, which the leader may have changed a moment ago."""
        if self.certificate and self.certificate.has_token(token):
            return True
        asked = time.monotonic()
        async with self._reread_lock:
            if self._reread_at < asked:
                await asyncio.sleep(self._reread_at + REREAD_PERIOD - time.monotonic())
                self._reread_at, self._reread = time.monotonic(), None
                try:
                    self._reread = await self._obtain(may_issue=False)
                except ApiError as error:
                    log.warning("cannot check an uninstall token", cause=str(error))
            return self._reread is not None and self._reread.has_token(token)

    def _note(self, change: Change) -> None:
        item = change.new or change.old
        if not isinstance(item, Policy | InvalidPolicy) or self._registered is None:
            return
        if self._needed_in(item.namespace) != (item.namespace in self._registered):
            self._due.set()

    def _needed_in(self, namespace: str) -> bool:
        return any(
            policy.spec.rebalance.steering in (Steering.AUTO, Steering.NOMINATE)
            or policy.spec.prevent.inject_constraints is not Inject.NONE
            for policy in self._policies.on(namespace).values()
            if isinstance(policy, Policy) and policy.enforcing
        )

    async def _obtain(self, *, may_issue: bool) -> Certificate | None:
        now = datetime.now(UTC)
        return await certificate.obtain(
            self._api, self._namespace, self._host, self.certificate, now, may_issue=may_issue
        )

    async def _reconcile(self) -> None:
        async with self._lock:
            leading = self._leading()
            found = await self._obtain(may_issue=leading)
            if leading and found and not self._taken_over:
                self._inherit(await self._still_served(found))
            if found and self.certificate and found != self.certificate:
                trusted = await webhook.trusted(self._api)
                if self.certificate.cert in trusted and found.cert not in trusted:
                    if not leading:
                        return
                    # Replicas serve the old one for as long as the registration has failed.
                    self._inherit(trusted)
            if leading and found:
                await self._register(found)
            self.certificate, self._taken_over = found or self.certificate, leading

    async def _still_served(self, found: Certificate) -> bytes:
        """Returns what API servers trust, unless every replica has had time to take `found`."""
        trusted = await webhook.trusted(self._api)
        # By the API server's record, since restarts would keep renewing a time limit of our own.
        if found.cert in trusted and await webhook.unchanged_for(self._api) > 2 * RESYNC_PERIOD:
            return b""
        return trusted

    def _inherit(self, trusted: bytes) -> None:
        """Keeps these certificates in the bundle until every replica has read the Secret again."""
        self._inherited, self._inherited_until = trusted, time.monotonic() + 2 * RESYNC_PERIOD

    async def _register(self, found: Certificate) -> None:
        bundle = found.to_trust(datetime.now(UTC))
        if time.monotonic() < self._inherited_until and self._inherited not in bundle:
            bundle += self._inherited.removeprefix(bundle)
        # Until these writes succeed, API servers know only the certificate and token in use.
        # So those stay, unless the new bundle would not trust them.
        if not (self.certificate and self.certificate.cert in bundle):
            self.certificate = found
        self._registered = set(filter(self._needed_in, self._policies))
        client = webhook.client_config(self._namespace, self._url, bundle)
        await webhook.register(self._api, client, self._registered)
        await self._register_uninstall(found.token, bundle)

    async def _register_uninstall(self, token: str, bundle: bytes) -> None:
        """Ask to hear of the install's deletion, unless the operator runs outside the cluster."""
        deployment = self._workloads.find(self._namespace, marks.OPERATOR)
        if not (deployment and deployment.replicas):
            return
        # Any pod can reach the port, so only the API server is told the path.
        path = f"{webhook.UNINSTALL_PATH}/{token}"
        client = webhook.client_config(self._namespace, self._url, bundle, path)
        try:
            await webhook.register_uninstall(self._api, client, self._namespace)
        except ApiError as error:
            if not lasting(error):
                raise
            log.warning("an uninstall will need `respread cleanup` first", cause=str(error))
