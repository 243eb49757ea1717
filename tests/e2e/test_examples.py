"""Each folder of `examples/`, applied as it stands, does what its README says."""

from collections import Counter
from itertools import combinations
from pathlib import Path

from respread.sandbox.nodes import node
from tests.e2e.kit import HOST, ZONE, NodeGroup, name_of, node_of, wait_for, wait_witness_moved
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.kit.readers import wait_costs, wait_placeholders

EXAMPLES = Path(__file__).parents[2] / "examples"
CAPACITY = "karpenter.sh/capacity-type"
SERVICES = ("storefront", "cart", "catalog")
DRAIN_FLAGS = "--ignore-daemonsets --delete-emptydir-data"  # The operator's pods have an emptyDir.


def apply(cluster, example, *apps):
    cluster.kubectl("apply", "-f", EXAMPLES / example)
    for app in apps:
        cluster.wait_available(app)


def drain(cluster, *nodes):
    cluster.kubectl("drain", *nodes, *DRAIN_FLAGS.split())


def test_every_example_is_listed_and_tested():
    folders = [path.name for path in EXAMPLES.iterdir() if path.is_dir()]
    assert len(folders) == 6
    for folder in folders:
        assert f"]({folder})" in (EXAMPLES / "README.md").read_text()
        page = (EXAMPLES / folder / "README.md").read_text()
        assert f"apply -f examples/{folder}\n" in page
        assert page.count("\nkubectl drain") == page.count(DRAIN_FLAGS)
        assert f'apply(cluster, "{folder}"' in Path(__file__).read_text()


def test_a_control_plane_is_spread_again_after_upgrades(cluster, operator):
    cluster.add_zones("a", nodes=3)
    apply(cluster, "ha-control-plane", "discovery")
    cluster.kubectl("set", "image", "deployment/discovery", "*=busybox:1.37")
    cluster.wait_available("discovery")
    settle(cluster, [2, 1, 1], app="discovery", key=HOST)

    layout = cluster.spread("discovery", HOST)
    upgraded = min(layout, key=layout.get)
    drain(cluster, upgraded)
    cluster.wait_available("discovery")
    cluster.wait_spread("discovery", [2, 2, 0], HOST)
    seen = cluster.record("discovery")
    cluster.kubectl("uncordon", upgraded)
    settle(cluster, [2, 1, 1], app="discovery", key=HOST)
    assert (seen.moves, seen.dip) == (1, 0)


def test_another_operators_deployment_is_spread_and_never_written(cluster, operator):
    cluster.add_zones("a", nodes=3)
    seen = cluster.record("permissions")
    apply(cluster, "operator-managed", "permissions")
    owner = cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "owner"}})
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "controller": True}
    references = [reference | {"uid": owner["metadata"]["uid"]}]
    cluster.patch("deployments", "permissions", {"metadata": {"ownerReferences": references}})
    stored = cluster.get("deployments", "permissions")
    settle(cluster, [1, 1, 1], app="permissions", key=HOST)
    assert seen.moves == 0  # With one zone there is nothing to do.

    seen = cluster.record("permissions")
    cluster.add_zones("bc")
    settle(cluster, [1, 1, 1], app="permissions")
    assert (seen.moves, seen.dip) == (2, 0)
    for name in seen.created:
        injected = cluster.get("pods", name)["spec"]["topologySpreadConstraints"]
        assert [each["topologyKey"] for each in injected] == [ZONE, HOST]
    assert cluster.get("deployments", "permissions")["spec"] == stored["spec"]
    assert not [w for w in operator.writes() if w.resource.startswith(("deploy", "replicasets"))]


def test_an_empty_zone_gets_a_node_and_its_share(cluster, operator):
    pool = {"labels": {"karpenter.sh/nodepool": "default"}, "cpu": 4}
    zones = [f"eu-west-1{letter}" for letter in "abc"]
    cluster.add_zones(zones[:2], **pool)
    apply(cluster, "empty-zone", "checkout")
    wait_placeholders(cluster, ["eu-west-1c"] * 2)
    cluster.wait_reason("checkout", "Prewarming")
    seen = cluster.record("checkout")
    autoscaler = cluster.autoscale(*(NodeGroup(zone, **pool) for zone in zones), delay=0.5)
    settle(cluster, dict.fromkeys(zones, 2), app="checkout")
    assert (seen.moves, seen.dip, autoscaler.added) == (2, 0, ["eu-west-1c-auto1"])


