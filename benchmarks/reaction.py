"""Time from drift to the first action.

A workload is at 2/1, and a taint keeps it off a third zone. The clock starts before the request
that lifts the taint, and stops when a watch shows one of the pods released or evicted.
"""

import random
import time
from statistics import median

from benchmarks.contenders import CYCLE, descheduler, respread
from benchmarks.figures import Figure, Report
from benchmarks.lab import Lab, say
from benchmarks.scenarios import Case
from benchmarks.scene import Scene, staged
from respread.sandbox import Sandbox, SandboxError
from respread.sandbox.objects import ZONE
from respread.sandbox.waiting import wait_for

TRIALS = 10

_DRIFT = Case(
    "A zone opens",
    {"a1": 2, "b1": 1, "c1": 0},
    {"soft": ZONE, "spread": {"nodeTaintsPolicy": "Honor"}},
    tainted=("c1",),
)


def run(lab: Lab) -> Report:
    sandbox = lab.sandbox()
    say("reaction: respread")
    with staged(sandbox, [_DRIFT] * TRIALS) as scenes, respread(sandbox):
        for scene in scenes:
            scene.apply_policy()
        wait_for(lambda: all(s.reason() == "WithinMaxSkew" for s in scenes), "balanced policies")
        ours = [_react(sandbox, scene, pause=0.5) for scene in scenes]
    theirs = []
    if lab.peer:
        say("reaction: descheduler")
        phases = random.Random(0)
        with staged(sandbox, [_DRIFT] * TRIALS) as scenes, descheduler(sandbox, lab.peer):
            # Each trial ends as a cycle begins, so these pauses cover the cycle evenly.
            pauses = phases.sample([CYCLE * (n + 0.5) / TRIALS for n in range(TRIALS)], TRIALS)
            theirs = [_react(sandbox, *trial) for trial in zip(scenes, pauses, strict=True)]
    typical, worst = (median(theirs), max(theirs)) if theirs else (None, None)
    figures = [
        Figure(f"Drift to first action, median of {TRIALS}", median(ours), "s", typical),
        Figure("Drift to first action, worst", max(ours), "s", worst, limit=1),
    ]
    return Report("Reaction", figures)


def _react(sandbox: Sandbox, scene: Scene, pause: float) -> float:
    time.sleep(pause)
    if scene.trace.acted:
        raise SandboxError(f"a pod in {scene.namespace} was moved before there was any drift")
    began = time.monotonic()
    sandbox.api.patch("nodes", scene.node("c1"), {"spec": {"taints": None}})
    return wait_for(lambda: scene.trace.acted, f"a first action in {scene.namespace}") - began
