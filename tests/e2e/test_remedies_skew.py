"""Each remedy for skew that no move can lessen, or that no constraint counts, ends it."""

from tests.e2e.kit import HOST, ZONE, stateful_set, wait_for
from tests.e2e.kit import remedies as do
from tests.e2e.kit.remedies import ONE_CPU, Case, Remedy
from tests.e2e.risk_cases import mounting, preferred, required, volume

SPOT = {"labels": {"capacity": "spot"}}
STEADY = {"labels": {"capacity": "steady"}}
NOT_SPOT = {"key": "capacity", "operator": "NotIn", "values": ["spot"]}
OFF_SPOT = {
    "nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [NOT_SPOT]}]
        }
    }
}
OWN_CLAIMS = {
    "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": volume("", "")[1]["spec"]}]
}
VOLUMES = {"rebalance": {"allow": ["PersistentVolumes"]}}
ONLY_A = {"pod_spec": {"nodeSelector": {"special": "yes"}}}
LASTING = {"key": "maintenance", "operator": "Exists", "effect": "NoExecute"}
SPECIAL = {"labels": {"special": "yes"}}


def by_zone(**fields):
    return {"topologyKey": ZONE, **fields}


def weighing(spot):
    return [by_zone(), {"topologyKey": "capacity", "weights": {"spot": spot, "steady": 1}}]


def evict_from_b1(site):
    """As Kubernetes does once the pod's toleration of a NotReady node ends."""
    site.delete("pods", *site.list("pods", fields=f"spec.nodeName={site.host('b1')}"))


def move_the_data(site):
    site.scale("web", 1, "StatefulSet")
    wait_for(lambda: not site.find("pods", "web-1"), "the pod to stop")
    site.delete(do.CLAIMS, "data-web-1")
    wait_for(lambda: not site.find(do.CLAIMS, "data-web-1"), "the claim to go")
    do.storage("data-web-1", "b")(site)
    site.scale("web", 2, "StatefulSet")


DOMAINS = [
    Case(
        "Every node in zone b is cordoned",
        [
            Remedy("Bring one back", do.cordon("b1", False)),
            Remedy("add a node there", do.add_node("b2"), "a1 b2"),
        ],
        then=[do.cordon("b1")],
    ),
    Case(
        "and pods are still bound there",
        [
            Remedy("Bring one back", do.set_ready("b1")),
            Remedy("add a node there", do.together(do.add_node("b2"), evict_from_b1), "a1 b2"),
        ],
        layout="a1 b1",
        then=[do.set_ready("b1", False)],
    ),
    Case(
        "Pods are still bound to NotReady node",
        [
            Remedy("Bring the node back", do.set_ready("b1")),
            Remedy("or delete it", do.delete_node("b1"), "a1 a1"),
        ],
        layout="a1 b1",
        policy={"constraints": [HOST]},
        then=[do.set_ready("b1", False)],
    ),
    Case(
        "Pods that should move are on NotReady node",
        [
            Remedy("Bring the node back", do.set_ready("a1")),
            Remedy("or delete it", do.delete_node("a1"), "a2 b1"),
        ],
        {"a1": {}, "a2": {}, "b1": {}},
        then=[do.set_ready("a1", False)],
    ),
    Case(
        "No node that these pods can use is in zone b",
        [Remedy("Add one", do.add_node("b1"))],
        {"a1": {}},
        policy={"constraints": [by_zone(domains=["a", "b"])]},
    ),
    Case(
        "The minDomains setting asks for 2 domains",
        [Remedy("Add nodes in another", do.add_node("b1"))],
        {"a1": {}},
        policy={"constraints": [by_zone(minDomains=2)]},
    ),
    Case(
        "node selector or affinity allows only zone a",
        [Remedy("add nodes that it allows", do.add_node("b2", **SPECIAL), "a1 b2")],
        {"a1": SPECIAL, "b1": {}},
        pods=ONLY_A,
    ),
]

