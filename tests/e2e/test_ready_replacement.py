"""Tests that no interruption drops a Ready replacement, since a budget may have spent it."""

import pytest

from respread.model import marks
from tests.e2e.kit import ZONE, ApiError, budget, deployment, is_ready, name_of, policy, wait_for
from tests.e2e.kit.moves import mid_surge, names, new_pods, stored_record, wait_steps, wait_told
from tests.e2e.kit.outcomes import settle
from tests.e2e.kit.tripwire import Tripwire
from tests.e2e.test_cleanup import cleanup


class SharedBudget:
    """Two Deployments of three under one budget, and a surge whose replacement is not Ready."""

    def __init__(self, cluster, **rebalance):
        self.cluster = cluster
        cluster.add_zones("ab")
        for app in ("web", "api"):
            cluster.place(deployment(app, 3, soft=ZONE), {"a1": 3})
        shared = budget(max_unavailable=1)
        both = {"key": "app", "operator": "In", "values": ["web", "api"]}
        shared["spec"]["selector"] = {"matchExpressions": [both]}
        cluster.apply(shared)
        self.originals = names(cluster.pods())
        self.seen = cluster.record()
        cluster.hold_readiness()
        cluster.apply(policy(rebalance=rebalance))
        wait_steps(cluster, "Warming")
        (self.old,) = cluster.list("pods", labels=marks.RELEASED)
        (self.new,) = new_pods(cluster, self.originals)

    def spend(self):
        """Let the replacement turn Ready, and evict as many pods of the other as that allows."""
        cluster = self.cluster
        cluster.release_readiness()
        wait_for(lambda: is_ready(cluster.get("pods", self.new)), "the replacement to be Ready")
        cluster.hold_readiness()
        for pod in cluster.pods("api")[:2]:
            wait_for(lambda pod=pod: self._evicted(pod), "the budget to allow an eviction")

    def _evicted(self, pod):
        api, name = self.cluster.api, name_of(pod)
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        try:
            return api.request(
                "POST", api.path("pods", name, self.cluster.namespace, "eviction"), body
            )
        except ApiError as error:
            assert error.status == 429
            return None

    def wait_decided(self):
        def decided():
            moves = stored_record(self.cluster)["moves"]
            return not moves or moves[0]["stuck"]

        wait_for(decided, "the operator to keep both pods, or end the move")

    def assert_both_kept(self):
        assert sum(map(is_ready, self.cluster.pods())) == 5
        assert self.seen.removed == []
        assert len(stored_record(self.cluster)["moves"]) == 1

    def assert_finished_once_the_budget_allows(self):
        self.cluster.release_readiness()
        self.cluster.wait_no_leftovers()
        assert (self.seen.removed, self.seen.dip) == ([name_of(self.old)], 0)


def protect(cluster, pod, value):
    cluster.patch("pods", pod, {"metadata": {"annotations": {marks.PROTECT: value}}})


INTERRUPTIONS = {
    "target cordoned": lambda cluster: cluster.nodes.cordon("b1"),
    "policy changed": lambda cluster: cluster.apply(policy(mode="Observe")),
    "policy deleted": lambda cluster: cluster.delete("spreadpolicies", "web"),
}


@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_a_spent_replacement_outlives_the_plan(cluster, operator, interruption):
    surge = SharedBudget(cluster, minReady="6s")
    surge.spend()
    INTERRUPTIONS[interruption](cluster)
    surge.wait_decided()
    surge.assert_both_kept()
    surge.assert_finished_once_the_budget_allows()


@pytest.mark.parametrize("remedy", ["remove the mark", "delete the pod"])
def test_a_protected_pod_stays_beside_its_spent_replacement(cluster, operator, remedy):
    surge = SharedBudget(cluster, minReady="6s")
    surge.spend()
    protect(cluster, surge.old, "true")
    surge.wait_decided()
    surge.assert_both_kept()
    wait_told(cluster, marks.PROTECT)
    wait_told(cluster, remedy)
    if remedy == "remove the mark":
        protect(cluster, surge.old, None)
    else:
        cluster.delete("pods", surge.old)
    surge.assert_finished_once_the_budget_allows()


def test_a_spent_replacement_outlives_sigterm_a_pause_and_cleanup(cluster, start_operator):
    operator = start_operator()
    surge = SharedBudget(cluster, minReady="6s")
    surge.spend()
    assert operator.stop() == 0
    surge.assert_both_kept()

    done = cleanup(cluster)
    assert done.returncode == 1
    assert f"Left the move of {cluster.namespace}/{name_of(surge.old)}" in done.stdout
    assert "PodDisruptionBudget web" in done.stdout
    surge.assert_both_kept()

    start_operator("--paused")
    wait_for(lambda: "Paused" in str(cluster.status()) or "refused" in str(cluster.status()), "it")
    surge.assert_both_kept()
    surge.assert_finished_once_the_budget_allows()


def test_a_replacement_that_turns_ready_while_its_timeout_is_being_handled(cluster, operator):
    tripwire = Tripwire(cluster)
    surge = SharedBudget(cluster, timeout="6s")
    spent = []

    def spend_during_the_undo(request):
        notes = (request["object"] or {}).get("metadata", {}).get("annotations", {})
        if notes.get(marks.DELETION_COST, "").startswith("-"):
            tripwire.intercept = lambda request: None
            spent.append(surge.spend())

    tripwire.intercept = spend_during_the_undo
    wait_for(lambda: spent, "the undo to begin")
    surge.wait_decided()
    wait_for(lambda: "refused" in str(cluster.status()) or surge.seen.removed, "its eviction")
    surge.assert_both_kept()
    surge.assert_finished_once_the_budget_allows()


