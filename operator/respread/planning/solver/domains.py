"""The domains that a group's pods are measured over, and how they lie within each other."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import pairwise

from respread.model import marks
from respread.model.objects import Node
from respread.model.selector import NodeTerm, Selector
from respread.model.shape import Shape
from respread.planning.scheduler.topology import NodeCriteria, unavailable
from respread.planning.scheduler.view import View
from respread.planning.workloads.platforms import on_platform

Path = tuple[str | None, ...]  # one domain for each key
Cell = tuple[str | None, ...]  # one label value for each of `TopologyDomains.levels`
Preferences = tuple[tuple[int, NodeTerm], ...]

_MAX_RANKINGS = 64


def topology_domains_for(
    view: View,
    shapes: Iterable[Shape],
    keys: tuple[str, ...],
    colocate: str | None,
    platform: Selector,
    *,
    by_default: bool = False,
) -> "TopologyDomains":
    all_criteria = frozenset(NodeCriteria.of(shape) for shape in shapes)

    def suitable(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if on_platform(node, platform)]

    def build(nodes: Iterable[Node]) -> TopologyDomains:
        return TopologyDomains(suitable(nodes), all_criteria, keys, colocate, by_default)

    domains = view.topology.cached(
        ("topology domains", all_criteria, keys, colocate, platform, by_default),
        lambda: build(view.topology.nodes()),
    )
    if not view.extra:
        return domains
    extra = list(_selected(suitable(view.extra.values()), all_criteria))
    return domains.extended(extra) or build(view.nodes())


class TopologyDomains:
    """Maps nodes to domains for all groups with the same criteria and keys (colocate key last).

    A cell is the nodes that agree on every key, other than keys that tell each node apart. Those
    of a cell that hold none of a group's pods are all alike to its rules.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        all_criteria: frozenset[NodeCriteria],
        rule_keys: tuple[str, ...],
        colocate: str | None,
        by_default: bool = False,
    ) -> None:
        self.keys = (*rule_keys, colocate) if colocate else rule_keys
        self.criteria = all_criteria
        selected = list(_selected(nodes, all_criteria))
        # As in the scheduler, a node that lacks one key is left out under all of them.
        needed = {key for key in rule_keys if any(w and key in n.labels for n, w in selected)}
        # The default rules still count a node with no zone as a host.
        hosts = {marks.HOSTNAME} if by_default and marks.HOSTNAME in needed else needed
        selected = [(n, w) for n, w in selected if n.labels.keys() >= (hosts if w else needed)]
        self.unlabelled_hosts = any(not node.labels.keys() >= needed for node, _ in selected)
        usable = [node for node, welcome in selected if welcome and not unavailable(node)]
        down = [node for node, welcome in selected if welcome and unavailable(node)]

        # For each key, the domains that can take pods, by name.
        self.live = [
            dict.fromkeys(sorted({node.labels[key] for node in usable if key in node.labels}))
            for key in self.keys
        ]
        # For each key, the domains that have only unavailable nodes, with those nodes.
        self.dead: list[dict[str, list[Node]]] = [{} for _ in self.keys]
        for key, live, dead in zip(self.keys, self.live, self.dead, strict=True):
            for node in down if key != marks.HOSTNAME else ():
                if key in node.labels and node.labels[key] not in live:
                    dead.setdefault(node.labels[key], []).append(node)

        values = {node.name: tuple(map(node.labels.get, self.keys)) for node, _ in selected}
        self._order_levels(list(values.values()))
        # For each node whose pods count, its live domains.
        self.path: dict[str, Path] = {}
        self.cell_of: dict[str, Cell] = {}
        cells: dict[Cell, Cell] = {}
        for name, row in values.items():
            path = tuple(v if v in live else None for v, live in zip(row, self.live, strict=True))
            self.path[name] = path[:-1] + row[-1:] if colocate else path
            cell = tuple(row[level] for level in self.levels)
            self.cell_of[name] = cells.setdefault(cell, cell)
        self.all_cells = set(cells)  # also those with no node that can take pods

        self.cells: dict[Cell, list[Node]] = {}  # the nodes that can take pods, by name
        self.position: dict[str, int] = {}  # of each such node in its cell
        for node in usable:
            members = self.cells.setdefault(self.cell_of[node.name], [])
            self.position[node.name] = len(members)
            members.append(node)
        self.ready_between = {
            cell: (min(n.ready_since for n in members), max(n.ready_since for n in members))
            for cell, members in self.cells.items()
        }
        self._rankings: dict[Preferences, dict[Cell, list[list[Node]]]] = {}

    def extended(self, selected: Iterable[tuple[Node, bool]]) -> "TopologyDomains | None":
        """Returns a cheap copy with more nodes, or None if they change the other nodes' domains."""
        clone = copy(self)
        clone.live, clone.cells = [live.copy() for live in self.live], self.cells.copy()
        clone.path, clone.cell_of = self.path.copy(), self.cell_of.copy()
        clone.position, clone.ready_between = self.position.copy(), self.ready_between.copy()
        clone._rankings, clone.all_cells = {}, self.all_cells.copy()
        for node, welcome in selected:
            if not welcome or unavailable(node) or not clone._can_extend_with(node):
                return None
            row = tuple(node.labels[key] for key in self.keys)
            for live, value in zip(clone.live, row, strict=True):
                live[value] = None
            cell = tuple(row[level] for level in self.levels)
            clone.all_cells.add(cell)
            clone.path[node.name], clone.cell_of[node.name] = row, cell
            members = clone.cells[cell] = [*clone.cells.get(cell, ()), node]
            clone.position[node.name] = len(members) - 1
            first, last = clone.ready_between.get(cell, (node.ready_since, node.ready_since))
            clone.ready_between[cell] = min(first, node.ready_since), max(last, node.ready_since)
        return clone

    def _can_extend_with(self, node: Node) -> bool:
        row = [node.labels.get(key) for key in self.keys]
        if None in row or not all(self.live):
            return False
        if any(row[index] in self.live[index] or self.dead[index] for index in self.per_node):
            return False
        cell = tuple(row[level] for level in self.levels)
        # A domain that is there already must be live, and keep its place in the wider ones.
        return all(
            cell[depth] in self.live[level] and (not self.nested or other[:depth] == cell[:depth])
            for depth, level in enumerate(self.levels)
            for other in self.all_cells
            if other[depth] == cell[depth]
        )

    def tiers(self, cell: Cell, preferences: Preferences) -> list[list[Node]]:
        """Splits a cell's nodes by preferred node affinity score, the highest first."""
        if not preferences:
            return [self.cells[cell]]
        if preferences not in self._rankings and len(self._rankings) >= _MAX_RANKINGS:
            self._rankings.clear()
        ranked = self._rankings.setdefault(preferences, {})
        if cell not in ranked:
            by_score: dict[int, list[Node]] = {}
            for node in self.cells[cell]:
                by_score.setdefault(preference(node, preferences), []).append(node)
            ranked[cell] = [by_score[score] for score in sorted(by_score, reverse=True)]
        return ranked[cell]

    def _order_levels(self, rows: list[Path]) -> None:
        indexes = range(len(self.keys))
        sizes = [len({row[index] for row in rows}) for index in indexes]
        self.per_node = [index for index in indexes if sizes[index] == len(rows)]
        # The other keys, widest first.
        self.levels = sorted((i for i in indexes if i not in self.per_node), key=sizes.__getitem__)
        self.nested = all(
            len({(row[wide], row[narrow]) for row in rows}) == sizes[narrow]
            for wide, narrow in pairwise(self.levels)
        )


def preference(node: Node, preferences: Preferences) -> int:
    return sum(weight for weight, term in preferences if term.matches(node.name, node.labels))


def _selected(
    nodes: Sequence[Node], all_criteria: Iterable[NodeCriteria]
) -> Iterator[tuple[Node, bool]]:
    """The nodes that some pod selects, each with whether such a pod tolerates it too."""
    # Each pod of a DaemonSet names its node. Trying all on every node would be quadratic.
    unpinned: list[NodeCriteria] = []
    pinned: dict[str, list[NodeCriteria]] = {}
    for criteria in all_criteria:
        if (name := _only_node(criteria)) is None:
            unpinned.append(criteria)
        else:
            pinned.setdefault(name, []).append(criteria)
    for node in nodes:
        selecting = [r for r in (*unpinned, *pinned.get(node.name, ())) if r.selects(node)]
        if selecting:
            yield node, not node.taints or any(c.tolerates_if_healthy(node) for c in selecting)


def _only_node(criteria: NodeCriteria) -> str | None:
    names = {
        next((r.values for r in term.fields.requirements if r.operator == "In"), ())
        for term in criteria.node_affinity or ()
    }
    values = names.pop() if len(names) == 1 else ()
    return values[0] if len(values) == 1 else None
