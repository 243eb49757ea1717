"""Orders pods so that keeping only the first N, for any N, leaves them well spread.

Pods are taken one at a time. A pod's *level* under a rule is how many are already in its domain.
Each rule in turn narrows the choice to the levels that cannot hurt it, now or later. Among the
pods left, the current order is followed, because every departure from it is a write.

With zone then host, and nodes a1=2, a2=1, b1=3, an order is a1 b1 | a2 b1 | a1 b1.
"""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from respread.model.group import Rule

# A pod's domain under each rule; None where its node has no such label.
PodDomains = tuple[str | None, ...]
Levels = tuple[int, ...]

_OUTSIDE = 1 << 30  # the level of a pod in no domain: it is the last to be kept
_LOOKAHEAD = 16


class KeptCounts:
    """Counts, per domain of one rule, the pods kept so far."""

    def __init__(self, rule: Rule, counts: Mapping[str, int]) -> None:
        self.rule = rule
        self.counts = dict(counts)
        self.total = sum(counts.values())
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
        self.total += 1
        self._domains_with[count] -= 1
        self._domains_with[count + 1] += 1
        self._most = max(self._most, count + 1)
        self._least += not self._domains_with[self._least]

    def harmless_level(self) -> int:
        """The highest level that is as good as the lowest; -1 if only the lowest will do."""
        max_skew = self.rule.for_pods(self.total + 1).max_skew
        within_limit = self._least + max_skew - 1
        if self._least >= self._final_least:  # the emptiest domain will get no more
            return max(within_limit, self._most - 1)
        return within_limit if self._most - self._least <= max_skew else -1


class _RemainingPods:
    """The pods not yet taken, indexed so that a step need not look at every node."""

    def __init__(self, kept: Sequence[KeptCounts], located: Mapping[str, PodDomains]) -> None:
        self._kept = kept
        self._finest = max(range(len(kept)), key=lambda rule: len(kept[rule].counts))
        self._pods: dict[PodDomains, dict[str, None]] = {}
        for pod, domains in located.items():
            self._pods.setdefault(domains, {})[pod] = None
        # Pods whose domains differ only under the finest rule share a heap, ordered by that level.
        self._heaps: dict[PodDomains, list[tuple[int, int, PodDomains]]] = {}
        # Between equals, that with the last pod wins: taking it out of turn disturbs the fewest.
        for index, domains in enumerate(dict.fromkeys(reversed(list(located.values())))):
            coarse = domains[: self._finest] + domains[self._finest + 1 :]
            self._heaps.setdefault(coarse, []).append((0, index, domains))

    def levels(self, domains: PodDomains) -> Levels:
        return tuple(map(KeptCounts.level, self._kept, domains))

    def take(self, pod: str, domains: PodDomains) -> None:
        del self._pods[domains][pod]
        for counts, domain in zip(self._kept, domains, strict=True):
            counts.add(domain)

    def choice(self) -> tuple[list[int], str]:
        """Returns the highest level to allow under each rule, and a pod within them all."""
        best = [
            (self.levels(domains), domains)
            for heap in self._heaps.values()
            if (domains := self._emptiest(heap))
        ]
        caps = []
        for rule, counts in enumerate(self._kept):
            cap = max(counts.harmless_level(), min(levels[rule] for levels, _ in best))
            best = [entry for entry in best if entry[0][rule] <= cap]
            caps.append(cap)
        _, domains = min(best, key=lambda entry: entry[0])
        return caps, next(reversed(self._pods[domains]))

    def _emptiest(self, heap: list[tuple[int, int, PodDomains]]) -> PodDomains | None:
        while heap:
            noted, index, domains = heap[0]
            level = self._kept[self._finest].level(domains[self._finest])
            if not self._pods[domains]:
                heapq.heappop(heap)
            elif level != noted:
                heapq.heapreplace(heap, (level, index, domains))
            else:
                return domains
        return None


def keep_order(
    kept: Sequence[KeptCounts],
    located: Mapping[str, PodDomains],
    current: Mapping[str, int],
    binding: int,
) -> list[list[str]]:
    """Ranks the pods in `located`, first to keep first, and counts them into `kept`.

    `current` has the present ranks of some of them. Pods share a rank only where their levels
    are equal under the first `binding` rules, so that it cannot matter which of them goes first.
    """
    for rule, counts in enumerate(kept):
        counts.expect(domains[rule] for domains in located.values())
    # A pod in no domain is never due, and would hold up all that are ranked after it.
    current = {p: current[p] for p in located.keys() & current if located[p][0] is not None}
    queue = deque(sorted(current, key=lambda pod: (current[pod], pod)))
    unranked = dict.fromkeys(sorted(located.keys() - current.keys()))
    pool = _RemainingPods(kept, {pod: located[pod] for pod in (*queue, *unranked)})
    ranks: list[list[str]] = []
    last_levels = None
    for _ in located:
        pod = _next_pod(pool, located, current, queue, unranked)
        levels = pool.levels(located[pod])[:binding]
        pool.take(pod, located[pod])
        if levels != last_levels:
            ranks.append([])
        ranks[-1].append(pod)
        last_levels = levels
    return ranks


def _next_pod(
    pool: _RemainingPods,
    located: Mapping[str, PodDomains],
    current: Mapping[str, int],
    queue: deque[str],
    unranked: dict[str, None],
) -> str:
    caps, fallback = pool.choice()

    def allowed(pod: str) -> bool:
        return all(map(int.__le__, pool.levels(located[pod]), caps))

    def early(pod: str) -> bool:
        return pool.levels(located[pod])[0] > caps[0]

    # Look only among ranks whose turn has come under the first rule. Reaching past them would
    # close a gap by shifting every later pod of that domain, when one pod can fill it.
    ahead = list(islice(queue, _LOOKAHEAD))
    next_turn = next((current[pod] for pod in ahead if early(pod)), None)
    due: dict[str | None, str] = {}
    for pod in ahead:
        if current[pod] == next_turn:
            break
        if not allowed(pod):
            due.setdefault(located[pod][0], pod)
        elif located[pod][0] in due:
            break
        else:
            queue.remove(pod)
            return pod

    # Of the unranked pods, those that lost their rank last come first.
    latest = islice(reversed(unranked), _LOOKAHEAD)
    pod = next(filter(allowed, latest), fallback) if queue else fallback
    if pod in unranked:
        del unranked[pod]
    else:
        queue.remove(pod)
    if (displaced := due.get(located[pod][0])) and displaced != pod:
        queue.remove(displaced)
        unranked[displaced] = None
    return pod
