"""The dependencies that the controller, its reconcilers and its moves share."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from respread.control.observability.metrics import Metrics
from respread.control.state.cluster_state import ClusterState
from respread.control.state.record_cache import RecordCache
from respread.control.state.target_locks import TargetLocks
from respread.kube.client import Api
from respread.model.objects import Owner
from respread.model.settings import Settings
from respread.model.snapshot import Snapshot
from respread.planning.fleet import Fleet


class Event(NamedTuple):
    """A Kubernetes Event about a policy."""

    namespace: str
    policy: str
    uid: str
    reason: str
    message: str
    warning: bool = False
    workload: Owner | None = None  # gets the Event too
    fields: Mapping[str, str] = {}  # for the log line


async def _read_nothing() -> None:
    pass


@dataclass
class Context:
    api: Api
    state: ClusterState
    record_cache: RecordCache
    fleet: Fleet
    settings: Settings
    metrics: Metrics
    post: Callable[[Event], None]
    # Gives the wall time. Waits use the event loop's time, so tests can replace both.
    clock: Callable[[], float] = time.time
    # Set when every move is to be resolved now; it says why.
    stopping: str | None = None
    # Set with `stopping` if another leader will follow, which takes up what this one leaves.
    handing_over: bool = False
    # Reads the pause from the API server into the snapshot.
    refresh_pause: Callable[[], Awaitable[None]] = _read_nothing

    @cached_property
    def target_locks(self) -> TargetLocks:
        return TargetLocks(self.state)

    @property
    def snapshot(self) -> Snapshot:
        return self.state.snapshot

    @property
    def paused(self) -> bool:
        """Whether `--paused` or `respread pause` forbids new work."""
        return self.settings.paused or self.snapshot.pause is not None
