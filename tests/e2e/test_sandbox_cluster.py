"""The control plane, its simulated kubelets and the ways to set a scene on it."""

from datetime import UTC, datetime

import pytest

from tests.e2e.kit import (
    HOST,
    ZONE,
    condition,
    deployment,
    is_ready,
    name_of,
    node_of,
    pod,
    stateful_set,
    wait_for,
)
from tests.e2e.kit.reset import reset
from tests.e2e.risk_cases import priority_class


def test_the_real_scheduler_spreads_a_deployment(cluster):
    cluster.add_zones("abc")
    cluster.apply(deployment("web", 6, hard=ZONE))
    cluster.wait_available("web")
    assert cluster.spread("web") == {"a": 2, "b": 2, "c": 2}
    assert cluster.kubectl("get", "pods").stdout.count("1/1     Running") == 6


@pytest.mark.parametrize("build", [deployment, stateful_set])
def test_a_placed_layout_may_break_a_hard_constraint(cluster, build):
    cluster.add_zones("abc")
    stored = cluster.place(build("web", hard=ZONE), {"a1": 4, "b1": 2})
    assert cluster.spread("web", HOST) == {"a1": 4, "b1": 2, "c1": 0}
    assert stored["metadata"]["generation"] == 1

    recorder = cluster.record("web")
    victim = next(each for each in cluster.pods("web") if node_of(each) == "a1")
    cluster.delete("pods", victim)
    cluster.wait_spread("web", {"a": 3, "b": 2, "c": 1})
    assert (recorder.dip, recorder.removed, len(recorder.created)) == (1, [name_of(victim)], 1)


@pytest.mark.parametrize("build", [deployment, stateful_set])
def test_placed_pods_follow_the_layout_by_name(cluster, build):
    cluster.add_zones("abc")
    web = build("web")
    if build is stateful_set:
        web["spec"]["podManagementPolicy"] = "Parallel"
    cluster.place(web, {"c1": 3, "a1": 3, "b1": 3})
    nodes = [node_of(each) for each in sorted(cluster.pods("web"), key=name_of)]
    assert nodes == ["c1"] * 3 + ["a1"] * 3 + ["b1"] * 3


def test_placed_pods_preempt_nothing(cluster):
    cluster.add_node("a1", "a", cpu=1)
    cluster.add_node("b1", "b", cpu=32)
    cluster.nodes.taint("b1", "example.com/closed:NoSchedule")
    cluster.apply(priority_class("urgent", 100))
    cluster.place(deployment("batch", requests={"cpu": "1"}), {"a1": 1})
    recorder = cluster.record("batch")
    urgent = {"priorityClassName": "urgent"}
    cluster.place(deployment("web", requests={"cpu": "1"}, pod_spec=urgent), {"b1": 30})
    # The scheduler reaches this pod after those that were placed.
    cluster.apply(deployment("last", 1))
    cluster.wait_available("last")
    assert recorder.removed == []


def test_the_scheduler_knows_the_host_ports_of_placed_pods(cluster):
    cluster.add_zones("a", nodes=20)
    ports = {"ports": [{"containerPort": 80, "hostPort": 80}]}
    cluster.place(deployment("web", container=ports), {f"a{n}": 1 for n in range(1, 21)})
    cluster.apply(deployment("late", 1, container=ports))

    def decided():
        return [condition(each, "PodScheduled").get("status") for each in cluster.pods("late")]

    wait_for(lambda: any(decided()), "the scheduler's answer")
    assert decided() == ["False"]


def test_a_recorder_sees_no_dip_in_a_scale_up(cluster):
    cluster.add_node("a1", "a")
    cluster.place(deployment("web"), {"a1": 2})
    recorder = cluster.record("web")
    cluster.hold_readiness()
    cluster.scale("web", 5)
    wait_for(lambda: [p["status"]["phase"] for p in cluster.pods()] == ["Running"] * 5, "5 pods")
    assert sum(map(is_ready, cluster.pods())) == 2

    cluster.release_readiness()
    cluster.wait_available("web")
    assert (recorder.dip, recorder.moves, recorder.most_not_ready) == (0, 0, 3)


def test_annotations_delay_readiness_and_termination(cluster):
    cluster.add_node("a1")
    cluster.apply(pod("slow", "a1", ready_after=1, termination=1))
    cluster.apply(pod("broken", "a1", ready_after="never"))
    wait_for(lambda: is_ready(cluster.get("pods", "slow")), "slow to be Ready")
    slow = cluster.get("pods", "slow")
    assert condition(slow, "Ready")["lastTransitionTime"] > slow["metadata"]["creationTimestamp"]
    assert not is_ready(cluster.get("pods", "broken"))

    deleted = datetime.now(UTC)
    cluster.delete("pods", "slow")
    wait_for(lambda: not cluster.find("pods", "slow"), "slow to go")
    assert (datetime.now(UTC) - deleted).total_seconds() >= 1


def test_termination_can_be_held(cluster):
    cluster.add_node("a1")
    cluster.apply(pod("one", "a1"))
    cluster.hold_termination()
    cluster.delete("pods", "one")
    elsewhere = cluster.within(cluster.add_namespace())
    elsewhere.apply(pod("later", "a1"))
    elsewhere.delete("pods", "later")
    wait_for(lambda: not elsewhere.find("pods", "later"), "the kubelet to end a later pod")
    assert cluster.find("pods", "one")
    cluster.release_termination()
    wait_for(lambda: not cluster.find("pods", "one"), "the pod to go")


def test_a_not_ready_node_finishes_nothing_until_it_is_back(cluster):
    cluster.add_zones("ab")
    cluster.place(deployment("web"), {"a1": 2})
    cluster.nodes.set_ready("a1", ready=False)
    doomed, kept = cluster.pods("web")
    assert not is_ready(kept)
    cluster.delete("pods", doomed)
    cluster.wait_spread("web", {"a": 1, "b": 1})
    assert cluster.find("pods", doomed)

    cluster.nodes.set_ready("a1", age=3600)
    cluster.wait_available("web")
    wait_for(lambda: not cluster.find("pods", doomed), "the deletion to finish")
    since = condition(cluster.get("nodes", "a1"), "Ready")["lastTransitionTime"]
    assert (datetime.now(UTC) - datetime.fromisoformat(since)).total_seconds() >= 3600


def test_a_reset_leaves_no_node_pod_or_workload(cluster):
    cluster.add_node("a1")
    cluster.place(deployment("web", termination="never"), {"a1": 3})
    stuck = pod("stuck", "a1")
    stuck["metadata"]["finalizers"] = ["example.com/keep"]
    cluster.apply(stuck)
    reset(cluster.sandbox)
    assert (
        cluster.api.list("nodes") == cluster.api.list("pods") == cluster.list("replicasets") == []
    )
