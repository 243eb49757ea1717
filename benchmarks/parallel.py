"""Time to balance the empty rack when respread may move every pod at once.

respread's clock starts before its policy is sent. The peer's starts at its first eviction, so it
is charged neither its start-up nor the wait for a cycle. Both stop at the last change to the pods,
provided that this leaves four Ready pods on every node.
"""

import math
import time
from statistics import median
from typing import NamedTuple

from benchmarks.cases import wait_still
from benchmarks.contenders import CYCLE, descheduler, respread
from benchmarks.figures import Figure, Report
from benchmarks.lab import Lab, say
from benchmarks.scenarios import EMPTY_RACK
from benchmarks.scene import Scene, staged

RUNS = 3


class Run(NamedTuple):
    seconds: float
    moves: int
    dip: int


def run(lab: Lab) -> Report:
    sandbox = lab.sandbox()
    ours, theirs = [], []
    say("parallel: respread")
    with respread(sandbox, "--max-in-flight", "1000"):
        for _ in range(RUNS):
            with staged(sandbox, [EMPTY_RACK]) as (scene,):
                began = time.monotonic()
                scene.apply_policy(maxConcurrent="100%")
                ours.append(_timed(scene, began))
    if lab.peer:
        say("parallel: descheduler")
        for _ in range(RUNS):
            with staged(sandbox, [EMPTY_RACK]) as (scene,), descheduler(sandbox, lab.peer):
                theirs.append(_timed(scene, None))
    seconds, moves, dips = zip(*ours, strict=True)
    peer_seconds, peer_moves, peer_dips = zip(*theirs, strict=True) if theirs else ((), (), ())
    typical = (median(each) if each else None for each in (peer_seconds, peer_moves))
    figures = [
        Figure(
            f"Time to balance, median of {RUNS}",
            median(seconds),
            "s",
            next(typical),
            share=2,
            flaw="a run ended unbalanced" if math.inf in seconds else "",
        ),
        Figure("Time to balance, best", min(seconds), "s", min(peer_seconds, default=None)),
        Figure("Moves, median", median(moves), peer=next(typical)),
        Figure("Dip, worst", max(dips), peer=max(peer_dips, default=None), limit=0),
    ]
    return Report("The empty rack, all at once", figures)


def _timed(scene: Scene, began: float | None) -> Run:
    # A whole cycle with no eviction shows that the peer has no more to do.
    balanced = wait_still(scene, CYCLE + 1) and scene.state() == scene.case.ends[-1]
    began = began or scene.trace.acted
    seconds = scene.trace.changed - began if balanced and began else math.inf
    return Run(seconds, scene.moves, scene.dip)
