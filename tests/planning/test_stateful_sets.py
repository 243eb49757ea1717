"""What a StatefulSet's ordinals, pod management and update strategy allow."""

import pytest
from msgspec.structs import replace

from respread.model import marks
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from tests.planning.builders import NOW, plan_for, zones


def stateful(*counts, first_ordinal=0, **workload):
    """Return a cluster whose pods are named as a StatefulSet names them."""
    cluster = zones(*counts, kind="StatefulSet", first_ordinal=first_ordinal, **workload)
    for ordinal, pod in enumerate(cluster.pods(), first_ordinal):
        cluster.remove(pod).put(replace(pod, name=f"web-{ordinal}", uid=f"uid-web-{ordinal}"))
    return cluster


@pytest.mark.parametrize("first", [0, 10])
@pytest.mark.parametrize(("gone", "moves"), [(0, False), (4, True)])
def test_a_pod_that_is_being_scaled_away_stands_in_for_no_other(first, gone, moves):
    cluster = stateful(5, 0, first_ordinal=first).changing_workload(kind="StatefulSet", replicas=4)
    plan = plan_for(cluster.remove(cluster.pod(f"web-{first + gone}")))
    assert (plan.may_move, plan.reason is Reason.WORKLOAD_BUSY) == (moves, not moves)


@pytest.mark.parametrize("ordered", [True, False])
def test_only_a_parallel_set_has_two_pods_down(ordered):
    cluster = stateful(6, 0, ordered=ordered).with_rebalance(strategy="Evict", maxConcurrent=2)
    cluster.starting(plan_for(cluster).moves[0], Strategy.EVICT)
    assert plan_for(cluster).may_move is not ordered


@pytest.mark.parametrize("ordered", [True, False])
def test_an_ordered_set_is_given_its_own_min_ready_seconds(ordered):
    cluster = stateful(6, 0, ordered=ordered, min_ready=60).with_rebalance(minReady="0s")
    cluster.changing_pods(count=1, ready_since=NOW - 10)
    assert plan_for(cluster).may_move is not ordered


@pytest.mark.parametrize("updating", [True, False])
@pytest.mark.parametrize(("revision", "moves"), [("v2", False), ("v3", True)])
def test_under_on_delete_the_pods_own_revisions_decide(revision, moves, updating):
    cluster = stateful(4, 0, on_delete_revision="v3", updating=updating)
    for pod in cluster.pods():
        label = {marks.REVISION_HASH: revision if pod.name == "web-2" else "v3"}
        cluster.put(replace(pod, labels={**pod.labels, **label}))
    assert plan_for(cluster).may_move is moves