def test_a_stray_pod_beside_a_ready_replacement_is_evicted(cluster, start_operator):
    operator = start_operator()
    surge = SharedBudget(cluster)
    operator.kill()
    surge.spend()
    cluster.apply(policy(mode="Observe"))
    cluster.api.delete_all("configmaps", marks.SYSTEM_NAMESPACE, labels=marks.RECORD)
    operator.start()
    wait_for(lambda: 429 in [w.code for w in operator.writes()] or surge.seen.removed, "a try")
    assert surge.seen.removed == []
    surge.assert_finished_once_the_budget_allows()


def wait_counted_ready(cluster, count):
    """A ReplicaSet drops a Ready pod first if its own watch has yet to show it Ready."""

    def counted():
        (replica_set,) = cluster.list("replicasets")
        return replica_set["status"].get("readyReplicas") == count

    wait_for(counted, f"the ReplicaSet to count {count} Ready pods")


def test_a_scale_in_keeps_the_replacement_and_the_move(cluster, operator):
    seen, originals = mid_surge(cluster, minReady="5s", maxPerHour=1)
    (new,) = new_pods(cluster, originals)
    wait_for(lambda: "deletion-cost" in str(cluster.leftovers()), "the replacement's cost", 20)
    cluster.release_readiness()
    wait_for(lambda: seen.read().ready == 5, "the replacement to be Ready")
    wait_counted_ready(cluster, 4)
    cluster.scale("web", 3)
    settle(cluster, {"a": 2, "b": 1})
    assert name_of(new) in names(cluster.pods())
    assert (seen.lowest_ready, cluster.events("MoveUndone")) == (3, [])


def test_a_scale_in_drops_the_replacement_before_a_pod_that_its_user_wants_kept(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=3, soft=ZONE), {"a1": 3})
    busy = sorted(names(cluster.pods()))[:2]
    for name in busy:
        cluster.patch("pods", name, {"metadata": {"annotations": {marks.DELETION_COST: "100"}}})
    cluster.apply(policy(rebalance={"minReady": "30s", "maxPerHour": 1}))
    wait_for(lambda: marks.OUR_COST in str(cluster.pods()), "the replacement's cost", 20)
    wait_for(lambda: sum(map(is_ready, cluster.pods())) == 4, "the replacement to be Ready")
    wait_counted_ready(cluster, 3)
    cluster.scale("web", 2)
    wait_for(lambda: len(cluster.pods()) == 2, "the scale-in, and the surplus pod to go", 45)
    assert names(cluster.pods()) == set(busy)


def test_a_scale_in_drops_another_pod_that_is_not_ready_before_the_replacement(cluster, operator):
    seen, originals = mid_surge(cluster, maxPerHour=1)
    (new,) = new_pods(cluster, originals)
    assert "deletion-cost" not in str(cluster.leftovers())
    failing = cluster.list("pods", labels=marks.TEMPLATE_HASH, fields="spec.nodeName=a1")[0]
    cluster.patch("pods", failing, {"metadata": {"annotations": {marks.DELETION_COST: "5"}}})
    cluster.set_pod_ready(failing, False)
    wait_for(lambda: "deletion-cost" in str(cluster.leftovers()), "the replacement's cost", 20)
    cluster.scale("web", 3)
    wait_for(lambda: name_of(failing) not in names(cluster.pods()), "the scale-in")
    cluster.release_readiness()
    settle(cluster, {"a": 2, "b": 1})
    assert name_of(new) in names(cluster.pods())
    assert (seen.lowest_ready, cluster.events("MoveUndone")) == (3, [])


def test_a_scale_in_keeps_a_ready_replacement_while_the_old_pod_has_to_stay(cluster, operator):
    # With one pod on each node, a ReplicaSet that sees no cost drops the newest Ready pod.
    cluster.add_zones("a", 3)
    cluster.add_zones("b")
    cluster.place(deployment(replicas=3, soft=ZONE), {"a1": 1, "a2": 1, "a3": 1})
    originals = names(cluster.pods())
    cluster.hold_readiness()
    cluster.apply(policy())
    wait_steps(cluster, "Warming")
    (new,), (old,) = new_pods(cluster, originals), cluster.list("pods", labels=marks.RELEASED)
    operator.freeze()  # It would undo the move if it saw the mark before the replacement is Ready.
    protect(cluster, old, "true")
    cluster.release_readiness()
    wait_counted_ready(cluster, 3)
    operator.thaw()
    wait_for(lambda: "deletion-cost" in str(cluster.leftovers()), "the replacement's cost", 20)
    cluster.scale("web", 2)
    wait_for(lambda: len(cluster.pods()) == 3, "the scale-in")
    assert {name_of(new), name_of(old)} < names(cluster.pods())


def test_a_scale_out_keeps_a_move_that_still_gains(cluster, operator):
    seen, originals = mid_surge(cluster, maxPerHour=1)
    (new,) = new_pods(cluster, originals)
    cluster.scale("web", 6)
    cluster.wait_spread("web", {"a": 4, "b": 3})
    cluster.release_readiness()
    settle(cluster, [3, 3])
    assert name_of(new) in names(cluster.pods())
    assert (seen.moves, seen.dip, cluster.events("MoveUndone")) == (1, 0, [])


def test_a_scale_out_that_fills_the_zone_ends_the_move(cluster, operator):
    seen, originals = mid_surge(cluster, deployment(replicas=4, hard=ZONE))
    cluster.scale("web", 7)
    (undone,) = wait_for(lambda: cluster.events("MoveUndone"), "the undo")
    assert "would gain nothing" in undone["message"]
    cluster.release_readiness()
    settle(cluster, [4, 3])
    assert (originals <= names(cluster.pods()), seen.dip) == (True, 0)
