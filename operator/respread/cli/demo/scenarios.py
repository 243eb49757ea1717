"""The demo's scenarios. Each causes skew, applies a policy, and checks the outcome."""

import time
from collections.abc import Callable

from respread.cli.demo.cluster import APP, NAMESPACE, DemoCluster
from respread.cli.demo.rows import ZONES, spelled
from respread.sandbox import SandboxError
from respread.sandbox.api import Object
from respread.sandbox.autoscaler import Autoscaler, NodeGroup
from respread.sandbox.builders import budget, deployment, policy
from respread.sandbox.nodes import node
from respread.sandbox.objects import ZONE, condition, node_of


def zone_back(demo: DemoCluster) -> None:
    demo.start(ZONES)
    demo.say("A Deployment of 12 pods asks to be spread over zones a, b and c.")
    _deploy(demo, 12, {"nodeTaintsPolicy": "Honor"})
    demo.skip_until_settled(4, 4, 4)

    demo.say("Zone c goes down. Kubernetes replaces its pods in the other two.")
    _lose_zone(demo)
    demo.skip_until_settled(6, 6, 0)

    demo.say("Zone c is back, and stays empty: the constraint only ever places new pods.")
    demo.sandbox.nodes.set_ready("c1")
    _watch_a_moment(demo)
    before = demo.pods_left_by_zone()

    demo.say("Apply a SpreadPolicy. respread starts each new pod before it stops an old one.")
    _rebalance(demo, lambda: demo.apply_policy(policy(APP)), (4, 4, 4), moves=4)

    after = demo.pods_left_by_zone()
    demo.say("What if a zone dies? `respread risk` counts the pods that would be left.")
    for zone in ZONES:
        demo.note(f"  Lose zone {zone}: {before[zone]:2} of 12 before, {after[zone]} of 12 after")


def empty_zone(demo: DemoCluster) -> None:
    demo.start(ZONES[:2])
    groups = [NodeGroup(zone) for zone in ZONES]
    demo.exits.enter_context(Autoscaler(demo.sandbox, groups, delay=2))
    demo.say("A Deployment of 6 pods asks to be spread over zones, but zone c has no node.")
    _deploy(demo, 6)
    demo.skip_until_settled(3, 3, 0)
    demo.note("The scheduler knows of no zone c, so nothing asks for a node there.")

    def prewarm() -> None:
        constraint = {"topologyKey": ZONE, "domains": list(ZONES)}
        demo.apply_policy(policy(APP, constraints=[constraint], prewarm={"mode": "OnDemand"}))
        demo.show_until(lambda: _placeholders(demo), "a placeholder")
        demo.note("Placeholder pods now ask for room in zone c.")
        demo.show_until(lambda: demo.has_node("c"), "a node in zone c")
        demo.note("The simulated autoscaler has added a node for them.")

    demo.say("Apply a SpreadPolicy that names all three zones, and may prewarm them.")
    _rebalance(demo, prewarm, (2, 2, 2), moves=2)
    demo.skip_until(lambda: not _placeholders(demo), "the placeholders to go")
    demo.note("No placeholder remains.")


def outage(demo: DemoCluster) -> None:
    demo.start(ZONES, full=True)
    demo.say("A Deployment of 9 pods insists on being spread over zones a, b and c.")
    _deploy(demo, 9)
    demo.skip_until_settled(3, 3, 3)

    demo.say("Zone c goes down.")
    _lose_zone(demo)
    demo.skip_until(lambda: _unschedulable(demo) == 3, "the scheduler to refuse 3 replacements")
    demo.note(
        f"{_unschedulable(demo)} replacements stay Pending, though a and b have room: "
        "zone c still counts."
    )

    demo.say("Apply a SpreadPolicy that lets them run in the zones that are left.")
    demo.apply_policy(policy(APP, pending={"whenSkewed": "ScheduleAnyway", "after": "2s"}))
    demo.show_until(lambda: demo.settled(5, 4, 0), "9 Ready pods")
    demo.note(f"All {demo.seen.ready} pods run through the outage, at {spelled(demo.layout)}.")

    demo.say("Zone c is back. respread restores the spread.")
    _rebalance(demo, lambda: demo.sandbox.nodes.set_ready("c1"), (3, 3, 3), moves=3)


