"""Finishes a surge: evicts the old pod once a Ready pod has replaced it.

From then on a budget may have spent the extra pod, so the surge cannot be undone. If the eviction
cannot be made, both pods stay, and the record says why.
"""

from respread.control.context import Context
from respread.control.moves import removal
from respread.control.moves.concurrent_scaling import ConcurrentScaling
from respread.control.moves.observed import ObservedMove, available_at
from respread.control.moves.progress import Progress
from respread.control.moves.removal import Revision
from respread.control.state.live_check import live_pod
from respread.kube.refusals import Refusal
from respread.kube.resources.pods import Eviction
from respread.model.objects import Pod, Workload
from respread.model.records import Step
from respread.planning.workloads.owners import replica_sets_of

# A budget's controller needs a moment to count the replacement. Later refusals are reported.
QUIET_PAUSE = 1.0
LONGEST_PAUSE = 5.0
LONGEST_PAUSE_IF_DENIED = 30.0
# How long a Deployment may take to pass a scale-out on to its ReplicaSet.
SCALE_OUT_DELAY = 5.0


class LeftInFlightError(Exception):
    """The process is stopping, and the move cannot be resolved. Its record stays."""


class Retirement:
    def __init__(
        self,
        context: Context,
        observed: ObservedMove,
        progress: Progress,
        scaling: ConcurrentScaling,
        min_ready_wait: float,
    ) -> None:
        """Set up. A process that is stopping waits up to `min_ready_wait` for `minReady`."""
        self._context = context
        self._observed = observed
        self._progress = progress
        self._scaling = scaling
        self._min_ready_wait = min_ready_wait
        self.old_is_gone = False  # it was evicted, by us or by another, and not given back
        self.replaced_by: Pod | None = None  # the Ready pod that took the old one's place

    async def finish(self) -> Revision | None:
        """Return once the old pod is no longer released, or with a revision to give it back to."""
        api, observed, pause = self._context.api, self._observed, 0.1
        waited_for_scale_out = False
        while True:
            move = observed.move
            # Not from the snapshot: a release may have landed unanswered.
            old = await live_pod(api, observed.namespace, move.pod, move.pod_uid)
            # Read last, since the eviction rests on it.
            new = await self._ready_replacement()
            if not (old and old.live and old.released):
                self.replaced_by = None if old and old.live else new
                self.old_is_gone |= not (old and old.live) and move.step is not Step.UNDOING
                return None
            revision = None
            if new is None or self._wants_no_pods():
                revision = await removal.read_revision(api, old, move.owner.name)
                may_go_back = revision.takes_back_safely and not revision.must_finish(move)
                if may_go_back and not await self._surplus_beside_siblings(revision):
                    return revision
                new = observed.new_pod(revision.pods)
                if new and new.ready and move.replacement is None:
                    self._progress.record(replacement=new.name, replacement_uid=new.uid)
            if await self._waited(old, new):
                continue
            unreplaced = not (new and new.ready)
            replica_set = revision.replica_set if revision else None
            if unreplaced and not waited_for_scale_out and self._scaling_out(replica_set):
                # A scale-in has made the old pod surplus, but it is about to be needed again.
                waited_for_scale_out = True
                await self._context.state.wait_for(
                    lambda: not self._scaling_out(self._owner()), SCALE_OUT_DELAY
                )
                continue
            self._progress.advance(Step.RETIRING)
            await self._context.record_cache.flush(observed.key)
            if unreplaced and move.step is not Step.RETIRING:
                continue  # The pod may no longer be surplus, after the time that this write took.
            answer = await removal.evict(api, old)
            if answer.error is None:
                self.old_is_gone, self.replaced_by = True, new if new and new.ready else None
                await self._context.state.wait_for(lambda: observed.old_is_leaving)
                return None
            if revision and observed.shrank(revision.replica_set) and unreplaced:
                return revision
            await self._pause_after(answer, old, pause)
            denied = answer.refusal is Refusal.DENIED
            pause = min(pause * 2, LONGEST_PAUSE_IF_DENIED if denied else LONGEST_PAUSE)

    async def _ready_replacement(self) -> Pod | None:
        known = self._observed.replacement
        if known is None:
            return None
        pod = await live_pod(self._context.api, known.namespace, known.name, known.uid)
        return pod if pod and pod.live and pod.ready else None

    async def _surplus_beside_siblings(self, revision: Revision) -> bool:
        """Whether a scale-in took our replacement, and other surges' old pods make up the rest.

        Given back, our pod would cost one of those surges its replacement, and so on.
        """
        observed, replica_set = self._observed, revision.replica_set
        if not (replica_set and replica_set.replicas and observed.shrank(replica_set)):
            return False
        if observed.new_pod(revision.pods) or len(revision.pods) < replica_set.replicas:
            return False
        if observed.protection(revision.released):
            return False
        # Only while its replacement is starting is another move's old pod sure to stay.
        starting = {pod.uid for pod in revision.pods if not pod.ready}
        ready = sum(pod.ready for pod in revision.pods)
        for other in observed.siblings:
            if other.replacement_uid in starting and other.step is not Step.RETIRING:
                old = await live_pod(
                    self._context.api, observed.namespace, other.pod, other.pod_uid
                )
                ready += bool(old and old.live and old.ready and old.released)
        return ready >= replica_set.replicas

    def _wants_no_pods(self) -> bool:
        owner = self._owner()
        return owner is None or owner.replicas == 0

    def _owner(self) -> Workload | None:
        return self._context.snapshot.workload(self._observed.namespace, self._observed.move.owner)

    def _scaling_out(self, replica_set: Workload | None) -> bool:
        """Whether the workload asks for more pods than all its ReplicaSets have been told of."""
        if replica_set is None:
            return False
        observed = self._observed
        revisions = replica_sets_of(
            self._context.snapshot, observed.namespace, observed.move.workload
        )
        others = sum(each.replicas for each in revisions if each.uid != replica_set.uid)
        return replica_set.replicas + others < (observed.replicas or 0)

    async def _waited(self, old: Pod, new: Pod | None) -> bool:
        """Wait a while, if something other than a budget forbids the eviction for now."""
        observed = self._observed
        if cause := observed.protection(old):
            await self._keep_both(f"{cause}; remove the mark, or delete the pod", LONGEST_PAUSE)
        elif new is None or not new.ready:
            return False
        elif observed.on_dead_node(new):
            await self._keep_both(f"{new.name} is on a node that is not Ready", LONGEST_PAUSE)
        elif (left := available_at(new, observed.move) - self._context.clock()) > 0:
            self._progress.advance(Step.WARMING)
            if left > self._min_ready_wait:
                await self._keep_both(f"{new.name} has not been Ready for minReady", left)
            else:
                await self._sleep(left)
        else:
            return False
        return True

    async def _pause_after(self, answer: Eviction, old: Pod, pause: float) -> None:
        throttle = answer.retry_after if answer.refusal is Refusal.THROTTLED else 0.0
        if pause <= QUIET_PAUSE and answer.refusal is not Refusal.DENIED:
            await self._scaling.keep_ready_replacement()
            await self._sleep(max(pause, throttle))
            return
        budgets = self._observed.budgets(old) if answer.refusal is Refusal.BUDGET else []
        by = f" by PodDisruptionBudget {budgets[0]}" if budgets else ""
        cause = f"its eviction is refused{by}: {answer.message}"
        await self._keep_both(cause, max(pause, throttle))

    async def _keep_both(self, cause: str, seconds: float) -> None:
        self._progress.stuck(cause)
        await self._scaling.keep_ready_replacement()
        if self._context.stopping:
            raise LeftInFlightError
        await self._context.record_cache.flush(self._observed.key)
        await self._sleep(seconds)

    async def _sleep(self, seconds: float) -> None:
        """Sleep, but wake if either pod or their owner changes, or the process is told to stop."""
        context, observed = self._context, self._observed

        def state() -> object:
            return context.stopping, observed.old, observed.new_pod(), self._owner()

        before = state()
        await context.state.wait_for(lambda: state() != before, seconds)
