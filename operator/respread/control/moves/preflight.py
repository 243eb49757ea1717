"""Tries a move's writes as dry runs, to find refusals while no pod has been touched."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator

import structlog
from msgspec.structs import replace

from respread.control.context import Context
from respread.control.moves import history
from respread.control.moves.replacement_dry_runs import ReplacementDryRuns
from respread.control.webhook.registration import WebhookRegistration
from respread.kube.resources import dry_runs
from respread.model.keys import GroupKey
from respread.model.plan import Order
from respread.model.policy import Steering, Strategy
from respread.planning.moves.quotas import exceeds_quota_without, refusal_will_clear
from respread.planning.workloads.replacement import newest_pod

log = structlog.get_logger()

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
# Answers in a row that may each overturn the move which the one before led to.
MAX_REVISIONS = 3


class Preflight:
    def __init__(
        self,
        context: Context,
        registration: WebhookRegistration | None,
        replacement_dry_runs: ReplacementDryRuns,
        store: Callable[[GroupKey], None],
    ) -> None:
        self._context = context
        self._registration = registration
        self._replacement_dry_runs = replacement_dry_runs
        self._store = store
        self._revisions = Counter[GroupKey]()

    async def passes(self, key: GroupKey, order: Order) -> bool:
        """Say whether the dry runs pass. A refusal is recorded, so that the planner avoids it.

        So is the predicted replacement: the caller must plan again, and compare the orders.
        """
        probe = asyncio.create_task(self._webhook_problem(key, order))
        creation = asyncio.create_task(self._replacement_dry_runs.run(order.workload, order.pod))
        writes = asyncio.create_task(self._refused_write(order))
        # Results are read in turn, so that a later one's error cannot hide an earlier refusal.
        await asyncio.gather(probe, creation, writes, return_exceptions=True)
        if problem := probe.result():
            return self._back_off(key, "webhook_unreached", problem)
        answer = creation.result()
        if answer.revised:
            self._context.fleet.replan(*key, now := self._context.clock())
            if self._context.fleet.order(*key, now) != order:
                return self._note_revision(key)
        del self._revisions[key]
        refusal = answer.refusal
        if order.strategy is Strategy.SURGE and "exceeded quota" in refusal:
            return self._refuse_surge(key, order, refusal)
        certain = any(words in refusal for words in CERTAIN_REFUSALS)
        if certain or exceeds_quota_without(order.pod, refusal):
            return self._back_off(key, "backoff", f"a replacement would be refused: {refusal}")
        # It may object only to us as the creator. But an eviction cannot be undone if not.
        if refusal and order.strategy is Strategy.EVICT and "exceeded quota" not in refusal:
            advice = "to allow evictions, let the operator's dry runs through"
            return self._back_off(key, "backoff", f"a new pod was refused ({advice}): {refusal}")
        refused_write = writes.result()
        return self._back_off(key, "backoff", refused_write) if refused_write else True

    async def _webhook_problem(self, key: GroupKey, order: Order) -> str | None:
        if self._registration is None or order.steering is not Steering.NOMINATE:
            return None
        return await self._registration.problem_in(key.namespace)

    async def _refused_write(self, order: Order) -> str | None:
        writes = dict(self._writes(order))
        for write, refusal in zip(writes, await asyncio.gather(*writes.values()), strict=True):
            if refusal:
                return f"{write} would be refused: {refusal}"
        return None

    def _writes(self, order: Order) -> Iterator[tuple[str, Awaitable[str]]]:
        """Yield each write that the move makes once it has touched a pod, with its dry run."""
        api, snapshot, old = self._context.api, self._context.snapshot, order.pod
        # The replacement does not exist yet. Admission will treat it most like the newest pod.
        like = newest_pod(snapshot.pods_of.on((old.namespace, str(old.owner))).values()) or old
        if order.strategy is Strategy.SURGE:
            yield (
                "a surge's patch of the old pod (spec.rebalance.strategy: Evict needs none)",
                dry_runs.release_refusal(api, old, order.workload),
            )
            yield "the eviction that ends a surge", dry_runs.eviction_refusal(api, old)
        if order.steering is Steering.NOMINATE:
            instead = "(spec.rebalance.steering: None needs none)"
            yield f"the patch that lifts a gate {instead}", dry_runs.patch_refusal(api, like)
            yield f"a nomination {instead}", dry_runs.nomination_refusal(api, like)
        elif order.strategy is Strategy.SURGE:
            yield "the patch that undoes a surge", dry_runs.patch_refusal(api, like)
        if placeholder := snapshot.pods.find(old.namespace, order.move.placeholder or ""):
            yield "a placeholder's deletion", dry_runs.deletion_refusal(api, placeholder)

    def _note_revision(self, key: GroupKey) -> bool:
        for deleted in [k for k in self._revisions if not self._context.fleet.governing_policy(*k)]:
            del self._revisions[deleted]
        self._revisions[key] += 1
        if self._revisions[key] < MAX_REVISIONS:
            return False
        del self._revisions[key]
        cause = "admission makes another pod in each dry run, so no node is sure to take it"
        return self._back_off(key, "backoff", cause)

    def _refuse_surge(self, key: GroupKey, order: Order, cause: str) -> bool:
        log.warning("a move cannot start as planned", group="/".join(key), cause=cause)
        context, now = self._context, self._context.clock()
        passing = refusal_will_clear(context.snapshot, order.pod, cause)
        context.record_cache.edit(
            key, lambda record: history.refusing_surges(record, cause, now, passing=passing)
        )
        self._store(key)
        return False

    def _back_off(self, key: GroupKey, field: str, cause: str) -> bool:
        log.warning("a move cannot start as planned", group="/".join(key), cause=cause)
        earlier = getattr(self._context.record_cache.record(key), field)
        hold = history.longer(earlier, cause, self._context.clock(), limit=600)
        self._context.record_cache.edit(key, lambda record: replace(record, **{field: hold}))
        self._store(key)
        return False
