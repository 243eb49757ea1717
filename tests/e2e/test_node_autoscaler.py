"""respread beside a node autoscaler that taints, drains and takes nodes back."""

from contextlib import suppress

import pytest

from respread.sandbox.autoscaler import CANDIDATE, LEAVING, SAFE_TO_EVICT
from respread.sandbox.builders import stateful_set
from respread.sandbox.waiting import WaitTimeout
from tests.e2e.kit import (
    ZONE,
    NodeGroup,
    deployment,
    name_of,
    node_of,
    policy,
    wait_for,
    wait_witness_moved,
)
from tests.e2e.kit.moves import PREFERS_A
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.kit.readers import group_status, placeholders, pod_writes, wait_placeholders

ONE_CPU = {"cpu": "1"}
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
# How often cluster-autoscaler looks for unschedulable pods, by default.
SCAN_INTERVAL = 10


def prewarming(mode="OnDemand", **spec):
    constraint = {"topologyKey": ZONE, "domains": ["a", "b", "c"]}
    return policy(constraints=[constraint], prewarm={"mode": mode}, **spec)


def two_zones_of_three(cluster):
    cluster.add_zones("ab")
    cluster.place(deployment(soft=ZONE, requests=ONE_CPU), {"a1": 3, "b1": 3})
    return cluster.record()


def taints(cluster, node):
    return [taint["key"] for taint in cluster.api.get("nodes", node)["spec"].get("taints", [])]


def test_a_zone_whose_empty_nodes_are_marked_as_unneeded_is_filled(cluster, operator):
    seen = two_zones_of_three(cluster)
    spare = cluster.add_zones("c", nodes=2)
    cluster.autoscale(NodeGroup("c", members=spare), notice=0, idle=600)
    wait_for(lambda: all(CANDIDATE in taints(cluster, n) for n in spare), "the soft taints")
    cluster.apply(policy(constraints=[ZONE]))
    settle(cluster, [2, 2, 2])
    assert (seen.moves, seen.dip) == (2, 0)


def test_placeholders_hold_a_node_from_its_joining_until_the_moves(cluster, start_operator):
    start_operator("--min-node-age", "6s")
    seen = two_zones_of_three(cluster)
    # Left empty, the node would be gone before it is old enough for a move.
    autoscaler = cluster.autoscale(NodeGroup("c", cpu=3), delay=0.5, settle=2, notice=0, idle=3)
    cluster.apply(prewarming())
    settle(cluster, [2, 2, 2])
    assert (autoscaler.added, autoscaler.removed, seen.moves, seen.dip) == (["c-auto1"], [], 2, 0)
    assert len(cluster.events("PlaceholderCreated")) == 2


def test_no_third_node_is_asked_for_until_the_policy_changes(cluster, start_operator):
    operator = start_operator()
    two_zones_of_three(cluster)
    group = NodeGroup("c")
    autoscaler = cluster.autoscale(group, delay=0.5, settle=0.5, idle=4)
    cluster.apply(prewarming())

    def stopped():
        assert len(autoscaler.added) <= 2
        return "taken back" in group_status(cluster).get("message", "")

    wait_for(lambda: stopped() and len(autoscaler.removed) == 2, "respread to stop", 120)
    message = cluster.wait_reason("web", "PrewarmFailed")["message"]
    assert "DoNotSchedule" in message and "a minimum size" in message

    operator.kill()
    operator.start().wait_leading()
    wait_witness_moved(cluster)
    assert stopped()
    assert placeholders(cluster) == []

    def assert_the_node_is_needed():
        scans = autoscaler.scans
        wait_for(lambda: autoscaler.scans > scans + 2, "the autoscaler to look again")
        assert (len(autoscaler.added), len(autoscaler.removed)) == (3, 2)
        assert not {CANDIDATE, LEAVING} & set(taints(cluster, autoscaler.added[-1]))

    group.min_nodes, autoscaler.notice = 1, 0
    cluster.apply(prewarming(priority=1))
    settle(cluster, [2, 2, 2])
    assert_the_node_is_needed()

    # With the constraint that the message named, the autoscaler has a need for the node.
    firm = {"hard": ZONE, "spread": {"minDomains": 3, "matchLabelKeys": ["pod-template-hash"]}}
    cluster.apply(deployment(replicas=6, requests=ONE_CPU, **firm))
    cluster.wait_available()
    group.min_nodes = 0
    assert_the_node_is_needed()


def test_standing_placeholders_let_the_nodes_of_a_peak_go(cluster, operator):
    nodes = cluster.add_zones("abc", nodes=4)
    for app in ("web", "cart", "stock", "search"):
        small = deployment(app, hard=ZONE, requests={"cpu": "100m"})
        cluster.place(small, {"a1": 1, "b1": 1, "c1": 1})
    cluster.apply(prewarming("Always", selector={}, rebalance={"stabilization": "1h"}))
    # An earlier release made its placeholders without the annotation.
    for pod in wait_placeholders(cluster, "abc" * 4, running=True):
        cluster.patch("pods", pod, {"metadata": {"annotations": {SAFE_TO_EVICT: None}}})

    groups = (NodeGroup(z, members=[n for n in nodes if n[0] == z], min_nodes=1) for z in "abc")
    autoscaler = cluster.autoscale(*groups, delay=0.2, notice=0, idle=0.5)
    wait_for(
        lambda: len(autoscaler.removed) == 9, "3 nodes", 90, describe=lambda: autoscaler.removed
    )
    wait_placeholders(cluster, "abc" * 4, running=True)
    assert autoscaler.added == []


