"""Creates, annotates and deletes placeholders, and records what became of their requests."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from respread.control.context import Context
from respread.control.moves import history
from respread.control.reconcilers.common import (
    WATCH_DELAY,
    interrupted_from_now,
    known_plan,
    post_event,
    require_synced,
    wait_changed,
)
from respread.control.refused_writes import reporting_refusal
from respread.kube.client import ApiError
from respread.kube.refusals import Refusal, classify, lasting
from respread.kube.resources import placeholders
from respread.model import marks
from respread.model.keys import GroupKey, kind_and_name
from respread.model.objects import Owner, Pod
from respread.model.plan import GroupPlan, Placeholder, PolicyPlan


class PlaceholderReconciler:
    def __init__(self, context: Context, image: str, store: Callable[[GroupKey], None]) -> None:
        self._context = context
        self._image = image
        self._store = store

    async def reconcile(self, namespace: str, policy: str, finished: Sequence[Pod]) -> None:
        """Makes a policy's placeholders match its plan. No index lists the `finished` ones."""
        context, interrupted = self._context, interrupted_from_now(self._context, namespace)
        if plan := known_plan(context, namespace, policy):
            self._replan_before_deleting(plan)
        if (plan := known_plan(context, namespace, policy)) is None:
            return
        owner = Owner(*kind_and_name(policy), plan.uid, marks.API_VERSION)
        groups = [group for group in plan.groups if group.may_write]
        owned = dict(context.snapshot.pods_of.on((namespace, str(owner))))
        owned |= {pod.name: pod for pod in finished if str(pod.owner) == str(owner)}
        for group in groups:
            self._record_requested_nodes(GroupKey(namespace, group.name), group)
        for group in groups:
            if cause := await self._failure(group, owned):
                self._back_off(GroupKey(namespace, group.name), cause)
        wanted = {p.name: p for g in groups for p in g.placeholders if p.name not in g.expired}
        for pod in owned.values():
            if (pod.finished or pod.name not in wanted) and not interrupted():
                await self._delete_unless_in_use(pod)
        for group in groups:
            for placeholder in group.placeholders:
                if placeholder.exists or not self._still_lacks(plan, group, placeholder):
                    continue
                if interrupted() or not await self._create(owner, plan, group, placeholder):
                    break
        await self._annotate(namespace, wanted, interrupted)

    async def delete_uncovered(self, namespace: str) -> None:
        """Deletes the placeholders of cluster policies that have stopped covering the namespace.

        Their owner still exists, so the garbage collector would leave them.
        """
        snapshot = self._context.snapshot
        for pod in [pod for pod in snapshot.pods.on(namespace).values() if pod.placeholder]:
            of_cluster_policy = pod.owner and pod.owner.kind == marks.CLUSTER_KIND
            if of_cluster_policy and not snapshot.policies.find(namespace, str(pod.owner)):
                require_synced(self._context)
                await self._delete_unless_in_use(pod)

    def _replan_before_deleting(self, plan: PolicyPlan) -> None:
        """A stored plan can be older than a placeholder, or than the node that came for it."""
        context, namespace = self._context, plan.namespace
        owner = "/".join(kind_and_name(plan.name))
        wanted = {each.name for group in plan.groups for each in group.placeholders}
        surplus = {
            pod.labels.get(marks.PLACEHOLDER_GROUP)
            for pod in context.snapshot.pods_of.on((namespace, owner)).values()
            if pod.live and pod.name not in wanted and not self._in_use(pod)
        }
        for group in plan.groups if surplus else ():
            if group.may_write and marks.group_digest(group.name) in surplus:
                context.fleet.replan(namespace, group.name, context.clock())

    def _in_use(self, pod: Pod) -> bool:
        moves = self._context.record_cache.moves_in(pod.namespace)
        return not pod.finished and any(move.placeholder == pod.name for move in moves)

    async def _delete_unless_in_use(self, pod: Pod) -> None:
        if pod.placeholder and not (self._in_use(pod) or pod.terminating):
            with reporting_refusal(self._context, pod, f"delete placeholder {pod.name}"):
                await placeholders.delete(self._context.api, pod)

    def _record_requested_nodes(self, key: GroupKey, group: GroupPlan) -> None:
        if (update := group.requested_nodes) is not None:
            kept = update if update.joined or update.taken_back else None
            self._context.record_cache.edit(key, lambda r: replace(r, requested_nodes=kept))
            self._store(key)

    async def _failure(self, group: GroupPlan, owned: Mapping[str, Pod]) -> str | None:
        """Returns why the group should make no placeholder for a while."""
        digest = marks.group_digest(group.name)
        for pod in owned.values():
            if pod.live and pod.name in group.expired:
                event = await placeholders.autoscaler_event(self._context.api, pod)
                quote = f', and the autoscaler said "{event}"' if event else ""
                return f"no node came for placeholder {pod.name}{quote}; is its zone out of stock?"
            # A kubelet that has rejected or evicted one may do the same to the next.
            failed = pod.finished and not pod.terminating
            if failed and pod.labels.get(marks.PLACEHOLDER_GROUP) == digest:
                return f"placeholder {pod.name} failed on node {pod.node}"
        return None

    async def _annotate(
        self, namespace: str, wanted: Mapping[str, Placeholder], interrupted: Callable[[], bool]
    ) -> None:
        """Corrects safe-to-evict on placeholders from another mode or an earlier release."""
        last = None
        for name, placeholder in wanted.items():
            pod = self._context.snapshot.pods.find(namespace, name)
            if pod is None or not (pod.live and pod.placeholder and placeholder.exists):
                continue
            if pod.safe_to_evict != placeholder.safe_to_evict and not interrupted():
                with reporting_refusal(self._context, pod, f"annotate placeholder {name}"):
                    await placeholders.annotate(self._context.api, last := pod, placeholder)
        if last:
            await wait_changed(self._context, last)

    def _still_lacks(self, plan: PolicyPlan, group: GroupPlan, placeholder: Placeholder) -> bool:
        """Asks the latest plan: each earlier write took time, and a placeholder can cost a node."""
        latest = self._context.fleet.group_plan(plan.namespace, group.name)
        if latest is None or self._move_heads_for(latest, placeholder):
            return False
        return any(p.name == placeholder.name and not p.exists for p in latest.placeholders)

    def _move_heads_for(self, group: GroupPlan, placeholder: Placeholder) -> bool:
        """Returns whether a move is about to need room in the placeholder's domain."""
        node = self._context.snapshot.nodes.get(group.moves[0].target) if group.may_move else None
        return node is not None and node.labels.get(placeholder.topology_key) == placeholder.domain

    async def _create(
        self, owner: Owner, plan: PolicyPlan, group: GroupPlan, placeholder: Placeholder
    ) -> bool:
        """Creates a placeholder. Returns False if the group is to get no more in this pass."""
        context, namespace = self._context, plan.namespace

        def exists() -> bool:
            return context.snapshot.pods.find(namespace, placeholder.name) is not None

        # Either may have begun since the plan was made.
        record = context.record_cache.record(GroupKey(namespace, group.name))
        if any(
            h and h.until > self._context.clock() for h in (record.prewarm_backoff, record.backoff)
        ):
            return False
        if exists():
            return True
        try:
            made = await placeholders.create(
                context.api, namespace, owner, placeholder, self._image
            )
        except ApiError as error:
            if classify(error) is Refusal.CONFLICT:  # A quota was being written, say.
                text = f"{group.name}: cannot create {placeholder.name}: {error}"
                post_event(context, plan, "WriteRefused", text, warning=True)
            if not lasting(error):
                raise
            self._back_off(GroupKey(namespace, group.name), f"a placeholder was refused: {error}")
            return False
        if made:
            text = f"{placeholder.name} in {placeholder.topology_key}={placeholder.domain}"
            post_event(context, plan, "PlaceholderCreated", f"{group.name}: {text}")
        await context.state.wait_for(exists, WATCH_DELAY)
        return True

    def _back_off(self, key: GroupKey, cause: str) -> None:
        earlier, now = self._context.record_cache.record(key).prewarm_backoff, self._context.clock()
        if earlier is None or earlier.until <= now:
            hold = history.longer(earlier, cause, now)
            self._context.record_cache.edit(key, lambda r: replace(r, prewarm_backoff=hold))
            self._store(key)
