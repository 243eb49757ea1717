"""A deletion cost that another sets is kept, however late the operator's cache shows it."""

import asyncio

import pytest

from respread.kube.decode import KINDS
from respread.kube.resources import pods
from respread.model import marks
from tests.e2e.kit import pod
from tests.e2e.kit.readers import COST
from tests.e2e.kit.tripwire import Tripwire

OURS = {COST: "-4", marks.OUR_COST: "-4"}
WRITTEN = {COST: "1", marks.OUR_COST: "1"}


def set_cost(api, cached):
    return pods.set_cost(api, cached, 1)


def cached_pod(cluster, annotations):
    made = pod("it", pod_spec={"schedulingGates": [{"name": "example.com/gate"}]})
    made["metadata"]["annotations"] = annotations
    return KINDS["Pod"].convert(cluster.apply(made)).item


def annotate(cluster, annotations):
    cluster.patch("pods", "it", {"metadata": {"annotations": annotations}})


def annotations_after(cluster, write, cached):
    async def run():
        async with cluster.as_operator("costs") as api:
            await write(api, cached)

    asyncio.run(run())
    return cluster.get("pods", "it")["metadata"].get("annotations", {})


@pytest.mark.parametrize(
    ("write", "cached", "since", "expected"),
    [
        (set_cost, {}, {COST: "7"}, {COST: "7"}),
        (set_cost, OURS, {COST: "7"}, OURS | {COST: "7"}),
        (set_cost, {COST: "3"}, {COST: "7"}, {COST: "7"}),
        (set_cost, {COST: "3"}, {}, WRITTEN),  # an undo, whose record holds the 3
        (set_cost, {}, OURS, WRITTEN),
        (pods.clear_cost, OURS, {COST: "7"}, {COST: "7"}),
        (pods.clear_cost, {}, OURS, {}),
        (lambda api, it: pods.clear_cost(api, it, 3), OURS, {COST: "7"}, {COST: "7"}),
        (lambda api, it: pods.clear_cost(api, it, 3), OURS, {}, {COST: "3"}),
    ],
)
def test_a_write_goes_by_the_pod_as_it_is(cluster, installed, write, cached, since, expected):
    target = cached_pod(cluster, cached)
    annotate(cluster, since)
    assert annotations_after(cluster, write, target) == expected


def test_a_change_while_the_write_is_admitted_is_kept(cluster, installed):
    target = cached_pod(cluster, OURS)
    changes = []

    def change_first(request):
        if changes:
            annotate(cluster, changes.pop())

    Tripwire(cluster).intercept = change_first
    changes.append({"note": "unrelated"})
    assert annotations_after(cluster, set_cost, target) == WRITTEN | {"note": "unrelated"}
    for write, theirs in ((set_cost, "7"), (pods.clear_cost, "8")):
        annotate(cluster, OURS)
        changes.append({COST: theirs})
        assert annotations_after(cluster, write, target)[COST] == theirs
