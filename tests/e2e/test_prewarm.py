"""`OnDemand`: placeholders bring nodes to missing and full zones, and then make way."""

import threading
import time
from datetime import datetime

from tests.e2e.kit import (
    ZONE,
    NodeGroup,
    condition,
    deployment,
    name_of,
    policy,
    wait_for,
    wait_witness_moved,
)
from tests.e2e.kit.moves import names, stored_record, wait_refused
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.kit.readers import (
    group_status,
    placeholders,
    plan_text,
    planned_group,
    pod_writes,
    wait_placeholders,
)
from tests.e2e.kit.tripwire import Tripwire, nomination

THREE_ZONES = {"topologyKey": ZONE, "domains": ["a", "b", "c"]}
ONE_CPU = {"cpu": "1"}
# Closed windows keep placeholders on their node.
NEVER = {"windows": [{"schedule": "0 0 29 2 *", "duration": "1m"}]}


def on_demand(**spec):
    return policy(constraints=[THREE_ZONES], prewarm={"mode": "OnDemand"}, **spec)


def two_zones_of_three(cluster, **options):
    cluster.add_zones("ab")
    web = deployment(requests=ONE_CPU, **(options or {"soft": ZONE}))
    cluster.place(web, {"a1": 3, "b1": 3})
    return cluster.record()


def quota(**hard):
    metadata = {"name": "limits"}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": metadata,
        "spec": {"hard": hard},
    }


def test_a_missing_zone_gets_a_node_before_any_pod_moves(cluster, operator):
    seen = two_zones_of_three(cluster)
    cluster.apply(on_demand())
    wait_placeholders(cluster, "cc")
    cluster.wait_reason("web", "Prewarming")
    wait_witness_moved(cluster)
    assert (seen.created, seen.removed) == ([], [])

    # The placeholders fill this node, so each move has to take one's place.
    autoscaler = cluster.autoscale(NodeGroup("c", cpu=2), delay=0.5)
    settle(cluster, [2, 2, 2])
    assert (seen.moves, seen.dip, len(seen.created)) == (2, 0, 2)
    assert autoscaler.added == ["c-auto1"]
    assert len(cluster.events("PlaceholderCreated")) == 2


def test_workloads_that_share_a_new_node_each_get_their_placeholders_room(cluster, operator):
    apps = ["web", "cart", "stock", "search"]
    cluster.add_zones("ab")
    for app in apps:
        cluster.place(deployment(app, soft=ZONE, requests=ONE_CPU), {"a1": 2, "b1": 1})
    recorders = [cluster.record(app) for app in apps]
    cluster.apply(on_demand(selector={}))
    wait_placeholders(cluster, "cccc")
    cluster.add_node("c1", "c", cpu=4)
    settle(cluster, [1, 1, 1])
    assert [(seen.moves, seen.dip) for seen in recorders] == [(1, 0)] * 4
    assert len(cluster.events("PlaceholderCreated")) == 4


def test_a_replacement_is_not_refused_while_another_and_its_placeholder_both_count(
    cluster, operator
):
    cluster.add_zones("ab")
    for app in ("web", "cart"):
        cluster.place(deployment(app, soft=ZONE, requests=ONE_CPU), {"a1": 2, "b1": 1})
    recorders = [cluster.record(app) for app in ("web", "cart")]
    cluster.apply(on_demand(rebalance=NEVER))
    wait_placeholders(cluster, "c")
    cluster.add_node("c1", "c", cpu=2)
    wait_placeholders(cluster, "c", running=True)
    nominating, deleting = threading.Event(), threading.Event()

    def overlap(request):
        if nomination(request) and request["name"].startswith("cart"):
            nominating.set()
            deleting.wait(4)
        elif request["operation"] == "DELETE" and not deleting.is_set():
            deleting.set()
            time.sleep(1)  # A slow admission webhook: cart is ready to be scheduled meanwhile.

    Tripwire(cluster).intercept = overlap
    cluster.apply(policy("cart", constraints=[THREE_ZONES]))
    wait_for(nominating.is_set, "cart's move to the room beside the placeholder")
    cluster.apply(on_demand())
    settle(cluster, [1, 1, 1])
    settle(cluster, [1, 1, 1], app="cart")
    assert [(seen.moves, len(seen.created)) for seen in recorders] == [(1, 1)] * 2


