"""Finds the best pods per node, and the fewest moves, for identical pods under nested keys.

The domains form a tree whose leaves are nodes. A leaf may end with any number of the movable pods
from 0 to its ceiling. A rule with skew s is met when all its domains lie in one band [L, L + s].
Given bands, what a subtree can hold is an interval: the sum of its children's, cut to its band. So
one pass tells whether bands are feasible, and each rule in turn gets the narrowest that are.

Take zones a (nodes with 4 and 2 pods) and b (two empty nodes, one with room for a single pod).
Zones get the band [3, 3]. Hosts can then all reach 1 and all stay under 2, so they get [1, 2].

Within the bands each slot for a pod has a cost: least where a pod is already, and rising with
each one on the same node. Taking the cheapest that the bands allow gives 2, 1, 1, 2: three moves.

Under weights a band bounds each domain's surplus over its share, which gives each its own interval
of pods. Where a key crosses the others, `crossed.py` takes the tree's place.
"""

from collections import Counter
from math import prod
from operator import attrgetter
from typing import NamedTuple

from respread.planning.solver.bands import MAX_BANDS, narrowest
from respread.planning.solver.candidates import CandidateNodes
from respread.planning.solver.crossed import CrossedTrees, crossing_chains
from respread.planning.solver.domain_tree import DomainTree
from respread.planning.solver.search_state import PodClass, SearchState
from respread.planning.solver.skew import Objective

# A few nodes can have many thousands of slots, which are sorted again for each set of bands.
_SLOTS_PER_WORK = 256


class Goal(NamedTuple):
    objective: Objective
    moves: int
    layout: dict[str, int]  # movable pods by node


def representative_class(search: SearchState) -> PodClass | None:
    """Returns one pod class that can represent all the pods, if there is one.

    Where they differ in size, as after a resize, it is the largest: the goal is then only a guide.
    """
    kinds = search.kinds
    if not (search.topology_domains.nested or crossing_chains(search)):
        return None
    if not all(all(kind.mask) for kind in kinds):
        return None
    if any(kind.wishes != kinds[0].wishes for kind in kinds[1:]):
        return None
    # Bands are worked out from shares that stay as they are.
    counter = search.counter
    if any(
        pods and counter.changes_shares(index, name)
        for index, rule in enumerate(counter.rules)
        if rule.weights
        for name, pods in search.movers.items()
    ):
        return None
    return max(kinds, key=lambda kind: kind.sample.shape.requests)


def best_goal(search: SearchState, targets: CandidateNodes) -> Goal:
    """Returns the optimal layout. Filters that depend on move order may make it unreachable."""
    with_room = _discover_likely(search, targets)
    chains = None if search.topology_domains.nested else crossing_chains(search)
    while True:
        hopeful = not (chains or targets.lacked_room) and _room_rarely_matters(search)
        tree = (
            CrossedTrees(search, targets, chains)
            if chains
            else DomainTree(search, targets, assume_room=hopeful)
        )
        skews, choices = narrowest(search.counter, tree)
        slots = tree.cheapest(choices)
        counts = Counter(map(attrgetter("leaf"), slots))
        filled = [(tree.leaves[number], count) for number, count in counts.items()]
        gaining = [(leaf, count - leaf.present) for leaf, count in filled if count > leaf.present]
        if hopeful and any(
            targets.room(leaf.node, more) < more
            for leaf, more in gaining
            if not leaf.unseen and (more > 1 or leaf.node.name not in with_room)
        ):
            targets.lacked_room = True
            continue
        search.work += 4 + len(tree.leaves) // 2 + tree.slots_sorted // _SLOTS_PER_WORK
        short = [(leaf.cell, more) for leaf, more in gaining if leaf.unseen]
        for cell, more in short:
            targets.discover(cell, more)
        if not short:
            shared = tree.shared_by_fixed - sum(map(attrgetter("colocation_loss"), slots))
            layout = {leaf.node.name: count for leaf, count in filled}
            return Goal((*skews, -shared), sum(map(attrgetter("moves"), slots)), layout)


def _room_rarely_matters(search: SearchState) -> bool:
    """Whether to solve as if every node had room, and check only those that then gain a pod.

    If they have it, the layout is also the best of those that fit. Under a rule for each node, with
    nodes to spare, that saves looking at all the nodes which the pods are on.
    """
    counter, domains = search.counter, search.topology_domains
    return (
        len(domains.position) > len(search.kind_of)
        and any(index < len(counter.rules) for index in domains.per_node)
        and all(shares.even for shares in counter.shares)
        # Bands that only the assumed room allows must not crowd out others.
        and prod(rule.max_skew + 1 for rule in counter.rules) <= MAX_BANDS
    )


def _discover_likely(search: SearchState, targets: CandidateNodes) -> set[str]:
    """Finds about as many empty nodes as are needed. Too few only costs another round."""
    cells = search.topology_domains.cells
    share = -(-len(search.kind_of) // max(len(cells), 1))
    found: set[str] = set()
    for cell in cells:
        if targets.unseen(cell):
            known = targets.known.get(cell, ())
            found.update(targets.discover(cell, share - len(known)))
    return found
