"""Moves of pods that no Deployment owns."""

import pytest

from respread.sandbox.builders import deployment, pod, policy, stateful_set
from respread.sandbox.objects import node_of
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import PREFERS_A, wait_refused, wait_steps, wait_told
from tests.e2e.kit.outcomes import evictions, settle, steering_of_moves

BARE = deployment(affinity=PREFERS_A) | {"kind": "ReplicaSet"}
CONTROLLER = BARE | {
    "apiVersion": "v1",
    "kind": "ReplicationController",
    "spec": BARE["spec"] | {"selector": {"app": "web"}},
}


@pytest.mark.parametrize("workload", [BARE, CONTROLLER], ids=lambda each: each["kind"])
def test_a_plain_controllers_pod_is_evicted_and_steered(cluster, operator, workload):
    cluster.add_zones("ab")
    cluster.place(workload, {"a1": 2})
    seen = cluster.record()
    cluster.apply(policy())
    settle(cluster, [1, 1])
    assert (seen.moves, steering_of_moves(operator)) == (1, ["Evict, steering Nominate"])


def with_volumes(cluster, **options):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    for name in ("data-web-0", "data-web-1"):
        spec = {
            "accessModes": claim["accessModes"],
            "capacity": {"storage": "1Gi"},
            "csi": {"driver": "example.com", "volumeHandle": name},
            "claimRef": {"namespace": cluster.namespace, "name": name},
        }
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
        cluster.api.apply(volume | {"spec": spec})
    web = stateful_set(
        "web",
        spec={"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]},
        container={"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
        **options,
    )
    cluster.add_zones("ab")
    cluster.place(web, {"a1": 2})


def test_a_stateful_set_with_volumes_gets_its_dry_run_too(cluster, operator):
    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        cluster.api.patch("namespaces", cluster.namespace, {"metadata": {"labels": labels}})

    with_volumes(cluster, pod_spec={"hostPID": True})
    enforce("baseline")
    wait_refused(cluster, "PodSecurity", pod_spec={"hostPID": True})
    cluster.apply(policy(rebalance={"allow": ["PersistentVolumes"]}))
    wait_told(cluster, "PodSecurity")
    assert evictions(operator) == []


def test_a_slow_shutdown_does_not_use_up_the_replacements_time(cluster, operator):
    with_volumes(cluster, affinity=PREFERS_A, termination=3)
    cluster.apply(policy(rebalance={"allow": ["PersistentVolumes"], "timeout": "2s"}))
    cluster.wait_reason("web", ["WithinMaxSkew", "BackingOff"])
    wait_for(lambda: cluster.events("Moved") or cluster.events("MoveAbandoned"), "the move's end")
    assert not cluster.events("MoveAbandoned")
    assert sorted(map(node_of, cluster.pods())) == ["a1", "b1"]


def test_a_custom_owner_that_scales_ends_the_move(cluster, operator):
    rollout = {"apiVersion": "example.com/v1", "kind": "Rollout", "name": "web", "uid": "1"}
    metadata = {"name": "web", "ownerReferences": [rollout | {"controller": True}]}
    cluster.add_zones("ab")
    cluster.place(BARE | {"metadata": metadata}, {"a1": 4})
    cluster.hold_readiness()
    cluster.apply(policy(rebalance={"allow": ["CustomOwners"]}))
    wait_steps(cluster, "Warming")
    cluster.scale("web", 3, "ReplicaSet")
    (ended,) = wait_for(lambda: cluster.events("MoveAbandoned"), "the move's end")
    assert "scaled" in ended["message"]


def test_an_argo_rollouts_pod_is_never_surged(cluster, operator):
    rollout = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web", "uid": "1"}
    metadata = {"name": "web-h1", "ownerReferences": [rollout | {"controller": True}]}
    hashed = deployment(affinity=PREFERS_A, labels={"rollouts-pod-template-hash": "h1"})
    cluster.add_zones("ab")
    cluster.place(hashed | {"kind": "ReplicaSet", "metadata": metadata}, {"a1": 2})
    cluster.apply(policy(rebalance={"allow": ["CustomOwners"]}))
    settle(cluster, [1, 1])
    assert steering_of_moves(operator) == ["Evict, steering Nominate"]
    assert [group["name"] for group in cluster.status()["groups"]] == ["Rollout/web"]


def test_a_custom_owner_that_makes_no_replacement_loses_only_one_pod(cluster, operator):
    # It has a built-in kind's name, as OpenKruise's has.
    owner = {"apiVersion": "example.com/v1", "kind": "StatefulSet", "name": "web", "uid": "1"}
    cluster.add_zones("ab")
    for ordinal in range(6):
        each = pod(f"web-{ordinal}", "a1", labels={"app": "web"})
        each["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        cluster.apply(each)
    cluster.apply(policy(rebalance={"allow": ["CustomOwners"], "timeout": "2s"}))
    wait_for(lambda: cluster.events("MoveAbandoned"), "the move to time out")
    wait_told(cluster, "has yet to replace an evicted pod")  # once the back-off is over
    assert (len(evictions(operator)), len(cluster.pods("web"))) == (1, 5)
