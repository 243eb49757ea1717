"""Hold, protected workloads and namespaces, and the pause."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.builders import deployment, policy, stateful_set
from respread.sandbox.install import manifests, park
from respread.sandbox.runner import RESPREAD
from respread.sandbox.waiting import wait_for
from tests.cli.saved import run
from tests.cli.test_controls import HOSTILE
from tests.e2e.kit.moves import PREFERS_A, mid_surge, names, stored_record
from tests.e2e.kit.outcomes import evictions, settle, steering_of_moves
from tests.e2e.kit.readers import placeholders, pod_writes, wait_costs, wait_placeholders
from tests.e2e.kit.tripwire import Tripwire, record_at
from tests.e2e.kit.witness import wait_witness_moved

PAUSE = "respread-pause"


def command(cluster, *args, kubeconfig=None):
    """Runs a command that writes, in a process of its own: it sets up logging."""
    argv = [*RESPREAD, *args, "--kubeconfig", str(kubeconfig or cluster.kubeconfig)]
    return subprocess.run(argv, capture_output=True, text=True, check=False)


def succeeds(cluster, *args):
    done = command(cluster, *args)
    assert done.returncode == 0, done.stderr
    return done.stdout


def shown(cluster, *args):
    result = run("--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace, *args)
    assert result.exit_code == 0, result.output
    return result.stdout


def without_rights(cluster, drop):
    """Takes the verbs that `drop(rule, verb)` picks out of the operator's Role."""
    rules = cluster.api.get("roles", "respread", SYSTEM_NAMESPACE)["rules"]
    rules = [rule | {"verbs": [v for v in rule["verbs"] if not drop(rule, v)]} for rule in rules]
    kept = [rule for rule in rules if rule["verbs"]]
    cluster.api.patch("roles", "respread", {"rules": kept}, SYSTEM_NAMESPACE)


def test_observe_names_the_policy_that_enforces_and_hold_keeps_the_pods_still(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=4), {"a1": 4})
    originals, seen = names(cluster.pods()), cluster.record()
    cluster.hold_readiness()
    cluster.apply(policy(mode="Observe"), policy("all", selector={}))
    wait_for(lambda: len(cluster.pods()) == 5, "the broader policy's surge")
    assert "Policy all enforces" in cluster.wait_reason("web", "Rebalancing")["message"]

    cluster.apply(policy(mode="Hold"))
    settle(cluster, [4, 0], reason="Holding")
    cluster.wait_reason("all", "Shadowed")
    cluster.release_readiness()
    wait_witness_moved(cluster)
    assert (names(cluster.pods()), len(seen.created), seen.dip) == (originals, 1, 0)
    assert operator.metric("respread_blockers", reason="Holding") == 1


@pytest.mark.parametrize(
    ("resource", "field"), [("deployments", "annotations"), ("namespaces", "labels")]
)
def test_a_mark_on_a_workload_or_namespace_stops_a_move_until_it_is_removed(
    cluster, operator, resource, field
):
    seen, originals = mid_surge(cluster)
    name = "web" if resource == "deployments" else cluster.namespace
    where = "Deployment/web" if resource == "deployments" else f"namespace {name}"
    cluster.patch(resource, name, {"metadata": {field: {"respread.io/protect": "true"}}})
    assert where in settle(cluster, [4, 0], reason="PodsProtected")["message"]
    assert names(cluster.pods()) == originals
    (undone,) = wait_for(lambda: cluster.events("MoveUndone"), "the undo's Event")
    assert f"{where} was marked" in undone["message"]
    cluster.release_readiness()
    cluster.patch(resource, name, {"metadata": {field: {"respread.io/protect": None}}})
    settle(cluster, [2, 2])
    assert seen.dip == 0


def test_a_pause_holds_on_every_replica_and_outlasts_a_kill_and_an_apply(cluster, start_operator):
    first = start_operator()
    first.wait_leading()
    second = start_operator(identity="respread-1")
    seen, originals = mid_surge(cluster)
    said = succeeds(cluster, "pause", "--reason", HOSTILE)
    assert "\\x1b[2J" in settle(cluster, [4, 0], reason="Paused")["message"]
    cluster.release_readiness()
    wait_for(lambda: second.metric("respread_paused") == 1, "the standby to know")
    # Before the kill: the next leader finds the reason unchanged, and posts none.
    (event, *_) = wait_for(lambda: cluster.events("Paused"), "its Event")

    first.kill()
    cluster.sandbox.kubectl("apply", "-k", manifests() / "base")
    park(cluster.api)
    cluster.api.patch("leases", "respread", {"spec": {"leaseDurationSeconds": 1}}, SYSTEM_NAMESPACE)
    second.wait_leading()
    cluster.apply(policy(rebalance={"maxPerHour": 50}))
    cluster.wait_reason("web", "Paused")
    assert (names(cluster.pods()), len(seen.created), pod_writes(second)) == (originals, 1, [])

    status = shown(cluster, "status")
    assert "Paused: the operator is paused (\\x1b[2J" in status
    for report in ("status", "plan"):
        assert json.loads(shown(cluster, report, "-o", "json"))["pause"]["reason"] == HOSTILE
    texts = [said, status, shown(cluster, "plan"), event["message"], second.metrics()]
    lines = [line for text in texts for line in text.split("\n")]
    lines += [line["event"] for line in second.logs()]
    assert [x for x in lines if not x.isprintable() or x.startswith("Operator: all")] == []

    assert "has ended" in succeeds(cluster, "resume")
    settle(cluster, [2, 2])
    assert (second.metric("respread_paused"), seen.dip) == (0, 0)


