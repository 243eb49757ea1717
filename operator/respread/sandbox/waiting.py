"""Waiting on a condition, with a failure that says what was awaited and what was there."""

import time
from collections.abc import Callable
from typing import TypeVar

from respread.sandbox.errors import SandboxError

T = TypeVar("T")


class WaitTimeout(SandboxError):
    """The awaited condition did not come."""


def wait_for(
    predicate: Callable[[], T | None],
    what: str,
    timeout: float = 60,
    *,
    describe: Callable[[], object] | None = None,
) -> T:
    """Return the predicate's first true value. `describe` adds the last state to a failure."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := predicate()):
        if time.monotonic() > deadline:
            seen = describe() if describe else value
            raise WaitTimeout(f"waited {timeout:g} s for {what}; last saw: {seen}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.25)
    return value
