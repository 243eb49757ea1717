"""An admission webhook may refuse with any status. Only a pod that has gone excuses a write."""

import asyncio
import json

import pytest

from respread.kube import client as client
from respread.kube.decode import KINDS
from respread.kube.resources import nodes, placeholders, pods
from respread.model import marks
from tests.e2e.kit import ZONE, deployment, node_of, pod, policy, wait_for
from tests.e2e.kit.moves import PREFERS_A, mid_surge, names, new_pods, wait_told
from tests.e2e.kit.tripwire import Tripwire, record_at

GATED = {"schedulingGates": [{"name": marks.GATE}]}
WRITES = {
    "nominate": lambda api, it: pods.nominate(api, it, "a1"),
    "gate": pods.lift_gate,
    "cost": lambda api, it: pods.set_cost(api, it, 1),
    "no cost": pods.clear_cost,
    "bind": lambda api, it: pods.bind(api, it, "a1"),
    "release": lambda api, it: pods.release(api, it, it.owner),
    "delete": placeholders.delete,
}


def refused(cluster, writes, target):
    """The names of the writes that raise a refusal."""

    async def try_all():
        found = set()
        async with cluster.as_operator("writes") as api:
            for name, write in writes.items():
                try:
                    await asyncio.wait_for(write(api, target), 20)
                except client.ApiError:
                    found.add(name)
        return found

    return asyncio.run(try_all())


@pytest.fixture
def target(cluster, operators):
    operators.install(full=True)
    cluster.add_zones("a")
    owner = cluster.apply(policy())["metadata"]
    made = pod(
        "it", labels={marks.TEMPLATE_HASH: "x", marks.PLACEHOLDER_FOR: "web"}, pod_spec=GATED
    )
    made["metadata"]["annotations"] = {marks.OUR_COST: "-4"}
    kind = {"apiVersion": marks.API_VERSION, "kind": marks.KIND, "controller": True}
    made["metadata"]["ownerReferences"] = [kind | {"name": "web", "uid": owner["uid"]}]
    return KINDS["Pod"].convert(cluster.apply(made)).item


def test_no_status_hides_a_refusal(cluster, target):
    tripwire = Tripwire(cluster)
    writes = WRITES | {"taint": lambda api, _: nodes.close(api, "a1", "move")}
    for code in (404, 409, 422):
        tripwire.intercept = lambda request, code=code: code
        assert refused(cluster, writes, target) == set(writes), code


def test_a_missing_pod_or_another_of_its_name_is_no_refusal(cluster, target):
    cluster.delete("pods", "it", grace=0)
    assert refused(cluster, WRITES, target) == set()
    other = cluster.apply(pod("it", pod_spec=GATED))
    assert refused(cluster, WRITES, target) == set()
    assert cluster.get("pods", "it")["metadata"] == other["metadata"]


@pytest.mark.parametrize("deleted_while", ["owned", "released"])
def test_a_pod_deleted_since_it_was_read_is_given_back_but_never_released(
    cluster, target, deleted_while
):
    async def story():
        async with cluster.as_operator("writes") as api:
            if deleted_while == "released":
                assert await pods.release(api, target, target.owner)
            read = KINDS["Pod"].convert(cluster.get("pods", "it")).item
            cluster.delete("pods", "it")
            write = pods.restore if read.released else pods.release
            assert await write(api, read, target.owner) == (deleted_while == "released")

    cluster.patch("pods", "it", {"metadata": {"finalizers": ["example.com/hold"]}})
    try:
        asyncio.run(story())
        assert cluster.get("pods", "it")["metadata"]["labels"] == target.labels
    finally:
        cluster.patch("pods", "it", {"metadata": {"finalizers": None}})


def test_a_gate_that_cannot_be_lifted_is_told_until_it_can(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(affinity=PREFERS_A), {"a1": 2})
    tripwire = Tripwire(cluster)
    tripwire.intercept = lambda request: (
        request["resource"]["resource"] == "pods" and (not request.get("subResource") and 422)
    )
    cluster.apply(policy(rebalance={"strategy": "Evict"}))
    wait_told(cluster, "tripped")
    tripwire.intercept = lambda request: None
    cluster.wait_no_leftovers()
    cluster.wait_available()


def test_a_refused_sweep_is_an_event(cluster, operator):
    cluster.apply(policy())
    cluster.wait_reason("web", "NoPods")
    Tripwire(cluster).intercept = lambda request: 422
    cluster.apply(pod("stray", pod_spec=GATED))
    event, *_ = wait_for(lambda: cluster.events("WriteRefused"), "a warning", 20)
    assert "stray" in event["message"]


def test_a_nomination_that_missed_is_cleared(cluster, operator):
    never = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 0}
    cluster.api.apply(never | {"metadata": {"name": "never"}, "preemptionPolicy": "Never"})
    cluster.cleanup.callback(cluster.api.delete, "priorityclasses", "never")
    cluster.add_zones("ab")
    cluster.place(deployment(hard=ZONE, pod_spec={"priorityClassName": "never"}), {"a1": 2})
    tripwire, nominated = Tripwire(cluster), []

    def close_every_node(request):
        if request.get("subResource") == "status" and not nominated:
            for name in ("a1", "b1"):
                cluster.nodes.taint(name, {"key": "closed", "effect": "NoSchedule"})
            nominated.append(request["name"])

    tripwire.intercept = close_every_node
    cluster.apply(policy(rebalance={"strategy": "Evict", "steering": "Nominate"}))
    (name,) = wait_for(lambda: nominated, "the nomination")

    def cleared():
        status = cluster.get("pods", name)["status"]
        return "Unschedulable" in str(status) and not status.get("nominatedNodeName")

    wait_for(cleared, "the nomination to be cleared", 20)


def test_a_surge_is_undone_where_deletion_costs_are_forbidden(cluster, operator):
    seen, originals = mid_surge(cluster)
    Tripwire(cluster).intercept = lambda request: f'"{-(2**31)}"' in json.dumps(request) and 403
    cluster.apply(policy(mode="Observe"))
    wait_for(lambda: cluster.events("MoveUndone"), "the undo", 20)
    cluster.wait_no_leftovers()
    assert (names(cluster.pods()), seen.dip) == (originals, 0)
    assert "deletion cost" in wait_for(lambda: cluster.events("WriteRefused"), "it")[0]["message"]


def test_a_record_that_cannot_be_stored_keeps_no_evicted_pods_replacement_gated(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(affinity=PREFERS_A), {"a1": 2})
    originals, refused = names(cluster.pods()), []

    def refuse_records_from_placing(request):
        if request["resource"]["resource"] == "configmaps" and record_at("Placing")(request):
            refused.append(request)
            return 503
        return None

    tripwire = Tripwire(cluster)
    tripwire.intercept = refuse_records_from_placing
    cluster.apply(policy(rebalance={"strategy": "Evict", "steering": "Nominate", "timeout": "5s"}))
    wait_for(lambda: refused, "the record to be refused")
    wait_for(lambda: any(map(node_of, new_pods(cluster, originals))), "the gate to go", 25)
    tripwire.intercept = lambda request: None
    cluster.wait_no_leftovers()
