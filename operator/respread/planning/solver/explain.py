"""Explains the skew that a plan leaves, by lifting each obstacle in turn and planning again."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

from respread.model import marks
from respread.model.group import Group, Rule
from respread.model.objects import Pod
from respread.model.plan import Blocker, Measure
from respread.model.reasons import Reason
from respread.planning.scheduler.fit import Filter, filters, refusals
from respread.planning.scheduler.topology import deleting_taint
from respread.planning.solver.empty_domains import EmptyDomains
from respread.planning.solver.move_order import WORK_BUDGET
from respread.planning.solver.phrases import (
    domains_named,
    or_prewarm,
    protection_of,
    volumes_keep,
)
from respread.planning.solver.search import improve
from respread.planning.solver.search_state import SearchMove, SearchState
from respread.planning.solver.skew import SkewCounter
from respread.planning.workloads.protections import Protection
from respread.planning.workloads.replacement import successor


class Obstacle(Enum):
    """Something that keeps a plan from lowering the skew."""

    NOT_READY = auto()
    PROTECTION = auto()
    VOLUME = auto()
    ROOM = auto()
    IN_FLIGHT = auto()


_WAIVES = {
    Obstacle.PROTECTION: Filter.UNJUDGED,
    Obstacle.VOLUME: Filter.VOLUME,
    Obstacle.ROOM: Filter.RESOURCES,
}


class BlockerAnalysis:
    """Finds the blockers of a group, in the state in which its plan would leave it."""

    def __init__(
        self,
        counter: SkewCounter,
        group: Group,
        pods: Sequence[Pod],
        held: Mapping[str, Obstacle],
        protections: Mapping[str, Protection | None],
    ) -> None:
        """`held` has, by uid, what keeps each pod that cannot move."""
        self._counter, self._group, self._protections = counter, group, protections
        self._pods = [*pods, *counter.strangers.values()]
        self._held = {**held, **dict.fromkeys(counter.strangers, Obstacle.PROTECTION)}
        self._answers: dict[frozenset[Obstacle], tuple[tuple[int, ...], list[SearchMove]]] = {}
        # A cause that stands in the way of several rules is reported once, for the first.
        self._reported: dict[str, Blocker] = {}

    def blockers(self, measures: Sequence[Measure], *, stuck: bool) -> tuple[Blocker, ...]:
        found: list[Blocker] = []
        empty = EmptyDomains(self._counter, self._group, self._pods, self._protections)
        for index, measure in enumerate(measures):
            if measure.skew_after > measure.max_skew:
                found += empty.blockers(index, measure)
                if stuck and self._counter.open_skew(index) > measure.max_skew:
                    found += self._stuck(index)
        return tuple(sorted(dict.fromkeys(found), key=lambda blocker: blocker.reason.rank))

    def _stuck(self, index: int) -> list[Blocker]:
        obstacles = {*self._held.values(), Obstacle.ROOM}
        if any(pod.claims for pod in self._pods):
            obstacles.add(Obstacle.VOLUME)
        enough = [frozenset({cause}) for cause in Obstacle if cause in obstacles]
        enough = [lifted for lifted in enough if self._helps(lifted, index)]
        if not enough and len(obstacles) > 1 and self._helps(frozenset(obstacles), index):
            for cause in Obstacle:
                if self._helps(frozenset(obstacles - {cause}), index):
                    obstacles.discard(cause)
            enough = [frozenset(obstacles)]
        if not enough:
            conflict = self._conflict(index)
            return [conflict] if conflict else []
        return [
            blocker
            for lifted in enough
            for cause in Obstacle
            if cause in lifted
            for blocker in self._describe(cause, index, self._answers[lifted][1])
        ]

    def _helps(self, lifted: frozenset[Obstacle], index: int) -> bool:
        if not lifted:
            return False
        if lifted not in self._answers:
            movers = [pod for pod in self._pods if self._held.get(pod.uid) in {None, *lifted}]
            waived = (_WAIVES[cause] for cause in lifted if cause in _WAIVES)
            search = SearchState(self._counter, self._group, movers, waived)
            search.exact = not self._counter.topology_domains.unlabelled_hosts
            improve(search, 0.0, WORK_BUDGET)
            self._answers[lifted] = self._counter.objective(), list(search.steps)
            search.undo(0)
        objective, steps = self._answers[lifted]
        if lifted == {Obstacle.ROOM} and not self._overfilled(steps):
            return False
        return objective[index] < self._counter.objective()[index]

    def _overfilled(self, steps: list[SearchMove]) -> list[SearchMove]:
        """The steps for which there would have been no room."""
        view, found = self._counter.view.copy(), []
        for step in steps:
            node = view.node(step.target)
            if node and not filters(view, step.replacement).slots(node):
                found.append(step)
            view.add(step.replacement)
        return found

    def _describe(self, cause: Obstacle, index: int, steps: list[SearchMove]) -> Iterable[Blocker]:
        freed = [step.pod for step in steps if self._held.get(step.pod.uid) is cause]
        if cause is Obstacle.PROTECTION:
            yield self._protected(freed)
        elif cause is Obstacle.NOT_READY:
            nodes = domains_named(marks.HOSTNAME, (pod.node or "" for pod in freed))
            yield Blocker(
                Reason.DOMAIN_UNAVAILABLE,
                f"Pods that should move are on NotReady {nodes}. "
                "Bring the node back, or delete it.",
            )
        elif cause is Obstacle.VOLUME:
            yield self._pinned(steps)
        elif cause is Obstacle.ROOM:
            yield self._no_room(self._counter.rules[index], steps)

    def _protected(self, pods: list[Pod]) -> Blocker:
        pods = pods or [pod for pod in self._pods if self._held.get(pod.uid) is Obstacle.PROTECTION]
        why, message = protection_of(pods, self._protections)
        return self._reported.setdefault(why, Blocker(Reason.PODS_PROTECTED, message))

    def _pinned(self, steps: list[SearchMove]) -> Blocker:
        found = self._refused(steps, Filter.VOLUME)
        pods = [step.pod for step, _ in found] or [step.pod for step in steps]
        return Blocker(Reason.VOLUME_PINNED, volumes_keep(pods, found[0][1] if found else ""))

    def _no_room(self, rule: Rule, steps: list[SearchMove]) -> Blocker:
        found = self._refused(steps, Filter.RESOURCES)
        nodes = (self._counter.view.node(step.target) for step in self._overfilled(steps) or steps)
        domains = (node.labels.get(rule.topology_key, "") for node in nodes if node)
        cause = f" ({found[0][1]}{self._if_reserved(found[0][0])})" if found else ""
        where = "on" if rule.topology_key == marks.HOSTNAME else "in"
        blocker = Blocker(
            Reason.NO_CAPACITY,
            f"There is no room for more pods of {self._group.members[0].ref.qualified} {where} "
            f"{domains_named(rule.topology_key, domains)}{cause}. "
            f"Free or add capacity there{or_prewarm(self._group, rule)}.",
        )
        return self._reported.setdefault(cause, blocker) if cause else blocker

    def _if_reserved(self, step: SearchMove) -> str:
        """Says so if the room is only reserved, as the node itself then shows it as free."""
        view, node = self._counter.view, self._counter.view.node(step.target)
        freed: Counter[str] = Counter()
        for held in view.promised(step.target):
            freed.subtract({"pods": 1, **dict(held.pod.shape.requests)})
        if node and freed and view.slots(node, step.replacement.shape.requests, besides=freed):
            return ", counting room reserved for other groups"
        return ""

    def _conflict(self, index: int) -> Blocker | None:
        """Tries a move from the fullest domain to the emptiest, to see what stops it."""
        counter = self._counter
        rule, tally = counter.rules[index], counter.tallies[index]
        path = counter.topology_domains.path
        fullest = {domain for domain, count in tally.counts.items() if count == tally.most}
        pods = [p for p in self._pods if p.node in path and path[p.node][index] in fullest]
        if not pods:  # Under weights, every open domain with pods can be short of its share.
            return None
        pod = min(pods, key=lambda pod: (pod.uid in self._held, pod.name))
        if self._held.get(pod.uid) is Obstacle.PROTECTION:
            protected = [p for p in pods if self._held.get(p.uid) is Obstacle.PROTECTION]
            return self._protected(protected)
        source = pod.node or ""
        surplus_at = {
            name: tally.counts.get(domain, 0)
            for name in counter.topology_domains.position
            if (domain := path[name][index]) is not None and domain not in rule.closed
        }
        target = min(surplus_at, key=lambda n: (surplus_at[n], counter.closed_by(n) is not None))
        key = rule.topology_key
        opening = f"Skew on {key} stays at {tally.skew}: pod {pod.name} cannot go to node {target}"
        if closing := counter.closed_by(target):
            return Blocker(
                Reason.CONSTRAINTS_CONFLICT,
                f"{opening}, whose {closing.topology_key} has the weight 0. Raise that weight, or "
                "exclude such nodes by the pods' node affinity so that they make no domain.",
            )
        before = counter.objective()
        counter.shift(counter.mask(pod), source, target)
        after = counter.objective()
        counter.shift(counter.mask(pod), target, source)
        for earlier, old, new in zip(counter.rules[:index], before, after, strict=False):
            if new > old:
                return Blocker(
                    Reason.CONSTRAINTS_CONFLICT,
                    f"{opening} without raising the skew on {earlier.topology_key}, which comes "
                    f"first. Add nodes where there are fewest, or raise a maxSkew.",
                )
        view = counter.view.copy()
        view.remove(pod)
        replacement = successor(view.snapshot, pod)
        refused = refusals(view, replacement, target)
        if volume := next((r for r in refused if r.filter is Filter.VOLUME), None):
            return Blocker(
                Reason.CONSTRAINTS_CONFLICT, f"{opening}. {volumes_keep([pod], volume.message)}"
            )
        if wide := next((r for r in refused if r.key == key != marks.HOSTNAME), None):
            return Blocker(
                Reason.CONSTRAINTS_CONFLICT,
                f"{opening}, as {wide.message}. Relax that rule: it would refuse a new node in "
                f"{domains_named(key, [path[target][index] or ''])} too.",
            )
        causes = [r.message for r in refused if r.filter is not Filter.RESOURCES]
        node = view.node(target)
        if node and (taint := deleting_taint(replacement, node)):
            causes.append(f"it tolerates the taint {taint.key} there only for a time")
        if causes:
            return Blocker(
                Reason.CONSTRAINTS_CONFLICT,
                f"{opening}, as {causes[0]}. Relax that rule, or add a node that meets it.",
            )
        return Blocker(
            Reason.CONSTRAINTS_CONFLICT,
            f"Skew on {key} stays at {tally.skew}, between {domains_named(key, fullest)} and "
            f"{domains_named(key, [path[target][index] or ''])}: no moves were found that lower it "
            "within the other rules. Add nodes where there are fewest, or raise a maxSkew.",
        )

    def _refused(self, steps: list[SearchMove], by: Filter) -> list[tuple[SearchMove, str]]:
        view = self._counter.view
        return [
            (step, refusal.message)
            for step in steps
            if (node := view.node(step.target))
            for refusal in filters(view, step.replacement).refusals(node, spread=False)
            if refusal.filter is by
        ]
