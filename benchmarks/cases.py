"""Moves, dip and end state in each situation."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.contenders import CYCLE, descheduler, respread
from benchmarks.figures import Figure, Report, verdict
from benchmarks.lab import Lab, say
from benchmarks.scenarios import CASES, Case
from benchmarks.scene import Scene, staged

STILL = 2 * CYCLE + 1
LAST_STAGE = slice(-1, None)


class Outcome(NamedTuple):
    moves: int
    undone: int
    dip: int
    ends: tuple[str, ...]
    cut_off: bool
    reason: str

    def __str__(self) -> str:
        moves = {0: "no move", 1: "1 move"}.get(self.moves, f"{self.moves} moves")
        undone = f" ({self.undone} undone)" if self.undone else ""
        end = "**still moving**" if self.cut_off else ", then ".join(self.ends)
        return f"{moves}{undone}, dip {self.dip}: {end}"


def run(lab: Lab) -> Report:
    sandbox = lab.sandbox()
    say("cases: respread")
    with staged(sandbox, CASES) as scenes, respread(sandbox, "--allow-binding"):
        starts = [scene.state() for scene in scenes]
        for scene in scenes:
            scene.apply_policy()
        ours = _play_all(scenes)
    peers = []
    if lab.peer:
        for one_a_cycle in (False, True):
            say("cases: descheduler" + ", one eviction a cycle" * one_a_cycle)
            with (
                staged(sandbox, CASES) as scenes,
                descheduler(sandbox, lab.peer, one_a_cycle=one_a_cycle),
            ):
                peers.append(_play_all(scenes))
    return _report(starts, ours, peers)


def is_right(case: Case, outcome: Outcome) -> bool:
    return (
        (outcome.moves, outcome.dip, outcome.reason) == (case.moves, 0, case.reason)
        and not outcome.cut_off
        and _unordered(outcome.ends) == _unordered(case.ends)
    )


def is_beaten(ours: Outcome, peer: Outcome, stages: slice = slice(None)) -> bool:
    """Whether the peer came to rest in the same state at these stages, with fewer moves."""
    same = _unordered(ours.ends[stages]) == _unordered(peer.ends[stages]) and not peer.cut_off
    return same and peer.moves < ours.moves


def wait_still(scene: Scene, seconds: float = STILL) -> bool:
    """False if the pods were still changing when the case's time ran out."""
    began = time.monotonic()
    while (now := time.monotonic()) < max(scene.trace.changed, began) + seconds:
        if scene.trace.changed > began + scene.case.seconds:
            return False
        time.sleep(min(0.1, max(scene.trace.changed, began) + seconds - now))
    return True


def _play_all(scenes: Sequence[Scene]) -> list[Outcome]:
    pool = ThreadPoolExecutor(len(scenes))
    try:
        return list(pool.map(_play, scenes))
    finally:
        pool.shutdown(wait=False)


def _play(scene: Scene) -> Outcome:
    case = scene.case
    still, ends = wait_still(scene), [scene.state()]
    if case.then_scale_to is not None or case.then_recover:
        if case.then_scale_to is not None:
            scene.scale(case.then_scale_to)
        if case.then_recover:
            scene.recover()
        still = wait_still(scene)
        ends.append(scene.state())
    return Outcome(
        scene.moves, scene.trace.dropped, scene.dip, tuple(ends), not still, scene.reason()
    )


def _unordered(states: Sequence[str]) -> list[tuple[list[str], str]]:
    """5/4/0 is as good as 4/5/0."""
    parts = (state.partition(",") for state in states)
    return [(sorted(counts.split("/")), rest) for counts, _, rest in parts]


def _report(starts: list[str], ours: list[Outcome], peers: list[list[Outcome]]) -> Report:
    names = ["descheduler", "descheduler, one eviction a cycle"][: len(peers)]
    rows = [["situation", "start", "respread", *names, "result"]]
    wrong = beaten = outlasted = 0
    for case, start, mine, *theirs in zip(CASES, starts, ours, *peers, strict=True):
        right, lost = is_right(case, mine), any(is_beaten(mine, each) for each in theirs)
        wrong, beaten = wrong + (not right), beaten + lost
        outlasted += any(is_beaten(mine, each, LAST_STAGE) for each in theirs)
        reason = "" if mine.reason == "WithinMaxSkew" else f"; `{mine.reason}`"
        result = verdict(right and not lost)
        rows.append([case.name, start, f"{mine}{reason}", *map(str, theirs), result])
    figures = [Figure("Situations without the best result at dip 0", wrong, limit=0)]
    if peers:
        figures.append(Figure("Situations with more moves for the same states", beaten, limit=0))
        figures.append(Figure("The same, looking only at the last stage", outlasted))
    return Report("Moves, dip and end state", figures, rows)
