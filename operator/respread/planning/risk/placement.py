"""Predicts how many of each workload's pods are scheduled in one outage, when all compete.

It allows for their constraints, priorities, preemption and quotas.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from respread.model.objects import Pod
from respread.planning.risk.bounds import Bounds, Demand
from respread.planning.risk.constraints import ConstraintReader, Constraints
from respread.planning.risk.outage import Batch, WorkloadKey, workload_of
from respread.planning.risk.quotas import QuotaLimit, quota_limits
from respread.planning.risk.room import NOBODY, NodeSet, needs, victims
from respread.planning.scheduler.view import View


@dataclass(eq=False)
class Outcome:
    batch: Batch
    rules: Constraints
    demand: Demand  # the most that it could place with the nodes to itself
    least: int = 0
    most: int = 0
    below: int = NOBODY  # it may preempt pods of a lower priority than this
    outranked: Sequence[Pod] = ()  # pods that it may preempt to satisfy its constraints
    quota: QuotaLimit | None = None


class Placement:
    """`outcomes` has one entry a batch. `view` is the cluster in the outage."""

    def __init__(
        self, view: View, batches: Sequence[Batch], lost: Sequence[Pod], priorities: set[int]
    ) -> None:
        self.view = view
        self.reader = ConstraintReader(self.view, batches)
        self.bounds = Bounds(self.view)
        self.preemptible = Counter[WorkloadKey | None]()  # running pods that may be preempted
        self._priorities = priorities  # of all pods in the cluster
        self._exposed: set[str] = set()
        self._threats: dict[tuple[NodeSet, int], tuple[Counter[str], int] | None] = {}
        self.outcomes = [self._open(batch) for batch in batches]
        competing = [outcome for outcome in self.outcomes if outcome.batch.competes]
        for outcome in competing:
            self.bounds.add(outcome.demand)
        competing.sort(key=lambda outcome: -outcome.demand.priority)
        taken: dict[NodeSet, Counter[str]] = {}
        for _, equals in groupby(competing, key=lambda outcome: outcome.demand.priority):
            self._settle(list(equals), taken)
        limits = quota_limits(view.snapshot, [outcome.batch for outcome in competing], lost)
        for outcome in competing:
            if quota := limits.get(outcome.batch):
                outcome.quota = quota
                outcome.least = min(outcome.least, quota.least)
                outcome.most = min(outcome.most, quota.most)

    def reach_down(self, batch: Batch) -> list[int]:
        """Whom it would preempt, as need grows: nobody, spare pods, then all that it outranks."""
        shape = batch.pod.shape
        if not shape.preempts:
            return [NOBODY]
        lower = [priority for priority in self._priorities if priority < shape.priority]
        steps = [NOBODY]
        if lower and min(lower) < 0 <= max(lower):
            steps.append(0)
        return [*steps, shape.priority] if lower else steps

    def _open(self, batch: Batch) -> Outcome:
        rules, below = self.reader.read(batch), self.reach_down(batch)[-1]
        outcome = Outcome(batch, rules, self.bounds.at_most(batch, rules, below, early=True))
        if below != NOBODY:
            outcome.outranked = self.reader.outranked(batch, rules)
        if outcome.outranked:
            own = [limit for limit in rules.limits if not limit.skew]
            outcome.demand = self.bounds.at_most(batch, Constraints(rules.nodes, own), below)
        return outcome

    def _settle(self, equals: list[Outcome], taken: dict[NodeSet, Counter[str]]) -> None:
        """Settles batches of one priority. `taken` is what higher ones surely take, and where."""
        for outcome in equals:
            batch, rules, demand = outcome.batch, outcome.rules, outcome.demand
            if rules.limits or rules.port_rivals is not None:
                # Each preempted pod needs a place under the same limits.
                rules = replace(rules, counted=rules.counted + self.preemptible[batch.workload])
            for below in self.reach_down(batch):
                outcome.below = below
                outcome.least = self.bounds.at_least(batch, rules, demand, below)
                if outcome.least == demand.count or self._has_room(outcome, rules):
                    break
            # The scheduler tries a node without all its lower pods, however few it would preempt.
            unsure = outcome.below != NOBODY and self.reader.follows_lower(batch)
            if unsure:
                outcome.below = self.reach_down(batch)[-1]
            outcome.most = max(outcome.least, self._after_higher(outcome, taken))
            if rules.doubt:
                outcome.least = 0
            elif unsure:
                outcome.least = self.bounds.at_least(batch, rules, demand, NOBODY)
                outcome.rules.doubt = (
                    "it may preempt, and outranks a pod that its pod affinity needs"
                )
        for outcome in equals:
            demand = outcome.demand
            sure = taken.setdefault(outcome.rules.nodes, Counter())
            sure.update({r: need * outcome.least for r, need in needs(demand.requests)})
            if outcome.below != NOBODY and outcome.most:
                self._preempt(outcome)
            if outcome.least < outcome.most:
                self._expose(outcome.outranked)

    def _has_room(self, outcome: Outcome, rules: Constraints) -> bool:
        """Whether only its constraints hold it back, so that more room would gain it nothing."""
        batch, demand, bounds = outcome.batch, outcome.demand, self.bounds
        deepest = self.reach_down(batch)[-1]
        return outcome.below == deepest or (
            outcome.least >= bounds.at_least(batch, rules, demand, deepest, alone=True)
            and bounds.at_least(batch, Constraints(rules.nodes), demand, outcome.below)
            == demand.count
        )

    def _after_higher(self, outcome: Outcome, taken: dict[NodeSet, Counter[str]]) -> int:
        demand, nodes = outcome.demand, outcome.rules.nodes
        if outcome.least == demand.count:
            return demand.count
        # Higher ones may preempt their way in, and then take none of the free room.
        below = max([outcome.below, *(theirs for _, theirs in self._threats)])
        free = self.bounds.room.free(nodes, below).copy()
        for theirs, sure in taken.items():
            if theirs.names <= nodes.names:
                free.subtract(sure)
        fits = (free[r] // need for r, need in needs(demand.requests))
        return max(0, min(demand.count, *fits))

    def _preempt(self, outcome: Outcome) -> None:
        """Notes who may be preempted, and that their replacements will want room too."""
        key = (outcome.rules.nodes, outcome.below)
        if key not in self._threats:
            pods = victims(self.view.snapshot, outcome.rules.nodes.nodes, outcome.below)
            self._threats[key] = self._expose(pods)
        if threat := self._threats[key]:
            # The scheduler spares all it can, so victims exceed the preemptor by about one pod.
            largest, priority = threat
            size = largest + Counter(dict(outcome.demand.requests))
            self.bounds.add(Demand(tuple(sorted(size.items())), priority, None, outcome.most))

    def _expose(self, pods: Sequence[Pod]) -> tuple[Counter[str], int] | None:
        """Notes possible victims. Returns their largest requests and their highest priority."""
        snapshot = self.view.snapshot
        for pod in pods:
            if pod.uid not in self._exposed:
                self._exposed.add(pod.uid)
                self.preemptible[workload_of(snapshot, pod)] += 1
        largest = Counter[str]()
        for requests in {pod.shape.requests for pod in pods}:
            largest |= Counter(dict(requests))
        return (largest, max(pod.shape.priority for pod in pods)) if pods else None
