"""Moves whose writes or replacements the API server refuses."""

from respread.sandbox.builders import budget, deployment, policy, stateful_set
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import PREFERS_A, names, quota, steps, wait_refused, wait_steps, wait_told
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.kit.tripwire import Tripwire, record_at

EVICT = policy(rebalance={"strategy": "Evict"})


def lopsided(cluster, workload):
    cluster.add_zones("ab")
    cluster.place(workload, {"a1": 2})
    return names(cluster.pods())


def refusing(cluster, resource, code):
    def intercept(request):
        asked = "/".join(
            filter(None, (request["resource"]["resource"], request.get("subResource")))
        )
        return code if asked == resource else None

    tripwire = Tripwire(cluster)
    tripwire.intercept = intercept
    return tripwire


def test_no_pod_is_evicted_from_a_namespace_that_is_over_its_quota(cluster, operator):
    lopsided(cluster, deployment())
    quota(cluster, 1)
    wait_refused(cluster, "exceeded quota")
    cluster.apply(EVICT)
    wait_told(cluster, "exceeded quota")
    assert evictions(operator) == []


def test_no_pod_is_evicted_whose_service_account_has_gone(cluster, operator):
    cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "own"}})
    lopsided(cluster, deployment(pod_spec={"serviceAccountName": "own"}))
    cluster.delete("serviceaccounts", "own")
    wait_refused(cluster, "service account", pod_spec={"serviceAccountName": "own"})
    cluster.apply(EVICT)
    wait_told(cluster, "service account")
    assert evictions(operator) == []


def test_no_pod_of_a_stateful_set_is_evicted_past_a_new_limit_range(cluster, operator):
    lopsided(cluster, stateful_set("web", requests={"cpu": "100m"}))
    spec = {"limits": [{"type": "Container", "min": {"cpu": "1"}}]}
    cluster.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "floor"}, "spec": spec}
    )
    wait_refused(cluster, "minimum cpu usage", requests={"cpu": "100m"})
    cluster.apply(EVICT)
    wait_told(cluster, "minimum cpu usage")
    assert evictions(operator) == []


def test_a_refused_nomination_leaves_no_replacement_behind_its_gate(cluster, operator):
    lopsided(cluster, deployment(affinity=PREFERS_A))
    refusing(cluster, "pods/status", 403)
    cluster.apply(EVICT)
    wait_told(cluster, "tripped")
    cluster.wait_no_leftovers()
    cluster.wait_available()


def test_a_move_whose_writes_keep_failing_still_ends_with_its_policy(cluster, operator):
    lopsided(cluster, deployment(affinity=PREFERS_A))
    refusing(cluster, "pods/status", 503)
    cluster.apply(EVICT)
    wait_for(lambda: [w for w in operator.writes() if w.code == 503], "a nomination to fail")
    cluster.delete("spreadpolicies", "web")
    cluster.wait_no_leftovers()
    cluster.wait_available()


def test_a_release_that_fails_is_not_begun_again_and_again(cluster, operator):
    originals = lopsided(cluster, deployment())
    refusing(cluster, "pods", 503)
    cluster.apply(policy())
    wait_told(cluster, "tripped")
    assert settle(cluster, [2, 0], reason="BackingOff")
    assert names(cluster.pods()) == originals


def test_nothing_is_evicted_if_a_pod_fails_just_after_the_last_check(cluster, operator):
    last = max(lopsided(cluster, deployment()))
    tripwire, seen = Tripwire(cluster), cluster.record()

    def fail_a_pod(request):
        if record_at("Starting")(request):
            tripwire.intercept = lambda request: None
            cluster.set_pod_ready(last, False)
            seen.read()  # By now the API server has sent it to the watches.

    tripwire.intercept = fail_a_pod
    cluster.apply(EVICT)
    wait_for(lambda: cluster.events("MoveAbandoned") or evictions(operator), "the move's start")
    assert evictions(operator) == []


def test_moves_that_cannot_end_say_why_and_give_up_their_slots(cluster, start_operator):
    start_operator("--max-in-flight", "2")
    cluster.add_zones("ab")
    held, barred, third = views = [cluster.within(cluster.add_namespace()) for _ in range(3)]
    for view in views:
        view.place(deployment(), {"a1": 2})
    tripwire = Tripwire(cluster)
    for view in (held, barred):
        view.hold_readiness()
        view.apply(policy(rebalance={"timeout": "10s"}))
        wait_steps(view, "Warming")
        if view is held:
            # An undo would take the Ready newcomer, and ask no budget.
            held.apply(budget(min_available=3))
            held.release_readiness()
    tripwire.intercept = lambda request: request["namespace"] == barred.namespace and 403
    wait_told(held, "refused by PodDisruptionBudget web")
    wait_told(barred, "tripped")

    third.apply(policy())
    third.wait_spread("web", [1, 1])
    third.wait_reason("web", "WithinMaxSkew")
    assert (steps(held), steps(barred)) == (["Retiring"], ["Undoing"])
