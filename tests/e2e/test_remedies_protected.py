"""Each remedy for a protected pod gets the pods spread."""

import json

from respread.model.marks import PROTECT
from tests.cli.saved import run
from tests.e2e.kit import ZONE, deployment, name_of, pod, policy, wait_for
from tests.e2e.kit import remedies as do
from tests.e2e.kit.remedies import CLAIMS, Case, Remedy
from tests.e2e.risk_cases import mounting, volume

VOLUMES = {"rebalance": {"allow": ["PersistentVolumes"]}}
HOST_PATH = {"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}
INLINE_DISK = {
    "volumes": [
        {
            "name": "data",
            "gcePersistentDisk": {
                "pdName": "d",
                "readOnly": True,
            },
        }
    ]
}
ON_A_NEW_CLAIM = do.together(do.storage("new"), do.redeploy(pod_spec=mounting("new")))
UNUSUAL = "ReadOnlyMany"  # so that an unbound claim takes no other site's volume
BOTH = {"matchLabels": {"pair": "yes"}}


def allowing(what):
    change = do.set_policy(rebalance={"allow": [what]})
    return [Remedy(f"Add {what} to spec.rebalance.allow", change)]


def custom_owned(name, **options):
    owner = {"apiVersion": "example.com/v1", "kind": "Rollout", "name": name, "uid": "1"}
    metadata = {"name": name, "ownerReferences": [owner | {"controller": True}]}
    return deployment(name, **options) | {"kind": "ReplicaSet", "metadata": metadata}


def bare_pods(site):
    for name in ("one", "two"):
        site.apply(pod(name, site.host("a1"), labels={"app": "web"}, pod_spec=pool_of(site)))


def pool_of(site):
    return {"nodeSelector": {"pool": site.namespace}}


def under_a_deployment(site):
    site.api.delete_all("pods", site.namespace)
    site.apply(site.workload(replicas=2))


def tied_to_a1(site):
    site.apply(site.workload(replicas=2, pod_spec={"nodeName": site.host("a1")}))


def unbound_claim(site):
    _, claim = volume("", "", UNUSUAL)
    site.apply(claim | {"metadata": {"name": "data"}})


def delete_the_volume(site):
    name = site.get(CLAIMS, "data")["spec"]["volumeName"]
    site.api.delete("persistentvolumes", name)
    return name


def lose_the_volume(site):
    name = delete_the_volume(site)
    site.api.patch("persistentvolumes", name, {"metadata": {"finalizers": None}})


def move_by_hand(site):
    """The test stands in for the pods' scheduler, too."""
    site.delete("pods", site.pods()[0])
    (new,) = wait_for(site.pending, "the replacement")
    binding = {"metadata": {"name": name_of(new)}, "target": {"name": site.host("b1")}}
    site.api.request("POST", f"/api/v1/namespaces/{site.namespace}/bindings", binding)


CASES = [
    Case("mounts a hostPath volume", allowing("HostPath"), pods={"pod_spec": HOST_PATH}),
    Case(
        "mounts a persistent volume",
        allowing("PersistentVolumes"),
        pods={"pod_spec": mounting("data")},
        first=[do.storage("data")],
    ),
    Case(
        "which only one node can mount",
        [Remedy("use a ReadWriteMany volume", ON_A_NEW_CLAIM)],
        pods={"pod_spec": mounting("data")},
        policy=VOLUMES,
        first=[do.storage("data", mode="ReadWriteOnce")],
    ),
    Case(
        "has a system-critical priority",
        allowing("SystemCritical"),
        pods={"pod_spec": {"priorityClassName": "system-cluster-critical"}},
    ),
    Case("which may not replace it", allowing("CustomOwners"), build=custom_owned),
    Case(
        f"is marked {PROTECT}",
        [Remedy("from the pod and its template", do.redeploy(annotations={}))],
        pods={"annotations": {PROTECT: "true"}},
    ),
    Case(
        "has no controller to replace it",
        [Remedy("Run it under a Deployment", under_a_deployment)],
        placed=False,
        first=[bare_pods],
    ),
    Case(
        "is tied to node",
        [Remedy("Take nodeName out of the template", do.redeploy())],
        placed=False,
        first=[tied_to_a1],
    ),
    Case(
        "names a disk in its own spec",
        [Remedy("through a PersistentVolumeClaim", ON_A_NEW_CLAIM)],
        pods={"pod_spec": INLINE_DISK},
        policy=VOLUMES,
    ),
    Case(
        "PersistentVolumeClaim data, which was not found",
        [Remedy("Restore the claim", do.storage("data"))],
        pods={"pod_spec": mounting("data")},
        policy=VOLUMES,
    ),
    # Kubernetes marks a claim Lost once its volume has gone. This restores the volume.
    Case(
        "which is not bound",
        [Remedy("Bind the claim", do.storage("data"))],
        pods={"pod_spec": mounting("data")},
        policy=VOLUMES,
        first=[do.storage("data")],
        then=[lose_the_volume],
    ),
    Case(
        "is placed by scheduler batch",
        [Remedy("Move it by hand", move_by_hand)],
        pods={"pod_spec": {"schedulerName": "batch"}},
    ),
    Case(
        "which is being deleted",
        [Remedy("Replace the claim", ON_A_NEW_CLAIM)],
        pods={"pod_spec": mounting("data")},
        policy=VOLUMES,
        first=[do.storage("data")],
        then=[do.delete(CLAIMS, "data")],
    ),
    Case(
        "may not attach to another node",
        [Remedy("Move its data to a new claim", ON_A_NEW_CLAIM)],
        pods={"pod_spec": mounting("data")},
        policy=VOLUMES,
        first=[do.storage("data")],
        then=[delete_the_volume],
    ),
    Case(
        "which is not bound",
        [Remedy("Bind the claim", do.storage("data", mode=UNUSUAL))],
        pods={"pod_spec": mounting("data")},
        policy=VOLUMES,
        first=[unbound_claim],
    ),
    Case(
        "but belongs to another workload",
        [
            Remedy("Narrow that constraint's labelSelector", do.redeploy(spread={})),
            Remedy("constraints of its own", do.set_policy(constraints=[{"topologyKey": ZONE}])),
        ],
        layout="b1 b1",
        pods={"soft": ZONE, "labels": {"pair": "yes"}, "spread": {"labelSelector": BOTH}},
        policy={"constraints": ()},
        first=[do.neighbour("a1 a1 a1 a1")],
    ),
]


def test_each_remedy_frees_the_protected_pods(cluster, operator):
    do.follow(cluster, CASES)


def test_a_claim_and_a_volume_that_are_added_to_the_files_free_the_pods(
    cluster, installed, tmp_path
):
    cluster.add_zones("ab", age=3600)
    cluster.apply(*volume("data", "ab"), policy(constraints=[ZONE], **VOLUMES))
    wait_for(lambda: cluster.get(CLAIMS, "data")["status"]["phase"] == "Bound", "a bound claim")
    cluster.place(deployment(pod_spec=mounting("data")), {"a1": 2})

    def planned_with(kinds):
        (tmp_path / f"{kinds}.json").write_text(cluster.kubectl("get", kinds, "-o", "json").stdout)
        (found,) = json.loads(run("plan", "-f", tmp_path, "-o", "json").stdout)["policies"]
        return found["groups"][0]

    without = planned_with("nodes,deployments,replicasets,pods,spreadpolicies")
    assert "the claim, or add it to the files" in without["message"]
    assert "the volume, or add it to the files" in planned_with("pvc")["message"]
    assert planned_with("pv")["reason"] == "Rebalancing"
