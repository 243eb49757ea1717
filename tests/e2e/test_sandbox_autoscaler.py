"""The simulated autoscaler adds and removes the nodes that a real one would."""

from respread.sandbox.api import tolerating
from respread.sandbox.autoscaler import CANDIDATE, LEAVING, SAFE_TO_EVICT
from respread.sandbox.joining import JoiningNodes
from respread.sandbox.nodes import NOT_READY, node
from respread.sandbox.objects import is_ready
from tests.e2e.faults import refusal
from tests.e2e.kit import HOST, ZONE, NodeGroup, budget, deployment, node_of, pod, wait_for
from tests.e2e.kit.moves import preferring


def let_scan(autoscaler, times=2):
    done = autoscaler.scans + times
    wait_for(lambda: autoscaler.scans >= done, "the autoscaler to scan")


def taints(cluster, name):
    return {(t["key"], t["effect"]) for t in cluster.get("nodes", name)["spec"].get("taints", [])}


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


def add_with_a_new_class(cluster, manifest):
    wait_for(lambda: not refusal(cluster.apply, manifest), "admission to know the class")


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
    cluster.apply(priority_class("expendable", -11))
    add_with_a_new_class(cluster, pod("expendable", pod_spec={"priorityClassName": "expendable"}))
    cluster.apply(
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
    cluster.apply(deployment("web", affinity=preferring(ZONE, "c")))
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
    autoscaler = cluster.autoscale(NodeGroup("c"), delay=0, settle=0)
    wait_for(lambda: node_of(cluster.get("pods", "one")), "the pod to be scheduled")
    wait_for(lambda: not taints(cluster, "c-auto1"), "the node to settle")
    autoscaler.idle = 0
    let_scan(autoscaler)
    assert "taints" not in cluster.get("nodes", "c-auto1")["spec"]

    watch = cluster.api.watch("nodes")
    cluster.delete("pods", "one")
    last = next(each for kind, each in watch if kind == "DELETED")
    assert [taint["key"] for taint in last["spec"]["taints"]] == [LEAVING]
    let_scan(autoscaler)
    assert autoscaler.removed == ["c-auto1"]
    assert cluster.find("nodes", "a1")


def test_a_node_settles_though_it_lost_its_taint_before_that_could_be_held(cluster):
    joining = JoiningNodes(cluster.api, boot=0, settle=0)
    joining.add(node("c1", "c"))

    def lifted():
        with tolerating(422):  # An earlier test's policy stays in force for up to a second.
            only_no_schedule = [{"key": NOT_READY, "effect": "NoSchedule"}]
            return cluster.api.patch("nodes", "c1", {"spec": {"taints": only_no_schedule}})

    def settled():
        with tolerating(409):
            joining.advance(cluster.api.list("nodes"))
        return not taints(cluster, "c1")

    wait_for(lifted, "the taint to go")
    joining.start()
    cluster.cleanup.callback(joining.stop)
    wait_for(settled, "the node to settle")


def test_a_node_joins_not_ready_and_takes_pods_while_it_is_still_tainted(cluster):
    cluster.add_node("a1", "a", pods=0)
    watch = cluster.api.watch("nodes")
    cluster.apply(deployment("web"))
    autoscaler = cluster.autoscale(NodeGroup("c"), delay=0, settle=3600)
    assert not is_ready(next(node for kind, node in watch if kind == "ADDED"))
    cluster.wait_available("web")
    let_scan(autoscaler, 6)  # The node controller passes once a second.
    assert taints(cluster, "c-auto1") == {(NOT_READY, "NoExecute")}
    assert autoscaler.added == ["c-auto1"]


def test_the_soft_taint_comes_and_goes_with_the_need_for_a_node(cluster):
    cluster.add_node("a1", "a", cpu=2)
    cluster.autoscale(NodeGroup("a", members=["a1"]), notice=0)
    wait_for(lambda: taints(cluster, "a1") == {(CANDIDATE, "PreferNoSchedule")}, "the soft taint")
    cluster.apply(deployment("web"))
    wait_for(lambda: not taints(cluster, "a1"), "the taint to be lifted")


def test_only_underused_nodes_whose_pods_may_go_and_fit_elsewhere_are_drained(cluster):
    kept = ["budget", "busy", "minimum", "pinned", "refusing", "unowned"]
    for name in ["soft", "marked", *kept]:
        cluster.add_node(name, name, cpu=4)
    cluster.add_node("roomy", "roomy")
    cluster.place(deployment("soft", soft=ZONE), {"soft": 1, "roomy": 1})
    cluster.place(deployment("budget"), {"budget": 1})
    cluster.place(deployment("busy", requests={"cpu": "2"}), {"busy": 1})
    cluster.place(deployment("pinned", pod_spec={"nodeSelector": {ZONE: "pinned"}}), {"pinned": 1})
    cluster.place(deployment("refusing", annotations={SAFE_TO_EVICT: "false"}), {"refusing": 1})
    cluster.apply(
        budget("budget", max_unavailable=0),
        pod("unowned", "unowned"),
        pod("marked", "marked", annotations={SAFE_TO_EVICT: "true"}),
    )
    groups = [
        NodeGroup(name, members=[name], min_nodes=int(name == "minimum"))
        for name in ["soft", "marked", *kept]
    ]
    autoscaler = cluster.autoscale(*groups, delay=0, idle=0)
    wait_for(lambda: len(autoscaler.removed) >= 2, "two nodes to go")
    let_scan(autoscaler, 3)
    assert sorted(autoscaler.removed) == ["marked", "soft"]
    assert sorted(name.partition("-")[0] for name in autoscaler.evicted) == ["marked", "soft"]
    assert not any(taints(cluster, name) for name in kept)


def test_local_storage_a_system_pod_or_an_annotation_keeps_a_node(cluster):
    def storing(**source):
        return {"pod_spec": {"volumes": [{"name": "data", **source}]}}

    going = {
        "memory": storing(emptyDir={"medium": "Memory"}),
        "marked": storing(emptyDir={}) | {"annotations": {SAFE_TO_EVICT: "true"}},
        "named": storing(emptyDir={}) | {"annotations": {f"{SAFE_TO_EVICT}-local-volumes": "data"}},
    }
    kept = {"disk": storing(emptyDir={}), "host": storing(hostPath={"path": "/data"})}
    names = [*kept, "disabled", "system", *going]
    for name in ["roomy", *names]:
        cluster.add_node(name, name)
    for name, options in (kept | going).items():
        cluster.place(deployment(name, **options), {name: 1})
    cluster.within("kube-system").place(deployment("system"), {"system": 1})
    disabled = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    cluster.api.patch("nodes", "disabled", {"metadata": {"annotations": disabled}})

    autoscaler = cluster.autoscale(*(NodeGroup(n, members=[n]) for n in names), delay=0, idle=0)
    wait_for(lambda: set(going) <= set(autoscaler.removed), "three nodes to go")
    let_scan(autoscaler, 3)
    assert sorted(autoscaler.removed) == sorted(going)


def test_a_drain_waits_for_a_budget_and_is_given_up_for_a_pod_of_no_known_owner(cluster):
    cluster.add_zones("ab")
    cluster.place(deployment("web"), {"a1": 2})
    cluster.apply(budget("web", max_unavailable=1))
    cluster.hold_readiness()
    group = NodeGroup("a", members=["a1"])
    autoscaler = cluster.autoscale(group, delay=0, idle=0, drain_timeout=3600)
    wait_for(lambda: autoscaler.evicted, "an eviction")
    let_scan(autoscaler)
    assert (len(autoscaler.evicted), taints(cluster, "a1")) == (1, {(LEAVING, "NoSchedule")})

    cluster.apply(pod("unowned", "a1"))
    wait_for(lambda: autoscaler.given_up == ["a1"], "the drain to be given up")
    assert (autoscaler.removed, taints(cluster, "a1")) == ([], set())


def test_a_status_taint_buys_a_node_but_a_nomination_or_a_full_group_does_not(cluster):
    cluster.add_node("a1", "a", taints=["status-taint.cluster-autoscaler.kubernetes.io/x"])
    cluster.add_node("b1", "b", pods=0)
    never = {"preemptionPolicy": "Never"}
    cluster.apply(priority_class("polite", 0) | never)
    for name, zone in [("blocked", "a"), ("nominated", "b"), ("refused", "c")]:
        spec = {"nodeSelector": {ZONE: zone}, "priorityClassName": "polite"}
        add_with_a_new_class(cluster, pod(name, pod_spec=spec))
    wait_for(lambda: all(p["status"].get("conditions") for p in cluster.pods()), "the scheduler")
    nomination = {"status": {"nominatedNodeName": "b1"}}
    cluster.patch("pods", "nominated", nomination, subresource="status")
    groups = NodeGroup("a"), NodeGroup("b"), NodeGroup("c", max_nodes=0)
    autoscaler = cluster.autoscale(*groups, delay=0)
    wait_for(lambda: node_of(cluster.get("pods", "blocked")), "the blocked pod to get a node")
    assert autoscaler.added == ["a-auto1"]
    (event,) = cluster.api.list("events", cluster.namespace, fields="reason=NotTriggerScaleUp")
    assert event["involvedObject"]["name"] == "refused"
    assert "1 max node group size reached" in event["message"]