def test_pause_returns_only_once_a_move_that_was_starting_has_stopped(cluster, start_operator):
    operator = start_operator()
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2), {"a1": 2})
    tripwire = Tripwire(cluster)
    tripwire.intercept = lambda write: operator.freeze() if record_at("Starting")(write) else None
    cluster.apply(policy())
    wait_for(lambda: stored_record(cluster), "the move's record")
    tripwire.intercept = lambda write: None
    with ThreadPoolExecutor() as threads:
        pausing = threads.submit(succeeds, cluster, "pause")
        wait_for(lambda: cluster.api.find("configmaps", PAUSE, SYSTEM_NAMESPACE), "the pause")
        with pytest.raises(TimeoutError):
            pausing.result(timeout=1)
        operator.thaw()
        pausing.result()
    settle(cluster, [2, 0], reason="Paused")
    assert pod_writes(operator) == []


@pytest.mark.parametrize(("inject", "steering"), [("None", "Nominate"), ("DoNotSchedule", "None")])
def test_a_pause_wastes_no_eviction_whose_pod_has_yet_to_come_back(
    cluster, operator, inject, steering
):
    cluster.add_zones("ab")
    cluster.place(stateful_set("web", affinity=PREFERS_A), {"a1": 4})
    cluster.hold_termination()
    cluster.apply(policy(prevent={"injectConstraints": inject}))
    wait_for(lambda: steering_of_moves(operator) == [f"Evict, steering {steering}"], "the eviction")
    paused = command(cluster, "pause")
    assert (paused.returncode, paused.stderr) == (0, "")
    wait_for(lambda: operator.metric("respread_paused") == 1, "the operator to know")
    cluster.release_termination()
    settle(cluster, [3, 1], reason="Paused")
    assert len(evictions(operator)) == 1
    succeeds(cluster, "resume")
    settle(cluster, [2, 2])
    assert len(evictions(operator)) == 2


def test_a_pause_reopens_nodes_though_the_evicted_pod_has_yet_to_come_back(cluster, start_operator):
    operator = start_operator(full=True)
    cluster.add_zones("ab")
    cluster.place(stateful_set("web", affinity=PREFERS_A), {"a1": 2})
    cluster.hold_termination()
    cluster.apply(policy(rebalance={"steering": "Cordon"}))
    wait_for(lambda: steering_of_moves(operator) == ["Evict, steering Cordon"], "the eviction")
    succeeds(cluster, "pause")
    assert cluster.leftovers() == []


def test_a_timed_pause_ends_by_itself_and_leaves_placeholders_and_costs(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2), {"a1": 1, "b1": 1})
    cluster.apply(policy(prevent={"scaleDown": True}, prewarm={"mode": "Always"}))
    kept = {pod["metadata"]["uid"] for pod in wait_placeholders(cluster, "ab", running=True)}
    costs = wait_costs(cluster, 2)
    succeeds(cluster, "pause", "--for", "1h")
    cluster.place(deployment("api", 2), {"a1": 2})
    cluster.apply(policy("api"))
    assert "paused until" in cluster.wait_reason("api", "Paused")["message"]
    assert "replaces an earlier pause" in command(cluster, "pause", "--for", "2s").stderr
    cluster.wait_spread("api", [1, 1])
    cluster.wait_reason("api", "WithinMaxSkew")
    assert json.loads(shown(cluster, "status", "-o", "json"))["pause"] is None
    assert {pod["metadata"]["uid"] for pod in placeholders(cluster)} == kept
    assert wait_costs(cluster, 2) == costs


@pytest.mark.expects_forbidden
def test_a_pause_works_without_the_right_to_watch_it_and_no_tenant_sets_one(
    cluster, installed, start_operator
):
    operator = start_operator(wait=False)
    operator.kill()
    without_rights(cluster, lambda rule, verb: verb == "watch")
    operator.start()
    cluster.kubectl("create", "serviceaccount", "tenant")
    rights = ["--verb=*", "--resource=configmaps"]
    cluster.kubectl("create", "role", "tenant", *rights)
    account = f"--serviceaccount={cluster.namespace}:tenant"
    cluster.kubectl("create", "rolebinding", "tenant", "--role=tenant", account)
    tenant = cluster.sandbox.kubeconfig_for(cluster.namespace, "tenant")
    refused = command(cluster, "pause", kubeconfig=tenant)
    assert (refused.returncode, "forbidden" in refused.stderr) == (1, True)
    own = command(cluster, "pause", "--operator-namespace", cluster.namespace, kubeconfig=tenant)
    assert own.returncode == 0, own.stderr

    seen, originals = mid_surge(cluster)
    data = {"until": "after lunch"}
    unreadable = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": PAUSE},
        "data": data,
    }
    cluster.api.apply(unreadable, SYSTEM_NAMESPACE)
    assert "cannot be read" in settle(cluster, [4, 0], reason="Paused")["message"]
    assert names(cluster.pods()) == originals
    assert any(request.forbidden and request.verb == "watch" for request in operator.requests())
    cluster.release_readiness()
    succeeds(cluster, "resume")
    settle(cluster, [2, 2])
    assert seen.dip == 0
