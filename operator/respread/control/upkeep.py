"""Makes a namespace's placeholders, deletion costs and bindings match its plans."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from respread.control import history
from respread.control.confirm import Confirmation
from respread.control.context import Context, Event
from respread.control.journal import GroupKey
from respread.control.moves.undo import LOWEST_COST
from respread.control.workers import give_way
from respread.kube import placeholders, pods
from respread.kube.api import ApiError
from respread.model import marks
from respread.model.objects import Owner, Pod
from respread.model.plan import GroupPlan, Placeholder, PolicyPlan
from respread.model.reasons import Reason
from respread.model.selector import Selector

ECHO = 2.0  # for our own write to come back, so that the next pass does not repeat it
BEHIND = "the picture of the cluster was behind"


def asks_for_upkeep(plan: PolicyPlan) -> bool:
    return any(g.placeholders or g.expired or g.costs or g.bindings for g in plan.groups)


def needs_upkeep(pod: Pod) -> bool:
    return not pod.terminating if pod.placeholder else pod.live and pod.cost_marked


def _setback(group: GroupPlan, held: Mapping[str, Pod]) -> str | None:
    """Why the group should make no placeholder for a while."""
    digest = marks.group_digest(group.name)
    for pod in held.values():
        if pod.live and pod.name in group.expired:
            return f"no node came for placeholder {pod.name}; is its zone out of stock?"
        # A kubelet that has rejected or evicted one may do the same to the next.
        failed = pod.finished and not pod.terminating
        if failed and pod.labels.get(marks.PLACEHOLDER_GROUP) == digest:
            return f"placeholder {pod.name} failed on node {pod.node}"
    return None


class Upkeep:
    def __init__(self, context: Context, image: str, store: Callable[[GroupKey], None]) -> None:
        self._context = context
        self._image = image
        self._store = store
        # Namespaces where pods may carry something of ours, with or without a policy.
        self.kept = {pod.namespace for pod in context.snapshot.pods.every() if needs_upkeep(pod)}

    async def tend(self, namespace: str) -> None:
        context = self._context
        if context.settings.paused or context.stopping:
            return
        names = list(context.snapshot.policies.on(namespace))
        # The snapshot's indexes leave out finished pods.
        here = context.snapshot.pods.on(namespace).values()
        finished = [pod for pod in here if pod.finished and pod.placeholder]
        failures: list[ApiError] = []
        for name in names:
            for tend in (partial(self._tend_placeholders, finished=finished), self._bind):
                try:
                    await tend(namespace, name)
                except ApiError as error:
                    failures.append(error)
        await self._tend_costs(namespace)
        if failures:
            raise failures[0]

    def _plan(self, namespace: str, policy: str) -> PolicyPlan | None:
        """None also where what it wants is not known: then what it has is left as it is."""
        self._require_fresh()
        plan = self._context.fleet.plan(namespace, policy)
        unknown = plan and plan.reason in (Reason.INVALID_SPEC, Reason.PLANNING_FAILED)
        return None if unknown else plan

    def _require_fresh(self) -> None:
        """Fails the pass so that it is run again: no new plan may come to prompt that."""
        if not self._context.picture.fresh:
            raise ApiError(0, BEHIND)

    async def _tend_placeholders(self, namespace: str, policy: str, finished: list[Pod]) -> None:
        context = self._context
        if (plan := self._plan(namespace, policy)) is None:
            return
        owner = Owner(marks.KIND, policy, plan.uid, marks.API_VERSION)
        groups = [group for group in plan.groups if group.may_write]
        held = dict(context.snapshot.pods_of.on((namespace, str(owner))))
        held |= {pod.name: pod for pod in finished if str(pod.owner) == str(owner)}
        for group in groups:
            if cause := _setback(group, held):
                self._back_off((namespace, group.name), cause)
        wanted = {p.name for g in groups for p in g.placeholders if p.name not in g.expired}
        for pod in held.values():
            in_use = any(m.placeholder == pod.name for m in context.journal.moves_in(namespace))
            spent = pod.finished or not (pod.name in wanted or in_use)
            if pod.placeholder and spent and not pod.terminating:
                await placeholders.delete(context.api, pod)
        for group in groups:
            for placeholder in group.placeholders:
                if placeholder.exists or self._move_heads_for(group, placeholder):
                    continue
                if not await self._create(owner, plan, group, placeholder):
                    break

    def _move_heads_for(self, group: GroupPlan, placeholder: Placeholder) -> bool:
        """A move is about to start, and a new placeholder could take its room."""
        node = self._context.snapshot.nodes.get(group.moves[0].target) if group.may_move else None
        return node is not None and node.labels.get(placeholder.topology_key) == placeholder.domain

    async def _create(
        self, owner: Owner, plan: PolicyPlan, group: GroupPlan, placeholder: Placeholder
    ) -> bool:
        context, namespace = self._context, plan.namespace

        def exists() -> bool:
            return context.snapshot.pods.find(namespace, placeholder.name) is not None

        hold = context.journal.record((namespace, group.name)).prewarm_backoff
        if hold and hold.until > time.time():
            return False
        if exists():
            return True
        try:
            made = await placeholders.create(
                context.api, namespace, owner, placeholder, self._image
            )
        except ApiError as error:
            if error.passing:
                raise
            self._back_off((namespace, group.name), f"a placeholder was refused: {error}")
            return False
        if made:
            where = f"{placeholder.topology_key}={placeholder.domain}"
            self._post(plan, "PlaceholderCreated", f"{group.name}: {placeholder.name} in {where}")
        await context.picture.until(exists, ECHO)
        return True

    def _back_off(self, key: GroupKey, cause: str) -> None:
        earlier, now = self._context.journal.record(key).prewarm_backoff, time.time()
        if earlier is None or earlier.until <= now:
            hold = history.longer(earlier, cause, now)
            self._context.journal.edit(key, lambda record: replace(record, prewarm_backoff=hold))
            self._store(key)

    async def _bind(self, namespace: str, policy: str) -> None:
        """One pod a group and pass: each binding leads to a new plan, and so to the next."""
        if (plan := self._plan(namespace, policy)) is None:
            return
        refusal = None
        for group in plan.groups:
            if group.may_bind and group.bindings:
                try:
                    await self._bind_first(plan, group)
                except ApiError as error:
                    if error.passing:
                        raise
                    text = f"{group.name}: {group.bindings[0].pod} stays Pending: {error}"
                    self._post(plan, "BindingRefused", text, warning=True)
                    refusal = error
        if refusal:
            raise refusal

    async def _bind_first(self, plan: PolicyPlan, group: GroupPlan) -> None:
        context, namespace, binding = self._context, plan.namespace, group.bindings[0]
        pod = context.snapshot.pods.find(namespace, binding.pod)
        if pod is None or pod.node:
            return
        confirmation = Confirmation(context.api, context.picture)
        confirmation.policy(namespace, plan.name)
        confirmation.node(binding.node)
        confirmation.pods_on(binding.node)
        confirmation.pods(namespace, Selector.of(pod.labels))
        if not await confirmation.holds():
            raise ApiError(0, BEHIND)
        fresh = context.fleet.fresh_plan(namespace, group.name, time.time())
        if not (fresh and fresh.may_bind and fresh.bindings[:1] == (binding,)):
            return
        if await pods.bind(context.api, pod, binding.node):
            context.metrics.bindings.inc()
            self._post(plan, "Bound", f"{group.name}: {pod.name} to {binding.node}: {binding.why}")
            await self._changed(pod)

    async def _tend_costs(self, namespace: str) -> None:
        context = self._context
        plans = [self._plan(namespace, name) for name in context.snapshot.policies.on(namespace)]
        groups = [group for plan in plans if plan for group in plan.groups if group.may_write]
        wanted: dict[str, int] = {}
        for group in groups:
            wanted |= await self._costs_for(namespace, group)
        marked = [
            pod.name for pod in context.snapshot.pods.on(namespace).values() if pod.cost_marked
        ]
        last = None
        for name in sorted({*wanted, *marked}):
            pod = context.snapshot.pods.find(namespace, name)
            if pod is None or not pod.live or self._belongs_to_a_move(pod):
                continue
            foreign = pod.deletion_cost is not None and not pod.cost_is_ours
            if name in wanted and not foreign:
                if pod.deletion_cost != wanted[name]:
                    await pods.set_cost(context.api, last := pod, wanted[name])
            elif pod.cost_marked and all(plans):
                self._require_fresh()
                await pods.clear_cost(context.api, last := pod)
        if last:
            await self._changed(last)

    async def _costs_for(self, namespace: str, group: GroupPlan) -> Mapping[str, int]:
        """A plan that saw only half of our last writes would number the other half anew."""
        here = self._context.snapshot.pods.on(namespace)
        if all(here[pod].deletion_cost == cost for pod, cost in group.costs.items() if pod in here):
            return group.costs
        await give_way()
        fresh = self._context.fleet.fresh_plan(namespace, group.name, time.time())
        return (fresh if fresh and fresh.may_write else group).costs

    def _belongs_to_a_move(self, pod: Pod) -> bool:
        moves = self._context.journal.moves_in(pod.namespace)
        # An undo may also have marked a newcomer that its record does not name.
        undoing = bool(moves) and pod.deletion_cost == LOWEST_COST
        return undoing or any(move.replacement_uid == pod.uid for move in moves)

    async def _changed(self, pod: Pod) -> None:
        snapshot = self._context.snapshot
        await self._context.picture.until(lambda: snapshot.current(pod) != pod, ECHO)

    def _post(self, plan: PolicyPlan, reason: str, message: str, *, warning: bool = False) -> None:
        self._context.post(Event(plan.namespace, plan.name, plan.uid, reason, message, warning))
