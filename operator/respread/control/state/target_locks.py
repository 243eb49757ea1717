"""Keeps other moves and new placeholders from taking the room that a replacement needs.

From a replacement's nomination until its placeholder has gone, the scheduler counts both against
the node. Another replacement that it tried just then would find no room, and land elsewhere. And no
plan allows for a placeholder that has been sent but is not in the cache yet.
"""

import contextlib
from collections.abc import Iterator
from enum import Enum, auto

from respread.control.state.cluster_state import ClusterState
from respread.model.plan import Placeholder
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
        self._creating: list[Placeholder] = []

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

    @contextlib.contextmanager
    def creating(self, placeholder: Placeholder) -> Iterator[None]:
        """Stay within until the cache shows the placeholder."""
        self._creating.append(placeholder)
        try:
            yield
        finally:
            self._creating.remove(placeholder)
            self._state.notify()

    async def wait_for_new_placeholders(self, target: str) -> None:
        """Returns once the cache shows every placeholder that could go to the node."""
        node = self._state.snapshot.nodes.get(target)
        labels = node.labels if node else {}
        await self._state.wait_for(
            lambda: not any(each.is_for(labels) for each in self._creating), PATIENCE
        )
