"""Carries out one move, step by step, from its record to its end.

    Starting -> Placing -> Warming -> Retiring (a surge only)
        any of them -> Undoing, but only while no Ready pod has replaced the old one

Each step is recorded before it acts, and each acts on what it finds. So a step may be run again,
by this process after an error or by another after a crash.
"""

import asyncio
from collections.abc import Callable

from respread.control.context import Context
from respread.control.moves import history, removal
from respread.control.moves.concurrent_scaling import ConcurrentScaling
from respread.control.moves.early_end import NEVER, EarlyEnd, EndedError
from respread.control.moves.history import MoveResult
from respread.control.moves.last_check import LastCheck
from respread.control.moves.observed import ObservedMove, scaled_through
from respread.control.moves.progress import Progress
from respread.control.moves.refusals import refused_eviction, refused_surge
from respread.control.moves.retirement import LeftInFlightError, Retirement
from respread.control.moves.steering import Steerer
from respread.control.moves.undo import Undo, cost_to_restore
from respread.control.state.live_check import LiveCheck, live_pod
from respread.control.workqueue import RetryLaterError, retry_pause
from respread.kube.client import ApiError
from respread.kube.refusals import lasting
from respread.kube.resources import pods
from respread.model.keys import GroupKey
from respread.model.objects import Pod
from respread.model.policy import Steering
from respread.model.records import Move, Outcome, Record, Step
from respread.planning.scheduler.topology import deleting_taint, unavailable

# Pods and their owners come by separate watches. Before blaming a pod, let the other catch up.
WATCH_SKEW = 0.5
# A surge's replacement was planned to fit at once. Left Pending, it would only summon a node.
UNSCHEDULABLE_FOR = 15.0
# A process that is stopping waits this long for `minReady`, and tries a refused write this often.
MIN_READY_WAIT = 8.0
LAST_TRIES = 3
# A ReplicaSet whose pod is rejected makes the next within this time.
RECREATE_DELAY = 1.0
# A scheduler that is not busy binds a pod within this time.
QUICK_BINDING = 0.1
COMPLETED = MoveResult(Outcome.COMPLETED)
NOT_BEGUN = MoveResult(Outcome.INTERRUPTED, "it was cut off before it began")


