"""Turns plans into moves: checks each against the live cluster, records it and sets it going."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable

import structlog
from msgspec.structs import replace

from respread.control import history
from respread.control.confirm import Confirmation
from respread.control.context import Context
from respread.control.journal import GroupKey
from respread.control.moves.mover import Mover
from respread.control.moves.scene import scaled_through
from respread.control.registrar import Registrar
from respread.control.workers import Tasks, Workers, retry_pause
from respread.kube import pods
from respread.model import marks
from respread.model.objects import Quota
from respread.model.plan import Order
from respread.model.policy import InvalidPolicy, Policy, Steering, Strategy
from respread.model.records import Move, Record
from respread.model.selector import Selector
from respread.planning.moves.stages import waits_for_its_name
from respread.planning.workloads.owners import REPLACING_KINDS

log = structlog.get_logger()

PARALLEL = 4
# Refusals that do not depend on who asks, so a replacement would meet them too.
CERTAIN_REFUSALS = (
    "violates PodSecurity",
    "failed quota",
    "usage per Container",  # this and the next two: a LimitRange
    "usage per Pod",
    "limit to request ratio",
    "error looking up service account",
    "no PriorityClass with name",
    "pod rejected: RuntimeClass",
    "because it is being terminated",
    "failed calling webhook",
)


class Starter:
    def __init__(
        self,
        context: Context,
        tasks: Tasks,
        registrar: Registrar | None,
        settled: Callable[[str], bool],
    ) -> None:
        self._context = context
        self._tasks = tasks
        self._registrar = registrar
        self._settled = settled
        self._waiting: dict[GroupKey, None] = {}  # first come, first served
        self._checking: set[GroupKey] = set()
        self._slots = asyncio.Semaphore(PARALLEL)
        self.store = Workers("store a record", context.journal.flush, tasks)
        self.moving: dict[str, Mover] = {}

    def offer(self, key: GroupKey) -> None:
        self._waiting[key] = None

    def dispatch(self) -> None:
        context = self._context
        if context.stopping or not (self._waiting and context.picture.fresh):
            return
        moving = sum(not mover.parked for mover in self.moving.values())
        room = context.settings.max_in_flight - moving - len(self._checking)
        chosen: list[GroupKey] = []
        for key in self._waiting:
            if len(chosen) >= room:
                break
            if key not in self._checking and self._settled(key[0]):
                chosen.append(key)
        for key in chosen:
            self._checking.add(key)
            del self._waiting[key]
            self._tasks.spawn(self._consider(key))

    def resume(self, record: Record) -> None:
        for move in record.moves:
            log.info("taking up a move", namespace=record.namespace, pod=move.pod, step=move.step)
            self._launch((record.namespace, record.group), move, resumed=True)

    async def _consider(self, key: GroupKey) -> None:
        try:
            async with self._slots:
                await self._try(key)
        except Exception as error:
            await asyncio.sleep(retry_pause("start a move", error, 3, group="/".join(key)))
        finally:
            self._checking.discard(key)
        self._offer_again(key)

    def _offer_again(self, key: GroupKey) -> None:
        """A try or a move that came to nothing leaves the same plan, which is not announced."""
        plan = self._context.fleet.group_plan(*key)
        if plan and plan.may_move:
            self.offer(key)
        self._context.picture.stir()

    async def _try(self, key: GroupKey) -> None:
        context = self._context
        order = context.fleet.order(*key, time.time())
        if order is None:
            return
        confirmed, admitted = await asyncio.gather(
            self._confirm(key[0], order), self._admitted(key, order)
        )
        if not admitted or context.stopping:
            return
        # From here to the record nothing is awaited, so the plan is of this very snapshot.
        now = time.time()
        current = context.fleet.order(*key, now)
        plan = context.fleet.group_plan(*key)
        owner = context.snapshot.policies.find(key[0], order.policy)
        if not (confirmed and current == order and plan and owner and self._settled(key[0])):
            return
        workloads = (context.snapshot.workload(key[0], ref) for ref in plan.workloads)
        revision = marks.group_digest(
            repr([owner.uid, owner.generation, *((w.uid, w.replicas) for w in workloads if w)])
        )
        context.journal.edit(key, lambda r: history.noting_relapse(r, plan, revision, now))
        backoff = context.journal.record(key).backoff
        if backoff and backoff.until > now:
            self.store.ask(key)
            return
        move = self._move(key, owner, order, now)
        context.journal.edit(key, lambda record: history.started(record, move, plan, revision))
        self._launch(key, move, resumed=False)

    async def _confirm(self, namespace: str, order: Order) -> bool:
        confirmation = Confirmation(self._context.api, self._context.picture)
        confirmation.policy(namespace, order.policy)
        confirmation.workload(namespace, order.workload)
        confirmation.node(order.move.source)
        confirmation.node(order.move.target)
        confirmation.pods_on(order.move.target)
        workload = self._context.snapshot.workload(namespace, order.workload)
        confirmation.pods(
            namespace, workload.selector if workload else Selector.of(order.pod.labels)
        )
        return await confirmation.holds()

    async def _admitted(self, key: GroupKey, order: Order) -> bool:
        """Asks by dry runs. A no goes into the record, and the planner then goes around it."""
        api, owner = self._context.api, order.pod.owner
        registrar = self._registrar if order.steering is Steering.NOMINATE else None
        if registrar and (problem := await registrar.problem_in(key[0])):
            return self._hold(key, "webhook_unreached", problem)
        if owner is None or (owner.api_version, owner.kind) not in REPLACING_KINDS:
            return True
        refusal = await pods.admission_refusal(api, key[0], owner) or ""
        if order.strategy is Strategy.SURGE and "exceeded quota" in refusal:
            return self._hold(key, "surge_refused", refusal)
        quotas = self._context.snapshot.quotas.on(key[0]).values()
        overdrawn = "exceeded quota" in refusal and any(_overdrawn(q, refusal) for q in quotas)
        if overdrawn or any(words in refusal for words in CERTAIN_REFUSALS):
            return self._hold(key, "backoff", f"a replacement would be refused: {refusal}")
        return True

    def _hold(self, key: GroupKey, field: str, cause: str) -> bool:
        log.warning("a move cannot start as planned", group="/".join(key), cause=cause)
        earlier = getattr(self._context.journal.record(key), field)
        hold = history.longer(earlier, cause, time.time(), limit=600)
        self._context.journal.edit(key, lambda record: replace(record, **{field: hold}))
        self.store.ask(key)
        return False

    def _move(
        self, key: GroupKey, policy: Policy | InvalidPolicy, order: Order, now: float
    ) -> Move:
        snapshot, pod = self._context.snapshot, order.pod
        assert pod.owner is not None
        workload = snapshot.workload(key[0], scaled_through(order.workload, pod.owner))
        siblings = list(snapshot.pods_of.on((key[0], str(pod.owner))).values())
        newest = max(sibling.created for sibling in siblings)
        # A pod that another move has released may yet be given back, and must not look new.
        released = [move.pod_uid for move in self._context.journal.record(key).moves]
        # Time in which the replacement must wait for the old pod to go is not its own.
        waits = order.strategy is Strategy.EVICT and (
            waits_for_its_name(pod) or pod.shape.anti_affinity
        )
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
        )

    def _launch(self, key: GroupKey, move: Move, *, resumed: bool) -> None:
        async def carry_out() -> None:
            await self.moving[move.id].run()
            del self.moving[move.id]
            self.store.ask(key)
            self._offer_again(key)

        self.moving[move.id] = Mover(self._context, key, move, resumed=resumed)
        self._tasks.spawn(carry_out())


def _overdrawn(quota: Quota, refusal: str) -> bool:
    """Whether it would refuse a replacement even after the old pod had gone."""
    return any(
        quota.used.get(resource, 0) > hard and re.search(rf"[ ,]{re.escape(resource)}=", refusal)
        for resource, hard in quota.hard.items()
    )
