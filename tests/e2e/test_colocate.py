"""`colocate` brings a policy's workloads onto the same nodes, and then leaves them alone."""

from tests.e2e.kit import HOST, ZONE, deployment, policy, wait_for, wait_witness_moved
from tests.e2e.kit.outcomes import evictions


def test_services_that_are_apart_come_together_and_stay_spread(cluster, operator):
    cluster.add_zones("abc", nodes=2)
    starts = {"web": "a1 b1 c1", "cart": "a1 b2 c2", "stock": "a2 b2 c1"}
    for app, nodes in starts.items():
        cluster.place(deployment(app, hard=[ZONE, HOST]), dict.fromkeys(nodes.split(), 1))
    recorders = [cluster.record(app) for app in starts]
    cluster.apply(policy(selector={}, colocate={"topologyKey": HOST}))
    wait_for(lambda: len(cluster.events("Moved")) >= 3, "three moves", describe=cluster.status)
    cluster.wait_reason("web", "WithinMaxSkew")
    layouts = [cluster.spread(app, HOST) for app in starts]
    assert layouts[0] == layouts[1] == layouts[2]
    assert cluster.spread() == {"a": 1, "b": 1, "c": 1}
    wait_witness_moved(cluster)
    # In each zone two of the three already share a node.
    assert len(evictions(operator)) == 3
    assert [seen.dip for seen in recorders] == [0, 0, 0]
    cluster.wait_no_leftovers()
