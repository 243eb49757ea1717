"""The fit model against the real kube-scheduler."""

import os
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from respread.kube.decode import KINDS
from respread.model.objects import Owner
from respread.model.snapshot import Snapshot
from respread.planning.scheduler.fit import Filter, refusals
from respread.planning.scheduler.view import View
from respread.planning.workloads.protections import protection
from tests.e2e.fit_cases import AIMS, OTHER_TEAM, generate
from tests.e2e.kit import condition, name_of, node_of, wait_for
from tests.planning.builders import hosts

SEED = int(os.environ.get("RESPREAD_FIT_SEED", "1"))
HEAVY = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "heavy"},
    "handler": "heavy",
    "overhead": {"podFixed": {"cpu": "500m", "memory": "512Mi"}},
}
# It may move every pod that the model can judge.
ALLOW_ALL = hosts(1).with_rebalance(allow=["PersistentVolumes"]).policy()


def create_all(api, manifests):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda m: api.create(m, m["metadata"].get("namespace")), manifests))


def set_the_scene(cluster, cases):
    api = cluster.api
    api.create(HEAVY)
    for namespace in (cases[0].home, cases[0].abroad):
        cluster.within(namespace).hold_termination()
    for manifest in (each for case in cases for each in case.storage):
        api.create(manifest, manifest["metadata"].get("namespace"))
    cluster.nodes.add([each for case in cases for each in case.nodes])
    create_all(api, [each for case in cases for each in case.neighbours])
    for case in cases:
        for pod in case.terminating:
            api.delete("pods", name_of(pod), pod["metadata"]["namespace"], grace=3600)
        for pod in case.nominees:
            patch = {"status": {"nominatedNodeName": case.name}}
            api.patch(
                "pods", name_of(pod), patch, pod["metadata"]["namespace"], subresource="status"
            )
    wait_for(
        lambda: all(
            c["status"]["phase"] == "Bound" for c in cluster.list("persistentvolumeclaims")
        ),
        "the claims to be bound",
    )


def snapshot_of(api):
    kinds = ("Namespace", "Node", "Pod", "PersistentVolume", "PersistentVolumeClaim")
    return Snapshot(
        KINDS[kind].convert(item).item for kind in kinds for item in api.list(KINDS[kind].plural)
    )


def scheduler_verdicts(cluster, names):
    """The probes, once each is bound or refused for a cause that will last."""

    def decided(pod):
        message = condition(pod, "PodScheduled").get("message", "")
        return node_of(pod) or (message and "unbound immediate" not in message)

    def all_decided():
        probes = {name_of(pod): pod for pod in cluster.pods() if name_of(pod) in names}
        return probes if all(map(decided, probes.values())) else None

    return wait_for(all_decided, "the scheduler's verdicts", 120)


def overlooked(case):
    """The filters under which the scheduler may pass what the model refuses on purpose."""
    specs = (pod["spec"] for pod in (case.probe, *case.neighbours))
    if any("ports" in each for spec in specs for each in spec.get("initContainers", ())):
        yield Filter.PORTS  # a sidecar's host port, in older versions
    if any("affinity" in pod["spec"] for pod in case.nominees):
        yield Filter.ANTI_AFFINITY  # that of a pod which is only nominated
    affinities = (each["spec"].get("nodeAffinity") for each in case.storage)
    if any(len(each["required"]["nodeSelectorTerms"]) > 1 for each in affinities if each):
        yield Filter.VOLUME  # terms of which only some name hosts: 1.30 heeds those alone


def test_the_model_agrees_with_the_scheduler_on_every_filter(cluster):
    cases = generate(SEED, cluster.namespace, cluster.add_namespace(labels=OTHER_TEAM))
    assert len(cases) >= 300
    set_the_scene(cluster, cases)
    view = View(snapshot_of(cluster.api))
    created = create_all(cluster.api, [case.probe for case in cases])
    probes = scheduler_verdicts(cluster, {case.name for case in cases})

    wrong, passed, stopped = [], set(), set()
    for case, manifest in zip(cases, created, strict=True):
        pod = replace(KINDS["Pod"].convert(manifest).item, owner=Owner("ReplicaSet", "probe"))
        refused = refusals(view, pod, case.name)
        if node_of(probes[case.name]):
            assert node_of(probes[case.name]) == case.name
            passed.update(case.aims)
            refused = [refusal for refusal in refused if refusal.filter not in overlooked(case)]
            if refused and not protection(view.snapshot, pod, ALLOW_ALL, 0.0):
                wrong.append(f"{case.name} was bound, but the model says {refused}")
        elif refused:
            stopped.update({refusal.filter for refusal in refused}.intersection(case.aims))
        else:
            message = condition(probes[case.name], "PodScheduled")["message"]
            wrong.append(f"{case.name} fits in the model, but the scheduler says {message}")

    assert not wrong, "\n".join(wrong)
    assert passed == set(AIMS) == set(Filter)
    assert stopped == set(Filter) - {Filter.UNJUDGED}
