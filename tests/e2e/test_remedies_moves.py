"""Each remedy for a move that is held back lets the operator make it."""

from respread.sandbox.kubelets import READY_AFTER
from respread.sandbox.pod_faults import PullFailure
from tests.e2e.kit import (
    HOST,
    ZONE,
    budget,
    is_ready,
    node_of,
    policy,
    rolling,
    stateful_set,
    wait_for,
)
from tests.e2e.kit import remedies as do
from tests.e2e.kit.moves import quota
from tests.e2e.kit.readers import COST
from tests.e2e.kit.remedies import BUDGETS, Case, Remedy, Site
from tests.e2e.risk_cases import mounting, required

EVICT, AUTO = ({"strategy": each} for each in ("Evict", "Auto"))
VOLUMES = {"allow": ["PersistentVolumes"]}
ACCEPT_THE_DIP = Remedy("spec.rebalance.strategy: Evict", do.set_policy(rebalance=EVICT))


def service_on_the_hash(site):
    spec = {"selector": site.pods()[0]["metadata"]["labels"], "ports": [{"port": 80}]}
    site.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})


def one_pod_fails(site):
    site.set_pod_ready(site.pods()[0], False)


def pod_recovers(site):
    """Once it is Ready it may be moved, so that is not waited for."""
    (pod,) = (pod for pod in site.pods() if not is_ready(pod))
    site.patch("pods", pod, {"metadata": {"annotations": {READY_AFTER: "0"}}})


def begin_rollout(site):
    """It waits for its first pod to be Ready."""
    site.hold_readiness()
    do.restart()(site)
    wait_for(lambda: len(site.pods()) == 5, "the rollout's first pod")


def rollout(verb):
    return lambda site: site.kubectl("rollout", verb, "deployment/web")


def undone(site):
    """A surge follows at once, so the number of pods does not tell."""
    wait_for(lambda: "restartedAt" not in str(site.pods()), "the rollout's pod to go")
    site.release_readiness()


def replace_a2_first(site):
    """Going last, its pod would close a2 while it terminates, and leave its successor only a1."""
    (pod,) = (pod for pod in site.pods() if node_of(pod) == site.host("a2"))
    site.patch("pods", pod["metadata"]["name"], {"metadata": {"annotations": {COST: "-1"}}})


def adopted_pods(site):
    """A ReplicaSet from before its Deployment, whose pods have no hash."""
    site.put(site.workload() | {"kind": "ReplicaSet"}, site.case.layout)
    site.apply(site.workload(replicas=2))
    site.wait_available()


def fail_an_eviction_on_b1(site):
    site.sandbox.kubelets.inject(PullFailure(), node=site.host("b1"))
    site.apply(policy("other", constraints=[ZONE], rebalance=EVICT))
    wait_for(lambda: site.events("MoveAbandoned"), "the neighbour's move to fail")


POLICIES = [
    Case(
        cause,
        [Remedy("set spec.mode to Enforce", do.set_policy(mode="Enforce"))],
        policy={"mode": mode},
    )
    for cause, mode in [("only observes", "Observe"), ("holds these pods", "Hold")]
] + [
    Case(
        "Policy held governs it",
        [Remedy("raise spec.priority", do.set_policy(priority=2))],
        then=[do.apply(policy("held", app="web", mode="Hold", priority=1))],
    ),
    Case(
        "has used its 1 move an hour",
        [
            Remedy(
                "raise spec.rebalance.maxPerHour",
                do.set_policy(rebalance={"maxPerHour": 2}),
                "a1 b1 c1",
            )
        ],
        {"a1": {}, "b1": {}, "c1": {}},
        "a1 a1 a1",
        policy={"rebalance": {"maxPerHour": 1}},
    ),
    Case(
        "needs the operator's --allow-cordon",
        [Remedy("steering to Auto", do.set_policy(rebalance={"steering": "Auto"}))],
        policy={"rebalance": {"steering": "Cordon"}},
    ),
]

BUDGETED = [
    Case(
        "allows no disruption (2 healthy, 2 required)",
        [
            Remedy("loosen it", do.apply(budget(min_available=1))),
            Remedy("let the pods surge", do.set_policy(rebalance=AUTO)),
        ],
        policy={"rebalance": EVICT},
        then=[do.apply(budget(min_available=2))],
    ),
    Case(
        "so even a surge could not end",
        [
            Remedy("loosen it", do.apply(budget(min_available=3)), "a1 a1 b1"),
            Remedy("add replicas", do.scale(4), "a1 a1 b1 b1"),
        ],
        layout="a1 a1 a1",
        then=[do.apply(budget(min_available=4))],
    ),
    Case(
        "so even a surge could not end",
        [Remedy("get its pods Ready", pod_recovers, "a1 a1 b1 b1")],
        layout="a1 a1 a1 a1",
        then=[one_pod_fails, do.apply(budget(max_unavailable=0))],
    ),
    Case(
        "select the same pod",
        [Remedy("keep only one of them", do.delete(BUDGETS, "second"))],
        then=[do.apply(*(budget(name=name, min_available=1) for name in ("first", "second")))],
    ),
]