class MoveExecutor:
    def __init__(
        self,
        context: Context,
        key: GroupKey,
        move: Move,
        *,
        resumed: bool,
        min_ready_wait: float = MIN_READY_WAIT,
    ) -> None:
        self._context = context
        self._observed = ObservedMove(context.snapshot, *key, move)
        self._steerer = Steerer(context, self._observed)
        self._progress = Progress(context, self._observed)
        self._scaling = ConcurrentScaling(context, self._observed, self._progress)
        self._retirement = Retirement(
            context, self._observed, self._progress, self._scaling, min_ready_wait
        )
        self._undo = Undo(context, self._observed)
        # After a crash or an unanswered write, the plan is too old to begin anything on.
        self._if_not_begun = NOT_BEGUN if resumed else None
        self._last_check = LastCheck(context, self._observed)
        self._began = False
        self._early_end = EarlyEnd(context, self._observed, self._scaling, lambda: self._began)
        self._result: MoveResult | None = None
        if move.setback:
            self._result = MoveResult(Outcome.FAILED, move.setback)
        elif move.step is Step.UNDOING:
            self._result = MoveResult(Outcome.INTERRUPTED, "it was being undone before a restart")

    async def run(self) -> None:
        """Return when the move has ended, or is left in flight because the process is stopping."""
        failures = refusals = 0
        while not (self._context.stopping and refusals >= LAST_TRIES):
            try:
                self._finish(await self._resolve())
                return
            except LeftInFlightError:
                return
            except Exception as error:
                failures, refusals = failures + 1, refusals + lasting(error)
                cause = f"it could not begin: {error}"
                self._if_not_begun = MoveResult(Outcome.REFUSED, cause, pause=5.0)
                if lasting(error) or not isinstance(error, ApiError | RetryLaterError):
                    self._result = self._result or MoveResult(Outcome.FAILED, str(error))
                if self._result or self._observed.move.step is not Step.WARMING:
                    self._progress.stuck(str(error))
                pause = retry_pause("carry on a move", error, failures, **self._progress.log_fields)
                await self._pause(pause)

    async def _pause(self, seconds: float) -> None:
        stopping = self._context.stopping
        await self._context.state.wait_for(lambda: self._context.stopping != stopping, seconds)

    async def _resolve(self) -> MoveResult:
        observed = self._observed
        steps = {
            Step.STARTING: self._start,
            Step.PLACING: self._place,
            Step.WARMING: self._warm,
            Step.RETIRING: self._retire,
        }
        try:
            while self._result is None:
                await self._enforce_deadlines()
                await self._progress.store()
                await steps[observed.move.step]()
        except EndedError as ended:
            self._result = ended.result
        self._began = self._began or observed.begun
        result = self._result
        if result is not COMPLETED:
            self._context.fleet.end_postponement(observed.key)
            self._progress.record(setback=result.failure)
            self._steerer.release_target()
            await self._steerer.reopen()
            if observed.surging:
                result = await self._end_surge(result)
            await self._steerer.stop_steering()
            self._steerer.release_target()
            await self._remove_failed_pods()
        await self._scaling.restore_cost()
        return result

    async def _enforce_deadlines(self) -> None:
        """Keep a write that fails again and again from leaving a pod gated, or nodes closed."""
        observed = self._observed
        if observed.move.step is Step.PLACING:
            await self._steerer.enforce_deadline()
            if observed.replacement and not observed.replacement.node:
                self._early_end.check(f"{observed.move.replacement} was not scheduled")

    async def _end_surge(self, result: MoveResult) -> MoveResult:
        """Undo the surge or, if a Ready pod has replaced the old one, finish it."""
        context, observed = self._context, self._observed
        while revision := await self._retirement.finish():
            cost = cost_to_restore(observed.move, revision)
            self._progress.advance(Step.UNDOING, replacement_cost=cost)
            await context.record_cache.flush(observed.key)
            if await self._undo.give_back(revision):
                break
        old = await live_pod(
            context.api, observed.namespace, observed.move.pod, observed.move.pod_uid
        )
        await removal.give_back_deleted(context.api, old, observed.move)
        await self._undo.wait_for_extra_pod_to_go(old)
        new = self._retirement.replaced_by
        if new is None:
            return result
        if new.node == observed.move.target and new.uid == observed.move.replacement_uid:
            return COMPLETED
        return result._replace(cause=f"{result.cause}; {new.name} on {new.node} took its place")

    async def _remove_failed_pods(self) -> None:
        context, observed = self._context, self._observed
        # Bounded, since after an eviction the owner may go on making pods that are rejected.
        for _ in range(3):
            if not (failed := observed.failed_pods()):
                return
            await asyncio.sleep(RECREATE_DELAY)
            for pod in observed.failed_pods() or failed:
                await removal.remove_failed(context.api, pod)
            await asyncio.sleep(WATCH_SKEW)

    async def _start(self) -> None:
        observed, outdated = self._observed, None
        if not observed.begun:
            outdated = observed.refusal
            await self._begin()
        self._began = True

        def appeared() -> bool:
            self._early_end.check_replacement()
            if observed.refusal not in (None, outdated) and not observed.new_pod():
                cause = f"{observed.move.owner} cannot make a replacement: {observed.refusal}"
                if not observed.surging:
                    # An evicted pod counts against quota until it has gone, so this may pass.
                    self._progress.stuck(cause)
                    return False
                raise EndedError(refused_surge(self._context.snapshot, observed.old, cause))
            return observed.new_pod() is not None

        await self._wait(appeared, "no replacement was made")
        pod = observed.new_pod()
        assert pod is not None
        self._progress.advance(
            Step.PLACING,
            replacement=pod.name,
            replacement_uid=pod.uid,
            replacement_cost=pod.foreign_cost,
        )
        # With no steering, Placing writes nothing. If it is over at once, it need not be stored.
        if observed.move.steering is Steering.NONE and await self._context.state.wait_for(
            lambda: observed.replacement and observed.replacement.node, QUICK_BINDING
        ):
            await self._place()

    async def _begin(self) -> None:
        context, observed, move = self._context, self._observed, self._observed.move
        if self._if_not_begun:
            shown = await context.state.wait_for(lambda: observed.begun, WATCH_SKEW)
            if not (shown or await self._eviction_landed()):
                raise EndedError(self._if_not_begun)
            return
        # The record is stored by now. So either we see a pause, or `respread pause` sees this
        # move and waits for it.
        await context.refresh_pause()
        self._early_end.check()
        await self._steerer.prepare()
        await self._last_check.catch_up()
        self._early_end.check()
        if cause := self._steerer.why_reopen():
            raise EndedError(MoveResult(Outcome.REFUSED, cause, pause=5.0))
        if cause := self._last_check.interruption():
            raise EndedError(MoveResult(Outcome.INTERRUPTED, cause))
        old = observed.old
        assert old is not None
        if not observed.surging:
            answer = await removal.evict(context.api, old)
            # A 500 is also the answer to a timeout in etcd, which may yet have made the write.
            landed = answer.error and answer.error.status == 500 and await self._eviction_landed()
            if answer.refusal is not None and not landed:
                raise EndedError(refused_eviction(move.pod, answer))
        elif not await pods.release(context.api, old, move.workload):
            raise EndedError(MoveResult(Outcome.REFUSED, f"{move.pod} changed", pause=1.0))
        self._began = True
        how = f"{move.strategy}, steering {move.steering}"
        how += ", evacuating" if move.evacuation else ""
        self._progress.announce("Moving", f"{move.pod} from {move.source} to {move.target} ({how})")
        await context.state.wait_for(lambda: observed.begun, WATCH_SKEW)

    async def _eviction_landed(self) -> bool:
        """Ask the API server, since what kept its answer from us may have cut the watch too."""
        observed, move = self._observed, self._observed.move
        if observed.surging:
            return False
        old = await live_pod(self._context.api, observed.namespace, move.pod, move.pod_uid)
        return not (old and old.live)

    async def _place(self) -> None:
        observed, move = self._observed, self._observed.move
        late = f"{move.replacement} was not scheduled"
        if observed.replacement and observed.replacement.gates:
            self._early_end.check(late)
        await self._steerer.steer(self._wait)

        def bound() -> bool:
            return bool(observed.replacement and observed.replacement.node)

        def refused() -> bool:
            return bool(observed.replacement and observed.replacement.unschedulable_since)

        await self._wait(lambda: bound() or refused(), late)
        self._steerer.release_target()
        await self._steerer.clear_missed_nomination()
        by = self._context.clock() + UNSCHEDULABLE_FOR if observed.surging else None
        await self._wait(bound, late, by)
        new = observed.replacement
        assert new is not None and new.node is not None
        await self._steerer.reopen()
        await self._check_landing(new, new.node)
        self._context.fleet.end_postponement(observed.key)
        self._progress.advance(Step.WARMING, target=new.node, closed=())

    async def _check_landing(self, new: Pod, node: str) -> None:
        """End the move unless the replacement's node serves as well as its target."""
        fleet, observed, move = self._context.fleet, self._observed, self._observed.move
        landed = self._context.snapshot.nodes.get(node)
        taint = deleting_taint(new, landed) if landed else None
        if taint and node == move.target:
            self._early_end.check(overtime=NEVER)
            cause = f"{new.name} would be deleted from {node} for its taint {taint.key}"
            raise EndedError(MoveResult(Outcome.FAILED, cause, failed_on=node))
        lasts = landed and not (unavailable(landed) or taint)
        # Undoing an evacuation for the sake of skew would only hold the drain up.
        evacuated = move.evacuation and lasts and node != move.source
        while node != move.target and not evacuated and not self._as_good(node):
            await self._catch_up()
            if self._as_good(node):
                break
            self._early_end.check(overtime=NEVER)
            if fleet.plan(observed.namespace, move.policy):
                cause = f"{move.replacement} landed on {node}, not on {move.target}"
                raise EndedError(MoveResult(Outcome.MISSED, cause))
            await asyncio.sleep(WATCH_SKEW)  # A new leader cannot judge before it has planned.

    def _as_good(self, node: str) -> bool:
        fleet, observed, now = self._context.fleet, self._observed, self._context.clock()
        if fleet.landed_like_target(observed.move, *observed.key):
            return True
        fleet.replan(*observed.key, now)
        return fleet.as_good(observed.move, *observed.key, node, now)

    async def _warm(self) -> None:
        observed, scaling = self._observed, self._scaling
        late = f"{observed.move.replacement} did not become Ready on {observed.move.target}"
        while True:
            if scaling.needs_cost():
                await scaling.raise_cost()
            await self._wait(
                lambda: observed.available_at is not None or scaling.needs_cost(), late
            )
            if observed.available_at is None:
                continue
            if (left := observed.available_at - self._context.clock()) <= 0:
                break
            self._early_end.check(overtime=observed.move.min_ready + 1)
            await self._context.state.notified(left)
        if observed.surging:
            self._progress.advance(Step.RETIRING)
        else:
            self._result = COMPLETED

    async def _retire(self) -> None:
        observed = self._observed
        if await self._retirement.finish() is None:
            if not (self._retirement.replaced_by or observed.replacement):
                cause = f"{observed.move.pod} has gone, and so has its replacement"
                raise EndedError(MoveResult(Outcome.INTERRUPTED, cause))
            self._result = COMPLETED
            return
        # The replacement is no longer Ready.
        await self._context.state.wait_for(lambda: observed.available_at is None, WATCH_SKEW)
        self._early_end.check()
        self._progress.advance(Step.WARMING)

    async def _wait(self, done: Callable[[], bool], late: str, by: float | None = None) -> None:
        observed = self._observed
        while not done():
            await removal.give_back_deleted(self._context.api, observed.old, observed.move)
            if observed.move.replacement and observed.replacement is None:
                await asyncio.sleep(WATCH_SKEW)
                await self._catch_up()
                if observed.replacement:  # The record of a resumed move was ahead of the cache.
                    continue
                self._early_end.check()
                cause = f"the replacement {observed.move.replacement} was deleted"
                raise EndedError(MoveResult(Outcome.FAILED, cause))
            self._early_end.check(late, by=by)
            moments = (observed.move.deadline, by, await self._steerer.enforce_deadline())
            if not done():
                await self._context.state.notified(
                    min(filter(None, moments)) - self._context.clock()
                )

    async def _catch_up(self) -> None:
        """Let the cache show a scale or a lost target, before the replacement gets the blame."""
        observed, move = self._observed, self._observed.move
        live_check = LiveCheck(self._context.api, self._context.state)
        live_check.workload(observed.namespace, scaled_through(move.workload, move.owner))
        live_check.node(move.target)
        await live_check.holds()

    def _finish(self, result: MoveResult) -> None:
        context, move, now = self._context, self._observed.move, self._context.clock()
        # After a restart, the old pod may be back already; only a released pod gets a replacement.
        released = self._observed.surging and (self._began or move.replacement is not None)
        undone = result is not COMPLETED and released and not self._retirement.old_is_gone

        def ended(record: Record) -> Record:
            record = history.ended(record, move, result, now, began=self._began)
            return history.with_ended_move(record, move, result, now, undone=undone)

        context.record_cache.edit(self._observed.key, ended)
        context.metrics.moves.labels(move.strategy, result.outcome).inc()
        if move.evacuation:
            context.metrics.evacuations.labels(result.outcome).inc()
        if result is COMPLETED:
            context.metrics.move_seconds.labels(move.strategy).observe(now - move.started)
            self._progress.announce(
                "Moved", f"{move.replacement} on {move.target} replaced {move.pod}"
            )
        else:
            reason = "MoveUndone" if undone else "MoveAbandoned"
            warning = result.outcome is not Outcome.INTERRUPTED
            self._progress.announce(
                reason, f"{move.pod} to {move.target}: {result.cause}", warning=warning
            )
