"""Leader election on a Lease, with a deadline after which the leader may send no write.

Every change to the Lease is a compare-and-swap. Time is only ever measured on this machine's
monotonic clock, so the replicas' clocks need not agree.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

import structlog

from respread.kube.client import Api, ApiError, Json, tolerating
from respread.model import marks

log = structlog.get_logger()

DURATION = 15
# How long after sending a renewal the leader may write. The rest lets those writes end.
TRUSTED = 10.0
INTERVAL = 2.0  # between a follower's looks
TIMEOUT = 2.5
RETRY = 0.5
# A renewal starts this long before the deadline, which is time for two tries to go unanswered.
RENEW_AHEAD = 2 * TIMEOUT + RETRY


class LeaderElector:
    """Acquires, renews and releases the Lease."""

    def __init__(
        self,
        api: Api,
        namespace: str,
        identity: str,
        annotations: Mapping[str, str] | None = None,
        on_contact: Callable[[bool], None] = lambda reached: None,
    ) -> None:
        self._api = api
        self._namespace = namespace
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._collection}/{marks.LEASE}"
        self._identity = identity
        self._annotations = dict(annotations or {})
        self._on_contact = on_contact
        self._lease: Json | None = None
        self._changed = 0.0
        self._deposing = False
        self._deadline = 0.0

    @property
    def held(self) -> bool:
        return time.monotonic() < self._deadline

    @property
    def holder(self) -> str:
        return str(self._spec.get("holderIdentity") or "")

    @property
    def renewed(self) -> str:
        return str(self._spec.get("renewTime") or "")

    @property
    def last_seen(self) -> Json:
        return self._lease or {}

    @property
    def _spec(self) -> Json:
        return self.last_seen.get("spec") or {}

    @property
    def _seconds_left(self) -> float:
        if self.holder in ("", self._identity):
            return 0.0
        duration: float = self._spec.get("leaseDurationSeconds") or DURATION
        return self._changed + duration - time.monotonic()

    async def attempt(self, *, eligible: bool = True) -> bool:
        """Looks at the Lease, and takes it if it is free."""
        self._see(await self._api.find(self._path, timeout=TIMEOUT))
        if not eligible or self._seconds_left > 0:
            return False
        try:
            await self._write()
        except ApiError as error:
            if error.status != 409:
                raise
        return self.held

    async def acquire(self, eligible: Callable[[], bool]) -> None:
        complaint = ""
        while True:
            try:
                won = await self.attempt(eligible=eligible())
            except ApiError as error:
                if complaint != (complaint := str(error)):
                    log.warning("cannot campaign for the Lease", cause=complaint)
                self._on_contact(False)
                await asyncio.sleep(max(INTERVAL / 2, error.retry_after))
                continue
            self._on_contact(True)
            if won:
                return
            left = self._seconds_left
            await asyncio.sleep(min(INTERVAL, left) if left > 0 else 0.25)

    async def take_over(self) -> None:
        """Take the Lease even from a running leader. Return once that one's writes have ended."""
        while not await self.attempt() or self._deposing:
            with tolerating(409):
                # The write may land unanswered, or land and be repeated. So a 409 proves nothing.
                self._deposing = True
                await self._write()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.keep(), DURATION)
                self._deposing = False

    async def keep(self) -> None:
        """Renews it, and returns once it can no longer be trusted."""
        while True:
            left = self._deadline - time.monotonic()
            await asyncio.sleep(min(max(left - RENEW_AHEAD, RETRY), left))
            if not self.held:
                return
            try:
                async with asyncio.timeout(self._deadline - time.monotonic()):
                    await self._renew()
            except (ApiError, TimeoutError) as error:
                log.warning("cannot renew the Lease", cause=str(error) or "no answer in time")
                self._on_contact(False)
            else:
                self._on_contact(True)

    async def release(self) -> None:
        """Lets another replica take over at once."""
        self._deadline = 0.0
        try:
            self._see(await self._api.find(self._path, timeout=TIMEOUT))
            if self._lease and self.holder == self._identity:
                self._lease["spec"]["holderIdentity"] = ""
                await self._api.send("PUT", self._path, self._lease, timeout=TIMEOUT)
        except ApiError as error:
            log.warning("cannot release the Lease; it will run out", cause=str(error))

    async def _renew(self) -> None:
        try:
            await self._write()
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # An earlier renewal may have landed unanswered, or someone has edited the Lease.
            self._see(await self._api.find(self._path, timeout=TIMEOUT))
            if self.holder not in ("", self._identity):
                self._deadline = 0.0
                return
            await self._write()

    def _see(self, lease: Json | None) -> None:
        if lease is None and self.holder not in ("", self._identity) and self._seconds_left > 0:
            return  # deleted under a leader, who still trusts it and will make it again
        if (lease or {}).get("spec") != (self._lease or {}).get("spec"):
            self._changed = time.monotonic()
        self._lease = lease

    async def _write(self) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: Json = self._spec | {"leaseDurationSeconds": DURATION, "renewTime": now}
        if self.holder != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self._identity, "acquireTime": now}
            spec |= {"leaseTransitions": transitions}
        metadata = (self._lease or {}).get("metadata", {"name": marks.LEASE})
        metadata = metadata | {"annotations": metadata.get("annotations", {}) | self._annotations}
        method, path = ("PUT", self._path) if self._lease else ("POST", self._collection)
        body = {"metadata": metadata, "spec": spec}
        sent = time.monotonic()
        self._see(await self._api.send(method, path, body, timeout=TIMEOUT))
        self._deadline = sent + TRUSTED
