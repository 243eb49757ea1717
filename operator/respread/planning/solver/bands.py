"""Finds the lowest skew that each constraint can reach, the most important constraint first.

A band is the range in which every domain's count must lie: [2, 3] gives a skew of at most 1.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice

from respread.planning.scheduler.fit import UNLIMITED
from respread.planning.solver.domain_tree import Band, Bands, DomainTree
from respread.planning.solver.skew import SkewCounter

MAX_BANDS = 24  # a wide maxSkew allows many; those nearest to the present counts are tried


def narrowest(counter: SkewCounter, tree: DomainTree) -> tuple[list[int], list[Bands]]:
    """Returns each rule's best max(skew, maxSkew), and the sets of bands that give them."""
    skews: list[int] = []
    choices: list[Bands] = [()]
    for index, (rule, tally) in enumerate(zip(counter.rules, counter.tallies, strict=True)):
        if not tally.size:
            skews.append(rule.max_skew)
            choices = [(*bands, (0, UNLIMITED)) for bands in choices]
            continue
        shares = counter.shares[index]
        kind = (_EvenBands if shares.even else _WeightedBands)(counter, tree, index)
        spans = {bands: kind.extremes(bands) for bands in choices}
        skew = max(rule.max_skew, min(shares.skew_between(*span) for span in spans.values()))
        while True:
            found = {
                (*bands, band): abs(low - tally.least)
                for bands, (bottom, top) in spans.items()
                for low, band in kind.between(bottom, top, skew)
            }
            if choices := _most_promising(counter, tree, found):
                break
            skew += 1
        skews.append(skew)
    return skews, choices


def _most_promising(counter: SkewCounter, tree: DomainTree, found: dict[Bands, int]) -> list[Bands]:
    """Picks feasible sets of bands. `found` has how far each lies from the present counts."""
    ranked = sorted(found, key=found.__getitem__)
    # Weights and percentages allow so many bands that the nearest are often not the cheapest.
    if len(ranked) > MAX_BANDS and any(
        rule.max_skew_percent or not shares.even
        for rule, shares in zip(counter.rules, counter.shares, strict=True)
    ):
        needed = cache(lambda index, band: _moves_needed(counter, index, band))
        ranked.sort(key=lambda bands: sorted(map(needed, range(len(bands)), bands), reverse=True))
    feasible = ranked if tree.bounds_are_independent else filter(tree.feasible, ranked)
    return list(islice(feasible, MAX_BANDS))


def _moves_needed(counter: SkewCounter, index: int, band: Band) -> int:
    """Returns the fewest moves that would bring one rule within a band, were there no other."""
    tally, unit = counter.tallies[index], counter.shares[index].unit
    domains = Counter(tally.counts.values())
    domains[0] += tally.size - len(tally.counts)
    low, high = band
    short = sum(-((level - low) // unit) * n for level, n in domains.items() if level < low)
    over = sum(-((high - level) // unit) * n for level, n in domains.items() if level > high)
    return max(short, over)


class _EvenBands:
    """The bands of a rule whose domains all weigh the same. They are in pods."""

    def __init__(self, counter: SkewCounter, tree: DomainTree, index: int) -> None:
        tally = counter.tallies[index]
        self._feasible, self._size = tree.feasible, tally.size
        self._fewest = sum(tally.counts.values())
        self._most = self._fewest + tree.uncounted[index]

    def extremes(self, bands: Bands) -> tuple[int, int]:
        """Returns the most that the emptiest domain can hold, and the least for the fullest."""
        bottom, top = self._most // self._size, -(-self._fewest // self._size)
        if bottom and not self._feasible((*bands, (bottom, UNLIMITED))):
            too_high = lambda low: not self._feasible((*bands, (low, UNLIMITED)))  # noqa: E731
            bottom = bisect_left(range(bottom), True, key=too_high) - 1
        if not self._feasible((*bands, (0, top))):
            enough = lambda high: self._feasible((*bands, (0, high)))  # noqa: E731
            top = bisect_left(range(self._most), True, lo=top + 1, key=enough)
        return bottom, top

    def between(self, bottom: int, top: int, skew: int) -> Iterator[tuple[int, Band]]:
        """Yields each band of this skew that reaches both extremes, with its nominal lower end."""
        others = self._size - 1
        for low in range(max(0, top - skew), bottom + 1):
            least = max(low, self._fewest - others * (low + skew))
            yield low, (least, min(low + skew, self._most - others * low))


class _WeightedBands:
    """As `_EvenBands`, in surpluses. Only those that some domain can have are tried."""

    def __init__(self, counter: SkewCounter, tree: DomainTree, index: int) -> None:
        shares = counter.shares[index]
        self._feasible, self._unit = tree.feasible, shares.unit
        self._fractions = sorted({n % shares.unit for n in counter.tallies[index].counts.values()})
        steps = shares.pods * len(self._fractions)
        self._steps = range(-steps, steps + len(self._fractions))
        # Each test can cost a flow, and the next set of bands has about the same extremes.
        self._above_bottom = self._top = 0

    def extremes(self, bands: Bands) -> tuple[int, int]:
        steps, surplus = self._steps, self._surplus
        lowest, highest = surplus(steps[0]) - self._unit, surplus(steps[-1])

        def too_high(step: int) -> bool:
            return not self._feasible((*bands, (surplus(step), highest)))

        def enough(step: int) -> bool:
            return self._feasible((*bands, (lowest, surplus(step))))

        self._above_bottom = first_step(steps, too_high, near=self._above_bottom)
        self._top = first_step(steps, enough, near=self._top)
        assert self._top in steps, "no layout keeps the earlier bands"  # or `narrowest` never ends
        return surplus(self._above_bottom - 1), surplus(self._top)

    def between(self, bottom: int, top: int, skew: int) -> Iterator[tuple[int, Band]]:
        width = skew * self._unit
        first = bisect_left(self._steps, top - width, key=self._surplus)
        for low in map(self._surplus, self._steps[first:]):
            if low > bottom:
                return
            yield low, (low, low + width)

    def _surplus(self, step: int) -> int:
        pods, nth = divmod(step, len(self._fractions))
        return pods * self._unit + self._fractions[nth]


def first_step(steps: range, holds: Callable[[int], bool], near: int) -> int:
    """Returns the step from which `holds` is true, or `steps.stop`. Quick if that is `near`."""
    low = high = near
    holds, reach = cache(holds), 1
    while low > steps.start and holds(low - 1):
        low, high, reach = max(low - reach, steps.start), low - 1, 2 * reach
    while high < steps.stop and not holds(high):
        low, high, reach = high + 1, min(high + reach, steps.stop), 2 * reach
    return low + bisect_left(range(low, high), True, key=holds)
