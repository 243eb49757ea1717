"""One move, from its record to its end.

    Starting -> Placing -> Warming -> Retiring (a surge only)
        any of them -> Undoing

Each step is recorded before it acts, and each acts on what it finds. So a step may be run again,
by this process after an error or by another after a crash.
"""

import asyncio
import time
from collections.abc import Callable

import structlog
from msgspec.structs import replace

from respread.control import history
from respread.control.confirm import live_pod
from respread.control.context import Context, Event
from respread.control.history import Ending, Outcome
from respread.control.journal import GroupKey
from respread.control.moves.scene import Scene
from respread.control.moves.steering import Steerer
from respread.control.moves.undo import undo
from respread.control.workers import retry_pause
from respread.kube import pods
from respread.kube.api import ApiError
from respread.kube.pods import Eviction, Verdict
from respread.model.records import Move, Step

log = structlog.get_logger()

# Pods and their owners come by separate watches. Before blaming a pod, let the other catch up.
SETTLE = 0.5
# A surge's replacement was planned to fit at once. Left Pending, it would only summon a node.
UNSCHEDULABLE_FOR = 15.0
COMPLETED = Ending(Outcome.COMPLETED)
CUT_OFF = Ending(Outcome.INTERRUPTED, "it was cut off before it began")
NEVER = float("inf")


