"""Lets the checks of several moves take turns.

Checks that run side by side on a busy API server all end late, and together. Those moves then warm
up, end and hand on their slots together too, so the delay comes back in every round.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

PARALLEL = 4
# Seconds that a check has to itself. After that it is waiting for something, such as a webhook.
TURN = 0.15


class Turns:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(PARALLEL)
        self._line = asyncio.Lock()
        self._last: tuple[asyncio.Event, float] | None = None  # its end, and the end of its turn

    @contextlib.asynccontextmanager
    async def next(self) -> AsyncIterator[None]:
        """Waits until the check before has ended or had its turn. First come, first served."""
        async with self._slots:
            async with self._line:
                if self._last:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout_at(self._last[1]):
                            await self._last[0].wait()
                ended = asyncio.Event()
                self._last = ended, asyncio.get_running_loop().time() + TURN
            try:
                yield
            finally:
                ended.set()
