"""Moves are planned for the pod that admission will make, and their writes are tried first."""

import asyncio
import itertools
import subprocess
import sys

import pytest

from respread.kube.decode import KINDS
from respread.kube.resources import dry_runs
from respread.kube.resources.pods import controller_reference
from respread.model import marks
from respread.model.objects import Owner
from respread.sandbox.builders import pod as bare_pod
from respread.sandbox.webhook import Denied, add_sidecar, append_variable
from tests.e2e.kit import HOST, ZONE, deployment, is_ready, policy, rolling, stateful_set, wait_for
from tests.e2e.kit.moves import PREFERS_A, preferring, quota, wait_told
from tests.e2e.kit.outcomes import settle
from tests.e2e.kit.readers import pod_writes
from tests.e2e.test_webhook import create

ONE_CPU = {"cpu": "1"}
SIDECAR = add_sidecar({"cpu": "500m"})


def uids(cluster):
    return {pod["metadata"]["uid"] for pod in cluster.pods("web") if is_ready(pod)}


def prefers(host):
    return preferring(HOST, host, weight=1)


def tight_zones(cluster, workload):
    """2/1/0, where zone c has room for a pod of 1 CPU and none for its sidecar."""
    for zone, cpu in {"a": "2200m", "b": "1100m", "c": "1100m"}.items():
        cluster.add_node(f"{zone}1", zone, cpu=cpu)
    cluster.place(workload, {"a1": 2, "b1": 1})
    return uids(cluster)


def lopsided(cluster, workload):
    cluster.add_zones("abc")
    cluster.place(workload, {"a1": 2, "b1": 1})
    return uids(cluster)


def test_no_pod_is_evicted_for_a_replacement_that_a_sidecar_makes_too_large(cluster, operator):
    before = tight_zones(cluster, stateful_set("web", requests=ONE_CPU))
    hook = cluster.add_webhook(on_create=SIDECAR, owned_only=True)
    cluster.apply(policy())
    assert "short of cpu" in cluster.wait_reason("web", "NoCapacity")["message"]
    assert (uids(cluster), pod_writes(operator)) == (before, [])

    hook.stop()
    settle(cluster, [1, 1, 1])
    assert len(uids(cluster) - before) == 1


def test_a_replacement_goes_where_admission_lets_it(cluster, operator):
    cluster.add_zones({"a": 1, "b": 3})
    cluster.api.patch("nodes", "b2", {"metadata": {"labels": {"pool": "mesh"}}})
    cluster.place(deployment(affinity=prefers("b1")), {"a1": 2})
    cluster.add_webhook(on_create=lambda pod: pod["spec"].update(nodeSelector={"pool": "mesh"}))
    seen = cluster.record()
    cluster.apply(policy(constraints=[ZONE]))
    cluster.wait_spread("web", {"a1": 1, "b1": 0, "b2": 1, "b3": 0}, HOST)
    settle(cluster, [1, 1])
    assert (seen.moves, seen.dip) == (1, 0)
    wait_for(lambda: cluster.events("Moved"), "the move's last Event")
    assert ["to b2" in event["message"] for event in cluster.events("Moving")] == [True]


def test_a_webhook_that_never_answers_alike_is_not_asked_without_end(cluster, operator):
    cluster.add_zones({"a": 1, "b": 2})
    cluster.place(stateful_set("web", affinity=prefers("b1")), {"a1": 2})
    before, hosts = uids(cluster), itertools.cycle(["b2", "b1"])
    cluster.add_webhook(
        on_create=lambda pod: pod["spec"].update(nodeSelector={HOST: next(hosts)}), owned_only=True
    )
    cluster.apply(policy(constraints=[ZONE]))
    wait_told(cluster, "another pod in each dry run")
    assert (uids(cluster), pod_writes(operator)) == (before, [])


def test_the_defaults_of_a_new_limit_range_count(cluster, operator):
    before = tight_zones(cluster, stateful_set("web"))
    spec = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1500m"}}]}
    cluster.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "sizes"}, "spec": spec}
    )
    wait_for(
        lambda: "1500m" in str(create(cluster, bare_pod("trial"), dryRun="All")),
        "admission to know the LimitRange",
    )
    cluster.apply(policy())
    cluster.wait_reason("web", "NoCapacity")
    assert (uids(cluster), pod_writes(operator)) == (before, [])


