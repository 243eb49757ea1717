"""Decides whether a move in flight may go on, and with what result it ends if not."""

from collections.abc import Callable

from respread.control.context import Context
from respread.control.moves.concurrent_scaling import ConcurrentScaling
from respread.control.moves.history import MoveResult
from respread.control.moves.observed import ObservedMove
from respread.control.moves.retirement import LeftInFlightError
from respread.model.records import Outcome, Step

NEVER = float("inf")


class EndedError(Exception):
    def __init__(self, result: MoveResult) -> None:
        self.result = result


class EarlyEnd:
    def __init__(
        self,
        context: Context,
        observed: ObservedMove,
        scaling: ConcurrentScaling,
        began: Callable[[], bool],
    ) -> None:
        self._context = context
        self._observed = observed
        self._scaling = scaling
        self._began = began

    def check(self, late: str = "", *, by: float | None = None, overtime: float = 0.0) -> None:
        """End the move if it should not go on."""
        observed, awaiting = self._observed, self._awaits_evicted_pod()
        self.check_replacement()
        if awaiting and self._context.handing_over:
            raise LeftInFlightError
        paused = self._context.paused and not awaiting
        if (
            cause := self._context.stopping
            or ("the operator is paused" if paused else None)
            or observed.interruption()
            or self._held()
            or self._scaling.interruption()
        ):
            raise EndedError(MoveResult(Outcome.INTERRUPTED, cause))
        if observed.available_at is None and any(s.step is Step.UNDOING for s in observed.siblings):
            # A ReplicaSet drops unready pods first, so that undo could take this replacement.
            raise EndedError(MoveResult(Outcome.INTERRUPTED, "a move beside it was undone"))
        if self._context.clock() >= min(observed.move.deadline + overtime, by or NEVER):
            stuck = f": {observed.move.stuck}" if observed.move.stuck else ""
            cause = f"{late or 'the move did not end'} in time{stuck}"
            raise EndedError(MoveResult(Outcome.TIMEOUT, cause, failed_on=observed.node_to_blame()))

    def _awaits_evicted_pod(self) -> bool:
        """Whether the pod is evicted, and ending the move would only leave the next unsteered."""
        move = self._observed.move
        waiting = self._began() and move.step is Step.STARTING
        return waiting and not (self._observed.surging or move.closed)

    def _held(self) -> str | None:
        """Say which policy in Hold mode has taken the workload over, if one has."""
        context, observed = self._context, self._observed
        policies = context.snapshot.policies.on(observed.namespace).values()
        holding = {p.name for p in policies if p.owning and not p.enforcing}
        if not holding:
            return None
        name = context.fleet.governing_policy(observed.namespace, str(observed.move.workload))
        return f"policy {name} holds {observed.move.workload}" if name in holding else None

    def check_replacement(self) -> None:
        """End the move if the replacement's kubelet has given up on it, or keeps failing."""
        if (pod := self._observed.failing()) and not self._observed.lost_target():
            cause = f"{pod.name} failed on {pod.node}: {pod.failure}"
            raise EndedError(MoveResult(Outcome.FAILED, cause, failed_on=pod.node))
