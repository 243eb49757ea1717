"""Starts planned moves: checks each against the live cluster, records it and runs it."""

import asyncio
import heapq
import secrets
from collections.abc import Callable, Collection
from typing import NamedTuple

import structlog

from respread.control.context import Context
from respread.control.moves import history
from respread.control.moves.executor import MoveExecutor
from respread.control.moves.observed import scaled_through
from respread.control.moves.preflight import Preflight
from respread.control.moves.progress import log_fields
from respread.control.moves.replacement_dry_runs import ReplacementDryRuns
from respread.control.moves.turns import Turns
from respread.control.refused_writes import reporting_refusal
from respread.control.state.live_check import LiveCheck
from respread.control.webhook.registration import WebhookRegistration
from respread.control.workqueue import RetryLaterError, Tasks, WorkQueue, retry_pause
from respread.model import marks
from respread.model.keys import GroupKey
from respread.model.plan import GroupPlan, Order
from respread.model.policy import InvalidPolicy, Policy, Strategy
from respread.model.records import Move, Record
from respread.planning.scheduler.claims import lasting_claims
from respread.planning.workloads.owners import REPLACING_KINDS

log = structlog.get_logger()

PATIENCE = 15.0  # seconds for which a group whose checks keep failing keeps its place in line
FIRST_PAUSE = 5.0  # after that it pauses between tries, and its status says why


class _Tries(NamedTuple):
    """When a group's checks began to fail, and when they last did."""

    first: float
    last: float
    kept_until: float = 0.0  # a pause takes the group out of line, and must not reset its tries


