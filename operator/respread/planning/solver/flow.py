"""Flows in a small graph: whether there is one within bounds, and the cheapest."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

SOURCE, SINK = 0, 1

BoundedArc = tuple[int, int, int, int]  # tail, head, and the least and the most that it carries


class Arc(NamedTuple):
    tail: int
    head: int
    costs: Sequence[int]  # of each unit that it can carry, in rising order


def has_flow(arcs: Iterable[BoundedArc], amount: int) -> bool:
    """Whether `amount` can pass with every arc within its bounds. Far quicker than the cheapest."""
    # Each arc first carries its least. What that leaves at a vertex must reach one that is short.
    excess = Counter({SOURCE: amount, SINK: -amount})
    spare = defaultdict[int, Counter[int]](Counter)
    for tail, head, least, most in arcs:
        if least > most:
            return False
        excess[tail] -= least
        excess[head] += least
        spare[tail][head] += most - least
    for start in excess:
        while excess[start] > 0:
            if not (path := _path_to_shortage(start, spare, excess)):
                return False
            end = path[0][1]
            sent = min(excess[start], -excess[end], *(spare[tail][head] for tail, head in path))
            for tail, head in path:
                spare[tail][head] -= sent
                spare[head][tail] += sent
            excess[start] -= sent
            excess[end] += sent
    return True


def _path_to_shortage(
    start: int, spare: Mapping[int, Mapping[int, int]], excess: Mapping[int, int]
) -> list[tuple[int, int]]:
    """Returns the arcs to the nearest vertex that is short, the last first."""
    paths: dict[int, list[tuple[int, int]]] = {start: []}
    queue = [start]
    for tail in queue:
        for head, room in spare[tail].items():
            if room and head not in paths:
                paths[head] = [(tail, head), *paths[tail]]
                if excess[head] < 0:
                    return paths[head]
                queue.append(head)
    return []


def cheapest_flow(arcs: Sequence[Arc], amount: int) -> list[int]:
    """Returns the flow on each arc, by successive shortest paths. The graph has no cycle."""
    flows = [0] * len(arcs)
    while amount:
        path = _cheapest_path(arcs, flows)
        assert path, "the amount cannot pass"
        sent = min(amount, *(_at_same_cost(arcs[n].costs, flows[n], way) for n, way in path))
        for number, way in path:
            flows[number] += way * sent
        amount -= sent
    return flows


def _at_same_cost(costs: Sequence[int], flow: int, way: int) -> int:
    """How many units can be added to an arc, or taken off it, at the cost of the first."""
    if way > 0:
        return bisect_right(costs, costs[flow]) - flow
    return flow - bisect_left(costs, costs[flow - 1])


def _cheapest_path(arcs: Sequence[Arc], flows: Sequence[int]) -> list[tuple[int, int]]:
    """Returns the arcs of a path, each with 1 if it runs forwards and else -1. Bellman-Ford."""
    edges = []
    for number, ((tail, head, costs), flow) in enumerate(zip(arcs, flows, strict=True)):
        if flow < len(costs):
            edges.append((tail, head, costs[flow], number, 1))
        if flow:
            edges.append((head, tail, -costs[flow - 1], number, -1))
    distance = {SOURCE: 0}
    reached_by: dict[int, tuple[int, int, int]] = {}
    changed = True
    while changed:
        changed = False
        for start, end, cost, number, way in edges:
            if start in distance:
                total = distance[start] + cost
                if end not in distance or total < distance[end]:
                    distance[end], reached_by[end], changed = total, (start, number, way), True
    path, vertex = [], SINK
    while vertex in reached_by:
        vertex, number, way = reached_by[vertex]
        path.append((number, way))
    return path
