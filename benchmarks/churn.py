"""A steady stream of pod updates, each of which changes something that the planner reads.

Half are readiness probes that fail and pass again. Half are the five steps of replacing a pod:
it starts to terminate, and its successor is created, bound and Ready before it goes.
"""

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.loading import Running, in_parallel
from respread.sandbox.api import Api, Object, tolerating
from respread.sandbox.follower import Follower

RATE = 200

_LANES = 16  # Each keeps the steps of its own pods in order.
_STEP_SECONDS = 1.0
_PATIENCE = 30.0

Write = Callable[[], None]


class Step(NamedTuple):
    at: float
    write: Write


class Churn:
    """`run` reaches the full rate after `RAMP` seconds, holds it for `seconds`, and winds down."""

    RAMP = 4 * _STEP_SECONDS

    def __init__(self, apps: Sequence[Running], seconds: float) -> None:
        self.done = 0
        self._lanes: list[list[Step]] = [[] for _ in range(_LANES)]
        slots = [(each, slot) for each in apps for slot in range(len(each.pods))]
        random.Random(0).shuffle(slots)
        # Two replacements and five failed probes make ten updates of either sort.
        stories = [_replacement, _flap, _flap, _replacement, _flap, _flap, _flap]
        gap = 20 / RATE / len(stories)
        for number in range(round((self.RAMP + seconds) / gap)):
            index = number % len(slots)
            for order, write in enumerate(stories[number % len(stories)](*slots[index])):
                at = number * gap + order * _STEP_SECONDS
                self._lanes[index % _LANES].append(Step(at, write))

    def run(self) -> None:
        in_parallel(partial(self._follow, time.monotonic()), self._lanes, _LANES)

    def _follow(self, began: float, lane: list[Step]) -> None:
        for step in sorted(lane, key=lambda step: step.at):
            time.sleep(max(began + step.at - time.monotonic(), 0))
            with tolerating(404):  # The peer may evict from a workload that is short of a pod.
                step.write()
                self.done += 1


def _flap(running: Running, slot: int) -> Iterator[Write]:
    for ready in (False, True):
        yield partial(running.report, running.pods[slot], ready=ready)


def _replacement(running: Running, slot: int) -> Iterator[Write]:
    old, new = running.pods[slot], running.next_name()
    running.pods[slot] = new
    yield partial(running.delete, old, grace=30)
    yield partial(running.create, new)
    yield partial(running.bind, new, running.app.nodes[slot])
    yield partial(running.report, new, ready=True)
    yield partial(running.delete, old, grace=0)


def status_lags(api: Api, apps: Sequence[Running], seconds: float) -> list[float]:
    """Times from before a pod is deleted or created until its policy's status has the new count.

    Each pod is created as soon as status shows the loss of the last, which is the worst moment:
    the operator spaces out its writes to one policy.
    """
    counts: dict[str, int] = {}
    changed = threading.Condition()
    lags: list[float] = []

    def see(_uid: str, policy: Object | None) -> None:
        with changed:
            for group in (policy or {}).get("status", {}).get("groups", []):
                counts[group["name"].removeprefix("Deployment/")] = group["pods"]
            changed.notify_all()

    def timed(write: Write, running: Running, expected: int) -> None:
        began = time.monotonic()
        write()
        with changed:
            shown = changed.wait_for(lambda: counts.get(running.app.name) == expected, _PATIENCE)
        lags.append(time.monotonic() - began if shown else float("inf"))

    def probe(running: Running) -> None:
        while time.monotonic() < end:
            old, new, full = running.pods[0], running.next_name(), len(running.pods)
            timed(partial(running.delete, old, grace=0), running, full - 1)
            timed(partial(running.create, new, running.app.nodes[0]), running, full)
            running.report(new, ready=True)
            running.pods[0] = new
            time.sleep(2)

    names = ",".join(each.app.name for each in apps)
    follower = Follower(api, "spreadpolicies", see, labels=f"app in ({names})")
    follower.start()
    end = time.monotonic() + seconds
    try:
        in_parallel(probe, apps)
    finally:
        follower.stop()
    return lags
