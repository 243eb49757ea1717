"""Plans one group: measures it, finds the fewest moves, and explains the skew that remains."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from respread.model.group import Group
from respread.model.plan import Blocker, Measure, PlannedMove
from respread.model.records import Move
from respread.planning.ledger import Reservation
from respread.planning.protections import Protection
from respread.planning.view import View

# Lower is better: max(skew, maxSkew) of each rule over the domains that can take pods, then the
# pods shared with sibling groups, negated.
Objective = tuple[int, ...]


class Solution(Struct, frozen=True, kw_only=True):
    measures: tuple[Measure, ...]
    layout: Mapping[str, int]  # pods by node, with moves in flight done
    layout_after: Mapping[str, int]
    moves: tuple[PlannedMove, ...]
    objective: Objective
    objective_after: Objective
    blockers: tuple[Blocker, ...]  # why skew would remain after the moves, by precedence
    advice: tuple[str, ...]
    reservations: tuple[Reservation, ...]  # for the ledger: planned moves and those in flight
    pods: int  # that count
    pending: int
    wants_room: bool  # freed room, or another pod's going, might give a better plan


def solve(
    view: View,
    group: Group,
    movable: Mapping[str, Protection | None],
    now: float,
    *,
    min_node_age: float = 0.0,
    siblings: Sequence[Mapping[str, int]] = (),
    in_flight: Sequence[Move] | None = None,
    explain: bool = True,
) -> Solution:
    """`view` is the cluster as it is; moves in flight are applied here, to a copy.

    `movable` has the verdicts by pod name: a pod with none may move. `siblings` are the layouts of
    the policy's other groups, for `colocate`. `in_flight` stands in for the record's moves, to
    judge another landing. Without `explain` there are no blockers and no advice.
    """
    raise NotImplementedError
