"""Starts moves and reads their state, for the tests of moves."""

import json

from respread.sandbox.api import ApiError
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.builders import deployment, pod, policy
from respread.sandbox.objects import ZONE
from respread.sandbox.waiting import wait_for


def preferring(key, value, weight=100):
    """A preferred node affinity for one label."""
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    preferred = [{"weight": weight, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


# Draws an unsteered replacement back to where the old pod was.
PREFERS_A = preferring(ZONE, "a")


def steps(cluster, name="web"):
    """The step of each move in flight, as status shows it."""
    groups = cluster.status(name).get("groups", [])
    return [move["step"] for group in groups for move in group.get("inFlight", [])]


def wait_steps(cluster, *expected, name="web"):
    wait_for(
        lambda: steps(cluster, name) == list(expected),
        f"moves at {expected}",
        describe=lambda: cluster.status(name),
    )


def mid_surge(cluster, workload=None, moves=1, **rebalance):
    """Four pods in zone a, and surges whose replacements are bound in b but not Ready.

    Returns a recorder that began before the moves, and the names of the original pods.
    """
    cluster.add_zones("ab")
    cluster.place(workload or deployment(replicas=4, soft=ZONE), {"a1": 4})
    originals = names(cluster.pods("web"))
    seen = cluster.record()
    cluster.hold_readiness()
    cluster.apply(policy(rebalance={"maxConcurrent": moves, **rebalance}))
    wait_steps(cluster, *["Warming"] * moves)
    return seen, originals


def stored_record(cluster):
    """The record of the namespace's one group, or {}."""
    found = cluster.api.list("configmaps", labels=f"respread.io/namespace={cluster.namespace}")
    return json.loads(found[0]["data"]["record"]) if found else {}


def end_back_offs(cluster, operator):
    """As the manual says: delete the records while no move is in flight, and restart."""
    assert operator.stop() == 0
    assert cluster.api.list("configmaps", labels="respread.io/moving") == []
    cluster.api.delete_all("configmaps", SYSTEM_NAMESPACE, labels="respread.io/record")
    operator.start()


def quota(cluster, pods, **spec):
    spec = {"hard": {"pods": str(pods)}, **spec}
    cluster.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cap"}, "spec": spec}
    )
    wait_for(lambda: cluster.get("resourcequotas", "cap").get("status", {}).get("used"), "its use")


def wait_refused(cluster, words, **options):
    """Admission reads caches of its own, which may be slower than the operator's first dry run."""
    path = cluster.api.path("pods", namespace=cluster.namespace)

    def refused():
        try:
            cluster.api.request("POST", path, pod("probe", **options), query={"dryRun": "All"})
        except ApiError as error:
            return words in str(error)
        return False

    wait_for(refused, f"admission to say {words!r}")


def wait_told(cluster, words, name="web"):
    """Wait for the policy's conditions to say so."""
    wait_for(
        lambda: words in str(cluster.status(name).get("conditions")),
        f"status to say {words!r}",
        describe=lambda: cluster.status(name),
    )


def new_pods(cluster, originals):
    return [pod for pod in cluster.pods() if pod["metadata"]["name"] not in originals]


def names(items):
    return {item["metadata"]["name"] for item in items}
