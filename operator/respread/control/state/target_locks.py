"""Keeps moves to one node from spoiling each other's nominations.

From a replacement's nomination until its placeholder has gone, the scheduler counts both against
the node. Another replacement that it tried just then would find no room, and land elsewhere.
"""

from enum import Enum, auto

from respread.control.state.cluster_state import ClusterState
from respread.model.records import Move

# Seconds after which a move goes ahead anyway: a placeholder's deletion can hang.
PATIENCE = 5.0


class Use(Enum):
    """Any number of moves can share a node for one of these, but not for both."""

    REPLACING_PLACEHOLDER = auto()
    SCHEDULING = auto()


class TargetLocks:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._held: dict[str, tuple[str, Use]] = {}  # by the move's id

    async def acquire(self, move: Move, use: Use) -> None:
        """Takes the move's target for this use, in place of any that it had it for."""
        (other,) = set(Use) - {use}
        if self._held.get(move.id) != (move.target, use):
            self.release(move)
            taken = self._held.values()
            await self._state.wait_for(lambda: (move.target, other) not in taken, PATIENCE)
            self._held[move.id] = move.target, use

    def release(self, move: Move) -> None:
        if self._held.pop(move.id, None):
            self._state.notify()
