"""Surges that take turns at a quota with room for one extra pod."""

import time

import pytest

from respread.sandbox.builders import deployment, policy, rolling
from respread.sandbox.objects import ZONE, is_terminating
from respread.sandbox.waiting import wait_for
from respread.sandbox.webhook import add_sidecar
from tests.e2e.kit.moves import names, quota, wait_told
from tests.e2e.kit.outcomes import settle, steering_of_moves
from tests.e2e.kit.readers import wait_placeholders

SCOPES = pytest.mark.parametrize(
    "scope", [{}, {"scopes": ["NotTerminating"]}], ids=["plain", "scoped"]
)


def strategies(operator):
    return {how.partition(",")[0] for how in steering_of_moves(operator)}


@SCOPES
@pytest.mark.parametrize(
    ("apps", "pods"), [(["web"], 4), (["web", "cart", "stock"], 2)], ids=["one", "three"]
)
def test_no_workload_is_evicted_while_a_surge_holds_the_quota(cluster, operator, scope, apps, pods):
    cluster.add_zones("ab")
    for app in apps:
        workload = deployment(app, strategy=rolling(1, 1), ready_after=1, termination=1)
        cluster.place(workload, {"a1": pods})
    quota(cluster, len(apps) * pods + 1, **scope)
    seen = [cluster.record(app) for app in apps]
    cluster.apply(policy(selector={}))
    for app in apps:
        cluster.wait_spread(app, [pods // 2] * 2)
    settle(cluster, [pods // 2] * 2)
    assert strategies(operator) == {"Surge"}
    assert [each.dip for each in seen] == [0] * len(apps)


@SCOPES
def test_status_names_a_terminating_pod_that_keeps_the_quota(cluster, operator, scope):
    cluster.add_zones("ab")
    cluster.place(deployment(strategy=rolling(1, 1)), {"a1": 2})
    cluster.place(deployment("cart"), {"a1": 1})
    (stuck,) = names(cluster.pods("cart"))
    quota(cluster, 3, **scope)
    cluster.hold_termination()
    cluster.scale("cart", 0)
    wait_for(lambda: is_terminating(cluster.get("pods", stuck)), "the pod to terminate")
    cluster.apply(policy())
    wait_told(cluster, f"waits for {stuck} to go")
    cluster.release_termination()
    settle(cluster, [1, 1])
    assert strategies(operator) == {"Surge"}


@pytest.mark.parametrize(
    ("apps", "layout", "spare"),
    [(["web"], [3, 3], 1), (["web"], [3, 3], 2), (["web", "cart", "stock"], [2, 1], 2)],
    ids=["room for one", "room for two", "three workloads"],
)
def test_no_pod_is_evicted_because_placeholders_fill_the_quota(
    cluster, operator, apps, layout, spare
):
    cluster.add_zones("ab")
    for app in apps:
        workload = deployment(app, strategy=rolling(1, 1), requests={"cpu": "1"})
        cluster.place(workload, dict(zip(["a1", "b1"], layout, strict=True)))
    pods = len(apps) * sum(layout)
    quota(cluster, pods + spare)
    seen = [cluster.record(app) for app in apps]
    zones = [{"topologyKey": ZONE, "domains": ["a", "b", "c"]}]
    cluster.apply(policy(selector={}, constraints=zones, prewarm={"mode": "OnDemand"}))
    wait_placeholders(cluster, "c" * spare)
    cluster.add_node("c1", "c", cpu=pods // 3)
    even = [sum(layout) // 3] * 3
    for app in apps:
        cluster.wait_spread(app, even)
    settle(cluster, even)
    assert strategies(operator) == {"Surge"}
    assert [each.dip for each in seen] == [0] * len(apps)


def test_no_placeholder_takes_the_quota_of_a_surge_that_has_begun(cluster, operator):
    def slow_for_the_workload(pod):
        if "app" in pod["metadata"]["labels"]:
            time.sleep(1)  # A placeholder would reach the quota first.

    cluster.add_zones("ab")
    cluster.place(deployment(strategy=rolling(1, 1)), {"a1": 3})
    quota(cluster, 4)
    cluster.add_webhook(on_create=slow_for_the_workload)
    zones = [{"topologyKey": ZONE, "domains": ["a", "b", "c"]}]
    cluster.apply(policy(constraints=zones, prewarm={"mode": "OnDemand"}))
    cluster.wait_spread("web", [2, 1])
    assert strategies(operator) == {"Surge"}


def test_a_placeholder_that_admission_enlarges_causes_no_eviction(cluster, operator):
    cluster.add_zones("ab")
    cluster.add_webhook(on_create=add_sidecar({"cpu": "100m"}))
    cluster.place(deployment(strategy=rolling(1, 1), requests={"cpu": "100m"}), {"a1": 6})
    quota(cluster, 0, hard={"requests.cpu": "1600m"})
    cluster.apply(policy(constraints=[ZONE], prewarm={"mode": "Always"}))
    cluster.wait_spread("web", [3, 3])
    assert strategies(operator) == {"Surge"}