def drain(demo: DemoCluster) -> None:
    demo.start(ZONES)
    demo.say("A Deployment of 6 pods has a budget that allows none to be unavailable.")
    _deploy(demo, 6)
    demo.api.apply(budget(APP, max_unavailable=0), NAMESPACE)
    demo.skip_until_settled(2, 2, 2)

    demo.say("Node a2 joins, to replace a1. Run: kubectl drain a1")
    demo.sandbox.nodes.add([node("a2", "a")])
    command = [str(demo.sandbox.bin / "kubectl"), "drain", "a1"]
    kubectl = demo.sandbox.process("drain", command)
    kubectl.start()
    demo.skip_until(lambda: "disruption budget" in kubectl.tail(10), "a refused eviction")
    demo.note("The budget refuses each eviction, so the drain would never end.")

    def evacuate() -> None:
        demo.apply_policy(policy(APP, constraints=[ZONE], rebalance={"evacuate": "WhenBlocked"}))
        demo.show_until(lambda: not kubectl.running, "the drain to end")
        if kubectl.stop():
            raise SandboxError(f"kubectl drain failed: {kubectl.tail(5)}")
        demo.note(f"kubectl says: {kubectl.tail(1).strip()}")

    demo.say("Apply a SpreadPolicy that evacuates the pods which block a drain.")
    _rebalance(demo, evacuate, (2, 2, 2), moves=2)


SCENARIOS = {"zone-back": zone_back, "empty-zone": empty_zone, "outage": outage, "drain": drain}


def _deploy(demo: DemoCluster, replicas: int, spread: Object | None = None) -> None:
    # Kubernetes would otherwise wait five minutes before it gives up on a lost node's pods.
    impatience = {
        "key": "node.kubernetes.io/not-ready",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 1,
    }
    workload = deployment(
        APP,
        replicas,
        hard=ZONE,
        spread=spread or {},
        requests={"cpu": "500m", "memory": "256Mi"},
        ready_after=1,
        pod_spec={"tolerations": [impatience]},
    )
    demo.replicas = replicas
    demo.api.apply(workload, NAMESPACE)


def _lose_zone(demo: DemoCluster) -> None:
    demo.record()
    demo.sandbox.nodes.set_ready("c1", ready=False)


def _watch_a_moment(demo: DemoCluster) -> None:
    end = time.monotonic() + 2
    demo.show_until(lambda: time.monotonic() > end, "a moment")


def _rebalance(
    demo: DemoCluster, cause: Callable[[], None], goal: tuple[int, ...], moves: int
) -> None:
    """Watch from `cause` until the policy is Balanced, sum up, and fail unless all went right."""
    demo.record()
    before = demo.layout
    cause()
    demo.show_until(
        lambda: demo.layout == goal and demo.balanced.get("status") == "True",
        f"a Balanced policy at {spelled(goal)}",
    )
    seen = demo.seen
    dip = seen.ready_at_start - seen.lowest_ready
    demo.say(
        f"{spelled(before)} -> {spelled(demo.layout)} in {len(seen.removed)} moves. "
        + (
            f"Ready pods fell from {seen.ready_at_start} to {seen.lowest_ready}."
            if dip
            else f"Ready pods never fell below {seen.lowest_ready} meanwhile."
        )
    )
    if dip or (demo.layout, len(seen.removed)) != (goal, moves):
        raise SandboxError(
            f"the right result is {spelled(goal)} in {moves} moves, with no fall in Ready pods"
        )


def _placeholders(demo: DemoCluster) -> list[Object]:
    return demo.api.list("pods", NAMESPACE, labels="respread.io/placeholder-for")


def _unschedulable(demo: DemoCluster) -> int:
    return sum(
        not node_of(pod) and condition(pod, "PodScheduled").get("reason") == "Unschedulable"
        for pod in demo.api.list("pods", NAMESPACE, labels=f"app={APP}")
    )
