"""The solver's small algorithms, set against trying everything."""

import random
from collections import Counter
from itertools import product

import pytest

from respread.planning.solver.bands import first_step
from respread.planning.solver.flow import SINK, SOURCE, has_flow


def amounts_that_pass(arcs):
    found = set()
    for flows in product(*(range(least, most + 1) for _, _, least, most in arcs)):
        excess = Counter()
        for (tail, head, _, _), flow in zip(arcs, flows, strict=True):
            excess[tail] -= flow
            excess[head] += flow
        if not any(left for vertex, left in excess.items() if vertex not in (SOURCE, SINK)):
            found.add(excess[SINK])
    return found


@pytest.mark.parametrize("seed", range(5))
def test_a_flow_is_found_exactly_where_there_is_one(seed):
    rng, answers = random.Random(seed), Counter()
    ends = [(SOURCE, 2), (SOURCE, 3), (2, 4), (2, 5), (3, 4), (3, 4), (3, 5), (4, SINK), (5, SINK)]
    for _ in range(40):
        leasts = rng.choices((0, 1, 2), (12, 2, 1), k=len(ends))
        arcs = [(*e, low, low + rng.randint(0, 2)) for e, low in zip(ends, leasts, strict=True)]
        passing = amounts_that_pass(arcs)
        rng.shuffle(arcs)
        assert {amount for amount in range(10) if has_flow(arcs, amount)} == passing
        answers[bool(passing)] += 1
    assert min(answers[True], answers[False]) > 5


def test_an_arc_whose_bounds_cross_carries_no_flow():
    assert not has_flow([(SOURCE, SINK, 2, 1)], 2)


def test_the_first_step_is_found_from_any_guess():
    steps = range(-9, 12)
    for first, near in product([*steps, steps.stop], repeat=2):
        tried = []

        def holds(step, first=first, tried=tried):
            tried.append(step)
            return step >= first

        assert first_step(steps, holds, near) == first
        assert set(tried) <= set(steps)
        assert len(tried) <= 2 + 2 * abs(first - near).bit_length()
