"""What the seeds of a soak add up to, as Markdown."""

import time
from collections import Counter

from respread.sandbox.autoscaler import LEAVING
from tests.e2e.soak.promises.moves import moves_begun

_OUTCOMES = {"Moved": "completed", "MoveUndone": "undone", "MoveAbandoned": "abandoned"}


class Summary:
    def __init__(self):
        self._began = time.monotonic()
        self._seeds = []
        self._totals = Counter()
        self._faults = Counter()
        self._aimed = Counter()
        self._moves = Counter()
        self._outcomes = Counter()

    def add(self, seed, world, injector, evidence, breaches):
        self._seeds.append(seed)
        for fault in evidence.injections:
            if fault.took_effect:
                self._faults[fault.kind] += 1
                self._aimed[fault.kind] += fault.hit_a_move
        for app in world.apps.values():
            for move, _ in moves_begun(evidence, app):
                kind = "evacuation" if move.get("evacuation") else move["strategy"]
                self._moves[f"{kind} with steering {move['steering']}"] += 1
        self._outcomes += _outcomes(world.operator)
        landed = Counter((w.verb, w.resource) for w in evidence.writes if w.code < 300)
        self._totals.update(
            {
                "moves completed while faults went on": injector.moves_completed,
                "promises broken": len(breaches),
                "states checked": len(evidence.changes),
                "seconds of an overloaded API server": round(
                    sum(each.end - each.start for each in world.overloads)
                ),
                "placeholders made": landed["create", "pods"],
                "Pending pods bound": landed["create", "pods/binding"],
                "nodes that the autoscaler added": len(world.autoscaler.added),
                "nodes that it removed": len(world.autoscaler.removed),
                "moves whose source or target it drained": _moves_drained(world, evidence),
            }
        )

    def __str__(self):
        # A kill can come between a move's end and its line in the log.
        unlogged = max(self._moves.total() - self._outcomes.total(), 0)
        figures = {
            "seeds": ", ".join(map(str, self._seeds)),
            "minutes": f"{(time.monotonic() - self._began) / 60:.1f}",
            "faults that took effect": self._faults.total(),
            "of them, on a move in flight": self._aimed.total(),
            "moves begun": f"{self._moves.total()}: {_listed(self._moves)}",
            "their outcomes": _listed(self._outcomes + Counter({"ended unlogged": unlogged})),
            **self._totals,
            "faults by kind": _listed(self._faults).replace("_", " "),
        }
        rows = [f"| {name} | {value} |" for name, value in figures.items()]
        return "\n".join(["| figure | value |", "| --- | --- |", *rows])


def _moves_drained(world, evidence):
    """On a fixed node the taint is a fault's, and no drain follows."""
    ids = {
        move["id"]
        for app in world.apps.values()
        if app.pool != "fixed"
        for _, _, state in evidence.steps(app.name)
        for move in state.moves(app.name)
        for end in (move["source"], move["target"])
        if end in state.nodes and LEAVING in state.nodes[end].taints
    }
    return len(ids)


def _outcomes(operator):
    reasons = (line.get("reason") for line in operator.logs())
    return Counter(_OUTCOMES[reason] for reason in reasons if reason in _OUTCOMES)


def _listed(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())