def spread_and_together(cluster, replicas):
    """Within both constraints, and of any two services the smaller is beside the larger."""
    layouts = [cluster.spread(app, key) for app in SERVICES for key in (ZONE, HOST)]
    hosts = [Counter(layout) for layout in layouts[1::2]]
    return (
        [layout.total() for layout in hosts] == list(replicas)
        and all(max(layout.values()) - min(layout.values()) <= 1 for layout in layouts)
        and all(one <= other or other <= one for one, other in combinations(hosts, 2))
    )


def scale_services(cluster, *replicas):
    for app, count in zip(SERVICES, replicas, strict=True):
        cluster.scale(app, count)
    wait_for(
        lambda: spread_and_together(cluster, replicas),
        f"{replicas} replicas to be spread and together",
        describe=lambda: [cluster.spread(app, HOST) for app in SERVICES],
    )
    cluster.wait_reason("shop", "WithinMaxSkew")
    for app, count in zip(SERVICES, replicas, strict=True):
        cluster.wait_available(app)
        wait_costs(cluster, count, app)
    assert spread_and_together(cluster, replicas)


def test_services_stay_spread_and_together_at_every_size(cluster, operator):
    cluster.add_zones("abc", nodes=2)
    apply(cluster, "colocated-services", *SERVICES)
    scale_services(cluster, 6, 6, 6)
    assert evictions(operator) == []
    recorders = [cluster.record(app) for app in SERVICES]

    scale_services(cluster, 3, 3, 3)
    apps_on = {}
    for pod in cluster.pods():
        apps_on.setdefault(node_of(pod), []).append(pod["metadata"]["labels"]["app"])
    assert sorted(node[0] for node in apps_on) == ["a", "b", "c"]
    assert all(sorted(apps) == sorted(SERVICES) for apps in apps_on.values())

    scale_services(cluster, 9, 9, 9)
    scale_services(cluster, 5, 3, 3)
    assert [seen.lowest_ready for seen in recorders] == [3, 3, 3]


def add_capacity(cluster, kind):
    made = [node(f"{zone}-{kind}", zone, labels={CAPACITY: kind}) for zone in "abc"]
    cluster.nodes.add(made)
    return [name_of(each) for each in made]


def test_the_spot_share_returns_after_a_reclaim_and_outlasts_a_scale_in(cluster, operator):
    app, share = "renderer", {"on-demand": 6, "spot": 14}

    def reach(counts):
        cluster.wait_spread(app, counts, CAPACITY)
        cluster.wait_reason(app, "WithinMaxSkew")
        cluster.wait_available(app)

    add_capacity(cluster, "on-demand")
    spot = add_capacity(cluster, "spot")
    apply(cluster, "spot-share", app)
    reach(share)

    drain(cluster, *spot)
    cluster.wait_spread(app, {"on-demand": 20, "spot": 0}, CAPACITY)
    cluster.wait_available(app)
    seen = cluster.record(app)
    cluster.wait_reason(app, "DomainUnavailable")
    cluster.nodes.remove(*spot)
    message = cluster.wait_reason(app, "DomainMissing")["message"]
    assert "domain spot" in message and "14 of 20 pods" in message
    (group,) = cluster.status(app)["groups"]
    assert (group["constraints"][1]["shares"], group.get("moves"), seen.moves) == (share, None, 0)

    add_capacity(cluster, "spot")
    reach(share)
    assert (seen.moves, seen.dip, sorted(cluster.spread(app).values())) == (14, 0, [6, 7, 7])

    wait_costs(cluster, 20, app)
    wait_witness_moved(cluster)  # Every pod has a cost before the last is renumbered.
    seen = cluster.record(app)
    cluster.scale(app, 10)
    reach({"on-demand": 3, "spot": 7})
    wait_witness_moved(cluster)
    assert (seen.created, sorted(cluster.spread(app).values())) == ([], [3, 3, 4])


def test_pods_run_through_a_zone_outage_and_return(cluster, start_operator):
    start_operator(full=True)
    cluster.add_zones("abc")
    apply(cluster, "zone-outage", "gateway")
    settle(cluster, [3, 3, 3], app="gateway")

    cluster.nodes.set_ready("c1", ready=False)
    for pod in cluster.pods():
        if node_of(pod) == "c1":
            cluster.delete("pods", name_of(pod))  # as Kubernetes does after five minutes
    settle(cluster, [5, 4, 0], app="gateway", reason="DomainUnavailable")
    cluster.wait_available("gateway")

    seen = cluster.record("gateway")
    cluster.nodes.set_ready("c1")
    settle(cluster, [3, 3, 3], app="gateway")
    assert (seen.moves, seen.dip) == (3, 0)
