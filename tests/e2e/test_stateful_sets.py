"""Moves beside the real StatefulSet controller, as it scales, waits and updates."""

import pytest

from respread.sandbox.builders import policy, stateful_set
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import PREFERS_A, names, wait_steps, wait_told
from tests.e2e.kit.outcomes import evictions, settle


def in_one_zone(cluster, pods, **spec):
    cluster.add_zones("ab")
    cluster.place(stateful_set("web", affinity=PREFERS_A, spec=spec), {"a1": pods})


def evicted(operator):
    return [request.name for request in evictions(operator)]


@pytest.mark.parametrize("management", ["OrderedReady", "Parallel"])
def test_a_scale_in_keeps_the_move_of_a_pod_that_comes_back(cluster, operator, management):
    in_one_zone(cluster, 3, podManagementPolicy=management, ordinals={"start": 5})
    cluster.hold_termination()
    cluster.apply(policy())
    wait_for(lambda: evicted(operator) == ["web-5"], "the eviction")
    cluster.scale("web", 2, "StatefulSet")
    wait_for(
        lambda: cluster.get("statefulsets", "web")["status"]["observedGeneration"] == 2, "the scale"
    )
    cluster.release_termination()
    settle(cluster, [1, 1])
    assert (evicted(operator), cluster.events("MoveAbandoned")) == (["web-5"], [])


def test_an_ordered_set_loses_no_pod_behind_a_replacement_that_is_not_ready(cluster, operator):
    in_one_zone(cluster, 4)
    cluster.hold_readiness()
    cluster.apply(policy(rebalance={"strategy": "Evict", "maxConcurrent": 2, "timeout": "3s"}))
    wait_steps(cluster, "Warming")
    wait_for(lambda: cluster.events("MoveAbandoned"), "the timeout")
    assert (len(evicted(operator)), len(cluster.pods())) == (1, 4)


def test_under_on_delete_no_move_changes_a_pods_version(cluster, operator):
    def roll_to(version):
        patch = {"spec": {"template": {"metadata": {"annotations": {"version": version}}}}}
        generation = cluster.patch("statefulsets", "web", patch)["metadata"]["generation"]
        wait_for(
            lambda: (
                cluster.get("statefulsets", "web")["status"]["observedGeneration"] == generation
            ),
            "the controller to see the template",
        )

    def recreate(name):
        uid = cluster.get("pods", name)["metadata"]["uid"]
        cluster.delete("pods", name)
        wait_for(lambda: name in names(p for p in cluster.pods() if uid not in str(p)), name)
        cluster.wait_available(kind="StatefulSet")

    in_one_zone(cluster, 2, updateStrategy={"type": "OnDelete"})
    roll_to("canary")
    recreate("web-0")
    roll_to(None)
    cluster.apply(policy())
    wait_told(cluster, "older revision")
    assert evicted(operator) == []
    recreate("web-0")
    settle(cluster, [1, 1])