SURGES = [
    Case(
        "permits no extra pod",
        [
            Remedy("a maxSurge above 0", do.redeploy(strategy=rolling(1, 1))),
            Remedy("strategy to Auto", do.set_policy(rebalance=AUTO)),
        ],
        pods={"strategy": rolling(0, 1)},
        policy={"rebalance": {"strategy": "Surge"}},
    ),
    Case(
        "which only one node can mount",
        [
            Remedy(
                "use a ReadWriteMany volume",
                do.together(do.storage("shared"), do.redeploy(pod_spec=mounting("shared"))),
            )
        ],
        pods={"pod_spec": mounting("data")},
        policy={"rebalance": VOLUMES},
        first=[do.storage("data", mode="ReadWriteOnce")],
    ),
    Case(
        "would lose it, selecting on pod-template-hash",
        [
            Remedy(
                "select on other labels",
                do.edit("services", "web", {"spec": {"selector": {"pod-template-hash": None}}}),
            ),
            ACCEPT_THE_DIP,
        ],
        then=[service_on_the_hash],
    ),
    # Auto would not do here: the Deployment's maxUnavailable comes to 0.
    Case(
        "has no room for one more pod",
        [Remedy("raise the quota", lambda site: quota(site, 3)), ACCEPT_THE_DIP],
        policy={"rebalance": {"strategy": "Surge"}},
        then=[lambda site: quota(site, 2)],
    ),
    Case(
        "while it still runs",
        [Remedy("loosen that rule", do.redeploy(hard=(), soft=ZONE), "a1 a2 b1")],
        {"a1": {}, "a2": {}, "b1": {}},
        "a1 a1 b1",
        {"hard": ZONE},
        {"constraints": [ZONE, HOST]},
    ),
    Case(
        "it is the only Ready pod of StatefulSet/web",
        [
            Remedy("add a replica", do.scale(2, "StatefulSet"), "b1 b1"),
            ACCEPT_THE_DIP._replace(after="b1"),
        ],
        layout="a1",
        policy={"constraints": [{"topologyKey": ZONE, "weights": {"a": 0, "b": 1}}]},
        build=stateful_set,
    ),
    Case(
        "it has no label pod-template-hash",
        [Remedy("restart Deployment/web", do.restart())],
        placed=False,
        first=[adopted_pods],
    ),
]

IN_A_ROLLOUT = {"layout": "a1 a1 a1 a1", "pods": {"strategy": rolling(1, 0)}}
EVEN = "a1 a1 b1 b1"
WAITS = [
    Case(
        "is in a rollout",
        [
            Remedy("let it finish", Site.release_readiness, EVEN),
            Remedy("or undo it", do.together(rollout("undo"), undone), EVEN),
        ],
        then=[begin_rollout],
        **IN_A_ROLLOUT,
    ),
    Case(
        "is paused in a rollout",
        [Remedy("resume it", rollout("resume"), EVEN)],
        then=[begin_rollout, rollout("pause"), Site.release_readiness],
        **IN_A_ROLLOUT,
    ),
    Case(
        "stranded on a NotReady node",
        [
            Remedy("repair", do.set_ready("c1"), "a1 a1 b1 c1"),
            Remedy("delete the node", do.delete_node("c1"), EVEN),
        ],
        {"a1": {}, "b1": {}, "c1": {}},
        "a1 a1 a1 c1",
        then=[do.set_ready("c1", False)],
    ),
    Case(
        "takes no move until",
        [Remedy("add a node beside it", do.add_node("b2"), "a1 b2")],
        first=[do.neighbour("a1 a1")],
        then=[fail_an_eviction_on_b1],
    ),
    Case(
        "takes no move until",
        [Remedy("cordon it", do.cordon("b1"), "a1 a1")],
        policy={"constraints": [HOST]},
        first=[do.neighbour("a1 a1")],
        then=[fail_an_eviction_on_b1],
    ),
]

# Each rack takes one pod, so only the pod on a1 can go to zone b, and only once it has gone.
ONE_A_RACK = {
    "nodes": {
        "a1": {"labels": {"rack": "1"}, "taints": ["old:PreferNoSchedule"]},
        "a2": {"labels": {"rack": "2"}},
        "b1": {"labels": {"rack": "1"}},
    },
    "layout": "a1 a2",
    "pods": {"affinity": required("podAntiAffinity", "rack", "web"), "strategy": rolling(0, 1)},
}
IN_RACKS = [
    Case(
        "would miss node",
        [
            Remedy(
                "loosen that rule",
                do.redeploy(affinity=required("podAntiAffinity", HOST, "web")),
                "a2 b1",
            ),
            Remedy("move the pod by hand", do.drain("a1"), "a2 b1"),
        ],
        then=[replace_a2_first],
        **ONE_A_RACK,
    ),
    Case(
        "Pending (see the scheduler's Events",
        [Remedy("add capacity", do.add_node("b2", labels={"rack": "3"}), "a1 a2 b2")],
        then=[do.scale(3)],
        **ONE_A_RACK,
    ),
]


def test_each_remedy_lets_the_move_be_made(cluster, operator):
    do.follow(cluster, POLICIES + BUDGETED + SURGES + WAITS + IN_RACKS)
