"""An injected constraint that the API server refused would keep the pod from being created."""

import pytest

from respread.kube.decode import KINDS
from respread.model.snapshot import Snapshot
from respread.planning.prevention.inject import constraints_for
from tests.e2e.kit import HOST, ZONE, deployment, name_of, stateful_set
from tests.planning.builders import Cluster as Model

SELECTOR = {
    "matchExpressions": [
        {"key": "app", "operator": "In", "values": ["web", "www"]},
        {"key": "app", "operator": "Exists"},
        {"key": "track", "operator": "DoesNotExist"},
    ]
}


def injecting(namespace, how):
    constraints = [{"topologyKey": ZONE, "minDomains": 3}, {"topologyKey": HOST, "maxSkew": 2}]
    prevent = {"injectConstraints": how}
    model = Model(namespace).with_policy(selector={}, constraints=constraints, prevent=prevent)
    return model.policy()


def newcomer_like(pod):
    metadata = {key: pod["metadata"][key] for key in ("namespace", "labels", "ownerReferences")}
    spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
    return {"metadata": metadata | {"generateName": f"{name_of(pod)}-"}, "spec": spec}


@pytest.mark.parametrize("how", ["DoNotSchedule", "ScheduleAnyway"])
def test_the_api_server_accepts_injected_constraints(cluster, how):
    cluster.add_zones("a")
    cluster.apply(deployment("web", spec={"selector": SELECTOR}), stateful_set("db"))
    cluster.wait_available("web")
    cluster.wait_available("db", "StatefulSet")
    kinds = [KINDS[kind] for kind in ("Deployment", "ReplicaSet", "StatefulSet")]
    workloads = [kind.convert(each).item for kind in kinds for each in cluster.list(kind.plural)]
    path = cluster.api.path("pods", namespace=cluster.namespace)

    for pod in cluster.pods():
        for cached in (workloads, []):
            manifest = newcomer_like(pod)
            snapshot = Snapshot([injecting(cluster.namespace, how), *cached])
            constraints = constraints_for(snapshot, KINDS["Pod"].convert(manifest).item)
            manifest["spec"]["topologySpreadConstraints"] = constraints
            admitted = cluster.api.request("POST", path, manifest, query={"dryRun": "All"})
            stored = KINDS["Pod"].convert(admitted).item
            assert [spread.topology_key for spread in stored.shape.spreads] == [ZONE, HOST]
            assert all(spread.selector.matches(stored.labels) for spread in stored.shape.spreads)
