"""The order in which to keep pods, so that any number of the first ones is well spread.

Pods are taken one at a time. A pod's *level* under a rule is how many are already in its domain.
Each rule in turn narrows the choice to the levels that cannot hurt it, now or later. Among the
pods left, the order that stands is followed, because every departure from it is a write.

With zone then host, and nodes a1=2, a2=1, b1=3, an order is a1 b1 | a2 b1 | a1 b1.
"""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

# A pod's domain under each rule; None where its node has no such label.
Place = tuple[str | None, ...]
Levels = tuple[int, ...]

_OUTSIDE = 1 << 30  # the level of a pod in no domain: it is the last to be kept
_LOOKAHEAD = 16


class Kept:
    """The pods kept so far under one rule."""

    def __init__(self, max_skew: int, counts: Mapping[str, int]) -> None:
        self.max_skew = max_skew
        self.counts = dict(counts)
        self._domains_with = Counter(counts.values())
        self._least = min(counts.values(), default=0)
        self._most = max(counts.values(), default=0)
        self._final_least = 0

    def level(self, domain: str | None) -> int:
        return _OUTSIDE if domain is None else self.counts[domain]

    def expect(self, domains: Iterable[str | None]) -> None:
        coming = Counter(domains)
        self._final_least = min((n + coming[d] for d, n in self.counts.items()), default=0)

    def add(self, domain: str | None) -> None:
        if domain is None:
            return
        count = self.counts[domain]
        self.counts[domain] = count + 1
        self._domains_with[count] -= 1
        self._domains_with[count + 1] += 1
        self._most = max(self._most, count + 1)
        self._least += not self._domains_with[self._least]

    def harmless_level(self) -> int:
        """The highest level that is as good as the lowest; -1 if only the lowest will do."""
        within_limit = self._least + self.max_skew - 1
        if self._least >= self._final_least:  # the emptiest domain will get no more
            return max(within_limit, self._most - 1)
        return within_limit if self._most - self._least <= self.max_skew else -1


class _Pool:
    """The pods not yet taken, indexed so that a step need not look at every node."""

    def __init__(self, kept: Sequence[Kept], places: Mapping[str, Place]) -> None:
        self._kept = kept
        self._fine = max(range(len(kept)), key=lambda rule: len(kept[rule].counts))
        self._pods: dict[Place, dict[str, None]] = {}
        for pod, place in places.items():
            self._pods.setdefault(place, {})[pod] = None
        # Places that differ only under the finest rule share a heap, ordered by that level.
        self._heaps: dict[Place, list[tuple[int, int, Place]]] = {}
        # Between equals, that with the last pod wins: taking it out of turn disturbs the fewest.
        for index, place in enumerate(dict.fromkeys(reversed(list(places.values())))):
            coarse = place[: self._fine] + place[self._fine + 1 :]
            self._heaps.setdefault(coarse, []).append((0, index, place))

    def levels(self, place: Place) -> Levels:
        return tuple(map(Kept.level, self._kept, place))

    def take(self, pod: str, place: Place) -> None:
        del self._pods[place][pod]
        for counts, domain in zip(self._kept, place, strict=True):
            counts.add(domain)

    def choice(self) -> tuple[list[int], str]:
        """The highest level to allow under each rule, and a pod within them all."""
        best = [
            (self.levels(place), place)
            for heap in self._heaps.values()
            if (place := self._emptiest(heap))
        ]
        caps = []
        for rule, counts in enumerate(self._kept):
            cap = max(counts.harmless_level(), min(levels[rule] for levels, _ in best))
            best = [entry for entry in best if entry[0][rule] <= cap]
            caps.append(cap)
        _, place = min(best, key=lambda entry: entry[0])
        return caps, next(reversed(self._pods[place]))

    def _emptiest(self, heap: list[tuple[int, int, Place]]) -> Place | None:
        while heap:
            noted, index, place = heap[0]
            level = self._kept[self._fine].level(place[self._fine])
            if not self._pods[place]:
                heapq.heappop(heap)
            elif level != noted:
                heapq.heapreplace(heap, (level, index, place))
            else:
                return place
        return None


def keep_order(
    kept: Sequence[Kept], places: Mapping[str, Place], standing: Mapping[str, int]
) -> list[list[str]]:
    """Ranks the pods in `places`, first to keep first, and counts them into `kept`.

    `standing` has the present ranks of some of them. Pods share a rank only where their levels
    are equal under every rule, so that it cannot matter which of them goes first.
    """
    for rule, counts in enumerate(kept):
        counts.expect(place[rule] for place in places.values())
    queue = deque(sorted(places.keys() & standing, key=lambda pod: (standing[pod], pod)))
    loose = dict.fromkeys(sorted(places.keys() - standing.keys()))
    pool = _Pool(kept, {pod: places[pod] for pod in (*queue, *loose)})
    ranks: list[list[str]] = []
    last_levels = None
    for _ in places:
        pod = _next_pod(pool, places, standing, queue, loose)
        levels = pool.levels(places[pod])
        pool.take(pod, places[pod])
        if levels != last_levels:
            ranks.append([])
        ranks[-1].append(pod)
        last_levels = levels
    return ranks


def _next_pod(
    pool: _Pool,
    places: Mapping[str, Place],
    standing: Mapping[str, int],
    queue: deque[str],
    loose: dict[str, None],
) -> str:
    caps, fallback = pool.choice()

    def allowed(pod: str) -> bool:
        return all(map(int.__le__, pool.levels(places[pod]), caps))

    def early(pod: str) -> bool:
        return pool.levels(places[pod])[0] > caps[0]

    # Look only among ranks whose turn has come under the first rule. Reaching past them would
    # close a gap by shifting every later pod of that domain, when one pod can fill it.
    ahead = list(islice(queue, _LOOKAHEAD))
    next_turn = next((standing[pod] for pod in ahead if early(pod)), None)
    due: dict[str | None, str] = {}
    for pod in ahead:
        if standing[pod] == next_turn:
            break
        if not allowed(pod):
            due.setdefault(places[pod][0], pod)
        elif places[pod][0] in due:
            break
        else:
            queue.remove(pod)
            return pod

    # Pods with no place in the order are in `loose`; the latest to lose one come first.
    pod = (
        next(filter(allowed, islice(reversed(loose), _LOOKAHEAD)), fallback) if queue else fallback
    )
    if pod in loose:
        del loose[pod]
    else:
        queue.remove(pod)
    if (displaced := due.get(places[pod][0])) and displaced != pod:
        queue.remove(displaced)
        loose[displaced] = None
    return pod
