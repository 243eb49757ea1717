"""Creates, annotates and deletes placeholders, and records what became of their requests."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from respread.control.context import Context
from respread.control.moves import history
from respread.control.reconcilers.common import (
    WATCH_DELAY,
    interruption_check,
    known_plan,
    latest_plan,
    post_event,
    require_synced,
    wait_changed,
)
from respread.control.refused_writes import reporting_refusal
from respread.control.workqueue import yield_to_other_tasks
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

    async def reconcile(self, namespace: str, policy: str, finished: Sequence[Pod]) -> bool:
        """Makes a policy's placeholders match its plan. No index lists the `finished` ones.

        Returns whether one was put off, so that it does not take the room that a move needs.
        """
        context, check = self._context, interruption_check(self._context, namespace)
        if (plan := known_plan(context, namespace, policy)) is None:
            return False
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
        by_digest = {marks.group_digest(group.name): group for group in groups}
        for pod in owned.values():
            if (pod.finished or pod.name not in wanted) and self._may_delete(pod):
                check()
                group_of = by_digest.get(pod.labels.get(marks.PLACEHOLDER_GROUP, ""))
                if not (group_of and self._wanted_after_all(group_of, pod)):
                    await self._delete(pod)
        put_off = [await self._create_lacking(owner, plan, group, check) for group in groups]
        await self._annotate(namespace, wanted, check)
        return any(put_off)

    async def delete_uncovered(self, namespace: str) -> None:
        """Deletes the placeholders of cluster policies that have stopped covering the namespace.

        Their owner still exists, so the garbage collector would leave them.
        """
        snapshot = self._context.snapshot
        for pod in [pod for pod in snapshot.pods.on(namespace).values() if pod.placeholder]:
            of_cluster_policy = pod.owner and pod.owner.kind == marks.CLUSTER_KIND
            if of_cluster_policy and not snapshot.policies.find(namespace, str(pod.owner)):
                require_synced(self._context)
                if self._may_delete(pod):
                    await self._delete(pod)

    def _wanted_after_all(self, group: GroupPlan, pod: Pod) -> bool:
        """The stored plan can be older than the placeholder, or than its new node."""
        latest = None if pod.finished else latest_plan(self._context, pod.namespace, group)
        return latest is not None and any(each.name == pod.name for each in latest.placeholders)

    def _may_delete(self, pod: Pod) -> bool:
        moves = self._context.record_cache.moves_in(pod.namespace)
        in_use = not pod.finished and any(move.placeholder == pod.name for move in moves)
        return pod.placeholder and not (in_use or pod.terminating)

    async def _delete(self, pod: Pod) -> None:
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
                if pod.node:
                    return f"placeholder {pod.name} got node {pod.node}, which no move could use"
                event = await placeholders.autoscaler_event(self._context.api, pod)
                quote = f', and the autoscaler said "{event}"' if event else ""
                return f"no node came for placeholder {pod.name}{quote}; is its zone out of stock?"
            # A kubelet that has rejected or evicted one may do the same to the next.
            failed = pod.finished and not pod.terminating
            if failed and pod.labels.get(marks.PLACEHOLDER_GROUP) == digest:
                return f"placeholder {pod.name} failed on node {pod.node}"
        return None

    async def _annotate(
        self, namespace: str, wanted: Mapping[str, Placeholder], check: Callable[[], None]
    ) -> None:
        """Corrects safe-to-evict on placeholders from another mode or an earlier release."""
        last = None
        for name, placeholder in wanted.items():
            pod = self._context.snapshot.pods.find(namespace, name)
            if pod is None or not (pod.live and pod.placeholder and placeholder.exists):
                continue
            if pod.safe_to_evict != placeholder.safe_to_evict:
                check()
                with reporting_refusal(self._context, pod, f"annotate placeholder {name}"):
                    await placeholders.annotate(self._context.api, last := pod, placeholder)
        if last:
            await wait_changed(self._context, last)

    async def _create_lacking(
        self, owner: Owner, plan: PolicyPlan, group: GroupPlan, check: Callable[[], None]
    ) -> bool:
        """Creates the group's new placeholders. Returns whether any has to wait for a move."""
        context, put_off = self._context, False
        for placeholder in group.placeholders:
            if placeholder.exists:
                continue
            await yield_to_other_tasks()  # A move may have waited to see the last one.
            check()
            if not self._still_lacks(plan.namespace, group, placeholder):
                continue
            fleet, now = context.fleet, context.clock()
            if fleet.races_a_move(placeholder, now) or fleet.races_a_surge(plan.namespace, now):
                put_off = True
                continue
            with context.target_locks.creating(placeholder):
                if not await self._create(owner, plan, group, placeholder):
                    break
        return put_off

    def _still_lacks(self, namespace: str, group: GroupPlan, placeholder: Placeholder) -> bool:
        if (latest := latest_plan(self._context, namespace, group)) is None:
            return False
        node = self._context.snapshot.nodes.get(latest.moves[0].target) if latest.may_move else None
        if node and placeholder.is_for(node.labels):
            return False  # That move is about to need room there.
        return any(p.name == placeholder.name and not p.exists for p in latest.placeholders)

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
