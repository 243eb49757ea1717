"""Spares the work of judging each pod, where many are alike."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

from respread.model.objects import Pod

T = TypeVar("T")


def once_for_like_pods(
    judge: Callable[[Pod], T], pods: Iterable[Pod], *fields: str
) -> Iterator[tuple[list[Pod], T]]:
    """Yields the pods in order, in runs that agree on labels and `fields`, with the run's result.

    Like pods need not be adjacent: from Kubernetes 1.35 a pod's labels name its zone.
    """
    known: dict[Hashable, T] = {}
    for (labels, *others), run in groupby(pods, attrgetter("labels", "namespace", *fields)):
        # Decoded pods share one copy of equal labels. Another copy costs only another call.
        alike, key = list(run), (id(labels), *others)
        if key not in known:
            known[key] = judge(alike[0])
        yield alike, known[key]
