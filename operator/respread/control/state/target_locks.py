"""Keeps moves to one node from spoiling each other's nominations.

From a replacement's nomination until its placeholder has gone, the scheduler counts both against
the node. Another replacement that it tried just then would find no room, and land elsewhere.
"""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from enum import Enum, auto

from respread.control.state.cluster_state import ClusterState

# Seconds after which a move goes ahead anyway: a placeholder's deletion can hang.
PATIENCE = 5.0


class Use(Enum):
    """Any number of moves can share a node for one of these, but not for both."""

    REPLACING_PLACEHOLDER = auto()
    SCHEDULING = auto()


class TargetLocks:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._held = Counter[tuple[str, Use]]()

    @contextlib.asynccontextmanager
    async def hold(self, node: str, use: Use) -> AsyncIterator[None]:
        (other,) = set(Use) - {use}
        await self._state.wait_for(lambda: not self._held[node, other], PATIENCE)
        self._held[node, use] += 1
        try:
            yield
        finally:
            self._held -= Counter([(node, use)])
            self._state.notify()
