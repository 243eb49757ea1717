"""Sends a steady stream of pod updates that the planner must read, and times status meanwhile.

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
    """One write, and when it is due."""

    at: float
    write: Write


class Churn:
    """Sends the updates. `run` reaches the full rate after `RAMP` and holds it for `seconds`."""

    RAMP = 4 * _STEP_SECONDS

    def __init__(self, apps: Sequence[Running], seconds: float) -> None:
        self.done = 0
        self._lanes: list[list[Step]] = [[] for _ in range(_LANES)]
        slots = [(each, slot) for each in apps for slot in range(len(each.pods))]
        random.Random(0).shuffle(slots)
        # Two replacements and five failed probes make ten updates of either sort.
        sequences = [_replacement, _flap, _flap, _replacement, _flap, _flap, _flap]
        gap = 20 / RATE / len(sequences)
        for number in range(round((self.RAMP + seconds) / gap)):
            index = number % len(slots)
            for order, write in enumerate(sequences[number % len(sequences)](*slots[index])):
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
        yield partial(running.report, running.pods[slot], running.app.nodes[slot], ready=ready)


def _replacement(running: Running, slot: int) -> Iterator[Write]:
    old, new = running.pods[slot], running.next_name()
    running.pods[slot] = new
    yield partial(running.delete, old, grace=30)
    yield partial(running.create, new)
    yield partial(running.bind, new, running.app.nodes[slot])
    yield partial(running.report, new, running.app.nodes[slot], ready=True)
    yield partial(running.delete, old, grace=0)


def status_lags(api: Api, apps: Sequence[Running], seconds: float) -> list[float]:
    """Times from before a pod is deleted or created until its group's status has the new reason.

    The pod is one of the emptiest zone's, so the group is out of balance without it.
    Each pod is created as soon as status shows the loss of the last, which is the worst moment:
    the operator spaces out its writes to one policy.
    """
    balanced: dict[str, bool] = {}
    changed = threading.Condition()
    lags: list[float] = []

    def see(_uid: str, policy: Object | None) -> None:
        with changed:
            for group in (policy or {}).get("status", {}).get("groups", []):
                name = group["name"].removeprefix("Deployment/")
                balanced[name] = group["reason"] == "WithinMaxSkew"
            changed.notify_all()

    def timed(write: Write, running: Running, expected: bool) -> None:
        began = time.monotonic()
        write()
        with changed:
            shown = changed.wait_for(lambda: balanced.get(running.app.name) == expected, _PATIENCE)
        lags.append(time.monotonic() - began if shown else float("inf"))

    def probe(running: Running) -> None:
        zones = [node[0] for node in running.app.nodes]
        slot = zones.index(min(zones, key=zones.count))
        while time.monotonic() < end:
            old, new = running.pods[slot], running.next_name()
            timed(partial(running.delete, old, grace=0), running, expected=False)
            timed(partial(running.create, new, running.app.nodes[slot]), running, expected=True)
            running.report(new, running.app.nodes[slot], ready=True)
            running.pods[slot] = new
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