def test_a_full_zone_gets_a_node_and_its_tenants_stay(cluster, operator):
    cluster.add_node("c1", "c", cpu=1)
    cluster.place(deployment("tenant", requests=ONE_CPU), {"c1": 1})
    seen, tenants = two_zones_of_three(cluster), cluster.record("tenant")
    autoscaler = cluster.autoscale(*(NodeGroup(zone, cpu=1) for zone in "abc"), delay=0.5)
    cluster.apply(policy(prewarm={"mode": "OnDemand"}))
    settle(cluster, [2, 2, 2])
    assert (seen.moves, seen.dip, tenants.moves) == (2, 0, 0)
    assert autoscaler.added == ["c-auto1", "c-auto2"]


def test_placeholders_pass_a_restricted_namespace_and_are_not_the_workloads(cluster, operator):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster = cluster.within(cluster.add_namespace(labels=restricted))
    two_zones_of_three(cluster, soft=ZONE, labels={"team": "shop"})
    cluster.autoscale(NodeGroup("c"), delay=0)
    cluster.apply(on_demand(selector={}, rebalance=NEVER))
    for pod in wait_placeholders(cluster, "cc", running=True):
        # The API server copies the node's topology labels to a pod as it is bound.
        ours_or_the_nodes = ("respread.io/", "topology.kubernetes.io/")
        assert all(label.startswith(ours_or_the_nodes) for label in pod["metadata"]["labels"])
        assert "runAsUser" not in str(pod["spec"])
        assert pod["spec"]["priority"] == -10
        assert pod["spec"]["containers"][0]["resources"]["requests"] == ONE_CPU
    cluster.wait_reason("web", "OutsideWindow")
    (group,) = cluster.status()["groups"]
    assert (group["pods"], group.get("pending", 0)) == (6, 0)
    assert group["constraints"][0]["domains"] == {"a": 3, "b": 3, "c": 0}


def test_a_quota_that_refuses_a_placeholder_is_reported(cluster, operator):
    seen = two_zones_of_three(cluster)
    cluster.apply(quota(pods="6"))
    wait_refused(cluster, "exceeded quota")
    cluster.apply(on_demand())
    message = cluster.wait_reason("web", "PrewarmFailed")["message"]
    assert "exceeded quota: limits" in message
    wait_witness_moved(cluster)
    assert len(pod_writes(operator)) == 1  # no second try during the back-off
    assert (placeholders(cluster), seen.removed) == ([], [])


def test_observe_status_and_plan_show_the_placeholders_that_are_then_made(cluster, operator):
    two_zones_of_three(cluster)
    cluster.apply(on_demand(mode="Observe"))
    cluster.wait_reason("web", "Observing")
    shown = [(each["name"], each["domain"]) for each in group_status(cluster)["placeholders"]]
    assert [domain for _, domain in shown] == ["c", "c"]
    assert [(p["name"], p["domain"]) for p in planned_group(cluster)["placeholders"]] == shown
    assert f"{shown[0][0]}  for {ZONE}=c" in plan_text(cluster)
    assert pod_writes(operator) == []

    cluster.apply(on_demand())
    assert names(wait_placeholders(cluster, "cc")) == {name for name, _ in shown}
    cluster.wait_reason("web", "Prewarming")
    assert [each["name"] for each in group_status(cluster)["placeholders"]] == sorted(
        map(name_of, placeholders(cluster))
    )

    cluster.apply(policy(constraints=[THREE_ZONES]))
    settle(cluster, [3, 3], reason="DomainMissing")


