"""Runs the solver alone on a cluster from `builders`."""

from respread.planning.scheduler.view import View
from respread.planning.solver.solve import solve
from respread.planning.workloads.protections import protection
from tests.planning.builders import NOW


def solved(cluster, group=None, view=None, **options):
    group = group or cluster.group()
    verdicts = {p.name: protection(cluster.snapshot, p, group.policy, NOW) for p in group.pods}
    return solve(view or View(cluster.snapshot), group, verdicts, NOW, **options)


def route(solution):
    return [(move.source, move.target) for move in solution.moves]
