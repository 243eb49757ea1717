"""Orders pods for scale-in, so that the first N, for any N, follow the domains' weights.

A weighted key often crosses the zones, and then a pod that suits one size can be the one that a
later size lacks. So this is a beam search over orders of cells: the pods that agree on every key
but the hostname. It adds up the skew past each rule's limit over all sizes, and among equal sums
stays closest to the current order, because every departure from it is a write.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from operator import add, getitem, mul
from typing import NamedTuple

from respread.model import marks
from respread.planning.prevention.keep_order import KeptCounts, PodDomains
from respread.planning.scheduler.domain_counts import DomainCounts
from respread.planning.solver.shares import Shares, shares_of

Taken = tuple[int, ...]  # how many pods of each cell are kept

_WORK = 4_000  # orders that are looked at, over all sizes
_MIN_WIDTH, _MAX_WIDTH = 3, 32
_MAX_CHOICES = 9  # cells that are tried for the next pod


class _Order(NamedTuple):
    """The first pods of an order. The first three fields rank it."""

    excess: tuple[int, ...]  # for each rule
    departures: int
    imbalance: int  # how unevenly it has drawn on the cells, which foretells trouble
    taken: Taken
    followed: int  # how much of the current order is used up
    cell: int = -1  # of its last pod
    pod: str | None = None  # that pod, where it keeps its place in the current order
    before: "_Order | None" = None


def weighted_order(
    kept: Sequence[KeptCounts], located: Mapping[str, PodDomains], current: Mapping[str, int]
) -> list[list[str]]:
    """As `keep_order`, for rules with weights. No two pods share a rank."""
    pods = sorted(located, key=lambda pod: (pod not in current, current.get(pod, 0), pod))
    outside = {
        pod: None
        for pod in pods
        for counts, domain in zip(kept, located[pod], strict=True)
        if domain is None and counts.counts and counts.rule.topology_key != marks.HOSTNAME
    }
    inside = {pod: located[pod] for pod in pods if pod not in outside}
    order = [*_Search(kept, inside, current).best(), *outside]
    for pod in order:
        for counts, domain in zip(kept, located[pod], strict=True):
            counts.add(domain)
    return [[pod] for pod in order]


class _Search:
    def __init__(
        self,
        kept: Sequence[KeptCounts],
        located: Mapping[str, PodDomains],
        current: Mapping[str, int],
    ) -> None:
        """`located` is in the current order."""
        self._kept, self._located = kept, located
        keys = [counts.rule.topology_key for counts in kept]
        self._host = keys.index(marks.HOSTNAME) if marks.HOSTNAME in keys else None
        cells: dict[PodDomains, list[str]] = {}
        for pod, domains in located.items():
            wide = tuple(None if rule == self._host else d for rule, d in enumerate(domains))
            cells.setdefault(wide, []).append(pod)
        self._cells = sorted(cells, key=str)
        self._pods = [cells[cell] for cell in self._cells]
        cell_of = {pod: cell for cell, pods in enumerate(self._pods) for pod in pods}
        self._current = [(cell_of[pod], pod) for pod in located if pod in current]
        self._hosts = [self._host_extremes(pods) for pods in self._pods]
        self._other_hosts = self._extremes_of_other_hosts()
        self._at_size = cache(self._limit_and_shares)

    def best(self) -> list[str]:
        order = self._search(0)
        width = _WORK // max(len(self._located) * min(len(self._cells), _MAX_CHOICES), 1)
        for each in sorted({_MIN_WIDTH, min(max(width, _MIN_WIDTH), _MAX_WIDTH)}):
            if any(order.excess):
                order = min(order, self._search(each), key=lambda found: found[:2])
        steps = []
        while order.before:
            steps.append(order)
            order = order.before
        steps.reverse()
        placed = {step.pod for step in steps}
        spare = [iter([pod for pod in pods if pod not in placed]) for pods in self._pods]
        by_cell: list[list[str]] = [[] for _ in self._cells]
        for step in steps:
            by_cell[step.cell].append(step.pod or next(spare[step.cell]))
        queues = [iter(self._emptiest_host_first(pods)) for pods in by_cell]
        return [next(queues[step.cell]) for step in steps]

    def _search(self, width: int) -> _Order:
        """Keeps the `width` best orders at each size. With 0 it follows the current order."""
        beam = [_Order((0,) * len(self._kept), 0, 0, (0,) * len(self._cells), 0)]
        for _ in self._located:
            found: dict[Taken, _Order] = {}
            for order in beam:
                score = self._scorer(order.taken)
                for cell, pod, followed, departs in self._choices(order):
                    if departs and not width:
                        continue
                    taken = (*order.taken[:cell], order.taken[cell] + 1, *order.taken[cell + 1 :])
                    excess, imbalance = score(cell)
                    total = tuple(map(add, order.excess, excess))
                    departures = order.departures + departs
                    new = _Order(total, departures, imbalance, taken, followed, cell, pod, order)
                    old = found.setdefault(taken, new)
                    if new[:2] < old[:2]:
                        found[taken] = new
            ranked = sorted(found.values(), key=lambda order: order[:3])
            beam = ranked[: width or 1]
        return beam[0]

    def _choices(self, order: _Order) -> Iterator[tuple[int, str | None, int, bool]]:
        """Yields a cell, its pod and `followed` as in `_Order`, and whether that is a departure."""
        left = [cell for cell, pods in enumerate(self._pods) if order.taken[cell] < len(pods)]
        at, current = order.followed, self._current
        while at < len(current) and current[at][0] not in left:
            at += 1
        if len(left) > _MAX_CHOICES:
            left.sort(key=lambda cell: (order.taken[cell] + 0.5) / len(self._pods[cell]))
            left = list(
                dict.fromkeys([*(c for c, _ in current[at : at + 1]), *left[:_MAX_CHOICES]])
            )
        for cell in left:
            if at < len(current) and current[at][0] == cell:
                yield cell, current[at][1], at + 1, False
                continue
            yield cell, None, at, at < len(current)
            if at + 1 < len(current) and current[at + 1][0] == cell:
                yield cell, current[at + 1][1], at + 2, True

    def _scorer(self, taken: Taken) -> Callable[[int], tuple[tuple[int, ...], int]]:
        """Returns the excess and imbalance after one more pod, by its cell.

        There can be hundreds of cells, so they are added up once for all the choices.
        """
        size, total = sum(taken) + 1, len(self._located)
        rules = [self._excess_by_cell(index, taken, size) for index in range(len(self._kept))]
        gaps = [n * total - size * len(pods) for n, pods in zip(taken, self._pods, strict=True)]
        squares = sum(map(mul, gaps, gaps))
        return lambda cell: (
            tuple([excess(cell) for excess in rules]),
            squares + total * (2 * gaps[cell] + total),
        )

    def _excess_by_cell(self, index: int, taken: Taken, size: int) -> Callable[[int], int]:
        kept, (limit, shares) = self._kept[index], self._at_size(index, size)
        if not kept.counts:
            return lambda _: 0
        if index == self._host:
            lows, highs = zip(*map(getitem, self._hosts, taken), strict=True)
            levels = [*lows, *self._other_hosts]
            most = max(*highs, *levels)
        else:
            counts = kept.counts.copy()
            for cell, count in zip(self._cells, taken, strict=True):
                counts[cell[index] or ""] += count
            surpluses = {domain: shares.surplus(domain, counts[domain]) for domain in kept.counts}
            levels = list(surpluses.values())
            most = max(levels)
        least, *next_least = sorted(levels)[:2]

        def excess(cell: int) -> int:
            if index == self._host:
                before, (low, high) = levels[cell], self._hosts[cell][taken[cell] + 1]
            elif (domain := self._cells[cell][index] or "") in surpluses:
                before = surpluses[domain]
                low = high = before + shares.unit
            else:
                before = low = high = least
            low = min([low, *next_least]) if before == least else least
            return max(shares.skew_between(low, max(high, most)) - limit, 0)

        return excess

    def _limit_and_shares(self, index: int, size: int) -> tuple[int, Shares]:
        kept = self._kept[index]
        pods = kept.total + size
        return kept.rule.for_pods(pods).max_skew, shares_of(kept.rule, pods, kept.counts)

    def _emptiest_host_first(self, pods: Sequence[str]) -> list[str]:
        if self._host is None:
            return list(pods)
        seen, levels = Counter[str | None](), {}
        for pod in pods:
            host = self._located[pod][self._host]
            levels[pod] = self._kept[self._host].level(host) + seen[host]
            seen[host] += 1
        return sorted(pods, key=levels.__getitem__)

    def _host_extremes(self, pods: Sequence[str]) -> list[tuple[int, int]]:
        """Returns the pods on a cell's emptiest and fullest host, for each number that is kept."""
        if self._host is None:
            return []
        hosts = [self._located[pod][self._host] or "" for pod in self._emptiest_host_first(pods)]
        counts = {host: self._kept[self._host].counts.get(host, 0) for host in hosts}
        tally = DomainCounts(len(counts), counts)
        extremes = [(tally.least, tally.most)]
        for host in hosts:
            tally.add(host, 1)
            extremes.append((tally.least, tally.most))
        return extremes

    def _extremes_of_other_hosts(self) -> list[int]:
        if self._host is None:
            return []
        own = {domains[self._host] for domains in self._located.values()}
        counts = [n for host, n in self._kept[self._host].counts.items() if host not in own]
        return [min(counts), max(counts)] if counts else []