class MoveQueue:
    def __init__(
        self,
        context: Context,
        tasks: Tasks,
        registration: WebhookRegistration | None,
        settled: Callable[[str], bool],
    ) -> None:
        self._context = context
        self._tasks = tasks
        self._settled = settled
        self._failing: dict[GroupKey, _Tries] = {}
        self._checking: set[GroupKey] = set()
        self._turns = Turns()
        self._unstored = WorkQueue("store a record", self._flush, tasks)
        self._dry_runs = ReplacementDryRuns(context, tasks, self.store)
        self._preflight = Preflight(context, registration, self._dry_runs, self.store)
        self._running: set[str] = set()

    @property
    def in_flight(self) -> int:
        return len(self._running)

    @property
    def idle(self) -> bool:
        return not (self._running or self._checking)

    def store(self, key: GroupKey) -> None:
        """Store the group's record in the background."""
        self._unstored.add(key)

    async def _flush(self, key: GroupKey) -> None:
        with reporting_refusal(self._context, key, f"store the record of {key.group}"):
            await self._context.record_cache.flush(key)

    def note_plan(self, namespace: str, plan: GroupPlan) -> None:
        self._dry_runs.follow(namespace, plan)

    def dispatch(self) -> None:
        """Starts the checks of as many groups as there are free slots, the most exposed first."""
        context = self._context
        # This only saves checks. Whether a group gets a slot is decided by its last plan in `_try`.
        room = context.fleet.free_slots - len(self._checking)
        if context.stopping or room < 1 or not context.state.synced:
            return
        for key in self._next_in_line(room, but=self._checking):
            self._checking.add(key)
            context.fleet.postpone(key, context.clock())
            self._tasks.spawn(self._consider(key))

    def _next_in_line(self, count: int, but: Collection[GroupKey] = ()) -> list[GroupKey]:
        """Returns the groups that the next `count` slots go to."""
        ranks = self._context.fleet.wanting_slots()
        now = self._context.clock()
        self._failing = {k: t for k, t in self._failing.items() if k in ranks or now < t.kept_until}
        # These go behind all others, and take turns.
        demoted = {key: t.last for key, t in self._failing.items() if t.last - t.first > PATIENCE}
        keys = (key for key in ranks if key not in but and self._settled(key.namespace))
        return heapq.nsmallest(count, keys, key=lambda key: (demoted.get(key, 0.0), ranks[key]))

    def resume(self, record: Record) -> None:
        key = GroupKey(record.namespace, record.group)
        for move in record.moves:
            log.info("taking up a move", step=move.step, **log_fields(key, move))
            self._launch(key, move, resumed=True)

    async def _consider(self, key: GroupKey) -> None:
        started = False
        try:
            async with self._turns.next():
                with self._context.state.batcher.suspended():
                    started = await self._try(key)
        except Exception as error:
            self._note_failure(key, str(error))
            await asyncio.sleep(retry_pause("start a move", error, 3, group="/".join(key)))
        finally:
            self._checking.discard(key)
        if not started:
            self._context.fleet.end_postponement(key)
        self._context.state.notify()

    def _note_failure(self, key: GroupKey, cause: str) -> None:
        """Notes a failed check. A group whose checks keep failing pauses, and so shows why."""
        records, now = self._context.record_cache, self._context.clock()
        log.debug("a move's checks failed", group="/".join(key), cause=cause)
        tries = self._failing.get(key, _Tries(now, now))._replace(last=now)
        if now - tries.first > PATIENCE:
            cause = f"the checks before a move keep failing: {cause}"
            records.edit(key, lambda record: history.pausing(record, FIRST_PAUSE, cause, now))
            self.store(key)
            backoff = records.record(key).backoff
            tries = tries._replace(kept_until=(backoff.until if backoff else now) + FIRST_PAUSE)
        self._failing[key] = tries

    async def _try(self, key: GroupKey) -> bool:
        """Checks the group's next move, and says whether it has started."""
        context = self._context
        context.fleet.replan(*key, now := context.clock(), reuse=True)
        order = context.fleet.order(*key, now)
        if order is None:
            return False
        await self._require_owners(key.namespace, order)
        confirmed, admitted = await asyncio.gather(
            self._confirm(key.namespace, order), self._preflight.passes(key, order)
        )
        if not order.move.placeholder:
            await context.target_locks.wait_for_new_placeholders(order.move.target)
        if context.stopping:
            return False
        if not admitted:
            self._note_failure(key, "a dry run overturned the plan")
            return False
        if not confirmed:
            self._note_failure(key, "the operator's cache differs from the API server")
            return False
        # From here to the record nothing is awaited, so the plan is of this very snapshot.
        context.fleet.replan(*key, now := context.clock(), reuse=True)
        current = context.fleet.order(*key, now)
        plan = context.fleet.group_plan(*key)
        policy = context.snapshot.policies.find(key.namespace, order.policy)
        if not (current == order and plan and policy and self._settled(key.namespace)):
            self._note_failure(key, "the plan changed meanwhile")
            return False
        if key not in self._next_in_line(context.fleet.free_slots):
            return False  # A more exposed group has turned up during the checks.
        workloads = (context.snapshot.workload(key.namespace, ref) for ref in plan.workloads)
        revision = marks.group_digest(
            repr([policy.uid, policy.generation, *((w.uid, w.replicas) for w in workloads if w)])
        )
        if not order.evacuation:
            context.record_cache.edit(key, lambda r: history.noting_relapse(r, plan, revision, now))
            backoff = context.record_cache.record(key).backoff
            if backoff and backoff.until > now:
                self.store(key)
                return False
        move = self._move(key, policy, order, now)
        context.record_cache.edit(key, lambda record: history.started(record, move, plan, revision))
        self._failing.pop(key, None)
        context.fleet.postpone(key, now)
        self._launch(key, move, resumed=False)
        return True

    async def _require_owners(self, namespace: str, order: Order) -> None:
        """Raises if the plan was made from the pod alone, as that of a saved file may be."""
        for ref in filter(None, (order.pod.owner, order.workload)):
            watched = (ref.api_version, ref.kind) in REPLACING_KINDS
            if watched and not self._context.snapshot.workload(namespace, ref):
                live_check = LiveCheck(self._context.api, self._context.state)
                live_check.workload(namespace, ref)
                await live_check.holds()  # It replaces a watch that has died.
                raise RetryLaterError(f"{ref} was not found")

    async def _confirm(self, namespace: str, order: Order) -> bool:
        live_check = LiveCheck(self._context.api, self._context.state)
        live_check.policy(namespace, order.policy)
        live_check.namespace(namespace)
        assert order.pod.owner is not None
        live_check.workload(namespace, scaled_through(order.workload, order.pod.owner))
        live_check.node(order.move.source)
        live_check.node(order.move.target)
        live_check.pods_on(order.move.target)
        live_check.siblings(order.pod, order.workload)
        holds, _ = await asyncio.gather(live_check.holds(), self._context.refresh_pause())
        return holds

    def _move(
        self, key: GroupKey, policy: Policy | InvalidPolicy, order: Order, now: float
    ) -> Move:
        snapshot, pod = self._context.snapshot, order.pod
        assert pod.owner is not None
        workload = snapshot.workload(key.namespace, scaled_through(order.workload, pod.owner))
        # Finished ones too, which no index lists: an earlier Failed pod must not look new.
        siblings = [
            each for each in snapshot.pods.on(key.namespace).values() if each.owner == pod.owner
        ]
        newest = max(sibling.created for sibling in siblings)
        # A pod that another move has released may yet be given back, and must not look new.
        released = [move.pod_uid for move in self._context.record_cache.record(key).moves]
        # Time in which the replacement must wait for the old pod to go is not its own.
        # Owners other than these may reuse the pod's name, as a StatefulSet does.
        at_once = pod.owner.kind in ("ReplicaSet", "ReplicationController")
        claims = (snapshot.claims.find(pod.namespace, name) for name in lasting_claims(pod))
        in_the_way = pod.shape.anti_affinity or any(c and not c.multi_node for c in claims)
        waits = order.strategy is Strategy.EVICT and (not at_once or in_the_way)
        return Move(
            id=secrets.token_hex(6),
            policy=policy.name,
            policy_uid=policy.uid,
            policy_generation=policy.generation,
            pod=pod.name,
            pod_uid=pod.uid,
            source=order.move.source,
            target=order.move.target,
            strategy=order.strategy,
            steering=order.steering,
            owner=pod.owner,
            workload=order.workload,
            replicas=workload.replicas if workload else None,
            template_hash=pod.labels.get(marks.TEMPLATE_HASH, ""),
            newest=newest,
            newest_uids=(*(s.uid for s in siblings if s.created == newest), *released),
            placeholder=order.move.placeholder,
            closed=order.close,
            started=now,
            deadline=now + order.timeout + (pod.shape.grace_seconds if waits else 0),
            min_ready=order.min_ready,
            evacuation=order.evacuation,
        )

    def _launch(self, key: GroupKey, move: Move, *, resumed: bool) -> None:
        async def carry_out() -> None:
            with self._context.state.batcher.suspended():
                await executor.run()
            self._running.remove(move.id)
            self.store(key)
            self._context.state.notify()

        self._running.add(move.id)
        executor = MoveExecutor(self._context, key, move, resumed=resumed)
        self._tasks.spawn(carry_out())
