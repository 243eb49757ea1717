"""How a move ends when the API server refuses its eviction, or its surge's extra pod."""

from respread.control.moves.history import QUOTA_PAUSE, MoveResult
from respread.kube.refusals import Refusal
from respread.kube.resources.pods import Eviction
from respread.model.objects import Pod
from respread.model.records import Outcome
from respread.model.snapshot import Snapshot
from respread.planning.moves.quotas import refusal_will_clear


def refused_surge(snapshot: Snapshot, old: Pod | None, cause: str) -> MoveResult:
    passing = old is not None and refusal_will_clear(snapshot, old, cause)
    pause = QUOTA_PAUSE if passing else None
    return MoveResult(Outcome.REFUSED, cause, pause, no_room_to_surge="exceeded quota" in cause)


def refused_eviction(pod: str, answer: Eviction) -> MoveResult:
    match answer.refusal:
        case Refusal.BUDGET:
            pause: float | None = 5.0
        case Refusal.THROTTLED | Refusal.CONFLICT:
            pause = max(answer.retry_after, 1.0)
        case _:
            pause = None
    cause = f"the eviction of {pod} was refused: {answer.message}"
    return MoveResult(Outcome.REFUSED, cause, pause)