UNCOUNTED = [
    Case(
        cause,
        [Remedy("label it", do.label("x1", {ZONE: "b"}), "a1 x1")],
        {"a1": {}, "x1": {}},
        layout,
    )
    for cause, layout in [("are not counted", "a1 x1"), ("only by not counting", "x1 x1")]
] + [
    Case(
        cause,
        [Remedy("restart the pods", do.restart())],
        {"a1": {}, "b1": {}, "c1": {"taints": ["team"]}},
        layout,
    )
    for cause, layout in [("are not counted", "a1 c1"), ("only by not counting", "c1 c1")]
]
UNCOUNTED += [
    Case(
        "no available node takes them",
        [
            Remedy("Remove it", do.together(do.untaint("a1"), do.untaint("b1"))),
            Remedy("remove tolerationSeconds", do.redeploy(pod_spec={"tolerations": [LASTING]})),
        ],
        {name: {"taints": ["maintenance:NoExecute"]} for name in ("a1", "b1")},
        pods={"pod_spec": {"tolerations": [LASTING | {"tolerationSeconds": 3600}]}},
    ),
    Case(
        "which cannot take pods (cordoned)",
        [
            Remedy("Bring the node back", do.cordon("a1", False), "a1"),
            Remedy("or drain it", do.drain("a1"), "b1"),
        ],
        layout="a1",
        policy={"constraints": [HOST]},
        then=[do.cordon("a1")],
    ),
    Case(
        "no node that these pods can use has the label rack",
        [
            Remedy(
                "Label the nodes",
                do.together(do.label("a1", {"rack": "1"}), do.label("b1", {"rack": "2"})),
            ),
            Remedy("correct the topologyKey", do.set_policy(constraints=[by_zone()])),
        ],
        policy={"constraints": ["rack"]},
    ),
]

OBSTACLES = [
    Case(
        "There is no room for more pods",
        [
            Remedy("Free or", do.delete("deployments", "other")),
            Remedy("add capacity there", do.add_node("b2"), "a1 b2"),
        ],
        {"a1": {}, "b1": {"cpu": 1}},
        pods=ONE_CPU,
        first=[do.neighbour("b1")],
    ),
    Case(
        "Volumes keep",
        [
            Remedy(
                "storage that every domain can reach",
                do.together(do.storage("shared"), do.redeploy(pod_spec=mounting("shared"))),
            )
        ],
        pods={"pod_spec": mounting("data")},
        policy=VOLUMES,
        first=[do.storage("data", "a")],
    ),
    Case(
        "Volumes keep",
        [Remedy("Move the data to a volume where the pod should run", move_the_data)],
        pods={"spec": OWN_CLAIMS},
        policy=VOLUMES,
        build=stateful_set,
        first=[do.storage("data-web-0", "a"), do.storage("data-web-1", "a")],
    ),
    Case(
        "whose capacity has the weight 0",
        [
            Remedy("Raise that weight", do.set_policy(constraints=weighing(1))),
            Remedy("exclude such nodes", do.redeploy(affinity=OFF_SPOT), "a1 a1"),
        ],
        {"a1": STEADY, "b1": SPOT},
        policy={"constraints": weighing(0)},
    ),
    Case(
        f"without raising the skew on {ZONE}",
        [
            Remedy("Add nodes where there are fewest", do.add_node("b2"), "a1 a2 b1 b2"),
            Remedy(
                "raise a maxSkew",
                do.set_policy(constraints=[by_zone(maxSkew=2), {"topologyKey": HOST}]),
                "a1 a2 a3 b1",
            ),
        ],
        {"a1": {}, "a2": {}, "a3": {}, "b1": {}},
        "a1 a2 b1 b1",
        policy={"constraints": [ZONE, HOST]},
    ),
    # Both a3 and b1 would have to give up a pod, and zone b has nowhere to put one.
    Case(
        "no moves were found",
        [
            Remedy("Add nodes where there are fewest", do.add_node("b2"), "a1 a3 b1 b2"),
            Remedy(
                "raise a maxSkew",
                do.set_policy(constraints=[by_zone(), {"topologyKey": HOST, "maxSkew": 2}]),
                "a3 a3 b1 b1",
            ),
        ],
        {"a1": {}, "a2": {"cpu": "500m"}, "a3": {}, "b1": {}},
        "a3 a3 b1 b1",
        ONE_CPU,
        {"constraints": [ZONE, HOST]},
        stateful_set,  # The message goes by the first pod by name, which must be on a3.
    ),
    Case(
        "as anti-affinity on",
        [
            Remedy(
                "Relax that rule", do.redeploy(affinity=preferred("podAntiAffinity", HOST, "other"))
            ),
            Remedy("add a node that meets it", do.add_node("b2"), "a1 b2"),
        ],
        pods={"affinity": required("podAntiAffinity", HOST, "other")},
        first=[do.neighbour("b1", affinity=None)],
    ),
]


def test_each_remedy_ends_the_skew(cluster, operator):
    do.follow(cluster, DOMAINS + UNCOUNTED + OBSTACLES)
