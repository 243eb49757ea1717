"""Things that happen in the middle of a move. Each ends cleanly, and none costs a back-off."""

import threading

import pytest

from respread.kube.resources.pods import controller_reference
from respread.model.marks import DELETION_COST, RELEASED
from respread.model.objects import Owner
from respread.sandbox.builders import budget, deployment, policy, stateful_set
from respread.sandbox.objects import ZONE, node_of
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import PREFERS_A, mid_surge, names, wait_steps
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.kit.tripwire import Tripwire

NEW_VERSION = {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}


def wait_undone(cluster, cause):
    def told():
        return [event for event in cluster.events("MoveUndone") if cause in event["message"]]

    wait_for(told, f"an undo because {cause}", describe=cluster.events)


@pytest.mark.parametrize("history", [10, 0], ids=["old ReplicaSet kept", "old ReplicaSet deleted"])
def test_a_rollout_leaves_no_pod_of_the_old_version(cluster, operator, history):
    web = deployment(replicas=4, soft=ZONE, spec={"revisionHistoryLimit": history})
    mid_surge(cluster, web)
    cluster.patch("deployments", "web", NEW_VERSION)
    wait_for(lambda: "began a rollout" in str(cluster.events()), "the move's end")
    cluster.release_readiness()
    cluster.wait_available()
    settle(cluster, [2, 2])
    assert {pod["metadata"]["annotations"]["version"] for pod in cluster.pods()} == {"2"}


@pytest.mark.parametrize("history", [10, 0], ids=["old ReplicaSet kept", "old ReplicaSet deleted"])
def test_a_rollout_that_completes_while_the_operator_is_down(cluster, start_operator, history):
    operator = start_operator()
    mid_surge(cluster, deployment(replicas=4, soft=ZONE, spec={"revisionHistoryLimit": history}))
    operator.kill()
    cluster.release_readiness()
    cluster.patch("deployments", "web", NEW_VERSION)
    cluster.wait_available()
    wait_for(
        lambda: len(cluster.list("replicasets")) == 1 + bool(history), "the old revision's end"
    )
    assert len(cluster.pods()) == 5
    operator.start()
    settle(cluster, [2, 2])
    assert {pod["metadata"]["annotations"]["version"] for pod in cluster.pods()} == {"2"}


def test_a_deployment_that_the_workload_owns_is_no_rollout(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, soft=ZONE), {"a1": 2})
    web = Owner("Deployment", "web", cluster.get("deployments", "web")["metadata"]["uid"])
    proxy = deployment("proxy")
    proxy["metadata"]["ownerReferences"] = [controller_reference(web)]
    cluster.place(proxy, {"b1": 1})
    cluster.apply(policy())
    settle(cluster, [1, 1])
    assert len(evictions(operator)) == 1 and not cluster.events("MoveAbandoned")


@pytest.mark.parametrize(("replicas", "spread"), [(6, [3, 3]), (2, [1, 1])])
def test_a_scale(cluster, operator, replicas, spread):
    seen, _ = mid_surge(cluster)
    cluster.scale("web", replicas)
    if replicas == 6:
        wait_for(lambda: len(cluster.pods()) == 7, "the scale-out")
    else:  # The next surge starts at once, so a count of two pods does not last.
        wait_for(lambda: cluster.events("MoveAbandoned"), "the move's end")
    cluster.release_readiness()
    settle(cluster, spread)
    assert seen.lowest_ready == min(replicas, 4)
    assert cluster.events("MoveUndone") == []


def test_a_scale_in_below_its_budget_takes_the_old_pod_back(cluster, operator):
    cluster.apply(budget(min_available=4))
    seen, _ = mid_surge(cluster)
    cluster.scale("web", 2)
    wait_undone(cluster, "scaled in")
    cluster.wait_no_leftovers()
    wait_for(lambda: len(cluster.pods()) == 2, "the ReplicaSet to drop a pod")
    assert seen.lowest_ready == 2


def test_a_scale_to_zero_under_a_budget(cluster, operator):
    cluster.apply(budget(min_available=4))
    mid_surge(cluster)
    cluster.scale("web", 0)
    settle(cluster, [0, 0], reason="NoPods")


def test_a_deleted_policy(cluster, operator):
    seen, originals = mid_surge(cluster)
    cluster.delete("spreadpolicies", "web")
    cluster.wait_no_leftovers()
    assert (names(cluster.pods()), seen.dip, evictions(operator)) == (originals, 0, [])


def test_a_policy_turned_to_observe(cluster, operator):
    _, originals = mid_surge(cluster)
    cluster.apply(policy(mode="Observe"))
    settle(cluster, [4, 0], reason="Observing")
    assert names(cluster.pods()) == originals


def test_a_deleted_workload_takes_its_record_along(cluster, operator):
    mid_surge(cluster)
    cluster.delete("deployments", "web")
    settle(cluster, [0, 0], reason="NoPods")
    ours = f"respread.io/namespace={cluster.namespace}"
    wait_for(lambda: not cluster.api.list("configmaps", labels=ours), "the record to go")


def test_a_namespace_that_terminates(cluster, operator):
    mid_surge(cluster)
    cluster.api.delete("namespaces", cluster.namespace)
    cluster.release_readiness()  # too late: it admits no eviction any more
    cluster.wait_no_leftovers()
    wait_for(lambda: operator.metric("respread_moves_in_flight") == 0, "its slot to be free")


