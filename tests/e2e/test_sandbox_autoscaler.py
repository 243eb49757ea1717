"""The simulated autoscaler adds only the nodes that a real one would."""

from respread.sandbox.autoscaler import LEAVING
from tests.e2e.kit import HOST, ZONE, NodeGroup, deployment, node_of, pod, wait_for


def let_scan(autoscaler, times=2):
    done = autoscaler.scans + times
    wait_for(lambda: autoscaler.scans >= done, "the autoscaler to scan")


def requiring(term):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"nodeAffinity": required}


def priority_class(name, value):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    }


def test_pods_share_as_few_new_nodes_as_hold_them(cluster):
    cluster.apply(priority_class("spare", -10))
    spec = {"nodeSelector": {ZONE: "c"}, "priorityClassName": "spare"}
    cluster.apply(deployment("web", 3, requests={"cpu": "2"}, pod_spec=spec))
    autoscaler = cluster.autoscale(NodeGroup("b", cpu=4), NodeGroup("c", cpu=4), delay=0.3)
    cluster.wait_available("web")
    let_scan(autoscaler)
    assert autoscaler.added == ["c-auto1", "c-auto2"]


def test_no_node_comes_for_a_pod_that_it_would_not_serve(cluster):
    cluster.add_node("a1", "a", pods=0)
    not_a1 = {"operator": "NotIn", "values": ["a1"]}
    cluster.apply(
        priority_class("expendable", -11),
        pod("expendable", pod_spec={"priorityClassName": "expendable"}),
        pod("gated", pod_spec={"schedulingGates": [{"name": "example.com/wait"}]}),
        pod("too-big", requests={"cpu": "100"}),
        pod("other-zone", pod_spec={"nodeSelector": {ZONE: "d"}}),
        pod("intolerant", pod_spec={"nodeSelector": {ZONE: "c"}}),
        pod("by-field", affinity=requiring({"matchFields": [{"key": "metadata.name", **not_a1}]})),
        pod("by-host", affinity=requiring({"matchExpressions": [{"key": HOST, **not_a1}]})),
    )
    wait_for(lambda: all(p["status"].get("conditions") for p in cluster.pods()), "the scheduler")
    autoscaler = cluster.autoscale(NodeGroup("b"), NodeGroup("c", taints=["gpu"]), delay=0)
    let_scan(autoscaler, 3)
    assert autoscaler.added == []


def test_a_preference_does_not_choose_the_zone(cluster):
    in_c = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["c"]}]}
    wish = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": in_c}]
    }
    cluster.apply(deployment("web", affinity={"nodeAffinity": wish}))
    cluster.autoscale(NodeGroup("b"), NodeGroup("c"), delay=0)
    cluster.wait_available("web")
    assert cluster.spread("web") == {"b": 1}


def test_a_hard_constraint_waits_for_its_zone_to_be_in_stock(cluster):
    cluster.add_zones("ab")
    cluster.apply(deployment("web", 3, hard=ZONE, spread={"minDomains": 3}))
    zone_c = NodeGroup("c", in_stock=False)
    autoscaler = cluster.autoscale(NodeGroup("a"), zone_c, delay=0)
    wait_for(lambda: autoscaler.out_of_stock == {"c"}, "a request for zone c")
    assert autoscaler.added == []

    zone_c.in_stock = True
    cluster.wait_spread("web", {"a": 1, "b": 1, "c": 1})


def test_only_its_own_empty_nodes_are_tainted_and_then_removed(cluster):
    cluster.add_node("a1", "a")
    cluster.apply(pod("one", pod_spec={"nodeSelector": {ZONE: "c"}}))
    autoscaler = cluster.autoscale(NodeGroup("c"), delay=0)
    wait_for(lambda: node_of(cluster.get("pods", "one")), "the pod to be scheduled")
    autoscaler.idle = 0
    let_scan(autoscaler)
    assert "taints" not in cluster.get("nodes", "c-auto1")["spec"]

    watch = cluster.api.watch("nodes")
    cluster.delete("pods", "one")
    last = next(node for kind, node in watch if kind == "DELETED")
    assert [taint["key"] for taint in last["spec"]["taints"]] == [LEAVING]
    let_scan(autoscaler)
    assert autoscaler.removed == ["c-auto1"]
    assert cluster.find("nodes", "a1")
