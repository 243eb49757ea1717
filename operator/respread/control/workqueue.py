"""A work queue that runs one job at a time for each key, and retries failures."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

import structlog

from respread.kube.client import ApiError

log = structlog.get_logger()

K = TypeVar("K", bound=Hashable)

CANCEL_AGAIN_AFTER = 0.1


async def yield_to_other_tasks() -> None:
    """Lets other tasks run, so that planning does not hold up the webhook or the Lease."""
    for _ in range(5):  # An admission request needs about this many turns of the event loop.
        await asyncio.sleep(0)


class RetryLaterError(Exception):
    """The work cannot go on yet, although nothing was refused."""


class Tasks:
    """A set of background tasks that are cancelled together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            # An error in a `finally` replaces the cancellation, and the task may retry after it.
            await asyncio.wait(self._running, timeout=CANCEL_AGAIN_AFTER)


class WorkQueue(Generic[K]):
    """Calls `work` for each key added, at most once per `interval`, which may depend on it.

    A key added during its run gets one more. A failure is retried, and holds up no other key.
    """

    def __init__(
        self,
        job: str,
        work: Callable[[K], Awaitable[None]],
        tasks: Tasks,
        *,
        parallel: int = 4,
        interval: float | Callable[[K], float] = 0.0,
    ) -> None:
        self._job = job
        self._work = work
        self._tasks = tasks
        self._slots = asyncio.Semaphore(parallel)
        self._interval = interval if callable(interval) else lambda _: interval
        self._dirty: dict[K, bool] = {}

    def add(self, key: K) -> None:
        if key not in self._dirty:
            self._tasks.spawn(self._process(key))
        self._dirty[key] = True

    async def _process(self, key: K) -> None:
        failures = 0
        while self._dirty[key]:
            try:
                async with self._slots:
                    self._dirty[key] = False
                    await self._work(key)
                failures, pause = 0, self._interval(key)
            except Exception as error:
                failures, self._dirty[key] = failures + 1, True
                pause = retry_pause(self._job, error, failures, key=str(key))
            await asyncio.sleep(pause)
        del self._dirty[key]


def retry_pause(job: str, error: Exception, failures: int, **about: str) -> float:
    """Logs a failure, and returns how long to wait before the next try."""
    pause: float = 0.25 * 2 ** min(failures, 7)
    if isinstance(error, RetryLaterError):
        log.info(f"cannot {job} yet", cause=str(error), **about)
        return min(pause, 3.0)
    if not isinstance(error, ApiError):
        log.error(f"cannot {job}", exc_info=error, **about)
        return pause
    log.warning(f"cannot {job}", cause=str(error), **about)
    return max(min(pause, 3.0) if error.retryable else pause, error.retry_after)