def test_a_pod_moves_once_its_replacement_proves_small_enough(cluster, operator):
    cluster.add_node("a1", "a", cpu="4")
    cluster.add_node("b1", "b", cpu="1100m")
    with cluster.add_webhook(on_create=SIDECAR):
        cluster.place(deployment(requests=ONE_CPU), {"a1": 2})
    cluster.apply(policy())
    cluster.wait_spread("web", [1, 1])
    settle(cluster, [1, 1])


def test_no_pod_is_evicted_whose_larger_replacement_would_pass_a_quota(cluster, operator):
    before = lopsided(cluster, stateful_set("web", requests=ONE_CPU))
    quota(cluster, 0, hard={"requests.cpu": "3"})
    cluster.add_webhook(on_create=SIDECAR)
    cluster.apply(policy())
    wait_told(cluster, "exceeded quota")
    assert (uids(cluster), pod_writes(operator)) == (before, [])


def test_a_quota_that_refuses_the_dry_run_still_tells_the_replacements_size(cluster, operator):
    before = tight_zones(cluster, stateful_set("web", requests=ONE_CPU))
    quota(cluster, 0, hard={"requests.cpu": "4"})
    cluster.add_webhook(on_create=SIDECAR)
    cluster.apply(policy())
    cluster.wait_reason("web", "NoCapacity")
    assert (uids(cluster), pod_writes(operator)) == (before, [])


def test_placeholders_are_as_large_as_the_replacement(cluster, operator):
    cluster.add_zones("a")
    cluster.place(deployment(requests=ONE_CPU), {"a1": 2})
    cluster.add_webhook(on_create=lambda pod: "app" in labels(pod) and SIDECAR(pod))
    zones = {"topologyKey": ZONE, "domains": ["a", "b"]}
    cluster.apply(policy(constraints=[zones], prewarm={"mode": "OnDemand"}))

    def sizes():
        held = cluster.list("pods", labels="respread.io/placeholder-for")
        return [pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] for pod in held]

    wait_for(lambda: sizes() == ["1500m"], "one placeholder of the new size", describe=sizes)


def labels(pod):
    return pod["metadata"].get("labels", {})


def test_a_released_pod_does_not_count_against_its_own_revision(cluster, operator):
    cluster.add_zones({"a": 3, "b": 2, "c": 2})
    by_revision = {"matchLabelKeys": ["pod-template-hash"]}
    web = deployment(hard=ZONE, soft=HOST, spread=by_revision, strategy=rolling(1, 0))
    cluster.place(web, {"a1": 2, "a2": 1, "b1": 1, "b2": 1, "c1": 1, "c2": 1})
    seen = cluster.record()
    cluster.apply(policy())
    cluster.wait_spread("web", [1] * 7, HOST)
    settle(cluster, [1] * 7, key=HOST)
    assert (seen.moves, seen.dip) == (1, 0)


def deny(_):
    raise Denied("pods are frozen")


def deny_release(pod):
    if "pod-template-hash" not in labels(pod):
        deny(pod)


@pytest.mark.parametrize(
    ("workload", "webhook", "refusal"),
    [
        (stateful_set, {"on_update": append_variable}, "pod updates may not change fields"),
        (stateful_set, {"on_status": deny}, "pods are frozen"),
        (deployment, {"on_update": deny_release}, "pods are frozen"),
    ],
    ids=["gate", "nomination", "release"],
)
def test_no_pod_is_touched_if_a_patch_would_be_refused(
    cluster, operator, workload, webhook, refusal
):
    before = lopsided(cluster, workload("web", affinity=PREFERS_A))
    cluster.add_webhook(**webhook)
    cluster.apply(policy())
    wait_told(cluster, refusal)
    assert cluster.wait_reason("web", "BackingOff")["status"] == "False"
    assert (uids(cluster), pod_writes(operator), cluster.leftovers()) == (before, [], [])


def test_no_pod_is_evicted_while_a_webhook_denies_new_ones(cluster, operator):
    before = lopsided(cluster, stateful_set("web"))
    cluster.add_webhook(on_create=deny, owned_only=True)
    cluster.apply(policy())
    wait_told(cluster, "to allow evictions")
    assert "pods are frozen" in cluster.wait_reason("web", "BackingOff")["message"]
    assert (uids(cluster), pod_writes(operator)) == (before, [])


def test_no_surge_begins_whose_eviction_would_be_refused(cluster, operator):
    before = lopsided(cluster, deployment())
    cluster.add_webhook(on_eviction=deny)
    cluster.apply(policy())
    wait_told(cluster, "pods are frozen")
    assert (uids(cluster), pod_writes(operator)) == (before, [])


