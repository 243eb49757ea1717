"""Showing that something does not happen."""

import time


def holds(predicate, what, seconds=2):
    """Fail as soon as the predicate turns false within the next `seconds`."""
    start = time.monotonic()
    while True:
        elapsed = time.monotonic() - start
        assert predicate(), f"expected {what} for {seconds:g} s, but it ended after {elapsed:.1f} s"
        if elapsed >= seconds:
            return
        time.sleep(0.1)
