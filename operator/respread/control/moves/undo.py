"""Undoes a surge: gives the old pod back to its ReplicaSet, which then drops the new one."""

import asyncio

from respread.control.context import Context
from respread.control.moves import removal
from respread.control.moves.observed import ObservedMove
from respread.control.moves.removal import Revision
from respread.control.refused_writes import reporting_refusal
from respread.control.state.live_check import live_pod
from respread.control.workqueue import RetryLaterError
from respread.kube.client import ApiError
from respread.kube.refusals import lasting
from respread.kube.resources import pods
from respread.model.objects import Pod
from respread.model.records import Move, Step

LOWEST_COST = -(2**31)
# How long a ReplicaSet takes to drop its extra pod as a rule, and how long we wait before a retry.
USUAL_DROP = 0.2
DROP_TIMEOUT = 5.0
# New pods that may each make the undo start over. A ReplicaSet can go on making them for ever.
MAX_SUCCESSORS = 2


def cost_to_restore(move: Move, revision: Revision) -> int | None:
    """Return the user's cost on the replacement, which may have changed since it was recorded."""
    new = next((pod for pod in revision.pods if pod.uid == move.replacement_uid), None)
    return new.foreign_cost if new and not new.cost_is_ours else move.replacement_cost


class Undo:
    def __init__(self, context: Context, observed: ObservedMove) -> None:
        self._context = context
        self._observed = observed
        self._marked: set[str] = set()  # the uids of the pods that we gave the lowest cost
        self._stalls = self._successors = 0
        self._expects_successor = False

    async def give_back(self, revision: Revision) -> bool:
        """Return the old pod to its ReplicaSet. False if its pods have changed, or may have."""
        context, move = self._context, self._observed.move
        shrinking = not revision.takes_back_safely
        await self._unmark_ready(revision)
        if extra := self._pod_to_drop(revision):
            await self._mark(extra)
        outdated = removal.expiry(context.clock, self._stalls)
        self._expects_successor = extra is not None and await self._evict_replacement(extra)
        if not self._expects_successor:
            outdated = removal.expiry(context.clock, self._stalls)
            revision = await removal.read_revision(context.api, revision.released, move.owner.name)
            if not (revision.takes_back_safely or (shrinking and revision.replica_set)):
                return False
            if revision.must_finish(move) or await self._unmark_ready(revision):
                return False
            if extra is None or all(pod.uid != extra.uid for pod in revision.pods):
                if self._pod_to_drop(revision) and self._successors < MAX_SUCCESSORS:
                    self._successors += 1
                    return False
                self._expects_successor = extra is not None
        given = await removal.give_back(context.api, revision, outdated, shrinking=shrinking)
        self._stalls += not given
        return given

    async def wait_for_extra_pod_to_go(self, old: Pod | None) -> None:
        """Wait for the ReplicaSet to drop its extra pod, and then take our costs off the rest."""
        state, observed, move = self._context.state, self._observed, self._observed.move
        if old and move.step is Step.UNDOING:
            if self._expects_successor:  # It may be made only after the old pod is back.
                await asyncio.sleep(USUAL_DROP)
                await self._mark_successor(old)
            elif not await state.wait_for(self._extra_pod_gone, USUAL_DROP):
                await self._mark_successor(old)
        # However long it takes, the cost must stand until the ReplicaSet has chosen.
        if not await state.wait_for(self._extra_pod_gone, DROP_TIMEOUT):
            raise RetryLaterError(f"{move.owner} has yet to drop its extra pod")
        for pod in observed.owned:
            # The cache may not show our write yet. Another lowest cost is an earlier leader's.
            ours = pod.live and pod.uid in self._marked
            left = _has_lowest_cost(pod) and not observed.siblings
            if pod.uid != move.replacement_uid and (ours or left):
                await pods.clear_cost(self._context.api, pod, move.replacement_cost)

    async def _evict_replacement(self, pod: Pod) -> bool:
        """Evict the pod if it is a bound replacement that a budget selects, and is not Ready.

        It could turn Ready, and be spent, between our last read and the ReplicaSet's choice. The
        next pod must first be started. If the budget refuses, either the pod is Ready, which the
        next read shows, or the budget has nothing to spend.
        """
        api, observed = self._context.api, self._observed
        if not (pod.node and pod.uid == observed.move.replacement_uid and observed.budgets(pod)):
            return False
        latest = await live_pod(api, pod.namespace, pod.name, pod.uid)
        # One that is leaving already may have a successor that is Ready.
        if latest is None or latest.ready or not latest.live:
            return False
        return (await removal.evict(api, pod)).error is None

    def _pod_to_drop(self, revision: Revision) -> Pod | None:
        """Choose the pod that is not Ready, and is to go even if it turns Ready at the last."""
        observed = self._observed
        new = observed.new_pod(revision.pods)
        if new and not new.ready and _cost_can_be_restored(new, observed.move):
            return new
        if revision.replica_set is None or len(revision.pods) < revision.replica_set.replicas:
            return None
        others = {move.replacement_uid for move in observed.siblings}
        candidates = (
            pod
            for pod in revision.pods
            if not pod.ready and pod.uid not in others and _cost_can_be_restored(pod, observed.move)
        )
        return max(candidates, key=lambda pod: (not pod.node, pod.created, pod.name), default=None)

    async def _mark(self, pod: Pod) -> None:
        """Give the pod the lowest deletion cost, unless admission forbids that.

        Without it the ReplicaSet may drop another pod that is not Ready, but never a Ready one.
        """
        self._marked.add(pod.uid)
        try:
            with reporting_refusal(self._context, pod, f"set the deletion cost of {pod.name}"):
                await pods.set_cost(self._context.api, pod, LOWEST_COST)
        except ApiError as error:
            if not lasting(error):
                raise

    async def _unmark_ready(self, revision: Revision) -> bool:
        """Take the lowest cost off pods that have turned Ready, and say whether there were any.

        With it such a pod would be the one to go, should the others turn Ready too.
        """
        ready = [pod for pod in revision.pods if pod.ready and pod.uid in self._marked]
        for pod in ready:
            if _has_lowest_cost(pod):
                await pods.clear_cost(self._context.api, pod, self._observed.move.replacement_cost)
            self._marked.remove(pod.uid)
        return bool(ready)

    async def _mark_successor(self, old: Pod) -> None:
        """Give the lowest cost to a pod that was made after the last read, before it is Ready."""
        move = self._observed.move
        revision = await removal.read_revision(self._context.api, old, move.owner.name)
        kept = [pod for pod in revision.pods if not _has_lowest_cost(pod)]
        if revision.replica_set is None or len(kept) <= revision.replica_set.replicas:
            return
        extra = self._pod_to_drop(revision._replace(pods=kept))
        # The replacement has had that cost, so its user or admission has taken it off.
        if extra and extra.uid != move.replacement_uid:
            await self._mark(extra)

    def _extra_pod_gone(self) -> bool:
        observed = self._observed
        if observed.begun and not observed.old_is_leaving:
            return False
        owner = self._context.snapshot.workloads.find(observed.namespace, str(observed.move.owner))
        live = [pod for pod in observed.owned if pod.live]
        over = owner is not None and not owner.terminating and len(live) > owner.replicas
        return not (over and any(_has_lowest_cost(pod) or not pod.ready for pod in live))


def _cost_can_be_restored(pod: Pod, move: Move) -> bool:
    """The record holds one user's cost, the replacement's, which its siblings mostly share."""
    is_recorded = pod.uid == move.replacement_uid or pod.deletion_cost == move.replacement_cost
    return is_recorded or pod.cost_is_ours


def _has_lowest_cost(pod: Pod) -> bool:
    return pod.cost_is_ours and pod.deletion_cost == LOWEST_COST