def test_constraints_that_our_own_webhook_adds_count_too(cluster, operator):
    """Zone c is full, so the injected constraint lets no more pods into zone b."""
    cluster.add_zones("ab")
    cluster.add_node("c1", "c", cpu="100m")
    cluster.place(stateful_set("web", requests=ONE_CPU), {"a1": 4, "b1": 1})
    before = uids(cluster)
    cluster.apply(policy(constraints=[ZONE], prevent={"injectConstraints": "DoNotSchedule"}))
    cluster.wait_reason("web", "NoCapacity")
    assert (uids(cluster), pod_writes(operator)) == (before, [])


def setting(**fields):
    return lambda pod: pod["spec"].update(fields)


SETUP = {"name": "setup", "image": "setup:1", "resources": {"requests": {"cpu": "2"}}}


@pytest.mark.parametrize(
    ("mutation", "reason", "words"),
    [
        (setting(initContainers=[SETUP]), "NoCapacity", "short of cpu"),
        (setting(nodeName="a1"), "PodsProtected", "ties to node a1"),
        (setting(schedulerName="batch"), "PodsProtected", "scheduler batch"),
        (setting(schedulingGates=[{"name": "example.com/q"}]), "SurgeBlocked", "example.com/q"),
    ],
    ids=["init-container", "node-name", "scheduler", "gate"],
)
def test_no_pod_is_evicted_whose_replacement_might_not_reach_the_target(
    cluster, operator, mutation, reason, words
):
    before = tight_zones(cluster, stateful_set("web", requests=ONE_CPU))
    cluster.add_webhook(on_create=mutation, owned_only=True)
    cluster.apply(policy())
    assert words in cluster.wait_reason("web", reason)["message"]
    assert (uids(cluster), pod_writes(operator)) == (before, [])


def test_the_dry_run_has_the_owner_and_labels_of_the_real_replacement(cluster, operator):
    lopsided(cluster, stateful_set("web"))
    hook = cluster.add_webhook()
    cluster.apply(policy())
    settle(cluster, [1, 1, 1])

    def made(dry_run):
        requests = (
            r for r in hook.requests if r["operation"] == "CREATE" and r["dryRun"] == dry_run
        )
        *_, pod = (r["object"] for r in requests if r["object"]["metadata"].get("ownerReferences"))
        (owner,) = pod["metadata"]["ownerReferences"]
        return owner["uid"], labels(pod), pod["spec"]["hostname"], pod["spec"]["subdomain"]

    assert made(dry_run=True) == made(dry_run=False)


def test_plan_shows_what_the_operator_has_learned(cluster, operator):
    tight_zones(cluster, stateful_set("web", requests=ONE_CPU))
    cluster.add_webhook(on_create=SIDECAR)
    cluster.apply(policy())
    cluster.wait_reason("web", "NoCapacity")
    command = [sys.executable, "-m", "respread", "plan", "-n", cluster.namespace]

    def shown():
        return subprocess.run(
            command, env=cluster.sandbox.env, capture_output=True, text=True
        ).stdout

    wait_for(lambda: "NoCapacity" in shown(), "plan to say NoCapacity", describe=shown)


def test_trying_a_write_changes_nothing(cluster, installed):
    cluster.add_zones("a")
    cluster.apply(deployment())  # The scheduler may write late to a pod that `place` has bound.
    cluster.wait_available()
    web = Owner("Deployment", "web", cluster.get("deployments", "web")["metadata"]["uid"])
    room = bare_pod("room", "a1", labels={marks.PLACEHOLDER_FOR: "web"})
    owner = Owner(marks.KIND, "web", cluster.apply(policy())["metadata"]["uid"], marks.API_VERSION)
    room["metadata"]["ownerReferences"] = [controller_reference(owner)]
    cluster.apply(room)
    wait_for(lambda: is_ready(cluster.get("pods", "room")), "the placeholder to run")
    before = cluster.pods(terminating=True)
    placeholder, old = (KINDS["Pod"].convert(each).item for each in before)

    async def refusals():
        async with cluster.as_operator("dry-runs") as api:
            return [
                (await dry_runs.create_replacement(api, old)).refusal,
                await dry_runs.patch_refusal(api, old),
                await dry_runs.nomination_refusal(api, old),
                await dry_runs.release_refusal(api, old, web),
                await dry_runs.eviction_refusal(api, old),
                await dry_runs.deletion_refusal(api, placeholder),
            ]

    assert asyncio.run(refusals()) == [""] * 6
    assert cluster.pods(terminating=True) == before