class _EndedError(Exception):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class Mover:
    def __init__(self, context: Context, key: GroupKey, move: Move, *, resumed: bool) -> None:
        self._context = context
        self._scene = Scene(context.snapshot, *key, move)
        self._steerer = Steerer(context, self._scene)
        # After a crash or an unanswered write, the plan is too old to begin anything on.
        self._cut_off = CUT_OFF if resumed else None
        self._serving = self._scene.serving()
        self._began = False
        self._ending: Ending | None = None
        if move.setback:
            self._ending = Ending(Outcome.FAILED, move.setback)
        elif move.step is Step.UNDOING:
            self._ending = Ending(Outcome.INTERRUPTED, "it was being undone before a restart")
        self._about = {"namespace": key[0], "group": key[1], "pod": move.pod, "move": move.id}

    @property
    def parked(self) -> bool:
        return self._scene.move.parked

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                self._finish(await self._resolve())
                return
            except Exception as error:
                failures += 1
                self._cut_off = Ending(Outcome.REFUSED, f"it could not begin: {error}", pause=5.0)
                if not (isinstance(error, ApiError) and error.passing):
                    self._ending = self._ending or Ending(Outcome.FAILED, str(error))
                if self._ending or self._scene.move.step is not Step.WARMING:
                    self._tell(str(error))
                await asyncio.sleep(retry_pause("carry on a move", error, failures, **self._about))

    async def _resolve(self) -> Ending:
        scene = self._scene
        steps = {
            Step.STARTING: self._start,
            Step.PLACING: self._place,
            Step.WARMING: self._warm,
            Step.RETIRING: self._retire,
        }
        try:
            while self._ending is None:
                await self._context.journal.flush(scene.key)
                await steps[scene.move.step]()
        except _EndedError as ended:
            self._ending = ended.ending
        self._began = self._began or scene.begun
        if self._ending is not COMPLETED:
            await self._steerer.reopen()
            if scene.surging:
                if scene.move.step is not Step.UNDOING:
                    self._advance(Step.UNDOING, setback=self._ending.setback)
                await undo(self._context, scene)
            await self._steerer.let_go()
        return self._ending

    async def _start(self) -> None:
        scene, outdated = self._scene, None
        if not scene.begun:
            outdated = scene.refusal
            await self._begin()
        self._began = True

        def appeared() -> bool:
            if scene.refusal not in (None, outdated) and not scene.newcomer():
                cause = f"{scene.move.owner} cannot make a replacement: {scene.refusal}"
                if not scene.surging:
                    # An evicted pod counts against quota until it has gone, so this may pass.
                    self._tell(cause)
                    return False
                quota = "exceeded quota" in cause
                raise _EndedError(Ending(Outcome.REFUSED, cause, no_room_to_surge=quota))
            return scene.newcomer() is not None

        await self._wait(appeared, "no replacement was made")
        pod = scene.newcomer()
        assert pod is not None
        self._advance(
            Step.PLACING,
            replacement=pod.name,
            replacement_uid=pod.uid,
            replacement_cost=None if pod.cost_is_ours else pod.deletion_cost,
        )

    async def _begin(self) -> None:
        context, scene, move = self._context, self._scene, self._scene.move
        if self._cut_off:
            if not await context.picture.until(lambda: scene.begun, SETTLE):
                raise _EndedError(self._cut_off)
            return
        self._check()
        await self._steerer.prepare()
        self._check()
        old, as_strong = scene.old, self._serving <= scene.serving()
        if not (context.picture.fresh and old and old.live and as_strong):
            raise _EndedError(Ending(Outcome.INTERRUPTED, "the cluster changed before it began"))
        if not scene.surging:
            self._accept(await pods.evict(context.api, old))
        elif not await pods.release(context.api, old, move.workload):
            raise _EndedError(Ending(Outcome.REFUSED, f"{move.pod} changed", pause=1.0))
        self._began = True
        how = f"{move.strategy}, steering {move.steering}"
        self._announce("Moving", f"{move.pod} from {move.source} to {move.target} ({how})")
        await context.picture.until(lambda: scene.begun, SETTLE)

    def _accept(self, answer: Eviction) -> None:
        cause = f"the eviction of {self._scene.move.pod} was refused: {answer.message}"
        match answer.verdict:
            case Verdict.EVICTED | Verdict.ABSENT:
                return
            case Verdict.BUDGET:
                pause: float | None = 5.0
            case Verdict.THROTTLED | Verdict.CONFLICT:
                pause = max(answer.retry_after, 1.0)
            case Verdict.REFUSED:
                pause = None
        raise _EndedError(Ending(Outcome.REFUSED, cause, pause))

    async def _place(self) -> None:
        scene, move = self._scene, self._scene.move
        late = f"{move.replacement} was not scheduled"
        if scene.replacement and scene.replacement.gates:
            self._check(late)
        await self._steerer.steer(self._wait)

        def bound() -> bool:
            return bool(scene.replacement and scene.replacement.node)

        def refused() -> bool:
            return bool(scene.replacement and scene.replacement.unschedulable_since)

        await self._wait(lambda: bound() or (scene.surging and refused()), late)
        await self._wait(bound, late, time.time() + UNSCHEDULABLE_FOR if scene.surging else None)
        node = scene.replacement.node if scene.replacement else None
        assert node is not None
        await self._steerer.reopen()
        fleet = self._context.fleet
        while not fleet.as_good(move, *scene.key, node, time.time()):
            self._check(overtime=NEVER)
            if fleet.plan(scene.namespace, move.policy):
                cause = f"{move.replacement} landed on {node}, not on {move.target}"
                raise _EndedError(Ending(Outcome.MISSED, cause))
            await asyncio.sleep(SETTLE)  # A new leader cannot judge before it has planned.
        self._advance(Step.WARMING, target=node, closed=())

    async def _warm(self) -> None:
        scene = self._scene
        while True:
            late = f"{scene.move.replacement} did not become Ready on {scene.move.target}"
            await self._wait(lambda: scene.available_at is not None, late)
            if (left := (scene.available_at or 0) - time.time()) <= 0:
                break
            self._check(overtime=scene.move.min_ready + 1)
            await self._context.picture.stirred(left)
        if scene.surging:
            self._advance(Step.RETIRING)
        else:
            self._ending = COMPLETED

    async def _retire(self) -> None:
        """With the replacement available, finishing is safer than undoing: it is tried first."""
        context, scene, move = self._context, self._scene, self._scene.move
        pause = 0.1
        while (old := scene.old) and old.live:
            assert move.replacement and move.replacement_uid
            new = await live_pod(
                context.api, scene.namespace, move.replacement, move.replacement_uid
            )
            if old.protected_by or scene.lost_target():
                self._check(overtime=NEVER)
            if new is None or not new.live or not new.ready:
                await context.picture.until(lambda: scene.available_at is None, SETTLE)
                self._check()
                self._advance(Step.WARMING)
                return
            answer = await pods.evict(context.api, old)
            if answer.verdict in (Verdict.EVICTED, Verdict.ABSENT):
                await context.picture.until(lambda: scene.old_is_leaving)
                break
            if answer.verdict is Verdict.REFUSED:
                self._accept(answer)
            # No timeout: an undo would drop a Ready pod that the budget may be counting on.
            self._check(overtime=NEVER)
            # A budget's controller needs a moment to count the newcomer.
            if pause > 1:
                budgets = scene.budgets(old) if answer.verdict is Verdict.BUDGET else []
                by = f" by PodDisruptionBudget {budgets[0]}" if budgets else ""
                self._tell(f"its eviction is refused{by}: {answer.message}")
            throttle = answer.retry_after if answer.verdict is Verdict.THROTTLED else 0
            await context.picture.until(lambda: context.stopping, max(pause, throttle))
            pause = min(pause * 2, 5.0)
        self._ending = COMPLETED

    async def _wait(self, done: Callable[[], bool], late: str, by: float | None = None) -> None:
        scene = self._scene
        while not done():
            if scene.move.replacement and scene.replacement is None:
                await asyncio.sleep(SETTLE)
                self._check()
                cause = f"the replacement {scene.move.replacement} failed or was deleted"
                raise _EndedError(Ending(Outcome.FAILED, cause))
            self._check(late, by=by)
            moments = (scene.move.deadline, by, await self._steerer.enforce_deadline())
            if not done():
                await self._context.picture.stirred(min(filter(None, moments)) - time.time())

    def _check(self, late: str = "", *, by: float | None = None, overtime: float = 0.0) -> None:
        """Ends the move if it should not go on."""
        scene = self._scene
        paused = "the operator is paused" if self._context.settings.paused else None
        if cause := self._context.stopping or paused or scene.interruption():
            raise _EndedError(Ending(Outcome.INTERRUPTED, cause))
        if scene.available_at is None and any(s.step is Step.UNDOING for s in scene.siblings):
            # A ReplicaSet drops unready pods first, so that undo could take this newcomer.
            raise _EndedError(Ending(Outcome.INTERRUPTED, "a move beside it was undone"))
        if time.time() >= min(scene.move.deadline + overtime, by or NEVER):
            stuck = f": {scene.move.stuck}" if scene.move.stuck else ""
            cause = f"{late or 'the move did not end'} in time{stuck}"
            raise _EndedError(Ending(Outcome.TIMEOUT, cause))

    def _advance(self, step: Step, **changes: object) -> None:
        self._record(step=step, stuck="", parked=False, **changes)
        log.debug("move advanced", step=str(step), **self._about)

    def _tell(self, cause: str) -> None:
        """Has status say what the step waits for. One tenant's trouble must not fill the fleet."""
        move = self._scene.move
        self._record(stuck=cause[:500], parked=time.time() > move.deadline + move.min_ready)

    def _record(self, **changes: object) -> None:
        self._scene.move = replace(self._scene.move, **changes)
        self._context.journal.set_move(self._scene.key, self._scene.move)

    def _finish(self, ending: Ending) -> None:
        context, move, now = self._context, self._scene.move, time.time()
        context.journal.edit(
            self._scene.key, lambda r: history.ended(r, move, ending, now, began=self._began)
        )
        context.metrics.moves.labels(move.strategy, ending.outcome).inc()
        if ending is COMPLETED:
            context.metrics.move_seconds.labels(move.strategy).observe(now - move.started)
            self._announce("Moved", f"{move.replacement} on {move.target} replaced {move.pod}")
        else:
            reason = "MoveUndone" if self._scene.surging and self._began else "MoveAbandoned"
            warning = ending.outcome is not Outcome.INTERRUPTED
            self._announce(reason, f"{move.pod} to {move.target}: {ending.cause}", warning=warning)

    def _announce(self, reason: str, message: str, *, warning: bool = False) -> None:
        (namespace, group), move = self._scene.key, self._scene.move
        text = f"{group}: {message}"
        self._context.post(Event(namespace, move.policy, move.policy_uid, reason, text, warning))
