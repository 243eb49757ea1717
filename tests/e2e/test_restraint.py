"""When nothing should move, nothing does, and status says why."""

from datetime import UTC, datetime

from respread.sandbox.builders import budget, deployment, policy
from respread.sandbox.objects import HOST, ZONE, condition
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import stored_record
from tests.e2e.kit.outcomes import settle
from tests.e2e.kit.witness import wait_witness_moved


def assert_only_reports(cluster, operator, reason, **spec):
    cluster.apply(policy(**spec))
    found = cluster.wait_reason("web", reason)
    assert found["status"] == "False"
    assert condition(cluster.get("spreadpolicies", "web"), "Ready")["status"] == "True"
    wait_witness_moved(cluster)
    assert [w for w in operator.writes() if w.resource.startswith("pods")] == []
    return found["message"]


def test_constraints_that_conflict(cluster, operator):
    cluster.add_zones({"a": 3, "b": 1})
    cluster.place(deployment(replicas=4, hard=ZONE, soft=HOST), {"a1": 1, "a2": 1, "b1": 2})
    assert HOST in assert_only_reports(cluster, operator, "ConstraintsConflict")


def test_a_full_node_is_not_worth_a_swap(cluster, operator):
    cluster.add_node("n1", cpu="2")
    cluster.add_node("n2", cpu="8")
    cluster.add_node("n3", cpu="8")
    web = deployment(replicas=9, soft=HOST, requests={"cpu": "1"})
    cluster.place(web, {"n1": 2, "n2": 3, "n3": 4})
    assert "n1" in assert_only_reports(cluster, operator, "NoCapacity")


def test_a_zone_that_is_down_is_filled_only_when_it_is_back(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=3, soft=ZONE), {"a1": 3})
    cluster.nodes.set_ready("b1", ready=False)
    assert_only_reports(cluster, operator, "DomainUnavailable")
    cluster.nodes.set_ready("b1")
    settle(cluster, {"a": 2, "b": 1})


def test_the_preview_names_a_budget_that_would_refuse(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=3), {"a1": 3})
    cluster.apply(budget(name="keep-all", max_unavailable=0))
    assert_only_reports(
        cluster, operator, "Observing", mode="Observe", rebalance={"strategy": "Evict"}
    )
    (group,) = cluster.status()["groups"]
    assert len(group["moves"]) == 2
    assert [
        b
        for b in group["blockers"]
        if b["reason"] == "DisruptionBudget" and "keep-all" in b["message"]
    ]


def test_cordon_without_the_flag_is_not_permitted(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=3), {"a1": 3})
    message = assert_only_reports(
        cluster, operator, "NotPermitted", rebalance={"steering": "Cordon"}
    )
    assert "--allow-cordon" in message


def test_skew_must_last_before_anything_moves(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2), {"a1": 2})
    assert_only_reports(cluster, operator, "Stabilizing", rebalance={"stabilization": "1h"})
    cluster.apply(policy(rebalance={"stabilization": "2s"}))
    settle(cluster, [1, 1])


def test_the_hourly_rate_outlives_the_policy(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=3), {"a1": 3})
    seen = cluster.record()
    for _ in range(2):
        cluster.apply(policy(rebalance={"maxPerHour": 1}))
        cluster.wait_reason("web", "RateLimited")
        cluster.wait_no_leftovers()
        wait_witness_moved(cluster)
        cluster.delete("spreadpolicies", "web")
    assert seen.moves == 1


def test_a_balanced_cluster_sees_no_write_even_across_a_restart(cluster, start_operator):
    operator = start_operator()
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=3), {"a1": 2, "b1": 1})
    cluster.apply(policy())
    settle(cluster, [1, 1, 1])
    wait_for(lambda: cluster.events("WithinMaxSkew"), "the last Event")
    wait_witness_moved(cluster)  # Deleting its policy has every ended move archived.
    wait_for(lambda: not stored_record(cluster).get("ended"), "the move to reach the history")
    since = datetime.now(UTC)  # That write may not be in the audit log yet.
    cluster.patch("pods", cluster.pods()[0], {"metadata": {"annotations": {"note": "noise"}}})
    assert operator.stop() == 0
    operator.start()
    wait_witness_moved(cluster)
    assert [write for write in operator.writes() if write.time >= since] == []
    metadata = cluster.get("spreadpolicies", "web")["metadata"]
    assert not metadata.get("finalizers")
    assert not metadata.get("annotations")


def test_one_failing_policy_stops_no_other(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment("web", 3), {"a1": 3})
    cluster.place(deployment("api", 3), {"a1": 3})
    window = {"schedule": "0 22 * * *", "duration": "1h", "timeZone": "Mars/Olympus"}
    cluster.apply(policy("api", rebalance={"windows": [window]}), policy("web"))
    settle(cluster, [1, 1, 1])
    assert "Mars/Olympus" in cluster.wait_reason("api", "InvalidSpec", type="Stalled")["message"]
    assert cluster.spread("api") == {"a": 3, "b": 0, "c": 0}
    cluster.apply(policy("api"))
    settle(cluster, [1, 1, 1], app="api")
    assert not condition(cluster.get("spreadpolicies", "api"), "Stalled")


def test_of_two_policies_only_the_stronger_acts(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(replicas=3), {"a1": 3})
    lenient = policy(
        "lenient", app="web", priority=1, constraints=[{"topologyKey": ZONE, "maxSkew": 3}]
    )
    seen = cluster.record()
    cluster.apply(lenient, policy())
    assert "lenient" in cluster.wait_reason("web", "Shadowed")["message"]
    wait_witness_moved(cluster)
    assert seen.moves == 0
    cluster.delete("spreadpolicies", "lenient")
    settle(cluster, [1, 1, 1])
