"""Finds a group's moves: with `exact.py` where that applies, else by a search with a work limit.

A rule's skew falls when each of its fullest domains gives a pod, or each of its emptiest takes one.
The search tries those two ways for each rule in turn, and never worsens a more important rule.

It takes only the first step of what it finds and then looks again, just as the operator will after
that move. So what it plans later is the rest of what it plans now.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from respread.model.objects import Pod
from respread.planning.solver import exact
from respread.planning.solver.candidates import CandidateNodes
from respread.planning.solver.move_order import WORK_BUDGET, MoveSequencer
from respread.planning.solver.search_state import PodClass, SearchState, reluctance
from respread.planning.solver.shortcuts import better_sources, shortcuts, try_moves
from respread.planning.solver.skew import Objective

Test = Callable[[str], bool]  # of a node

_GUIDED = WORK_BUDGET // 2  # work, after which the way to a goal for unlike pods is taken whole
_CAREFUL = 2 * WORK_BUDGET  # work, after which each gain is taken whole
_LIMIT = 4 * WORK_BUDGET  # work, after which the plan ends at its last gain
_LARGE_GROUP = 400  # pods; up to here, each adds to the limit
_PAIRS_AFTER_FIRST_FIT = 48
_PAIRS_AFTER_HARMFUL_FIT = 480  # further moves would have to mend the harm
_SHORTENED = 24  # moves; each pair of them is looked at


class _Candidate(NamedTuple):
    cost: Objective  # the harm to each rule, then 1 if the move cannot surge
    pod: Pod
    source: str
    target: str


def improve(search: SearchState, ready_by: float, limit: int | None = None) -> bool:
    """Makes the plan's moves in `search`. False if the work limit ended it early.

    Nodes that were Ready by `ready_by` are preferred.
    """
    if limit is None:
        limit = _LIMIT + 8 * min(len(search.kind_of), _LARGE_GROUP)
    return not search.kinds or _Search(search, ready_by, limit).run()


class _Search:
    def __init__(self, search: SearchState, ready_by: float, limit: int) -> None:
        self._search, self._counter, self._ready_by = search, search.counter, ready_by
        self._targets: dict[PodClass, CandidateNodes] = {}
        self._limit = limit
        self._kept = 0  # the steps up to the last gain

    def run(self) -> bool:
        """Continues the plan from the moves made so far."""
        search = self._search
        start = self._kept = len(search.steps)
        model = exact.representative_class(search) if search.exact else None
        alike = len(search.kinds) == 1
        sequencer = MoveSequencer(search, self._targets_of(model)) if model else None
        best = self._counter.objective()
        while search.work < self._limit or not search.steps:
            done, reached = len(search.steps), False
            if model and sequencer and (search.work < WORK_BUDGET or not done):
                if not alike and self._has_lost_a_pod(model):
                    del self._targets[model]
                    sequencer = MoveSequencer(search, self._targets_of(model))
                goal = exact.best_goal(search, self._targets_of(model))
                gains = goal.objective < self._counter.objective()
                if alike and not gains:
                    break
                reached = gains and sequencer.apply(goal)
                if alike and reached:
                    if done > start:
                        self._shorten(start)
                    return True
                if not done:
                    self._limit += search.work
            if not (reached or self._gain()):
                break
            if search.work < (_GUIDED if reached else _CAREFUL):
                search.undo(done + 1)
            if (objective := self._counter.objective()) < best:
                best, self._kept = objective, len(search.steps)
        search.undo(self._kept)
        if search.work >= self._limit:
            return False
        self._shorten(start)
        return True

    def _has_lost_a_pod(self, model: PodClass) -> bool:
        """Whether a smaller pod has gone to a node that was passed over for the largest."""
        known, cell_of = self._targets_of(model).known, self._search.topology_domains.cell_of
        targets = (step.target for step in self._search.steps)
        return any(name not in known.get(cell_of[name], ()) for name in targets)

    def _shorten(self, start: int) -> None:
        """Takes shortcuts and better sources in the steps from `start` on, while there are any."""
        # What is planned after a shortcut may undo one of the steps that were kept.
        while self._take_shortcut(start):
            pass

    def _take_shortcut(self, start: int) -> bool:
        search, counter = self._search, self._counter
        steps, end = search.steps[start:], counter.objective()
        if not 0 < len(steps) <= _SHORTENED:
            return False
        limit, cost = self._limit, (len(search.steps), search.cost_of_kept())
        for kept, legs in chain(
            shortcuts(search, start) if len(steps) > 1 else (),
            better_sources(search, start) if search.keeping_costs else (),
        ):
            if search.work > limit:
                break
            search.undo(start + kept)
            if try_moves(search, legs[kept:]):
                # The operator plans again after each move, and must not lose what was saved.
                search.undo(start + kept + 1)
                if not self.run():
                    search.undo(start + kept)
                    try_moves(search, legs[kept:])
                if counter.objective() <= end and (len(search.steps), search.cost_of_kept()) < cost:
                    return True
            search.restore(start + kept, steps[kept:])
        return False

    def _gain(self) -> bool:
        counter = self._counter
        for index, (rule, tally) in enumerate(zip(counter.rules, counter.tallies, strict=True)):
            if tally.skew > rule.max_skew:
                ways = ((tally.holding(tally.most), False), (tally.holding(tally.least), True))
                for moves, from_below in sorted(ways):
                    if moves <= len(self._search.kind_of) and self._narrow(index, from_below):
                        return True
        return counter.colocation is not None and self._join_colocation()

    def _narrow(self, index: int, from_below: bool) -> bool:
        """Lowers one rule's skew, or leaves the search state as it was."""
        search, tallies = self._search, self._counter.tallies
        tally = tallies[index]  # A move that changes the shares replaces it.
        start, skew, pod = len(search.steps), tally.skew, self._counter.shares[index].unit
        # Every domain must end at or above this, or at or below it.
        bound = tally.most - (skew - 1) * pod if from_below else tally.least + (skew - 1) * pod

        def count(node: str) -> int | None:
            domain = search.topology_domains.path[node][index]
            return None if domain is None else tallies[index].counts.get(domain, 0)

        def gives(node: str) -> bool:
            held = count(node)
            if held is None:
                return from_below
            return held - pod >= bound if from_below else held > bound

        def takes(node: str) -> bool:
            held = count(node)
            return held is not None and (held < bound if from_below else held + pod <= bound)

        while tallies[index].skew >= skew:
            spent = search.work
            if not self._step(index, gives, takes):
                search.undo(start)
                return False
            if not self._kept and not start:
                # A large group's first gain can lie hundreds of moves away, and must be found.
                self._limit += search.work - spent
        return True

    def _join_colocation(self) -> bool:
        colocation, together = self._counter.colocation, self._counter.together
        assert colocation is not None

        def takes(node: str) -> bool:
            domain = self._search.topology_domains.path[node][-1]
            return domain is not None and colocation.gain(domain, together[domain] + 1) > 0

        return self._step(len(self._counter.rules), lambda _: True, takes)

    def _step(self, index: int, gives: Test, takes: Test) -> bool:
        """Makes the best move between such nodes that worsens nothing before `index`."""
        search, now = self._search, self._counter.objective()
        best: _Candidate | None = None
        limit = self._limit
        for pod, source, target in self._pairs(index, gives, takes):
            if search.work > limit:
                break
            after = search.objective_after(pod, source, target)
            harm = tuple(max(0, new - old) for new, old in zip(after, now, strict=True))
            if any(harm[:index]) or (index == len(now) - 1 and after >= now):
                continue
            if best and (*harm, 0) >= best.cost:
                continue
            friction = search.friction(pod, source, target)
            if friction is not None and (best is None or (*harm, friction) < best.cost):
                best = _Candidate((*harm, friction), pod, source, target)
                if not any(best.cost):
                    break
                more = _PAIRS_AFTER_HARMFUL_FIT if any(harm) else _PAIRS_AFTER_FIRST_FIT
                limit = min(limit, search.work + more)
        if best:
            search.move(best.pod, best.source, best.target)
        return best is not None

    def _pairs(self, index: int, gives: Test, takes: Test) -> Iterator[tuple[Pod, str, str]]:
        search = self._search
        givers: dict[tuple[str, PodClass], Pod] = {}
        enough = 1 if len(search.kinds) == 1 else None  # of a node's pods, to see each class
        for name, pods in search.movers.items():
            for pod in pods[:enough] if pods and gives(name) else ():
                kind = search.kind_of[pod.uid]
                if index == len(kind.mask) or kind.mask[index]:
                    givers.setdefault((name, kind), pod)
        search.work += len(givers) // 6
        takers: dict[PodClass, list[str]] = {}
        for (source, kind), pod in sorted(givers.items(), key=self._fullest_first):
            if search.work > self._limit:
                return
            if kind not in takers:
                takers[kind] = self._takers(kind, index, takes)
            if search.allows:
                search.work += len(takers[kind]) // 6
            for target in takers[kind]:
                if target != source and (not search.allows or search.allows(pod, source, target)):
                    yield pod, source, target

    def _fullest_first(self, giver: tuple[tuple[str, PodClass], Pod]) -> tuple[object, ...]:
        (name, _), pod = giver
        counts = [-count for count in self._counter.counts_at(name)]
        # By node before pod: a pod's name changes when it moves, and the next plan must agree.
        return counts, reluctance(pod), -self._counter.layout.get(name, 0), name, pod.name

    def _takers(self, kind: PodClass, index: int, takes: Test) -> list[str]:
        targets, counter = self._targets_of(kind), self._counter
        cells = counter.topology_domains.cells
        if index in counter.topology_domains.levels:
            known = targets.candidates(c for c, nodes in cells.items() if takes(nodes[0].name))
        else:
            known = targets.candidates(cells)
        self._search.work += len(known) // 6
        nodes = [
            n for n in known if takes(n.name) and not targets.violates_spread(n) and targets.room(n)
        ]
        nodes.sort(key=lambda node: (counter.counts_at(node.name), targets.score(node), node.name))
        return [node.name for node in nodes]

    def _targets_of(self, kind: PodClass) -> CandidateNodes:
        if kind not in self._targets:
            self._targets[kind] = CandidateNodes(self._search, kind, self._ready_by)
        return self._targets[kind]
