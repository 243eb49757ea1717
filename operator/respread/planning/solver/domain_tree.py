"""Finds the cheapest pods per node that keep each domain's count in a given range (a band).

Nested topology keys form a tree: zones, say, with their nodes for leaves.

`exact.py` describes the method.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter, itemgetter

from msgspec import Struct
from msgspec.structs import astuple, replace

from respread.model.objects import Node
from respread.planning.solver.candidates import CandidateNodes
from respread.planning.solver.domains import Cell
from respread.planning.solver.search_state import SearchState, reluctance

Band = tuple[int, int]  # the least and the most surplus for each domain of a rule
Bands = tuple[Band, ...]  # for the first rules; the others are free
# (rule, the surplus of its domain here with only the pods that cannot move, what one pod adds)
Limits = tuple[tuple[int, int, int], ...]

# Each of hundreds of nodes may have room for every pod, so further slots are made only as needed.
_SLOTS_AT_ONCE = 8


class Slot(Struct, frozen=True, order=True, gc=False):
    """Room for one pod on a node. The fields before `leaf` are its cost, most important first."""

    colocation_loss: int
    moves: int  # 0 if a pod is there already; `_rank_movers` then fills the next five
    no_placeholder: int
    penalty: int
    pods: int
    age: int
    scan_order: int
    leaf: int


class _Leaf(Struct, frozen=True, gc=False):
    number: int
    node: Node
    cell: Cell
    present: int
    ceiling: int
    limits: Limits
    unseen: int = 0  # it stands for this many empty nodes, assumed to have room until checked


class Branch:
    def __init__(
        self, limits: Limits = (), colocation: tuple[str | None, int] | None = None
    ) -> None:
        self.limits = limits
        self.colocation = colocation  # the colocate domain, and its pods that cannot move
        self.children: dict[str | None, Branch] = {}
        self.leaves: list[_Leaf] = []
        self.alike: dict[tuple[int, Limits], int] = {}  # how many leaves have each ceiling


def total_cost(slots: list[Slot]) -> list[int]:
    return [sum(column) for column in list(zip(*map(astuple, slots), strict=True))[:-1]]


def clamp(limits: Limits, bands: Bands, low: int, high: int) -> tuple[int, int]:
    """Narrows a range of movable pods to what the bands allow."""
    for rule, fixed, unit in limits:
        if rule < len(bands):
            least, most = bands[rule]
            least, most = least - fixed, most - fixed
            if unit > 1:
                least, most = -(-least // unit), most // unit
            if least > low:
                low = least
            if most < high:
                high = most
    return low, high


class DomainTree:
    # If one layout keeps all domains at or above L, and another all at or below U, then some
    # layout does both: the feasible layouts form a generalised polymatroid.
    bounds_are_independent = True

    def __init__(
        self, search: SearchState, targets: CandidateNodes, *, assume_room: bool = False
    ) -> None:
        """With `assume_room`, the caller must check the nodes that the result adds pods to."""
        self._search, self._targets, self._assume_room = search, targets, assume_room
        counter, domains = search.counter, search.topology_domains
        self._rules = len(counter.rules)
        self._total = len(search.kind_of)
        self._fixed = [dict(tally.counts) for tally in counter.tallies]
        self._units = [shares.unit for shares in counter.shares]
        if counter.colocation:
            self._fixed.append(dict(counter.together))
            self._units.append(1)
        self.uncounted = [0] * len(self._fixed)
        movers = [domains.path[name] for name, pods in search.movers.items() for _ in pods]
        for index, fixed in enumerate(self._fixed):
            moving = Counter(map(itemgetter(index), movers))
            self.uncounted[index] = moving.pop(None, 0)
            if self._units[index] == 1 and moving.items() == fixed.items():
                fixed.clear()
                continue
            for domain, pods in moving.items():
                fixed[domain] -= pods * self._units[index]
        self.shared_by_fixed = (
            counter.colocation.shared(self._fixed[-1]) if counter.colocation else 0
        )
        self._per_node = [index for index in domains.per_node if index < self._rules]
        self._colocation_by_node = self._rules in domains.per_node
        # Where every pod can move, as is usual, all nodes have the same limits.
        self._common_limits: Limits | None = None
        if not any(any(self._fixed[index].values()) for index in self._per_node):
            self._common_limits = tuple((index, 0, self._units[index]) for index in self._per_node)
        self.leaves: list[_Leaf] = []
        self._root = Branch()
        self.slots_sorted = 0
        for cell in (*domains.cells, *(c for c in targets.known if c not in domains.cells)):
            self._add_cell(cell)
        self._staying = self._rank_movers()

    def cheapest(self, choices: Sequence[Bands]) -> list[Slot]:
        """Returns the slots of the cheapest layout that keeps to one of these sets of bands."""
        filled = []
        for bands in choices:
            forced, free = self._slots(self._root, bands, self._total)
            filled.append(forced + free[: self._total - len(forced)])
        return min(filled, key=total_cost) if len(filled) > 1 else filled[0]

    def feasible(self, bands: Bands) -> bool:
        span = self._span(self._root, bands)
        return span is not None and span[0] <= self._total <= span[1]

    def _span(self, branch: Branch, bands: Bands) -> tuple[int, int] | None:
        low = high = 0
        for (ceiling, limits), copies in branch.alike.items():
            least, most = clamp(limits, bands, 0, ceiling)
            if least > most:
                return None
            low, high = low + least * copies, high + most * copies
        for child in branch.children.values():
            span = self._span(child, bands)
            if span is None:
                return None
            low, high = low + span[0], high + span[1]
        low, high = clamp(branch.limits, bands, low, high)
        return (low, high) if low <= high else None

    def _slots(self, branch: Branch, bands: Bands, cap: int) -> tuple[list[Slot], list[Slot]]:
        """Returns the slots that the bands force to be taken, and the others, cheapest first."""
        low, cap = clamp(branch.limits, bands, 0, cap)
        forced: list[Slot] = []
        free: list[Slot] = []
        further: list[Iterator[Slot]] = []
        limits, ceiling, span = None, 0, (0, 0)
        for leaf in branch.leaves:
            if leaf.limits is not limits or leaf.ceiling != ceiling:
                limits, ceiling = leaf.limits, leaf.ceiling
                span = clamp(limits, bands, 0, ceiling)
            least, most = span
            if leaf.unseen:
                least, most = least * leaf.unseen, most * leaf.unseen
            if most == leaf.present <= cap and most and not (least or self._colocation_by_node):
                free += self._staying[leaf.node.name]  # It keeps its pods, or gives some.
                continue
            count = most if most < cap else cap
            if count > (first := least + leaf.present + _SLOTS_AT_ONCE) and not (
                leaf.unseen or self._colocation_by_node
            ):
                further.append(self._new_slots(leaf, first - leaf.present, count - leaf.present))
                count = first
            slots = self._leaf_slots(leaf, count)
            if least:
                forced += slots[:least]
                del slots[:least]
            free += slots
        if further:
            free += islice(heapq.merge(*further), cap)
        for child in branch.children.values():
            theirs = self._slots(child, bands, cap)
            forced += theirs[0]
            free += theirs[1]
        free.sort()
        self.slots_sorted += len(free)
        owed = max(0, low - len(forced))
        forced, free = forced + free[:owed], free[owed : cap - len(forced)]
        if branch.colocation:
            both = self._with_colocation(forced + free, *branch.colocation)
            return both[: len(forced)], both[len(forced) :]
        return forced, free

    def _leaf_slots(self, leaf: _Leaf, count: int) -> list[Slot]:
        node, score = leaf.node, self._targets.score
        if leaf.unseen:
            return [Slot(0, 1, *score(node), leaf.number)] * count
        slots = self._staying[node.name][:count] if leaf.present else []
        if count > leaf.present:
            slots += self._new_slots(leaf, 0, count - leaf.present)
        if self._colocation_by_node and (
            domain := self._search.topology_domains.path[node.name][-1]
        ):
            return self._with_colocation(slots, domain, self._fixed[-1].get(domain, 0))
        return slots

    def _new_slots(self, leaf: _Leaf, start: int, stop: int) -> Iterator[Slot]:
        """Yields the slots for more pods on a node, cheapest first."""
        placeholders = len(self._search.placeholders.get(leaf.node.name, ()))
        _, penalty, pods, young, order = self._targets.score(leaf.node)
        for nth in range(start, stop):
            yield Slot(0, 1, nth >= placeholders, penalty, pods + nth, young, order, leaf.number)

    def _with_colocation(self, slots: list[Slot], domain: str | None, fixed: int) -> list[Slot]:
        colocation = self._search.counter.colocation
        assert colocation is not None
        return [
            replace(slot, colocation_loss=-colocation.gain(domain, nth))
            for nth, slot in enumerate(slots, start=fixed + 1)
        ]

    def _rank_movers(self) -> dict[str, list[Slot]]:
        """Returns, for each node, the cost of keeping each pod, the last to be moved first."""
        search, layout = self._search, self._search.counter.layout
        queue = [
            (reluctance(pod), nth - layout.get(name, 0), pod.name, name)
            for name, pods in search.movers.items()
            for nth, pod in enumerate(pods)
        ]
        queue.sort(reverse=True)
        targets, costs = self._targets, search.keeping_costs
        leaf_of = {leaf.node.name: leaf for leaf in self.leaves if leaf.present}
        staying: dict[str, list[Slot]] = {}
        for rank, (_, _, _, name) in enumerate(queue):
            if leaf := leaf_of.get(name):
                kept = staying.setdefault(name, [])
                cost = costs[name][len(kept)] if costs and costs.get(name) else 0
                penalty = -targets.preference(leaf.node) if targets.has_preferences else 0
                kept.append(Slot(0, 0, cost, penalty, rank, 0, 0, leaf.number))
        return staying

    def _branch_for(self, cell: Cell) -> Branch:
        branch = self._root
        for index, domain in zip(self._search.topology_domains.levels, cell, strict=True):
            if domain not in branch.children:
                if index == self._rules:
                    fixed = self._fixed[index].get(domain, 0) if domain is not None else 0
                    branch.children[domain] = Branch(colocation=(domain, fixed))
                else:
                    branch.children[domain] = Branch(self._limits_of(index, domain))
            branch = branch.children[domain]
        return branch

    def _limits_of(self, index: int, domain: str | None) -> Limits:
        if domain is None or domain not in self._search.topology_domains.live[index]:
            return ()
        return ((index, self._fixed[index].get(domain, 0), self._units[index]),)

    def _add_cell(self, cell: Cell) -> None:
        search, targets, domains = self._search, self._targets, self._search.topology_domains
        branch, leaves, total = self._branch_for(cell), self.leaves, self._total
        assumed = domains.position if self._assume_room else ()
        first, movers, alike = len(leaves), search.movers, branch.alike
        for name, node in targets.known.get(cell, {}).items():
            present = len(movers[name]) if name in movers else 0
            ceiling = (present or 1) if targets.one_per_node else total
            if name not in assumed:
                ceiling = min(present + targets.room(node, max(ceiling - present, 1)), ceiling)
            leaves.append(_Leaf(len(leaves), node, cell, present, ceiling, self._limits(name)))
        for key, copies in Counter(map(attrgetter("ceiling", "limits"), leaves[first:])).items():
            alike[key] = alike.get(key, 0) + copies
        if upcoming := targets.peek(cell):
            limits, unseen = self._limits(upcoming.name), targets.unseen(cell)
            leaves.append(_Leaf(len(leaves), upcoming, cell, 0, total, limits, unseen))
            key = (total, limits)
            alike[key] = alike.get(key, 0) + unseen
        branch.leaves += leaves[first:]
        if targets.refused.get(cell):
            limits = self._limits(domains.cells[cell][0].name)
            alike[0, tuple((index, 0, 1) for index, _, _ in limits)] = 1

    def _limits(self, name: str) -> Limits:
        path = self._search.topology_domains.path[name]
        if self._common_limits is not None and None not in path:
            return self._common_limits
        fixed, units, rules = self._fixed, self._units, self._per_node
        return tuple(
            [(i, fixed[i].get(d, 0), units[i]) for i in rules if (d := path[i]) is not None]
        )