def test_a_tolerant_workloads_placeholder_does_not_return_to_a_draining_node(cluster, operator):
    cluster.add_zones("abc")
    cluster.apply(deployment(replicas=0, requests=ONE_CPU, pod_spec=TOLERANT), prewarming("Always"))
    held = wait_placeholders(cluster, "abc", running=True)
    cluster.nodes.taint("c1", f"{LEAVING}=1")
    cluster.add_node("c2", "c", cpu=1, taints=["pool"])  # The scheduler prefers the roomier c1.
    wait_witness_moved(cluster)
    cluster.delete("pods", next(pod for pod in held if node_of(pod) == "c1"))
    again = wait_placeholders(cluster, "abc", running=True)
    assert sorted(map(node_of, again)) == ["a1", "b1", "c2"]


def test_a_tolerant_workload_gets_a_node_to_be_evacuated_to(cluster, operator):
    cluster.add_node("a1", "a", taints=["pool"])
    cluster.place(deployment(requests=ONE_CPU, pod_spec=TOLERANT), {"a1": 1})
    seen = cluster.record()
    autoscaler = cluster.autoscale(NodeGroup("a", taints=["pool"]), delay=0.5)
    cluster.apply(policy(rebalance={"evacuate": "Always"}, prewarm={"mode": "OnDemand"}))
    cluster.nodes.cordon("a1")
    wait_for(lambda: cluster.events("Moved"), "the evacuation")
    cluster.wait_no_leftovers()
    assert [node_of(pod) for pod in cluster.pods()] == autoscaler.added == ["a-auto1"]
    assert (seen.moves, seen.dip) == (1, 0)


def test_no_surge_starts_from_a_node_that_is_being_drained(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(), {"a1": 2})
    cluster.nodes.taint("a1", f"{LEAVING}=1")
    cluster.add_node("a2", "a")
    cluster.apply(policy(constraints=[ZONE]))
    assert "an autoscaler is draining" in cluster.wait_reason("web", "PodsProtected")["message"]
    wait_witness_moved(cluster)
    assert pod_writes(operator) == []

    cluster.nodes.untaint("a1", LEAVING)
    settle(cluster, [1, 1])


def test_a_surge_goes_on_when_its_source_begins_to_be_drained(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(affinity=PREFERS_A), {"a1": 2})
    seen = cluster.record()
    cluster.hold_readiness()
    cluster.apply(policy(constraints=[ZONE]))
    wait_for(lambda: cluster.spread()["b"], "the replacement")
    cluster.nodes.taint("a1", f"{LEAVING}=1")
    wait_witness_moved(cluster)
    cluster.release_readiness()
    wait_for(lambda: cluster.events("Moved"), "the move to end")
    cluster.wait_no_leftovers()
    assert (cluster.spread(), seen.moves, seen.dip) == ({"a": 1, "b": 1}, 1, 0)


def test_closed_nodes_reopen_before_an_autoscaler_buys_another(cluster, start_operator):
    operator = start_operator(full=True, webhook=False)
    cluster.add_zones("ab")
    cluster.place(stateful_set("web", affinity=PREFERS_A), {"a1": 2})
    cluster.hold_termination()
    cluster.apply(policy(rebalance={"steering": "Cordon"}))
    wait_for(lambda: len(cluster.pods()) == 1, "the eviction")
    assert taints(cluster, "a1")

    cluster.apply(deployment("cart", replicas=2, pod_spec={"nodeSelector": {ZONE: "a"}}))
    with suppress(WaitTimeout):
        wait_for(lambda: cluster.spread("cart")["a"] == 2, "the other pods", SCAN_INTERVAL)
    autoscaler = cluster.autoscale(NodeGroup("a"), delay=0)
    cluster.wait_available("cart")
    assert (autoscaler.added, taints(cluster, "a1")) == ([], [])

    # The replacement is left to the scheduler, which prefers zone a. That is not tried again.
    cluster.release_termination()
    cluster.wait_reason("web", "BackingOff")
    cluster.wait_available("web", "StatefulSet")
    cluster.wait_no_leftovers()
    assert len(evictions(operator)) == 1


@pytest.mark.parametrize(
    "may_list_events", [True, pytest.param(False, marks=pytest.mark.expects_forbidden)]
)
def test_the_autoscalers_event_is_quoted_when_no_node_comes(
    cluster, start_operator, may_list_events
):
    start_operator("--placeholder-timeout", "6s")
    if not may_list_events:
        rules = cluster.api.get("clusterroles", "respread")["rules"]
        kept = [rule for rule in rules if rule["resources"] != ["events"]]
        cluster.api.patch("clusterroles", "respread", {"rules": kept})
    two_zones_of_three(cluster)
    cluster.autoscale(NodeGroup("c", max_nodes=0))
    cluster.apply(prewarming())
    asked = [name_of(pod) for pod in wait_placeholders(cluster, "cc")]
    cluster.wait_reason("web", "PrewarmFailed")
    wait_for(lambda: " until 20" in group_status(cluster)["message"], "the back-off")
    message = group_status(cluster)["message"]
    assert ("max node group size reached" in message) == may_list_events
    assert any(name in message for name in asked)