def test_too_few_domains_with_no_names_asks_for_them(cluster, operator):
    two_zones_of_three(cluster)
    constraint = {"topologyKey": ZONE, "minDomains": 3}
    cluster.apply(policy(constraints=[constraint], prewarm={"mode": "OnDemand"}))
    assert "domains" in cluster.wait_reason("web", "DomainMissing")["message"]
    assert placeholders(cluster) == []


def test_with_no_webhook_placeholders_hold_a_young_node_and_then_make_way(cluster, start_operator):
    start_operator("--min-node-age", "3s", webhook=False)
    seen = two_zones_of_three(cluster, hard=ZONE)
    autoscaler = cluster.autoscale(NodeGroup("c", cpu=2), delay=0.5, idle=1)
    cluster.apply(on_demand())
    settle(cluster, [2, 2, 2])
    assert (seen.moves, seen.dip, len(seen.created)) == (2, 0, 2)
    assert (autoscaler.added, autoscaler.removed) == (["c-auto1"], [])
    joined = condition(cluster.api.get("nodes", "c-auto1"), "Ready")["lastTransitionTime"]
    moved = cluster.get("pods", seen.created[0])["metadata"]["creationTimestamp"]
    assert (datetime.fromisoformat(moved) - datetime.fromisoformat(joined)).total_seconds() >= 3


def test_with_no_webhook_a_waiting_placeholder_does_not_take_a_moves_room(cluster, start_operator):
    start_operator(webhook=False)
    seen = two_zones_of_three(cluster)
    cluster.apply(on_demand())
    wait_placeholders(cluster, "cc")
    cluster.add_node("c1", "c", cpu=1)
    wait_for(lambda: cluster.events("Moved"), "a move to the one slot", timeout=25)
    wait_placeholders(cluster, "c")
    assert (cluster.spread()["c"], seen.moves, seen.dip) == (1, 1, 0)


def test_a_zone_that_is_out_of_stock_is_reported_and_left_for_a_while(cluster, start_operator):
    operator = start_operator("--placeholder-timeout", "6s")
    seen = two_zones_of_three(cluster)
    autoscaler = cluster.autoscale(NodeGroup("c", in_stock=False))
    cluster.apply(on_demand())
    cluster.wait_reason("web", "PrewarmFailed")
    cluster.wait_no_leftovers()
    wait_for(lambda: "out of stock" in group_status(cluster)["message"], "the cause in status")
    assert f"{ZONE}=c until 20" in group_status(cluster)["message"]
    assert "NotTriggerScaleUp" in group_status(cluster)["message"]
    assert autoscaler.out_of_stock == {"c"}

    # Both may be written after status.
    wait_for(lambda: cluster.events("PrewarmFailed"), "the warning")
    wait_for(lambda: stored_record(cluster).get("prewarmBackoff"), "the back-off to be stored")
    operator.kill()
    operator.start().wait_leading()
    wait_witness_moved(cluster)
    assert placeholders(cluster) == []
    # A deletion is sent again if the watch is slow to show it.
    verbs = [w.verb for w in pod_writes(operator) if (w.verb, w.code) != ("delete", 404)]
    assert sorted(verbs) == ["create"] * 2 + ["delete"] * 2
    assert (evictions(operator), seen.created, seen.removed) == ([], [], [])
    assert {event["type"] for event in cluster.events("PrewarmFailed")} == {"Warning"}


def test_placeholders_go_with_their_policy_while_the_operator_is_down(cluster, start_operator):
    operator = start_operator()
    seen = two_zones_of_three(cluster)
    cluster.apply(on_demand())
    wait_placeholders(cluster, "cc")
    operator.kill()
    cluster.delete("spreadpolicies", "web")
    # The garbage collector looks for new kinds, such as ours, every 30 s.
    cluster.wait_no_leftovers(timeout=120)
    assert seen.removed == []