@pytest.mark.parametrize("loss", ["not ready", "removed"])
def test_a_lost_target_node(cluster, operator, loss):
    seen, originals = mid_surge(cluster)
    if loss == "removed":
        cluster.nodes.remove("b1")
    else:
        cluster.nodes.set_ready("b1", ready=False)
    wait_undone(cluster, "b1")
    cluster.wait_no_leftovers()
    wait_for(lambda: names(cluster.pods()) == originals, "only the originals")
    cluster.release_readiness()
    cluster.add_node("b2", "b")
    settle(cluster, [2, 2])
    assert seen.dip == 0


def test_a_target_node_that_will_delete_the_replacement_in_a_while(cluster, operator):
    timed = {
        "key": "maintenance",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 600,
    }
    web = deployment(replicas=4, soft=ZONE, pod_spec={"tolerations": [timed]})
    seen, originals = mid_surge(cluster, web)
    cluster.nodes.taint("b1", "maintenance:NoExecute")
    wait_undone(cluster, "b1 has the taint maintenance:NoExecute")
    wait_for(lambda: names(cluster.pods()) == originals, "only the originals")
    cluster.release_readiness()
    cluster.add_node("b2", "b")
    settle(cluster, [2, 2])
    assert (set(map(node_of, cluster.pods())), seen.dip) == ({"a1", "b2"}, 0)


def mid_eviction(cluster):
    """The old pod is gone, and its replacement on b1 is not Ready yet."""
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=4, soft=ZONE), {"a1": 4})
    cluster.hold_readiness()
    cluster.apply(policy(rebalance={"strategy": "Evict"}))
    wait_steps(cluster, "Warming")


def test_a_rollout_after_an_eviction(cluster, operator):
    mid_eviction(cluster)
    cluster.patch("deployments", "web", NEW_VERSION)
    wait_for(lambda: cluster.events("MoveAbandoned"), "the move's end")
    cluster.release_readiness()
    cluster.wait_available()
    settle(cluster, [2, 2])


def test_a_workload_deleted_after_an_eviction(cluster, operator):
    mid_eviction(cluster)
    cluster.delete("deployments", "web")
    settle(cluster, [0, 0], reason="NoPods")


def test_a_target_node_lost_after_an_eviction(cluster, operator):
    mid_eviction(cluster)
    cluster.nodes.set_ready("b1", ready=False)
    settle(cluster, {"a": 3, "b": 1}, reason="DomainUnavailable")
    assert len(evictions(operator)) == 1


def test_a_drain_takes_the_released_pod(cluster, operator):
    mid_surge(cluster, maxPerHour=1)
    # With no --force, a drain refuses a pod that has no controller.
    cluster.kubectl("drain", "a1", "--pod-selector=respread.io/released", "--timeout=30s")
    cluster.nodes.cordon("a1", cordoned=False)
    cluster.release_readiness()
    settle(cluster, {"a": 3, "b": 1}, reason="RateLimited")
    assert evictions(operator) == []


def test_a_pod_protected_meanwhile_is_kept(cluster, operator):
    mid_surge(cluster)
    (old,) = cluster.list("pods", labels="respread.io/released")
    cluster.patch("pods", old, {"metadata": {"annotations": {"respread.io/protect": "true"}}})
    wait_undone(cluster, "respread.io/protect")
    cluster.release_readiness()
    settle(cluster, [2, 2])
    assert names([old]) <= names(cluster.pods())


def test_a_policy_deleted_while_nodes_are_closed(cluster, start_operator):
    start_operator(full=True, webhook=False)
    cluster.add_zones("ab")
    cluster.place(stateful_set("web", 2, affinity=PREFERS_A), {"a1": 2})
    cluster.hold_termination()
    cluster.apply(policy(rebalance={"steering": "Cordon"}))
    wait_steps(cluster, "Starting")
    wait_for(lambda: len(cluster.pods()) == 1, "the eviction")
    assert any("taint" in mark for mark in cluster.leftovers())
    cluster.delete("spreadpolicies", "web")
    cluster.wait_no_leftovers()


def test_sigterm_undoes_the_moves_in_flight(cluster, start_operator):
    operator = start_operator()
    seen, originals = mid_surge(cluster, moves=2)
    assert operator.stop() == 0
    assert (cluster.leftovers(), names(cluster.pods()), seen.dip) == ([], originals, 0)
    lease = cluster.api.get("leases", "respread", "respread-system")
    assert not lease["spec"].get("holderIdentity")


def test_a_replica_set_that_deletes_the_pod_just_released_goes_on_working(cluster, operator):
    chosen, deleting, released = [], threading.Event(), threading.Event()

    def scale_in_before_the_release(request):
        labels = (request["object"] or {}).get("metadata", {}).get("labels", {})
        if RELEASED in labels and not chosen:
            chosen.append(request["name"])
            cluster.patch("pods", chosen[0], {"metadata": {"annotations": {DELETION_COST: "-9"}}})
            cluster.scale("web", 3)
            deleting.wait(8)

    cluster.add_zones("ab")
    cluster.place(deployment(replicas=4, soft=ZONE), {"a1": 4})
    cluster.hold_termination()
    cluster.add_webhook(on_delete=lambda pod: (deleting.set(), released.wait(25)))
    Tripwire(cluster).intercept = scale_in_before_the_release
    cluster.apply(policy())
    wait_for(lambda: cluster.list("pods", labels=RELEASED) and deleting.is_set(), "the race")
    released.set()
    wait_for(lambda: chosen[0] not in names(cluster.pods("web")), "the ReplicaSet's deletion")
    cluster.scale("web", 6)
    wait_for(lambda: len(cluster.pods("web")) >= 6, "the ReplicaSet to make pods")
