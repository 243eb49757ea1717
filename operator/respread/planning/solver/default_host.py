"""Plans a group under the default hostname constraint, which gives way to the pods' preferences.

It moves no pod to a node that the pod prefers less, and it counts nodes that have no zone. The
exact solver knows neither, so where one matters the zones are planned first, by themselves, and
the hosts after them by the bounded search.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from respread.model.objects import Pod
from respread.model.shape import PodTerm
from respread.planning.scheduler.affinity import matching, merged
from respread.planning.scheduler.fit import Filter
from respread.planning.scheduler.view import View
from respread.planning.solver.closed_nodes import keeping_costs
from respread.planning.solver.domains import preference
from respread.planning.solver.search import improve
from respread.planning.solver.search_state import PodClass, SearchMove, SearchState
from respread.planning.solver.shortcuts import ClassMove, try_moves
from respread.planning.solver.skew import SkewCounter


def improve_with_defaults(
    search: SearchState, view: View, pods: Sequence[Pod], ready_by: float
) -> bool:
    """As `improve`. `view` has the group's `pods`, and no search has changed it."""
    preferences = _Preferences(search)
    if not search.topology_domains.unlabelled_hosts:
        thorough = improve(search, ready_by)
        if not preferences.stated or preferences.honoured_by_steps():
            return thorough
        search.undo(0)
        search.work = 0
        _forget_empty_nodes(search)
    if len(search.counter.rules) > 1:
        for step in _moves_for_zones(search, view, pods, ready_by):
            search.move(step.pod, step.source, step.target)

    def allows(pod: Pod, source: str, target: str) -> bool:
        # A shortcut could otherwise reorder two moves, and skew the zones between them.
        return preferences.allow(pod, source, target) and _keeps_zones(search, pod, source, target)

    for_zones = len(search.steps)
    search.exact, search.allows = False, allows
    thorough = improve(search, ready_by)
    search.allows = None
    _skip_stopovers(search, for_zones, refills=not preferences.stated)
    search.allows = allows
    return thorough


def _skip_stopovers(search: SearchState, for_zones: int, *, refills: bool) -> None:
    """Joins a move for the zones with a later one out of its target. The end is the same.

    With `refills`, also with one into its source. That takes a pod from its node earlier, and
    under preferences the next plan may have no way to put one back.
    """
    steps = list(search.steps)
    moves = [ClassMove(search.kind_of[step.pod.uid], step.source, step.target) for step in steps]
    # Pods that differ count the same, but one may not fit where the other was to go.
    for unlike in (True, False) if refills and len(search.kinds) > 1 else (False,):
        joined = _joined(moves, for_zones, refills=refills, unlike=unlike)
        if len(joined) == len(moves):
            return
        search.undo(0)
        if try_moves(search, joined):
            return
        search.restore(0, steps)


def _joined(
    moves: list[ClassMove], for_zones: int, *, refills: bool, unlike: bool
) -> list[ClassMove]:
    def same(one: PodClass, other: PodClass) -> bool:
        return one.mask == other.mask if unlike else one is other

    first, rest = moves[:for_zones], list[ClassMove]()
    for move in moves[for_zones:]:
        alike = [at for at, other in enumerate(first) if same(other.pod_class, move.pod_class)]
        if arrivals := [at for at in alike if first[at].target == move.source]:
            rest.append(first.pop(arrivals[0])._replace(target=move.target))
        elif refills and (departures := [at for at in alike if first[at].source == move.target]):
            # It takes the earlier move's turn, so that the zones do not wait for the hosts.
            first[departures[-1]] = move._replace(target=first[departures[-1]].target)
        else:
            rest.append(move)
    return [move for move in (*first, *rest) if move.source != move.target]


def only_preferences_remain(search: SearchState, pods: Sequence[Pod]) -> bool:
    """Whether the host skew that is left could fall only by moving a pod against its wishes."""
    counter, host = search.counter, len(search.counter.rules) - 1
    skew = counter.objective()[host]

    def falls(*, honouring: bool) -> bool:
        moved = (counter.view.current(pod) or pod for pod in pods)
        trial = SearchState(counter, search.group, moved, [Filter.RESOURCES])
        _forget_empty_nodes(trial)
        trial.exact = not (honouring or counter.topology_domains.unlabelled_hosts)
        trial.allows = _Preferences(trial).allow if honouring else None
        improve(trial, 0.0)
        reached = counter.objective()[host]
        trial.undo(0)
        return reached < skew

    if skew <= counter.rules[host].max_skew or not any(map(_has_preferences, pods)):
        return False
    return not falls(honouring=True) and falls(honouring=False)


