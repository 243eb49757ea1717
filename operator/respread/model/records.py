"""A group's state in its ConfigMap: moves in flight, back-offs, and what earlier moves showed."""

from enum import StrEnum

from msgspec import Struct

from respread.model.history import EndedMove
from respread.model.objects import Owner
from respread.model.policy import Steering, Strategy
from respread.model.replacement import Replacement

FORMAT = 1


class Step(StrEnum):
    STARTING = "Starting"  # recorded; the old pod may or may not be released or evicted yet
    PLACING = "Placing"  # the replacement is known, and is being steered
    WARMING = "Warming"  # it is bound in the right place, and not yet available
    RETIRING = "Retiring"  # surge only: the old pod is being evicted
    UNDOING = "Undoing"


class Outcome(StrEnum):
    COMPLETED = "completed"
    TIMEOUT = "timeout"
    MISSED = "missed"
    REFUSED = "refused"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


class Move(Struct, frozen=True, kw_only=True, rename="camel"):
    """A move in flight, with all that another replica needs to resume it."""

    id: str
    step: Step = Step.STARTING
    policy: str
    policy_uid: str = ""
    policy_generation: int = 1
    pod: str
    pod_uid: str
    source: str
    target: str
    strategy: Strategy  # never Auto
    steering: Steering  # never Auto
    owner: Owner  # what makes the replacement
    workload: Owner
    replicas: int | None = None  # the workload's, when the move began
    template_hash: str = ""
    # A sibling created after `newest`, or at that second and not in `newest_uids`, is new.
    # Both come from the API server's clock.
    newest: float = 0.0
    newest_uids: tuple[str, ...] = ()
    placeholder: str | None = None
    closed: tuple[str, ...] = ()
    replacement: str | None = None
    replacement_uid: str | None = None
    replacement_cost: int | None = None  # its user's deletion cost, which an undo overwrites
    started: float = 0.0
    deadline: float = 0.0
    min_ready: float = 0.0
    setback: str = ""  # why it is being undone, where that calls for a back-off
    stuck: str = ""  # what keeps its step from ending
    parked: bool = False  # stuck beyond its deadline: it no longer counts toward the fleet's cap
    evacuation: bool = False  # its reason is that the source is cordoned, not skew


class Hold(Struct, frozen=True, kw_only=True, rename="camel"):
    """A back-off: `count` failures in a row, the last for `cause`."""

    count: int
    until: float
    cause: str
    pause: float = 0.0  # its length, where it follows a passing refusal
    relapse: bool = False  # no move failed: something keeps undoing the repair


class Repair(Struct, frozen=True, kw_only=True, rename="camel"):
    """How the last move left the group, to notice a relapse: skew that soon returns."""

    at: float
    revision: str
    layout: str
    moves_left: int
    relapses: int = 0
    # Nodes that an outage or a drain took from the group. Their return brings no relapse either.
    absent_nodes: tuple[str, ...] = ()


class TargetFailure(Struct, frozen=True, kw_only=True, rename="camel"):
    """A node on which the group's replacements failed `count` times in a row."""

    node: str
    count: int
    at: float  # of the last failure
    until: float  # the group moves no pod there before this time
    cause: str
    evicted: bool = False  # the old pod was evicted first, so the workload lost a pod


class Shortfall(Struct, frozen=True, kw_only=True, rename="camel"):
    """A workload whose evicted pod had no available replacement when its move ended."""

    workload: Owner
    newest: float = 0.0  # the move's: a pod created after this is a replacement
    newest_uids: tuple[str, ...] = ()  # if set, so is any other pod of that second
    pod_uid: str = ""  # of the evicted pod, which a cache may still show as Ready
    unreplaced: bool = False  # the move saw no replacement at all


class RequestedNodes(Struct, frozen=True, kw_only=True, rename="camel"):
    """The nodes that placeholders asked for, under one policy generation and pod template."""

    policy: str = ""
    template: str = ""
    joined: dict[str, float] = {}  # when each node came
    taken_back: tuple[str, ...] = ()  # one node for each time that an autoscaler undid a request
    taken_back_at: float = 0.0


class ScaleUp(Struct, frozen=True, kw_only=True, rename="camel"):
    """A rise in replicas that a surge is blamed for."""

    workload: str
    before: int
    after: int
    surges: tuple[str, ...] = ()  # the ids of those that were in flight
    formula: str = ""  # a digest of its HPA's targets; empty if HPAs could not be read


class Record(Struct, frozen=True, kw_only=True, rename="camel"):
    """All that is stored of one group."""

    format: int = FORMAT
    namespace: str
    group: str
    moves: tuple[Move, ...] = ()
    starts: tuple[float, ...] = ()  # when each move of the last hour began
    backoff: Hold | None = None
    prewarm_backoff: Hold | None = None
    # The API server refused a surge's extra pod: until then, plan as if there were no room.
    # If it has a `pause`, pods that were leaving held that room, and the surge waits.
    surge_refused: Hold | None = None
    # The webhook was not reached from this namespace: until then, plan without it.
    webhook_unreached: Hold | None = None
    repair: Repair | None = None
    requested_nodes: RequestedNodes | None = None
    # What dry runs have shown of this workload's new pods, where that is not as estimated.
    replacements: tuple[Replacement, ...] = ()
    failed_targets: tuple[TargetFailure, ...] = ()  # oldest first
    shortfalls: tuple[Shortfall, ...] = ()
    scale_ups: tuple[ScaleUp, ...] = ()  # the last of each workload
    ended: tuple[EndedMove, ...] = ()  # moves that are yet to be copied to the history
