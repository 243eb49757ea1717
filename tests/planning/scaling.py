"""What a ReplicaSet does with deletion costs, and the best that it could have done."""

import itertools
from collections import Counter

from msgspec.structs import replace

from respread.planning.prevention.costs import wanted_costs
from respread.planning.scheduler.view import View


def costs_for(cluster):
    return wanted_costs(View(cluster.snapshot), cluster.group())


def write_costs(cluster):
    """Writes the wanted costs as the operator would. Returns how many pods that changed."""
    changed = [
        replace(cluster.pod(name), deletion_cost=cost, cost_is_ours=True)
        for name, cost in costs_for(cluster).items()
        if cluster.pod(name).deletion_cost != cost
    ]
    cluster.put(*changed)
    return len(changed)


def kept_first(cluster, rng):
    """The pods, last to be deleted first. Ties fall at random, so nothing may rest on them."""
    return sorted(
        cluster.pods(), key=lambda pod: (not pod.ready, -(pod.deletion_cost or 0), rng.random())
    )


def scorer(cluster):
    """A function from pods per node to the objective."""
    nodes, rules = cluster.snapshot.nodes, cluster.group().rules

    def score(layout):
        skews = []
        for rule in rules:
            counts = Counter()
            for name, node in nodes.items():
                counts[node.labels[rule.topology_key]] += layout.get(name, 0)
            skews.append(max(max(counts.values()) - min(counts.values()), rule.max_skew))
        return tuple(skews)

    return score


def reached(cluster, rng):
    """The objective at each size, from 0 pods up."""
    score, order = scorer(cluster), [pod.node for pod in kept_first(cluster, rng)]
    return [score(Counter(order[:size])) for size in range(len(order) + 1)]


def exhaustive(cluster):
    """The best objective at each size, and whether one order reaches them all."""
    score, layout = scorer(cluster), cluster.layout()
    scores = {
        counts: score(dict(zip(layout, counts, strict=True)))
        for counts in itertools.product(*(range(count + 1) for count in layout.values()))
    }
    best = {}
    for counts, value in scores.items():
        best[sum(counts)] = min(value, best.get(sum(counts), value))
    on_a_path = set()
    for counts, value in scores.items():
        smaller = ((*counts[:i], n - 1, *counts[i + 1 :]) for i, n in enumerate(counts))
        if value == best[sum(counts)] and (not any(counts) or on_a_path.intersection(smaller)):
            on_a_path.add(counts)
    return [best[size] for size in sorted(best)], tuple(layout.values()) in on_a_path