def _keeps_zones(search: SearchState, pod: Pod, source: str, target: str) -> bool:
    counter, mask = search.counter, search.kind_of[pod.uid].mask
    before = counter.objective()[0]
    counter.shift(mask, source, target)
    after = counter.objective()[0]
    counter.shift(mask, target, source)
    return after <= before


def _forget_empty_nodes(search: SearchState) -> None:
    """With an empty node in hand from an undone move, a search would look for no better one."""
    layout = search.counter.layout
    for name in [name for name, count in layout.items() if not count]:
        del layout[name]
        search.movers.pop(name, None)


def _moves_for_zones(
    search: SearchState, view: View, pods: Sequence[Pod], ready_by: float
) -> list[SearchMove]:
    group = replace(search.group, rules=search.group.rules[:-1])
    counter = SkewCounter(view, group, pods, ())
    if counter.content:
        return []
    zones = SearchState(counter, group, (pod for pod in pods if pod.uid in search.kind_of))
    zones.excluded, zones.keeping_costs = search.excluded, keeping_costs(zones)
    if search.counter.tallies[-1].skew > search.counter.rules[-1].max_skew:
        # A pod from a full host serves both rules, and one from a closed node may not.
        zones.keeping_costs = {
            name: [-1] * len(costs)
            for name, costs in zones.keeping_costs.items()
            if counter.topology_domains.path[name][0] is None
        }
    improve(zones, ready_by)
    return zones.steps


def _pod_preferences(pod: Pod) -> list[tuple[int, PodTerm]]:
    """Leaves out a wish to be apart from the pod's own kind, which the host rule serves."""
    return [
        (weight, merged(term, pod))
        for weight, term in pod.shape.preferred_pods
        if weight > 0 or not (term.selector and term.selector.matches(pod.labels))
    ]


def _has_preferences(pod: Pod) -> bool:
    return bool(pod.shape.preferred_nodes or _pod_preferences(pod))


class _Preferences:
    """Compares two nodes by a pod's preferred node and pod affinities."""

    def __init__(self, search: SearchState) -> None:
        self._search = search
        self._others: dict[PodTerm, Counter[str | None]] = {}
        self.stated = any(_has_preferences(kind.sample) for kind in search.kinds)

    def allow(self, pod: Pod, source: str, target: str) -> bool:
        search = self._search
        if not self.stated or self._score(pod, target, source) >= self._score(pod, source, source):
            return True
        # Somebody did write `colocate`.
        return search.counter.colocation is not None and (
            search.objective_after(pod, source, target)[-1] < search.counter.objective()[-1]
        )

    def honoured_by_steps(self) -> bool:
        """Whether each of the search's moves is allowed. If so, it leaves them made."""
        search, steps = self._search, list(self._search.steps)
        search.undo(0)
        for step in steps:
            if not self.allow(step.pod, step.source, step.target):
                return False
            search.move(step.pod, step.source, step.target)
        return True

    def _score(self, pod: Pod, name: str, source: str) -> int:
        search = self._search
        node, new = search.node(name), search.replacement(pod)
        score = preference(node, new.shape.preferred_nodes)
        for weight, term in _pod_preferences(new):
            domain = node.labels.get(term.topology_key)
            if domain is None:
                continue
            score += weight * self._other_pods(term, new)[domain]
            if term.selector and term.selector.matches(new.labels):
                score += weight * sum(
                    count - (host == source)
                    for host, count in search.counter.layout.items()
                    if self._domain(host, term) == domain
                )
        return score

    def _other_pods(self, term: PodTerm, pod: Pod) -> Counter[str | None]:
        """Counts, by domain, the pods outside the group that the term matches."""
        if term not in self._others:
            own = {each.uid for each in self._search.group.pods}
            found = matching(self._search.view, term, pod.namespace, unsure=False)
            self._others[term] = Counter(
                self._domain(other.node or "", term) for other in found if other.uid not in own
            )
        return self._others[term]

    def _domain(self, name: str, term: PodTerm) -> str | None:
        node = self._search.view.node(name)
        return node.labels.get(term.topology_key) if node else None
