"""Decides what the webhook adds to a new pod: our gate, and a policy's constraints."""

import asyncio
from collections.abc import Callable, Iterable

import structlog

from respread.kube.client import ApiError, Json
from respread.kube.decode import KINDS
from respread.kube.resources.records import RecordStore
from respread.model import marks
from respread.model.objects import Pod
from respread.model.policy import Inject, Policy, Steering
from respread.model.records import Move, Record, Step
from respread.model.settings import Settings
from respread.model.snapshot import Snapshot
from respread.planning.prevention.inject import constraints_for
from respread.planning.workloads.recognition import could_replace

log = structlog.get_logger()

READ_TIMEOUT = 1.0  # half of what the API server gives us


class PodMutator:
    def __init__(
        self,
        snapshot: Snapshot,
        store: RecordStore,
        settings: Settings,
        leading: Callable[[], bool],
        clock: Callable[[], float],
    ) -> None:
        self._snapshot = snapshot
        self._store = store
        self._settings = settings
        self._leading = leading
        self._clock = clock

    def may_change_pods_in(self, namespace: str) -> bool:
        """Returns False if no pod there can need a change. It is cheaper than `additions`."""
        records = self._snapshot.records.on(namespace).values()
        return (
            not self._leading()
            or any(record.moves for record in records)
            or any(
                isinstance(policy, Policy)
                and policy.spec.prevent.inject_constraints is not Inject.NONE
                for policy in self._snapshot.policies.on(namespace).values()
            )
        )

    async def additions(self, body: Json) -> Json:
        """Returns the fields of the pod's spec to change, with their new values."""
        spec = body.get("spec") or {}
        name = body["metadata"].get("name") or "unnamed"
        pod = KINDS["Pod"].convert({**body, "metadata": {**body["metadata"], "name": name}}).item
        assert isinstance(pod, Pod)
        if pod.owner is None or pod.node:
            return {}
        moves = await self._moves_waiting_for(pod)
        # A move counts on these changes. It may outlast a pause, or its leader may have resumed.
        if (self._settings.paused or self._snapshot.pause) and not moves:
            return {}
        changes: Json = {}
        if constraints := constraints_for(self._snapshot, pod):
            own = spec.get("topologySpreadConstraints") or []
            changes["topologySpreadConstraints"] = [*own, *constraints]
        if marks.GATE not in pod.gates and any(
            move.steering is Steering.NOMINATE for move in moves
        ):
            own = spec.get("schedulingGates") or []
            changes["schedulingGates"] = [*own, {"name": marks.GATE}]
        return changes

    async def _moves_waiting_for(self, pod: Pod) -> list[Move]:
        records: Iterable[Record] = self._snapshot.records.on(pod.namespace).values()
        if not self._leading():
            # A watch could still be behind a move that the leader recorded a moment ago.
            try:
                async with asyncio.timeout(READ_TIMEOUT):
                    records = await self._store.moving_in(pod.namespace)
            except (ApiError, TimeoutError) as error:
                log.warning("cannot read move records for the webhook", cause=str(error))
                return []
        return [
            move
            for record in records
            for move in record.moves
            if move.step is Step.STARTING
            and self._clock() < move.deadline
            and could_replace(pod, move)
        ]
