"""Every combination of a pod's protection marks, from its annotations to the plan."""

from itertools import product

import pytest
from msgspec.structs import asdict

from respread.model.marks import PREFER_NO_EVICTION, PROTECT
from respread.model.reasons import Reason
from respread.model.units import timestamp
from tests.decode.wire_objects import decoded
from tests.planning.builders import NAMESPACE, NOW, plan_for, zones
from tests.planning.test_fleet import WEB, following, settle

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DO_NOT_EVICT = "karpenter.sh/do-not-evict"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
AUTOSCALER, KARPENTER = "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"
ENDED, IN_FORCE = "1m", "3m"  # The pod started two minutes ago.
VALUES = {
    PROTECT: ["true"],
    PREFER_NO_EVICTION: ["true"],
    DO_NOT_EVICT: ["true"],
    SAFE_TO_EVICT: ["false", "on-completion"],
    DO_NOT_DISRUPT: ["true", ENDED, IN_FORCE],
}
COMBINATIONS = [
    {key: value for key, value in zip(VALUES, values, strict=True) if value}
    for values in product(*([None, *values] for values in VALUES.values()))
]


def marked(cluster, node, notes):
    status = {"startTime": timestamp(NOW - 120)}
    plain, pod = (asdict(decoded("Pod", {}, status, annotations=each)) for each in ({}, notes))
    return cluster.changing_pods(on=node, **{k: v for k, v in pod.items() if v != plain[k]})


def in_force(notes):
    return {key for key, value in notes.items() if value != ENDED}


def test_a_pod_moves_only_if_no_mark_is_in_force():
    for notes in COMBINATIONS:
        assert bool(plan_for(marked(zones(2, 0), "a1", notes)).moves) != bool(in_force(notes))


@pytest.mark.parametrize(
    ("taints", "needed"),
    [
        ([AUTOSCALER], {SAFE_TO_EVICT}),
        ([KARPENTER], {DO_NOT_DISRUPT}),
        ([AUTOSCALER, KARPENTER], {SAFE_TO_EVICT, DO_NOT_DISRUPT}),
    ],
)
def test_a_drain_is_waited_for_unless_its_autoscalers_own_mark_holds_it(taints, needed):
    for notes in COMBINATIONS:
        cluster = marked(zones(3, 1, 1), "b1", notes)
        for taint in taints:
            cluster.with_taint("b1", taint)
        assert plan_for(cluster).may_move == (needed <= in_force(notes)), notes


def test_no_mark_holds_the_drain_of_a_karpenter_before_v1():
    for notes in COMBINATIONS:
        cluster = marked(zones(3, 1, 1), "b1", notes).with_taint("b1", "karpenter.sh/disruption")
        assert plan_for(cluster).reason is Reason.WORKLOAD_BUSY, notes


def test_any_autoscalers_mark_may_hold_a_deleted_node_that_has_no_taint():
    for notes in COMBINATIONS:
        cluster = marked(zones(3, 1, 1), "b1", notes).changing_node("b1", terminating=True)
        held = in_force(notes) - {PROTECT, PREFER_NO_EVICTION}
        assert plan_for(cluster).may_move == bool(held), notes


def test_a_timed_mark_beside_a_lasting_one_holds_a_drain_until_it_ends():
    cluster = zones(3, 1, 1).with_taint("b1", KARPENTER).with_rebalance(stabilization="0s")
    fleet = following(marked(cluster, "b1", {PROTECT: "true", DO_NOT_DISRUPT: IN_FORCE}))
    assert fleet.group_plan(NAMESPACE, WEB).may_move
    settle(fleet, NOW + 60)
    assert fleet.group_plan(NAMESPACE, WEB).reason is Reason.WORKLOAD_BUSY
