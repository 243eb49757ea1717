"""Solves exactly for topology keys that do not nest, such as capacity types and zones.

The keys then form two trees. Pods flow from the root of one down to the cells, and from there up to
the root of the other. Each domain is an arc that must carry a number within its band, and each cell
an arc that costs what its slots do. The cheapest flow is the layout with the fewest moves.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise, product

from msgspec.structs import astuple

from respread.planning.solver.candidates import CandidateNodes
from respread.planning.solver.domain_tree import (
    Bands,
    Branch,
    DomainTree,
    Limits,
    Slot,
    clamp,
    total_cost,
)
from respread.planning.solver.domains import Cell
from respread.planning.solver.flow import SINK, SOURCE, Arc, BoundedArc, cheapest_flow, has_flow
from respread.planning.solver.search_state import SearchState

Chains = tuple[list[int], list[int]]  # places in a cell; in each chain, a key lies within the last
CellArc = tuple[int, list[int]]  # how many pods a cell must hold, and the cost of each further one

_MAX_CELLS = 64
_SMALL_GROUP = 24  # pods; a small flow is then free, as its detours are quick and can end better
_MAX_TIES = 4  # sets of bands, equal in moves, that are compared in full
_FIELD_BITS = 64
# Outweighs all costs, so a lower bound is met.
_OWED = -(1 << _FIELD_BITS * len(Slot.__struct_fields__))
_MAIN_FIELDS = 3  # of a slot's cost; the rest differ from slot to slot, and make a flow slow


def crossing_chains(search: SearchState) -> Chains | None:
    """Splits the keys into two chains of nested ones, if a flow can plan the group."""
    counter, domains = search.counter, search.topology_domains
    if len(counter.rules) in domains.levels:
        return None
    cells = domains.all_cells
    if len(cells) > _MAX_CELLS:
        return None

    def nested(chain: list[int]) -> bool:
        return all(
            len({(c[wide], c[narrow]) for c in cells}) == len({c[narrow] for c in cells})
            for wide, narrow in pairwise(chain)
        )

    for sides in product((True, False), repeat=len(domains.levels)):
        one = [place for place, first in enumerate(sides) if first]
        other = [place for place, first in enumerate(sides) if not first]
        if nested(one) and nested(other):
            return one, other
    return None


class CrossedTrees(DomainTree):
    bounds_are_independent = False

    def __init__(self, search: SearchState, targets: CandidateNodes, chains: Chains) -> None:
        self._chains = chains
        self._vertices: dict[tuple[int, Cell], int] = {(0, ()): SOURCE, (1, ()): SINK}
        self._domain_arcs: list[tuple[int, int, Limits]] = []
        self._cell_arcs: list[tuple[int, int, Branch]] = []
        self._offers: dict[Hashable, list[tuple[list[Slot], CellArc]]] = {}
        super().__init__(search, targets)

    def feasible(self, bands: Bands) -> bool:
        cells = []
        for tail, head, branch in self._cell_arcs:
            if (span := self._span(branch, bands)) is None:
                return False
            cells.append((tail, head, *span))
        self._count_flow()
        return has_flow([*cells, *self._domains_within(bands)], self._total)

    def cheapest(self, choices: Sequence[Bands]) -> list[Slot]:
        if len(choices) > 1:
            costs = [total_cost(self._fill(b, _main_cost))[:_MAIN_FIELDS] for b in choices]
            best = min(costs)
            choices = [bands for bands, cost in zip(choices, costs, strict=True) if cost == best]
        return min((self._fill(b, _whole_cost) for b in choices[:_MAX_TIES]), key=total_cost)

    def _fill(self, bands: Bands, cost: Callable[[Slot], int]) -> list[Slot]:
        # Only the rules for single nodes bound a cell's slots, so most sets of bands share them.
        key = (cost, *(bands[index] for index in self._per_node))
        if key not in self._offers:
            cells = (self._slots(branch, bands, self._total) for _, _, branch in self._cell_arcs)
            self._offers[key] = [
                (forced + free, (len(forced), [*map(cost, free)])) for forced, free in cells
            ]
        offers = self._offers[key]
        flows = self._flow(bands, [arc for _, arc in offers])
        return [
            slot for (slots, _), flow in zip(offers, flows, strict=True) for slot in slots[:flow]
        ]

    def _flow(self, bands: Bands, cells: Sequence[CellArc]) -> list[int]:
        """Returns how many movable pods each cell holds, under bands that are feasible."""
        bounded = [
            (tail, head, *cell)
            for (tail, head, _), cell in zip(self._cell_arcs, cells, strict=True)
        ]
        for tail, head, low, high in self._domains_within(bands):
            bounded.append((tail, head, low, [0] * (high - low)))
        self._count_flow()
        arcs = [Arc(tail, head, [_OWED] * low + costs) for tail, head, low, costs in bounded]
        return cheapest_flow(arcs, self._total)[: len(cells)]

    def _domains_within(self, bands: Bands) -> list[BoundedArc]:
        return [
            (tail, head, *clamp(limits, bands, 0, self._total))
            for tail, head, limits in self._domain_arcs
        ]

    def _count_flow(self) -> None:
        arcs = len(self._cell_arcs) + len(self._domain_arcs)
        self._search.work += (self._total > _SMALL_GROUP) + arcs // 16

    def _branch_for(self, cell: Cell) -> Branch:
        branch = Branch()
        self._cell_arcs.append((self._vertex_for(cell, 0), self._vertex_for(cell, 1), branch))
        return branch

    def _vertex_for(self, cell: Cell, side: int) -> int:
        """Returns the cell's narrowest domain in one tree, adding the arcs that lead there."""
        path: Cell = ()
        for place in self._chains[side]:
            wider, path = self._vertices[side, path], (*path, cell[place])
            if (side, path) not in self._vertices:
                own = self._vertices[side, path] = len(self._vertices)
                limits = self._limits_of(self._search.topology_domains.levels[place], cell[place])
                self._domain_arcs.append((own, wider, limits) if side else (wider, own, limits))
        return self._vertices[side, path]


def _main_cost(slot: Slot) -> int:
    return _packed(astuple(slot)[:_MAIN_FIELDS])


def _whole_cost(slot: Slot) -> int:
    return _packed(astuple(slot)[:-1])


def _packed(fields: Sequence[int]) -> int:
    """Makes one number whose sums compare as the sums of the fields do, the first field first."""
    number = 0
    for field in fields:
        number = (number << _FIELD_BITS) + field
    return number
