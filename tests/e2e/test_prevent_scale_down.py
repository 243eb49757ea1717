"""`prevent.scaleDown`: deletion costs that make the real ReplicaSet controller scale in evenly."""

from tests.e2e.kit import ZONE, deployment, name_of, policy, wait_witness_moved
from tests.e2e.kit.moves import names, wait_steps
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.kit.readers import COST, costs, pod_writes, wait_costs

ON = {"scaleDown": True}


def place_seen(cluster, workload, layout):
    """Costs that are planned before the operator has seen every pod Ready get written again."""
    cluster.place(workload, layout)
    wait_witness_moved(cluster)


def scale_in(cluster, replicas):
    cluster.scale("web", replicas)
    cluster.wait_available()
    return sorted(cluster.spread().values())


def set_cost(cluster, pod, cost):
    cluster.patch("pods", pod, {"metadata": {"annotations": {COST: str(cost)}}})


def test_a_zone_whose_pods_share_a_node_keeps_its_share(cluster, operator):
    nodes = cluster.add_zones({"a": 4, "b": 4, "c": 1})
    place_seen(cluster, deployment(hard=ZONE), dict.fromkeys(nodes, 1) | {"c1": 4})
    cluster.apply(policy(prevent=ON))
    wait_costs(cluster, 12)
    seen = cluster.record()
    assert scale_in(cluster, 6) == [2, 2, 2]
    cluster.wait_reason("web", "WithinMaxSkew")
    assert scale_in(cluster, 4) == [1, 1, 2]
    assert scale_in(cluster, 3) == [1, 1, 1]
    assert (seen.created, evictions(operator)) == ([], [])


def test_one_more_replica_than_a_hundred_rewrites_few_costs(cluster, operator):
    cluster.add_zones("abc")
    place_seen(cluster, deployment(hard=ZONE), {"a1": 34, "b1": 33, "c1": 33})
    cluster.apply(policy(prevent=ON))
    wait_costs(cluster, 100)
    wait_witness_moved(cluster)
    assert len(pod_writes(operator)) <= 100
    operator.mark()
    cluster.scale("web", 101)
    cluster.wait_available()
    wait_costs(cluster, 101)
    wait_witness_moved(cluster)
    assert len(pod_writes(operator)) <= 5


def test_turning_it_off_removes_our_costs_and_leaves_those_of_others(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(hard=ZONE), {"a1": 2, "b1": 2, "c1": 2})
    before, after, *_ = map(name_of, cluster.pods())
    set_cost(cluster, before, 1000)
    cluster.apply(policy(prevent=ON))
    wait_costs(cluster, 6)
    set_cost(cluster, after, 7)
    theirs = {before: 1000, after: 7}
    wait_witness_moved(cluster)
    assert theirs.items() <= costs(cluster).items()

    cluster.apply(policy())
    cluster.wait_no_leftovers()
    assert costs(cluster) == theirs

    cluster.apply(policy(prevent=ON))
    wait_costs(cluster, 6)
    cluster.delete("spreadpolicies", "web")
    cluster.wait_no_leftovers()
    assert costs(cluster) == theirs


def test_costs_and_the_undoing_of_a_surge_leave_each_other_alone(cluster, operator):
    cluster.add_zones("ab")
    place_seen(cluster, deployment(soft=ZONE), {"a1": 3, "b1": 1})
    originals = names(cluster.pods())
    cluster.apply(policy(prevent=ON, rebalance={"stabilization": "1h"}))
    standing = wait_costs(cluster, 4)
    seen = cluster.record()

    cluster.hold_readiness()  # A surge whose replacement is Ready is not undone.
    cluster.apply(policy(prevent=ON, rebalance={"minReady": "1s"}))
    wait_steps(cluster, "Warming")
    during = wait_costs(cluster, 5)
    (replacement,) = during.keys() - originals
    assert during.pop(replacement) > max(standing.values())
    assert during == standing
    cluster.apply(policy(prevent=ON, rebalance={"stabilization": "1h"}))
    wait_steps(cluster)
    assert names(cluster.pods()) == originals
    cluster.release_readiness()
    wait_witness_moved(cluster)
    assert costs(cluster) == standing
    assert (seen.removed, seen.dip) == (seen.created, 0)

    cluster.apply(policy(prevent=ON))
    cluster.wait_spread("web", [2, 2])
    cluster.wait_reason("web", "WithinMaxSkew")
    wait_costs(cluster, 4)
    assert scale_in(cluster, 2) == [1, 1]
    cluster.apply(policy())
    settle(cluster, [1, 1])
