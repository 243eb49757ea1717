"""Workloads that one hard constraint counts together, and that move at the same time."""

from respread.sandbox.builders import deployment, policy, rolling
from respread.sandbox.objects import HOST, ZONE
from tests.e2e.kit.moves import wait_steps, wait_told


def test_no_pod_is_evicted_while_another_groups_surge_fills_the_zone(cluster, operator):
    cluster.add_zones("ab", nodes=2)
    layout = {"a1": 2, "b1": 1, "b2": 1}  # The only move is from a1 to a2.
    both = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "cart"]}]}
    web = deployment(hard=ZONE, spread={"labelSelector": both}, strategy=rolling(1, 1))
    cluster.place(web, layout)
    cluster.place(deployment("cart"), layout)
    seen = cluster.record()
    hosts = [{"topologyKey": HOST}]
    cluster.hold_readiness()
    cluster.apply(policy("cart", constraints=hosts))
    wait_steps(cluster, "Warming", name="cart")
    cluster.apply(policy(constraints=hosts))
    wait_told(cluster, "next surge waits")
    cluster.release_readiness()
    cluster.wait_reason("web", "WithinMaxSkew")
    cluster.wait_no_leftovers()
    assert (seen.moves, seen.dip) == (1, 0)
